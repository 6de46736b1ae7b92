"""`export RUN`: the policy as a file for Unity or MLGame3D."""

from argparse import Namespace
from pathlib import Path

from rl_pipeline.cli.saved_run import chosen_policies, code_folders, read_changes, run_folder
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import flatten


def run(flags: Namespace) -> None:
    changes = read_changes(flags.overrides)
    if others := flatten(changes).keys() - {"env.package_version"}:
        raise UserError(f"An export can change only env.package_version, not {min(others)}.")

    from rl_pipeline.runs import terminal
    from rl_pipeline.runs.export import FORMATS, export, usual_format
    from rl_pipeline.runs.saved import open_networks

    policies = open_networks(flags.run, flags.trust, code_folders(flags), changes)
    names = chosen_policies(policies, flags)
    out = flags.out.expanduser() if flags.out else None
    if out and len(names) > 1 and not out.is_dir():
        raise UserError(
            f"The run has several policies: {', '.join(names)}. Give --out a folder that exists, or"
            " choose one with --policy."
        )
    for name in names:
        saved = policies.by_name[name]
        kind = FORMATS[flags.to] if flags.to else usual_format(saved)
        file_name = kind.file_for(name if len(policies.by_name) > 1 else None)
        path = out or run_folder(saved, flags)
        suffix = Path(file_name).suffix
        if path.is_dir():
            path /= file_name
        elif path.suffix != suffix:
            raise UserError(
                f"--out {path}: the game loads only a file whose name ends in {suffix}."
            )
        with terminal.notices():
            export(saved, kind, path, is_remade=path.parent == run_folder(saved, flags))
        terminal.say(f"Wrote {terminal.shown(path)}: the policy after {saved.env_steps:,} steps.")
