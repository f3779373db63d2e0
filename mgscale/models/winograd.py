"""3 x 3 convolutions on a CPU in float32, with a quarter of the multiplications.

This is Winograd's F(4 x 4, 3 x 3): patches of 6 x 6 pixels are transformed, multiplied with the transformed
kernels at each of the 36 points, and transformed back into 4 x 4 pixels. Channels must be a multiple of 16.
"""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

_LANES = 16
_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_KERNEL_2D = torch.tensor(np.kron(_KERNEL, _KERNEL), dtype=torch.float32)
_PATCHES_A_PASS = 256  # few enough to stay in the cache, and enough to repay reading the kernels
_NOTHING = np.empty((0, 0, 0, 0), np.float32)


def transform_kernels(weight: Tensor) -> Tensor:
    """[out, in, 3, 3] to [36, in, out]."""
    return (_KERNEL_2D @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, weight.shape[1], -1)


def convolve(x: Tensor, kernels: Tensor, bias: Tensor, residual: Tensor | None = None, relu: bool = False) -> Tensor:
    """With stride 1 and padding 1, plus `bias` and `residual`."""
    assert kernels.shape[1] % _LANES == kernels.shape[2] % _LANES == 0
    pixels = _by_pixel(x)
    out = torch.empty(*pixels.shape[:3], len(bias))
    added = _NOTHING if residual is None else _by_pixel(residual)
    for first, count in _passes(pixels):
        products = torch.bmm(_points(pixels, first, count, False), kernels)
        _to_pixels(products.numpy(), first, bias.numpy(), added, 0 if relu else -np.inf, out.numpy())
    return out.permute(0, 3, 1, 2)


