"""Checking an env before a long run: a little random play, a little training, and the findings."""

import io
from collections import defaultdict
from functools import partial
from time import perf_counter

import numpy as np

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import merge, nest_all
from rl_pipeline.config.policies import for_every_policy
from rl_pipeline.config.schema import Config
from rl_pipeline.config.validation import validate
from rl_pipeline.diagnosis.description import Description, describe
from rl_pipeline.diagnosis.monitor import Monitor
from rl_pipeline.diagnosis.sensors import SensorRecord
from rl_pipeline.envs.contract import Outcome, Step
from rl_pipeline.runs import playing, terminal
from rl_pipeline.runs.building import open_training
from rl_pipeline.runs.diagnosing import Diagnosis
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.report import Report
from rl_pipeline.runs.training import Training
from rl_pipeline.training.callbacks import Callback, Update
from rl_pipeline.training.collector import Collected, Collector, RoleCollector
from rl_pipeline.training.opponents import RandomActor
from rl_pipeline.training.trainee import Trainee

# No evaluation, so the game starts once and all of the time goes on evidence.
CHANGES = {
    "eval.every_env_steps": 0,
    "env.evaluator_env_num": 0,
    "env.stop_value": None,
    "check.findings": True,
}
RANDOM_SHARE = 1 / 3  # of check.seconds, at most
RANDOM_ROLLOUT = 1024  # steps
RANDOM_STEPS = 5000  # this and the next are enough of random play
RANDOM_EPISODES = 50


class _TimeIsUp(Exception):
    """Raised to leave the training loop."""


def config_for_a_check(config: Config) -> Config:
    if config.demos:
        raise UserError("`check` plays the env, which algo=bc does not. Check it with algo=ppo.")
    values = config.to_dict()
    return validate(merge(values, for_every_policy(nest_all(CHANGES), values)))


def check(envs: EnvFactory) -> tuple[Report, BaseException | None]:
    """What was seen, and what ended it early, if anything did. That is the caller's to raise."""
    early_end: BaseException | None = None
    with open_training(envs) as training:
        trial = _Trial(training)
        try:
            trial.play_at_random()
            trial.train()
        except (KeyboardInterrupt, FloatingPointError) as error:
            if not trial.descriptions():
                raise
            early_end = error
    trial.diagnosis.review_all(is_final=True)

    config = training.config
    report = Report(config.exp_name, trial.diagnosis.findings, trial.descriptions())
    if config.log.report and config.log.curves:
        with terminal.optional("The curves could not be drawn"):
            report.curves = trial.curves()
    if config.log.report and config.log.film and early_end is None:
        with terminal.optional("The film could not be drawn"):
            trainees = training.trainer.trainees.values()
            report.film = playing.film(envs, {training.name_of(t): t.playable for t in trainees})
    return report, early_end


class _Trial:
    """Plays a run's policies for `check.seconds`, however slow the game and long their rollouts."""

    def __init__(self, training: Training) -> None:
        self.diagnosis = Diagnosis(training)
        self._training = training
        self._seconds = training.config.check.seconds
        self._started = perf_counter()
        self._deadline = self._started + RANDOM_SHARE * self._seconds
        self._is_random = True
        self._random = np.random.default_rng(training.config.seed)
        self._random_play: dict[str, list[Outcome]] = defaultdict(list)  # these two are by role
        self._raw_sensors: dict[str, SensorRecord] = {}
        training.trainer.for_each_trainee(self._follow)

    @property
    def is_late(self) -> bool:
        return perf_counter() > self._deadline

    def play_at_random(self) -> None:
        terminal.say("Playing at random...")
        collector = self._training.trainer.source
        assert isinstance(collector, Collector)
        monitors = self.diagnosis.monitors
        while not (all(map(self._has_enough, monitors.values())) or self._must_move_on()):
            for role, collected in collector.collect().items():
                monitors[role].add_play(collected)
                self._random_play[role] += collected.outcomes
        self._is_random = False
        for trainee in self._training.trainer.trainees.values():
            feed = _feed_of(trainee)
            feed.controller.actor = trainee.live.actor
            feed.n_sample = trainee.algorithm.n_sample
        collector.restart_episodes()

    def train(self) -> None:
        self._deadline = self._started + self._seconds
        terminal.say(f"Training for up to {max(self._deadline - perf_counter(), 0):.0f} s...")
        try:
            self._training.trainer.run()
        except _TimeIsUp:
            return

    def descriptions(self) -> dict[str, Description]:
        return {
            self.diagnosis.name_of(monitor): describe(
                monitor.evidence(), self._raw_sensors.get(role), self._random_play[role]
            )
            for role, monitor in self.diagnosis.monitors.items()
            if monitor.play.kept_steps
        }

    def curves(self) -> bytes | None:
        from rl_pipeline.runs.curves import draw_curves  # matplotlib is slow to import

        monitors = self.diagnosis.monitors.values()
        rows = {each.trainee.name: each.history.rows for each in monitors}
        rows = {name: own for name, own in rows.items() if len(own) > 1}  # one point makes no curve
        if not rows:
            return None
        file = io.BytesIO()
        draw_curves(rows, f"{self._training.config.exp_name}, trained briefly", file)
        return file.getvalue()

    def _must_move_on(self) -> bool:
        return self.is_late and any(each.play.steps for each in self.diagnosis.monitors.values())

    def _has_enough(self, monitor: Monitor) -> bool:
        """The first episodes to end are the shortest, so every agent should have played a few."""
        play = monitor.play
        agents = len(_feed_of(monitor.trainee).controller.waiting.agents)
        episodes = len(self._random_play[monitor.trainee.role])
        is_endless = play.greatest_age > monitor.trainee.config.eval.max_episode_steps
        has_episodes = episodes >= max(RANDOM_EPISODES, 3 * agents)
        return is_endless or (play.steps >= RANDOM_STEPS and has_episodes)

    def _follow(self, trainee: Trainee) -> None:
        feed = _feed_of(trainee)
        if (views := feed.controller.views).changes_observations:
            parts = trainee.live.spec.observations
            used = views.features.fields if views.features else parts
            self._raw_sensors[trainee.role] = SensorRecord({name: parts[name] for name in used})
        if self._is_random:
            feed.controller.actor = RandomActor(trainee.policy.spec.action, self._random)
            feed.n_sample = min(feed.n_sample, RANDOM_ROLLOUT)
        feed.step_listeners.append(partial(self._note_step, trainee))
        trainee.callbacks.append(_TrialCallback(self, self.diagnosis.monitors[trainee.role]))

    def _note_step(self, trainee: Trainee, step: Step, rollout_steps: int) -> None:
        if raw := self._raw_sensors.get(trainee.role):
            raw.add(step.decisions.observations, len(step.decisions.agents))
        if self.is_late:
            _feed_of(trainee).n_sample = 1  # so the rollout is full


class _TrialCallback(Callback):
    """Reviews a policy as often as a run would, and ends training when the time is up."""

    def __init__(self, trial: _Trial, monitor: Monitor) -> None:
        self._trial = trial
        self._monitor = monitor

    def on_update(self, update: Update) -> None:
        self._trial.diagnosis.review_if_due(self._monitor.trainee)

    def on_rollout_end(self, collected: Collected) -> None:
        """The last rollout is evidence, but is not learnt from."""
        if self._trial.is_late:
            self._monitor.add_play(collected)
            raise _TimeIsUp


def _feed_of(trainee: Trainee) -> RoleCollector:
    assert isinstance(trainee.feed, RoleCollector)
    return trainee.feed
