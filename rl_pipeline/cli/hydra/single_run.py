"""One run: composed and checked here, and then trained by code that knows nothing of Hydra."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, read_write

from rl_pipeline.cli.hydra import job_settings
from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.errors import plain_errors
from rl_pipeline.cli.hydra.resolving import chosen_options, current_job, to_config
from rl_pipeline.config.schema import Config
from rl_pipeline.runs.folder import Origin, RunFolder

if TYPE_CHECKING:
    from rl_pipeline.runs.run import Run


@dataclass(frozen=True)
class RunRequest:
    """All that it takes to start a run."""

    config: Config
    folder: RunFolder
    origin: Origin
    task: str | None  # which names the folder of its tuned settings


StartRun = Callable[[RunRequest], "Run"]
Result = TypeVar("Result", bound="Run | None")  # a check leaves no run


def request_for(composed: DictConfig, hydra: Any, code_folders: Sequence[Path]) -> RunRequest:
    options = chosen_options(hydra)
    return RunRequest(
        config=to_config(composed, options),
        folder=RunFolder(Path(hydra.runtime.output_dir)),
        origin=Origin(options=options, code_folders=[*code_folders, Path.cwd()]),
        task=hydra.runtime.choices.get("task"),
    )


def score_of(run: "Run | None") -> float | None:
    """What a job returns to Hydra's callbacks and sweepers."""
    return None if run is None else run.summary["eval"]["score_mean"]


class SingleRun:
    """A run that has been composed, and has no mistake that shows without building it."""

    def __init__(self, composer: Composer) -> None:
        self._composer = composer
        self._composed = composer.compose_job(composer.overrides)
        hydra = self._composed.hydra
        self._unused_keys = job_settings.logging_settings(hydra)
        if hydra.mode == RunMode.MULTIRUN:
            self._unused_keys.append("hydra.mode=MULTIRUN")
        hydra.mode = RunMode.RUN

        with self._as_current_job(), plain_errors(), read_write(hydra):
            hydra.runtime.output_dir = os.path.abspath(hydra.run.dir)  # noqa: PTH100
        with self._as_current_job():
            self.config = to_config(self._composed, chosen_options(hydra))

    def execute(
        self, start: Callable[[RunRequest], Result], needs_unused_folder: bool = True
    ) -> Result:
        """Call `start`, under whatever `hydra.job` and the like ask for."""
        hydra = self._composed.hydra
        folder = RunFolder(Path(hydra.runtime.output_dir))
        job_settings.require_writable(folder.path)
        if needs_unused_folder:
            folder.require_unused()  # before the slow imports
        job_settings.warn_of_no_effect(self._unused_keys, "on a single run")
        with (
            self._as_current_job(),
            job_settings.job_settings_applied(self._composer.loader, self._composed, start) as job,
        ):
            # Resolved again, since paths follow the job's folder and ${oc.env:...} its variables.
            run = start(request_for(self._composed, hydra, self._composer.code_folders))
            job.return_value = score_of(run)
        return run

    @contextmanager
    def _as_current_job(self) -> Iterator[None]:
        """Unless we were called from a Hydra app, in which ${hydra:...} means that app's job."""
        if HydraConfig.initialized():
            yield
        else:
            with current_job(self._composed):
                yield
