"""Edge kernels. Equation numbers are those of the multigraph paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from mgscale.datasets.catalog import Image
from mgscale.graphstore.intrinsics import half_to_float
from mgscale.settings import GraphSettings

KINDS = ("loop", "grid", "view", "similar")
_LIKE_DEPTH_TILES = 1.0


@dataclass(frozen=True)
class Edges:
    """Incoming edges in CSR form: node i receives from `source[indptr[i]:indptr[i + 1]]`.

    Each node's self-loop is among them, so these are the entries of A + I.
    """

    indptr: np.ndarray  # int64 [nodes + 1]
    source: np.ndarray  # int32 [edges]
    kind: np.ndarray  # uint8 [edges]: an index into KINDS, ascending for each node
    cosine: np.ndarray  # float32 [edges], Eq. 2
    weight: np.ndarray  # float32 [edges], Eq. 5

    @property
    def target(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))

    @property
    def degrees(self) -> np.ndarray:
        return np.bincount(self.target, self.cosine)


@dataclass(frozen=True)
class Neighbours:
    """Edges of one kind as a table, with a row for each receiving node."""

    kind: str
    source: np.ndarray  # int32 [nodes, most]; -1 pads a short row
    cosine: np.ndarray  # float32 [nodes, most]; 0 in the padding

    def shifted(self, first: int) -> "Neighbours":
        return Neighbours(self.kind, np.where(self.source < 0, -1, self.source + first).astype(np.int32), self.cosine)


def own_neighbours(
    images: Sequence[Image], image_starts: np.ndarray, cells: np.ndarray, features: np.ndarray, settings: GraphSettings
) -> list[Neighbours]:
    """The edges that stay within a patient. Image i has the tiles `image_starts[i]:image_starts[i + 1]`."""
    loops = np.arange(len(cells), dtype=np.int32)[:, None]
    tables = [Neighbours("loop", loops, np.ones(loops.shape, np.float32))]
    if "grid" in settings.edges:
        source = grid_adjacency(image_starts.astype(np.int64), cells.astype(np.int64))
        tables.append(Neighbours("grid", source, cosine_weights(features, source)))
    if "view" in settings.edges:
        candidates = view_candidates(images, image_starts, cells)
        tables.append(strongest("view", candidates, cosine_weights(features, candidates), settings.view_neighbours))
    return tables


def degrees(tables: Sequence[Neighbours]) -> np.ndarray:
    """D of Eq. 5: the sum of each node's incoming weights."""
    return np.sum([table.cosine.sum(axis=1, dtype=np.float64) for table in tables], axis=0)


def to_edges(tables: Sequence[Neighbours], source_degrees: np.ndarray | None = None) -> Edges:
    """`source_degrees` has the degree of each node that a source may name; by default those are the rows."""
    source, cosine = np.hstack([t.source for t in tables]), np.hstack([t.cosine for t in tables])
    kind = np.repeat([KINDS.index(t.kind) for t in tables], [t.source.shape[1] for t in tables]).astype(np.uint8)
    own = degrees(tables)
    weight = symmetric_normalisation(source, cosine, own, own if source_degrees is None else source_degrees)
    present = source >= 0
    indptr = np.cumulative_sum(present.sum(axis=1), include_initial=True)
    return Edges(
        indptr, source[present], np.broadcast_to(kind, source.shape)[present], cosine[present], weight[present]
    )


def strongest(kind: str, candidates: np.ndarray, cosine: np.ndarray, count: int) -> Neighbours:
    """The `count` candidates of highest cosine in each row."""
    best = np.argsort(np.where(candidates < 0, 1, -cosine), axis=1, kind="stable")[:, :count]
    return Neighbours(kind, np.take_along_axis(candidates, best, 1), np.take_along_axis(cosine, best, 1))


