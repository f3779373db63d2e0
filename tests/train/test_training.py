"""Whole training jobs on one rank, in this process."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from graphs import SAMPLED
from synthetic_store import write_store

from mgscale import api, limits, stopping
from mgscale.classes import CLASSES
from mgscale.graphstore.partition import store_partition
from mgscale.models.networks import make_network
from mgscale.train.feeds import SampledFeed, Task
from mgscale.train.roles import ROLES, assign_roles
from mgscale.train.worker import pretrain_rank, train_rank

CPU = torch.device("cpu")
SHORT = {"epochs": 3, "steps_per_epoch": 8, "batch_tiles": 48}
PAPER = {"graph": {"edges": ["grid", "view", "similar"]}, "pretrain": {"epochs": 3}, "train": SAMPLED | SHORT}
DEFAULT = {"pretrain": {"epochs": 2}, "train": SHORT}


def task_on(root, **options):
    settings = api.load_settings(**options)
    store = api.graph(root, settings)
    graph = store.latest_graph()
    return Task(store, graph, graph.split, assign_roles(store, graph.split, settings), settings)


def trained(task, state=None):
    """The weights, and the states of pretraining and of training after each epoch."""
    before, states = [], []
    pretrained = pretrain_rank(task, CPU, None, lambda state: before.append(copy.deepcopy(state)))
    network, _, _ = train_rank(task, pretrained, CPU, state, lambda state: states.append(copy.deepcopy(state)))
    return network.state_dict(), before, states


@pytest.fixture(scope="module", params=[DEFAULT, PAPER], ids=["residual", "paper"])
def job(request, private_ray, tmp_path_factory):
    store = write_store(tmp_path_factory.mktemp("job"), patients=14, shards=4, tiles=40, width=32)
    task = task_on(store.root, **request.param)
    return request.param, task, *trained(task)


def test_both_stages_learn(job):
    *_, before, states = job
    for history in (before[-1]["history"], states[-1]["history"]):
        assert history[-1]["loss"] < history[0]["loss"]
    assert states[-1]["history"][-1]["validation_score"] > 0.3  # lesions are 0.2 of the tiles


def test_other_test_patients_change_no_weight(job, tmp_path):
    options, task, weights, *_ = job
    others = {int(patient): 1 for patient, name in task.split.items() if name == "test"}
    changed = task_on(write_store(tmp_path, patients=14, shards=4, tiles=40, width=32, seeds=others).root, **options)
    assert changed.split == task.split
    assert changed.store.shard_starts[-1] != task.store.shard_starts[-1]
    torch.testing.assert_close(trained(changed)[0], weights, atol=0, rtol=0)


def test_a_resumed_job_ends_as_an_undisturbed_one(job):
    _, task, weights, _, states = job
    resumed, _, later = trained(task, copy.deepcopy(states[0]))
    assert len(later) == len(states) - 1
    torch.testing.assert_close(resumed, weights, atol=0, rtol=0)


def test_a_job_stopped_inside_an_epoch_resumes_at_that_step(job, monkeypatch):
    _, task, weights, _, states = job
    pretrained, saved = pretrain_rank(task, CPU, None, lambda state: None), []
    answers = iter([False, False, False, True])  # it asks every four steps
    with monkeypatch.context() as patch:
        patch.setattr(stopping.requested, "is_set", lambda: next(answers))
        with pytest.raises(stopping.Stopped):
            train_rank(task, pretrained, CPU, None, lambda state: saved.append(copy.deepcopy(state)))
    assert (len(saved[-1]["history"]), len(saved[-1]["losses"])) == (1, 4)
    network, _, history = train_rank(task, pretrained, CPU, saved[-1], lambda state: None)
    torch.testing.assert_close(network.state_dict(), weights, atol=0, rtol=0)
    assert [epoch["loss"] for epoch in history] == [epoch["loss"] for epoch in states[-1]["history"]]


def test_another_seed_gives_other_weights(job):
    _, task, weights, *_ = job
    other = trained(replace(task, settings=task.settings.model_copy(update={"seed": 1})))[0]
    assert not torch.equal(other["head.weight"], weights["head.weight"])


def test_training_stops_without_gain_and_keeps_the_best_epoch(private_ray, tmp_path):
    store = write_store(tmp_path, patients=14, shards=2, tiles=40, width=32)
    task, states = (
        task_on(store.root, train={"epochs": 200, "patience": 2, "steps_per_epoch": 4, "schedule": "constant"}),
        [],
    )
    network, _, history = train_rank(task, None, CPU, None, lambda state: states.append(copy.deepcopy(state)))
    scores = [epoch["validation_score"] for epoch in history]
    assert len(scores) < 200
    best = max(range(len(scores)), key=lambda epoch: (scores[epoch], epoch))
    assert torch.equal(network.head.weight, states[best]["objective"]["network.head.weight"])


def test_seeds_are_balanced_and_come_from_training_labels(multigraph):
    settings, graph = api.Settings(**PAPER), multigraph.latest_graph()
    task = Task(multigraph, graph, graph.split, assign_roles(multigraph, graph.split, settings), settings)
    batches = SampledFeed(task, CPU).labelled(make_network(settings, 32, CLASSES))[0]
    partition = store_partition(multigraph, graph)
    training = partition.key[multigraph.among(task.training_patients, partition.ids)]
    for batch in batches(range(3)):
        assert batch.label.unique(return_counts=True)[1].tolist() == [16, 16, 16]
        assert np.isin(batch.key[: len(batch.label)], training).all()
    on_demand, batches.resident = batches.batch(0).features, torch.tensor(batches.partition.features)
    assert torch.equal(batches.batch(0).features, on_demand)


def test_batches_from_the_disk_are_those_from_memory(multigraph, monkeypatch):
    few = SAMPLED | {"batch_tiles": 3, "fanouts": [{"grid": 1}]}  # so that several steps share a pass
    settings, graph = api.Settings(**PAPER | {"pretrain": {}, "train": few}), multigraph.latest_graph()
    task = Task(multigraph, graph, graph.split, assign_roles(multigraph, graph.split, settings), settings)
    network, seen = make_network(settings, 32, CLASSES), []
    for memory in (160_000, 10**9):
        monkeypatch.setattr(limits, "memory_bytes", lambda memory=memory: memory)
        batches = SampledFeed(task, CPU).labelled(network)[0]
        assert batches.partition.paged == (not seen)
        seen.append([(batch.features, batch.key, batch.label) for batch in batches(range(2, 9))])
    torch.testing.assert_close(*seen, atol=0, rtol=0)


def test_a_tile_split_keeps_the_share_of_each_class(multigraph):
    graph = multigraph.latest_graph()
    roles = assign_roles(multigraph, graph.split, api.Settings(split={"by": "tile", "label_fraction": 0.4}))
    partition = store_partition(multigraph, graph)
    seen = np.stack([roles.labels(role, multigraph, partition) for role in ROLES])
    assert ((seen > 0).sum(axis=0) == 1).all()
    for value, count in zip(*np.unique(partition.label, return_counts=True), strict=True):
        np.testing.assert_allclose((seen == value).sum(axis=1), np.array([0.4, 0.3, 0.3]) * count, atol=1)


def test_label_fractions_keep_nested_shares_of_the_training_patients(multigraph):
    split = multigraph.latest_graph().split
    few, half, everyone = (
        assign_roles(multigraph, split, api.Settings(split={"label_fraction": share})).patients
        for share in (0.2, 0.5, 1)
    )
    assert [len(roles["train"]) for roles in (few, half, everyone)] == [2, 5, 10]
    assert set(few["train"]) < set(half["train"])
    assert few["val"] == everyone["val"]
