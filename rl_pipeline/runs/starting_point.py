"""What `init_from` names: a run of ours, or a checkpoint that mlagents-learn wrote."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rl_pipeline.algos.actor_critic import ActorCritic
from rl_pipeline.algos.base import Algorithm
from rl_pipeline.algos.sac import SAC
from rl_pipeline.config.env_schema import closest_behavior, release_of
from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.model_schema import FLAT_ENCODERS, ModelSettings
from rl_pipeline.config.nested import merge
from rl_pipeline.config.schema import Config
from rl_pipeline.config.validation import validate
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.envs.unity.decoding import FIRST_TRUE_LAYOUT
from rl_pipeline.interop.mlagents.checkpoint import (
    MLAgentsCheckpoint,
    is_mlagents_checkpoint,
)
from rl_pipeline.interop.mlagents.weights import convert_weights, has_usable_critic
from rl_pipeline.models.policy import Policy
from rl_pipeline.models.visual import is_image
from rl_pipeline.runs.checkpoint import (
    Checkpoint,
    find_checkpoint,
    find_policies,
    load_checkpoint,
    mlagents_checkpoints,
    read_torch_file,
)
from rl_pipeline.runs.locating import local_path
from rl_pipeline.runs.warm_start import load_weights, require_same_maths, spelt, start_from

logger = logging.getLogger(__name__)


class Position(NamedTuple):
    """How far a run had come."""

    env_steps: int = 0
    updates: int = 0


class StartingPoint(Protocol):
    """Trained weights for a new run. Making one refuses all that can be refused with no env."""

    config: Config  # the new run's, with the model keys that the weights decide
    spec: EnvSpec | None  # what they were trained on, where the file says

    def position(self) -> Position: ...

    def load_into(self, policy: Policy) -> None:
        """Give the policy all of the weights, or refuse."""

    def prepare(self, algorithm: Algorithm) -> None:
        """Make the algorithm ready to train on from them."""


class WeightsSource:
    """What `init_from` names, which may hold the weights of several behaviours."""

    def __init__(self, path: str) -> None:
        self.path = local_path(path)
        self._by_behavior: dict[str, Callable[[], Checkpoint | MLAgentsCheckpoint]] = {}
        files = mlagents_checkpoints(self.path) or [find_checkpoint(self.path)]
        if len(files) > 1 or is_mlagents_checkpoint(read_torch_file(files[0])):
            self._by_behavior = {file.parent.name: partial(_read_theirs, file) for file in files}
            return
        found = find_policies(self.path)
        for name in found.policies:
            behavior = found.only(name).config["env"].get("behavior")
            key = behavior or found.policies[name].spec.behavior or name
            self._by_behavior[key] = partial(found.only, name)

    @property
    def behaviors(self) -> list[str]:
        return list(self._by_behavior)

    @property
    def has_one_policy(self) -> bool:
        return len(self._by_behavior) == 1

    def has(self, behavior: str) -> bool:
        return closest_behavior(behavior, self._by_behavior) is not None

    def lessons(self) -> Mapping[str, int] | None:
        """By environment parameter. None if they are not known."""
        first = next(iter(self._by_behavior.values()))()
        return first.lessons() if isinstance(first, MLAgentsCheckpoint) else _lessons_in(first)

    def starting_point(
        self, config: Config, behavior: str | None, spec: EnvSpec | None = None
    ) -> StartingPoint:
        """`spec` is the env's, once that is known."""
        checkpoint = self.checkpoint_for(behavior)
        if isinstance(checkpoint, MLAgentsCheckpoint):
            return MLAgentsStart(config, checkpoint, spec)
        return RunStart(config, checkpoint, spec)

    def checkpoint_for(self, behavior: str | None) -> Checkpoint | MLAgentsCheckpoint:
        """An only policy is taken, whatever its behaviour was."""
        names = self.behaviors
        name = names[0] if self.has_one_policy else closest_behavior(behavior or "", names)
        if name is None and behavior:
            raise UserError(
                f"{self.path} holds no behaviour {behavior}. {suggest(behavior, names)}"
            )
        if name is None:
            raise UserError(
                f"{self.path} holds several behaviours: {', '.join(names)}. This env has none to"
                " choose by."
            )
        return self._by_behavior[name]()


def _read_theirs(path: Path) -> Checkpoint | MLAgentsCheckpoint:
    content = read_torch_file(path)
    if is_mlagents_checkpoint(content):
        return MLAgentsCheckpoint(content, path)
    return load_checkpoint(path)


def _lessons_in(checkpoint: Checkpoint) -> dict[str, int]:
    return checkpoint.curriculum["lesson"] if checkpoint.curriculum else {}


def starting_position(config: Config, start: StartingPoint | None, is_alone: bool) -> Position:
    """Where a new policy starts: at the very beginning, unless it has `init_progress`."""
    if start is None or not config.init_progress:
        return Position()
    position = start.position()
    if is_alone and config.max_env_step <= position.env_steps:
        raise UserError(
            f"max_env_step={config.max_env_step} is the run's total, and {config.init_from} has"
            f" already made {position.env_steps:,} steps. Raise it to train on."
        )
    return position


