"""The same work on 1, 2 and 3 real ranks of Ray Train, and on stores sharded in different ways."""

import sys
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import ray
import torch
from graphs import SAMPLED
from synthetic_store import write_store

from mgscale import api, limits
from mgscale.classes import CLASSES
from mgscale.graphstore.partition import store_partition
from mgscale.graphstore.sampler import fanout_table
from mgscale.models.networks import MMGCN, make_network
from mgscale.ranks import gather
from mgscale.train.feeds import Task, open_feed
from mgscale.train.launch import launch
from mgscale.train.losses import CrossEntropy, Detection
from mgscale.train.roles import assign_roles
from mgscale.train.step import backward, replicated
from mgscale.train.worker import pretrain_rank

EDGES = {"edges": ["grid", "view", "similar"]}
RECIPES = {
    "residual": api.Settings(train={"batch_patients": 2}, pretrain={"epochs": 1}),
    "mmgcn": api.Settings(train={"network": "mmgcn", "batch_patients": 4}, graph={"edges": ["grid", "view"]}),
    "sampled": api.Settings(train=SAMPLED | {"batch_tiles": 30}, graph=EDGES, pretrain={"epochs": 1}),
}


def tasks_on(root):
    tasks = {}
    for name, settings in RECIPES.items():
        store = api.graph(root, settings)
        graph = store.latest_graph()
        roles = assign_roles(store, graph.split, settings)
        # Only the first patients keep their labels, so the last rank has no labelled tile.
        roles = replace(roles, patients=roles.patients | {"train": roles.patients["train"][:4]})
        tasks[name] = Task(store, graph, graph.split, roles, settings)
    return tasks


def observe(tasks, device, state, checkpoint):
    seen = {}
    for name, task in tasks.items():
        feed = open_feed(task, device, labelled=True)
        torch.manual_seed(0)
        network = make_network(task.settings, 32, CLASSES)
        batches, weights, held_out = feed.labelled(network)
        objective = (
            CrossEntropy(network, weights) if isinstance(network, MMGCN) else Detection.for_counts(network, feed.counts)
        )
        (batch,) = batches(range(5, 6))
        loss = backward(replicated(objective), batch, 11)
        network.eval()
        seen[name] = {
            "loss": loss.item(),
            "gradient": torch.cat([p.grad.ravel() for p in objective.parameters() if p.requires_grad]),
            "labels": gather(len(batch.label)),
            "validation": np.concatenate([p[label > 0] for own in gather(list(held_out())) for p, label in own]),
        }
    for name in ("residual", "sampled"):
        short = tasks[name].settings.train.model_copy(update={"steps_per_epoch": 3})
        task = replace(tasks[name], settings=tasks[name].settings.model_copy(update={"train": short}))
        seen[name]["pretrained"] = gather(pretrain_rank(task, device, None, lambda state: None))

    partition = store_partition(tasks["sampled"].store, tasks["sampled"].graph)
    seeds = np.arange(0, 900, 37) if partition.exchange.rank == 0 else np.empty(0, int)
    samples = [
        partition.sampler(fanout_table([3, {"similar": 2}, 1]), weighted)(seeds, 5) for weighted in (False, True)
    ]
    seen["samples"] = [
        vars(sample) | {"x": partition.fetch(partition.features, sample.global_id)} for sample in samples
    ]
    seen["in memory"], seen["paged"] = (read(tasks["sampled"], device, memory) for memory in (10**9, 40_000))
    seen["nodes"] = gather(len(partition.features))
    return seen


def read(task, device, memory):
    """Some steps' features and a pass over every node, with `memory` bytes."""
    torch.manual_seed(0)
    with mock.patch.object(limits, "memory_bytes", return_value=memory):
        feed = open_feed(task, device, labelled=True)
    batches, _, held_out = feed.labelled(make_network(task.settings, 32, CLASSES).eval())
    assert batches.partition.paged == (memory < 10**9)
    return gather([[batch.features.numpy() for batch in batches(range(3))], list(held_out())])


@pytest.fixture(scope="module")
def alone(private_ray, tmp_path_factory):
    store = write_store(tmp_path_factory.mktemp("alone"), patients=14, shards=1, tiles=40, width=32)
    return observe(tasks_on(store.root), torch.device("cpu"), None, None)


@pytest.fixture(
    scope="module", params=[(2, 2), pytest.param((3, 7), marks=pytest.mark.slow)], ids=["2 ranks", "3 ranks"]
)
def together(request, private_ray, tmp_path_factory):
    (world, shards), folder = request.param, tmp_path_factory.mktemp("together")
    store = write_store(folder / "store", patients=14, shards=shards, tiles=40, width=32)
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    return launch("Test", partial(observe, tasks_on(store.root)), folder / "checkpoints", 1, world)


@pytest.mark.parametrize("recipe", RECIPES)
def test_ranks_give_the_gradients_and_the_validation_of_one(alone, together, recipe):
    one, many = alone[recipe], together[recipe]
    assert sum(many["labels"]) == one["labels"][0]
    assert many["loss"] == pytest.approx(one["loss"], rel=1e-5)
    assert one["gradient"].norm() > 0
    assert (many["gradient"] - one["gradient"]).norm() <= 1e-5 * one["gradient"].norm()
    np.testing.assert_allclose(many["validation"], one["validation"], atol=1e-5)


def test_a_rank_without_labelled_tiles_takes_part(together):
    assert together["sampled"]["labels"][-1] == 0


def test_the_sample_depends_on_neither_ranks_nor_shards(alone, together):
    np.testing.assert_equal(together["samples"], alone["samples"])


def test_ranks_read_from_the_disk_what_they_read_from_memory(together):
    np.testing.assert_equal(together["paged"], together["in memory"])


def test_each_rank_holds_only_its_own_nodes(alone, together):
    assert sum(together["nodes"]) == alone["nodes"][0]
    assert max(together["nodes"]) < 0.6 * alone["nodes"][0]


@pytest.mark.parametrize("recipe", ["residual", "sampled"])
def test_pretraining_leaves_all_ranks_with_the_same_weights(together, recipe):
    first, *others = together[recipe]["pretrained"]
    for other in others:
        torch.testing.assert_close(other, first, atol=0, rtol=0)
