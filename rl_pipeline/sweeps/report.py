"""report.html, one page with nothing outside it, and results.csv."""

from pathlib import Path

from rl_pipeline.runs import pages, terminal
from rl_pipeline.runs.users_files import write_users_file
from rl_pipeline.sweeps import tables
from rl_pipeline.sweeps.comparison import Comparison, Ranking
from rl_pipeline.sweeps.plan import SweepFolder


def write_report(comparison: Comparison, folder: Path) -> None:
    from rl_pipeline.sweeps.charts import COLOURS  # matplotlib is slow to import

    write_users_file(SweepFolder(folder).table, tables.to_csv(comparison), is_remade=True)
    sections = [_section(ranking) for ranking in comparison.rankings]
    page = pages.render(
        "sweeps/report.html.jinja",
        title=folder.resolve().name,
        sections=sections,
        notes=comparison.notes,
        colours=COLOURS,
    )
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
            section[draw.__name__] = pages.embedded(draw(ranking), "svg+xml")
    section["film"] = None
    with terminal.optional("The report has no film"):
        if ranking.best_run:
            section["film"] = pages.embedded_film(ranking.best_run.read_film())
    return section
