"""From a config and an env's spec to a policy, with its views, its device and its seeds."""

import json
import logging
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import torch

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import flatten, is_under
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build
from rl_pipeline.envs.chunks import chunked
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.envs.wrappers import FeatureView, FrameStack, View
from rl_pipeline.models.policy import Policy
from rl_pipeline.runs.checkpoint import Checkpoint

SAME = "Use the same model settings, features and frame stack as that run."
SHAPING = ("model", "env.features", "env.frame_stack", "env.horizon_steps", "env.items")
CRITIC_WEIGHTS = ("critic_body.", "critic_head.", "value_scale.")
# They change what the same weights compute, and no shape shows it.
UNSEEN_IN_SHAPES = ("activation", "critic_activation", "activate_encoder_output", "bound_type")

logger = logging.getLogger(__name__)


class Stream(IntEnum):
    """Each use of randomness has its own seed, so that evaluating more often changes no weight."""

    WEIGHTS, ACTIONS, MINIBATCHES, TRAINING_ENV, CHOOSING_BEST, FINAL_EVALUATION, FILM = range(7)
    RECORDING = 7


def seed_for(config: Config, stream: Stream, env_steps: int = 0) -> int:
    """An int32. With `env_steps`, a resumed run does not replay its first episodes."""
    entropy = [config.seed, stream, env_steps]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0]) >> 1


def generator_for(config: Config, stream: Stream) -> torch.Generator:
    return torch.Generator().manual_seed(seed_for(config, stream))


def seed_globally(seed: int) -> None:
    """Our own code draws from generators; new weights, and users' code, from the global ones."""
    for seed_one in (torch.manual_seed, np.random.seed, random.seed):
        seed_one(seed)


def global_randomness() -> dict[str, Any]:
    """The state of the global generators, as a checkpoint can hold it."""
    name, keys, *rest = np.random.get_state()
    numpy = (name, np.asarray(keys).tolist(), *rest)
    return {"torch": torch.get_rng_state(), "numpy": numpy, "python": random.getstate()}


def restore_global_randomness(state: Mapping[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    np.random.set_state(state["numpy"])
    random.setstate(state["python"])


@contextmanager
def own_global_randomness(seed: int) -> Iterator[None]:
    """What runs inside repeats exactly, and leaves the global generators as it found them."""
    before = global_randomness()
    try:
        seed_globally(seed)
        yield
    finally:
        restore_global_randomness(before)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    missing_cuda = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if missing_cuda or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise UserError(f"device={name}: PyTorch finds no such GPU here. Use device=auto.")
    return device


def build_views(config: Config, spec: EnvSpec) -> list[View]:
    """What lies between the env's own observations and the policy's, in order."""
    views: list[View] = []
    if config.env.features is not None:
        views.append(FeatureView(spec, build(config.env.features, "env.features")))
    if config.env.frame_stack > 1:
        views.append(FrameStack(views[-1].spec if views else spec, config.env.frame_stack))
    return views


def build_policy(config: Config, spec: EnvSpec) -> Policy:
    """The policy for an env whose own spec this is."""
    views = build_views(config, spec)
    seen = chunked(views[-1].spec if views else spec, config.env.horizon_steps)
    return build(config.model, "model", spec=seen).to(choose_device(config.device))


def require_same_maths(config: Config, start: Checkpoint) -> None:
    unseen = [
        f"model.{key}" for key in UNSEEN_IN_SHAPES if not (start.is_clone and "critic" in key)
    ]
    if _settings_of(start, config).keys() & set(unseen):
        raise UserError(
            f"init_from={config.init_from} needs other settings. {_advice(start, config)}"
        )


def _settings_of(start: Checkpoint, config: Config) -> dict[str, Any]:
    """Those that shape its policy, where the config's differ."""
    was, now = flatten(start.config), flatten(config.to_dict())
    return {key: was[key] for key in was if is_under(key, SHAPING) and was[key] != now.get(key)}


def _advice(start: Checkpoint, config: Config) -> str:
    spelt = {key: json.dumps(value) for key, value in _settings_of(start, config).items()}
    words = [f"{key}={text}".replace(" ", "").replace('"', "") for key, text in spelt.items()]
    return f"That run had {' '.join(words) or 'another env'}"


def start_from(policy: Policy, start: Checkpoint, config: Config) -> None:
    """A clone has no critic worth keeping, and a std that the config fixes or bounds stays so."""
    ours: tuple[str, ...] = CRITIC_WEIGHTS if start.is_clone else ()
    ours += ("log_std",) if policy.settings.sigma_type == "fixed" else ()
    kept = {name: each for name, each in policy.state_dict().items() if name.startswith(ours)}
    taken = {name: each for name, each in start.policy.items() if not name.startswith(ours)}
    load_weights(policy, taken | kept, f"init_from={config.init_from}", _advice(start, config))
    policy.keep_std_in_bounds()
    before, now = (_continuous_units(spec) for spec in (start.spec, policy.spec))
    if any(one != other for one, other in zip(before, now, strict=False)):
        logger.warning(
            f"init_from={config.init_from} acted within other bounds than this env's, so its"
            " actions are rescaled. To keep a recording's units, clone with this env."
        )


def _continuous_units(spec: EnvSpec) -> list[list[float]]:
    bounds = Spaces(spec.spaces).bounds if spec.spaces else None
    return [[-1, 1]] * spec.action.continuous if bounds is None else np.transpose(bounds).tolist()


def load_weights(
    policy: Policy, weights: dict[str, torch.Tensor], source: str, advice: str = SAME
) -> None:
    """All of them or none: a partial load would pass for a trained policy."""
    saved = {name: list(tensor.shape) for name, tensor in weights.items()}
    needed = {name: list(tensor.shape) for name, tensor in policy.state_dict().items()}
    misfits = [
        f"  {name}: saved {saved.get(name, 'none')}, needed {needed.get(name, 'none')}"
        for name in saved | needed
        if saved.get(name) != needed.get(name)
    ]
    if misfits:
        raise UserError("\n".join([f"The weights of {source} do not fit:", *misfits[:8], advice]))
    policy.load_state_dict(weights)
