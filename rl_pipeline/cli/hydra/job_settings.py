"""The keys under `hydra` that shape a job: its folder, its environment and its callbacks.

By default they ask for nothing, and a run's folder holds nothing of Hydra's.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.utils import JobReturn, JobStatus, env_override
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from rl_pipeline.cli.hydra.errors import plain_errors
from rl_pipeline.cli.hydra.loader import CONFIG_NAME, Loader
from rl_pipeline.cli.hydra.resolving import resolved, without_hydra
from rl_pipeline.config.errors import UserError
from rl_pipeline.runs.writing import naming_failures, write_whole


def hydra_context(loader: Loader, composed: DictConfig) -> HydraContext:
    """The loader, with an instance of each of `hydra.callbacks`."""
    with plain_errors():
        return HydraContext(loader, Callbacks(composed))


def require_writable(folder: Path) -> None:
    """Before any time is spent, and before Hydra would fail with a traceback."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise UserError(f"Cannot write to {folder}: {existing} is not a writable folder.")


def logging_settings(hydra: DictConfig) -> list[str]:
    """Those that are set, of the keys with which Hydra would configure a job's logging."""
    is_set = {
        "hydra.verbose": hydra.verbose,
        "hydra/job_logging": OmegaConf.select(hydra, "job_logging.root"),
    }
    return [key for key in is_set if is_set[key]]


def warn_of_no_effect(keys: Sequence[str], where: str) -> None:
    for key in keys:
        print(f"Warning: {key} has no effect {where}.", file=sys.stderr)


@contextmanager
def removed_if_empty(folder: Path) -> Iterator[None]:
    """A run that could not start leaves no folder."""
    try:
        yield
    finally:
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


@contextmanager
def job_settings_applied(
    loader: Loader, composed: DictConfig, task: Callable[..., Any]
) -> Iterator[JobReturn]:
    """Apply them around one run. Gives the record that callbacks get, for the run's score."""
    hydra = composed.hydra
    folder = Path(hydra.runtime.output_dir)
    variables = resolved(hydra.job.env_set)
    callbacks = hydra_context(loader, composed).callbacks
    outcome = _blank_outcome(composed)

    with ExitStack() as stack:
        callbacks.on_run_start(config=composed, config_name=CONFIG_NAME)
        stack.callback(callbacks.on_run_end, composed, config_name=CONFIG_NAME, job_return=outcome)

        if hydra.job.chdir or hydra.output_subdir is not None or hydra.callbacks:
            with naming_failures(folder):  # these need it before the run would make it
                folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(removed_if_empty(folder))
        if hydra.job.chdir:
            stack.enter_context(chdir(folder))
        if hydra.output_subdir is not None:
            _save_configs(composed, folder / hydra.output_subdir)
        stack.enter_context(env_override(variables))
        outcome.working_dir = str(Path.cwd())

        callbacks.on_job_start(config=composed, task_function=task)
        stack.callback(callbacks.on_job_end, composed, job_return=outcome)
        try:
            yield outcome
        except BaseException as error:
            outcome.status = JobStatus.FAILED
            outcome.return_value = error
            raise
        outcome.status = JobStatus.COMPLETED


def _blank_outcome(composed: DictConfig) -> JobReturn:
    overrides: Any = OmegaConf.to_container(composed.hydra.overrides.task)
    return JobReturn(
        overrides=overrides,
        cfg=without_hydra(composed),
        hydra_cfg=OmegaConf.masked_copy(composed, "hydra"),
        task_name=composed.hydra.job.name,
    )


def _save_configs(composed: DictConfig, folder: Path) -> None:
    """The three files of any Hydra app."""
    files = {
        "config.yaml": without_hydra(composed),
        "hydra.yaml": OmegaConf.masked_copy(composed, "hydra"),
        "overrides.yaml": composed.hydra.overrides.task,
    }
    with naming_failures(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_whole(folder / name, OmegaConf.to_yaml(content))
