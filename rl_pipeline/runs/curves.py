"""curves.png: how a run learnt, at a glance."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rl_pipeline.utils.lettering import any_script

TRAINING = "#e08a00"
EVALUATION = "#0b57d0"
TERM_COLOURS = [
    *("#0b57d0", "#e08a00", "#2a9d5c", "#e5383b", "#7b2cbf", "#00a3b4", "#8a6d3b"),
    *("#f06bb3", "#222222", "#a3b800"),
]
DIAGNOSTICS = {
    "policy/entropy": "Entropy",
    "policy/approx_kl": "KL per update",
    "value/explained_variance": "Explained variance",
}

Rows = Sequence[Mapping[str, Any]]


@any_script()
def draw_curves(rows_by_policy: Mapping[str, Rows], title: str, file: Path | BytesIO) -> None:
    count = len(rows_by_policy)
    figure = Figure(figsize=(11.5, 5.4 * count), layout="constrained")  # no pyplot, so no window
    figure.suptitle(title, parse_math=False, fontweight="bold")
    parts = figure.subfigures(count, squeeze=False).flat
    for part, (name, rows) in zip(parts, rows_by_policy.items(), strict=True):
        if count > 1:
            part.suptitle(name, parse_math=False, x=0.01, ha="left", fontweight="bold")
        _draw_policy(part, rows)
    figure.savefig(file, dpi=100)


def _draw_policy(figure: SubFigure, rows: Rows) -> None:
    score, own_figure, terms, *diagnostics = figure.subplots(2, 3, sharex=True).flat
    keys = list(dict.fromkeys(key for row in rows for key in row))

    if "eval/win_rate" in keys:  # so the two are not the same measure
        score.set_title("Mean result (a win is 1)", loc="left")
        _plot(score, rows, "self_play/result", color=TRAINING, label="against past selves")
        _plot(
            score, rows, "eval/score_mean", color=EVALUATION, label="evaluation", marker="o", ms=4
        )
    else:
        _draw_games(score, rows, "score_mean", "Score")
    figures = [key.removeprefix("episode/") for key in keys if key.startswith("episode/")]
    name = next((name for name in figures if name not in ("count", "score_mean")), "count")
    if "self_play/elo" in keys:
        own_figure.set_title("Elo", loc="left")
        _plot(own_figure, rows, "self_play/elo", color=TRAINING)
    else:
        _draw_games(own_figure, rows, name, f"Episode {name.replace('_', ' ')}")

    terms.set_title("Reward terms, per step", loc="left")
    terms.set_prop_cycle(color=TERM_COLOURS)
    for key in keys:
        if key.startswith("reward/") and any(row.get(key) for row in rows):
            _plot(terms, rows, key, label=key.removeprefix("reward/"))
    for axes, (key, heading) in zip(diagnostics, DIAGNOSTICS.items(), strict=True):
        axes.set_title(heading, loc="left")
        axes.set_xlabel("env steps")
        _plot(axes, rows, key, color=EVALUATION)
    lowest, _ = diagnostics[-1].get_ylim()
    diagnostics[-1].set_ylim(max(lowest, -0.5), 1.05)  # an untrained critic can score -100

    for axes in figure.axes:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_major_locator(MaxNLocator(6))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if axes.get_legend_handles_labels()[0]:
            beside: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if axes is terms else {}
            for text in axes.legend(frameon=False, fontsize="small", **beside).get_texts():
                text.set_parse_math(False)


def _draw_games(axes: Axes, rows: Rows, name: str, heading: str) -> None:
    axes.set_title(heading, loc="left", parse_math=False)
    _plot(axes, rows, f"episode/{name}", color=TRAINING, label="training")
    _plot(axes, rows, f"eval/{name}", color=EVALUATION, label="evaluation", marker="o", ms=4)


def _plot(axes: Axes, rows: Rows, key: str, **style: Any) -> None:
    """A long series is drawn faintly, under its moving average."""
    points = [(row["env_steps"], row[key]) for row in rows if row.get(key) is not None]
    if not points:
        return
    steps, values = np.array(points, float).T
    window = np.ones(1 + 2 * (len(values) // 40))
    smooth = np.convolve(values, window, "same") / np.convolve(np.ones_like(values), window, "same")
    style.setdefault("marker", "." if len(points) < 10 else "")  # one point makes no line
    (line,) = axes.plot(steps, smooth, linewidth=1.6, **style)
    axes.plot(steps, values, color=line.get_color(), linewidth=0.8, alpha=0.25)
