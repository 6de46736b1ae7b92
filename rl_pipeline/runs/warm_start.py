"""Giving a policy saved weights, and checking that they will mean what they meant."""

import inspect
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.literals import to_plain
from rl_pipeline.config.model_schema import ModelSettings
from rl_pipeline.config.nested import flatten, is_under
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import locate
from rl_pipeline.envs.contract import EnvSpec, PartSpec
from rl_pipeline.envs.gym.parts import can_be_reshaped
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.models.policy import Policy
from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.training.trained import CRITIC_WEIGHTS, SIGNAL_HEADS

SAME = "Use the same model settings, features and frame stack as that run."
SHAPING = ("model", "env.features", "env.frame_stack", "env.horizon_steps", "env.items")
# They change what the same weights compute, and no shape need show it.
UNSEEN_IN_SHAPES = (
    *("activation", "critic_activation", "activate_encoder_output", "bound_type"),
    *("stride", "image_layout"),
)
UNNAMED_PARTS = ("states", "images")  # of a clone from an .npz file with no spec
ONLY_PARTS = ("observation", "obs_0")  # what a lone part is called when nobody named it

logger = logging.getLogger(__name__)


def load_weights(
    policy: Policy, weights: dict[str, torch.Tensor], source: str, advice: str = SAME
) -> None:
    """All of them or none: a partial load would pass for a trained policy.

    A signal's value head has no bearing on the actions, so one that either side lacks is left out.
    """
    own = policy.state_dict()
    weights = {n: w for n, w in weights.items() if n in own or not n.startswith(SIGNAL_HEADS)}
    weights = {name: own[name] for name in own if name.startswith(SIGNAL_HEADS)} | weights
    saved = {name: list(tensor.shape) for name, tensor in weights.items()}
    needed = {name: list(tensor.shape) for name, tensor in own.items()}
    misfits = [
        f"  {name}: saved {saved.get(name, 'none')}, needed {needed.get(name, 'none')}"
        for name in saved | needed
        if saved.get(name) != needed.get(name)
    ]
    if misfits:
        raise UserError("\n".join([f"The weights of {source} do not fit:", *misfits[:8], advice]))
    policy.load_state_dict(weights)


def as_trained(spec: EnvSpec, trained: EnvSpec) -> EnvSpec:
    """An env's spec for a policy that was trained before: it keeps the order of its inputs."""
    is_same_set = spec.observations.keys() == trained.observations.keys()
    parts = {
        name: replace(spec.observations[name], is_legacy=trained.has_legacy_parts)
        for name in (trained if is_same_set else spec).observations
    }
    return replace(
        spec, observations=parts, sums_rewards=trained.sums_rewards, has_masks=trained.has_masks
    )


def require_same_meaning(spec: EnvSpec, trained: EnvSpec, source: str, config: Config) -> None:
    """Of an env whose sizes suit a trained policy's weights."""
    now = _shapes(spec.observations)
    was = _shapes(trained.observations)
    is_unnamed = any(all(name.startswith(UNNAMED_PARTS) for name in each) for each in (was, now))
    fits = was == now or is_unnamed or config.env.features is not None
    if not fits and len(was) == len(now) == 1:
        has_two_names = was.keys() != now.keys() and not {*was, *now} & set(ONLY_PARTS)
        fits = can_be_reshaped(*now.values(), *was.values()) and not has_two_names
    if not fits or spec.action.branches != trained.action.branches:
        raise UserError(
            f"Parts are matched by name and shape. {source} was trained on {trained}, and this env"
            f" has {spec}."
        )
    require_same_spaces(spec, trained, source)


def require_same_spaces(spec: EnvSpec, trained: EnvSpec, source: str) -> None:
    """The same shapes may still be other choices, actions in another order, or other sensors."""
    if spec.spaces and trained.spaces:
        difference = Spaces(spec.spaces).difference_from(Spaces(trained.spaces))
        if difference:
            raise UserError(f"{source} does not fit this env: {difference}.")
    for name in trained.observations.keys() & spec.observations.keys() - {"features"}:
        was = trained.observations[name]
        now = spec.observations[name]
        if was.label and now.label and was.label != now.label:
            logger.warning(
                f"{source} was trained with the sensor {was.label} as {name}, which is now"
                f" {now.label}. Unity orders sensors by name, so check that it is the same one."
            )
        if not _has_same_scale(was, now):
            logger.warning(
                f"{source} was trained with {name} as {_units(was)}, and this env gives"
                f" {_units(now)}. Its inputs will not be on the scale that it learnt."
            )


