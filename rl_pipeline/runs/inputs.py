"""The files that a run rests on. They are the same if their content is, wherever they lie."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.files import read_bytes
from rl_pipeline.config.paths import paths_in, relocated
from rl_pipeline.config.policies import as_run_key
from rl_pipeline.config.schema import Config
from rl_pipeline.data.demos.npz import read_npz
from rl_pipeline.data.demos.reading import demo_files
from rl_pipeline.envs.race.track import load_track
from rl_pipeline.interop.mlagents.checkpoint import is_mlagents_checkpoint
from rl_pipeline.runs.checkpoint import (
    Checkpoint,
    find_checkpoint,
    find_policies,
    mlagents_checkpoints,
    read_torch_file,
)

Digests = Mapping[str, str]  # by the keys of `paths_in`

CHANGES = {
    "env.tracks": "A track file has",
    "algo.demos": "The demonstrations have",
    "env.others": "A policy in env.others has",
    "eval.opponents": "A policy in eval.opponents has",
}

logger = logging.getLogger(__name__)


def checked_digests(config: Config, resumed: Checkpoint | None) -> dict[str, str]:
    """Of the files that a run needs. For a resumed run they must be as they were."""
    needed = tuple(CHANGES) if resumed else (*CHANGES, "init_from")
    paths = {
        k: p for k, p in paths_in(config.to_dict()).items() if as_run_key(k).startswith(needed)
    }
    digests = {key: _digest_of(key, path) for key, path in paths.items()}
    earlier = resumed.inputs if resumed else {}
    require_unchanged(earlier, digests, config)
    return earlier | digests


def find_inputs(saved: Mapping[str, Any], run: Path, digests: Digests) -> dict[str, Any]:
    """A saved config, whose paths lead to the files that it was trained with, if they are near."""
    return relocated(saved, run, lambda key, path: _matches(key, path, digests))


def require_unchanged(was: Digests, now: Digests, config: Config) -> None:
    for key in was.keys() & now.keys():
        if was[key] != now[key]:
            what = next(words for start, words in CHANGES.items() if key.startswith(start))
            raise UserError(
                f"{what} changed since this run began, so it cannot be resumed:"
                f" {paths_in(config.to_dict())[key]}. Name a copy of the original, or go on from"
                " the run's weights with init_from=RUN."
            )


def check_new_paths(was: Config, config: Config, digests: Digests) -> None:
    """Where no digest was kept, a newly named file is compared with the one at the old path."""
    before = paths_in(was.to_dict())
    for key, path in paths_in(config.to_dict()).items():
        if key in digests or path == before.get(key) or not key.startswith(tuple(CHANGES)):
            continue
        if Path(before[key]).exists():
            digest_before = _digest_of(key, before[key])
            require_unchanged({key: digest_before}, {key: _digest_of(key, path)}, config)
        else:
            logger.warning(f"{before[key]} is gone, so {path} is taken to be the same, unchecked.")


def warn_of_changes(config: Config, untyped: Mapping[str, Any], digests: Digests) -> None:
    """Of the env's files, for a policy that is about to play. `untyped` is the config as saved."""
    saved = paths_in(untyped)
    for key, path in paths_in(config.to_dict()).items():
        is_saved = key.startswith("env.") and key in digests and saved.get(key) == path
        if is_saved and Path(path).exists() and not _matches(key, path, digests):
            logger.warning(f"{path} is not as it was when this run was trained.")


def _matches(key: str, path: str, digests: Digests) -> bool:
    try:
        return key in digests and _digest_of(key, path) == digests[key]
    except UserError:  # so it is some other file of the same name
        return False


def _digest_of(key: str, path: str) -> str:
    """Of what is read from it, however it was saved."""
    arrays: Iterable[Any]
    if key.startswith("env.tracks"):
        track = load_track(path)
        arrays = [track.cells, track.starts, track.checkpoints, track.boxes]
    elif key == "algo.demos":
        arrays = _demonstrations(Path(path))
    elif key.endswith("init_from"):
        arrays = _starting_weights(Path(path))
    else:
        arrays = _weights(Path(path))
    digest = hashlib.sha256()
    for each in arrays:
        array = np.ascontiguousarray(np.asarray(each))
        digest.update(str(array.shape).encode())
        digest.update(array.data if array.size else b"")
    return digest.hexdigest()[:16]


def _starting_weights(path: Path) -> Iterator[Any]:
    for file in mlagents_checkpoints(path) or [find_checkpoint(path)]:
        if is_mlagents_checkpoint(read_torch_file(file)):  # only mlagents-learn writes these
            yield np.frombuffer(read_bytes(file), np.uint8)
        else:
            yield from _weights(path)


def _weights(run: Path) -> Iterator[Any]:
    for policy in find_policies(run).policies.values():
        yield from policy.weights.values()


def _demonstrations(path: Path) -> Iterator[Any]:
    for file in demo_files(path):
        if file.suffix.lower() == ".demo":  # only Unity writes these
            yield np.frombuffer(read_bytes(file), np.uint8)
        else:
            recording = read_npz(file)
            yield from recording.observations.values()
            yield from (recording.actions, recording.lengths)
            yield [] if recording.mask is None else recording.mask
