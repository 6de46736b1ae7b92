"""The front end: picks a verb, and turns a user's mistake into a few lines and exit status 2."""

import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword

from rl_pipeline import __version__
from rl_pipeline.cli.usage import VERBS, print_help
from rl_pipeline.config.errors import RunFailure, UntrustedRunError, UserError
from rl_pipeline.config.shell import command_line
from rl_pipeline.utils.streams import safe_streams

FAILED, USER_MISTAKE, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    with safe_streams() as (out, err):
        status = _run(words)
        out.discard_the_rest()
        is_training = not words or words[0] == "resume" or words[0] not in VERBS
        if out.error and not (is_training or isinstance(out.error, BrokenPipeError)):
            print(f"Error: Cannot print the result: {out.error}", file=sys.stderr)
            status = status or FAILED
        err.discard_the_rest()
    return status


def _run(words: list[str]) -> int:
    try:
        if words and words[0] in VERBS:
            module = f"{words[0]}_" if iskeyword(words[0]) else words[0]
            import_module(f"rl_pipeline.cli.{module}").run(words[1:])
        elif "--version" in words:
            print(f"rl_pipeline {__version__}")
        elif {"--help", "-h"} & set(words):
            print_help()
        else:
            import_module("rl_pipeline.cli.train").run(words)
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        if isinstance(error, UntrustedRunError):
            command = command_line([*words, "--trust"])
            print(f"If you trust the run, use:\n  {command}", file=sys.stderr)
        return USER_MISTAKE
    except (FloatingPointError, RunFailure) as error:  # a traceback would add nothing
        print(f"Error: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
