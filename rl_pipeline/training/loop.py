"""The training loop: collect, update, and now and then evaluate."""

import logging
from collections.abc import Callable, Iterable

from rl_pipeline.backends.peers import ALONE, Peers
from rl_pipeline.training.agreement import agree
from rl_pipeline.training.collector import Source
from rl_pipeline.training.trainee import Trainee

logger = logging.getLogger(__name__)


class Trainer:
    """Trains a run's policies, each on its own experience from one source."""

    def __init__(self, source: Source, peers: Peers = ALONE) -> None:
        self.source = source
        self.peers = peers
        self.trainees: dict[str, Trainee] = {}  # by role
        self._listeners: list[Callable[[Trainee], None]] = []
        self._is_updating = False

    @property
    def first(self) -> Trainee:
        """The one that stands for the run, wherever only one can."""
        return next(iter(self.trainees.values()))

    def add(self, trainee: Trainee) -> None:
        """Also in mid-run, when a behaviour first appears."""
        self.trainees[trainee.role] = trainee
        for listener in self._listeners:
            listener(trainee)

    def for_each_trainee(self, listener: Callable[[Trainee], None]) -> None:
        """Call it for each that is here now, and for each that is added later."""
        self._listeners.append(listener)
        for trainee in self.trainees.values():
            listener(trainee)

    def run(self) -> None:
        """Train until each policy has reached its `max_env_step` or its `stop_value`."""
        try:
            for trainee in self.trainees.values():
                if trainee.was_stopped_mid_iteration:
                    trainee.end_iteration()
            self._agree(wants_to_stop=False)
            while self._unfinished():
                self._collect_and_update()
                callbacks = (each for one in self._unfinished() for each in one.callbacks)
                if self._agree(any(callback.should_stop() for callback in callbacks)):
                    raise KeyboardInterrupt
        except BaseException as error:
            if self.source.can_be_saved and not self._is_updating:  # so each policy is whole
                self._end_early(was_interrupted=isinstance(error, KeyboardInterrupt))
            raise

    def pause(self, considers_episodes: bool = True) -> None:
        """The env calls this when it must wait for its game, so that the policies can be saved."""
        self._finish_updates(self.trainees.values())
        for trainee in self.trainees.values():
            if trainee.has_late_evaluation:
                trainee.take_late_evaluation()
            is_best = considers_episodes and trainee.consider_training_episodes()
            for callback in trainee.callbacks:
                callback.on_pause(is_best)

    def _unfinished(self) -> list[Trainee]:
        return [trainee for trainee in self.trainees.values() if not trainee.counters.is_done]

    def _agree(self, wants_to_stop: bool) -> bool:
        """Whether to stop. Several processes must decide alike, or some would wait for ever."""
        if self.peers.size == 1:
            return wants_to_stop
        counters = self.first.counters
        if counters.env_steps >= counters.max_env_step:  # all know, so none need wait to hear it
            return False
        return agree(self.first, wants_to_stop, self.peers)

    def _collect_and_update(self) -> None:
        """A threaded update is finished only after the next rollout, which it runs beside."""
        for trainee in self._unfinished():
            trainee.start_rollout()
        finished = [role for role, trainee in self.trainees.items() if trainee.counters.is_done]
        collected = self.source.collect(finished)
        for role, experience in collected.items():
            self.trainees[role].end_rollout(experience)
        for trainee in self._finish_updates(self.trainees.values()):
            trainee.end_iteration()
        for trainee in self.trainees.values():  # also one that is sitting out
            trainee.take_late_evaluation()
        if not collected:
            self._finish_the_absent()

        due = [self.trainees[role] for role in collected]
        due = [trainee for trainee in due if not trainee.counters.is_done]
        # A checkpoint holds every policy, so none is taken while an update is under way.
        threaded = [each for each in due if each.can_play_after(collected[each.role])]
        at_once = [each for each in due if each not in threaded]
        for trainee in at_once:
            trainee.start_update(collected[trainee.role])
        for trainee in self._finish_updates(at_once):
            trainee.end_iteration()
        for trainee in threaded:
            trainee.start_update(collected[trainee.role])

    def _finish_updates(self, trainees: Iterable[Trainee]) -> list[Trainee]:
        """Returns those that had one under way."""
        updated = [trainee for trainee in trainees if trainee.is_updating]
        self._is_updating = True
        for trainee in updated:
            trainee.finish_update()
        self._is_updating = False
        return updated

    def _finish_the_absent(self) -> None:
        for trainee in self._unfinished():
            logger.warning(
                f"{trainee.name} has asked for no decision in eval.max_episode_steps steps, and the"
                f" others have finished. So it ends after {trainee.counters.env_steps:,} steps."
            )
            trainee.end_iteration(is_last=True)

    def _end_early(self, was_interrupted: bool) -> None:
        self.pause(considers_episodes=was_interrupted)
        for trainee in self.trainees.values():
            for callback in trainee.callbacks:
                callback.on_early_end()
