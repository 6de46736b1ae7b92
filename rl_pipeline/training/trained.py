"""A policy that has been trained, with all that is needed to play or export it."""

from dataclasses import dataclass
from pathlib import Path

from rl_pipeline.config.schema import Config
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.models.policy import Policy


@dataclass(frozen=True)
class SavedRun:
    """A checkpoint's policy, with the config and the env spec that it was trained on."""

    path: Path  # of the checkpoint
    config: Config
    spec: EnvSpec  # the env's own, before features and frame stacks
    policy: Policy
    env_steps: int
