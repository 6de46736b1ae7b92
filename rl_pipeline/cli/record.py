"""`record RUN`: a saved policy's play, as demonstrations."""

from argparse import Namespace

from rl_pipeline.cli.saved_run import open_from_flags
from rl_pipeline.config.errors import UserError


def run(flags: Namespace) -> None:
    out = flags.out.expanduser()
    if out.suffix.lower() != ".npz":
        raise UserError(f"--out {out}: demonstrations are an .npz file, so end its name in .npz.")
    saved = open_from_flags(flags)

    from rl_pipeline.data.demos.npz import to_npz
    from rl_pipeline.runs import playing, terminal
    from rl_pipeline.runs.users_files import write_users_file

    with terminal.notices():
        pairs, spec = playing.record(saved.config, saved.policy, flags.trust)
    write_users_file(out, to_npz(pairs, spec))
    terminal.say(
        f"Wrote {terminal.shown(out)}: {len(pairs.mask):,} pairs"
        f" in {len(pairs.lengths):,} episodes."
    )
