"""`-m`: Hydra calls a sweeper. Ours asks for a plan, and any other for one job at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from rl_pipeline.cli.hydra import job_settings
from rl_pipeline.cli.hydra.compatibility import current_hydra_behavior
from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.errors import plain_errors
from rl_pipeline.cli.hydra.loader import CONFIG_NAME
from rl_pipeline.cli.hydra.planning import make_plan
from rl_pipeline.cli.hydra.resolving import current_job, register_resolvers
from rl_pipeline.cli.hydra.single_run import StartRun, request_for, score_of
from rl_pipeline.sweeps.plan import Plan, SweepFolder

StartSweep = Callable[[SweepFolder, Plan], None]


def multirun(composer: Composer, start_run: StartRun, start_sweep: StartSweep) -> None:
    overrides = [*composer.overrides, "hydra.mode=MULTIRUN"]
    with plain_errors():
        folder = Path(composer.compose(overrides, RunMode.MULTIRUN).hydra.sweep.dir)
    job_settings.require_writable(folder)
    with current_hydra_behavior():
        composer.hydra.multirun(CONFIG_NAME, Task(composer, start_run, start_sweep), overrides)


@dataclass
class Task:
    """The task function that Hydra hands to the sweeper."""

    composer: Composer
    start_run: StartRun
    start_sweep: StartSweep

    def sweep(self, master: DictConfig) -> None:
        """Plan every job and run the plan. Our own sweeper calls this once."""
        with current_job(None):  # or Hydra 1.4 would give None for a job's ${hydra:job.num}
            plan = make_plan(self.composer, master)
        job_settings.warn_of_no_effect(
            _job_runners_settings(master.hydra), "on a sweep's jobs without hydra/sweeper=basic"
        )
        self.start_sweep(SweepFolder(Path(master.hydra.sweep.dir).absolute()), plan)

    def __call__(self, composed: DictConfig) -> float | None:
        """Run one job. Any other sweeper's launcher calls this, from Hydra's job runner."""
        register_resolvers()  # the launcher may have sent this to a new process
        hydra = HydraConfig.get()
        with job_settings.removed_if_empty(Path(hydra.runtime.output_dir)):
            request = request_for(composed, hydra, self.composer.code_folders)
            request.origin.sweep = Path(hydra.sweep.dir).absolute().name
            request.folder.require_unused()  # before the slow imports
            return score_of(self.start_run(request))


def _job_runners_settings(hydra: DictConfig) -> list[str]:
    """Those that are set, of the keys that only Hydra's job runner acts on."""
    is_set = {
        "hydra.job.chdir": hydra.job.chdir,
        "hydra.output_subdir": hydra.output_subdir is not None,
        "hydra.callbacks": hydra.callbacks,  # they do hear of the sweep's own start and end
    }
    return [key for key in is_set if is_set[key]] + job_settings.logging_settings(hydra)
