"""A vector of 16 float32 lanes for numba.

LLVM lowers it to whatever the CPU has. Unlike auto-vectorised loops, it keeps accumulators in
registers and fixes the order of every sum. Nothing here checks bounds.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, register_model
from numpy.typing import NDArray

Floats = NDArray[np.float32]

LANES = 16
# Whether a vector fits one register. numba's cache is kept by the same description of the CPU.
HAS_WIDE_REGISTERS = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_QUAD = ir.VectorType(ir.FloatType(), 4)
_INDEX = ir.IntType(32)

# A definition takes numba's typing context first and a call does not, which mypy cannot follow.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


class _VectorType(types.Type):
    """numba's type for a vector of floats."""

    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """How LLVM holds such a vector."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)  # type: ignore[no-untyped-call]


vector = _VectorType()


def aligned_zeros(*shape: int) -> Floats:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES, np.float32)
    start = -spare.ctypes.data % (4 * LANES) // 4
    return spare[start : start + size].reshape(shape)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes)
    return builder.shuffle_vector(first, second, mask)


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), value, _INDEX(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _call(builder: Any, name: str, args: Any) -> Any:
    kind, name = ir.FunctionType(_VECTOR, [_VECTOR] * len(args)), f"llvm.{name}.v{LANES}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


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
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading a cache line. An offset past the array's end does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[_INDEX] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(3), _INDEX(1)])  # read, keep, data

    return types.void(array, types.intp), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return vector(types.float32), lambda context, builder, signature, args: _splat(builder, *args)


@intrinsic
def broadcast(_: Any, array: Any, offset: Any) -> Any:
    """One value, at a flat offset into a float32 array, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        return _splat(builder, builder.load(builder.gep(data, [args[1]])))

    return vector(array, types.intp), emit


@intrinsic
def square_root(_: Any, value: Any) -> Any:
    return vector(vector), lambda context, builder, signature, args: _call(builder, "sqrt", args)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "fmuladd", args)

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

        def pointer(data: Any, offset: Any, kind: Any) -> Any:
            return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())

        def join(first: Any, second: Any) -> Any:
            return _shuffle(builder, first, second, list(range(2 * first.type.count)))

        def mix(first: Any, second: Any, pattern: tuple[int, ...]) -> Any:
            lanes = [quad + lane for quad in range(0, LANES, 4) for lane in pattern]
            return _shuffle(builder, first, second, lanes)

        starts = [builder.load(builder.gep(offsets, [_INDEX(row)])) for row in range(LANES)]
        # Four columns at a time, with shuffles that stay within 128 bits, as those are fast.
        for first in range(0, LANES, 4):
            shift = builder.add(args[2], args[2].type(first))
            quads = [
                builder.load(pointer(source, builder.add(start, shift), _QUAD), align=4)
                for start in starts
            ]
            a, b, c, d = (join(join(*quads[i:8:4]), join(*quads[8 + i :: 4])) for i in range(4))
            columns = [
                mix(mix(a, b, zipped), mix(c, d, zipped), paired)
                for zipped in ((0, LANES, 1, LANES + 1), (2, LANES + 2, 3, LANES + 3))
                for paired in ((0, 1, LANES, LANES + 1), (2, 3, LANES + 2, LANES + 3))
            ]
            for column, value in enumerate(columns, first):
                offset = builder.add(args[4], builder.mul(args[5], args[5].type(column)))
                builder.store(value, pointer(target, offset, _VECTOR), align=4)

    return types.void(source, offsets, types.intp, target, types.intp, types.intp), emit
