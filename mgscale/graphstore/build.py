"""Building a store's edges, shard by shard in Ray tasks."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import ray

from mgscale import cluster, progress
from mgscale.datasets.catalog import Image
from mgscale.graphstore import parts
from mgscale.graphstore.edges import Neighbours, degrees, own_neighbours, to_edges
from mgscale.graphstore.store import Graph, Part, Store, commit, put
from mgscale.locations import Location
from mgscale.settings import GraphSettings


def build_graph(store: Store, settings: GraphSettings, split: dict[str, str]) -> Store:
    """Add these edges to the store, or replace them. Needs Ray. Only `train` patients send `similar` messages."""
    # Tasks get no catalog, which grows with the whole store.
    shared = ray.put(Store(store.root, store.contents.model_copy(update={"graphs": {}})))
    shards = [[entry.image for entry in entries] for entries in store.shard_entries]
    index = recall = all_degrees = None
    with progress.bar("Graph", len(shards) * (1 + settings.spanning)) as advance:

        def results(pending: Sequence[Any]) -> list[Any]:
            return [(ray.get(result), advance())[0] for result in pending]

        if settings.spanning:
            cores = cluster.allocate(1, per_cpu_node=1).threads
            senders = [ids for patient, ids in store.patient_ids.items() if split[patient] == "train"]
            index, recall = ray.get(_index.options(num_cpus=cores).remote(shared, senders, settings, cores))
            pending = [_neighbours.remote(shared, n, images, settings, index) for n, images in enumerate(shards)]
            all_degrees = ray.put(np.concatenate(results([own_degrees for _, own_degrees in pending])))
            written = results([_write.remote(store.root, tables, all_degrees) for tables, _ in pending])
        else:
            written = results([_write_own.remote(shared, n, images, settings) for n, images in enumerate(shards)])

    edges, counts = zip(*written, strict=True)
    graph = Graph(settings=settings, split=split, edges=edges, edge_counts=counts, index=index, recall=recall)
    key, graphs = store.graph_key(settings, split), dict(store.contents.graphs)
    replaced = graphs.pop(key, None)
    updated = commit(store.root, store.contents.model_copy(update={"graphs": graphs | {key: graph}}))
    for part in filter(None, [*replaced.edges, replaced.index] if replaced else []):
        store.discard(part)
    return updated


@ray.remote
def _index(store: Store, patients: list[range], settings: GraphSettings, cores: int) -> tuple[Part, float]:
    import faiss

    from mgscale.graphstore import similar

    faiss.omp_set_num_threads(cores)
    features = similar.Features.of(store)
    senders = np.concatenate([np.arange(ids.start, ids.stop) for ids in patients])
    index = similar.build_index(features, senders)
    part = put(store.root, "similar", ".faiss", lambda path: faiss.write_index(index, str(path)))
    faiss.omp_set_num_threads(1)
    return part, similar.recall(index, features, senders, patients, settings.similar_neighbours)


@ray.remote(num_returns=2)
def _neighbours(
    store: Store, shard: int, images: list[Image], settings: GraphSettings, index: Part
) -> tuple[list[Neighbours], np.ndarray]:
    """All of a shard's edges by global id, and its nodes' degrees."""
    from mgscale.graphstore import similar

    search, first = similar.open_search(store, index), int(store.shard_starts[shard])
    (starts, cells), features = store.nodes(shard), store.features(shard)
    by_patient, image = [], 0
    for _, own in groupby(images, lambda image: image.patient):
        start, image = int(starts[image]), image + len(list(own))
        stop = int(starts[image])
        by_patient.append(search(features[start:stop], range(first + start, first + stop), settings.similar_neighbours))
    tables = [table.shifted(first) for table in own_neighbours(images, starts, cells, features, settings)]
    tables.append(
        Neighbours("similar", np.vstack([t.source for t in by_patient]), np.vstack([t.cosine for t in by_patient]))
    )
    return tables, degrees(tables)


def _put_edges(root: Location, tables: list[Neighbours], source_degrees: np.ndarray | None = None) -> tuple[Part, int]:
    edges = to_edges(tables, source_degrees)
    return put(root, "edges", ".zarr", partial(parts.write_edges, edges=edges)), len(edges.source)


_write = ray.remote(_put_edges)


@ray.remote
def _write_own(store: Store, shard: int, images: list[Image], settings: GraphSettings) -> tuple[Part, int]:
    return _put_edges(store.root, own_neighbours(images, *store.nodes(shard), store.features(shard), settings))
