"""The innermost loops of a matrix product, written with LLVM's vectors.

A product runs at the processor's limit only if a tile of sums stays in registers, which no Python
loop can ask for. Each intrinsic here emits LLVM instructions, and Numba compiles those for this
processor. None of them checks a bound.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from rl_pipeline.utils.compiling import intrinsic

# These are part of the cache's key, so code is never loaded for another size of tile.
_, _, PROCESSOR_FEATURES = cpu_target.target_context.codegen().magic_tuple()
HAS_AVX_512 = "+avx512f" in PROCESSOR_FEATURES
LANES = 16 if HAS_AVX_512 else 8  # floats in a vector
TILE_ROWS = 8 if HAS_AVX_512 else 6  # of two vectors each: about as many as there are registers
TILE_WIDTH = 2 * LANES

FLOAT = ir.FloatType()
INDEX = ir.IntType(64)
LANE_NUMBER = ir.IntType(32)


class Emitter:
    """Emits instructions on vectors of one width. Arrays are pointers to their first elements."""

    def __init__(self, context: Any, builder: Any, width: int) -> None:
        self._context = context
        self._builder = builder
        self.vector = ir.VectorType(FLOAT, width)

    def unpack(self, signature: Any, arguments: Any) -> list[Any]:
        return [
            self._context.make_array(kind)(self._context, self._builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def at(self, array: Any, index: Any) -> Any:
        """The pointer `array + index`."""
        return self._builder.gep(array, [INDEX(index) if isinstance(index, int) else index])

    def item(self, array: Any, index: Any) -> Any:
        return self._builder.load(self.at(array, index))

    def load(self, pointer: Any) -> Any:
        return self._builder.load(self._of_vectors(pointer), align=4)

    def store(self, vector: Any, pointer: Any) -> None:
        self._builder.store(vector, self._of_vectors(pointer), align=4)

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        """These lanes of the two vectors, laid end to end."""
        chosen = ir.Constant(ir.VectorType(LANE_NUMBER, len(lanes)), lanes)
        return self._builder.shuffle_vector(first, second, chosen)

    def broadcast(self, number: Any) -> Any:
        first = self._builder.insert_element(self.vector(ir.Undefined), number, LANE_NUMBER(0))
        return self.shuffle(first, first, [0] * self.vector.count)

    def multiply_add(self, first: Any, second: Any, total: Any) -> Any:
        kind = ir.FunctionType(self.vector, [self.vector] * 3)
        name = f"llvm.fmuladd.v{self.vector.count}f32"
        function = cgutils.get_or_insert_function(self._builder.module, kind, name)
        return self._builder.call(function, [first, second, total])

    def _of_vectors(self, pointer: Any) -> Any:
        return self._builder.bitcast(pointer, self.vector.as_pointer())


def _tile_adder(width: int) -> Any:
    """An intrinsic that does this for `width` columns of a panel, and up to TILE_ROWS rows:

    for row in range(len(rows)):
        total = sum(a[rows[row] + columns[k]] * panel[k] for k in range(len(columns)))
        out[out_rows[row] + start :][:width] += total
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Emitter(context, builder, width)
        a, rows, columns, panel, out, out_rows, start = code.unpack(signature, arguments)
        count, depth = (
            context.make_array(signature.args[at])(context, builder, arguments[at]).nitems
            for at in (1, 2)
        )
        exists = [builder.icmp_signed("<", INDEX(row), count) for row in range(TILE_ROWS)]
        # A row that does not exist repeats the first, and is not stored.
        numbers = [builder.select(each, INDEX(row), INDEX(0)) for row, each in enumerate(exists)]
        a_rows = [code.at(a, code.item(rows, number)) for number in numbers]
        totals = [cgutils.alloca_once_value(builder, code.vector(None)) for _ in a_rows]

        with cgutils.for_range(builder, depth) as loop:
            column = code.item(columns, loop.index)
            b_row = code.load(code.at(panel, builder.mul(loop.index, INDEX(TILE_WIDTH))))
            for a_row, total in zip(a_rows, totals, strict=True):
                factor = code.broadcast(code.item(a_row, column))
                builder.store(code.multiply_add(factor, b_row, builder.load(total)), total)

        for row, total in enumerate(totals):
            with builder.if_then(exists[row], likely=True):
                target = code.at(code.at(out, start), code.item(out_rows, row))
                code.store(builder.fadd(code.load(target), builder.load(total)), target)

    @intrinsic
    def add_tile(
        _: Any, a: Any, rows: Any, columns: Any, panel: Any, out: Any, out_rows: Any, start: Any
    ) -> Any:
        return types.void(a, rows, columns, panel, out, out_rows, types.int64), emit

    return add_tile


add_wide_tile = _tile_adder(TILE_WIDTH)
add_narrow_tile = _tile_adder(LANES)


@intrinsic
def copy_vector(_: Any, source: Any, start: Any, target: Any, to: Any) -> Any:
    """target[to:][:LANES] = source[start:][:LANES]"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Emitter(context, builder, LANES)
        source, start, target, to = code.unpack(signature, arguments)
        code.store(code.load(code.at(source, start)), code.at(target, to))

    return types.void(source, types.int64, target, types.int64), emit


@intrinsic
def transpose_square(_: Any, source: Any, starts: Any, shift: Any, panel: Any, to: Any) -> Any:
    """panel[to + i * TILE_WIDTH + j] = source[starts[j] + shift + i], for i and j below LANES."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Emitter(context, builder, LANES)
        source, starts, shift, panel, to = code.unpack(signature, arguments)
        source = code.at(source, shift)
        vectors = [code.load(code.at(source, code.item(starts, j))) for j in range(LANES)]
        # Like riffling cards: interleaving the two halves log2(LANES) times transposes them.
        half = LANES // 2
        interleaved = [lane + side for lane in range(LANES) for side in (0, LANES)]
        for _ in range(half.bit_length()):
            vectors = [
                code.shuffle(first, second, lanes)
                for first, second in zip(vectors[:half], vectors[half:], strict=True)
                for lanes in (interleaved[:LANES], interleaved[LANES:])
            ]
        for i, vector in enumerate(vectors):
            code.store(vector, code.at(code.at(panel, to), i * TILE_WIDTH))

    return types.void(source, starts, types.int64, panel, types.int64), emit
