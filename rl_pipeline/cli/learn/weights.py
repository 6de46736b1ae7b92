"""Finding the checkpoint that a `learn` command starts from, whichever trainer wrote it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_pipeline.cli.learn.command import Command, warn
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.nested import flatten, is_same
from rl_pipeline.config.trust import refuse_code
from rl_pipeline.config.validation import validate
from rl_pipeline.interop.mlagents.results import LATEST_CHECKPOINT, BehaviorFiles, ResultsFolder
from rl_pipeline.interop.mlagents.trainer_config import TrainerConfig
from rl_pipeline.interop.mlagents.trainer_keys import their_name_for
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.preloading import preload
from rl_pipeline.runs.terminal import shown
from rl_pipeline.sweeps.plan import SweepFolder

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
    if path.is_file():
        return path
    if path.name == LATEST_CHECKPOINT and run.latest.is_file() and _trains(run, path.parent.name):
        return run.latest  # which is what we call it
    raise UserError(f"init_path: there is no file {path.absolute()}.")


def latest_checkpoint(run: Path, behavior: str | None) -> Path:
    ours = RunFolder(run)
    if SweepFolder(run).plan.is_file():
        raise UserError(f"{shown(run)} is a sweep. Name one of its runs, as in {run.name}/0")
    saved = [path for path in (ours.latest, ours.best) if path.is_file()]
    if saved and (behavior is None or _trains(ours, behavior)):
        return saved[0]
    if saved and not BehaviorFiles(run, str(behavior)).checkpoint.is_file():
        raise UserError(
            f"{shown(run)} did not train {behavior}. To start from its weights all the same, use"
            f" init_from={shown(saved[0])}"
        )
    return their_behavior(run, behavior).checkpoint


def _trains(run: RunFolder, behavior: str) -> bool:
    """A folder that mlagents-learn began may hold other behaviours beside ours."""
    ours = validate(run.read_config()).to_dict()["env"].get("behavior")
    return not ours or BehaviorFiles(run.path, ours).name == BehaviorFiles(run.path, behavior).name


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


def steps_of(path: Path) -> int:
    """How many steps a checkpoint of either trainer has behind it."""
    preload()
    from rl_pipeline.interop.mlagents.checkpoint import MLAgentsCheckpoint, is_mlagents_checkpoint
    from rl_pipeline.runs.checkpoint import load_checkpoint, read_torch_file

    content = read_torch_file(path)
    if is_mlagents_checkpoint(content):
        return MLAgentsCheckpoint(content, path).env_steps
    return load_checkpoint(path).env_steps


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
    warn_of_another_network(asked, model)
    return {"model": model, "env": env}


def warn_of_another_network(asked: Mapping[str, Any], model: Mapping[str, Any]) -> None:
    if others := [key for key in asked if not is_same(asked[key], model.get(key))]:
        names = ", ".join(dict.fromkeys(their_name_for(f"model.{key}") for key in others))
        warn(f"The checkpoint decides the network, and it differs from the file in {names}.")
