"""Finding runs and reading how they went, even while they are being written."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.paths import map_paths, paths_in, relocated
from rl_pipeline.config.validation import validate
from rl_pipeline.runs.folder import REPLACED_RUNS, Origin, RunFolder
from rl_pipeline.runs.metrics import Row, rows_by_policy
from rl_pipeline.sweeps.plan import SweepFolder


@dataclass
class Result:
    """One run, as read from its folder."""

    folder: RunFolder
    config: dict[str, Any]
    origin: Origin
    summary: dict[str, Any]
    rows: Sequence[Row]
    identity: dict[str, Any]  # its config, in which files of the same content have one name
    standing: dict[str, Any] | None = None  # in a tournament, which then gives its score

    @property
    def options(self) -> dict[str, str]:
        return self.origin.options

    @property
    def seed(self) -> int:
        return self.config["seed"]

    @property
    def status(self) -> str:
        """A run with no summary is under way, or was killed."""
        status = self.summary.get("status")
        return status if status in ("finished", "failed", "pruned") else "unfinished"

    @property
    def score(self) -> float | None:
        if self.standing is not None:
            return self.standing["score"]
        return self._score_in(self.summary)

    @property
    def policy_scores(self) -> dict[str, float | None]:
        """By name, where it has several policies."""
        return {name: self._score_in(own) for name, own in self.summary.get("policies", {}).items()}

    @property
    def is_competitive(self) -> bool:
        return bool(self.summary.get("competitive"))

    def focus_on(self, name: str | None) -> None:
        """Let one of its policies stand for it. By default that is the first."""
        rows = rows_by_policy(self.rows)
        if name is None:
            self.rows = next(iter(rows.values()), [])
            return
        own = self.summary.get("policies", {}).get(name, {})
        self.rows = rows.get(name) or (rows.get("", []) if own else [])
        self.summary = self.summary | {"eval": own.get("eval")}

    def _score_in(self, entry: Mapping[str, Any]) -> float | None:
        score = (entry.get("eval") or {}).get("score_mean")
        return score if self.status == "finished" and isinstance(score, int | float) else None

    def series(self, along: str, key: str) -> list[tuple[float, float]]:
        return [(row[along], row[key]) for row in self.rows if row.get(key) is not None]


@dataclass
class Findings:
    """The runs that were found under some folders."""

    runs: list[Result] = field(default_factory=list)
    trials: list[Result] = field(default_factory=list)  # of searches that have finalists to rank
    notes: list[str] = field(default_factory=list)


def find_results(paths: Sequence[Path], policy: str | None = None) -> Findings:
    findings = Findings()
    seen: set[Path] = set()
    for path in paths:
        if not path.is_dir():
            raise UserError(f"There is no folder {path}.")
        trials: set[Path] = set()
        for folder in _folders_under(path.resolve()):
            if folder in seen:
                continue
            seen.add(folder)
            try:
                if SweepFolder(folder).plan.is_file():
                    trials |= _read_sweep(SweepFolder(folder), findings.notes)
                elif _is_run(RunFolder(folder)):
                    result = _read_run(RunFolder(folder))
                    (findings.trials if folder in trials else findings.runs).append(result)
            except UserError as error:
                findings.notes.append(f"{folder} is left out. {error}")
    if not findings.runs:
        raise UserError(
            "\n".join([f"There are no runs in {', '.join(map(str, paths))}.", *findings.notes])
        )
    _name_files_by_content([*findings.runs, *findings.trials])
    _focus_on(policy, findings)
    return findings


def _focus_on(policy: str | None, findings: Findings) -> None:
    names = list(dict.fromkeys(name for run in findings.runs for name in run.policy_scores))
    if policy is not None and policy not in names:
        raise UserError(f"No finished run has the policy {policy}. {suggest(policy, names)}")
    if len(names) > 1 and any(run.is_competitive for run in findings.runs):
        findings.notes.append("In a competitive game, all of a run's policies are ranked together.")
    elif len(names) > 1:
        findings.notes.append(
            f"The score is that of {policy or names[0]}. `compare --policy NAME` ranks by another."
        )
    for run in (*findings.runs, *findings.trials):
        run.focus_on(policy)


def _is_run(folder: RunFolder) -> bool:
    return folder.config.is_file() and (folder.origin.is_file() or folder.summary.is_file())


def _folders_under(path: Path) -> Iterator[Path]:
    for name, inside, _ in os.walk(path):
        yield Path(name)
        inside[:] = [] if _is_run(RunFolder(Path(name))) else sorted({*inside} - {REPLACED_RUNS})


def _read_run(folder: RunFolder) -> Result:
    saved = relocated(folder.read_config(), folder.path)
    config = validate(saved).to_dict()  # which gives an older run the newer keys
    origin = folder.read_origin()
    summary = folder.read_summary()
    return Result(folder, config, origin, summary, folder.read_metrics(), identity=config)


def _name_files_by_content(results: Sequence[Result]) -> None:
    """Copies of a file get the first of their paths, and versions of one path are told apart."""
    known = sorted(
        (path, result.origin.inputs[key])
        for result in results
        for key, path in paths_in(result.config).items()
        if key in result.origin.inputs
    )
    names: dict[str, str] = {}  # by digest
    for path, digest in known:
        names.setdefault(digest, f"{path} ({digest[:6]})" if path in names.values() else path)
    for result in results:
        by_key = {key: names[each] for key, each in result.origin.inputs.items() if each in names}
        result.identity = map_paths(result.config, by_key.get)


def _read_sweep(sweep: SweepFolder, notes: list[str]) -> set[Path]:
    """The trials that are not to be ranked: one lucky seed each would crowd out the finalists."""
    jobs = sweep.read_plan().jobs
    begun = [job for job in jobs if sweep.run_of(job).config.exists()]
    if len(begun) < len(jobs):
        notes.append(
            f"{len(jobs) - len(begun)} of {len(jobs)} jobs in {sweep.path} have not started."
        )
    has_finalists = any(job.stage == "finalist" for job in begun)
    return {sweep.run_of(job).path for job in jobs if job.stage == "trial" and has_finalists}
