"""Sending one job of a plan to a cluster, through Hydra's submitit launcher."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf, flag_override

from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.job_settings import hydra_context
from rl_pipeline.cli.hydra.loader import Loader
from rl_pipeline.config.errors import UserError, missing_extra
from rl_pipeline.config.nested import as_text
from rl_pipeline.sweeps.plan import SweepFolder

SUBMITIT = "hydra_plugins.hydra_submitit_launcher.submitit_launcher"
SUBMITIT_TARGETS = (f"{SUBMITIT}.SlurmLauncher", f"{SUBMITIT}.LocalLauncher")


class _FixedLoader(Loader):
    """A config loader that gives each job the launcher's own config, and composes nothing."""

    def load_sweep_config(
        self, master_config: DictConfig, sweep_overrides: list[str]
    ) -> DictConfig:
        return copy.deepcopy(master_config)


def prepare_submission(
    folder: SweepFolder, settings: Mapping[str, Any], index: int, job: Callable[[], None]
) -> Callable[[], object]:
    """Gives a function that submits the job, waits for it, and returns what it returned."""
    if settings["_target_"] not in SUBMITIT_TARGETS:
        raise UserError(f"{folder.plan} names the unknown launcher {settings['_target_']}.")
    if find_spec("submitit") is None:
        raise missing_extra("A cluster's launcher", "slurm")

    # Hydra's launcher wants a config for the job. Ours is in the plan, so it gets the default one.
    config = Composer([]).compose([])
    config.hydra.sweep.dir = as_text(str(folder.path))
    config.hydra.sweep.subdir = "."
    with flag_override(config.hydra, ["readonly", "struct"], False):
        config.hydra.launcher = OmegaConf.create(as_text(dict(settings)))
    context = hydra_context(_FixedLoader(), config)
    launcher = Plugins.instance().instantiate_launcher(context, partial(_run, job), config)

    def submit() -> object:
        [result] = launcher.launch([[]], initial_job_idx=index)
        return result.return_value

    return submit


def _run(job: Callable[[], None], default_config: DictConfig) -> None:
    job()
