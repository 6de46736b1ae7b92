"""`evaluate RUN`: score a saved policy."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from rl_pipeline.cli.saved_run import open_from_flags, run_parser


def run(words: Sequence[str]) -> None:
    parser = run_parser("evaluate")
    parser.add_argument("--json", action="store_true", help="print one object, as in summary.json")
    flags = parser.parse_intermixed_args(words)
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
