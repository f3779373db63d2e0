"""A network applied with all neighbours: to whole patients at once, or to a partition layer by layer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.paging import scratch
from mgscale.graphstore.partition import Partition
from mgscale.graphstore.sampler import ALL, fanout_table
from mgscale.models.batch import hop_matrices, to_batch
from mgscale.models.networks import MMGCN, SSLMG, GraphConvolution, Network, unit_rows
from mgscale.models.products import to_tensor

_CHUNK_NODES = 2048


@torch.no_grad()
def read_tiles(network: Network, graph: TileGraph) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's class probabilities [tiles, 5] and lesion offsets [tiles, 4]."""
    log_probabilities, offsets = network(to_batch(graph, network.class_bias.device))
    return log_probabilities.exp().cpu().numpy(), offsets.cpu().numpy()


@torch.no_grad()
def prepare_inputs(partition: Partition, encoder: SSLMG | None, device: torch.device) -> Partition:
    """The partition with what MMGCN's first layer reads in place of its features, which are overwritten."""
    features = partition.features
    for start, stop in pairwise(partition.image_starts):
        features[start:stop] = unit_rows(to_tensor(features[start:stop], device)).cpu().numpy()
    if encoder is None:
        return partition
    inputs = scratch((len(features), encoder.HIDDEN), np.float16)
    _propagate(partition, features, lambda h: unit_rows(encoder.layer.after_sum(h)), inputs, device)
    return replace(partition, features=inputs)


@torch.no_grad()
def read_partition(network: MMGCN, prepared: Partition) -> np.ndarray:
    """The class probabilities [nodes, 5] of this rank's nodes.

    After the first layer each W comes before Â, so that only narrow rows are stored and cross between ranks.
    """
    rows, device = prepared.features, network.class_bias.device
    layers: list[Any] = [*network.layers, None]

    def finish(layer: GraphConvolution, following: GraphConvolution | None, summed: Tensor) -> Tensor:
        h = layer.after_sum(summed) if layer is layers[0] else layer.activation(summed + layer.bias)
        return following.transform(h) if following else network.classify(h).log_probabilities.exp()

    for layer, following in pairwise(layers):
        out = scratch((len(rows), len(following.bias if following else network.class_bias)), np.float32)
        scale = network.scaled if layer is layers[0] else None
        _propagate(prepared, rows, partial(finish, layer, following), out, device, scale)
        rows = out
    return rows


def _propagate(
    partition: Partition,
    rows: np.ndarray,
    finish: Callable[[Tensor], Tensor],
    out: np.ndarray,
    device: torch.device,
    scale: Callable[[Tensor], Tensor] | None = None,
) -> None:
    """Fill `out` with `finish(Â scale(rows))`.

    `finish` goes image by image, so that not even rounding depends on which other images there are.
    """
    starts, sampler = partition.image_starts, partition.sampler(fanout_table([ALL]))
    # Ranks exchange in step, so each takes as many turns as the largest.
    turns = np.arange(0, np.diff(partition.exchange.bounds).max() + _CHUNK_NODES, _CHUNK_NODES)
    for first, last in pairwise(np.searchsorted(starts[:-1], turns)):
        low, high = starts[first], starts[last]
        sample = sampler(np.arange(low, high) + partition.ids.start, 0)
        neighbours = to_tensor(partition.fetch(rows, sample.global_id), device)
        summed = hop_matrices(sample, device)[0] @ (scale(neighbours) if scale else neighbours).float()
        for start, stop in pairwise(starts[first : last + 1]):
            out[start:stop] = finish(summed[start - low : stop - low]).cpu().numpy()
