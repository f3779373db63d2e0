"""A network applied with all neighbours: to whole patients at once, or to a partition layer by layer."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.paging import scratch
from mgscale.graphstore.partition import Partition
from mgscale.models.batch import to_batch
from mgscale.models.networks import MMGCN, SSLMG, GraphConvolution, Network, unit_rows
from mgscale.models.products import to_tensor
from mgscale.models.propagation import Bands, empty_bands, feature_bands, propagated, put_rows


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
    for own, summed in propagated(partition, feature_bands(partition), device):
        inputs[own] = unit_rows(encoder.layer.after_sum(summed)).cpu().numpy()
    return replace(partition, features=inputs)


@torch.no_grad()
def read_partition(network: MMGCN, prepared: Partition) -> np.ndarray:
    """The class probabilities [nodes, 5] of this rank's nodes.

    After the first layer each W comes before Â, so that only narrow rows are stored and cross between ranks.
    """
    device = network.class_bias.device
    layers: list[Any] = list(network.layers)

    def scaled(rows: np.ndarray) -> np.ndarray:
        return network.scaled(to_tensor(rows, device)).cpu().numpy()

    def outputs(layer: GraphConvolution, rows: Bands) -> Iterator[tuple[slice, Tensor]]:
        for own, summed in propagated(prepared, rows, device):
            yield own, layer.after_sum(summed) if layer is layers[0] else layer.activation(summed + layer.bias)

    rows = feature_bands(prepared, scaled if network.standardiser else None)
    for layer, following in pairwise(layers):
        before, rows = rows, empty_bands(prepared, len(following.bias), np.float32)
        for own, h in outputs(layer, before):
            put_rows(rows, own, following.transform(h).cpu().numpy())
    probabilities = scratch((len(prepared.label), len(network.class_bias)), np.float32)
    for own, h in outputs(layers[-1], rows):
        probabilities[own] = network.classify(h).log_probabilities.exp().cpu().numpy()
    return probabilities
