"""Digests of the files that a run rests on, so that sameness is judged by content, not by path."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.paths import paths_in
from rl_pipeline.config.schema import Config
from rl_pipeline.demos.recording import Recording
from rl_pipeline.envs.race.track import load_track
from rl_pipeline.runs.checkpoint import Checkpoint, find_checkpoint, load_checkpoint

CHANGES = {
    "env.tracks": "A track file has",
    "algo.demos": "The demonstrations have",
    "env.others": "A policy in env.others has",
}


def digests_of(
    config: Config, recordings: Sequence[Recording], start: Checkpoint | None
) -> dict[str, str]:
    """By the keys of `paths_in`. Each is of what was read, however the file was saved."""
    digests = {}
    for key, path in paths_in(config.to_dict()).items():
        if key.startswith("env.tracks"):
            track = load_track(path)
            digests[key] = _digest([track.cells, track.starts, track.checkpoints, track.boxes])
        elif key.startswith("env.others"):
            digests[key] = _digest(load_checkpoint(find_checkpoint(Path(path))).policy.values())
        elif key == "algo.demos":
            digests[key] = _digest(array for each in recordings for array in _arrays_of(each))
        elif key == "init_from" and start is not None:
            digests[key] = _digest(start.policy.values())
    return digests


def require_unchanged(was: Mapping[str, str], now: Mapping[str, str], config: Config) -> None:
    for key in was.keys() & now.keys():
        if was[key] != now[key]:
            what = next(words for start, words in CHANGES.items() if key.startswith(start))
            raise UserError(
                f"{what} changed since this run began, so it cannot be resumed:"
                f" {paths_in(config.to_dict())[key]}. Name a copy of the original, or go on from"
                " the run's weights with init_from=RUN."
            )


def _arrays_of(recording: Recording) -> list[Any]:
    mask: Any = [] if recording.mask is None else recording.mask
    return [*recording.observations.values(), recording.actions, mask, recording.lengths]


def _digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for each in arrays:
        array = np.ascontiguousarray(np.asarray(each))
        digest.update(str(array.shape).encode())
        digest.update(array.data if array.size else b"")
    return digest.hexdigest()[:16]
