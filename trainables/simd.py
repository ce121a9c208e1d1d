"""A vector of 16 float32 lanes for numba.

LLVM lowers it to whatever the CPU has. Unlike auto-vectorised loops, it keeps accumulators in
registers and fixes the order of every sum. Nothing here checks bounds. numba's cache does not
notice a change to this file: delete `__pycache__` after one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model
from numpy.typing import NDArray

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)

# A definition takes numba's typing context first and a call does not, which mypy cannot follow.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)  # type: ignore[no-untyped-call]


vector = _VectorType()


def aligned_zeros(*shape: int) -> NDArray[np.float32]:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    spare = np.zeros(size + LANES, np.float32)
    start = -spare.ctypes.data % (4 * LANES) // 4
    return spare[start : start + size].reshape(shape)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes)
    return builder.shuffle_vector(first, second, mask)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The 16 values from a flat offset into a C-contiguous float32 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), args[0], _INDEX(0))
        return _shuffle(builder, first, first, [0] * LANES)

    return vector(types.float32), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, name), args
        )

    return vector(vector, vector, vector), emit


@intrinsic
def multiply(_: Any, a: Any, b: Any) -> Any:
    return vector(vector, vector), lambda context, builder, signature, args: builder.fmul(*args)


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Any:
    return vector(vector, vector), lambda context, builder, signature, args: builder.fdiv(*args)


@intrinsic
def at_least(_: Any, value: Any, floor: Any) -> Any:
    """The larger of each pair of lanes; NaN in `value` stays NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[1], args[0]), args[1], args[0])

    return vector(vector, vector), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest = args[0]
        while (half := rest.type.count // 2) > 0:
            low = _shuffle(builder, rest, rest, list(range(half)))
            high = _shuffle(builder, rest, rest, list(range(half, 2 * half)))
            rest = builder.fadd(low, high)
        return builder.extract_element(rest, _INDEX(0))

    return types.float32(vector), emit


@intrinsic
def transpose(
    _: Any, source: Any, offsets: Any, shift: Any, target: Any, at: Any, step: Any
) -> Any:
    """Read 16 vectors at `offsets + shift`, and write their 16 columns `step` apart from `at`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, offsets, _, target = (
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else None
            for kind, value in zip(signature.args[:4], args[:4], strict=True)
        )

        def pointer(data: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())

        starts = [builder.load(builder.gep(offsets, [_INDEX(row)])) for row in range(LANES)]
        rows = [builder.load(pointer(source, builder.add(s, args[2])), align=4) for s in starts]
        # Interleaving row i with row i + 8, four times over, transposes 16 × 16 values.
        half = LANES // 2
        zipped = [lane for i in range(LANES) for lane in (i, i + LANES)]
        for _ in range(4):
            rows = [
                _shuffle(builder, rows[i], rows[i + half], lanes)
                for i in range(half)
                for lanes in (zipped[:LANES], zipped[LANES:])
            ]
        for column, value in enumerate(rows):
            offset = builder.add(args[4], builder.mul(args[5], args[5].type(column)))
            builder.store(value, pointer(target, offset), align=4)

    return types.void(source, offsets, types.intp, target, types.intp, types.intp), emit
