"""The tiles of whole images with their edges, in memory: a shard, a patient or a batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mgscale.graphstore.edges import Edges


@dataclass(frozen=True)
class TileGraph:
    image_starts: np.ndarray  # int64 [images + 1]: image i has nodes image_starts[i]:image_starts[i + 1]
    features: np.ndarray  # float16 [nodes, width]
    edges: Edges  # sources are positions in this graph, or global ids where there are `similar` edges
    key: np.ndarray  # int64 [nodes]: names the tile wherever it is stored, and keys its random draws
    label: np.ndarray  # uint8 [nodes], see `mgscale.classes`
    offsets: np.ndarray  # float32 [nodes, 4]: the tile's lesion as in `geometry.to_offsets`, or NaN

    def images(self, first: int, stop: int) -> "TileGraph":
        """The subgraph of images `first:stop`, which no edge may leave. Features are not copied."""
        low, high = self.image_starts[first], self.image_starts[stop]
        indptr = self.edges.indptr[low : high + 1]
        span = slice(indptr[0], indptr[-1])
        source = self.edges.source[span] - np.int32(low)
        edges = Edges(
            indptr - indptr[0], source, self.edges.kind[span], self.edges.cosine[span], self.edges.weight[span]
        )
        nodes = slice(low, high)
        starts = self.image_starts[first : stop + 1] - low
        return TileGraph(starts, self.features[nodes], edges, self.key[nodes], self.label[nodes], self.offsets[nodes])


def disjoint_union(graphs: Sequence[TileGraph], width: int) -> TileGraph:
    """Eq. 3. `width` is that of the features, so that the union of no graphs has a shape."""

    def joined(parts: list[np.ndarray], dtype: type, *shape: int) -> np.ndarray:
        return np.concatenate([np.empty((0, *shape), dtype), *parts], dtype=dtype)

    def pointers(parts: list[np.ndarray]) -> np.ndarray:
        return np.cumulative_sum(joined([np.diff(part) for part in parts], np.int64), include_initial=True)

    firsts = np.cumsum([0] + [len(g.key) for g in graphs])
    edges = Edges(
        pointers([g.edges.indptr for g in graphs]),
        joined([g.edges.source + first for g, first in zip(graphs, firsts, strict=False)], np.int32),
        joined([g.edges.kind for g in graphs], np.uint8),
        joined([g.edges.cosine for g in graphs], np.float32),
        joined([g.edges.weight for g in graphs], np.float32),
    )
    return TileGraph(
        pointers([g.image_starts for g in graphs]),
        joined([g.features for g in graphs], np.float16, width),
        edges,
        joined([g.key for g in graphs], np.int64),
        joined([g.label for g in graphs], np.uint8),
        joined([g.offsets for g in graphs], np.float32, 4),
    )
