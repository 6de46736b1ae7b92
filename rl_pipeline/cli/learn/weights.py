"""Finding the checkpoints that a `learn` command starts from, whichever trainer wrote them."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_pipeline.cli.learn.command import Command, warn
from rl_pipeline.config.env_schema import without_team
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.nested import flatten, is_same, merge
from rl_pipeline.config.policies import ANY_OTHER, entry_for, name_for
from rl_pipeline.config.trust import refuse_code
from rl_pipeline.config.validation import validate
from rl_pipeline.interop.mlagents.results import LATEST_CHECKPOINT, BehaviorFiles, ResultsFolder
from rl_pipeline.interop.mlagents.trainer_config import TrainerConfig
from rl_pipeline.interop.mlagents.trainer_keys import their_name_for
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.preloading import preload
from rl_pipeline.runs.terminal import shown
from rl_pipeline.sweeps.plan import SweepFolder

if TYPE_CHECKING:
    from rl_pipeline.runs.starting_point import WeightsSource

SHAPING_ENV_KEYS = ("features", "frame_stack", "horizon_steps")

Sources = dict[str | None, Path]  # of weights, by behaviour; None is for all of the others


def starting_weights(trainer: TrainerConfig) -> Sources:
    """Those that `initialize_from` and `init_path` name."""
    settings = trainer.file.checkpoint_settings
    run = None
    if settings.initialize_from is not None:
        run = Path(settings.results_dir, settings.initialize_from).expanduser()
    sources: Sources = {}
    for name, behavior in [(None, trainer.behavior), *trainer.listed.items()]:
        if behavior and behavior.init_path:
            sources[name] = _init_path(behavior.init_path, run, name or trainer.name)
    if run and None not in sources:
        sources[None] = latest_weights(run, trainer.name)
    return sources


def _init_path(init_path: str, source: Path | None, behavior: str | None) -> Path:
    path = Path(init_path).expanduser()
    if source and behavior and path.name == init_path:
        path = BehaviorFiles(source, behavior).folder / path
    run = RunFolder(path.absolute().parent.parent)
    if path.is_file():
        return path
    if path.name == LATEST_CHECKPOINT and run.latest.is_file() and _trains(run, path.parent.name):
        return run.latest  # which is what we call it
    raise UserError(f"init_path: there is no file {path.absolute()}.")


def latest_weights(run: Path, behavior: str | None) -> Path:
    """A checkpoint or, for several behaviours of mlagents-learn's, their run's folder."""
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
    first, *others = their_behaviors(run, behavior)
    return run if others else first.checkpoint


def _trains(run: RunFolder, behavior: str) -> bool:
    """A folder that mlagents-learn began may hold other behaviours beside ours."""
    config = validate(run.read_config())
    ours = config.listed_behaviors or [config.behavior or ""]
    wanted = BehaviorFiles(run.path, behavior).name
    return any(not each or BehaviorFiles(run.path, each).name == wanted for each in ours)


def their_behaviors(run: Path, behavior: str | None) -> list[BehaviorFiles]:
    """The one in a folder of mlagents-learn's that has this name, or else all of them."""
    found = {f.name: f for f in ResultsFolder(run).behaviors() if f.checkpoint.is_file()}
    if not run.is_dir():
        others = [path.name for path in run.parent.glob("[!.]*") if path.is_dir()]
        raise UserError(f"There is no run at {shown(run)}. {suggest(run.name, others)}")
    if not found:
        raise UserError(f"The run at {run} has no checkpoint.")
    if behavior is None:
        return list(found.values())
    name = BehaviorFiles(run, behavior).name
    if name not in found:
        raise UserError(f"{run} has no checkpoint for {behavior}. {suggest(name, found)}")
    return [found[name]]


def steps_of(path: Path, behavior: str) -> int:
    """How many steps a checkpoint of either trainer has behind it."""
    preload()
    from rl_pipeline.runs.starting_point import WeightsSource

    return WeightsSource(str(path)).checkpoint_for(behavior).env_steps


def starting_values(sources: Sources, values: Mapping[str, Any]) -> dict[str, Any]:
    """The `init_from` of the run, and of each policy that has its own."""
    policies = values.get("policies", {})
    own = {
        name: {"init_from": str(sources[each["behavior"]].absolute())}
        for name, each in policies.items()
        if each["behavior"] in sources
    }
    shared = {"init_from": str(sources[None].absolute())} if None in sources else {}
    return shared | ({"policies": own} if own else {})


def networks_for(values: Mapping[str, Any], command: Command) -> dict[str, Any]:
    """The settings that checkpoints of ours need, since their weights decide the networks.

    One of mlagents-learn's holds no settings, and `init_from` works them out from its weights.
    """
    preload()
    from rl_pipeline.runs.starting_point import WeightsSource

    source_at = cache(WeightsSource)
    shared = values.get("init_from")
    policies = dict(values.get("policies", {}))
    behavior = values["env"]["behavior"]
    if shared and not policies and (behavior or source_at(shared).has_one_policy):
        return _network_of(source_at(shared), behavior, values, command)

    if shared:  # whose behaviours the file need not list
        listed = [without_team(own["behavior"]) for own in policies.values()]
        unlisted = [
            each for each in source_at(shared).behaviors if without_team(each) not in listed
        ]
        usual = policies.get(entry_for(policies, ANY_OTHER) or "", {})
        policies |= {name_for(each): usual | {"behavior": each} for each in unlisted}
    needed: dict[str, Any] = {"policies": {}}
    for name, own in policies.items():
        path = own.get("init_from") or shared
        if path and ("init_from" in own or source_at(path).has(own["behavior"])):
            asked = merge(values, own)
            network = _network_of(source_at(path), own["behavior"], asked, command)
            needed["env"] = network.pop("env", {})
            needed["policies"][name] = merge(own, network)
    return needed


def _network_of(
    source: "WeightsSource", behavior: str | None, values: Mapping[str, Any], command: Command
) -> dict[str, Any]:
    from rl_pipeline.runs.checkpoint import Checkpoint

    checkpoint = source.checkpoint_for(behavior)
    if not isinstance(checkpoint, Checkpoint):
        return {}
    saved = checkpoint.config
    asked = values.get("model", {})
    model = saved["model"] | {key: asked[key] for key in asked.keys() & {"sequence_length"}}
    env = {key: saved["env"][key] for key in SHAPING_ENV_KEYS if key in saved["env"]}
    if not command.flags.trust:
        refuse_code(flatten({"model": model, "env": env}), source.path)
    warn_of_another_network(asked, model)
    return {"model": model, "env": env}


def warn_of_another_network(asked: Mapping[str, Any], model: Mapping[str, Any]) -> None:
    if others := [key for key in asked if not is_same(asked[key], model.get(key, asked[key]))]:
        names = ", ".join(dict.fromkeys(their_name_for(f"model.{key}") for key in others))
        warn(f"The checkpoint decides the network, and it differs from the file in {names}.")
