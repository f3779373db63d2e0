"""3 x 3 convolutions on a CPU in float32, with a quarter of the multiplications.

This is Winograd's F(4 x 4, 3 x 3): patches of 6 x 6 pixels are transformed, multiplied with the transformed
kernels at each of the 36 points, and transformed back into 4 x 4 pixels. Channels must be a multiple of 16.
With stride 2 a patch has 9 x 9 pixels and as many points. A run of equal patches, as in the air, is computed once.
"""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import torch
from numba import njit, prange
from scipy.linalg import block_diag
from torch import Tensor

from mgscale.models.vectors import LANES, mixer, multiply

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
# With stride 2, the outer taps meet the even pixels by F(4, 2), and the middle tap meets the odd ones directly.
_STRIDED_INPUT = block_diag(
    [[2, -1, -2, 1, 0], [0, -2, -1, 1, 0], [0, 2, -3, 1, 0], [0, -1, 0, 1, 0], [0, 2, -1, -2, 1]], np.eye(4)
)[:, [0, 5, 1, 6, 2, 7, 3, 8, 4]]
_STRIDED_KERNEL = np.array([[3, 0, 0], [-3, 0, -3], [-1, 0, 1], [1, 0, 2], [0, 0, 6], *[[0, 6, 0]] * 4]) / 6
_STRIDED_OUTPUT = np.hstack([_OUTPUT[:, [0, 1, 2, 3, 5]], np.eye(4)])
_KERNELS_2D = {s: torch.tensor(np.kron(k, k), dtype=torch.float32) for s, k in [(1, _KERNEL), (2, _STRIDED_KERNEL)]}
_PATCHES_A_PASS = 144  # few enough to stay in the cache, and enough to repay reading the kernels
_NOTHING = np.empty((0, 0, 0, 0), np.float32)


def transform_kernels(weight: Tensor, stride: int = 1) -> Tensor:
    """[out, in, 3, 3] to [points, out / LANES, in, LANES]."""
    taps = weight.detach().unflatten(0, (-1, LANES)).permute(3, 4, 0, 2, 1)
    return (_KERNELS_2D[stride] @ taps.reshape(9, -1)).view(-1, *taps.shape[2:])


def convolve(x: Tensor, kernels: Tensor, bias: Tensor, residual: Tensor | None = None, relu: bool = False) -> Tensor:
    """With the stride of the `kernels` and padding 1, plus `bias` and `residual`."""
    assert x.shape[1] % LANES == 0
    assert kernels.shape[1:] == (len(bias) / LANES, x.shape[1], LANES)
    pixels, stride = _by_pixel(x), 1 if len(kernels) == 36 else 2
    out = torch.empty(*pixels[:, ::stride, ::stride].shape[:3], len(bias))
    added = _NOTHING if residual is None else _by_pixel(residual)
    for runs in _passes(_run_starts(pixels, _patches(pixels, stride), stride)):
        products = torch.empty(len(kernels), len(runs) - 1, len(bias))
        multiply(_points(pixels, runs, stride, False).numpy(), kernels.numpy(), products.numpy())
        _to_pixels(products.numpy(), runs, bias.numpy(), added, 0 if relu else -np.inf, out.numpy())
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
        for runs in _passes(np.arange(_patches(pixels, 1) + 1)):
            for_kernels.baddbmm_(_points(pixels, runs, 1, False).mT, _points(outer, runs, 1, True))
        for_weight = (
            (_KERNELS_2D[1].T @ for_kernels.view(36, -1)).view(3, 3, *for_kernels.shape[1:]).permute(3, 2, 0, 1)
        )
        for_x = None
        if context.needs_input_grad[0]:
            for_x = convolve(gradient, transform_kernels(weight.flip(2, 3).transpose(0, 1)), torch.zeros(x.shape[1]))
        return for_x, for_weight


def _by_pixel(x: Tensor) -> np.ndarray:
    return x.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _patches(pixels: np.ndarray, stride: int) -> int:
    return pixels[:, :: 4 * stride, :: 4 * stride, 0].size


