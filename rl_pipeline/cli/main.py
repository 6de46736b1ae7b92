"""The front end: runs a verb, and turns a user's mistake into a few lines and exit status 2."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword

from rl_pipeline.cli.arguments import TRAIN, ParserExit, parse
from rl_pipeline.cli.learn_flags import with_flag
from rl_pipeline.config.errors import RunFailure, UntrustedRunError, UserError
from rl_pipeline.config.shell import command_line
from rl_pipeline.runs.distributed.launch import find_launch
from rl_pipeline.utils.streams import SafeStream, safe_streams

FAILED = 1
USER_MISTAKE = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    with safe_streams() as (out, err):
        status = _exit_status(words, out)
        out.discard_the_rest()
        err.discard_the_rest()
    return status


def _exit_status(words: list[str], out: SafeStream) -> int:
    try:
        flags = parse(words)
        trains = flags.verb in (TRAIN, "resume", "learn")
        if trains and (launch := find_launch()):
            from rl_pipeline.cli.processes import run_together

            run_together(launch, flags, _run_verb)
        else:
            _run_verb(flags)
        is_in_a_folder = trains and "--json" not in words
        if not is_in_a_folder:
            _require_printed(out)
    except ParserExit as stop:
        return stop.status
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        if isinstance(error, UntrustedRunError):
            command = command_line(with_flag(words, "--trust"))
            print(f"If you trust the run, use:\n  {command}", file=sys.stderr)
        return USER_MISTAKE
    except (FloatingPointError, RunFailure) as error:  # a traceback would add nothing
        print(f"Error: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _run_verb(flags: Namespace) -> None:
    """Each verb has a module, which is imported only now: some of them load Hydra."""
    module = f"{flags.verb}_" if iskeyword(flags.verb) else flags.verb
    import_module(f"rl_pipeline.cli.{module}").run(flags)


def _require_printed(out: SafeStream) -> None:
    out.flush()
    if out.error and not isinstance(out.error, BrokenPipeError):  # whose reader had seen enough
        raise RunFailure(f"Cannot print the result: {out.error}")
