"""Arrays that may outgrow memory. They map temporary files, and the kernel keeps in memory what it has room for."""

import mmap
import os
import tempfile
from dataclasses import fields, replace

import numpy as np
from numba import njit, types
from numpy.typing import DTypeLike

from mgscale.graphstore.edges import Edges
from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.intrinsics import will_read

LARGEST_IN_MEMORY = 1 << 26
_ALIGNMENT = 64
_ROWS_AT_ONCE = 4096
_SPARSE_BYTES = 1 << 15  # one page at random costs about as much as so many in order
_madvise = types.ExternalFunction("madvise", types.intc(types.intp, types.intp, types.intc))


def scratch(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array to fill."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size <= LARGEST_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        try:
            # Else a full disk would show only on writing, as a signal that kills the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            remedy = f"{error.strerror} for {size / 1e9:.1f} GB of working data. Set TMPDIR to a larger disk than"
            raise OSError(error.errno, remedy, tempfile.gettempdir()) from None
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


class Shelf:
    """Holds many small graphs in a few scratch arrays, of which only the first is in memory."""

    def __init__(self) -> None:
        self._free = scratch((LARGEST_IN_MEMORY,), np.uint8)

    def keep(self, graph: TileGraph) -> TileGraph:
        """The features stay as they are, since they map the store already."""
        edges = Edges(*(self._copy(getattr(graph.edges, field.name)) for field in fields(Edges)))
        return replace(graph, edges=edges, key=self._copy(graph.key), offsets=self._copy(graph.offsets))

    def _copy(self, array: np.ndarray) -> np.ndarray:
        if array.nbytes > len(self._free):
            self._free = scratch((2 * LARGEST_IN_MEMORY + array.nbytes,), np.uint8)
        copy = self._free[: array.nbytes].view(array.dtype).reshape(array.shape)
        copy[...] = array
        self._free = self._free[array.nbytes + -array.nbytes % _ALIGNMENT :]
        return copy


def runs(array: np.ndarray, most_rows: int = 100_000) -> list[np.ndarray]:
    """To work through, so that no temporary array grows with the store."""
    return np.array_split(array, len(array) // most_rows + 1)


def read_through(array: np.ndarray) -> None:
    """Bring it into memory in order, which a disk does far faster than at random."""
    array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].max(initial=0)


def page_in(array: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
    """Ask for these ascending runs of rows at once.

    Faulted in one by one, each would wait, and bring a whole read-ahead window.
    """
    _page_in(*(array.ctypes.data + rows.astype(np.int64) * array.strides[0] for rows in (starts, stops)))


def take_rows(array: np.ndarray, ids: np.ndarray, first: int = 0) -> np.ndarray:
    """`array[ids - first]`, without holding the interpreter's lock."""
    if array.ndim == 1 or array.strides[0] % 8:
        return array[ids - first]
    taken = np.empty((len(ids), array.shape[1]), array.dtype)
    _take(array.view(np.int64), ids, first, taken.view(np.int64))
    return taken


def take_in_order(array: np.ndarray, ids: np.ndarray, first: int = 0) -> np.ndarray:
    """`take_rows` for very many rows, in one pass over the disk that leaves what else is in memory there."""
    _advise(array.ctypes.data, array.nbytes, mmap.MADV_SEQUENTIAL)
    taken, far_apart = np.empty((len(ids), *array.shape[1:]), array.dtype), array.nbytes > _SPARSE_BYTES * len(ids)
    for places in runs(np.argsort(ids), _ROWS_AT_ONCE):
        rows = ids[places] - first
        if far_apart:
            page_in(array, rows, rows + 1)
        taken[places] = take_rows(array, rows)
    return taken


@njit(cache=True)
def _advise(start: int, length: int, advice: int) -> None:
    _madvise(start - start % mmap.PAGESIZE, length + start % mmap.PAGESIZE, advice)


@njit(cache=True, nogil=True)
def _page_in(starts: np.ndarray, stops: np.ndarray) -> None:
    """Pages that follow each other make one request."""
    low = high = 0
    for run in range(len(starts)):
        if starts[run] > high + mmap.PAGESIZE:
            _advise(low, high - low, mmap.MADV_WILLNEED)
            low = starts[run]
        high = stops[run]
    _advise(low, high - low, mmap.MADV_WILLNEED)


@njit(cache=True, nogil=True)
def _take(array: np.ndarray, ids: np.ndarray, first: int, taken: np.ndarray) -> None:
    for i in range(len(ids)):
        will_read(array, ids[min(i + 8, len(ids) - 1)] - first)
        row, copy = array[ids[i] - first], taken[i]
        for k in range(len(row)):
            copy[k] = row[k]
