"""`compare DIR...`: rank runs and sweeps."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from rl_pipeline.cli.usage import verb_parser


def run(words: Sequence[str]) -> None:
    parser = verb_parser("compare")
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="runs, or folders of them"
    )
    parser.add_argument("--json", action="store_true", help="print one object, not the table")
    parser.add_argument("--target", type=float, metavar="SCORE", help="time the way to this score")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: the one DIR, or else ./comparison"
    )
    flags = parser.parse_intermixed_args(words)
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
