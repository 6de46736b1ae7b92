"""The report's charts, as SVG."""

import io
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rl_pipeline.sweeps.comparison import Group, Ranking, telling_settings
from rl_pipeline.sweeps.plan import shown
from rl_pipeline.utils.lettering import any_script

# For the best groups, in order. More curves than this could not be told apart.
COLOURS = ("#0b57d0", "#e08a00", "#2a9d5c", "#e5383b", "#7b2cbf", "#00a3b4", "#8a6d3b", "#d6409f")
MOST_PANELS = 12
COLUMNS = 3
MOST_CATEGORIES = 6  # a number with more values than this gets a numeric axis


def learning_curves(ranking: Ranking) -> bytes:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, along, unit in zip(
        panels, ("env_steps", "time/elapsed"), ("env steps", "seconds"), strict=True
    ):
        _bands(axes, ranking.groups, along, "eval/score_mean")
        axes.set_xlabel(unit)
        if ranking.target is not None:
            axes.axhline(ranking.target, color="#888", linestyle=":", linewidth=1)
    panels[0].set_ylabel("evaluation score")
    return _svg(figure)


@any_script()
def reward_terms(ranking: Ranking) -> bytes | None:
    rows = (row for group in ranking.groups for run in group.runs for row in run.rows)
    keys = sorted({key for row in rows for key in row if key.startswith("reward/") and row[key]})
    if not keys:
        return None
    figure, panels = _grid([key.removeprefix("reward/") for key in keys])
    for axes, key in zip(panels, keys, strict=False):
        _bands(axes, ranking.groups, "env_steps", key)
    return _svg(figure)


@any_script()
def effects(ranking: Ranking) -> bytes | None:
    """Each run's score against each setting that varies. For a search, each trial's."""
    runs = ranking.trials or [run for group in ranking.groups for run in group.runs]
    points: dict[str, list[tuple[Any, float, bool]]] = defaultdict(list)
    for run, settings in zip(runs, telling_settings(runs), strict=True):
        seen = [score for _, score in run.series("env_steps", "eval/score_mean")]
        score = max(seen) if run.status == "pruned" and seen else run.score
        for key, value in settings.items() if score is not None else ():
            points[key].append((value, score or 0.0, run.status == "pruned"))
    if not points:
        return None
    figure, panels = _grid(list(points), shares_y=True)
    for axes, seen_at in zip(panels, points.values(), strict=False):
        _effect(axes, *zip(*seen_at, strict=True))
    return _svg(figure)


def _effect(
    axes: Axes, values: Sequence[Any], scores: Sequence[float], pruned: Sequence[bool]
) -> None:
    is_numeric = all(type(value) in (int, float) for value in values)
    names = list(dict.fromkeys(map(shown, sorted(values) if is_numeric else values)))
    places: Sequence[float] = values
    if not is_numeric or len(names) <= MOST_CATEGORIES:
        places = [names.index(shown(value)) for value in values]
        axes.set_xticks(range(len(names)), [name[-18:] for name in names], parse_math=False)
        axes.set_xlim(-0.5, len(names) - 0.5)
        for place in range(len(names)):
            mean = fmean(s for s, at in zip(scores, places, strict=True) if at == place)
            axes.plot([place - 0.2, place + 0.2], [mean, mean], color="#222", linewidth=2)
    elif min(values) > 0 and max(values) > 20 * min(values):
        axes.set_xscale("log")
    fills = ["white" if each else COLOURS[0] for each in pruned]
    axes.scatter(places, scores, s=22, facecolors=fills, edgecolors=COLOURS[0], alpha=0.7)


def _bands(axes: Axes, groups: Sequence[Group], along: str, key: str) -> None:
    """The mean of the seeds, within their lowest and highest, as far as all of them have come."""
    for colour, group in zip(COLOURS, groups, strict=False):
        runs = [run for run in group.runs if run.score is not None] or group.runs
        series = [np.array(points).T for run in runs if (points := run.series(along, key))]
        if series:
            end = min(x[-1] for x, _ in series)
            grid = np.linspace(min(max(x[0] for x, _ in series), end), end, 100)
            curves = np.array([np.interp(grid, x, y) for x, y in series])
            axes.plot(grid, curves.mean(axis=0), color=colour, marker="." if grid[0] == end else "")
            axes.fill_between(
                grid, curves.min(axis=0), curves.max(axis=0), color=colour, alpha=0.15, lw=0
            )
    if along == "env_steps":  # half a second would read "500m"
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _grid(titles: Sequence[str], shares_y: bool = False) -> tuple[Figure, list[Axes]]:
    titles = titles[:MOST_PANELS]
    rows = -(-len(titles) // COLUMNS)
    figure = Figure(figsize=(11, 2.8 * rows), layout="constrained")
    panels: list[Axes] = []
    for place, title in enumerate(titles, 1):
        shared = panels[0] if panels and shares_y else None
        panels.append(figure.add_subplot(rows, COLUMNS, place, sharey=shared))
        panels[-1].set_title(title[-44:], loc="left", fontsize=10, parse_math=False)
    return figure, panels


def _svg(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "rl_pipeline"}):  # so that the same runs give the same page
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
