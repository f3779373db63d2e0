"""Neighbour sampling. A node's draw follows from the batch's draw and the node's key, wherever it is held."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numba import int64, njit, uint64
from numba.extending import register_jitable

from mgscale.graphstore.edges import KINDS, Edges
from mgscale.graphstore.intrinsics import will_read
from mgscale.graphstore.paging import runs

ALL = -1
MOST_NEIGHBOURS = 64  # of one kind for one node: those drawn are marked in one machine word
Fanouts = Sequence[int | Mapping[Any, int]]  # for each hop
Ask = Callable[[np.ndarray, Callable[[np.ndarray], np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class Adjacency:
    """The incoming edges of the nodes from global id `first` on, laid out so that a draw reads few cache lines."""

    COLUMNS: ClassVar = 2 + len(KINDS)

    first: int
    nodes: np.ndarray  # int64 [nodes, 2 + kinds]: the node's key, where each kind's links start, and where they end
    links: np.ndarray  # int32 [edges, 2]: the source's global id, and the bits of the float32 weight

    @staticmethod
    def pack(
        edges: Edges, key: np.ndarray, first_source: int = 0, first_link: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """`nodes` and `links` for a run of nodes whose links will lie from `first_link` on."""
        counts = np.bincount(edges.target * len(KINDS) + edges.kind, minlength=len(key) * len(KINDS))
        pointers = first_link + np.cumulative_sum(counts, include_initial=True)
        nodes = np.column_stack([key, pointers[:-1].reshape(-1, len(KINDS)), pointers[len(KINDS) :: len(KINDS)]])
        return nodes, np.column_stack([edges.source + np.int32(first_source), edges.weight.view(np.int32)])

    def most_neighbours(self) -> np.ndarray:
        kinds, pointers = range(len(KINDS)), runs(self.nodes[:, 1:])
        return np.max([[(run[:, k + 1] - run[:, k]).max(initial=0) for k in kinds] for run in pointers], axis=0)


@dataclass(frozen=True)
class Sample:
    """A subgraph in CSR form. Seeds come first, then each hop's new nodes; the last hop's have no row."""

    global_id: np.ndarray  # int32 [nodes]
    within: list[int]  # how many nodes lie within 0, 1, 2... hops of the seeds
    indptr: np.ndarray  # int32 [within[-2] + 1]
    source: np.ndarray  # int32 [edges]: positions in `global_id`
    weight: np.ndarray  # float32 [edges]: Eq. 5 on the full graph, scaled up for the neighbours not drawn
    kind: np.ndarray  # uint8 [edges]


def fanout_table(hops: Fanouts) -> np.ndarray:
    """[hops, kinds], from a number for every kind or for each by name. A node always draws its self-loop."""
    by_name = [hop if isinstance(hop, Mapping) else dict.fromkeys(KINDS[1:], hop) for hop in hops]
    if unknown := {name for hop in by_name for name in hop} - set(KINDS):
        raise ValueError(f"There is no kind of edge called {', '.join(sorted(unknown))}.")
    return np.array([[hop.get(kind, kind == "loop") for kind in KINDS] for hop in by_name], np.int64)


class Sampler:
    """Draws without replacement, uniformly or by weight. Threads may share it.

    `ask(ids, answer)` has each node's owner compute `answer`; by default every node is in `adjacency`.
    `most` is then the largest number of neighbours of each kind on any rank.
    """

    def __init__(
        self,
        adjacency: Adjacency,
        total_nodes: int,
        fanouts: np.ndarray,
        weighted: bool = False,
        ask: Ask | None = None,
        most: np.ndarray | None = None,
    ) -> None:
        most = adjacency.most_neighbours() if most is None else most
        if most.max() > MOST_NEIGHBOURS:
            raise ValueError(f"A node has {most.max()} neighbours of one kind, and the limit is {MOST_NEIGHBOURS}.")
        self._adjacency, self._total, self._weighted, self._ask = adjacency, total_nodes, weighted, ask
        self._fanouts = np.where(fanouts < 0, most, np.minimum(fanouts, most))
        self._widths = self._fanouts.sum(axis=1).tolist()
        self._thread = threading.local()

    def __call__(self, seeds: np.ndarray, draw: int) -> Sample:
        """`seeds` are distinct global ids."""
        if not hasattr(self._thread, "position"):
            self._thread.position = np.zeros(self._total + 1, np.int32)
        nodes, edges = self._room(len(seeds))
        global_id, indptr = np.empty(nodes + 1, np.int32), np.empty(nodes + 1, np.int32)
        source, weight, kind = np.empty(edges, np.int32), np.empty(edges, np.int32), np.empty(edges, np.uint8)
        graph, own = self._adjacency, (self._thread.position, global_id, indptr, source, weight, kind)
        recipe = graph.nodes, graph.links, graph.first, draw, self._weighted
        if self._ask is None:
            within = _walk_alone(seeds.astype(np.int64, copy=False), self._fanouts, recipe, own)
        else:
            within = _walk(seeds, self._fanouts, recipe, own, self._draw_by_owners)
        edges = indptr[within[-2]]
        links = source[:edges], weight[:edges].view(np.float32), kind[:edges]
        return Sample(global_id[: within[-1]], within, indptr[: within[-2] + 1], *links)

    def _draw_by_owners(self, ids: np.ndarray, fanout: np.ndarray, recipe: tuple) -> np.ndarray:
        assert self._ask
        return self._ask(ids, lambda own: _draw(own, fanout, recipe))

    def _room(self, seeds: int) -> tuple[int, int]:
        """Upper bounds on a sample's nodes and edges. Pages of memory that stay unused cost nothing."""
        frontier, nodes, edges = seeds, seeds, 1
        for width in self._widths:
            edges += frontier * width
            frontier = min(frontier * width, self._total)
            nodes += frontier
        return min(nodes, max(seeds, self._total)), edges


