"""A network applied with all neighbours: to whole patients at once, or to a partition layer by layer."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.partition import Partition, scratch
from mgscale.graphstore.sampler import ALL, fanout_table
from mgscale.models.batch import hop_matrices, to_batch
from mgscale.models.networks import MMGCN, SSLMG, GraphConvolution, Network, unit_rows
from mgscale.models.products import to_tensor

_CHUNK_NODES = 4096


@torch.no_grad()
def read_tiles(network: Network, graph: TileGraph) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's class probabilities [tiles, 5] and lesion offsets [tiles, 4]."""
    log_probabilities, offsets = network(to_batch(graph, network.class_bias.device))
    return log_probabilities.exp().cpu().numpy(), offsets.cpu().numpy()


@torch.no_grad()
def prepare_inputs(partition: Partition, encoder: SSLMG | None, device: torch.device) -> Partition:
    """The partition with what MMGCN's first layer reads in place of its features, which are overwritten."""
    features = _by_image(unit_rows, partition, partition.features, partition.features, device)
    if encoder is None:
        return partition
    hidden = _through(encoder.layer, partition, features)
    return replace(
        partition, features=_by_image(unit_rows, partition, hidden, scratch(hidden.shape, np.float16), device)
    )


@torch.no_grad()
def read_partition(network: MMGCN, prepared: Partition) -> np.ndarray:
    """The class probabilities [nodes, 5] of this rank's nodes."""
    rows, device = prepared.features, network.class_bias.device
    if network.standardiser:
        rows = _by_image(network.scaled, prepared, rows, scratch(rows.shape, np.float16), device)
    for layer in network.layers:
        assert isinstance(layer, GraphConvolution)
        rows = _through(layer, prepared, rows)
    probabilities = np.empty((len(rows), len(network.class_bias)), np.float32)
    return _by_image(lambda h: network.classify(h).log_probabilities.exp(), prepared, rows, probabilities, device)


def _through(layer: GraphConvolution, partition: Partition, rows: np.ndarray) -> np.ndarray:
    """W comes first, so that narrower rows cross between ranks."""
    device, shape = layer.weight.device, (len(rows), len(layer.bias))
    transformed = _by_image(layer.transform, partition, rows, scratch(shape, np.float32), device)
    result, sampler = scratch(shape, np.float32), partition.sampler(fanout_table([ALL]))
    for start in range(0, np.diff(partition.exchange.bounds).max(), _CHUNK_NODES):
        own = slice(start, start + _CHUNK_NODES)
        sample = sampler(np.arange(partition.ids[own].start, partition.ids[own].stop), 0)
        neighbours = to_tensor(partition.fetch(transformed, sample.global_id), device)
        result[own] = layer.finish(hop_matrices(sample, device)[0], neighbours).cpu().numpy()
    return result


def _by_image(
    function: Callable[[Tensor], Tensor], partition: Partition, rows: np.ndarray, out: np.ndarray, device: torch.device
) -> np.ndarray:
    """Image by image, so that not even rounding depends on which other images there are."""
    for start, stop in pairwise(partition.image_starts):
        out[start:stop] = function(to_tensor(rows[start:stop], device)).cpu().numpy()
    return out
