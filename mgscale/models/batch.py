"""A graph as tensors, and dropout that follows its nodes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.sampler import Sample
from mgscale.models.products import SparseMatrix, to_tensor


@dataclass(frozen=True)
class Batch:
    """Whole patients, or seeds with their sampled neighbours, on a device."""

    features: Tensor  # float16 [nodes, width]
    hops: list[SparseMatrix]  # entry h has the rows of the nodes within h hops of the seeds
    membership: Tensor | None  # float32 [images, nodes]: 1 where the node lies in the image. None if sampled
    key: Tensor  # for each node that has a row
    label: Tensor  # int64, for each seed. In whole patients every node is one
    offsets: Tensor

    @property
    def sampled(self) -> bool:
        return self.membership is None

    def adjacency(self, later_layers: int = 0) -> SparseMatrix:
        """The rows of Â that matter to a layer with so many after it."""
        return self.hops[later_layers if self.sampled else 0]


class Prediction(NamedTuple):
    log_probabilities: Tensor  # [seeds, 5]
    offsets: Tensor  # [seeds, 4]: where each tile puts its lesion, as in `geometry.to_offsets`


def to_batch(graph: TileGraph, device: torch.device) -> Batch:
    edges, sizes = graph.edges, np.diff(graph.image_starts)
    membership = np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=1)
    rest = (to_tensor(array, device) for array in (membership, graph.key, graph.label.astype(np.int64), graph.offsets))
    adjacency = SparseMatrix(edges.indptr, edges.source, edges.weight, len(graph.key), device)
    return Batch(to_tensor(graph.features, device), [adjacency], *rest)


def hop_matrices(sample: Sample, device: torch.device) -> list[SparseMatrix]:
    return [
        SparseMatrix(sample.indptr[: rows + 1], sample.source, sample.weight, columns, device)
        for rows, columns in zip(sample.within, sample.within[1:], strict=False)
    ]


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
        mixed = (key[: len(x)] ^ (self.salt ^ draw)) * 0x2545F4914F6CDD1D
        mixed = (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D
        return x * self.masks.index_select(0, (mixed >> 24) % self._BANK)
