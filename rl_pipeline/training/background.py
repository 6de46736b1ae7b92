"""Evaluating in another thread, while the training game plays on."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future

from rl_pipeline.training.scores import Evaluation
from rl_pipeline.training.trained import LivePolicy


class BackgroundEvaluation:
    """One policy's evaluations, one at a time. Each plays copies of the run's policies."""

    def __init__(self, live: Mapping[str, LivePolicy], thread: Executor) -> None:
        """Every policy shares the `thread`, since they share one env to evaluate in."""
        self.policies = dict(live)  # as they were when the latest evaluation started
        self._live = live
        self._thread = thread
        self._job: Future[Evaluation] | None = None

    def start(self, evaluate: Callable[[], Evaluation]) -> None:
        """`evaluate` must play `policies`."""
        assert self._job is None
        for role, live in self._live.items():
            if self.policies.get(role, live) is live:
                self.policies[role] = live.copy()
            self.policies[role].policy.load_state_dict(live.policy.state_dict())
        self._job = self._thread.submit(evaluate)

    @property
    def has_succeeded(self) -> bool:
        return self._job is not None and self._job.done() and self._job.exception() is None

    def take_result(self, waits: bool) -> Evaluation | None:
        """None if there is no evaluation, or if it is still under way."""
        job = self._job
        if job is None or not (waits or job.done()):
            return None
        self._job = None
        return job.result()
