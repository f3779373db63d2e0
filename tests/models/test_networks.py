from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from graphs import all_features, dense_adjacency

from mgscale.classes import CLASSES
from mgscale.graphstore.graph import disjoint_union
from mgscale.graphstore.partition import store_partition
from mgscale.graphstore.sampler import ALL, fanout_table
from mgscale.models.batch import KeyedDropout, to_batch
from mgscale.models.inference import prepare_inputs, read_partition
from mgscale.models.networks import MMGCN, SSLMG
from mgscale.models.products import SparseMatrix, linear
from mgscale.train.sampled import SampledBatches

CPU = torch.device("cpu")


def published(network, adjacency, features):
    """Eqs. 4, 6, 8 and 9 with dense matrices in float64."""

    def convolve(layer, h):
        return torch.tensor(adjacency) @ h @ layer.weight.double().T + layer.bias

    h = F.normalize(torch.tensor(features))
    if network.encoder:
        h = F.normalize(
            F.leaky_relu(convolve(network.encoder.layer, h), network.encoder.layer.activation.weight.item())
        )
    if network.standardiser:
        h = (h - network.standardiser.mean) * network.standardiser.scale
    for layer in network.layers:
        h = convolve(layer, h).relu()
    return network.head(h.float()).softmax(1).detach()


@pytest.mark.parametrize("pretrained", [False, True])
def test_sampled_layerwise_and_whole_graph_outputs_are_the_published_equations(multigraph, pretrained):
    torch.manual_seed(0)
    network = MMGCN(32, CLASSES, 0.5, SSLMG(32) if pretrained else None, standardise=pretrained).eval()
    if pretrained:
        network.standardiser.mean.uniform_(0, 0.02)
        network.standardiser.scale.uniform_(0.5, 2)
    network.head.weight.data *= 100
    expected = published(network, dense_adjacency(multigraph), all_features(multigraph))
    assert expected.std(0).max() > 0.02

    partition = prepare_inputs(store_partition(multigraph, multigraph.latest_graph()), network.encoder, CPU)
    np.testing.assert_allclose(read_partition(network, partition), expected, atol=1e-3)
    cramped = replace(store_partition(multigraph, multigraph.latest_graph()), resident_bytes=30_000)
    in_bands = read_partition(network, prepare_inputs(cramped, network.encoder, CPU))
    np.testing.assert_array_equal(in_bands, read_partition(network, partition))

    seeds = np.array([4, 90, 600])
    batches = SampledBatches(partition, partition.sampler(fanout_table([ALL] * 4)), lambda step: seeds, 0, CPU)
    torch.testing.assert_close(network(batches.batch(0)).log_probabilities.exp(), expected[seeds], atol=1e-3, rtol=0)

    whole = to_batch(whole_graph(multigraph), CPU)
    torch.testing.assert_close(network(whole).log_probabilities.exp(), expected, atol=1e-3, rtol=0)


def whole_graph(store):
    shards = [store.read_shard(index, store.latest_graph()) for index in range(len(store.contents.shards))]
    union = disjoint_union(shards, store.contents.width)
    return replace(union, edges=replace(union.edges, source=np.concatenate([shard.edges.source for shard in shards])))


def test_the_sparse_product_has_the_gradient_of_a_dense_one():
    matrix = SparseMatrix(np.array([0, 2, 3]), np.array([0, 3, 3], np.int32), np.array([1, 2, 5], np.float32), 4, CPU)
    x, outer = torch.rand(4, 3, requires_grad=True), torch.rand(2, 3)
    (matrix @ x).backward(outer)
    torch.testing.assert_close(x.grad, torch.tensor([[1.0, 0, 0, 2], [0, 0, 0, 5]]).T @ outer)


def test_the_dense_product_and_its_gradients_are_torchs():
    operands = [torch.randn(shape, requires_grad=True) for shape in [(900, 300), (200, 300), (200,)]]
    outer = torch.randn(900, 200)
    ours, plain = linear(*operands), F.linear(*operands)
    assert type(ours.grad_fn) is not type(plain.grad_fn)
    results = ([y, *torch.autograd.grad(y, operands, outer)] for y in (ours, plain))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


def test_dropout_follows_the_nodes_key_and_keeps_the_mean():
    dropout, key = KeyedDropout(64, 0.5), torch.arange(4000)
    dropped = dropout(torch.ones(4000, 64), key, 7)
    assert torch.equal(dropout(torch.ones(2, 64), key[[30, 9]], 7), dropped[[30, 9]])
    assert (dropout(torch.ones(4000, 64), key, 8) != dropped).float().mean() == pytest.approx(0.5, abs=0.02)
    assert dropped.mean() == pytest.approx(1, abs=0.02)


def test_a_class_without_examples_is_never_predicted(multigraph):
    network = MMGCN(32, ["normal", "mass_benign"], 0.5).eval()
    probabilities = network(to_batch(whole_graph(multigraph), CPU)).log_probabilities.exp()
    assert probabilities.any(0).tolist() == [True, False, True, False, False]
