"""From the name of a saved run to a path on this machine."""

import os
from pathlib import Path

from rl_pipeline.config.base import IN_WANDB
from rl_pipeline.runs.mirrors.wandb_server import download_policy

RunPath = str | os.PathLike[str]  # a run's folder, a checkpoint file or wandb:ARTIFACT


def is_in_wandb(run: RunPath) -> bool:
    return isinstance(run, str) and run.startswith(IN_WANDB)


def local_path(run: RunPath) -> Path:
    """An artifact is downloaded. From then on it is trusted no more than any other run."""
    return download_policy(str(run)) if is_in_wandb(run) else Path(run).expanduser()
