"""`export RUN`: the policy as a file for Unity or MLGame3D."""

from argparse import Namespace
from pathlib import Path

from rl_pipeline.cli.saved_run import code_folders, read_changes, run_folder
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import flatten


def run(flags: Namespace) -> None:
    changes = read_changes(flags.overrides)
    if others := flatten(changes).keys() - {"env.package_version"}:
        raise UserError(f"An export can change only env.package_version, not {min(others)}.")

    from rl_pipeline.runs import terminal
    from rl_pipeline.runs.export import FORMATS, export, usual_format
    from rl_pipeline.runs.saved import open_policy

    saved = open_policy(flags.run, flags.trust, code_folders(flags), changes)
    kind = FORMATS[flags.to] if flags.to else usual_format(saved)
    path = flags.out.expanduser() if flags.out else run_folder(saved) / kind.file_name
    suffix = Path(kind.file_name).suffix
    if path.is_dir():
        path /= kind.file_name
    elif path.suffix != suffix:
        raise UserError(f"--out {path}: the game loads only a file whose name ends in {suffix}.")
    with terminal.notices():
        export(saved, kind, path, is_remade=path.parent == run_folder(saved))
    terminal.say(f"Wrote {terminal.shown(path)}: the policy after {saved.env_steps:,} steps.")