class Convolution(torch.autograd.Function):
    """`F.conv2d(x, weight, padding=1)`, with both gradients by the same method."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return convolve(x, transform_kernels(weight), torch.zeros(len(weight)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = context.saved_tensors
        pixels, outer = _by_pixel(x), _by_pixel(gradient)
        for_kernels = torch.zeros(36, x.shape[1], len(weight))
        for first, count in _passes(pixels):
            for_kernels.baddbmm_(_points(pixels, first, count, False).mT, _points(outer, first, count, True))
        for_weight = (_KERNEL_2D.T @ for_kernels.view(36, -1)).view(3, 3, *for_kernels.shape[1:]).permute(3, 2, 0, 1)
        for_x = None
        if context.needs_input_grad[0]:
            for_x = convolve(gradient, transform_kernels(weight.flip(2, 3).transpose(0, 1)), torch.zeros(x.shape[1]))
        return for_x, for_weight


def _by_pixel(x: Tensor) -> np.ndarray:
    return x.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _passes(pixels: np.ndarray) -> Iterator[tuple[int, int]]:
    images, height, width, _ = pixels.shape
    patches = images * -(-height // 4) * -(-width // 4)
    size = -(-patches // -(-patches // _PATCHES_A_PASS))
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # the two share OpenMP, which numba's start sets to all cores
        torch.set_num_threads(threads)
    return ((first, min(size, patches - first)) for first in range(0, patches, size))


def _points(pixels: np.ndarray, first: int, count: int, gradient: bool) -> Tensor:
    points = torch.empty(36, count, pixels.shape[3])
    _to_points(pixels, first, gradient, points.numpy())
    return points


def _mixer(matrix: np.ndarray) -> Any:
    """Compiles `out = matrix @ rows`, for rows given as (array, start, step). numba would not vectorise it."""

    @intrinsic
    def mix(context: Any, rows: Any, out: Any, channel: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = ir.VectorType(ir.FloatType(), _LANES)
            # Fast-math flags would let fresh and cached code round differently.
            kind, name = ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{_LANES}f32"
            multiply_add = cgutils.get_or_insert_function(builder.module, kind, name)

            def address(side: int, row: int) -> Any:
                array, start, step = (builder.extract_value(arguments[side], field) for field in range(3))
                data = context.make_array(signature.args[side][0])(context, builder, array).data
                offset = builder.add(builder.add(start, arguments[2]), builder.mul(step, step.type(row)))
                return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

            loaded = [builder.load(address(0, row), typ=vector, align=4) for row in range(matrix.shape[1])]
            for row, factors in enumerate(matrix):
                first, *rest = [(loaded[i], vector([float(factors[i])] * _LANES)) for i in np.flatnonzero(factors)]
                total = builder.fmul(*first)
                for term in rest:
                    total = builder.call(multiply_add, [*term, total])
                builder.store(total, address(1, row), align=4)
            return context.get_dummy_value()

        return types.void(rows, out, channel), generate

    return mix


_mix_input, _mix_output, _mix_gradient = _mixer(_INPUT), _mixer(_OUTPUT), _mixer(_OUTPUT.T)


@njit(inline="always")
def _corner(patch: int, height: int, width: int) -> tuple[int, int, int]:
    rows, columns = (height + 3) // 4, (width + 3) // 4
    return patch // (rows * columns), patch // columns % rows * 4, patch % columns * 4


@njit(cache=True, parallel=True)
def _to_points(pixels: np.ndarray, first: int, gradient: bool, points: np.ndarray) -> None:
    """Patches of the input or, with `gradient`, of the output's gradient."""
    (_, height, width, channels), count = pixels.shape, points.shape[1]
    side, margin = (4, 0) if gradient else (6, 1)
    line, plane = 6 * channels, count * channels
    for part in prange(8):
        padded, half = np.empty((6, 6, channels), np.float32), np.empty((6, line), np.float32)
        for patch in range(count * np.int64(part) // 8, count * (np.int64(part) + 1) // 8):
            image, top, left = _corner(first + patch, height, width)
            top, left = top - margin, left - margin
            rows = pixels, ((image * height + top) * width + left) * channels, width * channels
            if min(top, left) < 0 or top + side > height or left + side > width:
                for y in range(side):
                    for x in range(side):
                        inside = 0 <= top + y < height and 0 <= left + x < width
                        for c in range(channels):
                            padded[y, x, c] = pixels[image, top + y, left + x, c] if inside else 0
                rows = padded.reshape(1, 6, 6, channels), 0, line
            for c in range(0, side * channels, _LANES):
                if gradient:
                    _mix_gradient(rows, (half, 0, line), c)
                else:
                    _mix_input(rows, (half, 0, line), c)
            for y in range(6):
                columns, out = (half, y * line, channels), (points, 6 * y * plane + patch * channels, plane)
                for c in range(0, channels, _LANES):
                    if gradient:
                        _mix_gradient(columns, out, c)
                    else:
                        _mix_input(columns, out, c)


@njit(cache=True, parallel=True)
def _to_pixels(
    points: np.ndarray, first: int, bias: np.ndarray, residual: np.ndarray, least: float, out: np.ndarray
) -> None:
    (_, height, width, channels), count = out.shape, points.shape[1]
    line, plane, floor = 4 * channels, count * channels, np.float32(least)
    for part in prange(8):
        half, block = np.empty((6, line), np.float32), np.empty((4, 4, channels), np.float32)
        for patch in range(count * np.int64(part) // 8, count * (np.int64(part) + 1) // 8):
            for y in range(6):
                for c in range(0, channels, _LANES):
                    _mix_output((points, 6 * y * plane + patch * channels, plane), (half, y * line, channels), c)
            for c in range(0, line, _LANES):
                _mix_output((half, 0, line), (block, 0, line), c)
            image, top, left = _corner(first + patch, height, width)
            for y in range(min(4, height - top)):
                for x in range(min(4, width - left)):
                    if len(residual):
                        for c in range(channels):
                            block[y, x, c] += residual[image, top + y, left + x, c]
                    for c in range(channels):
                        value = block[y, x, c] + bias[c]
                        out[image, top + y, left + x, c] = floor if value < floor else value
