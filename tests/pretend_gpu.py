"""A device that holds real numbers, is as strict as a GPU, and notes whenever it is waited for.

Its tensors say that they are on `meta`, and keep their values in a CPU tensor. So a whole run can
train on it, which it cannot on PyTorch's fake tensors: those have no values to act on.
"""

import traceback
import warnings
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

from rl_pipeline.training import assembly

DEVICE = torch.device("meta")
aten = torch.ops.aten
CROSSING = (aten._to_copy, aten.copy_)
TAKES_CPU_INDICES = (aten.index, aten.index_put_, aten.index_put)
# These have a result whose shape or value the CPU must know before it can go on.
READING = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal)


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.held = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        """Checkpoints are always loaded onto the CPU."""
        return self.held.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copied = self.detach().clone()
        is_weight = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(copied, self.requires_grad) if is_weight else copied

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        return Gpu.current.__torch_dispatch__(function, types, arguments, options)


class Wait(NamedTuple):
    """A copy to or from the device, or a value that was read from it."""

    kind: str  # up or down
    dtype: torch.dtype
    size: int
    callers: list  # the names of the functions that led to it


class _KeepingValues(TorchFunctionMode):
    """On `meta`, these functions would drop their values before any dispatch."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        if function is torch.Tensor.new_tensor and isinstance(arguments[0], OnDevice):
            return arguments[0].held.new_tensor(*arguments[1:], **options).to(DEVICE)
        if function in (torch.tensor, torch.as_tensor) and options.get("device") == DEVICE:
            return function(*arguments, **options | {"device": None}).to(DEVICE)
        return function(*arguments, **options)


@contextmanager
def pretend_gpu():
    """Every policy that is built in the block is on it. Gives the list of its waits."""
    with (
        pytest.MonkeyPatch.context() as patch,
        _KeepingValues(),
        Gpu() as gpu,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*to a meta parameter")
        patch.setattr(assembly, "choose_device", lambda config, policy: DEVICE)
        patch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
        # Inference mode has no place for views of a tensor like ours, so it becomes `no_grad`.
        patch.setattr(
            torch._C, "_InferenceMode", lambda on: torch.no_grad() if on else nullcontext()
        )
        yield gpu.waits


class Gpu(TorchDispatchMode):
    current = None

    def __init__(self):
        super().__init__()
        self.waits = []
        Gpu.current = self

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        tensors = [each for each in tree_leaves((arguments, options)) if torch.is_tensor(each)]
        there = [each for each in tensors if isinstance(each, OnDevice)]
        here = [each for each in tensors if not isinstance(each, OnDevice)]
        wanted = options.get("device")
        ends_there = bool(there) if wanted is None else wanted == DEVICE
        if not (there or ends_there):
            return function(*arguments, **options)
        self._check(function.overloadpacket, arguments, here, there, ends_there)
        if wanted is not None:
            options["device"] = torch.device("cpu")

        def unwrap(each):
            return each.held if isinstance(each, OnDevice) else each

        result = function(*tree_map(unwrap, arguments), **tree_map(unwrap, options))
        if function.overloadpacket is aten.copy_:
            return arguments[0]
        if not ends_there:
            return result
        result = tree_map(lambda each: OnDevice(each) if torch.is_tensor(each) else each, result)
        return (
            return_and_correct_aliasing(function, arguments, options, result)
            if there and result is not None
            else result
        )

    def _check(self, operation, arguments, here, there, ends_there):
        if operation in CROSSING:
            source = arguments[operation is aten.copy_]
            ends_there = (
                isinstance(arguments[0], OnDevice) if operation is aten.copy_ else ends_there
            )
            if isinstance(source, OnDevice) != ends_there:
                self._note("up" if ends_there else "down", source)
        elif operation in READING:
            self._note("down", there[0])
        elif there and (misplaced := [each for each in here if each.dim()]):
            if operation not in TAKES_CPU_INDICES or not isinstance(arguments[0], OnDevice):
                raise RuntimeError(f"{operation} was given tensors on two devices.")
            self._note("up", misplaced[0])

    def _note(self, kind, tensor):
        callers = [frame.f_code.co_name for frame, _ in traceback.walk_stack(None)]
        self.waits.append(Wait(kind, tensor.dtype, tensor.numel(), callers))