class RunStart:
    """A `StartingPoint` in a checkpoint of our own."""

    def __init__(self, config: Config, checkpoint: Checkpoint, spec: EnvSpec | None) -> None:
        self._checkpoint = checkpoint
        self.spec: EnvSpec | None = replace(
            checkpoint.policy.spec, sums_rewards=False, has_masks=False
        )
        self.config = config
        if isinstance(config.model, ModelSettings):
            self.config = _with_model(config, _flat_for(spec) | self._implicit_settings())
        require_same_maths(self.config, checkpoint)

    def position(self) -> Position:
        checkpoint = self._checkpoint
        if checkpoint.is_clone != bool(self.config.demos):
            raise UserError(
                "init_progress=true cannot go on between cloning and playing: one counts recorded"
                " pairs, and the other steps in the game."
            )
        return Position(checkpoint.env_steps, checkpoint.policy.counters.updates)

    def load_into(self, policy: Policy) -> None:
        start_from(policy, self._checkpoint, self.config)

    def prepare(self, algorithm: Algorithm) -> None:
        """SAC's critics are not among the policy's weights, and new ones mislead the actor."""
        if not isinstance(algorithm, SAC):
            return
        learn = self._checkpoint.config["algo"].get("learn", {})
        is_alike = learn.get("critic_layer_norm") == algorithm.learn.critic_layer_norm
        if not (is_alike and algorithm.take_critics(self._checkpoint.policy.algorithm)):
            logger.warning(
                f"init_from={self.config.init_from} has no SAC critics like this run's. The score"
                " may fall a long way until new ones are learnt."
            )

    def _implicit_settings(self) -> dict[str, Any]:
        """That run's values of the keys that env=unity and `import` set without being asked."""
        was = ModelSettings.defaults() | self._checkpoint.config["model"]
        parts = self._checkpoint.policy.spec.observations.values()
        has_own_encoder = was["kernel_size"] or was["encoder"]
        has_entities = any(part.is_buffer for part in parts)
        attends = has_entities and was["entity_encoder"] == "attention"
        matters = {
            "entity_encoder": has_entities,
            "attention_size": attends,
            "entity_norm": attends,
            "goal_conditioning_type": any(part.is_goal for part in parts),
            "vis_encode_type": any(map(is_image, parts)) and not has_own_encoder,
            "obs_clip": was["obs_norm"],
            "memory_wiring": was["memory_size"],
        }
        return {key: was[key] for key in matters if matters[key]}


class MLAgentsStart:
    """A `StartingPoint` in a checkpoint of mlagents-learn's."""

    spec: EnvSpec | None = None

    def __init__(
        self, config: Config, checkpoint: MLAgentsCheckpoint, spec: EnvSpec | None
    ) -> None:
        self._checkpoint = checkpoint
        env = config.env
        obstacles = {
            "env.features": env.features is not None,
            "env.frame_stack": env.frame_stack > 1,
            "env.horizon_steps": env.horizon_steps > 1,
            "a model class of your own": not isinstance(config.model, ModelSettings),
        }
        if found := [name for name, is_there in obstacles.items() if is_there]:
            raise UserError(
                f"{checkpoint.path} is from mlagents-learn, whose networks cannot be used with"
                f" {' or '.join(found)}."
            )
        self.config = _with_model(config, _flat_for(spec) | checkpoint.model_settings)

    def position(self) -> Position:
        return Position(self._checkpoint.env_steps)

    def load_into(self, policy: Policy) -> None:
        path = str(self._checkpoint.path)
        load_weights(policy, convert_weights(self._checkpoint, policy), path, "It may be damaged.")
        policy.keep_std_in_bounds()
        _warn_of_scrambled_images(policy.spec)

    def prepare(self, algorithm: Algorithm) -> None:
        if not isinstance(algorithm, ActorCritic):
            return
        learn = algorithm.learn
        # Of the ways to rescale returns, only PopArt keeps a trained critic's values.
        changes_units = algorithm.collect.reward_scaling or (
            learn.value_norm and learn.value_norm_type != "popart"
        )
        algorithm.ease_in(has_critic=has_usable_critic(self._checkpoint) and not changes_units)


def _flat_for(spec: EnvSpec | None) -> dict[str, Any]:
    """The keys that flatten this env's entities and goals, for weights that know of none."""
    parts = list(spec.observations.values()) if spec else []
    matters = {
        "entity_encoder": any(part.is_buffer for part in parts),
        "goal_conditioning_type": any(part.is_goal for part in parts),
    }
    return {key: FLAT_ENCODERS[key] for key in matters if matters[key]}


def _with_model(config: Config, settings: Mapping[str, Any]) -> Config:
    """The config with these `model` keys. It says which of them it had otherwise."""
    values = config.to_dict()
    changed = {key: value for key, value in settings.items() if value != values["model"][key]}
    if not changed:
        return config
    words = " ".join(f"model.{key}={spelt(value)}" for key, value in changed.items())
    logger.info(f"The checkpoint decides the network: {words}")
    return validate(merge(values, {"model": changed}))


def _warn_of_scrambled_images(spec: EnvSpec) -> None:
    if not (3,) <= release_of(spec.package_version) < FIRST_TRUE_LAYOUT:
        return
    for name, part in spec.observations.items():
        if is_image(part) and part.dtype != "uint8" and part.shape[0] > 1:
            logger.warning(
                f"With package {spec.package_version}, mlagents-learn saw the uncompressed image"
                f" {part.label or name} scrambled. It is now read as the game gives it to a model,"
                " so the score may drop until that is learnt."
            )
