"""The callback that gathers a policy's evidence as it trains, and reviews it now and then."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rl_pipeline.data.rollout import Rollout
from rl_pipeline.diagnosis.evidence import Evidence
from rl_pipeline.diagnosis.findings import Finding
from rl_pipeline.diagnosis.history import History
from rl_pipeline.diagnosis.influence import Influence
from rl_pipeline.diagnosis.play import PlayRecord, Steps
from rl_pipeline.diagnosis.rules import new_findings
from rl_pipeline.diagnosis.sensors import SensorRecord
from rl_pipeline.training.callbacks import Callback, Update
from rl_pipeline.training.collector import Collected
from rl_pipeline.training.trainee import Trainee

# Reviews come at this step and at each doubling of it, until they are LONGEST_GAP apart.
FIRST_REVIEW = 1250
LONGEST_GAP = 160_000


class Monitor(Callback):
    """Keeps one policy's records and findings. It only reads, so it changes no result."""

    def __init__(self, trainee: Trainee, times_the_game: bool = True) -> None:
        """Of several policies in one game, only one need report that it is slow."""
        self.trainee = trainee
        self._times_the_game = times_the_game
        self.findings: list[Finding] = []
        self.play = PlayRecord()
        self.sensors = SensorRecord(trainee.policy.spec.observations)
        self.history = History()
        self._began_trained = trainee.config.init_from is not None
        self._reviewed_steps = 0
        self._influence: Influence | None = None

    def on_update(self, update: Update) -> None:
        if isinstance(update.collected.experience, Rollout):  # which demonstrations are not
            self.history.add(update, self.add_play(update.collected))

    def add_play(self, collected: Collected) -> Steps:
        rollout = collected.experience
        self.sensors.add(rollout.observations_in_use(), rollout.size)
        return self.play.add(collected)

    @property
    def is_due_a_review(self) -> bool:
        return _reviews_by(self.play.steps) > _reviews_by(self._reviewed_steps)

    def review(self, is_final: bool, key_prefix: str = "") -> list[Finding]:
        """Returns the findings that are new."""
        self._reviewed_steps = self.play.steps
        if not self.play.kept_steps:
            return []
        if self.play.reward_varies:  # so it was only slow to come
            self.findings = [each for each in self.findings if each.kind != "no_reward"]
        evidence = self.evidence(is_final, key_prefix)
        evidence.known_influence = self._influence
        found = new_findings(evidence, self.findings)
        self._influence = evidence.known_influence
        found = [each for each in found if self._times_the_game or each.kind != "slow_game"]
        self.findings += found
        return found

    def evidence(self, is_final: bool = True, key_prefix: str = "") -> Evidence:
        trainee = self.trainee
        found_out = trainee.spec
        spec = replace(
            trainee.policy.spec,
            has_masks=found_out.has_masks,
            is_competitive=found_out.is_competitive,
        )
        records = (self.history.rows, self.play, self.sensors, trainee.policy)
        return Evidence(trainee.config, spec, *records, self._began_trained, is_final, key_prefix)

    def state_dict(self) -> dict[str, Any]:
        return {
            "findings": [finding._asdict() for finding in self.findings],
            "play": self.play.state_dict(),
            "rows": self.history.rows,
            "began_trained": self._began_trained,
        }

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        """None for a checkpoint that has no such records, so that the run's start is unknown."""
        self._began_trained = state is None or state["began_trained"]
        if state is not None:
            self.findings = [Finding(**fields) for fields in state["findings"]]
            self.play.load_state_dict(state["play"])
            self.history = History(state["rows"])
            self._reviewed_steps = self.play.steps


def _reviews_by(steps: int) -> int:
    return (min(steps, LONGEST_GAP) // FIRST_REVIEW).bit_length() + steps // LONGEST_GAP
