"""Training: the command line with no verb, and `rl_pipeline.train`."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_pipeline.cli.arguments import training_parser
from rl_pipeline.cli.hydra import inspection
from rl_pipeline.cli.hydra import overrides as grammar
from rl_pipeline.cli.hydra.composer import Composer, Setting
from rl_pipeline.cli.hydra.single_run import RunRequest, SingleRun
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.files import CONF_DIR
from rl_pipeline.config.lending import lending
from rl_pipeline.config.names import unescape
from rl_pipeline.config.schema import SACSettings
from rl_pipeline.config.shell import command_line
from rl_pipeline.runs.preloading import preload
from rl_pipeline.utils.streams import safe_streams

if TYPE_CHECKING:
    from rl_pipeline.runs.distributed.group import Group
    from rl_pipeline.runs.run import Run
    from rl_pipeline.runs.user_callbacks import UserCallback
    from rl_pipeline.sweeps.plan import Plan, SweepFolder


def train(
    *settings: Setting | Sequence[Setting],
    env: Any = None,
    callbacks: "UserCallback | Sequence[UserCallback]" = (),
    run_dir: str | os.PathLike[str] | None = None,
    config_dir: str | os.PathLike[str] | None = None,
    trust: bool = False,
) -> "Run":
    """Train one run, and return it with its `path` and `summary`.

    Settings are overrides as on the command line, lists of them, or nested dicts:

        train("env=cartpole", {"algo": {"learn": {"learning_rate": 1e-3}}})

    `env` is a Gymnasium env's id or class, a function that makes one, or an instance. Each of
    `callbacks` is called with an `UpdateEvent` after each update.

    DI-engine's main and create configs are taken too: train((main_config, create_config)).
    A mistake in them raises `UserError`. `trust` lets the runs in `env.others` load their own code.
    """
    singles: list[Setting] = []
    for each in settings:
        singles += [each] if isinstance(each, str | Mapping) else each
    singles = _without_di_engine(singles)
    if run_dir is not None:
        singles.append({"hydra.run.dir": run_dir})
    callbacks = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks]

    with lending():
        if env is not None:
            from rl_pipeline.cli.env_argument import settings_for  # which imports Gymnasium

            singles.insert(0, settings_for(env))
        single_run = SingleRun(Composer(singles, None if config_dir is None else Path(config_dir)))

        from rl_pipeline.runs.process import borrowed_process

        with borrowed_process(), safe_streams():
            return single_run.execute(partial(_start, trust=trust, callbacks=callbacks))


def run(flags: Namespace) -> None:
    composer = Composer(flags.overrides, Path(flags.config_dir) if flags.config_dir else None)
    if (flags.resolve or flags.package) and not flags.cfg:
        print("Warning: --resolve and --package have no effect without --cfg.", file=sys.stderr)

    if flags.cfg and flags.multirun:
        raise UserError("--cfg shows one job. Leave out -m, and give each key one value.")
    if flags.cfg:
        inspection.show_config(composer, flags.cfg, flags.package, flags.resolve)
    elif flags.info:
        inspection.show_info(composer, flags.info)
    elif flags.hydra_help:
        inspection.show_hydra_help(composer, training_parser())
    elif flags.shell_completion:
        inspection.complete_in_shell(composer, flags.overrides)
    elif flags.multirun or composer.asks_for_multirun():
        if flags.group:
            flags.group.refuse("A sweep")
        sweep(composer, flags.trust)
    else:
        refuse_sweeps(composer, flags.overrides, command_line(["-m", *flags.words]))
        SingleRun(composer).execute(
            partial(_start_in_our_process, trust=flags.trust, group=flags.group)
        )


def _start(
    request: RunRequest,
    trust: bool,
    callbacks: "Sequence[UserCallback]" = (),
    group: "Group | None" = None,
) -> "Run":
    _note_missing_tuning(request)

    from rl_pipeline.runs.run import run

    return run(
        request.config, request.folder, request.origin, trust, callbacks=callbacks, group=group
    )


def _start_in_our_process(request: RunRequest, trust: bool, group: "Group | None" = None) -> "Run":
    preload()
    return _start(request, trust, group=group)


def sweep(composer: Composer, trust: bool, make_room: Callable[[], None] | None = None) -> None:
    """`make_room` clears the folder, once every job's config has been checked."""
    from rl_pipeline.cli.hydra.multirun import multirun
    from rl_pipeline.cli.hydra.submitit import prepare_submission
    from rl_pipeline.sweeps.running import start_sweep

    def start(folder: "SweepFolder", plan: "Plan") -> None:
        if make_room is not None:
            make_room()
        start_sweep(folder, plan, trust, prepare_submission)

    multirun(composer, start_run=partial(_start_in_our_process, trust=trust), start_sweep=start)


def _without_di_engine(settings: list[Setting]) -> list[Setting]:
    theirs = [each for each in settings if isinstance(each, Mapping) and "policy" in each]
    if not theirs:
        return settings
    from rl_pipeline.interop.di_engine.config import convert_dicts

    result = convert_dicts(theirs)
    if result.unsupported:
        raise UserError("\n".join(result.refusal()))
    with safe_streams():
        print(*result.account(), sep="\n")
    ours = [each for each in settings if not any(each is other for other in theirs)]
    return [result.options, result.values, *ours]


def refuse_sweeps(composer: Composer, overrides: Sequence[str], with_multirun: str) -> None:
    """`with_multirun` is the command that the user may have meant."""
    for word in overrides:
        if grammar.is_sweep(composer.rewrite(word)):
            _, key, value = grammar.split_word(word)
            raise UserError(
                f"{word} gives several values. To run each of them, add -m:\n"
                f"  {with_multirun}\n"
                f"For one list, write {unescape(key)}=[{value}]."
            )


def _note_missing_tuning(request: RunRequest) -> None:
    algo = request.origin.options.get("algo")
    is_tuned = (CONF_DIR / "tuned" / f"{request.task}/{algo}.yaml").exists()
    is_unlike_ppo = request.config.demos or isinstance(request.config.algo, SACSettings)
    if not (is_tuned or request.task == "none" or is_unlike_ppo):
        print(
            f"algo={algo} does not get this env's tuned settings by itself. To start"
            f" from PPO's, give it `defaults: [ppo, /tuned/{request.task}/ppo, _self_]`."
        )
