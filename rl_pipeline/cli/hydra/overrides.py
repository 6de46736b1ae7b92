"""From KEY=VALUE as people type it, or from Python values, to overrides that Hydra accepts."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rl_pipeline.config import names
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import SWEEP_JOBS
from rl_pipeline.config.literals import TUPLE, to_plain

# A quoted value, which starts only where a value can: the ' in "it's" opens nothing.
QUOTED = r"""(?<![^\[{(,: ])(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
KEY_AND_VALUE = re.compile(
    r"([+~]*)((?:\?team=(?=\d+(?:['\"]|(?:\.[a-z][\w.]*)?=))|[^=])*)(=?)(.*)", re.DOTALL
)
DICT_ITEM = re.compile(rf"\s*({QUOTED}|(?:\\.|[^:\\])*?)\s*:(.*)", re.DOTALL)
NOT_TEXT = re.compile(r"[+-]?[\d.][\d._e+-]*|true|false|[+-]?inf|nan", re.IGNORECASE)
THOUSANDS = re.compile(r"\d+(_\d{3,})+")
TEXT_KEYS = (
    *("exp_name", "wandb.project", "wandb.entity", "wandb.group", "wandb.tags"),
    *("env.behavior", "env.args", "env.env_id", "env.executable", "env.package_version"),
)
PARAMETER_BLANKS = ("uniform:null", "gaussian:null", "ranges:null", "lessons:null")
SCHEDULED_KEYS = ("learning_rate", ".entropy_weight", ".clip_ratio")


def parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException as error:
        raise UserError(f"Cannot read {override!r}: {str(error).splitlines()[0]}") from None


def require_modest_range(override: Override) -> None:
    """Before anything lists its values."""
    if override.is_range_sweep():
        sweep: Any = override.value()
        count = (sweep.stop - sweep.start) / sweep.step if sweep.step else math.inf
        if not count <= SWEEP_JOBS:
            raise UserError(
                f"{override.key_or_group} has {count:,.0f} values, and a sweep can have 1 to"
                f" {SWEEP_JOBS:,} jobs."
            )


def split_word(word: str) -> tuple[str, str, str | None]:
    """Any + or ~, the key as Hydra can read it, and the value if there is one."""
    match = KEY_AND_VALUE.fullmatch(word)
    assert match is not None
    prefix, key, equals, value = match.groups()
    path = names.split_key(key)
    readable = names.join_key(path) if names.has_users_names(path) else key
    return prefix, readable, value if equals else None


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
    translated = [_translated(piece, key.split(".")) for piece in split_at_commas(value)]
    pieces = split_at_commas(make_readable(",".join(translated)))
    if re.fullmatch(r"env\.parameters\.[^.]+", key):
        pieces = [
            _whole(piece, PARAMETER_BLANKS) if piece.startswith("{") else piece for piece in pieces
        ]
    is_scheduled = key.endswith(SCHEDULED_KEYS) and not names.is_users_value(key.split("."))
    return ",".join(map(_whole_schedule, pieces) if is_scheduled else pieces)


def _translated(value: str, path: list[str]) -> str:
    """In Hydra's grammar, where it would misread what was typed: (3,4), None, 1_1 or {3D: 1}."""
    text, is_users = value.strip(), names.is_users_value(path)
    opening, closing = text[:1], text[-1:]
    inner = split_at_commas(text[1:-1])
    if opening + closing == "{}" and all(items := [DICT_ITEM.fullmatch(each) for each in inner]):
        pairs = [_translated_item(item[1], item[2], path) for item in items if item]
        return "{" + ",".join(pairs) + "}"
    if _is_one_list(text):
        return "[" + ",".join(_translated(each, path) for each in inner) + "]"
    if text.startswith("choice(") and closing == ")":
        options = split_at_commas(text.removeprefix("choice(")[:-1])
        return "choice(" + ",".join(_translated(each, path) for each in options) + ")"
    if is_users and opening + closing == "()" and (len(inner) > 1 or text == "()"):
        elements = [_translated(each, path) for each in inner if each.strip()]
        return "[" + ",".join([quote(TUPLE), *elements]) + "]"
    if is_users and text == "None":
        return "null"
    is_name = is_users and re.fullmatch(r"\d+(_\d+)+", text) and not THOUSANDS.fullmatch(text)
    if is_name or (".".join(path) in TEXT_KEYS and NOT_TEXT.fullmatch(text)):  # 1.10 is not 1.1
        return quote(text)
    return value


def _translated_item(key: str, value: str, path: list[str]) -> str:
    is_quoted = re.fullmatch(QUOTED, key) is not None
    name = key[1:-1] if is_quoted else re.sub(r"\\(\W)", r"\1", key)
    is_number = not is_quoted and names.is_users_value(path) and NOT_TEXT.fullmatch(key)
    return f"{key if is_number else names.escape(name)}:{_translated(value, [*path, name])}"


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
    if _is_one_list(value):
        return f"[{make_readable(value[1:-1].strip())}]"
    if value.startswith("{") and value.endswith("}"):
        items = [item.partition(":") for item in split_at_commas(value[1:-1])]
        if all(colon for _, colon, _ in items):
            pairs = [f"{key}:{make_readable(item.strip())}" for key, _, item in items]
            return "{" + ",".join(pairs) + "}"
    return quote(value)


def _is_one_list(value: str) -> bool:
    """Unlike the text "[a] and [b]"."""
    brackets = re.sub(r"[^\[\]]", "", re.sub(QUOTED, "", value))
    depths = list(accumulate(1 if bracket == "[" else -1 for bracket in brackets))
    return value.startswith("[") and value.endswith("]") and 0 not in depths[:-1]


def _parses(value: str) -> bool:
    try:
        parse(f"key={value}")
    except UserError:
        return False
    return True


def words_for(settings: Mapping[Any, Any], within: Sequence[str] = ()) -> Iterator[str]:
    """A nested dict as overrides. A dot in a key is a step, except inside the user's own values."""
    for key, value in to_plain(settings).items():
        if names.is_users_value(within):
            path = [*within, names.escape(key)]
        else:
            path = names.split_key(key, within)
        if isinstance(value, Mapping) and (value or not names.is_users_value(path)):
            yield from words_for(value, path)
        elif tuple(path[:2]) in names.FREE_FORM and _holds_a_class(value):
            raise UserError(f"{names.unescape('.'.join(path))} cannot hold a class: give its name.")
        else:
            key = names.join_key(path) if names.has_users_names(path) else ".".join(path)
            yield f"{key}={spell(value)}"


def _holds_a_class(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_a_class, value.values() if isinstance(value, dict) else value))
    return isinstance(value, type)


def spell(value: Any) -> str:
    """A Python value in Hydra's grammar."""
    value = to_plain(value)
    if isinstance(value, type):
        return quote(f"{value.__module__}.{value.__qualname__}")
    if hasattr(value, "tolist"):  # such as a tensor
        value = value.tolist()
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, Mapping):
        items = (f"{names.escape(key)}:{spell(item)}" for key, item in value.items())
        return "{" + ",".join(items) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(spell, value)) + "]"
    raise UserError(f"A config holds numbers, text, lists and dicts, so it cannot hold {value!r}.")
