"""What reward shaping needs to know of training: its discount, and how far it has come."""

import logging

from rl_pipeline.algos.base import HasReplayBuffer
from rl_pipeline.algos.schedules import value_at
from rl_pipeline.config.schema import Config
from rl_pipeline.envs.contract import Statistic
from rl_pipeline.envs.rewards.shaping import Discounts
from rl_pipeline.envs.rewards.weighted import WeightedReward
from rl_pipeline.training.callbacks import Callback
from rl_pipeline.training.collector import Collected
from rl_pipeline.training.trainee import Trainee

logger = logging.getLogger(__name__)


def discounts_of(config: Config) -> Discounts:
    """Read by key, since a subclass of PPO has the same keys and no schema."""
    algo = config.to_dict()["algo"]
    sections = {key: each for key, each in algo.items() if isinstance(each, dict)}
    collect = sections.get("collect", {})
    learn = sections.get("learn", {})
    # The algorithm discounts once a chunk, and a term is worked out at every step of it.
    discount = float(collect.get("discount_factor", 1)) ** (1 / config.env.horizon_steps)
    cut_off = 0 if learn.get("time_limit_is_done") else discount
    return Discounts(discount, cut_off, terminated=discount if learn.get("ignore_done") else 0)


class WeightSchedules(Callback):
    """Moves a reward's scheduled weights between rollouts, and logs them."""

    def __init__(self, reward: WeightedReward, trainee: Trainee) -> None:
        self._reward = reward
        self._trainee = trainee
        if isinstance(trainee.algorithm, HasReplayBuffer):
            logger.warning(
                "The replay buffer keeps each reward as it was paid, so a scheduled weight takes"
                " full effect only as old steps leave. Lower algo.collect.buffer_size for that."
            )

    def on_rollout_start(self, env_steps: int) -> None:
        for name, schedule in self._reward.schedules.items():
            self._reward.weights[name] = value_at(schedule, self._trainee.counters.progress)

    def on_rollout_end(self, collected: Collected) -> None:
        for name in self._reward.schedules:
            weight = self._reward.weights[name]
            collected.statistics.append(Statistic(f"reward_weight/{name}", weight, "latest"))
