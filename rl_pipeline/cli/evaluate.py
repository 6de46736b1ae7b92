"""`evaluate RUN`: score a run's saved policies."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout

from rl_pipeline.cli.saved_run import chosen_policies, open_from_flags


def run(flags: Namespace) -> None:
    with redirect_stdout(sys.stderr):  # what an env prints must not spoil the JSON
        saved = open_from_flags(flags)

        from rl_pipeline.runs import playing, terminal
        from rl_pipeline.runs.writing import to_json

        with terminal.notices():
            envs = playing.factory_for(saved.config, flags.trust)
            evaluations = playing.score(envs, saved.by_name, chosen_policies(saved, flags))
    results = {name: evaluation.to_dict() for name, evaluation in evaluations.items()}
    if flags.json:
        each = {"policies": {name: {"eval": result} for name, result in results.items()}}
        print(to_json(next(iter(results.values())) | (each if len(results) > 1 else {})))
    else:
        terminal.show_evaluations(results)
    for name, result in results.items():
        terminal.warn_of_gaps(result, saved.by_name[name].config)
