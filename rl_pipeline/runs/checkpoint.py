"""Checkpoints: a whole policy, and the trainer's state. Tensors and plain values only."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.runs.folder import FORMAT_VERSION, RunFolder, atomic_write


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    code_folders: Sequence[Path]  # where the user's own classes were imported from
    spec: EnvSpec  # the env's own, before features and frame stacks
    policy: dict[str, torch.Tensor]
    trainer: dict[str, Any]

    def save(self, path: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "config": self.config,
            "code_folders": [str(folder) for folder in self.code_folders],
            "spec": self.spec.to_dict(),
            "policy": self.policy,
            "trainer": self.trainer,
        }
        with atomic_write(path) as file:
            torch.save(content, file)


def find_checkpoint(run: Path) -> Path:
    """A run folder means its best policy, or its latest if it was never evaluated."""
    folder = RunFolder(run)
    for path in (run, folder.best, folder.latest):
        if path.is_file():
            return path
    if not run.exists():
        raise UserError(f"There is no run folder or checkpoint at {run}.")
    inside = sorted(path.parent for path in run.glob("*/checkpoints"))
    advice = f" It has runs inside, such as {inside[-1]}." if inside else ""
    raise UserError(f"{run} holds no checkpoints/best.pt or checkpoints/latest.pt.{advice}")


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail in a dozen ways
        raise UserError(
            f"{path} is damaged, or is not an rl_pipeline checkpoint ({type(error).__name__})."
        ) from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} is not an rl_pipeline checkpoint.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this rl_pipeline reads up to"
            f" {FORMAT_VERSION}. Upgrade rl_pipeline."
        )
    return Checkpoint(
        content["config"],
        [Path(folder) for folder in content["code_folders"]],
        EnvSpec.from_dict(content["spec"]),
        content["policy"],
        content["trainer"],
    )
