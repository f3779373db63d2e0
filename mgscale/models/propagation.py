"""Â times a matrix with a row for every node, which may be far larger than memory."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from mgscale.graphstore.paging import read_through, scratch
from mgscale.graphstore.partition import Partition
from mgscale.graphstore.sampler import ALL, fanout_table
from mgscale.models.batch import hop_matrices
from mgscale.models.products import SparseMatrix, to_tensor
from mgscale.prefetch import prefetch

# A matrix as runs of its columns. Neighbours' rows are read at random, so one band at a time must stay in memory.
Bands = list[np.ndarray]
_BAND_STEP, _CHUNK_NODES = 8, 2048


def empty_bands(partition: Partition, width: int, dtype: DTypeLike) -> Bands:
    return [scratch((len(partition.label), own), dtype) for own in _band_widths(partition, width, dtype)]


def put_rows(bands: Bands, where: slice, rows: np.ndarray) -> None:
    stop = 0
    for band in bands:
        start, stop = stop, stop + band.shape[1]
        band[where] = rows[:, start:stop]


def feature_bands(partition: Partition, change: Callable[[np.ndarray], np.ndarray] | None = None) -> Bands:
    """`change` maps some rows of the features to as many."""
    features = partition.features
    if not change and len(_band_widths(partition, features.shape[1], features.dtype)) == 1:
        return [features]
    bands = empty_bands(partition, features.shape[1], features.dtype)
    for start in range(0, len(features), _CHUNK_NODES):
        own = slice(start, start + _CHUNK_NODES)
        put_rows(bands, own, change(features[own]) if change else features[own])
    return bands


def propagated(partition: Partition, bands: Bands, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
    """Each image's nodes, and their float32 rows of the product. `bands` is emptied, to free each once it is summed.

    It goes image by image, so that not even the rounding of what follows depends on which other images there are.
    """
    earlier: Bands = []
    while len(bands) > 1:
        earlier.append(scratch(bands[0].shape, np.float32))
        for starts, summed in _sums(partition, bands.pop(0), device):
            earlier[-1][starts[0] : starts[-1]] = summed.cpu().numpy()
    for starts, summed in _sums(partition, bands.pop(), device):
        whole = torch.cat([*(to_tensor(band[starts[0] : starts[-1]], device) for band in earlier), summed], 1)
        for start, stop in pairwise(starts):
            yield slice(start, stop), whole[start - starts[0] : stop - starts[0]]


def _sums(partition: Partition, band: np.ndarray, device: torch.device) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Â `band` for some images at a time, with the bounds of their nodes."""
    starts, sampler = partition.image_starts, partition.sampler(fanout_table([ALL]), in_order=True)

    def gathered(images: tuple[int, int]) -> tuple[np.ndarray, SparseMatrix, Tensor]:
        own = starts[images[0] : images[1] + 1]
        sample = sampler(np.arange(own[0], own[-1]) + partition.ids.start, 0)
        return own, hop_matrices(sample, device)[0], to_tensor(partition.fetch(band, sample.global_id), device)

    read_through(band)
    # Ranks exchange in step, so each takes as many turns as the largest.
    turns = np.arange(0, partition.most_nodes + _CHUNK_NODES, _CHUNK_NODES)
    for own, adjacency, neighbours in prefetch(gathered, pairwise(np.searchsorted(starts[:-1], turns))):
        yield own, adjacency @ neighbours.float()


def _band_widths(partition: Partition, width: int, dtype: DTypeLike) -> list[int]:
    """The same on every rank."""
    count = math.ceil(partition.most_nodes * width * np.dtype(dtype).itemsize / partition.resident_bytes)
    step = _BAND_STEP * math.ceil(width / count / _BAND_STEP)
    return [min(step, width - start) for start in range(0, width, step)]
