"""A comparison as a table: for the terminal, the report, W&B and results.csv."""

import csv
import io
from collections.abc import Mapping
from typing import Any

from rl_pipeline.runs import terminal
from rl_pipeline.sweeps.comparison import Comparison, Ranking
from rl_pipeline.sweeps.plan import shown

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
FIGURES = (
    *("interquartile_mean", "failed", "diverged", "pruned", "unfinished"),
    *("reached_target", "steps_to_target", "seconds_to_target"),
)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def readable(ranking: Ranking) -> list[list[str]]:
    """Headings, and then a row for each group. A column with nothing in it is left out."""
    rows = [_cells(place, row, ranking.target) for place, row in enumerate(ranking.rows(), 1)]
    every = dict.fromkeys(heading for row in rows for heading in row)
    headings = [heading for heading in every if any(row.get(heading, "-") != "-" for row in rows)]
    return [headings, *([row.get(heading, "-") for heading in headings] for row in rows)]


def standings(ranking: Ranking) -> list[list[str]]:
    """Headings, and then a row for each run in the tournament. Empty if there was none."""
    rows = [
        [
            *(each["name"], str(each["seed"]), f"{each['rating']:,.0f}"),
            "{:,.0f} to {:,.0f}".format(*each["rating_interval"]),
            *(f"{each['win_rate']:.1%}", "{:.1%} to {:.1%}".format(*each["win_interval"])),
            *(f"{each['draw_rate']:.1%}", f"{each['games']:,}"),
        ]
        for each in ranking.standings()
    ]
    headings = [
        "setting",
        "seed",
        "rating",
        "95% interval",
        "won",
        "95% interval",
        "drawn",
        "games",
    ]
    return [headings, *rows] if rows else []


def _cells(place: int, row: Mapping[str, Any], target: float | None) -> dict[str, str]:
    seeds = zip(row["seeds"], row["scores"], strict=True)
    ends = [f"{row[end]} {end}" for end in ("failed", "pruned", "unfinished") if row[end]]
    reached = "-"
    if row["reached_target"]:
        reached = f"{row['steps_to_target']:,.0f} steps, {row['seconds_to_target']:.0f} s"
        if row["reached_target"] < len(row["runs"]):
            reached += f" ({row['reached_target']} of {len(row['runs'])})"
    return {
        "#": str(place),
        "setting": row["name"],
        "score": number(row["score"]),
        "95% interval": " to ".join(map(number, row["interval"] or [None])),
        "rating": number(row.get("rating")),
        **{f"{name} score": number(own["score"]) for name, own in row.get("policies", {}).items()},
        "IQM": number(row["interquartile_mean"]),
        "seed:score": " ".join(f"{seed}:{number(score)}" for seed, score in seeds) or "-",
        "no score": ", ".join(ends) or "-",
        f"to reach {number(target)}": reached,
    }


def show(comparison: Comparison) -> None:
    for ranking in comparison.rankings:
        terminal.say(f"\n{ranking.task}", "bold")
        terminal.show_table(readable(ranking))
        if table := standings(ranking):
            terminal.say("\nEach run, against the others:")
            terminal.show_table(table)
        for note in ranking.notes:
            terminal.say(note)
        terminal.say(ranking.verdict.reason, "bold")
    for note in comparison.notes:
        terminal.say(note)


def complete(comparison: Comparison) -> list[list[Any]]:
    """Headings, and then a row for each group, with figures as numbers and all else as text."""
    described = comparison.to_dict()
    groups = described["groups"]
    winners = {task["winner"] for task in described["tasks"]}
    keys = list(dict.fromkeys(key for group in groups for key in group["settings"]))
    figures = FIGURES + ("rating", "win_rate") * any("rating" in group for group in groups)
    table: list[list[Any]] = [
        ["task", "setting", "winner", "score", "low", "high", "seeds", "scores", *figures, *keys]
    ]
    for index, group in enumerate(groups):
        lists = [str(group[name]) for name in ("seeds", "scores")]
        row = [group["task"], group["name"], index in winners, group["score"]]
        row += [*(group["interval"] or (None, None)), *lists, *map(group.get, figures)]
        table.append(row + [_cell(group["settings"], key) for key in keys])
    return table


def _cell(settings: Mapping[str, Any], key: str) -> Any:
    value = settings.get(key, "")
    return value if type(value) in (int, float) else shown(value)


def to_csv(comparison: Comparison) -> bytes:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe leads it."""
    writer = csv.writer(file := io.StringIO())
    for row in complete(comparison):
        is_risky = [
            isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) for cell in row
        ]
        writer.writerow(
            f"'{cell}" if risky else cell for cell, risky in zip(row, is_risky, strict=True)
        )
    return file.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads accents
