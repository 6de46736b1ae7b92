"""Carrying Python values unchanged through YAML and JSON, which lack tuples and number keys.

In a config, a tuple is ["!tuple", 3, 4], an array is ["!array", "float32", [3, 4]], and a key that
is not text is "!key 1". They become Python's own again on their way to the user's class.
"""

import ast
import os
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np

from rl_pipeline.config.errors import UserError

TUPLE = "!tuple"
ARRAY = "!array"
KEY = "!key "


def to_plain(value: Any) -> Any:
    """As a config holds it. What is plain already stays as it is."""
    if isinstance(value, Mapping):
        return {_plain_key(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, tuple):
        return [TUPLE, *map(to_plain, value)]
    if isinstance(value, np.ndarray):
        shape = [] if value.size else value.shape  # which only an empty one's lists lose
        return [ARRAY, value.dtype.str.lstrip("<|"), *shape, to_plain(value.tolist())]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Enum) and isinstance(value, int | str):  # which equals its value
        return value.value
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def to_python(value: Any) -> Any:
    """As it was given."""
    if isinstance(value, Mapping):
        return {_python_key(key): to_python(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = [to_python(item) for item in value]
    if _tag_of(value) == TUPLE:
        return tuple(items[1:])
    if _tag_of(value) == ARRAY:
        try:
            _, dtype, *shape, numbers = items
            return np.array(numbers, dtype).reshape(shape or np.shape(numbers))
        except (ValueError, TypeError) as error:
            raise UserError(f"{value} is not an array: {error}") from None
    return items


def as_lists(value: Any) -> Any:
    """With tuples and arrays as plain lists, for the keys that are ours."""
    if not isinstance(value, list):
        return value
    if _tag_of(value) == ARRAY:
        return value[-1]
    return [as_lists(item) for item in (value[1:] if _tag_of(value) == TUPLE else value)]


def _tag_of(value: list[Any]) -> str | None:
    return value[0] if value and isinstance(value[0], str) else None


def _plain_key(key: Any) -> str:
    if isinstance(key, np.generic | Enum):
        key = to_plain(key)
    if isinstance(key, str):
        return key
    plain = f"{KEY}{key!r}"
    _python_key(plain)  # refused now, if it could not be read back
    return plain


def _python_key(key: Any) -> Any:
    if not (isinstance(key, str) and key.startswith(KEY)):
        return key
    try:
        return ast.literal_eval(key.removeprefix(KEY))
    except (ValueError, SyntaxError):
        raise UserError(f"A config cannot hold the key {key.removeprefix(KEY)}.") from None
