"""Keys that are users' own names, such as 3DBall or `wall height`, which Hydra's grammar lacks.

In an override such a name is escaped. It is itself again as soon as the config is composed.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from rl_pipeline.config.nested import merge
from rl_pipeline.config.policies import as_run_key
from rl_pipeline.config.schema import BUILT_IN_SETTINGS
from rl_pipeline.config.signal_schema import SIGNAL_NAMES

ESCAPED = re.compile(r"_hex_((?:[0-9a-f]{2})*)_")
PLAIN = re.compile(r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z_][A-Za-z0-9_-]*")
SEGMENT = re.compile(r"""'[^']*'(?=\.|$)|"[^"]*"(?=\.|$)|[^.]+""")
FREE_FORM = (("env", "kwargs"), ("env", "game_parameters"))
CONSTRUCTORS = (("env", "features"), ("env", "wrappers"), ("model", "encoder"))
# Sections whose keys are names, with the keys that may follow a name. Any other dot is the name's.
NAME_SECTIONS: dict[tuple[str, ...], tuple[str, ...]] = {
    ("env", "parameters"): ("uniform", "gaussian", "ranges", "lessons"),
    ("env", "others"): (),
    ("reward", "weights"): ("start", "end", "decay", "updates"),
}
# Keys whose values are text even where they look like numbers.
TEXT_KEYS = (
    *("exp_name", "wandb.project", "wandb.entity", "wandb.group", "wandb.tags"),
    *("env.behavior", "env.args", "env.env_id", "env.executable", "env.package_version"),
    *("env.log_info", "env.score"),
)
# Optional sections. `true` turns one on, and leaves any settings that it has as they are.
SWITCHES = ("self_play", "cloning", *(f"reward.{name}" for name in SIGNAL_NAMES))


def is_switched_on(key: str, value: Any) -> bool:
    return value is True and as_run_key(key) in SWITCHES


def escape(name: str) -> str:
    return name if PLAIN.fullmatch(name) else f"_hex_{name.encode().hex()}_"


def unescape(text: str) -> str:
    return ESCAPED.sub(lambda match: bytes.fromhex(match[1]).decode(errors="replace"), text)


def unescape_keys(value: Any) -> Any:
    """An escaped key comes from an override, so it is laid over the same name from a file."""
    if isinstance(value, Mapping):
        plain: dict[Any, Any] = {}
        for key, item in value.items():
            name = unescape(key) if isinstance(key, str) else key
            plain = merge(plain, {name: unescape_keys(item)})
        return plain
    return [unescape_keys(item) for item in value] if isinstance(value, list) else value


def split_key(key: str, within: Sequence[str] = ()) -> list[str]:
    """The whole path of a dotted key that stands in the section `within`. Quotes keep a dot in."""
    typed = [part[1:-1] if is_quoted(part) else part.strip() for part in SEGMENT.findall(key)]
    path = [*within, *typed]
    if _is_in_a_policy(path):
        return [*path[:2], *split_key("", path[2:])]
    followers = NAME_SECTIONS.get(tuple(path[:2]))
    if followers is None or len(path) < 3:
        return path
    end = next((index for index in range(3, len(path)) if path[index] in followers), len(path))
    return [*path[:2], ".".join(path[2:end]), *path[end:]]


def join_key(path: Sequence[str]) -> str:
    """As Hydra can read it. A number is a place in a list, unless it is a name."""
    if path[0] == "policies" and len(path) > 1:
        return ".".join([path[0], escape(path[1]), *([join_key(path[2:])] if path[2:] else [])])
    is_named = tuple(path[:2]) in NAME_SECTIONS
    return ".".join(
        part if part.isdecimal() and not (is_named and index == 2) else escape(part)
        for index, part in enumerate(path)
    )


def has_users_names(path: Sequence[str]) -> bool:
    is_named = tuple(path[:2]) in (*NAME_SECTIONS, ("reward", "terms")) and len(path) > 2
    return is_named or is_users_value(path) or (len(path) > 1 and path[0] == "policies")


def is_users_value(path: Sequence[str]) -> bool:
    """Whether what stands here goes to the user's own env or class, and has no schema of ours."""
    if _is_in_a_policy(path):
        return is_users_value(path[2:])
    section = tuple(path[:2])
    if section in FREE_FORM:
        return True
    if section[:1] == ("callbacks",):
        return len(path) > 1 and path[-1] != "_target_"
    if section in CONSTRUCTORS or section == ("reward", "terms"):
        return len(path) > 2 + (section not in CONSTRUCTORS) and path[-1] != "_target_"
    return len(path) > 1 and path[0] in BUILT_IN_SETTINGS and path[1] not in _our_keys(path[0])


def _is_in_a_policy(path: Sequence[str]) -> bool:
    return len(path) > 2 and path[0] == "policies"


@cache
def _our_keys(group: str) -> set[str]:
    schemas = BUILT_IN_SETTINGS[group].values()
    return {field.alias or name for each in schemas for name, field in each.model_fields.items()}


def is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
