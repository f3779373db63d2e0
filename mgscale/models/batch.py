"""A graph as tensors, and the two operations that both networks apply to it."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mgscale.graphstore.graph import TileGraph

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


@dataclass(frozen=True)
class Batch:
    """The fields of `TileGraph` on a device."""

    features: Tensor  # float16 [nodes, width]
    adjacency: Tensor  # sparse CSR [nodes, nodes], normalised as in Eq. 5
    membership: Tensor  # float32 [images, nodes]: 1 where the node lies in the image
    key: Tensor
    label: Tensor  # int64
    offsets: Tensor

    def propagate(self, x: Tensor) -> Tensor:
        """Â x."""
        return _SymmetricProduct.apply(self.adjacency, x)


class Prediction(NamedTuple):
    log_probabilities: Tensor  # [nodes, 5]
    offsets: Tensor  # [nodes, 4]: where each tile puts its lesion, as in `geometry.to_offsets`


def to_batch(graph: TileGraph, device: torch.device) -> Batch:
    def tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.require(array, requirements="W"), device=device)

    nodes, edges = len(graph.key), graph.edges
    csr = tensor(edges.indptr.astype(np.int32)), tensor(edges.source), tensor(edges.weight)
    sizes = np.diff(graph.image_starts)
    return Batch(
        tensor(graph.features),
        torch.sparse_csr_tensor(*csr, (nodes, nodes), check_invariants=False),
        tensor(np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=1)),
        tensor(graph.key),
        tensor(graph.label).long(),
        tensor(graph.offsets),
    )


class _SymmetricProduct(torch.autograd.Function):
    """A symmetric matrix is its own transpose, which torch would otherwise build at every step."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, x: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix @ gradient.contiguous()


class KeyedDropout(nn.Module):
    """Dropout whose mask follows from a draw and the node's key, whichever worker holds the node.

    Each node takes one of a fixed bank of masks, which on a CPU is also far faster than drawing one.
    """

    masks: Tensor
    _BANK = 1021

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.salt = int(torch.randint(1 << 62, ()))
        self.register_buffer("masks", (torch.rand(self._BANK, width) >= rate) / (1 - rate), persistent=False)

    def forward(self, x: Tensor, key: Tensor, draw: int) -> Tensor:
        if not self.training:
            return x
        mixed = (key ^ (self.salt ^ draw)) * 0x2545F4914F6CDD1D
        mixed = (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D
        return x * self.masks.index_select(0, (mixed >> 24) % self._BANK)
