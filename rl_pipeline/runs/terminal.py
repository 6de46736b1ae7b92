"""What a run prints: a live bar on a terminal, and plain lines anywhere else."""

import logging
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Table
from rich.text import Text

from rl_pipeline.config.base import IN_WANDB
from rl_pipeline.config.errors import RunFailure, UserError
from rl_pipeline.config.schema import Config

PLAIN_LINE_SECONDS = 30.0  # the longest silence when there is no live bar
LOG_WIDTH = 240
WIDEST_TEXT = 100
GENERAL_KEYS = (
    *("score_mean", "score_std", "episodes", "deterministic"),
    *("levels", "competitive", "opponents"),
)

# Markup and emoji codes are off, so that names and paths are printed as they are.
_out = Console(markup=False, emoji=False, highlight=False)
_err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(message: str, style: str = "") -> None:
    _out.print(message, style=style, soft_wrap=True)


def warn(message: str) -> None:
    _err.print(f"Warning: {message}", style="yellow", soft_wrap=True)


@contextmanager
def optional(failure: str) -> Iterator[None]:
    """A trained policy is worth more than anything that can be made from it later."""
    try:
        yield
    except Exception as error:
        is_plain = isinstance(error, UserError | RunFailure)
        warn(f"{failure}: {error if is_plain else repr(error)}")


class _Notices(logging.Handler):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix
        self._said: set[str] = set()  # the training and evaluation envs say the same things

    def emit(self, record: logging.LogRecord) -> None:
        message = self._prefix + record.getMessage()
        if message not in self._said:
            self._said.add(message)
            warn(message) if record.levelno >= logging.WARNING else say(message)


@contextmanager
def notices(lowest_level: int = logging.INFO, prefix: str = "") -> Iterator[None]:
    """Print what the lower layers log, since they do no printing of their own."""
    logger = logging.getLogger("rl_pipeline")
    handler = _Notices(prefix)
    level = logger.level
    propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(lowest_level)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def shown(path: Path | str) -> str:
    """Relative to the working folder where it lies inside it."""
    if str(path).startswith(IN_WANDB):
        return str(path)
    path = Path(path).absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name.endswith("_rate"):
        return f"{value:.1%}"
    if abs(value) >= 1e9:
        return f"{value:.3g}"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.2f}"


class ProgressDisplay:
    """A progress bar for each policy, or lines in their place where there is no terminal."""

    def __init__(self, prints_lines: bool) -> None:
        self._prints_lines = prints_lines
        self._tasks: dict[str, TaskID] = {}  # this and the next two are by name
        self._scores: dict[str, float] = {}
        self._last_line: dict[str, float] = {}
        self._steps_width = 0
        self._bar = Progress(
            BarColumn(bar_width=None),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(compact=True),
            TextColumn("left"),
            console=_out,
            transient=True,
            refresh_per_second=4,
            disable=not _out.is_interactive,
        )

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def add(self, name: str, max_env_step: int, env_steps: int) -> None:
        self._tasks[name] = self._bar.add_task("training", total=max_env_step, completed=env_steps)
        self._last_line[name] = perf_counter()
        self._steps_width = max(self._steps_width, len(f"{max_env_step:,}"))
        if len(self._tasks) > 1:
            for each, task in self._tasks.items():
                self._bar.update(task, description=self._label(each))

    def advance_to(self, name: str, env_steps: int) -> None:
        self._bar.update(self._tasks[name], completed=env_steps)

    def show(self, name: str, row: Mapping[str, Any], is_best: bool) -> None:
        if "episode/score_mean" in row:
            self._scores[name] = row["episode/score_mean"]
        measure = f"score {_figure('', self._scores.get(name)):>7}"
        if "self_play/elo" in row:
            measure = f"Elo {_figure('', row['self_play/elo']):>7}"
        if "loss/held_out" in row:
            measure = f"held-out loss {_figure('', row['loss/held_out']):>7}"
        status = f"{row['time/steps_per_second']:7,.0f} steps/s  {measure}"
        self._bar.update(self._tasks[name], description=self._label(name) + status)

        evaluated = "eval/episodes" in row
        is_overdue = perf_counter() - self._last_line[name] > PLAIN_LINE_SECONDS
        if self._prints_lines and (evaluated or (self._bar.disable and is_overdue)):
            steps = f"{row['env_steps']:>{self._steps_width},}"
            line = Text(f"{self._label(name)}{steps} steps {status}")
            if evaluated:
                _append_evaluation(line, row, is_best)
            _out.print(line, soft_wrap=True)
            self._last_line[name] = perf_counter()

    def _label(self, name: str) -> str:
        return name.ljust(2 + max(map(len, self._tasks))) if len(self._tasks) > 1 else ""


