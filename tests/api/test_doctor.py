import shutil

import pytest
from commands import damage, mgscale

from mgscale import api, cluster


def test_doctor_passes_this_machine(private_ray, weights):
    outcome = mgscale("doctor")
    assert outcome.status == 0, outcome.out
    names = [line.split()[1] for line in outcome.out.splitlines()]
    assert names == ["versions", "devices", "decoders", "scratch", "weights", "cluster"]


@pytest.mark.slow
def test_doctor_checks_each_node_of_a_cluster_that_it_joined(private_ray, monkeypatch):
    monkeypatch.setattr(cluster, "is_private", lambda: False)
    on_node = [(check.name.split()[1], check.ok) for check in api.doctor() if " " in check.name]
    assert on_node == [(name, True) for name in ("versions", "devices", "decoders", "scratch")]


def test_doctor_names_weights_that_cannot_be_read(private_ray, tmp_path):
    (tmp_path / "own.toml").write_text(f"[ingest]\nweights = '{tmp_path}/none.safetensors'\n")
    outcome = mgscale("doctor", "--config", tmp_path / "own.toml")
    assert (outcome.status, outcome.out.count("FAILED")) == (1, 1)
    assert "none.safetensors" in outcome.out


def test_doctor_finds_a_flipped_bit_in_a_runs_model(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    assert mgscale("doctor", run / "model").status == 0
    damage(run / "model" / "network.safetensors")
    outcome = mgscale("doctor", run)
    assert outcome.status == 1
    assert [line.split()[:2] for line in outcome.out.splitlines()] == [["FAILED", "model"], ["ok", "store"]]
    assert mgscale("doctor", tmp_path).status == 2
