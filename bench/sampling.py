"""Neighbour sampling beside pyg-lib and DGL GraphBolt, on the same graphs, seeds, fan-outs and cores."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import arguments, ask_peer, row, save
from sampling_cases import BATCH_SIZES, WIDTH, measure
from synthetic_store import breast_cells

from mgscale.graphstore.edges import KINDS, Edges, grid_adjacency
from mgscale.graphstore.paging import scratch, take_rows
from mgscale.graphstore.sampler import Adjacency, Sampler, fanout_table
from mgscale.graphstore.store import open_store

PEERS = {"pyg": "pyg-lib 0.4.0", "dgl": "DGL 2.1 GraphBolt"}
FANOUTS = {"grid": [5, 5, 5, 5], "grid and similar": [10, 5, 5]}
TARGETS = {("grid and similar", "sampling"): 2.5}
Graphs = dict[str, tuple[np.ndarray, np.ndarray]]  # indptr and source


def synthetic_graphs(nodes: int) -> Graphs:
    """Six random links a node stand for `similar` edges, which is the worst case for the caches."""
    rng = np.random.default_rng(0)
    cells = [breast_cells(rng, 250) for _ in range(nodes // 250)]
    grid = grid_adjacency(np.cumsum([0, *map(len, cells)]), np.concatenate(cells).astype(np.int64))
    tables = grid, np.hstack([grid, rng.integers(len(grid), size=(len(grid), 6), dtype=np.int32)])
    return {name: (np.cumsum([0, *(t >= 0).sum(axis=1)]), t[t >= 0]) for name, t in zip(FANOUTS, tables, strict=True)}


def stored_graphs(root: Path) -> Graphs:
    store = open_store(root)
    graph = next((g for g in store.contents.graphs.values() if g.settings.spanning), None)
    if graph is None:
        raise SystemExit(f"{root} has no similar edges. Run `mgscale graph {root} --preset paper`.")
    shards, graphs = [store.read_edges(shard, graph) for shard in range(len(graph.edges))], {}
    source, kind = np.concatenate([e.source for e in shards]), np.concatenate([e.kind for e in shards])
    target = np.concatenate([e.target + first for e, first in zip(shards, store.shard_starts, strict=False)])
    for name in FANOUTS:
        kept = np.isin(kind, [KINDS.index(word) for word in name.split(" and ")])
        graphs[name] = np.searchsorted(target[kept], np.arange(store.shard_starts[-1] + 1)), source[kept]
    return graphs


def ours(indptr: np.ndarray, source: np.ndarray, fanouts: list[int], features: np.ndarray) -> list[dict]:
    """The peers' graphs have one kind of edge and no self-loops, so ours has too."""
    nodes, weight = len(indptr) - 1, np.ones(len(source), np.float32)
    edges = Edges(indptr, source, np.ones(len(source), np.uint8), weight, weight)
    adjacency = Adjacency(0, *Adjacency.pack(edges, np.arange(nodes)))
    sampler = Sampler(adjacency, nodes, fanout_table([{"loop": 0, "grid": n} for n in fanouts]))

    def sample(seeds: np.ndarray, number: int) -> tuple:
        drawn = sampler(seeds, number)
        return drawn.global_id, len(drawn.source)

    return measure(sample, lambda ids: take_rows(features, ids), nodes)


def compare(title: str, graphs: Graphs) -> Iterator[dict]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.npz") for number in range(len(graphs))]
        for file, (name, (indptr, source)) in zip(files, graphs.items(), strict=True):
            np.savez(file, indptr=indptr, source=source, fanouts=FANOUTS[name])
        peers = {PEERS[peer]: ask_peer(peer, "sampling_cases.py", peer, *files) for peer in PEERS}
    features = scratch((len(indptr) - 1, WIDTH), np.float16)
    features[:] = 1
    os.sync()
    for number, (name, graph) in enumerate(graphs.items()):
        for place, own in enumerate(ours(*graph, FANOUTS[name], features)):
            theirs = {peer: results[number][place] for peer, results in peers.items()}
            for work, rate in own["rates"].items():
                rates = {peer: result["rates"][work] for peer, result in theirs.items()}
                best, case = max(rates, key=rates.get), f"{title}, {name}, {BATCH_SIZES[place]} seeds, {work}"
                sizes = {who: [r["nodes"], r["edges"]] for who, r in ({"ours": own} | theirs).items()}
                target = TARGETS.get((name, work), 5)
                yield row(case, rate, rates[best], best, "batches/s", target, peers=rates, nodes_and_edges=sizes)


def cases(store: Path | None, sizes: list[int]) -> Iterator[dict]:
    if store:
        yield from compare("real store", stored_graphs(store))
    for nodes in sizes:
        yield from compare(f"synthetic {nodes / 1e6:g}M nodes", synthetic_graphs(nodes))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--store", type=Path, help="a real store with similar edges; without it, synthetic graphs only")
    parser.add_argument("--nodes", type=int, nargs="*", default=[300_000, 3_000_000])
    options = parser.parse_args()
    save(cases(options.store, options.nodes), options.json)
