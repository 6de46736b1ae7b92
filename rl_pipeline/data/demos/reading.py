"""From a file or a folder of demonstrations to pairs that fit one policy."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import require_memory
from rl_pipeline.data.demos.npz import read_npz
from rl_pipeline.data.demos.recording import Pairs, Recording
from rl_pipeline.envs.contract import ActionSpec, EnvSpec, PartSpec
from rl_pipeline.envs.unity.decoding import Dialect
from rl_pipeline.envs.views import FeatureView

SUFFIXES = (".npz", ".demo")
MOST_CHOICES = 100_000

logger = logging.getLogger(__name__)


def demo_files(path: Path, key: str = "algo.demos") -> list[Path]:
    if not path.exists():
        raise UserError(f"{key}: there is no file or folder {path}.")
    files = [
        file
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
        # macOS leaves a ._NAME beside each file on other systems' disks.
        if file.suffix.lower() in SUFFIXES and not file.name.startswith("._")
    ]
    if not files:
        raise UserError(f"{key}: {path} is not an .npz or .demo file, or a folder with one.")
    return files


def read_recordings(path: Path, dialect: Dialect) -> list[Recording]:
    """Those that hold any pairs."""
    recordings = []
    size = 0
    for file in demo_files(path):
        recordings.append(_read(file, dialect))
        size += 2 * sum(part.nbytes for part in recordings[-1].observations.values())  # once joined
        require_memory(size, f"The demonstrations in {path}", "Use fewer episodes.")
    if not any(len(recording.actions) for recording in recordings):
        raise UserError(f"{path} is empty: it holds no observation that was answered by an action.")
    for recording in recordings:
        if not len(recording.actions):
            logger.warning(f"{recording.path} is empty, and is left out.")
    return [recording for recording in recordings if len(recording.actions)]


def _read(file: Path, dialect: Dialect) -> Recording:
    if file.suffix.lower() == ".npz":
        return read_npz(file)
    from rl_pipeline.data.demos.unity_demo import read_demo  # only it needs protobuf

    return read_demo(file, dialect)


def spec_of(recordings: Sequence[Recording]) -> EnvSpec:
    """For when there is no env. Where no file says, integer actions are discrete."""
    first = recordings[0]
    if stated := next((each.spec for each in recordings if each.spec is not None), None):
        return stated
    parts = {
        name: PartSpec(part.shape[1:], part.dtype.name)
        for name, part in first.observations.items()
        if part.size
    }
    width = first.actions.shape[1]
    if first.actions.dtype.kind == "f":
        return EnvSpec(parts, ActionSpec(continuous=width))
    alike = [each.actions for each in recordings if each.actions.shape[1] == width]
    sizes = np.concatenate(alike).max(axis=0).clip(0, MOST_CHOICES).astype(int) + 1
    if first.mask is not None and width == 1:
        sizes[0] = first.mask.shape[1]  # which also counts choices that were never made
    return EnvSpec(parts, ActionSpec(branches=tuple(sizes.tolist())))


def fit_together(
    recordings: Sequence[Recording], spec: EnvSpec, features: FeatureView | None
) -> Pairs:
    """With the features worked out, if there are any. `spec` is the env's own."""

    def fitted(recording: Recording) -> Pairs:
        if features is None or not recording.is_raw:
            return recording.fitted_to(spec if features is None else features.spec)
        return recording.fitted_to(spec).seen_through(features)

    return Pairs.joined([fitted(recording) for recording in recordings])
