"""Building a store's edges, shard by shard in Ray tasks."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import ray

from mgscale import cluster, progress
from mgscale.datasets.catalog import Image
from mgscale.errors import MgscaleError
from mgscale.files import checksum_json
from mgscale.graphstore import parts
from mgscale.graphstore.edges import Edges, Neighbours, degrees, own_neighbours, to_edges
from mgscale.graphstore.receipts import Receipts
from mgscale.graphstore.store import Graph, Part, Store, put
from mgscale.settings import GraphSettings, Record


class Step(Record):
    """A part that is written: the `index`, or `neighbours-N` or `edges-N` of shard N."""

    part: Part
    edges: int = 0
    recall: float | None = None


def build_graph(store: Store, settings: GraphSettings, split: dict[str, str]) -> Store:
    """Add these edges to the store. Needs Ray. Only `train` patients send `similar` messages.

    What an interrupted call finished is kept, and so is what is intact of a damaged graph.
    """
    key = store.graph_key(settings, split)
    receipts = Receipts(store.root, f"graph/{checksum_json([key, store.layout])}", Step)
    done = receipts.read() | _intact_steps(store, store.contents.graphs.get(key))
    # Tasks get no catalog, which grows with the whole store.
    shared = ray.put(Store(store.root, store.contents.model_copy(update={"graphs": {}, "earlier": ()})))
    shards = [[entry.image for entry in entries] for entries in store.shard_entries]
    missing = [n for n in range(len(shards)) if f"edges-{n}" not in done]
    with progress.bar("Graph", len(missing) + len(shards) * settings.spanning) as advance:

        def results(pending: Sequence[Any]) -> list[Any]:
            return [(_result(own), advance())[0] for own in pending]

        if settings.spanning:
            if "index" not in done:
                cores = cluster.allocate(1, per_cpu_node=1).threads
                senders = [ids for patient, ids in store.patient_ids.items() if split[patient] == "train"]
                done["index"] = _result(
                    _index.options(num_cpus=cores).remote(shared, receipts, senders, settings, cores)
                )
            pending = [
                _stored_degrees.remote(shared, step)
                if (step := done.get(f"edges-{n}") or done.get(f"neighbours-{n}"))
                else _neighbours.remote(shared, receipts, n, images, settings, done["index"].part)
                for n, images in enumerate(shards)
            ]
            steps, own_degrees = zip(*results(pending), strict=True)
            all_degrees = ray.put(np.concatenate(own_degrees))
            written = results([_write.remote(shared, receipts, n, steps[n].part, all_degrees) for n in missing])
        else:
            written = results([_write_own.remote(shared, receipts, n, shards[n], settings) for n in missing])

    done |= {f"edges-{n}": step for n, step in zip(missing, written, strict=True)}
    edges, index = [done[f"edges-{n}"] for n in range(len(shards))], done.get("index")
    graph = Graph(
        settings=settings,
        split=split,
        edges=tuple(step.part for step in edges),
        edge_counts=tuple(step.edges for step in edges),
        index=index.part if index else None,
        recall=index.recall if index else None,
    )
    updated = store.with_latest(key, graph)
    updated.sweep("edges", "similar", "neighbours", "receipts/graph")
    return updated


def _intact_steps(store: Store, graph: Graph | None) -> dict[str, Step]:
    if graph is None:
        return {}
    counted = enumerate(zip(graph.edges, graph.edge_counts, strict=True))
    steps = {f"edges-{n}": Step(part=part, edges=count) for n, (part, count) in counted}
    steps |= {"index": Step(part=graph.index, recall=graph.recall)} if graph.index else {}
    damaged = store.damaged(graph)
    return {name: step for name, step in steps.items() if step.part not in damaged}


def _result(pending: Any) -> Any:
    """An error that the user can mend arrives without Ray's traceback."""
    try:
        return ray.get(pending)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, MgscaleError | OSError):
            raise error.cause from None
        raise


@ray.remote
def _index(store: Store, receipts: Receipts[Step], patients: list[range], settings: GraphSettings, cores: int) -> Step:
    import faiss

    from mgscale.graphstore import similar

    faiss.omp_set_num_threads(cores)
    features = similar.Features.of(store)
    senders = np.concatenate([np.arange(ids.start, ids.stop) for ids in patients])
    index = similar.build_index(features, senders)
    # Faiss's own writer would turn a full disk into a RuntimeError.
    part = put(store.root, "similar", ".faiss", lambda path: path.write_bytes(faiss.serialize_index(index)))
    faiss.omp_set_num_threads(1)
    recall = similar.recall(index, features, senders, patients, settings.similar_neighbours)
    return receipts.write("index", Step(part=part, recall=recall))


@ray.remote
def _neighbours(
    store: Store, receipts: Receipts[Step], shard: int, images: list[Image], settings: GraphSettings, index: Part
) -> tuple[Step, np.ndarray]:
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
    part = put(store.root, "neighbours", ".npz", partial(parts.write_neighbours, tables=tables))
    return receipts.write(f"neighbours-{shard}", Step(part=part)), degrees(tables)


@ray.remote
def _stored_degrees(store: Store, step: Step) -> tuple[Step, np.ndarray]:
    path = store.verified(step.part)
    return step, parts.read_edges(path).degrees if step.edges else degrees(parts.read_neighbours(path))


@ray.remote
def _write(store: Store, receipts: Receipts[Step], shard: int, neighbours: Part, all_degrees: np.ndarray) -> Step:
    return _put_edges(receipts, shard, to_edges(parts.read_neighbours(store.verified(neighbours)), all_degrees))


@ray.remote
def _write_own(
    store: Store, receipts: Receipts[Step], shard: int, images: list[Image], settings: GraphSettings
) -> Step:
    tables = own_neighbours(images, *store.nodes(shard), store.features(shard), settings)
    return _put_edges(receipts, shard, to_edges(tables))


def _put_edges(receipts: Receipts[Step], shard: int, edges: Edges) -> Step:
    part = put(receipts.root, "edges", ".zarr", partial(parts.write_edges, edges=edges))
    return receipts.write(f"edges-{shard}", Step(part=part, edges=len(edges.source)))
