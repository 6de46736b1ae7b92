"""Runs as tidy rows: lists of flat dicts, which `pandas.DataFrame` takes as they are."""

from collections.abc import Iterator, Sequence
from typing import Any

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import flatten
from rl_pipeline.runs import terminal
from rl_pipeline.runs.locating import RunPath
from rl_pipeline.sweeps.comparison import groups_of, tasks_in
from rl_pipeline.sweeps.finding import find_results
from rl_pipeline.sweeps.results import Result

Row = dict[str, Any]
Source = RunPath | list[RunPath] | tuple[RunPath, ...]


def load_results(*sources: Source, policy: str | None = None) -> list[Row]:
    """One row for each seed of each setting, among the runs that `compare` would rank.

    A source is a run, a folder of runs or sweeps, or wandb:ENTITY/PROJECT[/GROUP].
    """
    rows = []
    for run, labels in _labelled_runs(sources, policy):
        totals = {key: run.summary.get(key) for key in ("env_steps", "wall_seconds")}
        evaluation = flatten(run.summary.get("eval") or {})
        figures = {f"eval/{key}": value for key, value in evaluation.items()}
        rows.append(labels | {"status": run.status, "score": run.score} | totals | figures)
    return rows


def load_metrics(*sources: Source, policy: str | None = None) -> list[Row]:
    """The rows of metrics.jsonl of the same runs, each with its run's setting and seed."""
    return [
        labels | dict(row) for run, labels in _labelled_runs(sources, policy) for row in run.rows
    ]


def _flat(sources: Sequence[Source]) -> list[RunPath]:
    return [one for each in sources for one in (each if isinstance(each, list | tuple) else [each])]


def _labelled_runs(sources: Sequence[Source], policy: str | None) -> Iterator[tuple[Result, Row]]:
    if not sources:
        raise UserError("Name at least one run, or a folder of runs.")
    findings = find_results(_flat(sources), policy)
    for note in findings.notes:
        terminal.warn(note)
    counted = 0
    for task in tasks_in(findings):
        for group in groups_of(task.runs):
            for run in group.runs:
                counted += 1
                labels = {"task": task.name, "setting": group.name, "seed": run.seed}
                yield run, labels | group.settings | {"run": run.location}
    if repeats := len(findings.runs) - counted:
        terminal.warn(f"{repeats} runs repeat another's settings and seed, and are left out.")
