"""Building a store's edges, shard by shard in Ray tasks."""

import ray

from mgscale import progress
from mgscale.graphstore import parts
from mgscale.graphstore.edges import grid_edges
from mgscale.graphstore.store import Shard, Store, commit, put


def build_graph(store: Store) -> Store:
    shared = ray.put(Store(store.root, store.contents))
    pending = [_with_edges.remote(shared, index) for index in range(len(store.contents.shards))]
    shards = []
    with progress.bar("Graph", len(pending)) as advance:
        for result in pending:
            shards.append(ray.get(result))
            advance()
    return commit(store.root, store.contents.model_copy(update={"shards": tuple(shards)}))


@ray.remote
def _with_edges(store: Store, index: int) -> Shard:
    shard = store.contents.shards[index]
    starts, cells = parts.read_nodes(store.verified(shard.nodes))
    edges = grid_edges(starts, cells, parts.map_features(store.verified(shard.features)))
    part = put(store.root, "edges", ".zarr", lambda path: parts.write_edges(path, edges))
    return shard.model_copy(update={"edges": part})
