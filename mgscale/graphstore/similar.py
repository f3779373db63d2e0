"""`similar` edges: each tile's nearest tiles among those of other patients who may send messages."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import faiss
import numpy as np

from mgscale import limits
from mgscale.graphstore.edges import Neighbours, pair_cosines, strongest
from mgscale.graphstore.paging import runs
from mgscale.graphstore.store import Part, Store
from mgscale.locations import Location

# Exact search costs the square of the tiles, and is the faster below this many.
MOST_EXACT = 10_000
_REDUCED_WIDTH = 128
_CANDIDATES = 24
_TRAINING_ROWS_A_LIST = 30
_CHUNK_ROWS = 20_000
_RECALL_QUERIES = 500
# Enough above 0.9 that the sample's error does not matter.
_WANTED_RECALL = 0.93

# Faiss would find one patient's lists without BLAS, at several times the cost.
faiss.cvar.distance_compute_blas_threshold = min(faiss.cvar.distance_compute_blas_threshold, 16 * _REDUCED_WIDTH)


@dataclass(frozen=True)
class Features:
    """A store's features by global id, read on demand."""

    shards: Sequence[np.ndarray]

    @classmethod
    def of(cls, store: Store) -> Self:
        limits.allow_open_files(len(store.contents.shards))  # each map holds one
        return cls([store.features(shard) for shard in range(len(store.contents.shards))])

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumulative_sum([len(shard) for shard in self.shards], include_initial=True)

    def by_shard(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each shard that holds some of `ids`, their places in `ids`, and their rows in it. -1 is in no shard."""
        # Sorting values is several times faster than finding their order.
        keys = ids.astype(np.int64) << 32
        keys |= np.arange(len(ids), dtype=np.uint32)
        keys.sort()
        bounds = np.searchsorted(keys, self.starts << 32)
        for shard in np.flatnonzero(np.diff(bounds)).tolist():
            own = keys[bounds[shard] : bounds[shard + 1]]
            yield self.shards[shard], own & 0xFFFF_FFFF, (own >> 32) - self.starts[shard]

    def unit_rows(self, ascending_ids: np.ndarray) -> np.ndarray:
        return _unit(np.concatenate([shard[rows] for shard, _, rows in self.by_shard(ascending_ids)]))


def build_index(features: Features, senders: np.ndarray) -> faiss.Index:
    """An index of the nodes `senders`, ascending. It finds candidates; their true cosines choose among them."""
    width = features.shards[0].shape[1]
    if len(senders) <= MOST_EXACT:
        return _fill(faiss.index_factory(width, "IDMap,Flat"), features, senders)
    lists, reduced = int(3 * np.sqrt(len(senders))), min(_REDUCED_WIDTH, width - width % 2)
    # Codes of residuals would be half as long for the same recall, but several times slower to scan.
    # The lists' centres have codes too: comparing each tile with all of them in full would come to dominate.
    index = faiss.index_factory(width, f"PCAR{reduced},IVF{lists}(PQ{reduced // 2}x4fs,RFlat),PQ{reduced}x4fs")
    reduction, inverted = index.chain.at(0), faiss.extract_index_ivf(index)
    centres = faiss.downcast_index(inverted.quantizer)
    inverted.cp.niter, inverted.cp.min_points_per_centroid = 6, 1
    faiss.downcast_index(centres.base_index).pq.cp.min_points_per_centroid = 1
    sample = senders[:: max(1, len(senders) // (_TRAINING_ROWS_A_LIST * lists))]
    reduction.train(features.unit_rows(sample[:: len(sample) // _CHUNK_ROWS + 1]))
    inverted.train(np.vstack([reduction.apply(features.unit_rows(ids)) for ids in runs(sample, _CHUNK_ROWS)]))
    # So many times more centres than wanted are compared in full.
    index.is_trained, centres.k_factor = True, 12
    _fill(index, features, senders)
    centres.k_factor = 3
    return index


def _fill(index: faiss.Index, features: Features, senders: np.ndarray) -> faiss.Index:
    for ids in runs(senders, _CHUNK_ROWS):
        index.add_with_ids(features.unit_rows(ids), ids)
    return index


def write_index(path: Path, index: faiss.Index) -> None:
    """Given the path itself, Faiss would turn a full disk into a RuntimeError, or miss it."""
    with path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))


def nearest(
    index: faiss.Index, features: Features, queries: np.ndarray, owners: Sequence[range], count: int
) -> Neighbours:
    """The `count` indexed nodes nearest to each query, but for its own patient's.

    `owners` has each patient's global ids. If there are several, `queries` are all their tiles in that order.
    The candidates' features are read in one ascending pass, so more queries at once mean fewer passes over the disk.
    """
    by_patient = np.split(queries, np.cumsum([len(own) for own in owners[:-1]], dtype=int))
    candidates = np.vstack([_candidates(index, *own, count) for own in zip(by_patient, owners, strict=True)])
    cosine = np.zeros(candidates.size, np.float32)
    for shard, places, rows in features.by_shard(candidates.ravel()):
        cosine[places] = pair_cosines(queries, places // candidates.shape[1], shard, rows)
    return strongest("similar", candidates, cosine.reshape(candidates.shape), count)


def _candidates(index: faiss.Index, queries: np.ndarray, own: range, count: int) -> np.ndarray:
    inside = faiss.IDSelectorRange(own.start, own.stop)
    outside = faiss.IDSelectorNot(inside)
    if inverted := faiss.try_extract_index_ivf(index):
        options, count = faiss.SearchParametersIVF(sel=outside, nprobe=inverted.nprobe), count + _CANDIDATES
    else:
        options = faiss.SearchParameters(sel=outside)
    return index.search(_unit(queries), count, params=options)[1].astype(np.int32)


Search = Callable[[np.ndarray, Sequence[range], int], Neighbours]
_opened: dict[Location, Search] = {}


def open_search(store: Store, index: Part) -> Search:
    """`nearest` in a store. The last one opened is kept, since each task of a worker asks for the same."""
    path = store.root / index.path
    if path not in _opened:
        _opened.clear()
        _opened[path] = partial(nearest, faiss.read_index(str(store.verified(index))), Features.of(store))
    return _opened[path]


def calibrate(
    index: faiss.Index, features: Features, senders: np.ndarray, patients: Sequence[range], count: int
) -> float:
    """Make the index search as widely as a sample of the `patients`' tiles needs. Returns its recall on another.

    Recall is the share of the true `count` nearest that `nearest` finds.
    """
    rng = np.random.default_rng(0)
    owners = [patients[i] for i in rng.integers(len(patients), size=2 * _RECALL_QUERIES)]
    queries = [next(features.by_shard(rng.integers(own.start, own.stop, 1))) for own in owners]
    rows = np.concatenate([shard[row] for shard, _, row in queries])
    least = _least_cosines(features, senders, rows, owners, count)

    def recall(first: int) -> float:
        sample = range(first, first + _RECALL_QUERIES)
        found = [nearest(index, features, rows[i, None], [owners[i]], count).cosine for i in sample]
        return float(np.mean(np.vstack(found) >= least[sample, None] - 1e-5))

    if inverted := faiss.try_extract_index_ivf(index):
        inverted.nprobe = 4
        while inverted.nprobe < max(64, inverted.nlist // 8) and recall(0) < _WANTED_RECALL:
            inverted.nprobe = inverted.nprobe * 4 // 3
    return recall(_RECALL_QUERIES)


def _least_cosines(
    features: Features, senders: np.ndarray, rows: np.ndarray, owners: Sequence[range], count: int
) -> np.ndarray:
    """By exact search, each row's cosine with the last of its `count` nearest."""
    best, bounds = np.full((len(rows), count), -np.inf, np.float32), [(own.start, own.stop) for own in owners]
    for ids in runs(senders, _CHUNK_ROWS):
        cosine = _unit(rows) @ features.unit_rows(ids).T
        for row, (start, stop) in enumerate(np.searchsorted(ids, bounds)):
            cosine[row, start:stop] = -np.inf
        gaining = cosine.max(axis=1) > best.min(axis=1)
        best[gaining] = np.partition(np.hstack([best[gaining], cosine[gaining]]), -count)[:, -count:]
    return best.min(axis=1)


def _unit(features: np.ndarray) -> np.ndarray:
    """On rows of length 1, the nearest by distance are the nearest by cosine."""
    rows = np.array(features, np.float32)
    faiss.normalize_L2(rows)
    return rows
