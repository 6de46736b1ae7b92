"""From KEY=VALUE as people type it, or from Python values, to overrides that Hydra accepts."""

import os
import re
from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rl_pipeline.config.errors import UserError

# A quoted value, which starts only where a value can: the ' in "it's" opens nothing.
QUOTED = r"""(?<![^\[{,: ])(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
TEXT_KEYS = ("exp_name", "wandb.project", "wandb.entity", "wandb.group", "env.behavior")
PARAMETER_BLANKS = ("uniform:null", "gaussian:null", "ranges:null", "lessons:null")
SCHEDULED_KEYS = ("learning_rate", ".entropy_weight", ".clip_ratio")


def parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException as error:
        raise UserError(f"Cannot read {override!r}: {str(error).splitlines()[0]}") from None


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def split_at_commas(value: str) -> list[str]:
    """Only at the commas that are outside brackets and quoted values."""
    pieces, depth = [""], 0
    for token in re.findall(f"{QUOTED}|.", value, re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += token
    return pieces


def as_meant(key: str, value: str) -> str:
    pieces = split_at_commas(make_readable(value))
    if key in TEXT_KEYS:  # 1.10 is not the name 1.1
        pieces = [re.sub(r"^[\d._e+-]+$", r"'\g<0>'", piece) for piece in pieces]
    if re.fullmatch(r"env\.parameters\.[^.]+", key):
        pieces = [
            _whole(piece, PARAMETER_BLANKS) if piece.startswith("{") else piece for piece in pieces
        ]
    return ",".join(map(_whole_schedule, pieces) if key.endswith(SCHEDULED_KEYS) else pieces)


def _whole_schedule(value: str) -> str:
    is_whole = value.startswith("{") and "start" in value
    return _whole(value, ("end:0", "decay:null", "updates:null")) if is_whole else value


def _whole(value: str, blanks: tuple[str, ...]) -> str:
    """Dicts are merged, so a typed one would keep the other keys of the one that it replaces."""
    given = {item.partition(":")[0].strip() for item in split_at_commas(value[1:-1])}
    unsaid = [item for item in blanks if item.partition(":")[0] not in given]
    return ",".join([value[:-1], *unsaid]) + "}"


def make_readable(value: str) -> str:
    """Quote what Hydra's grammar would reject or alter, such as ~/a, C:\\b (x86) or Ball?team=0."""
    if _parses(value) and "\\" not in re.sub(QUOTED, "", value):
        return value
    pieces = split_at_commas(value)
    if len(pieces) > 1:
        return ",".join(make_readable(piece.strip()) for piece in pieces)
    if value.startswith("[") and value.endswith("]"):
        return f"[{make_readable(value[1:-1].strip())}]"
    if value.startswith("{") and value.endswith("}"):
        items = [item.partition(":") for item in split_at_commas(value[1:-1])]
        if all(colon for _, colon, _ in items):
            pairs = [f"{key}:{make_readable(item.strip())}" for key, _, item in items]
            return "{" + ",".join(pairs) + "}"
    return quote(value)


def _parses(value: str) -> bool:
    try:
        parse(f"key={value}")
    except UserError:
        return False
    return True


def spell(value: Any) -> str:
    """A Python value in Hydra's grammar."""
    if hasattr(value, "tolist"):  # NumPy
        value = value.tolist()
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, str | os.PathLike):
        return quote(os.fspath(value))
    if isinstance(value, type):
        return quote(f"{value.__module__}.{value.__qualname__}")
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{spell(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(spell, value)) + "]"
    raise UserError(f"A config holds numbers, text, lists and dicts, so it cannot hold {value!r}.")
