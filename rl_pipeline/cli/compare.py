"""`compare DIR...`: rank runs and sweeps."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path

from rl_pipeline.cli.saved_run import code_folders
from rl_pipeline.config.errors import UserError


def run(flags: Namespace) -> None:
    from rl_pipeline.runs.locating import is_in_wandb
    from rl_pipeline.runs.writing import to_json
    from rl_pipeline.sweeps import tables
    from rl_pipeline.sweeps.comparison import compare
    from rl_pipeline.sweeps.finding import find_results
    from rl_pipeline.sweeps.report import write_report
    from rl_pipeline.sweeps.tournament import USUAL_GAMES, Rules

    if flags.games is not None and flags.games < 1:
        raise UserError("--games should be at least 1.")
    rules = Rules(flags.games or USUAL_GAMES, flags.trust, code_folders(flags), flags.env)
    with redirect_stdout(sys.stderr):  # what a game prints must not spoil the JSON
        findings = find_results(flags.sources, flags.policy, flags.score)
        comparison = compare(findings, flags.target, rules)
    if flags.json:
        print(to_json(comparison.to_dict()))
    else:
        tables.show(comparison)
    first, *others = flags.sources
    out = flags.out or Path("comparison" if others or is_in_wandb(first) else first)
    with redirect_stdout(sys.stderr if flags.json else sys.stdout):
        write_report(comparison, out.expanduser())
