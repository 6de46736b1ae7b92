"""The reward that is learnt from: a weighted sum of named terms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError, suggest
from rl_pipeline.config.info_keys import INFO
from rl_pipeline.config.reward_schema import RewardSettings
from rl_pipeline.config.schedules import Schedule, first_value
from rl_pipeline.config.targets import build
from rl_pipeline.envs.race import rewards as race
from rl_pipeline.envs.rewards import term
from rl_pipeline.envs.rewards.field_term import FieldTerm
from rl_pipeline.envs.rewards.term import RewardTerm, Transition

BUILT_IN_TERMS: dict[str, RewardTerm] = {
    "env": term.env,
    "step": term.step,
    "action_size": term.action_size,
    "action_change": term.action_change,
    "progress": race.progress,
    "route": race.route,
    "checkpoint": race.checkpoint,
    "completion": race.completion,
    "place": race.place,
    "fall": race.fall,
    "time": race.time,
    "health": race.health,
    "item_pickup": race.item_pickup,
    "item_use": race.item_use,
}


def check_term_names(settings: RewardSettings) -> None:
    known = {*BUILT_IN_TERMS, "clipped", *settings.terms}
    for name in settings.weights:
        if name not in known and not name.startswith(INFO):
            raise UserError(f"Unknown reward term reward.weights.{name}. {suggest(name, known)}")
    for name in settings.terms:
        if name not in settings.weights:
            raise UserError(f"reward.terms.{name} has no weight: add reward.weights.{name}=1")


def info_keys_of(reward: "WeightedReward") -> list[str]:
    """Those that its terms read."""
    fields = (name for each in reward.terms.values() for name in getattr(each, "fields", ()))
    return [name.removeprefix(INFO) for name in fields if name.startswith(INFO)]


class WeightedReward:
    """The target of the `reward` group."""

    def __init__(self, **settings: Any) -> None:
        checked = RewardSettings(**settings)
        check_term_names(checked)
        if checked.signals and type(self) is not WeightedReward:
            raise UserError("Learnt signals need reward._target_=rl_pipeline.WeightedReward.")
        weights = checked.weights
        self.weights = {name: first_value(weight) for name, weight in weights.items()}  # at present
        self.schedules = {
            name: each for name, each in weights.items() if isinstance(each, Schedule)
        }
        available = BUILT_IN_TERMS | {"clipped": term.clipped(*checked.clip_bounds)}
        available |= {name: FieldTerm(field=name) for name in weights if name.startswith(INFO)}
        available |= {
            name: build(section, f"reward.terms.{name}") for name, section in checked.terms.items()
        }
        # A term with no weight is never run, so the env need not have its fields.
        self.terms = {name: available[name] for name, weight in weights.items() if weight}

    def __call__(self, transition: Transition) -> NDArray[np.float32]:
        """Each weighted term for each agent: [terms, N], in the order of `self.terms`."""
        agents = len(transition.env_reward)
        weighted = np.empty((len(self.terms), agents), np.float32)
        for row, (name, reward_term) in enumerate(self.terms.items()):
            values = reward_term(transition)
            if np.shape(values) != (agents,):
                raise UserError(
                    f"The reward term {name} gave shape {np.shape(values)} for {agents} agents."
                    " It must give one number for each."
                )
            weighted[row] = self.weights[name] * np.asarray(values)
        if not np.isfinite(weighted).all():
            culprit = list(self.terms)[int(np.argmin(np.isfinite(weighted).all(axis=1)))]
            raise FloatingPointError(f"The reward term {culprit} gave NaN or infinity.")
        return weighted
