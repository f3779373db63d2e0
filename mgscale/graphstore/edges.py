"""Edge kernels. Equation numbers are those of the multigraph paper."""

from dataclasses import dataclass

import numpy as np
from numba import njit


@dataclass(frozen=True)
class Edges:
    """Incoming edges in CSR form: node i receives from `source[indptr[i]:indptr[i + 1]]`.

    Each node's self-loop is among them, so these are the entries of A + I.
    """

    indptr: np.ndarray  # int64 [nodes + 1]
    source: np.ndarray  # int32 [edges], ascending for each node
    cosine: np.ndarray  # float32 [edges], Eq. 2
    weight: np.ndarray  # float32 [edges], Eq. 5


def grid_edges(image_starts: np.ndarray, cells: np.ndarray, features: np.ndarray) -> Edges:
    """Weighted 8-neighbour edges of images whose tiles are rows `image_starts[i]:image_starts[i + 1]`."""
    indptr, source = grid_adjacency(image_starts.astype(np.int64), cells.astype(np.int64))
    cosine = cosine_weights(indptr, source, np.asarray(features, np.float32))
    return Edges(indptr, source, cosine, symmetric_normalisation(indptr, source, cosine))


@njit(cache=True, nogil=True)
def grid_adjacency(image_starts: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    indptr = np.zeros(len(cells) + 1, np.int64)
    source = np.empty(9 * len(cells), np.int32)
    count = 0
    for image in range(len(image_starts) - 1):
        start, stop = image_starts[image], image_starts[image + 1]
        if start == stop:
            continue
        node_at = np.full((cells[start:stop, 0].max() + 3, cells[start:stop, 1].max() + 3), -1, np.int32)
        for node in range(start, stop):
            node_at[cells[node, 0] + 1, cells[node, 1] + 1] = node
        for node in range(start, stop):
            for row in range(cells[node, 0], cells[node, 0] + 3):
                for column in range(cells[node, 1], cells[node, 1] + 3):
                    if node_at[row, column] >= 0:
                        source[count] = node_at[row, column]
                        count += 1
            indptr[node + 1] = count
    return indptr, source[:count].copy()


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def cosine_weights(indptr: np.ndarray, source: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Eq. 2, with negative values clamped to 0. A self-loop weighs 1."""
    norms = np.empty(len(features), np.float32)
    for node in range(len(features)):
        norms[node] = np.sqrt(_dot(features[node], features[node]))
    cosine = np.ones(len(source), np.float32)
    for node in range(len(indptr) - 1):
        for edge in range(indptr[node], indptr[node + 1]):
            other = source[edge]
            if other != node:
                dot = _dot(features[node], features[other])
                cosine[edge] = dot / (norms[node] * norms[other]) if dot > 0 else 0
    return cosine


@njit(cache=True, nogil=True)
def symmetric_normalisation(indptr: np.ndarray, source: np.ndarray, cosine: np.ndarray) -> np.ndarray:
    """Eq. 5: D^-1/2 (A + I) D^-1/2, where D sums each node's incoming weights."""
    scale = np.empty(len(indptr) - 1)
    for node in range(len(scale)):
        scale[node] = cosine[indptr[node] : indptr[node + 1]].sum() ** -0.5
    weight = np.empty_like(cosine)
    for node in range(len(scale)):
        for edge in range(indptr[node], indptr[node + 1]):
            weight[edge] = cosine[edge] * (scale[node] * scale[source[edge]])
    return weight


@njit(inline="always")
def _dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(a)):
        total += a[k] * b[k]
    return total
