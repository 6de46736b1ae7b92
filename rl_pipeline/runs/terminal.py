"""What a run prints: a live bar on a terminal, and plain lines anywhere else."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from rl_pipeline.config.errors import RunFailure, UserError
from rl_pipeline.config.schema import Config

PLAIN_LINE_SECONDS = 30.0  # the longest silence when there is no live bar
LOG_WIDTH = 240
GENERAL_KEYS = ("score_mean", "score_std", "episodes", "deterministic", "levels")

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
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()  # the training and evaluation envs say the same things

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._said:
            self._said.add(message)
            warn(message) if record.levelno >= logging.WARNING else say(message)


@contextmanager
def notices() -> Iterator[None]:
    """Print what the lower layers log, since they do no printing of their own."""
    logger = logging.getLogger("rl_pipeline")
    handler = _Notices()
    level = logger.level
    propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def shown(path: Path | str) -> str:
    """Relative to the working folder where it lies inside it."""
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
    """The progress bar, or the lines that stand for it where there is no terminal."""

    def __init__(self, max_env_step: int, prints_lines: bool) -> None:
        self._total = max_env_step
        self._prints_lines = prints_lines
        self._score: float | None = None
        self._last_line = perf_counter()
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
        self._task = self._bar.add_task("training", total=max_env_step)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance_to(self, env_steps: int) -> None:
        self._bar.update(self._task, completed=env_steps)

    def show(self, row: Mapping[str, Any], is_best: bool) -> None:
        self._score = row.get("episode/score_mean", self._score)
        name = "score"
        value = self._score
        if "loss/held_out" in row:
            name = "held-out loss"
            value = row["loss/held_out"]
        status = f"{row['time/steps_per_second']:7,.0f} steps/s  {name} {_figure('', value):>7}"
        self._bar.update(self._task, description=status)
        if not self._prints_lines:
            return

        evaluated = "eval/episodes" in row
        silent_for = perf_counter() - self._last_line
        if evaluated or (self._bar.disable and silent_for > PLAIN_LINE_SECONDS):
            line = Text(f"{row['env_steps']:>{len(f'{self._total:,}')},} steps {status}")
            if evaluated:
                if row["eval/episodes"]:
                    line.append(f"  eval {_figure('', row['eval/score_mean']):>7}", "bold")
                if row.get("eval/finish_rate") is not None:
                    line.append(f"  finish {row['eval/finish_rate']:4.0%}")
                line.append("  best" if is_best else "", "green")
            _out.print(line, soft_wrap=True)
            self._last_line = perf_counter()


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
    names = [key for key in result if key not in GENERAL_KEYS and not key.startswith("capped_")]
    if "levels" not in result:
        if names:
            say(", ".join(f"{name} {_figure(name, result[name])}" for name in names))
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("")
    for heading in ("episodes", "score", *names):
        table.add_column(Text(heading.replace("_", " ")), justify="right")
    for level, figures in (*result["levels"].items(), ("all", result)):
        cells = [_figure(key, figures.get(key)) for key in ("episodes", "score_mean", *names)]
        table.add_row(Text(level), *cells, style="bold" if figures is result else "")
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
