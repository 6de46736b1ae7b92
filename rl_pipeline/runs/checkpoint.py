"""Checkpoints: a whole policy, and all else that a run needs. Tensors and plain values only."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import require_memory, require_modest
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.runs.folder import FORMAT_VERSION, RunFolder, require_known_format
from rl_pipeline.runs.writing import write_whole


class DamagedCheckpointError(UserError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    code_folders: Sequence[Path]  # where the user's own classes were imported from
    spec: EnvSpec  # the env's own, before features and frame stacks
    policy: dict[str, torch.Tensor]
    trainer: dict[str, Any]
    run: dict[str, Any]  # the state of its records and of the global random generators

    @property
    def env_steps(self) -> int:
        return self.trainer["env_steps"]

    @property
    def inputs(self) -> dict[str, str]:
        """Digests of the files that its config names. The first checkpoints had none."""
        return self.run.get("inputs", {})

    @property
    def is_clone(self) -> bool:
        return "demos" in self.config["algo"]

    def save(self, *paths: Path) -> None:
        for name, tensor in self.policy.items():
            if not tensor.isfinite().all():
                raise FloatingPointError(f"The policy's {name} holds NaN or infinity.")
        content = vars(self) | {
            "format_version": FORMAT_VERSION,
            "code_folders": [str(folder) for folder in self.code_folders],
            "spec": self.spec.to_dict(),
        }
        torch.save(content, buffer := io.BytesIO())
        for path in paths:
            write_whole(path, buffer.getvalue())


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
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            require_memory(size, str(path), "Open it on a larger machine.")
            if archive.testzip() is not None:  # torch.load does not look at the checksums
                raise zipfile.BadZipFile
        return _unpacked(torch.load(path, map_location="cpu", weights_only=True), path)
    except UserError:
        raise
    except Exception as error:  # a damaged file can fail in a dozen ways
        raise DamagedCheckpointError(
            f"{path} is damaged, or is not an rl_pipeline checkpoint ({type(error).__name__})."
        ) from error


def _unpacked(content: Any, path: Path) -> Checkpoint:
    require_known_format(int(content["format_version"]), path)
    config, trainer = content["config"], content["trainer"]
    require_modest(config, f"The config in {path}")
    return Checkpoint(
        config | {group: dict(config[group]) for group in ("env", "algo", "model")},
        [Path(folder) for folder in content["code_folders"]],
        _spec_of(content["spec"]),
        {name: tensor.detach() for name, tensor in content["policy"].items()},
        trainer | {"env_steps": int(trainer["env_steps"])},
        dict(content["run"]),
    )


def _spec_of(saved: dict[str, Any]) -> EnvSpec:
    """The first checkpoints said nothing of bounds or layouts, and their policies never ask."""
    spec = EnvSpec.from_dict(saved)
    if "sums_rewards" in saved:
        return spec
    parts = {name: replace(part, is_legacy=True) for name, part in spec.observations.items()}
    return replace(spec, observations=parts, sums_rewards=True)
