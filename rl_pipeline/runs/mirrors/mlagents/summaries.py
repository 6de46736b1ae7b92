"""The line that mlagents-learn prints each `summary_freq`, and its TensorBoard tags."""

import math
from collections.abc import Mapping
from statistics import fmean, pstdev
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from rl_pipeline.algos.schedules import Progress, value_at
from rl_pipeline.config.env_schema import UnitySettings, without_team
from rl_pipeline.config.reward_schema import RewardSettings
from rl_pipeline.config.schema import A2CSettings, POCASettings, PPOSettings, SACSettings
from rl_pipeline.config.signal_schema import SIGNAL_NAMES
from rl_pipeline.envs.contract import Outcome, Step
from rl_pipeline.interop.mlagents.network import ACTION_SCALE
from rl_pipeline.runs.metrics import Aggregator
from rl_pipeline.runs.recorder import ROWS_A_RUN
from rl_pipeline.runs.terminal import optional, say
from rl_pipeline.runs.training import Training
from rl_pipeline.training.callbacks import Callback, Update
from rl_pipeline.training.trainee import Trainee, interval_of

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

REWARD_TAG = "Environment/Cumulative Reward"
GROUP_REWARD_TAG = "Environment/Group Cumulative Reward"
SAME_METRICS = {
    "Losses/Baseline Loss": "loss/baseline",
    "Policy/Extrinsic Baseline Estimate": "value/baseline_mean",
    "Losses/Value Loss": "loss/value",
    "Policy/Learning Rate": "train/learning_rate",
    "Policy/Epsilon": "train/clip_ratio",
    "Policy/Extrinsic Value Estimate": "value/mean",
    **{f"Policy/{name.title()} Value Estimate": f"{name}/value_mean" for name in SIGNAL_NAMES},
    "Losses/Curiosity Forward Loss": "curiosity/forward_loss",
    "Losses/Curiosity Inverse Loss": "curiosity/inverse_loss",
    "Losses/RND Loss": "rnd/loss",
    "Losses/GAIL Loss": "gail/loss",
    "Losses/GAIL KL Loss": "gail/kl",
    "Losses/Pretraining Loss": "cloning/loss",
    "Policy/GAIL Beta": "gail/kl_weight",
    "Policy/GAIL Expert Estimate": "gail/expert_estimate",
    "Policy/GAIL Policy Estimate": "gail/policy_estimate",
    "Policy/GAIL Grad Mag Loss": "gail/gradient_penalty",
}
SAC_METRICS = SAME_METRICS | {
    "Policy/Entropy": "policy/entropy",
    "Policy/Extrinsic Value": "value/mean",
    "Policy/Continuous Entropy Coeff": "train/entropy_weight",
    "Policy/Discrete Entropy Coeff": "train/branch_entropy_weight",
}
GAME_PREFIX = "game/"
UNIT_GAUSSIAN_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


def behavior_name(training: Training, trainee: Trainee) -> str:
    """Its behaviour's name, unless another policy plays another team of the same behaviour."""
    name = without_team(trainee.role)
    alike = [role for role in training.trainer.trainees if without_team(role) == name]
    return name if len(alike) == 1 else trainee.name


