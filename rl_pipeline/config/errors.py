"""The error for a user's mistake, and the wording shared by its messages."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_NAMES_LISTED = 20


class UserError(ValueError):
    """A mistake in a config, a file or a command. Its message names the cause and the cure."""


class UntrustedRunError(UserError):
    """Opening a run would import or start code that its config names."""


class UnnamedPolicyError(UserError):
    """A run has several policies, and none was chosen."""

    def __init__(self, message: str, example: str) -> None:
        super().__init__(message)
        self.example = example


class MissingExtraError(UserError):
    """An optional package is not installed."""


class RunFailure(RuntimeError):
    """Something outside the config went wrong, and the message says all that is known of it."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or lists the names when none is near."""
    names = sorted(set(valid))
    by_lower_case = {valid_name.lower(): valid_name for valid_name in names}
    if nearest := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]}?"
    if not names:
        return "There are none to choose from."
    more = ", ..." if len(names) > MOST_NAMES_LISTED else "."
    return f"Choose from: {', '.join(names[:MOST_NAMES_LISTED])}{more}"


def missing_extra(needed_for: str, extra: str) -> UserError:
    return MissingExtraError(
        f"{needed_for} needs packages that are not installed. In rl_pipeline's folder, run:\n"
        f'  pip install -e ".[{extra}]"'
    )
