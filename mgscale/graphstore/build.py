"""Building a store's edges, shard by shard in Ray tasks."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from mgscale.graphstore.similar import Search


class Step(Record):
    """A part that is written: the `index`, or `neighbours-N` or `edges-N` of shard N."""

    part: Part
    edges: int = 0
    recall: float | None = None


Block = dict[int, list[Image]]  # by shard
Searched = dict[int, tuple[Step, np.ndarray]]  # by shard, with its nodes' degrees
_BLOCK_BYTES, _SEARCH_BYTES_A_TILE = 1 << 28, 800
_MOST_THREADS_AN_INDEX = 4  # they share one copy of it, but also the interpreter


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
    cluster.wait_for(cluster.Allocation(1, 1, 0))
    with progress.bar("Graph", len(missing) + len(shards) * settings.spanning) as advance:

        def results(pending: Sequence[Any]) -> list[Any]:
            return [(_result(own), advance())[0] for own in pending]

        if settings.spanning:
            cores = cluster.allocate(1, per_cpu_node=1).threads
            cluster.wait_for(cluster.Allocation(1, cores, 0))
            if "index" not in done:
                senders = [ids for patient, ids in store.patient_ids.items() if split[patient] == "train"]
                task = _index.options(num_cpus=cores)
                done["index"] = _result(task.remote(shared, receipts, senders, settings, cores))
            steps = {n: done.get(f"edges-{n}") or done.get(f"neighbours-{n}") for n in range(len(shards))}
            pending = [_stored_degrees.remote(shared, n, step) for n, step in steps.items() if step]
            unsearched = [n for n, step in steps.items() if not step]
            blocks = [{n: shards[n] for n in block} for block in _blocks(store, unsearched)]
            threads = max(count for count in range(1, _MOST_THREADS_AN_INDEX + 1) if cores % count == 0)
            task = _search.options(num_cpus=threads)
            pending += [
                task.remote(shared, receipts, blocks[first : first + threads], settings, done["index"].part)
                for first in range(0, len(blocks), threads)
            ]
            found: Searched = {}
            while pending:
                found |= (own := _result(pending.pop(0)))
                advance(len(own))
            tables = {n: step.part for n, (step, _) in found.items()}
            all_degrees = ray.put(np.concatenate([found.pop(n)[1] for n in steps]))
            written = results([_write.remote(shared, receipts, n, tables[n], all_degrees) for n in missing])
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


def _blocks(store: Store, shards: list[int]) -> list[list[int]]:
    """Runs of shards that are searched at once: as long as a task can hold, but enough of them for every core."""
    tiles = sum(store.contents.shards[n].tiles for n in shards)
    cores = int(ray.cluster_resources().get("CPU", 1))
    rounds = math.ceil(tiles * (2 * store.contents.width + _SEARCH_BYTES_A_TILE) / _BLOCK_BYTES / cores)
    return [block.tolist() for block in np.array_split(shards, max(1, rounds) * cores) if len(block)]


def _result(pending: Any) -> Any:
    """An error that the user can mend arrives without Ray's traceback."""
    try:
        return ray.get(pending)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, MgscaleError | OSError):
            raise error.cause from None
        raise


@ray.remote(max_calls=1)  # its memory goes back with its process
def _index(store: Store, receipts: Receipts[Step], patients: list[range], settings: GraphSettings, cores: int) -> Step:
    from threadpoolctl import threadpool_limits

    from mgscale.graphstore import similar

    features = similar.Features.of(store)
    senders = np.concatenate([np.arange(ids.start, ids.stop) for ids in patients])
    with threadpool_limits(cores):
        index = similar.build_index(features, senders)
        recall = similar.calibrate(index, features, senders, patients, settings.similar_neighbours)
    part = put(store.root, "similar", ".faiss", partial(similar.write_index, index=index))
    return receipts.write("index", Step(part=part, recall=recall))


@ray.remote
def _search(
    store: Store, receipts: Receipts[Step], blocks: list[Block], settings: GraphSettings, index: Part
) -> Searched:
    """Each block in a thread of its own."""
    import faiss
    from threadpoolctl import threadpool_limits

    from mgscale.graphstore import similar

    work = partial(_neighbours, store, receipts, settings, similar.open_search(store, index))
    with threadpool_limits(1), ThreadPoolExecutor(len(blocks), "search", faiss.omp_set_num_threads, (1,)) as pool:
        return {n: own for searched in pool.map(work, blocks) for n, own in searched.items()}


def _neighbours(
    store: Store, receipts: Receipts[Step], settings: GraphSettings, search: "Search", block: Block
) -> Searched:
    """Write all the edges of each shard in the block, by global id."""
    nodes, features = {n: store.nodes(n) for n in block}, {n: store.features(n) for n in block}
    owners: list[range] = []
    for n, images in block.items():
        sizes = [len(list(own)) for _, own in groupby(images, lambda image: image.patient)]
        bounds = (store.shard_starts[n] + nodes[n][0][np.cumsum([0, *sizes])]).tolist()
        owners += map(range, bounds, bounds[1:])
    found = search(np.vstack([*features.values()]), owners, settings.similar_neighbours)

    searched, stop = {}, 0
    for n, images in block.items():
        start, stop, first = stop, stop + len(features[n]), int(store.shard_starts[n])
        tables = [table.shifted(first) for table in own_neighbours(images, *nodes[n], features[n], settings)]
        tables.append(Neighbours("similar", found.source[start:stop], found.cosine[start:stop]))
        part = put(store.root, "neighbours", ".npz", partial(parts.write_neighbours, tables=tables))
        searched[n] = receipts.write(f"neighbours-{n}", Step(part=part)), degrees(tables)
    return searched


@ray.remote
def _stored_degrees(store: Store, shard: int, step: Step) -> Searched:
    path = store.verified(step.part)
    return {shard: (step, parts.read_edges(path).degrees if step.edges else degrees(parts.read_neighbours(path)))}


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
