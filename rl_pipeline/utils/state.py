"""Saving and restoring what an object would need to carry on, as tensors and plain values."""

import zlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


class Stateful:
    """Gives `state_dict` and `load_state_dict` to a class that lists its `saved` attributes.

    They may be plain values, arrays, torch generators, anything else with a `state_dict`, or dicts
    of these. Their names, less any leading underscore, are part of the checkpoint format.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): pack(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in self.saved:
            setattr(self, name, unpack(state[name.lstrip("_")], like=getattr(self, name)))


def pack(value: Any) -> Any:
    """A copy that `torch.load(weights_only=True)` can read, which NumPy's types are not."""
    if isinstance(value, np.ndarray):
        return _as_tensor(value)
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if hasattr(value, "get_state"):
        return value.get_state()
    if isinstance(value, Mapping):
        return {key: pack(item) for key, item in value.items()}
    return value


def unpack(packed: Any, like: Any) -> Any:
    """The saved value, in the form of the present one. Objects are restored in place."""
    if isinstance(like, np.ndarray):
        array = packed.numpy().copy()
        return array.view(like.dtype)[..., 0] if like.dtype.names else array
    if hasattr(like, "load_state_dict"):
        like.load_state_dict(packed)
        return like
    if hasattr(like, "set_state"):
        return like.set_state(packed)
    if isinstance(like, Mapping):
        return {key: unpack(item, like.get(key)) for key, item in packed.items()}
    return packed


def _as_tensor(array: np.typing.NDArray[Any]) -> "Tensor":
    import torch  # not at the top, since env workers and players never save anything

    if array.dtype.names:  # records go as their bytes
        array = np.ascontiguousarray(array)[..., np.newaxis].view(np.uint8)
    return torch.from_numpy(array.copy())


def fingerprint(arrays: Iterable[np.typing.NDArray[Any]]) -> int:
    """Of data that a checkpoint relies on and does not hold."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).tobytes(), checksum)
    return checksum
