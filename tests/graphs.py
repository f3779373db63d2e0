"""Plain views of a store's graph, for tests to compare with."""

import numpy as np
from scipy import sparse

from mgscale.graphstore.edges import KINDS

SAMPLED = {"network": "mmgcn", "batches": "sampled"}


def edge_list(store, graph=None):
    """Columns by name, with global ids."""
    graph = graph or store.latest_graph()
    rows = []
    for shard, first in enumerate(store.shard_starts[:-1]):
        edges = store.read_edges(shard, graph)
        source = edges.source + (0 if graph.settings.spanning else first)
        rows.append((source, edges.target + first, np.array(KINDS)[edges.kind], edges.cosine, edges.weight))
    columns = map(np.concatenate, zip(*rows, strict=True))
    return dict(zip(["source", "target", "kind", "cosine", "weight"], columns, strict=True))


def all_features(store):
    return np.concatenate([store.features(shard) for shard in range(len(store.contents.shards))]).astype(np.float64)


def node_images(store):
    return [entry.image for entry in store.entries for _ in range(entry.tiles)]


def dense_adjacency(store):
    edges = edge_list(store)
    return sparse.coo_array((edges["weight"].astype(np.float64), (edges["target"], edges["source"]))).toarray()
