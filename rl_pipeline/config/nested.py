"""Nested dicts and their dotted keys."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} becomes {"a.b": 1}. Empty dicts vanish."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        dotted = f"{prefix}.{key}" if prefix else str(key)
        flat |= flatten(value, dotted) if isinstance(value, Mapping) else {dotted: value}
    return flat


def nest(dotted_key: str, value: Any) -> dict[str, Any]:
    """("a.b", 1) becomes {"a": {"b": 1}}."""
    head, _, rest = dotted_key.partition(".")
    return {head: nest(rest, value) if rest else value}


def nest_all(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    return reduce(merge, (nest(key, value) for key, value in flat.items()), {})


def is_under(key: str, sections: Iterable[str]) -> bool:
    """Whether the dotted key is one of these, or lies within one."""
    return f"{key}.".startswith(tuple(f"{section}." for section in sections))


def differing(many: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that are not the same in all."""
    keys = dict.fromkeys(key for each in many for key in each)
    return [k for k in keys if not all(is_same(e.get(k, ...), many[0].get(k, ...)) for e in many)]


def is_same(one: Any, other: Any) -> bool:
    """Equal, with NaN equal to itself."""
    return one == other or repr(one) == repr(other)


def as_text(value: Any) -> Any:
    """For a file that Hydra will read, in which a ${...} would be an interpolation."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return value.replace("${", "\\${") if isinstance(value, str) else value


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `base` with `changes` laid over it, at every depth."""
    merged = dict(base)
    for key, value in changes.items():
        both_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both_nested else value
    return merged
