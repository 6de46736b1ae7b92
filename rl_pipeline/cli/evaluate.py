"""`evaluate RUN`: score a saved policy."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout

from rl_pipeline.cli.saved_run import open_from_flags


def run(flags: Namespace) -> None:
    with redirect_stdout(sys.stderr):  # what an env prints must not spoil the JSON
        saved = open_from_flags(flags)

        from rl_pipeline.runs import playing, terminal
        from rl_pipeline.runs.writing import to_json

        with terminal.notices():
            result = playing.score(saved.config, saved.policy, flags.trust).to_dict()
    if flags.json:
        print(to_json(result))
    else:
        terminal.show_evaluation(result)
    terminal.warn_of_gaps(result, saved.config)
