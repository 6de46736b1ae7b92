"""Settings given as Python dicts, and laying them over a config as data."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rl_pipeline.config import names
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.lending import name_of
from rl_pipeline.config.literals import KEY, to_plain
from rl_pipeline.config.nested import merge


@dataclass(frozen=True)
class Change:
    """A value, and the place in a config where it goes."""

    path: tuple[str, ...]  # not a dotted key, since a user's name may have a dot in it
    value: Any
    prefix: str = ""  # as in an override: ~ removes the key, and + is allowed but not needed

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @property
    def is_removal(self) -> bool:
        return "~" in self.prefix

    def nested(self) -> dict[str, Any]:
        """As a dict with only this value in it."""
        value = self.value
        for name in reversed(self.path):
            value = {name: value}
        return value

    def apply(self, config: dict[str, Any]) -> None:
        """In place. A dict is merged into the one that is there, and any other value replaces."""
        section: Any = config
        for name in self.path[:-1]:
            place = self._place_in(section, name)
            if not isinstance(_item(section, place), dict | list):
                section[place] = {}  # as when a number becomes a schedule
            section = section[place]

        place = self._place_in(section, self.path[-1])
        current = _item(section, place)
        if self.is_removal:
            self.require_removable(current)
            del section[place]
        elif isinstance(current, dict) and isinstance(self.value, dict):
            section[place] = merge(current, self.value)
        elif not (isinstance(current, dict) and names.is_switched_on(self.key, self.value)):
            section[place] = self.value

    def require_removable(self, current: Any) -> None:
        if current is None:
            raise UserError(f"Cannot remove {self.key}: it has no value.")
        if self.value is not None and self.value != current:
            raise UserError(f"Cannot remove {self.key}: it is {current}, and not {self.value}.")

    def _place_in(self, section: dict[str, Any] | list[Any], name: str) -> str | int:
        if isinstance(section, dict):
            return name
        index = name.removeprefix(KEY)  # it may have been given as a number
        if not (index.isdecimal() and int(index) < len(section)):
            raise UserError(f"{self.key}: {index} is not a place in a list of {len(section)}.")
        return int(index)


def _item(section: Any, place: str | int) -> Any:
    return section.get(place) if isinstance(section, dict) else section[place]


def changes_in(settings: Mapping[Any, Any]) -> Iterator[Change]:
    """One for each value in a nested dict, in order."""
    for typed_key, section in to_plain(settings).items():
        key = typed_key.lstrip("+~")
        prefix = typed_key.removesuffix(key)
        for path, value in _leaves({key: section}, within=()):
            yield Change(tuple(path), _config_value(value, path), prefix)


def _leaves(section: Mapping[str, Any], within: Sequence[str]) -> Iterator[tuple[list[str], Any]]:
    """A dot in a key is a step, except inside the user's own values."""
    for key, value in section.items():
        path = [*within, key] if names.is_users_value(within) else names.split_key(key, within)
        if not path:
            raise UserError(f"A setting cannot have the key {key!r}.")
        # An empty dict says nothing of our own keys, but to the user's class it is a value.
        if isinstance(value, Mapping) and (value or not names.is_users_value(path)):
            yield from _leaves(value, path)
        else:
            yield path, value


def _config_value(value: Any, path: Sequence[str]) -> Any:
    """In the few types that a config holds."""
    key = ".".join(path)
    is_function = inspect.isroutine(value) or isinstance(value, partial)
    if isinstance(value, type) or (is_function and not names.is_users_value(path)):
        if tuple(path[:2]) in names.FREE_FORM:
            raise UserError(f"{key} cannot hold a class: give its name.")
        return (":" if key == "env.env_id" else ".").join(name_of(value))
    if hasattr(value, "tolist"):  # such as a tensor
        value = value.tolist()
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {name: _config_value(item, [*path, name]) for name, item in value.items()}
    if isinstance(value, list):
        return [_config_value(item, path) for item in value]
    if key in names.TEXT_KEYS and isinstance(value, bool | int | float):
        return str(value).lower()
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value)  # and no longer a subclass of it
    raise UserError(f"A config holds numbers, text, lists and dicts, so it cannot hold {value!r}.")
