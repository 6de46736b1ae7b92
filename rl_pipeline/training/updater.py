"""Running an algorithm's update: at once, or in another thread while the game plays on."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import partial
from time import perf_counter
from typing import Any

import torch

from rl_pipeline.algos import losses
from rl_pipeline.algos.base import Algorithm, HasReplayBuffer
from rl_pipeline.algos.online import OnlineAlgorithm
from rl_pipeline.algos.reuse import log_probs
from rl_pipeline.algos.schedules import Progress
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.models.policy import Policy

STATISTICS = "inputs."  # of observations, among a policy's weights

Metrics = Mapping[str, float]


class Updater:
    """Makes each update in the caller's thread, when its result is asked for."""

    is_threaded = False

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self._backend = algorithm.backend if isinstance(algorithm, OnlineAlgorithm) else None

    def prepare(self) -> None:
        """What is not to be timed as a part of the update."""
        if self._backend is not None:
            self._backend.prepare()

    def start(self, experience: Any, progress: Progress) -> Callable[[], Metrics]:
        """Call the result to finish the update. Only then does the policy that plays change."""
        return partial(self.algorithm.update, experience, progress)


class ThreadedUpdater(Updater):
    """Updates one copy of a policy in a thread, while another copy collects the next rollout.

    So each rollout is played by the weights from one update earlier, however long either takes.
    """

    is_threaded = True

    def __init__(
        self, algorithm: Algorithm, learning: Policy, playing: Policy, thread: Executor
    ) -> None:
        super().__init__(algorithm)
        self._learning = learning
        self._playing = playing
        self._thread = thread
        self._gradient_steps = 0.0  # of the last update, which the next rollout's actor lacked

    def start(self, experience: Any, progress: Progress) -> Callable[[], Metrics]:
        self._learning.load_state_dict(self._playing.state_dict())
        job = self._thread.submit(self._update, experience, progress)

        def finish() -> Metrics:
            metrics = job.result()
            learnt = self._learning.state_dict().items()
            # The collector has moved the statistics on in the meantime.
            weights = {name: each for name, each in learnt if not name.startswith(STATISTICS)}
            self._playing.load_state_dict(self._playing.state_dict() | weights)
            return metrics

        return finish

    def _update(self, rollout: Rollout, progress: Progress) -> Metrics:
        started = perf_counter()
        lag = {"lag/gradient_steps": self._gradient_steps}
        if not isinstance(self.algorithm, HasReplayBuffer):  # which expects older policies' steps
            present = log_probs(self._learning, rollout, self._backend)
            log_ratio = present - rollout["log_prob"][rollout.complete_rows()]
            lag["lag/kl"] = losses.approximate_kl(torch.from_numpy(log_ratio)).item()
            rollout.correct_for_lag(present)
        metrics = self.algorithm.update(rollout, progress)
        self._gradient_steps = metrics.get("train/gradient_steps", 0)
        return {**metrics, **lag, "time/threaded_update": perf_counter() - started}
