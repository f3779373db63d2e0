from dataclasses import asdict

import numpy as np

from mgscale.graphstore import paging


def test_a_shelf_moves_graphs_into_files_once_its_memory_is_full(multigraph, monkeypatch):
    monkeypatch.setattr(paging, "LARGEST_IN_MEMORY", 60_000)
    graphs, shelf = [multigraph.read_shard(n, multigraph.latest_graph()) for n in range(4)], paging.Shelf()
    kept = [shelf.keep(graph) for graph in graphs]
    np.testing.assert_equal(list(map(asdict, kept)), list(map(asdict, graphs)))
    assert [isinstance(graph.edges.source.base.base, np.memmap) for graph in kept[::3]] == [False, True]