def view_candidates(images: Sequence[Image], image_starts: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For each tile, those in the breast's other views that lie as far from the nipple. -1 pads a row."""
    depth = np.concatenate([_from_nipple(own) for own in np.split(cells, image_starts[1:-1])])
    tiles = np.split(np.arange(len(cells), dtype=np.int32), image_starts[1:-1])
    breasts: dict[tuple[str, ...], list[int]] = {}
    for index, image in enumerate(images):
        breasts.setdefault(image.breast, []).append(index)
    blocks = []
    for index, image in enumerate(images):
        views = [i for i in breasts[image.breast] if i != index and (images[i].view != image.view or not image.view)]
        others = np.concatenate([np.empty(0, np.int32), *(tiles[i] for i in views)])
        near = np.abs(depth[tiles[index], None] - depth[others]) <= _LIKE_DEPTH_TILES
        order = np.argsort(~near, axis=1, kind="stable")[:, : near.sum(axis=1).max()]
        blocks.append(np.where(np.take_along_axis(near, order, 1), others[order], -1))
    most = max(block.shape[1] for block in blocks)
    return np.vstack([np.pad(block, [(0, 0), (0, most - block.shape[1])], constant_values=-1) for block in blocks])


def _from_nipple(cells: np.ndarray) -> np.ndarray:
    """The chest wall is on the left, so the middle of the last column stands for the nipple."""
    return np.hypot(*(cells - cells[cells[:, 1] == cells[:, 1].max()].mean(axis=0)).T)


@njit(cache=True, nogil=True)
def grid_adjacency(image_starts: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each tile's 8 neighbours, or -1."""
    source = np.empty((len(cells), 8), np.int32)
    for image in range(len(image_starts) - 1):
        start, stop = image_starts[image], image_starts[image + 1]
        node_at = np.full((cells[start:stop, 0].max() + 3, cells[start:stop, 1].max() + 3), -1, np.int32)
        for node in range(start, stop):
            node_at[cells[node, 0] + 1, cells[node, 1] + 1] = node
        for node in range(start, stop):
            for slot in range(8):
                row, column = divmod(slot + (slot >= 4), 3)
                source[node, slot] = node_at[cells[node, 0] + row, cells[node, 1] + column]
    return source


def cosine_weights(features: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Eq. 2 between each node and its row of `source`. Features are float16."""
    target, slot = np.nonzero(source >= 0)
    cosine = np.zeros(source.shape, np.float32)
    cosine[target, slot] = pair_cosines(features, target, features, source[target, slot])
    return cosine


def pair_cosines(a: np.ndarray, a_rows: np.ndarray, b: np.ndarray, b_rows: np.ndarray) -> np.ndarray:
    """The cosine of `a[a_rows[i]]` and `b[b_rows[i]]`, or 0 where that is negative."""
    return _pair_cosines(a.view(np.uint16), a_rows.astype(np.int64), b.view(np.uint16), b_rows.astype(np.int64))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _pair_cosines(a: np.ndarray, a_rows: np.ndarray, b: np.ndarray, b_rows: np.ndarray) -> np.ndarray:
    cosine = np.zeros(len(a_rows), np.float32)
    for pair in range(len(cosine)):
        u, v = a[a_rows[pair]], b[b_rows[pair]]
        uv = uu = vv = np.float32(0)
        for k in range(len(u)):
            x, y = half_to_float(u[k]), half_to_float(v[k])
            uv, uu, vv = uv + x * y, uu + x * x, vv + y * y
        if uv > 0:
            cosine[pair] = uv / (np.sqrt(uu) * np.sqrt(vv))
    return cosine


@njit(cache=True, nogil=True)
def symmetric_normalisation(
    source: np.ndarray, cosine: np.ndarray, target_degrees: np.ndarray, source_degrees: np.ndarray
) -> np.ndarray:
    """Eq. 5: D^-1/2 (A + I) D^-1/2."""
    weight = np.zeros(source.shape, np.float32)
    for node, slot in np.ndindex(source.shape):
        if source[node, slot] >= 0:
            weight[node, slot] = cosine[node, slot] / np.sqrt(target_degrees[node] * source_degrees[source[node, slot]])
    return weight
