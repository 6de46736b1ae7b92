"""Making a web page that needs nothing outside itself."""

import base64
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

PACKAGE = Path(__file__).parents[1]
LARGEST_FILM = 20_000_000  # bytes


def render(template: str, **values: object) -> str:
    """`template` is a path within the package. Every value is escaped."""
    loader = FileSystemLoader(PACKAGE)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template(template).render(values)


def embedded(image: bytes | None, kind: str) -> str | None:
    return None if image is None else f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def embedded_film(gif: bytes | None) -> str | None:
    return embedded(gif, "gif") if gif and len(gif) <= LARGEST_FILM else None
