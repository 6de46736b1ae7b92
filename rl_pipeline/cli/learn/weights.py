"""Finding the checkpoint that a `learn` command starts from, whichever trainer wrote it."""

from pathlib import Path
from typing import Any

from rl_pipeline.cli.learn.command import Command, warn
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.nested import flatten, is_same
from rl_pipeline.config.trust import refuse_code
from rl_pipeline.interop.mlagents.results import LATEST_CHECKPOINT, BehaviorFiles, ResultsFolder
from rl_pipeline.interop.mlagents.trainer_config import TrainerConfig
from rl_pipeline.interop.mlagents.trainer_keys import their_name_for
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.preloading import preload
from rl_pipeline.runs.terminal import shown

SHAPING_ENV_KEYS = ("features", "frame_stack", "horizon_steps")


def starting_checkpoint(trainer: TrainerConfig) -> Path | None:
    """The one that `initialize_from` and `init_path` name, if any."""
    settings = trainer.file.checkpoint_settings
    init_path = trainer.behavior and trainer.behavior.init_path
    source = None
    if settings.initialize_from is not None:
        source = Path(settings.results_dir, settings.initialize_from).expanduser()
    if not init_path:
        return source and latest_checkpoint(source, trainer.name)

    path = Path(init_path).expanduser()
    if source and trainer.name and path.name == init_path:
        path = BehaviorFiles(source, trainer.name).folder / path
    run = RunFolder(path.absolute().parent.parent)
    if path.name == LATEST_CHECKPOINT and run.latest.is_file():
        return run.latest  # which is what we call it
    if not path.is_file():
        raise UserError(f"init_path: there is no file {path.absolute()}.")
    return path


def latest_checkpoint(run: Path, behavior: str | None) -> Path:
    ours = RunFolder(run)
    for path in (ours.latest, ours.best):
        if path.is_file():
            return path
    return their_behavior(run, behavior).checkpoint


def their_behavior(run: Path, behavior: str | None) -> BehaviorFiles:
    """The one in a folder of mlagents-learn's that has this name, or else its only one."""
    found = {f.name: f for f in ResultsFolder(run).behaviors() if f.checkpoint.is_file()}
    if not run.is_dir():
        others = [path.name for path in run.parent.glob("[!.]*") if path.is_dir()]
        raise UserError(f"There is no run at {shown(run)}. {suggest(run.name, others)}")
    if not found:
        raise UserError(f"The run at {run} has no checkpoint.")
    if behavior is None and len(found) > 1:
        raise UserError(
            f"{run} has several behaviours: {', '.join(found)}. Choose one with --behavior."
        )
    name = BehaviorFiles(run, behavior).name if behavior else next(iter(found))
    if name not in found:
        raise UserError(f"{run} has no checkpoint for {behavior}. {suggest(name, found)}")
    return found[name]


def steps_of_theirs(path: Path) -> int:
    preload()
    from rl_pipeline.interop.mlagents.checkpoint import MLAgentsCheckpoint, is_mlagents_checkpoint
    from rl_pipeline.runs.checkpoint import read_torch_file

    content = read_torch_file(path)
    if not is_mlagents_checkpoint(content):
        raise UserError(f"{path} is not a checkpoint of mlagents-learn's.")
    return MLAgentsCheckpoint(content, path).env_steps


def network_of(path: Path, command: Command, values: dict[str, Any]) -> dict[str, Any]:
    """The settings that a checkpoint of ours needs, since its weights decide the network.

    One of mlagents-learn's holds no settings, and `init_from` works them out from its weights.
    """
    preload()
    from rl_pipeline.interop.mlagents.checkpoint import is_mlagents_checkpoint
    from rl_pipeline.runs.checkpoint import load_checkpoint, read_torch_file

    if is_mlagents_checkpoint(read_torch_file(path)):
        return {}
    saved = load_checkpoint(path).config
    asked = values.get("model", {})
    model = saved["model"] | {key: asked[key] for key in asked.keys() & {"sequence_length"}}
    env = {key: saved["env"][key] for key in SHAPING_ENV_KEYS if key in saved["env"]}
    if not command.flags.trust:
        refuse_code(flatten({"model": model, "env": env}), path)
    others = [key for key in asked if not is_same(asked[key], model.get(key))]
    if others:
        names = ", ".join(dict.fromkeys(their_name_for(f"model.{key}") for key in others))
        warn(f"The checkpoint decides the network, and it differs from the file in {names}.")
    return {"model": model, "env": env}
