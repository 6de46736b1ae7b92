"""`play RUN`: show a saved policy playing, in its Unity game or as a film."""

import os
import sys
import webbrowser
from argparse import Namespace
from typing import TYPE_CHECKING

from rl_pipeline.cli.saved_run import chosen_policies, open_from_flags, read_changes, run_folder
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import merge
from rl_pipeline.config.validation import validate

if TYPE_CHECKING:
    from rl_pipeline.runs.saved import SavedPolicies

WINDOW = {"width": 1280, "height": 720}
REAL_TIME = {"time_scale": 1, "target_frame_rate": 60, "capture_frame_rate": 0}
FOR_WATCHING = {"env": {"no_graphics": False, "evaluator_env_num": 1, "engine": WINDOW | REAL_TIME}}


def run(flags: Namespace) -> None:
    if flags.out and flags.out.suffix.lower() != ".gif":
        raise UserError(f"--out {flags.out}: a film is a GIF, so end its name in .gif.")
    saved = open_from_flags(flags)

    from rl_pipeline.runs.terminal import notices

    with notices():
        if saved.config.env.in_unity:
            _show_in_the_game(saved, flags)
        else:
            _film(saved, flags)


def _show_in_the_game(saved: "SavedPolicies", flags: Namespace) -> None:
    from rl_pipeline.envs.host import EnvStopped
    from rl_pipeline.runs import playing, terminal

    if flags.out:
        raise UserError("A Unity game is shown in its own window, so there is no film for --out.")
    config = validate(
        merge(merge(saved.config.to_dict(), FOR_WATCHING), read_changes(flags.overrides))
    )
    terminal.say(f"Playing {config.env.n_evaluator_episode} episodes. Ctrl-C stops sooner.")
    try:
        envs = playing.factory_for(config, flags.trust, is_watched=True)
        evaluations = playing.score(envs, saved.by_name, chosen_policies(saved, flags)[:1])
    except EnvStopped:
        terminal.say("The game was closed.")
    else:
        terminal.show_evaluations({name: each.to_dict() for name, each in evaluations.items()})


def _film(saved: "SavedPolicies", flags: Namespace) -> None:
    from rl_pipeline.runs import playing
    from rl_pipeline.runs.terminal import say, shown
    from rl_pipeline.runs.users_files import write_users_file

    first = next(iter(saved.by_name.values()))
    film = flags.out.expanduser() if flags.out else run_folder(first, flags) / "play.gif"
    if not os.access(film.parent, os.W_OK):
        raise UserError(f"Cannot write to the folder {film.parent}. Name another with --out.")
    gif = playing.film(playing.factory_for(saved.config, flags.trust), saved.by_name)
    if gif is None:
        raise UserError("This env cannot draw itself, so there is no film. Use evaluate instead.")
    write_users_file(film, gif, is_remade=flags.out is None)
    say(f"Film   {shown(film)}")
    if sys.stdout.isatty() and _has_screen():
        webbrowser.open(film.absolute().as_uri())


def _has_screen() -> bool:
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ))
