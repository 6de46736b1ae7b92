"""`compare DIR...`: rank runs and sweeps."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path


def run(flags: Namespace) -> None:
    folders = [folder.expanduser() for folder in flags.folders]

    from rl_pipeline.runs.writing import to_json
    from rl_pipeline.sweeps import tables
    from rl_pipeline.sweeps.comparison import compare
    from rl_pipeline.sweeps.report import write_report
    from rl_pipeline.sweeps.results import find_results

    comparison = compare(find_results(folders), flags.target)
    if flags.json:
        print(to_json(comparison.to_dict()))
    else:
        tables.show(comparison)
    out = flags.out or (folders[0] if len(folders) == 1 else Path("comparison"))
    with redirect_stdout(sys.stderr if flags.json else sys.stdout):
        write_report(comparison, out.expanduser())
