"""All that the rules may know of one policy's training."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rl_pipeline.config.nested import flatten
from rl_pipeline.config.schema import Config
from rl_pipeline.diagnosis.history import REWARD, SCORE, Row, Rows, total_of
from rl_pipeline.diagnosis.influence import Influence, measure_influence
from rl_pipeline.diagnosis.play import PlayRecord, Steps
from rl_pipeline.diagnosis.sensors import SensorRecord
from rl_pipeline.diagnosis.trend import Trend, recent_rows
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.models.policy import Policy

# Training that has not raised the score by then counts as stalled.
STALL_STEPS = 10_000
STALL_UPDATES = 10
FEWEST_STEPS_TO_REGRESS = 4000
FEWEST_REWARD_CHANGES = 300  # with fewer, finding no cause for them proves little


@dataclass
class Evidence:
    """The records, as they stand at one review. A saved run has only its rows."""

    config: Config  # as if the run trained only this policy
    spec: EnvSpec  # as the policy sees the env
    rows: Rows
    play: PlayRecord
    sensors: SensorRecord
    policy: Policy | None = None
    began_trained: bool = False  # or may have
    is_final: bool = True  # no more evidence will come
    key_prefix: str = ""  # of this policy's own keys, among several
    known_influence: Influence | None = None  # from an earlier review, as it is slow to measure

    def has_seen(self, steps: int) -> bool:
        """Whether a rule has the steps that it waits for. At the end, a tenth of them will do."""
        return self.play.kept_steps >= (steps / 10 if self.is_final else steps)

    @cached_property
    def first(self) -> Steps:
        return self.play.first

    @cached_property
    def latest(self) -> Steps:
        return self.play.latest

    @cached_property
    def recent_rows(self) -> list[Row]:
        return recent_rows(self.rows)

    @cached_property
    def updates(self) -> int:
        """Each row of metrics.jsonl has at least one."""
        return int(total_of(self.rows, "updates")) or len(self.rows)

    @cached_property
    def lesson_rows(self) -> Rows:
        """Those since the curriculum last moved on, since a harder lesson lowers the score."""
        lessons = [{k: row[k] for k in row if k.startswith("lesson/")} for row in self.rows]
        rows = [row for row, own in zip(self.rows, lessons, strict=True) if own == lessons[-1]]
        return rows if len(rows) == len(self.rows) else rows[1:]  # whose first may be of both

    @cached_property
    def score(self) -> Trend | None:
        """None where it cannot be told. Against opponents that learn too, it says nothing."""
        return None if self.has_opponents else Trend.of(self.lesson_rows, SCORE)

    @cached_property
    def reward(self) -> Trend | None:
        """Of whole episodes, after shaping. None too if a weight is scheduled."""
        is_scheduled = any(re.fullmatch(r"reward\.weights\..*\.start", k) for k in self._settings)
        return None if self.has_opponents or is_scheduled else Trend.of(self.lesson_rows, REWARD)

    @property
    def has_opponents(self) -> bool:
        return bool(self.config.self_play) or self.spec.is_competitive

    @property
    def began_untrained(self) -> bool:
        """Otherwise a flat score may be a high one."""
        is_first_lesson = len(self.lesson_rows) == len(self.rows)
        return is_first_lesson and not self.began_trained

    @property
    def has_learnt(self) -> bool:
        """Whether it has, or may have."""
        return not self.began_untrained or (self.score is not None and self.score.was_ever_up)

    @property
    def is_stalled(self) -> bool:
        """Whether a fair amount of training has raised neither the score nor the reward."""
        return self.is_score_flat and not (self.reward is not None and self.reward.is_up)

    @cached_property
    def is_score_flat(self) -> bool:
        """Whether a fair amount of training has left the score no higher than it began."""
        if self.score is None or not self.began_untrained:
            return False
        is_long = self.rows[-1]["env_steps"] >= STALL_STEPS and self.updates >= STALL_UPDATES
        return is_long and not self.score.is_up

    @cached_property
    def lacks_signal(self) -> bool:
        """Whether neither training nor regressions have found a way to earn more."""
        has_memory = bool(self.setting("model.memory_size"))  # which the regressions lack
        is_due = self.is_stalled or (self.is_final and not self.has_opponents)
        if not is_due or self.has_learnt or has_memory or self.has_other_teachers:
            return False
        influence = self.influence
        if influence is None or influence.reward_changes < FEWEST_REWARD_CHANGES:
            return False
        return not influence.has_signal

    @property
    def has_other_teachers(self) -> bool:
        """Whether it also learns from curiosity, demonstrations or the like."""
        return bool(self.config.signals or self.config.cloning)

    @property
    def discount(self) -> float:
        return float(self.setting("algo.collect.discount_factor", 1.0))

    @property
    def horizon(self) -> float:
        """About how many steps ahead the agent looks."""
        return 1 / max(1 - self.discount, 1 / self.config.eval.max_episode_steps)

    @cached_property
    def influence(self) -> Influence | None:
        """None for an observation that is too large, such as a picture."""
        inputs = self.play.inputs
        if inputs is None or len(inputs) < FEWEST_STEPS_TO_REGRESS:
            return None
        if self.known_influence is not None and self.known_influence.steps == len(inputs):
            return self.known_influence
        steps = self.first.where(slice(len(inputs)))
        branches = self.spec.action.branches
        self.known_influence = measure_influence(steps, inputs, branches, self.discount)
        return self.known_influence

    def setting(self, key: str, default: Any = None) -> Any:
        """By key, since a class of the user's has no schema. A schedule gives its start."""
        return self._settings.get(key, self._settings.get(f"{key}.start", default))

    def override(self, key: str, value: object, in_trainer_config: str = "") -> str:
        """A word for the command line and, for a run of `learn`, what it is in the YAML file."""
        prefix = "" if key.startswith(("env.", "eval.")) else self.key_prefix
        text = str(value).lower() if isinstance(value, bool) else value
        if in_trainer_config and self.config.log.mlagents:
            return f"{prefix}{key}={text} ({in_trainer_config} in the trainer config)"
        return f"{prefix}{key}={text}"

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return flatten(self.config.to_dict())
