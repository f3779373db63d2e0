"""Sparse and dense matrix products, each by the fastest kernel that torch has for it."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

_LEAST_FOR_ONEDNN = 50_000_000  # multiplications
_ROW_STEP, _MOST_ROWS = 64, 1024


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.as_tensor(np.require(array, requirements="W"), device=device)


class SparseMatrix:
    """Â or its top left corner, in CSR form."""

    def __init__(
        self, indptr: np.ndarray, source: np.ndarray, weight: np.ndarray, columns: int, device: torch.device
    ) -> None:
        self.rows, self.columns, self.device = len(indptr) - 1, columns, device
        self._arrays = weight[: indptr[-1]], source[: indptr[-1]], indptr.astype(source.dtype, copy=False)
        self._tensors = [to_tensor(array, device) for array in self._arrays]

    @property
    def entries(self) -> int:
        return len(self._arrays[0])

    def __matmul__(self, x: Tensor) -> Tensor:
        return _SparseProduct.apply(self, x)

    @cached_property
    def transposed(self) -> "SparseMatrix":
        matrix = sparse.csr_array(self._arrays, (self.rows, self.columns)).tocsc()
        return SparseMatrix(matrix.indptr, matrix.indices, matrix.data, self.rows, self.device)


class _SparseProduct(torch.autograd.Function):
    """`embedding_bag` is torch's fastest sparse product, in half precision too. Its own gradient sorts the edges."""

    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, x: Tensor) -> Tensor:
        context.matrix = matrix
        weight, source, indptr = matrix._tensors
        options = {"mode": "sum", "per_sample_weights": weight.to(x.dtype), "include_last_offset": True}
        return F.embedding_bag(source, x.detach().contiguous(), indptr, **options)  # type: ignore[arg-type]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix.transposed @ gradient


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` in float32, whatever the precision of `x`."""
    if x.is_cpu and torch.backends.mkldnn.is_available() and len(x) * weight.numel() >= _LEAST_FOR_ONEDNN:
        return _DenseProduct.apply(x, weight, bias)
    return F.linear(x.float(), weight, bias)


class _DenseProduct(torch.autograd.Function):
    """By oneDNN, since torch's default, MKL, runs at under half the speed on AMD processors."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return torch.cat([_block_product(block.float(), weight, bias, len(block)) for block in _blocks(x)])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        (x, weight), (for_x, _, for_bias) = context.saved_tensors, context.needs_input_grad
        for_weight = torch.zeros_like(weight)
        for outer, block in zip(_blocks(gradient), _blocks(x), strict=True):
            for_weight += _block_product(outer.T, block.float().T, None, len(block))
        return linear(gradient, weight.T) if for_x else None, for_weight, gradient.sum(0) if for_bias else None


def _blocks(x: Tensor) -> tuple[Tensor, ...]:
    """oneDNN generates and keeps code for each shape, so it gets few of them. They also fit in the cache."""
    whole = len(x) - len(x) % _ROW_STEP
    return *x[:whole].split(_MOST_ROWS), x[whole:]


def _block_product(a: Tensor, b: Tensor, bias: Tensor | None, rows: int) -> Tensor:
    if rows < _ROW_STEP:
        return F.linear(a, b, bias)
    return torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")
