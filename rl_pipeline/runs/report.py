"""What is shown of a check or a run: in the terminal, and as one page."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from rl_pipeline.diagnosis.description import SENSOR_HEADINGS, Description
from rl_pipeline.diagnosis.findings import Finding, counted, number
from rl_pipeline.envs.contract import Picture
from rl_pipeline.runs import pages, terminal
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.users_files import write_users_file


@dataclass
class Report:
    """The findings, with what there is to show beside them."""

    title: str | None
    findings: list[Finding]
    descriptions: Mapping[str, Description] = field(default_factory=dict)  # by policy
    result: str | None = None
    curves: bytes | None = None  # a PNG
    film: bytes | None = None  # a GIF

    @property
    def verdict(self) -> str:
        if not self.findings:
            return "No findings: nothing that was seen so far stands in the way of learning."
        return (
            f"{counted(len(self.findings), 'finding')}{', worst first' * (len(self.findings) > 1)}:"
        )

    def add_run(self, folder: RunFolder, summary: Mapping[str, Any]) -> None:
        """Its result, and its pictures."""
        if "status" in summary:
            self.result = (
                f"The run {_STATUSES[summary['status']]} after {summary['env_steps']:,} steps."
            )
            if (score := (summary["eval"] or {}).get("score_mean")) is not None:
                self.result += f" Its best policy scores {number(score)}."
        self.curves = folder.curves.read_bytes() if folder.curves.is_file() else None
        self.film = folder.film.read_bytes() if folder.film.is_file() else None

    def show(self) -> None:
        for name, description in self.descriptions.items():
            terminal.say(f"\n{name}" if name else "", "bold")
            terminal.show_table([SENSOR_HEADINGS, *description.sensors])
            terminal.say("")
            terminal.show_facts(description.facts)
        if self.result:
            terminal.say(self.result)
        terminal.say(f"\n{self.verdict}", "bold" if self.findings else "bold green")
        for finding in self.findings:
            terminal.show_finding(*finding)

    def write(self, path: Path) -> None:
        page = pages.render(
            "runs/report.html.jinja",
            title=self.title,
            report=self,
            headings=SENSOR_HEADINGS,
            curves=pages.embedded(self.curves, "png"),
            film=pages.embedded_film(self.film),
            embedded_frame=_embedded_frame,
        )
        write_users_file(path, page, is_remade=True)


_STATUSES = {
    "finished": "finished",
    "interrupted": "was stopped",
    "pruned": "was pruned",
    "failed": "failed",
}


def _embedded_frame(picture: Picture) -> str | None:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG")
    return pages.embedded(file.getvalue(), "png")
