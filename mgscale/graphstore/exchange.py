"""Asking other ranks about the nodes that they own."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from mgscale.ranks import COLLECTIVE_TIMEOUT_S


class Exchange:
    """Rank r owns the global ids `bounds[r]:bounds[r + 1]`. All ranks must ask in step, each from one thread."""

    def __init__(self, bounds: np.ndarray, rank: int) -> None:
        self.bounds, self.rank, self.alone = bounds, rank, len(bounds) == 2
        self.bytes_received = 0
        # Its own group, so that sampling can run ahead of the gradients' all-reduce.
        timeout = timedelta(seconds=COLLECTIVE_TIMEOUT_S)
        self._group: Any = None if self.alone else dist.new_group(backend="gloo", timeout=timeout)

    def __call__(self, ids: np.ndarray, answer: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`answer(ids)`, each row computed by the owner of its node. Rows must be of one shape on all ranks."""
        if self.alone:
            return answer(ids)
        owner = np.searchsorted(self.bounds[1:-1], ids, side="right").astype(np.int16)
        own, remote = np.flatnonzero(owner == self.rank), np.flatnonzero(owner != self.rank)
        remote = remote[np.argsort(owner[remote], kind="stable")]
        ones = np.ones(len(self.bounds) - 1, np.int64)
        asking = np.bincount(owner[remote], minlength=len(ones))
        asked = self._swap(asking, ones, ones)
        replies = self._swap(answer(self._swap(ids[remote], asking, asked)), asked, asking)
        rows = np.empty((len(ids), *replies.shape[1:]), replies.dtype)
        rows[remote], rows[own] = replies, answer(ids[own])
        return rows

    def _swap(self, rows: np.ndarray, sending: np.ndarray, receiving: np.ndarray) -> np.ndarray:
        received = np.empty((receiving.sum(), *rows.shape[1:]), rows.dtype)
        row_bytes = rows.itemsize * int(np.prod(rows.shape[1:]))
        into, out_of = (torch.from_numpy(array.reshape(-1).view(np.uint8)) for array in (received, rows))
        dist.all_to_all_single(
            into, out_of, (receiving * row_bytes).tolist(), (sending * row_bytes).tolist(), self._group
        )
        self.bytes_received += received.nbytes
        return received
