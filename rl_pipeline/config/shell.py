"""Commands written out so that they can be pasted back."""

import os
import shlex
import subprocess
from collections.abc import Sequence

PROGRAM = "python -m rl_pipeline"


def command_line(words: Sequence[str]) -> str:
    quoted = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    return f"{PROGRAM} {quoted}"
