"""From KEY=VALUE as people type it to overrides that Hydra accepts."""

import math
import os
import re
from functools import lru_cache
from itertools import accumulate
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rl_pipeline.cli.changes import Change
from rl_pipeline.cli.hydra.compatibility import current_hydra_behavior
from rl_pipeline.config import names
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import SWEEP_JOBS
from rl_pipeline.config.literals import TUPLE
from rl_pipeline.config.policies import as_run_key

# A quoted value, which starts only where a value can: the ' in "it's" opens nothing.
QUOTED = r"""(?<![^\[{(,: ])(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
KEY_AND_VALUE = re.compile(
    r"([+~]*)((?:\?team=(?=\d+(?:['\"]|(?:\.[a-z][\w.]*)?=))|[^=])*)(=?)(.*)", re.DOTALL
)
DICT_ITEM = re.compile(rf"\s*({QUOTED}|(?:\\.|[^:\\])*?)\s*:(.*)", re.DOTALL)
NOT_TEXT = re.compile(r"[+-]?[\d.][\d._e+-]*|true|false|[+-]?inf|nan", re.IGNORECASE)
THOUSANDS = re.compile(r"\d+(_\d{3,})+")
PARAMETER_BLANKS = ("uniform:null", "gaussian:null", "ranges:null", "lessons:null")
SECTION_LISTS = ("env.wrappers", "callbacks")
SCHEDULED_KEYS = ("learning_rate", ".entropy_weight", ".clip_ratio")


@lru_cache(maxsize=1024)  # each is read several times, and callers leave the result as it is
def parse(override: str) -> Override:
    try:
        with current_hydra_behavior():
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


def is_a_path(word: str) -> bool:
    """Among overrides. ~KEY removes a key, and a file's name may have an = in it."""
    is_removal = word.startswith("~") and not word.startswith(("~/", "~\\"))
    return not ("=" in word or is_removal) or os.path.exists(word)  # noqa: PTH110


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def unquote(value: str) -> str:
    return str(parse(f"key={value}").value()) if names.is_quoted(value) else value


def is_sweep(override: str) -> bool:
    """Whether it gives several values."""
    return parse(override).is_sweep_override()


def value_of(override: str) -> Any:
    """In plain Python."""
    return parse(override).value()


def to_change(key: str, value: Any, prefix: str = "") -> Change:
    """A parsed override as data, in which the names that it had to escape are themselves again."""
    path = tuple(names.unescape(name) for name in key.split("."))
    return Change(path, names.unescape_keys(value), prefix)


def choose_option(change: Change) -> str:
    """The override for {"env": "cartpole"}. Only Hydra can choose a group's option."""
    if change.is_removal and change.value is None:
        return f"~{change.key}"
    return f"{change.prefix}{change.key}={spell(change.value)}"


def spell(value: Any) -> str:
    """A plain value as one would type it."""
    if isinstance(value, list):
        return "[" + ",".join(map(spell, value)) + "]"
    if isinstance(value, str):
        return quote(value)
    return "null" if value is None else str(value).lower()


def split_at_commas(value: str) -> list[str]:
    """Only at the commas that are outside brackets and quoted values."""
    pieces = [""]
    depth = 0
    for token in re.findall(f"{QUOTED}|.", value, re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += token
    return pieces


def as_meant(key: str, value: str) -> str:
    """A typed value, or several with commas between them, in Hydra's grammar."""
    pieces = split_at_commas(value)
    if len(pieces) > 1:
        pieces = [piece.strip() for piece in pieces]
    pieces = [_translated(piece, key.split(".")) for piece in pieces]
    if key in SECTION_LISTS:  # Hydra cannot lay a dict over a list
        pieces = [f"[{piece}]" if piece.startswith("{") else piece for piece in pieces]
    if re.fullmatch(r"env\.parameters\.[^.]+", key):
        pieces = [
            _whole(piece, PARAMETER_BLANKS) if piece.startswith("{") else piece for piece in pieces
        ]
    is_scheduled = key.endswith(SCHEDULED_KEYS) and not names.is_users_value(key.split("."))
    is_scheduled |= as_run_key(key).startswith("reward.weights.")
    return ",".join(map(_whole_schedule, pieces) if is_scheduled else pieces)


def _translated(value: str, path: list[str]) -> str:
    """One value in Hydra's grammar, which would misread (3,4), None, 1_1 or {3D: 1}."""
    text = value.strip()
    is_users = names.is_users_value(path)
    brackets = text[:1] + text[-1:]
    inner = [piece.strip() for piece in split_at_commas(text[1:-1])]
    if brackets == "{}" and all(items := [DICT_ITEM.fullmatch(each) for each in inner]):
        pairs = [_translated_item(item[1], item[2].strip(), path) for item in items if item]
        return "{" + ",".join(pairs) + "}"
    if _is_one_list(text):
        return "[" + ",".join(_translated(each, path) for each in inner) + "]"
    if text.startswith("choice(") and text.endswith(")"):
        options = split_at_commas(text.removeprefix("choice(")[:-1])
        choice = "choice(" + ",".join(_translated(each.strip(), path) for each in options) + ")"
        return choice if _is_readable(choice) else quote(value)
    if is_users and brackets == "()" and (len(inner) > 1 or text == "()"):
        elements = [_translated(each, path) for each in inner if each]
        return "[" + ",".join([quote(TUPLE), *elements]) + "]"
    if is_users and text == "None":
        return "null"
    is_name = is_users and re.fullmatch(r"\d+(_\d+)+", text) and not THOUSANDS.fullmatch(text)
    is_text = ".".join(path) in names.TEXT_KEYS and NOT_TEXT.fullmatch(text)  # 1.10 is not 1.1
    if is_name or is_text:
        return quote(text)
    return value if _is_readable(value) else quote(value)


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


def _is_one_list(value: str) -> bool:
    """Unlike the text "[a] and [b]"."""
    brackets = re.sub(r"[^\[\]]", "", re.sub(QUOTED, "", value))
    depths = list(accumulate(1 if bracket == "[" else -1 for bracket in brackets))
    return value.startswith("[") and value.endswith("]") and 0 not in depths[:-1]


def _is_readable(value: str) -> bool:
    """Hydra's grammar rejects or alters ~/a, C:\\b (x86) and Ball?team=0, without quotes."""
    try:
        parse(f"key={value}")
    except UserError:
        return False
    return "\\" not in re.sub(QUOTED, "", value)
