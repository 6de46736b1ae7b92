"""Config-driven on-policy reinforcement learning. The names in `__all__` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Imported on first use, so that --help, config checks and env workers do not wait for torch.
_NAMES_BY_MODULE = {
    "commands.train": ["train"],
    "loaded_policy": ["load_policy"],
    "config.errors": ["UserError"],
    "algos.ppo": ["PPO"],
    "algos.a2c": ["A2C"],
    "algos.cloning": ["BC"],
    "algos.learner": ["Algorithm"],
    "envs.atari": ["AtariEnv"],
    "envs.offline": ["OfflineEnv"],
    "models.policy": ["Policy"],
    "models.encoders": ["Encoder"],
    "envs.gym.env": ["GymEnv"],
    "envs.unity.env": ["UnityEnv"],
    "envs.race.env": ["RaceEnv"],
    "envs.race.features": ["RaceFeatures", "ClassicRaceFeatures"],
    "envs.wrappers": ["Features"],
    "envs.contract": [
        *("Env", "EnvSpec", "PartSpec", "ActionSpec"),
        *("Actions", "Step", "Decisions", "Endings", "Outcome"),
    ],
    "rewards.weighted": ["WeightedReward"],
    "rewards.term": ["RewardTerm", "Transition"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = [
    "A2C",
    "BC",
    "PPO",
    "ActionSpec",
    "Actions",
    "Algorithm",
    "AtariEnv",
    "ClassicRaceFeatures",
    "Decisions",
    "Encoder",
    "Endings",
    "Env",
    "EnvSpec",
    "Features",
    "GymEnv",
    "OfflineEnv",
    "Outcome",
    "PartSpec",
    "Policy",
    "RaceEnv",
    "RaceFeatures",
    "RewardTerm",
    "Step",
    "Transition",
    "UnityEnv",
    "UserError",
    "WeightedReward",
    "load_policy",
    "train",
]

if TYPE_CHECKING:
    from rl_pipeline.algos.a2c import A2C
    from rl_pipeline.algos.cloning import BC
    from rl_pipeline.algos.learner import Algorithm
    from rl_pipeline.algos.ppo import PPO
    from rl_pipeline.commands.train import train
    from rl_pipeline.config.errors import UserError
    from rl_pipeline.envs.atari import AtariEnv
    from rl_pipeline.envs.contract import (
        Actions,
        ActionSpec,
        Decisions,
        Endings,
        Env,
        EnvSpec,
        Outcome,
        PartSpec,
        Step,
    )
    from rl_pipeline.envs.gym.env import GymEnv
    from rl_pipeline.envs.offline import OfflineEnv
    from rl_pipeline.envs.race.env import RaceEnv
    from rl_pipeline.envs.race.features import ClassicRaceFeatures, RaceFeatures
    from rl_pipeline.envs.unity.env import UnityEnv
    from rl_pipeline.envs.wrappers import Features
    from rl_pipeline.loaded_policy import load_policy
    from rl_pipeline.models.encoders import Encoder
    from rl_pipeline.models.policy import Policy
    from rl_pipeline.rewards.term import RewardTerm, Transition
    from rl_pipeline.rewards.weighted import WeightedReward


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
