"""Demonstrations as NumPy's .npz. docs/demonstrations.md gives the format."""

import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import require_memory
from rl_pipeline.data.demos.recording import Pairs, Recording, action_units
from rl_pipeline.envs.contract import EnvSpec


def to_npz(pairs: Pairs, spec: EnvSpec) -> bytes:
    count = len(pairs.mask)
    parts = pairs.observations.values()
    vectors = [part.reshape(count, -1) for part in parts if part.dtype != np.uint8]
    images = [part for part in parts if part.dtype == np.uint8]
    middle, half_range = action_units(spec)
    actions = middle + half_range * np.c_[pairs.actions.continuous, pairs.actions.discrete]
    arrays: dict[str, Any] = {
        "states": np.concatenate([np.empty((count, 0), np.float32), *vectors], axis=1),
        "actions": actions.astype(np.float32 if spec.action.continuous else np.int64),
        "traj_lengths": pairs.lengths,
        "spec": json.dumps(spec.to_dict()),
    }
    arrays |= {f"images_{index}" if index else "images": each for index, each in enumerate(images)}
    if not pairs.mask.all():
        arrays["action_masks"] = pairs.mask
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def read_npz(path: Path) -> Recording:
    arrays = _load(path)
    images = {name: arrays[name] for name in arrays if name.partition("_")[0] == "images"}
    for name in ("actions", "traj_lengths", *(() if images else ("states",))):
        if name not in arrays:
            raise UserError(f"{path} has no array `{name}`. It has: {', '.join(arrays) or 'none'}.")
    lengths = arrays["traj_lengths"].ravel()
    if not (np.isfinite(lengths) & (lengths >= 0) & (lengths == lengths.round())).all():
        raise UserError(f"{path}: traj_lengths should be whole numbers of steps.")
    count = int(lengths.sum())
    for name in {"states", "actions", "action_masks", *images} & arrays.keys():
        if arrays[name].shape[:1] != (count,):
            raise UserError(
                f"{path}: traj_lengths add up to {count:,} steps, but {name} has shape"
                f" {list(arrays[name].shape)}."
            )
    for name, image in images.items():
        if image.dtype != np.uint8:
            raise UserError(f"{path}: {name} should be uint8, from 0 to 255, not {image.dtype}.")

    def table(array: Any) -> Any:
        return array.reshape(count, math.prod(array.shape[1:]))

    states = table(arrays.get("states", np.empty((count, 0)))).astype(np.float32)
    mask = table(arrays["action_masks"]) != 0 if "action_masks" in arrays else None
    lengths = lengths[lengths > 0].astype(np.int64)
    spec = _spec(arrays["spec"], path) if "spec" in arrays else None
    observations = {"states": states} | images
    return Recording(path, observations, table(arrays["actions"]), mask, lengths, spec, False)


def _load(path: Path) -> dict[str, Any]:
    wanted = ("states", "actions", "action_masks", "traj_lengths", "images", "spec")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        require_memory(size, str(path), "Use fewer episodes.")
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: file[name] for name in file if name.startswith(wanted)}
    except UserError:
        raise
    except Exception as error:  # zipfile and NumPy have no one error for damage
        raise UserError(f"{path} is not an .npz file of plain arrays: {error}") from None
    for name, array in arrays.items():
        if name != "spec" and array.dtype.kind not in "biuf":
            raise UserError(f"{path}: {name} should hold numbers, not {array.dtype}.")
    return arrays


def _spec(text: Any, path: Path) -> EnvSpec:
    try:
        return EnvSpec.from_dict(json.loads(str(text)))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path}: `spec` is not as `record` writes it ({error!r}).") from None