class Summaries(Callback):
    """Sums up the play since the last multiple of `log.every_env_steps`, also in mid-rollout."""

    def __init__(
        self, training: Training, trainee: Trainee, board: "SummaryWriter | None", is_training: bool
    ) -> None:
        config = trainee.config
        assert isinstance(config.env, UnitySettings)
        self._training = training
        self._trainee = trainee
        self._past_selves = training.past_selves_of(trainee) if is_training else None
        self._has_groups = isinstance(config.algo, POCASettings)
        self._board = board
        self._name = behavior_name(training, trainee)
        self._parameters = list(config.env.parameters)
        self._is_training = is_training
        self._interval = interval_of(config.log.every_env_steps, ROWS_A_RUN, config.max_env_step)
        self._last_summary = self._latest_multiple(trainee.counters.env_steps)
        self._started = perf_counter()
        self._outcomes: list[Outcome] = []
        self._tags = Aggregator()
        self._signal_rewards: dict[str, float] = {}  # for one step, in the latest update

    def note_training_step(self, step: Step, rollout_steps: int) -> None:
        """One that has finished goes on playing, and has nothing more to report."""
        if not self._trainee.counters.is_done:
            everyones = rollout_steps * self._training.trainer.peers.size  # about
            self.note_step(step, self._trainee.steps_played + everyones)

    def note_step(self, step: Step, env_steps: int) -> None:
        self._outcomes += step.outcomes
        for statistic in step.statistics:
            if statistic.name.startswith(GAME_PREFIX):
                self._tags.add_statistic(statistic)
        multiple = self._latest_multiple(env_steps)
        if multiple > self._last_summary:
            self._last_summary = multiple
            self._summarise(multiple)

    def on_update(self, update: Update) -> None:
        for tag, value in self._update_tags(update.metrics).items():
            self._tags.add(tag, value)
        signals = self._trainee.config.signals
        self._signal_rewards = {name: update.metrics.get(f"{name}/reward", 0) for name in signals}

    def _latest_multiple(self, env_steps: int) -> int:
        return env_steps - env_steps % self._interval if self._interval else 0

    def _summarise(self, env_steps: int) -> None:
        # A group's reward is no part of these, as in ML-Agents.
        rewards = [o.score if o.own_score is None else o.own_score for o in self._outcomes]
        result = "No episode was completed since last summary."
        if rewards:
            second = f"Std of Reward: {pstdev(rewards):.3f}."
            if self._has_groups:
                second = f"Mean Group Reward: {fmean(self._group_rewards()):.3f}."
            result = f"Mean Reward: {fmean(rewards):.3f}. {second}"
        activity = "Training." if self._is_training else "Not Training."
        if self._past_selves is not None and rewards:
            activity += f" ELO: {self._past_selves.pool.rating:.3f}."
        seconds = perf_counter() - self._started
        say(
            f"[INFO] {self._name}. Step: {env_steps}. Time Elapsed: {seconds:.3f} s. {result}"
            f" {activity}"
        )
        if self._board is not None:
            with optional("TensorBoard's file could not be written"):
                self._write(self._board, rewards, env_steps)
        self._outcomes = []
        self._tags = Aggregator()

    def _write(self, board: "SummaryWriter", rewards: list[float], env_steps: int) -> None:
        tags = {name.removeprefix(GAME_PREFIX): mean for name, mean in self._tags.values().items()}
        lessons = self._training.curriculum.lesson
        for name in self._parameters:
            tags[f"Environment/Lesson Number/{name}"] = lessons.get(name, 0)
        if self._past_selves is not None:
            tags["Self-play/ELO"] = self._past_selves.pool.rating
        if rewards and self._has_groups:
            tags[GROUP_REWARD_TAG] = fmean(self._group_rewards())
            board.add_histogram(
                f"{GROUP_REWARD_TAG}_hist", np.array(self._group_rewards()), env_steps
            )
        if rewards:
            tags |= self._episode_tags() | {REWARD_TAG: fmean(rewards)}
            board.add_histogram(f"{REWARD_TAG}_hist", np.array(rewards), env_steps)
        for tag, value in tags.items():
            board.add_scalar(tag, value, env_steps)
        board.flush()

    def _group_rewards(self) -> list[float]:
        return [each.score - (each.own_score or 0.0) for each in self._outcomes]

    def _episode_tags(self) -> dict[str, float]:
        reward = self._trainee.config.reward
        weight = reward.weights.get("env", 0.0) if isinstance(reward, RewardSettings) else 1.0
        strength = value_at(weight, self._trainee.counters.progress)
        decisions = fmean(outcome.figures["length"] for outcome in self._outcomes)
        return {
            "Environment/Episode Length": decisions - 1,  # ML-Agents leaves out the first
            "Policy/Extrinsic Reward": strength * fmean(o.score for o in self._outcomes),
            **{
                f"Policy/{name.title()} Reward": decisions * of_a_step
                for name, of_a_step in self._signal_rewards.items()
            },
        }

    def _update_tags(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """A user's own algorithm may record only some of our metrics."""
        algo = self._trainee.config.algo
        same = SAC_METRICS if isinstance(algo, SACSettings) else SAME_METRICS
        tags = {tag: metrics[name] for tag, name in same.items() if name in metrics}
        if "loss/policy" in metrics:
            tags["Losses/Policy Loss"] = abs(metrics["loss/policy"])
        if "policy/entropy" in metrics and not isinstance(algo, SACSettings):
            size = self._trainee.live.spec.action.continuous
            log_std = metrics.get("policy/log_std", 0.0)
            tags["Policy/Entropy"] = their_entropy(metrics["policy/entropy"], log_std, size)
        if isinstance(algo, PPOSettings | A2CSettings):  # whose metric is scaled by the branches
            counters = self._trainee.counters
            progress = Progress(counters.last_fraction, counters.updates - 1)
            tags["Policy/Beta"] = value_at(algo.learn.entropy_weight, progress)
        return tags


def their_entropy(entropy: float, mean_log_std: float, continuous_size: int) -> float:
    """ML-Agents averages over the continuous actions where we sum, and before it scales them."""
    if not continuous_size:
        return entropy
    of_one_action = UNIT_GAUSSIAN_ENTROPY + mean_log_std
    of_the_branches = entropy - continuous_size * of_one_action
    return of_the_branches + of_one_action + math.log(ACTION_SCALE)
