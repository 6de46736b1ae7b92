"""`play RUN`: show a saved policy playing."""

import os
import sys
import webbrowser
from collections.abc import Sequence
from pathlib import Path

from rl_pipeline.commands.saved_run import open_from_flags, run_parser
from rl_pipeline.config.errors import UserError


def run(words: Sequence[str]) -> None:
    parser = run_parser("play")
    parser.add_argument("--out", type=Path, metavar="FILE.gif", help="default: RUN/play.gif")
    flags = parser.parse_intermixed_args(words)
    if flags.out and flags.out.suffix.lower() != ".gif":
        raise UserError(f"--out {flags.out}: a film is a GIF, so end its name in .gif.")
    saved = open_from_flags("play", flags, words)

    from rl_pipeline.experiment import film_policy
    from rl_pipeline.runs.terminal import say, shown

    folder = saved.path.parent
    folder = folder.parent if folder.name == "checkpoints" else folder
    film = flags.out.expanduser() if flags.out else folder / "play.gif"
    if not os.access(film.parent, os.W_OK):
        raise UserError(f"Cannot write to the folder {film.parent}. Name another with --out.")
    if not film_policy(saved.config, saved.policy, film):
        raise UserError("This env cannot draw itself, so there is no film. Use evaluate instead.")
    say(f"Film   {shown(film)}")
    if sys.stdout.isatty() and _has_screen():
        webbrowser.open(film.absolute().as_uri())


def _has_screen() -> bool:
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ))
