from collections import Counter
from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pytest
from graphs import edge_list
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from mgscale.graphstore.edges import KINDS, Edges
from mgscale.graphstore.partition import store_partition
from mgscale.graphstore.sampler import ALL, Adjacency, Sampler, fanout_table
from mgscale.prefetch import prefetch

WEIGHTS = np.array([0.4, 0.25, 0.2, 0.1, 0.05, 0], np.float32)


@pytest.fixture(scope="module")
def partition(multigraph):
    return store_partition(multigraph, multigraph.latest_graph())


def triples(sample):
    target = np.repeat(sample.global_id[: len(sample.indptr) - 1], np.diff(sample.indptr))
    return list(zip(sample.global_id[sample.source], target, np.array(KINDS)[sample.kind], strict=True))


def stars(count, weighted):
    """Each of `count` nodes receives from the same six, which follow them."""
    indptr = np.minimum(np.arange(count + 7), count) * 6
    source, weight = np.tile(np.arange(6, dtype=np.int32) + count, count), np.tile(WEIGHTS, count)
    edges = Edges(indptr, source, np.ones(len(source), np.uint8), weight, weight)
    return Sampler(Adjacency(0, *Adjacency.pack(edges, np.arange(count + 6))), count + 6, fanout_table([2]), weighted)


def test_unlimited_fanout_gives_networkxs_neighbourhoods(multigraph, partition):
    edges, seeds = edge_list(multigraph), [5, 700, 33]
    whole = nx.DiGraph(zip(edges["target"], edges["source"], strict=True))
    sample = partition.sampler(fanout_table([ALL, ALL]))(np.array(seeds), 0)
    assert sample.global_id[:3].tolist() == seeds
    hops = np.split(sample.global_id, sample.within[:-1])
    assert [sorted(hop) for hop in hops] == [sorted(layer) for layer in nx.bfs_layers(whole, seeds)][:3]
    kept = np.isin(edges["target"], sample.global_id[: sample.within[1]])
    expected = zip(*(edges[name][kept] for name in ("source", "target", "kind")), strict=True)
    assert dict(zip(triples(sample), sample.weight, strict=True)) == dict(
        zip(expected, edges["weight"][kept], strict=True)
    )


@given(
    st.lists(st.fixed_dictionaries(dict.fromkeys(KINDS[1:], st.integers(0, 5))), min_size=1, max_size=3),
    st.sets(st.integers(0, 900), max_size=20),
    st.integers(0, 2**62),
)
def test_each_hop_draws_its_fanout_of_each_kind_without_replacement(multigraph, partition, fanouts, seeds, draw):
    edges = edge_list(multigraph)
    degree = Counter(zip(edges["target"], edges["kind"], strict=True))
    sample = partition.sampler(fanout_table(fanouts))(np.array(sorted(seeds), int), draw)
    drawn = triples(sample)
    assert len(set(drawn)) == len(drawn)
    assert len(set(sample.global_id)) == len(sample.global_id)
    assert set(drawn) <= set(zip(edges["source"], edges["target"], edges["kind"], strict=True))
    counts = Counter((target, kind) for _, target, kind in drawn)
    for fanout, nodes in zip(fanouts, np.split(sample.global_id, sample.within), strict=False):
        assert all(counts[n, kind] == min(degree[n, kind], fanout.get(kind, 1)) for n in nodes for kind in KINDS)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("over", ["nodes", "draws"])
def test_pairs_are_drawn_as_often_as_they_should_be(weighted, over):
    count, draws = (20_000, 1) if over == "nodes" else (1, 6_000)
    sampler = stars(count, weighted)
    samples = [sampler(np.arange(count), draw) for draw in range(draws)]
    seen = Counter(tuple(sorted(pair)) for s in samples for pair in (s.global_id[s.source] - count).reshape(-1, 2))
    p = WEIGHTS.astype(float) if weighted else np.full(6, 1 / 6)
    chance = {pair: sum(p[a] * p[b] / (1 - p[a]) for a, b in permutations(pair)) for pair in combinations(range(6), 2)}
    possible = [pair for pair in chance if chance[pair]]
    assert set(seen) == set(possible)
    expected = np.array([chance[pair] for pair in possible])
    assert chisquare([seen[pair] for pair in possible], expected / expected.sum() * count * draws).pvalue > 0.001
    total = np.concatenate([s.weight for s in samples]).sum() / (count * draws)
    assert total == pytest.approx(WEIGHTS.sum(), rel=0.02)


def test_threads_draw_what_one_thread_does(partition):
    sampler = partition.sampler(fanout_table([3, 3, 2]))

    def sample(draw):
        return triples(sampler(np.arange(draw, 900, 40), draw))

    assert list(prefetch(sample, range(30), threads=3)) == list(map(sample, range(30)))


@pytest.mark.parametrize("seeds", [[1, 2, 1], [3, -1], [3, 10**6]])
def test_bad_seeds_are_refused_and_leave_the_sampler_sound(partition, seeds):
    sampler = partition.sampler(fanout_table([2]))
    before = triples(sampler(np.array([1, 2, 3]), 0))
    with pytest.raises(ValueError, match="distinct nodes"):
        sampler(np.array(seeds), 0)
    assert triples(sampler(np.array([1, 2, 3]), 0)) == before
