"""Commands written out so that they can be pasted back."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence

PROGRAM = "python -m rl_pipeline"
SPECIAL_ON_WINDOWS = re.compile(r"[&|<>^(){};']")  # to cmd or to PowerShell


def command_line(words: Sequence[str]) -> str:
    quote = _quote_for_windows if os.name == "nt" else shlex.quote
    return " ".join([PROGRAM, *map(quote, words)])


def _quote_for_windows(word: str) -> str:
    if not SPECIAL_ON_WINDOWS.search(word):
        return subprocess.list2cmdline([word])
    # Only a space makes it add the quotes, so it is lent one.
    return subprocess.list2cmdline([f" {word}"]).replace(" ", "", 1)
