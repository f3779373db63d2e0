"""Small float32 matrix products as vector instructions, which numba would not find by itself."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
# So many rows of sums fill the registers, and leave room for the operands.
_ROWS = 12 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 6


def mixer(matrix: np.ndarray) -> Any:
    """Compiles `out = matrix @ rows` for `LANES` columns from `channel` on. Both are given as (array, start, step)."""

    @intrinsic
    def mix(context: Any, rows: Any, out: Any, channel: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            def address(side: int, row: int) -> Any:
                array, start, step = (builder.extract_value(arguments[side], field) for field in range(3))
                data = context.make_array(signature.args[side][0])(context, builder, array).data
                offset = builder.add(builder.add(start, arguments[2]), builder.mul(step, step.type(row)))
                return _vector_at(builder, data, offset)

            loaded = [builder.load(address(0, row), typ=_VECTOR, align=4) for row in range(matrix.shape[1])]
            for row, factors in enumerate(matrix):
                first, *rest = [(loaded[i], _VECTOR([float(factors[i])] * LANES)) for i in np.flatnonzero(factors)]
                total = builder.fmul(*first)
                for term in rest:
                    total = _multiply_add(builder, *term, total)
                builder.store(total, address(1, row), align=4)
            return context.get_dummy_value()

        return types.void(rows, out, channel), generate

    return mix


@njit(cache=True, parallel=True)
def multiply(left: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """`torch.bmm`, for right sides given as [batch, columns / LANES, depth, LANES].

    BLAS would spend a fifth of its time bringing them into that form again, and clearing the result.
    """
    for matrix in prange(len(left)):
        own_left, own_out = left[matrix], out[matrix]
        for panel in range(panels.shape[1]):
            right = panels[matrix, panel]
            for row in range(0, len(own_left), _ROWS):
                _multiply_block(own_left, right, own_out, row, panel * LANES)


@intrinsic
def _multiply_block(context: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
    """`_ROWS` rows of one panel's product. Beyond the last row, that one is computed again."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, out = (context.make_array(signature.args[n])(context, builder, arguments[n]) for n in range(3))
        (count, depth), width = cgutils.unpack_tuple(builder, left.shape), builder.extract_value(out.shape, 1)
        index, last = count.type, builder.sub(count, count.type(1))
        wanted = [builder.add(arguments[3], index(n)) for n in range(_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", own, last), own, last) for own in wanted]
        sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            place = _vector_at(builder, right.data, builder.mul(loop.index, index(LANES)))
            weights = builder.load(place, typ=_VECTOR, align=4)
            for own, total in zip(rows, sums, strict=True):
                value = builder.load(builder.gep(left.data, [builder.add(builder.mul(own, depth), loop.index)]))
                builder.store(_multiply_add(builder, _spread(builder, value), weights, builder.load(total)), total)
        for own, total in zip(rows, sums, strict=True):
            place = _vector_at(builder, out.data, builder.add(builder.mul(own, width), arguments[4]))
            builder.store(builder.load(total), place, align=4)
        return context.get_dummy_value()

    return types.void(left, right, out, row, column), generate


def _vector_at(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _multiply_add(builder: Any, *operands: Any) -> Any:
    """Fast-math flags instead would let fresh and cached code round differently."""
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32"), operands)
