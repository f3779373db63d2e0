"""One rank's part of the multigraph, through which it reaches the rest."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from mgscale import limits
from mgscale.graphstore.exchange import Exchange
from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.paging import page_in, scratch, take_in_order, take_rows
from mgscale.graphstore.sampler import Adjacency, Sampler
from mgscale.ranks import gather, rank_and_world, share_of

if TYPE_CHECKING:
    from mgscale.graphstore.store import Graph, Store


@dataclass(frozen=True)
class Partition:
    """Whole patients' nodes, in the order of their global ids. Every rank must call each method in step."""

    adjacency: Adjacency
    features: np.ndarray  # float16 [nodes, width]
    label: np.ndarray
    offsets: np.ndarray
    image_starts: np.ndarray  # [images + 1]
    exchange: Exchange
    most_neighbours: np.ndarray  # of each kind, on any rank
    most_adjacency_bytes: int  # on any rank
    resident_bytes: int  # the size up to which a mapped array stays in memory, on every rank

    @property
    def key(self) -> np.ndarray:
        return self.adjacency.nodes[:, 0]

    @property
    def ids(self) -> range:
        return range(self.adjacency.first, self.adjacency.first + len(self.label))

    @property
    def row_bytes(self) -> int:
        return self.features.shape[1] * self.features.itemsize

    @property
    def most_nodes(self) -> int:
        """On any rank."""
        return int(np.diff(self.exchange.bounds).max())

    @property
    def paged(self) -> bool:
        """Whether much of it may lie on the disk at any time. All ranks agree."""
        return self.most_nodes * self.row_bytes + self.most_adjacency_bytes > 2 * self.resident_bytes

    def sampler(self, fanouts: np.ndarray, weighted: bool = False, in_order: bool = False) -> Sampler:
        """`in_order` is for one hop from consecutive seeds, for which the kernel reads ahead by itself."""
        total, direct = int(self.exchange.bounds[-1]), None if self.exchange.alone else self.exchange
        ask = self._ask_paged if self.paged and not in_order else direct
        return Sampler(self.adjacency, total, fanouts, weighted, ask, self.most_neighbours)

    def fetch(self, own_rows: np.ndarray, global_id: np.ndarray) -> np.ndarray:
        """Rows for any nodes, from an array that each rank has for its own nodes."""
        return self.exchange(global_id, lambda ids: take_rows(own_rows, ids, self.adjacency.first))

    def fetch_features(self, global_id: np.ndarray) -> np.ndarray:
        take = take_in_order if self.paged else take_rows
        return self.exchange(global_id, lambda ids: take(self.features, ids, self.adjacency.first))

    def _ask_paged(self, global_id: np.ndarray, answer: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        def paged_in(ids: np.ndarray) -> np.ndarray:
            page_in(self.adjacency.nodes, rows := np.sort(ids) - self.adjacency.first, rows + 1)
            nodes = take_rows(self.adjacency.nodes, rows)
            page_in(self.adjacency.links, nodes[:, 1], nodes[:, -1])
            return answer(ids)

        return self.exchange(global_id, paged_in)


def load_partition(
    runs: Iterable[TileGraph], count: int, edges: int, width: int, spanning: bool, alone: bool
) -> Partition:
    """This rank's `runs`, of `count` nodes and `edges` edges in all. With `spanning`, sources are global ids."""
    rank, from_all = (0, lambda value: [value]) if alone else (rank_and_world()[0], gather)
    image_sizes: list[int] = []
    bounds = np.cumulative_sum(from_all(count), include_initial=True)
    nodes, links = scratch((count, Adjacency.COLUMNS), np.int64), scratch((edges, 2), np.int32)
    features, offsets = scratch((count, width), np.float16), scratch((count, 4), np.float32)
    label = np.empty(count, np.uint8)
    node = link = 0
    for run in runs:
        own, own_links = slice(node, node + len(run.key)), slice(link, link + len(run.edges.source))
        nodes[own], links[own_links] = Adjacency.pack(run.edges, run.key, 0 if spanning else bounds[rank] + node, link)
        features[own], label[own], offsets[own] = run.features, run.label, run.offsets
        image_sizes += np.diff(run.image_starts).tolist()
        node, link = own.stop, own_links.stop
    adjacency = Adjacency(int(bounds[rank]), nodes, links)
    starts = np.cumulative_sum(np.array(image_sizes, np.int64), include_initial=True)
    most = np.max(from_all(adjacency.most_neighbours()), axis=0)
    largest, resident = max(from_all(nodes.nbytes + links.nbytes)), min(from_all(limits.memory_bytes())) // 4
    return Partition(adjacency, features, label, offsets, starts, Exchange(bounds, rank), most, largest, resident)


def store_partition(
    store: "Store", graph: "Graph", alone: bool = False, appended: Sequence[TileGraph] = ()
) -> Partition:
    """This rank's share of a store's shards, or all of them if `alone`. `appended` nodes take the next global ids."""
    own = share_of(store.contents.shards, *((0, 1) if alone else rank_and_world()))
    runs = chain((store.read_shard(index, graph) for index in range(own.start, own.stop)), appended)
    count = sum(shard.tiles for shard in store.contents.shards[own]) + sum(len(run.key) for run in appended)
    edges = sum(graph.edge_counts[own]) + sum(len(run.edges.source) for run in appended)
    return load_partition(runs, count, edges, store.contents.width, graph.settings.spanning, alone)
