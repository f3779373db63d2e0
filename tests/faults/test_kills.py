"""Processes that die or are stopped. One run meets fault after fault, since each start of Ray is slow."""

import json
import os
import shutil
import signal
from functools import partial

import pytest
import torch
from disturbing import Command, assert_same

from mgscale import cluster
from mgscale.errors import InputError, MgscaleError
from mgscale.graphstore.store import open_store
from mgscale.ingest.pipeline import stream
from mgscale.ranks import gather, rank_and_world
from mgscale.train.checkpoints import load_state
from mgscale.train.launch import launch

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ENCODER, TRAINER = "ray::MapWorker", "ray::RayTrainWorker"


def finished_shards(run):
    """Their features, as the receipts name them."""
    receipts = (json.loads(path.read_bytes()) for path in (run / "store" / "receipts").glob("ingest/*/[!.]*.json"))
    return {receipt["shard"]["features"]["path"] for receipt in receipts}


def checkpoint(run):
    """Its epochs, and its steps into the next."""
    state = load_state(run / "checkpoints" / "train", torch.device("cpu"))
    return len(state["history"]), len(state["losses"])


def has_checkpoint(run, epoch=1):
    return any(int(path.name.split("-")[1]) >= epoch for path in (run / "checkpoints" / "train").glob("epoch-*"))


def kept(shards, run):
    return shards <= {shard.features.path for shard in open_store(run / "store").contents.shards}


def test_a_run_outlives_an_encoder_and_a_training_worker(small_job, undisturbed, tmp_path):
    run = tmp_path / "run"
    with Command(*small_job, "--out", run, "--workers", 2) as command:
        shards = command.wait_until(lambda: finished_shards(run))
        command.processes(ENCODER)[0].kill()
        command.wait_until(lambda: has_checkpoint(run))
        command.processes(TRAINER)[-1].kill()
        assert command.finish() == 0, command.err
    assert "starts again from its last checkpoint" in command.err
    assert kept(shards, run)
    assert_same(run, undisturbed)


def test_a_driver_killed_in_each_stage_resumes(small_job, undisturbed, tmp_path):
    run, shards = tmp_path / "run", set()
    stages = {
        "ingest": lambda: finished_shards(run),
        "graph": lambda: any((run / "store" / "edges").glob("*")),
        "train": lambda: has_checkpoint(run),
        "evaluate": lambda: (run / "model").exists(),
    }
    for stage, reached in stages.items():
        with Command(*small_job, "--out", run) as command:
            command.wait_until(reached)
            command.process.kill()
            assert command.finish() == -signal.SIGKILL, stage
        shards |= finished_shards(run)
    assert not (run / "report.html").exists()
    with Command(*small_job, "--out", run) as command:
        assert command.finish() == 0, command.err
    assert kept(shards, run)
    assert_same(run, undisturbed)


def test_ctrl_c_ends_ingest_and_training_and_both_resume(small_job, undisturbed, tmp_path):
    run, shards = tmp_path / "run", set()
    for reached in (lambda: finished_shards(run), lambda: has_checkpoint(run)):
        with Command(*small_job, "--out", run) as command:
            command.wait_until(reached)
            os.killpg(command.process.pid, signal.SIGINT)  # as a terminal does
            assert command.finish() == 130, command.err
        shards |= finished_shards(run)
    with Command(*small_job, "--out", run) as command:
        assert command.finish() == 0, command.err
    assert kept(shards, run)
    assert_same(run, undisturbed)


def test_sigterm_saves_a_checkpoint_that_resumes_on_other_workers(small_job, undisturbed, tmp_path):
    run = tmp_path / "run"
    shutil.copytree(undisturbed / "store", tmp_path / "store")
    train = ["train", tmp_path / "store", *small_job[2:], "--out", run]
    with Command(*train, "--workers", 2) as command:
        command.wait_until(lambda: has_checkpoint(run))
        command.process.terminate()
        assert command.finish() == 143, command.err
    assert "Stopped by SIGTERM" in command.err
    assert "PC: @" not in command.err
    assert checkpoint(run) > (1, 0)
    for step in ([*train, "--workers", 1], ["evaluate", run]):
        with Command(*step) as command:
            assert command.finish() == 0, command.err
    (run / "store").symlink_to(tmp_path / "store")
    assert_same(run, undisturbed)


def test_an_encoder_that_always_dies_ends_in_a_message_and_frees_its_cores(private_ray, monkeypatch):
    dying = partial(partial, os._exit)
    with pytest.raises(MgscaleError) as failure, cluster.session():
        list(stream([1], int, dying, cluster.allocate(1, 1)))
    monkeypatch.setenv("MGSCALE_WAIT_MINUTES", "0.5")
    cluster.wait_for(cluster.allocate(1, 1))
    assert "Ray lost a worker" in str(failure.value)


def test_an_error_on_one_rank_does_not_leave_the_others_waiting(private_ray, tmp_path):
    def function(device, state, checkpoint):
        if rank_and_world()[0]:
            raise InputError("Only the second rank sees this.")
        gather(None)

    with pytest.raises(InputError, match="Only the second rank"):
        launch("Test", function, tmp_path, 1, 2)
