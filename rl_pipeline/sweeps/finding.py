"""Finding runs in folders and in W&B, even while they are being written."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rl_pipeline.config.base import IN_WANDB
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.paths import map_paths, paths_in, relocated
from rl_pipeline.config.validation import validate
from rl_pipeline.runs.folder import REPLACED_RUNS, RunFolder
from rl_pipeline.runs.locating import RunPath, is_in_wandb
from rl_pipeline.runs.mirrors.wandb_server import read_runs
from rl_pipeline.sweeps.plan import SweepFolder
from rl_pipeline.sweeps.results import Result


@dataclass
class Findings:
    """The runs that were found."""

    runs: list[Result] = field(default_factory=list)
    trials: list[Result] = field(default_factory=list)  # of searches that have finalists to rank
    notes: list[str] = field(default_factory=list)


def find_results(
    sources: Sequence[RunPath], policy: str | None = None, score: str | None = None
) -> Findings:
    """`score` names a metric of the evaluations to rank by, in place of the runs' own score."""
    findings = Findings()
    seen: set[str] = set()  # the locations so far, since sources may overlap
    for source in sources:
        if is_in_wandb(source):
            _add_server_runs(str(source), seen, findings)
        else:
            _add_folders(Path(source).expanduser(), seen, findings)
    if not findings.runs:
        named = ", ".join(os.fspath(source) for source in sources)
        raise UserError("\n".join([f"There are no runs in {named}.", *findings.notes]))
    _name_files_by_content([*findings.runs, *findings.trials])
    _focus_on(policy, findings)
    if score is not None:
        _score_by(score, findings)
    return findings


def _add_folders(path: Path, seen: set[str], findings: Findings) -> None:
    if not path.is_dir():
        raise UserError(f"There is no folder {path}.")
    trials: set[Path] = set()
    for folder in _folders_under(path.resolve()):
        if str(folder) in seen:
            continue
        seen.add(str(folder))
        try:
            if SweepFolder(folder).plan.is_file():
                trials |= _read_sweep(SweepFolder(folder), findings.notes)
            elif _is_run(RunFolder(folder)):
                result = _read_run(RunFolder(folder))
                (findings.trials if folder in trials else findings.runs).append(result)
        except UserError as error:
            findings.notes.append(f"{folder} is left out. {error}")


def _add_server_runs(reference: str, seen: set[str], findings: Findings) -> None:
    runs, others = read_runs(reference)
    if others:
        findings.notes.append(
            f"{others} runs in {reference} are not rl_pipeline's, and are left out."
        )
    with_finalists = {run.origin.sweep for run in runs if run.origin.stage == "finalist"}
    for run in runs:
        location = f"{IN_WANDB}{run.path}"
        if location in seen:
            continue
        seen.add(location)
        try:
            config = validate(run.config).to_dict()
        except UserError as error:
            findings.notes.append(f"{location} is left out. {error}")
            continue
        if not run.has_every_row:
            findings.notes.append(f"W&B lacks some rows of {location}, so its curves have gaps.")
        result = Result(
            location, run.artifact, run.read_film, config, run.origin, run.summary, run.rows, config
        )
        is_trial = run.origin.stage == "trial" and run.origin.sweep in with_finalists
        (findings.trials if is_trial else findings.runs).append(result)


def _score_by(score: str, findings: Findings) -> None:
    name = score.removeprefix("-")
    if any(run.is_competitive for run in findings.runs):
        raise UserError("A competitive game is ranked by its results, so --score does not apply.")
    evaluations = [run.summary.get("eval") or {} for run in findings.runs]
    known = {key for each in evaluations for key in each if type(each[key]) in (int, float)}
    if name not in known:
        raise UserError(f"No finished run's evaluation has {name}. {suggest(name, known)}")
    for run in (*findings.runs, *findings.trials):
        run.score_by(name, sign=1 if name == score else -1)
    findings.notes.append(f"The score is {score}, of the policy that each run's own score chose.")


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
    path = str(folder.path)
    film = partial(_read_film, folder.film)
    return Result(path, path, film, config, origin, summary, folder.read_metrics(), identity=config)


def _read_film(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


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
