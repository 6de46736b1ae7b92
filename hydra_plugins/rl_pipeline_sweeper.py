"""The entry to rl_pipeline's sweeps. Hydra takes plugins only from here, and loads them all."""

from typing import Any

from hydra.plugins.sweeper import Sweeper


class RLPipelineSweeper(Sweeper):
    """A Hydra sweeper that hands the whole sweep to `rl_pipeline.cli.hydra.multirun.Task`."""

    def __init__(self, **settings: Any) -> None:
        """They are checked with the rest of the plan."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.config = config
        self.task = task_function

    def sweep(self, arguments: list[str]) -> None:
        self.task.sweep(self.config)
