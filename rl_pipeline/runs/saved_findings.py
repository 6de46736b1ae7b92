"""The findings of a run that is over, or that was killed."""

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.validation import validate
from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding
from rl_pipeline.diagnosis.play import PlayRecord
from rl_pipeline.diagnosis.rules import new_findings, worst_first
from rl_pipeline.diagnosis.sensors import SensorRecord
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.metrics import rows_by_policy


def findings_in_summary(folder: RunFolder) -> list[Finding] | None:
    """None if it has no summary, or did not look for findings."""
    found = folder.read_summary().get("findings")
    try:
        return (
            None
            if found is None
            else [Finding(*(str(each[key]) for key in Finding._fields)) for each in found]
        )
    except (TypeError, KeyError):
        raise UserError(f"{folder.summary} is damaged at findings.") from None


def findings_from_metrics(folder: RunFolder) -> list[Finding]:
    """Those that its latest checkpoint had, and those that its curves show."""
    if not folder.latest.is_file():
        raise UserError(f"{folder.path} has no checkpoint, so there is nothing to check yet.")
    checkpoint = load_checkpoint(folder.latest)
    config = validate(checkpoint.config)
    rows = rows_by_policy(folder.read_metrics())
    findings = []
    for name, policy in checkpoint.policies.items():
        shown = name if len(checkpoint.policies) > 1 else ""
        own = config.of_policy(name)
        saved = checkpoint.records.get("diagnosis", {}).get(name, {})
        known = [Finding(**fields) for fields in saved.get("findings", ())]
        evidence = Evidence(
            own,
            policy.spec,
            saved.get("rows") or rows.get(shown, []),
            PlayRecord(),
            SensorRecord({}),
            began_trained=own.init_from is not None,
            key_prefix=f"policies.{shown}." if shown else "",
        )
        found = [] if own.demos else new_findings(evidence, known)
        findings += [finding.of_policy(shown) for finding in known + found]
    return worst_first(findings)