@register_jitable(inline="always")
def _walk(seeds: np.ndarray, fanouts: np.ndarray, recipe: tuple, own: tuple, draw: Callable) -> list[int]:
    """Fill the arrays `own` hop by hop, and return `Sample.within`. Across ranks this runs as plain Python."""
    position, global_id, indptr = own[:3]
    _place_seeds(seeds, position, global_id)
    indptr[0], first, within = 0, 0, [len(seeds)]
    for fanout in fanouts:
        reached = _attach(draw(global_id[first : within[-1]], fanout, recipe), fanout, first, own)
        first = within[-1]
        within.append(reached)
    _forget(position, global_id[: within[-1]])
    return within


@njit(cache=True, nogil=True)
def _walk_alone(seeds: np.ndarray, fanouts: np.ndarray, recipe: tuple, own: tuple) -> list[int]:
    return _walk(seeds, fanouts, recipe, own, _draw)


@njit(cache=True, nogil=True)
def _draw(ids: np.ndarray, fanout: np.ndarray, recipe: tuple) -> np.ndarray:
    """[ids, sum of fanout, 2]: the links drawn, each kind in its own columns, with source -1 in those left over."""
    nodes, links, first, draw, weighted = recipe
    drawn = np.empty((len(ids), fanout.sum(), 2), np.int32)
    flat = drawn.reshape(-1, 2)
    weights, drawn_weights = links.view(np.float32), flat.view(np.float32)
    out = uint64(0)
    for i in range(len(ids)):
        if i + 16 < len(ids):
            will_read(nodes, ids[i + 16] - first)
            ahead = nodes[uint64(ids[i + 8] - first)]
            will_read(links, ahead[1])
            will_read(links, ahead[1] + 8)
            will_read(links, ahead[-1] - 1)
        node = uint64(ids[i] - first)
        state = _mix(uint64(nodes[node, 0]) ^ _mix(uint64(draw)))
        for kind in range(len(fanout)):
            wanted = uint64(fanout[kind])
            if wanted == 0:
                continue
            start = uint64(nodes[node, kind + 1])
            degree = uint64(nodes[node, kind + 2]) - start
            taken = uint64(0)
            if degree <= wanted:
                for slot in range(degree):
                    flat[out + slot, 0], flat[out + slot, 1] = links[start + slot, 0], links[start + slot, 1]
                for slot in range(degree, wanted):
                    flat[out + slot, 0] = -1
            elif weighted:
                total = weights[start : start + degree, 1].sum()
                for slot in range(wanted):
                    state = _advance(state)
                    pick = _pick_by_weight(weights[start : start + degree, 1], taken, state)
                    flat[out + slot, 0] = -1 if pick < 0 else links[start + uint64(pick), 0]
                    drawn_weights[out + slot, 1] = total / wanted
                    taken |= uint64(pick >= 0) << uint64(max(pick, 0))
            else:
                scale = np.float32(degree) / np.float32(wanted)
                for slot in range(wanted):  # Floyd's algorithm
                    state, last = _advance(state), degree - wanted + slot
                    choice = ((state >> uint64(32)) * (last + uint64(1))) >> uint64(32)
                    choice ^= (choice ^ last) * ((taken >> choice) & uint64(1))
                    taken |= uint64(1) << choice
                    flat[out + slot, 0] = links[start + choice, 0]
                    drawn_weights[out + slot, 1] = weights[start + choice, 1] * scale
            out += wanted
    return drawn


