from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from commands import mgscale
from graphs import all_features, edge_list, node_images
from torch_geometric.nn import GCN

from mgscale.graphstore.edges import KINDS
from mgscale.graphstore.export import write_graphml
from mgscale.graphstore.pyg import PyGStore


def exported(store, folder):
    assert mgscale("export", store.root, "--format", "pyg", "--out", folder / "graph.pt").status == 0
    return torch.load(folder / "graph.pt", weights_only=False)


def test_a_pyg_model_gives_on_our_batches_what_it_gives_on_the_exported_graph(multigraph, tmp_path):
    data, store = exported(multigraph, tmp_path), PyGStore(multigraph.root)
    assert data.validate()
    np.testing.assert_array_equal(data.x, all_features(multigraph))
    model = GCN(store.num_features, 16, 2, 5, normalize=False).eval()
    whole, nodes = model(data.x, data.edge_index, data.edge_weight), store.labelled_nodes("val")
    assert nodes.tolist() == data.val_mask.nonzero()[:, 0].tolist()
    for batch in store.loader(nodes, [-1, -1], batch_size=64, shuffle=True):
        counts = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        seeds, output = batch.n_id[: batch.batch_size], model(batch.x, batch.edge_index, batch.edge_weight, **counts)
        torch.testing.assert_close(output[: batch.batch_size], whole[seeds])
        assert torch.equal(batch.y, data.y[batch.n_id])
    source, _, _ = store.graph_store.csc()
    assert torch.equal(source, data.edge_index[0])


def test_a_transform_sees_the_edge_types(multigraph):
    store = PyGStore(multigraph.root)
    loader = store.loader(torch.arange(9), [{"view": 2}], batch_size=9, transform=lambda batch: batch.edge_type)
    assert {KINDS[kind] for kind in next(iter(loader))} == {"loop", "view"}


def test_graphml_holds_every_edge_and_no_patient_id(multigraph, tmp_path):
    path, edges = tmp_path / "graph.graphml", edge_list(multigraph)
    assert mgscale("export", multigraph.root, "--format", "graphml", "--out", path).status == 0
    graph = nx.read_graphml(path, node_type=int, force_multigraph=True)
    written = {(a, b, fields["type"]): fields["weight"] for a, b, fields in graph.edges(data=True)}
    assert written == dict(
        zip(zip(edges["source"], edges["target"], edges["kind"], strict=True), edges["weight"], strict=True)
    )
    assert len(graph) == len(node_images(multigraph))
    assert sorted(key for _, _, key in graph.edges(keys=True)) == list(range(len(edges["source"])))
    assert [[fields["column"], fields["row"]] for _, fields in sorted(graph.nodes(data=True))] == (
        exported(multigraph, tmp_path).pos.tolist()
    )
    assert {fields["class"] for _, fields in graph.nodes(data=True)} == {"normal", "mass_benign", "mass_malignant"}
    assert ">000003<" not in path.read_text()
    assert mgscale("export", multigraph.root, "--format", "graphml", "--out", path).status == 2


def test_graphml_on_a_full_disk_is_an_os_error(multigraph):
    with pytest.raises(OSError, match="No space left"):
        write_graphml(multigraph, multigraph.latest_graph(), Path("/dev/full"))
