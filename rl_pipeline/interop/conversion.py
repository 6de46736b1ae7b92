"""Another tool's config as an experiment, with an account of what is not the same."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Conversion:
    """An imported config: our options and values, and the settings that did not carry over."""

    options: dict[str, str] = field(default_factory=dict)  # group: option
    values: dict[str, Any] = field(default_factory=dict)
    inexact: dict[str, str] = field(default_factory=dict)  # setting: how it differs
    left_out: dict[str, str] = field(default_factory=dict)  # with no bearing on what is learnt
    unsupported: dict[str, str] = field(default_factory=dict)
    declared: dict[str, Any] = field(default_factory=dict)  # what it says of its env's spaces

    def note_strays(self, keys: Iterable[str]) -> None:
        """Keys that the other tool does not know either."""
        self.left_out |= dict.fromkeys(keys, "there is no such setting, so it has no effect")

    def refusal(self) -> list[str]:
        return _listed("It uses features that rl_pipeline lacks:", self.unsupported)

    def account(self) -> list[str]:
        return [
            *_listed("Dropped, which changes what is learnt:", self.unsupported),
            *_listed("Converted inexactly:", self.inexact),
            *_listed("Left out:", self.left_out),
        ]


def _listed(heading: str, notes: dict[str, str]) -> list[str]:
    return [heading, *(f"  {key}: {note}" for key, note in notes.items())] if notes else []
