"""The entry to rl_pipeline's sweeps. Hydra takes plugins only from here, and loads them all."""

from typing import Any

from hydra.plugins.sweeper import Sweeper


class RLPipelineSweeper(Sweeper):
    def __init__(self, **settings: Any) -> None:
        """They are checked with the rest of the plan."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.config, self.task = config, task_function

    def sweep(self, arguments: list[str]) -> None:
        from rl_pipeline.cli.sweep import start_sweep

        start_sweep(self.task.composer, self.config, self.task.trust)