def _has_same_scale(was: PartSpec, now: PartSpec) -> bool:
    if was.is_legacy or not (was.known_bounds and now.known_bounds):
        return was.dtype == now.dtype
    return was.known_bounds == now.known_bounds


def _units(part: PartSpec) -> str:
    bounds = part.known_bounds
    return f"{part.dtype} from {bounds[0]:g} to {bounds[1]:g}" if bounds else part.dtype


def _shapes(parts: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: part.shape for name, part in parts.items()}


def require_same_maths(config: Config, start: Checkpoint) -> None:
    """What can be refused of `init_from` before there is an env."""
    unseen = {f"model.{k}" for k in UNSEEN_IN_SHAPES if not (start.is_clone and "critic" in k)}
    if _settings_of(start, config).keys() & unseen:
        raise UserError(
            f"init_from={config.init_from} needs other settings. {_advice(start, config)}"
        )


def start_from(policy: Policy, start: Checkpoint, config: Config) -> None:
    """A clone has no critic worth keeping, and a std that the config fixes or bounds stays so.

    Learnt reward signals start afresh, and so do their value heads.
    """
    source = f"init_from={config.init_from}"
    ours: tuple[str, ...] = CRITIC_WEIGHTS if start.is_clone else (SIGNAL_HEADS,)
    ours += ("log_std",) if policy.settings.sigma_type == "fixed" else ()
    kept = {name: each for name, each in policy.state_dict().items() if name.startswith(ours)}
    taken = {name: each for name, each in start.policy.weights.items() if not name.startswith(ours)}
    load_weights(policy, taken | kept, source, _advice(start, config))
    _require_same_features(config, start)
    if changed := [key for key in _settings_of(start, config) if key.startswith("model.encoder.")]:
        logger.warning(
            f"{source} had another {changed[0]}, so its weights may mean something else."
        )
    policy.keep_std_in_bounds()
    before, now = (_continuous_units(spec) for spec in (start.policy.spec, policy.spec))
    if any(one != other for one, other in zip(before, now, strict=False)):
        logger.warning(
            f"{source} acted within other bounds than this env's, so its actions are rescaled."
            " To keep a recording's units, clone with this env."
        )


def _require_same_features(config: Config, start: Checkpoint) -> None:
    """By the class's name and its arguments, since that run's code is not imported."""
    was = start.config["env"].get("features")
    now = config.to_dict()["env"]["features"]
    recorded = start.policy.spec.observations.get("features")
    if was is None and recorded is not None and recorded.label:
        was = json.loads(recorded.label)
    is_unknown = was is None and start.config["env"]["_target_"] == "rl_pipeline.OfflineEnv"
    if was == now or is_unknown or (now is None and config.env.is_offline):
        return
    if was is not None and now is not None:
        parameters = inspect.signature(locate(now["_target_"], "env.features")).parameters.values()
        defaults = to_plain({p.name: p.default for p in parameters if p.default is not p.empty})
        class_names = [{"_target_": each["_target_"].rpartition(".")[2]} for each in (was, now)]
        if defaults | was | class_names[0] == defaults | now | class_names[1]:
            if was["_target_"] != now["_target_"]:
                logger.warning(f"{now['_target_']} is taken to be {was['_target_']}, moved.")
            return
    raise UserError(
        f"init_from={config.init_from} was trained on other features, so its inputs would mean"
        f" something else. It had env.features={spelt(was)}"
    )


def _settings_of(start: Checkpoint, config: Config) -> dict[str, Any]:
    """Those that shape its policy, where the config's differ."""
    was = flatten(start.config)
    now = flatten(config.to_dict())
    if isinstance(config.model, ModelSettings):
        was = flatten(ModelSettings.defaults(), "model") | was  # keys that are newer than it is
    return {key: was[key] for key in was if is_under(key, SHAPING) and was[key] != now.get(key)}


def _advice(start: Checkpoint, config: Config) -> str:
    words = [f"{key}={spelt(value)}" for key, value in _settings_of(start, config).items()]
    return f"That run had {' '.join(words) or 'another env'}"


def spelt(value: Any) -> str:
    """As it would be typed on the command line."""
    return json.dumps(value).replace(" ", "").replace('"', "")


def _continuous_units(spec: EnvSpec) -> list[list[float]]:
    bounds = Spaces(spec.spaces).bounds if spec.spaces else None
    return [[-1, 1]] * spec.action.continuous if bounds is None else np.transpose(bounds).tolist()
