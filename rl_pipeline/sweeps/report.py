"""report.html, one page with nothing outside it, and results.csv."""

import base64
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from rl_pipeline.runs import terminal
from rl_pipeline.runs.users_files import write_users_file
from rl_pipeline.sweeps import tables
from rl_pipeline.sweeps.comparison import Comparison, Ranking
from rl_pipeline.sweeps.plan import SweepFolder

TEMPLATE = Path(__file__).with_name("report.html.jinja")
LARGEST_FILM = 20_000_000  # bytes


def write_report(comparison: Comparison, folder: Path) -> None:
    from rl_pipeline.sweeps.charts import COLOURS  # matplotlib is slow to import

    write_users_file(SweepFolder(folder).table, tables.to_csv(comparison), is_remade=True)
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(
        TEMPLATE.read_text("utf-8")
    )
    sections = [_section(ranking) for ranking in comparison.rankings]
    title = folder.resolve().name
    page = template.render(title=title, sections=sections, notes=comparison.notes, colours=COLOURS)
    write_users_file(SweepFolder(folder).report, page, is_remade=True)
    terminal.say(f"\nReport {terminal.shown(SweepFolder(folder).report)}")
    terminal.say(f"Table  {terminal.shown(SweepFolder(folder).table)}")


def _section(ranking: Ranking) -> dict[str, object]:
    from rl_pipeline.sweeps import charts

    section: dict[str, object] = {"ranking": ranking, "table": tables.readable(ranking)}
    section["standings"] = tables.standings(ranking)
    for draw in (charts.learning_curves, charts.effects, charts.reward_terms):
        section[draw.__name__] = None
        with terminal.optional(
            f"The report's {draw.__name__.replace('_', ' ')} could not be drawn"
        ):
            section[draw.__name__] = _embedded(draw(ranking), "svg+xml")
    section["film"] = None
    with terminal.optional("The report has no film"):
        film = ranking.best_run and ranking.best_run.read_film()
        if film and len(film) <= LARGEST_FILM:
            section["film"] = _embedded(film, "gif")
    return section


def _embedded(image: bytes | None, kind: str) -> str | None:
    return None if image is None else f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