def _append_evaluation(line: Text, row: Mapping[str, Any], is_best: bool) -> None:
    if row["eval/episodes"]:
        line.append(f"  eval {_figure('', row['eval/score_mean']):>7}", "bold")
    for rate in ("win", "finish", "success"):
        if row.get(f"eval/{rate}_rate") is not None:
            line.append(f"  {rate} {row[f'eval/{rate}_rate']:4.0%}")
    line.append("  best" if is_best else "", "green")


def show_evaluations(results: Mapping[str, Mapping[str, Any]]) -> None:
    """By the policies' names, which are shown if there are several."""
    for name, result in results.items():
        if len(results) > 1:
            say(f"\n{name}:")
        show_evaluation(result)


def show_evaluation(result: Mapping[str, Any]) -> None:
    if "held_out_loss" in result:
        say(f"Held-out loss {result['held_out_loss']:.4g}. With no game there is no score.", "bold")
        return
    if result["score_mean"] is None:
        say(f"No score: none of {result['episodes']} episodes finished.", "bold")
        return
    manner = "deterministic" if result["deterministic"] else "sampled"
    say(
        f"Score {_figure('', result['score_mean'])} (std {_figure('', result['score_std'])})"
        f" over {result['episodes']} episodes, with {manner} actions.",
        "bold",
    )
    if result.get("competitive"):
        say("That is its mean result against fixed opponents: 1 for a win, and 0.5 for a draw.")
    names = [key for key in result if key not in GENERAL_KEYS and not key.startswith("capped_")]
    parts = result.get("levels") or result.get("opponents")
    if not parts:
        if names:
            say(", ".join(f"{name} {_figure(name, result[name])}" for name in names))
        return
    rows = [["", *(each.replace("_", " ") for each in ("episodes", "score", *names))]]
    has_total = "levels" in result or len(parts) > 1
    for part, figures in (*parts.items(), *[("all", result)] * has_total):
        cells = [_figure(key, figures.get(key)) for key in ("episodes", "score_mean", *names)]
        rows.append([part, *cells])
    if "opponents" in result:  # there are few of them, and too many figures for one line
        rows = [list(column) for column in zip(*rows, strict=True)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for number, heading in enumerate(rows[0]):
        table.add_column(Text(heading), justify="right" if number else "left", overflow="fold")
    for row in rows[1:]:
        is_total = "levels" in result and row is rows[-1]
        table.add_row(*map(Text, row), style="bold" if is_total else "")
    _out.print(table)


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row holds the headings."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in rows[0]:
        table.add_column(Text(heading), overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    # In a log there is no window to fit.
    (_out if _out.is_terminal else Console(width=LOG_WIDTH, highlight=False)).print(table)


def show_facts(facts: Mapping[str, str]) -> None:
    width = 2 + max(map(len, facts))
    for label, text in facts.items():
        _print_indented(_out, label.ljust(width), text)


def show_finding(kind: str, where: str, evidence: str, advice: str, on: Console = _out) -> None:
    on.print(Text.assemble("\n", (kind, "bold yellow"), f" in {where}"), soft_wrap=True)
    _print_indented(on, "  ", evidence)
    _print_indented(on, "  What to do: ", advice)


def warn_of_finding(kind: str, where: str, evidence: str, advice: str) -> None:
    show_finding(f"Finding: {kind}", where, evidence, advice, on=_err)
    _err.print()


def _print_indented(console: Console, label: str, text: str) -> None:
    """On a terminal, lines break between words, so that a key can be copied whole."""
    lines = [text]
    if console.is_terminal:
        width = max(min(console.width, WIDEST_TEXT) - len(label), 20)
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    body = f"\n{' ' * len(label)}".join(lines)
    console.print(Text.assemble((label, "bold"), body), soft_wrap=True)


def warn_of_gaps(result: Mapping[str, Any], config: Config) -> None:
    """Say what an evaluation did not see."""
    max_episode_steps = config.eval.max_episode_steps
    seen = len(result.get("levels", ()))
    if 0 < seen < config.env.level_count:
        warn(
            f"The score covers only {seen} of {config.env.level_count} tracks."
            " Raise env.n_evaluator_episode or env.evaluator_env_num."
        )
    if result["capped_episodes"]:
        effect = "the score is null" if result["score_mean"] is None else "they count as they stood"
        warn(
            f"{result['capped_episodes']} of {result['episodes']} episodes had not ended after"
            f" {max_episode_steps:,} steps and were capped, at {result['capped_score_mean']:g} on"
            f" average; {effect}. Give the env a time limit, or raise eval.max_episode_steps."
        )
    elif result["score_mean"] is None and not config.env.is_offline:
        warn("No episode finished, so the score is null.")
