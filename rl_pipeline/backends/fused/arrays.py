"""The kernels' arrays, and the options that kernels are compiled with."""

from typing import Any

import numpy as np
from numba import types
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from rl_pipeline.utils.compiling import intrinsic, jit

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

CACHE_LINE = 16  # floats
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},  # so that loops can use vectors. NaN still spreads.
    "_nrt": False,  # nothing is allocated, so no references need counting
}
entry_point = jit(**OPTIONS)
compiled = jit(**OPTIONS, is_inner=True)


def aligned_zeros(size: int) -> Floats:
    """It starts at a cache line, since a vector that straddles two is slower to load."""
    floats = np.zeros(size + CACHE_LINE, np.float32)
    start = -floats.ctypes.data // floats.itemsize % CACHE_LINE
    return floats[start : start + size]


@intrinsic
def span(_: Any, array: Any, start: Any, size: Any) -> Any:
    """`array[start : start + size]`, for a start within it. Slices take far longer to compile."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        struct = context.make_array(signature.return_type)
        whole = struct(context, builder, arguments[0])
        _, start, size = arguments
        left = builder.sub(whole.nitems, start)
        size = builder.select(builder.icmp_signed("<", size, left), size, left)
        data = builder.gep(whole.data, [start])
        part = struct(context, builder)
        populate_array(part, data, [size], whole.strides, whole.itemsize, meminfo=None)
        return part._getvalue()

    return array(array, types.int64, types.int64), emit


@intrinsic
def array_at(_: Any, address: Any, size: Any, dtype: Any) -> Any:
    """The array of that size which starts there. Its owner must keep it alive."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.return_type)(context, builder)
        data = builder.inttoptr(arguments[0], array.data.type)
        itemsize = context.get_constant(types.intp, dtype.dtype.bitwidth // 8)
        populate_array(array, data, [arguments[1]], [itemsize], itemsize, meminfo=None)
        return array._getvalue()

    return types.Array(dtype.dtype, 1, "C")(types.int64, types.int64, dtype), emit


@compiled
def fill(target: Floats, value: float) -> None:
    for at in range(len(target)):
        target[at] = value


@compiled
def copy(target: Floats, source: Floats) -> None:
    for at in range(len(target)):
        target[at] = source[at]


@compiled
def add(total: Floats, more: Floats) -> None:
    for at in range(len(total)):
        total[at] += more[at]
