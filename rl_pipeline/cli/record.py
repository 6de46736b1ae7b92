"""`record RUN`: a saved policy's play, as demonstrations."""

from argparse import Namespace

from rl_pipeline.cli.saved_run import open_from_flags
from rl_pipeline.config.errors import UnnamedPolicyError, UserError


def run(flags: Namespace) -> None:
    out = flags.out.expanduser()
    if out.suffix.lower() != ".npz":
        raise UserError(f"--out {out}: demonstrations are an .npz file, so end its name in .npz.")
    saved = open_from_flags(flags)
    try:
        name = saved.choose(flags.policy)
    except UnnamedPolicyError as error:
        raise UserError(f"{error} Choose one, as in --policy {error.example}") from None

    from rl_pipeline.data.demos.npz import to_npz
    from rl_pipeline.runs import playing, terminal
    from rl_pipeline.runs.users_files import write_users_file

    with terminal.notices():
        envs = playing.factory_for(saved.config, flags.trust)
        pairs, spec = playing.record(envs, saved.by_name, name)
    write_users_file(out, to_npz(pairs, spec))
    terminal.say(
        f"Wrote {terminal.shown(out)}: {len(pairs.mask):,} pairs"
        f" in {len(pairs.lengths):,} episodes."
    )
