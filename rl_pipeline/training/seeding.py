"""Deriving every random number of a run from its seed."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import torch

from rl_pipeline.config.schema import Config


class Stream(IntEnum):
    """A use of randomness. Each has its own seed, so evaluating more often changes no weight."""

    WEIGHTS = 0
    ACTIONS = 1
    MINIBATCHES = 2
    TRAINING_ENV = 3
    CHOOSING_BEST = 4
    FINAL_EVALUATION = 5
    FILM = 6
    RECORDING = 7
    SELF_PLAY = 8
    TOURNAMENT = 9
    CURIOSITY = 10
    RND = 11
    GAIL = 12
    CLONING = 13
    PROCESSES = 14


def seed_for(config: Config, stream: Stream, env_steps: int = 0) -> int:
    """An int32. With `env_steps`, a resumed run does not replay its first episodes."""
    entropy = [config.seed, stream, env_steps]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0]) >> 1


def generator_for(config: Config, stream: Stream, policy: int = 0) -> torch.Generator:
    """`policy` counts a run's policies from 0, so that no two explore alike."""
    return torch.Generator().manual_seed(seed_for(config, stream, policy))


def seed_globally(seed: int) -> None:
    """Our own code draws from generators; new weights, and users' code, from the global ones."""
    for seed_one in (torch.manual_seed, np.random.seed, random.seed):
        seed_one(seed)


def global_randomness() -> dict[str, Any]:
    """The state of the global generators, as a checkpoint can hold it."""
    name, keys, *rest = np.random.get_state()
    numpy = (name, np.asarray(keys).tolist(), *rest)
    state = {"torch": torch.get_rng_state(), "numpy": numpy, "python": random.getstate()}
    if torch.cuda.is_initialized():  # dropout on a GPU draws from that GPU's own
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def restore_global_randomness(state: Mapping[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    np.random.set_state(state["numpy"])
    random.setstate(state["python"])
    if "cuda" in state and torch.cuda.is_initialized():  # a run may be resumed on a CPU
        torch.cuda.set_rng_state(state["cuda"])


@contextmanager
def own_global_randomness(seed: int) -> Iterator[None]:
    """What runs inside repeats exactly, and leaves the global generators as it found them."""
    before = global_randomness()
    try:
        seed_globally(seed)
        yield
    finally:
        restore_global_randomness(before)