@njit(cache=True, nogil=True)
def _attach(drawn: np.ndarray, fanout: np.ndarray, first_row: int, own: tuple) -> int:
    """Append a hop's links as rows, and return the number of nodes reached so far.

    `position` holds each reached node's place in `global_id`, plus 1. No branch depends on the
    data, since the processor would guess about half of them wrong.
    """
    position, global_id, indptr, source, weight, kind = own
    kinds = np.repeat(np.arange(len(fanout)), fanout)
    begin = edges = uint64(indptr[first_row])
    for row in range(len(drawn)):
        for slot in range(len(kinds)):
            source[edges], weight[edges], kind[edges] = drawn[row, slot, 0], drawn[row, slot, 1], kinds[slot]
            edges += uint64(drawn[row, slot, 0] >= 0)
        indptr[first_row + row + 1] = edges
    reached = uint64(first_row + len(drawn))
    for edge in range(begin, edges):
        will_read(position, source[min(edge + uint64(48), edges - uint64(1))])
        node = uint64(source[edge])
        place = uint64(position[node])
        new = uint64(place == 0)
        global_id[reached] = node
        reached += new
        place += new * reached
        position[node], source[edge] = place, place - uint64(1)
    return int64(reached)


@njit(cache=True, nogil=True)
def _place_seeds(seeds: np.ndarray, position: np.ndarray, global_id: np.ndarray) -> None:
    for place, node in enumerate(seeds):
        if not 0 <= node < len(position) - 1 or position[node]:
            _forget(position, global_id[:place])
            raise ValueError("Seeds must be distinct nodes of the graph.")
        position[node], global_id[place] = place + 1, node


@njit(cache=True, nogil=True)
def _forget(position: np.ndarray, nodes: np.ndarray) -> None:
    for node in nodes:
        position[uint64(node)] = 0


@njit(inline="always")
def _pick_by_weight(weights: np.ndarray, taken: int, state: int) -> int:
    """One of the links not yet taken, or -1 if they all weigh nothing."""
    left = 0.0
    for link in range(len(weights)):
        left += 0 if (taken >> uint64(link)) & uint64(1) else weights[link]
    left *= (state >> uint64(11)) / 2.0**53
    pick = -1
    for link in range(len(weights)):
        if left >= 0 and weights[link] > 0 and not (taken >> uint64(link)) & uint64(1):
            pick, left = link, left - weights[link]
    return pick


@njit(inline="always")
def _mix(x: int) -> int:
    """SplitMix64's finaliser."""
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return x ^ (x >> uint64(31))


@njit(inline="always")
def _advance(state: int) -> int:
    """Knuth's 64-bit linear congruential generator. Only its high bits are used."""
    return state * uint64(6364136223846793005) + uint64(1442695040888963407)
