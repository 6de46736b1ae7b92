"""A policy that has been trained, with all that is needed to play or export it."""

from dataclasses import dataclass
from pathlib import Path

import torch

from rl_pipeline.config.schema import Config
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.models.policy import Policy
from rl_pipeline.training.assembly import build_controller
from rl_pipeline.training.controller import Controller
from rl_pipeline.training.seeding import Stream, generator_for


@dataclass(frozen=True)
class SavedRun:
    """A checkpoint's policy, with the config and the env spec that it was trained on."""

    path: Path  # of the checkpoint
    config: Config
    spec: EnvSpec  # the env's own, before features and frame stacks
    policy: Policy
    env_steps: int

    def new_controller(self) -> Controller:
        return build_controller(self.config, self.spec, self.policy)

    def new_generator(self) -> torch.Generator:
        """For sampling its actions."""
        return generator_for(self.config, Stream.ACTIONS)