def _passes(runs: np.ndarray) -> Iterator[np.ndarray]:
    """Pieces of `runs`, each with the end of its last run."""
    patches = len(runs) - 1
    size = -(-patches // -(-patches // _PATCHES_A_PASS))
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # the two share OpenMP, which numba's start sets to all cores
        torch.set_num_threads(threads)
    return (runs[first : first + size + 1] for first in range(0, patches, size))


def _points(pixels: np.ndarray, runs: np.ndarray, stride: int, gradient: bool) -> Tensor:
    points = torch.empty(len(_KERNELS_2D[stride]), len(runs) - 1, pixels.shape[3])
    _to_points(pixels, runs[:-1], stride, gradient, points.numpy())
    return points


_mix_input, _mix_output, _mix_gradient = mixer(_INPUT), mixer(_OUTPUT), mixer(_OUTPUT.T)
_mix_strided_input, _mix_strided_output = mixer(_STRIDED_INPUT), mixer(_STRIDED_OUTPUT)


@njit(inline="always")
def _corner(patch: int, height: int, width: int, step: int) -> tuple[int, int, int]:
    rows, columns = (height + step - 1) // step, (width + step - 1) // step
    return patch // (rows * columns), patch // columns % rows * step, patch % columns * step


@njit(cache=True, nogil=True)
def _run_starts(pixels: np.ndarray, patches: int, stride: int) -> np.ndarray:
    """The patches that differ from the one to their left, and then `patches`."""
    (_, height, width, channels), step, side = pixels.shape, 4 * stride, 3 * stride + 3
    starts = np.ones(patches + 1, np.bool_)
    for patch in range(patches):
        image, top, left = _corner(patch, height, width, step)
        if left > step and left + side <= width:
            differs = False
            for y in range(max(top - 1, 0), min(top - 1 + side, height)):
                for x in range(left - 1, left - 1 + side):
                    if not differs:
                        own, before = pixels[image, y, x], pixels[image, y, x - step]
                        for c in range(channels):
                            differs |= own[c] != before[c]
            starts[patch] = differs
    return np.flatnonzero(starts)


@njit(cache=True, parallel=True)
def _to_points(pixels: np.ndarray, patches: np.ndarray, stride: int, gradient: bool, points: np.ndarray) -> None:
    """Patches of the input or, with `gradient`, of the output's gradient."""
    (_, height, width, channels), count, size = pixels.shape, len(patches), 3 * stride + 3
    side, margin = (4, 0) if gradient else (size, 1)
    line, plane = size * channels, count * channels
    for part in prange(8):
        padded, half = np.empty((1, size, size, channels), np.float32), np.empty((size, line), np.float32)
        for place in range(count * np.int64(part) // 8, count * (np.int64(part) + 1) // 8):
            image, top, left = _corner(patches[place], height, width, 4 * stride)
            top, left = top - margin, left - margin
            rows = pixels, ((image * height + top) * width + left) * channels, width * channels
            if min(top, left) < 0 or top + side > height or left + side > width:
                for y in range(side):
                    for x in range(side):
                        inside = 0 <= top + y < height and 0 <= left + x < width
                        for c in range(channels):
                            padded[0, y, x, c] = pixels[image, top + y, left + x, c] if inside else 0
                rows = padded, 0, line
            _mix_in(rows, (half, 0, line), side * channels, stride, gradient)
            for y in range(size):
                out = points, size * y * plane + place * channels, plane
                _mix_in((half, y * line, channels), out, channels, stride, gradient)


@njit(inline="always")
def _mix_in(rows: Any, out: Any, length: int, stride: int, gradient: bool) -> None:
    for c in range(0, length, LANES):
        if gradient:
            _mix_gradient(rows, out, c)
        elif stride == 1:
            _mix_input(rows, out, c)
        else:
            _mix_strided_input(rows, out, c)


@njit(cache=True, parallel=True)
def _to_pixels(
    points: np.ndarray, runs: np.ndarray, bias: np.ndarray, residual: np.ndarray, least: float, out: np.ndarray
) -> None:
    """Each patch of `points` serves from one entry of `runs` to the next."""
    (_, height, width, channels), count, size = out.shape, points.shape[1], 6 if len(points) == 36 else 9
    line, plane, floor = 4 * channels, count * channels, np.float32(least)
    for part in prange(8):
        half, block = np.empty((size, line), np.float32), np.empty((4, 4, channels), np.float32)
        for place in range(count * np.int64(part) // 8, count * (np.int64(part) + 1) // 8):
            for y in range(size):
                _mix_out(
                    (points, size * y * plane + place * channels, plane), (half, y * line, channels), channels, size
                )
            _mix_out((half, 0, line), (block, 0, line), line, size)
            for patch in range(runs[place], runs[place + 1]):
                image, top, left = _corner(patch, height, width, 4)
                for y in range(min(4, height - top)):
                    for x in range(min(4, width - left)):
                        if len(residual):
                            for c in range(channels):
                                value = block[y, x, c] + residual[image, top + y, left + x, c] + bias[c]
                                out[image, top + y, left + x, c] = floor if value < floor else value
                        else:
                            for c in range(channels):
                                value = block[y, x, c] + bias[c]
                                out[image, top + y, left + x, c] = floor if value < floor else value


@njit(inline="always")
def _mix_out(rows: Any, out: Any, length: int, size: int) -> None:
    for c in range(0, length, LANES):
        if size == 6:
            _mix_output(rows, out, c)
        else:
            _mix_strided_output(rows, out, c)
