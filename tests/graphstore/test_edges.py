import networkx as nx
import numpy as np
import torch
from graphs import all_features, edge_list, node_images
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from mgscale.datasets.catalog import Image
from mgscale.graphstore.edges import KINDS, own_neighbours, to_edges
from mgscale.settings import GraphSettings

cell_sets = st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1).map(sorted)


def edges_of(images, cells, kinds, seed=0):
    starts = np.cumsum([0, *map(len, cells)])
    features = np.random.default_rng(seed).standard_normal((starts[-1], 12)).astype(np.float16)
    features[0] = 0
    tables = own_neighbours(images, starts, np.concatenate(cells), features, GraphSettings(edges=kinds))
    return to_edges(tables), features


@given(st.lists(cell_sets, min_size=1, max_size=3), st.integers(0, 99))
def test_grid_edges_are_the_kings_graph_with_clamped_cosines(cells, seed):
    edges, features = edges_of([Image("", str(i)) for i in range(len(cells))], cells, ["grid"], seed)
    kings = nx.strong_product(nx.path_graph(7), nx.path_graph(7))
    numbered = [nx.convert_node_labels_to_integers(kings.subgraph(own), ordering="sorted") for own in cells]
    firsts = np.cumsum([0, *map(len, cells)])
    expected = [
        (a + first, b + first) for g, first in zip(numbered, firsts, strict=False) for a, b in g.to_directed().edges
    ]
    grid = edges.kind == KINDS.index("grid")
    assert sorted(zip(edges.source[grid], edges.target[grid], strict=True)) == sorted(expected)
    cosine = cosine_similarity(features.astype(float)).clip(0)[edges.source, edges.target]
    np.testing.assert_allclose(edges.cosine, np.where(grid, cosine, 1), atol=1e-6)


def test_weights_are_pygs_gcn_norm_of_the_whole_multigraph(multigraph):
    edges = edge_list(multigraph)
    links = edges["kind"] != "loop"
    index, cosine = torch.tensor(np.stack([edges["source"], edges["target"]])), torch.tensor(edges["cosine"])
    _, expected = gcn_norm(index[:, links], cosine[links], len(node_images(multigraph)))
    np.testing.assert_allclose(np.concatenate([edges["weight"][links], edges["weight"][~links]]), expected, atol=1e-6)
    cosines = cosine_similarity(all_features(multigraph)).clip(0)
    np.testing.assert_allclose(edges["cosine"], cosines[edges["source"], edges["target"]], atol=1e-6)


def test_view_edges_join_other_views_of_one_breast_at_a_like_depth():
    line = [(0, column) for column in range(6)]
    breasts = [("p", "1", "L", "CC"), ("p", "1", "L", "MLO"), ("p", "1", "L", "CC"), ("p", "1", "R", "MLO")]
    breasts += [("p", "2", "L", "MLO"), ("q", "1", "L", "MLO"), ("", "", "L", "CC"), ("", "", "L", "MLO")]
    edges, _ = edges_of([Image("", str(i), *fields) for i, fields in enumerate(breasts)], [line] * 8, ["view"])
    view = edges.kind == KINDS.index("view")
    (source_image, source_column), (target_image, target_column) = (
        divmod(n[view], 6) for n in (edges.source, edges.target)
    )
    assert set(zip(source_image, target_image, strict=True)) == {(0, 1), (1, 0), (1, 2), (2, 1)}
    assert np.abs(source_column - target_column).max() == 1
    assert np.bincount(edges.target[view]).max() == 3
