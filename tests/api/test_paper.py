"""The published method end to end, on the shared run's features."""

import json
import shutil

import numpy as np
import pytest
from commands import mgscale

from mgscale import api
from mgscale.graphstore.store import open_store
from mgscale.models.saved import load_model
from mgscale.predict.stored import score_stored

pytestmark = pytest.mark.slow

SHORT = {"ingest": {"mode": "breast"}, "pretrain": {"epochs": 1}, "train": {"epochs": 2, "steps_per_epoch": 10}}


@pytest.fixture(scope="module")
def store(finished_run, tmp_path_factory):
    return shutil.copytree(finished_run / "store", tmp_path_factory.mktemp("paper") / "store")


@pytest.fixture(scope="module")
def model(store):
    return api.train(store, store.parent / "run", api.Settings(preset="paper", **SHORT))


def test_a_model_with_similar_edges_asks_for_its_store_when_apart_from_its_run(
    model, collection, finished_run, tmp_path
):
    model, out = shutil.copytree(model, tmp_path / "model"), tmp_path / "out"
    outcome = mgscale("predict", model, collection, "--out", out)
    assert outcome.status == 2
    assert "--store" in outcome.err
    outcome = mgscale("predict", model, collection, "--out", out, "--store", finished_run / "store")
    assert outcome.status == 2
    assert "does not hold the edges" in outcome.err


@pytest.mark.parametrize("named", [True, False], ids=["store named", "store of the run"])
def test_new_images_get_the_scores_that_they_had_as_test_patients(model, store, tmp_path, named):
    opened = open_store(store)
    patient = next(p for p, name in opened.latest_graph().split.items() if name == "test")
    held_out = list(score_stored(load_model(model), opened, {patient}))
    fresh = api.predict(model, [result.image.path for result in held_out], tmp_path, store=store if named else None)
    for new, old in zip(fresh, held_out, strict=True):
        assert old.probabilities.std(axis=0).max() > 0.005
        np.testing.assert_allclose(new.probabilities, old.probabilities, atol=5e-4)


def test_a_tile_split_is_labelled_transductive_and_scores_only_hidden_tiles(store, tmp_path):
    (tmp_path / "short.toml").write_text("[train]\nepochs = 2\n")
    options = ["--split", "tile", "--label-fraction", 0.4, "--config", tmp_path / "short.toml"]
    assert mgscale("train", store, "--out", tmp_path / "run", *options).status == 0
    assert "transductive" in mgscale("evaluate", tmp_path / "run").out.lower()
    assert "transductive" in (tmp_path / "run" / "report.html").read_text().lower()
    metrics, opened = json.loads((tmp_path / "run" / "metrics.json").read_text()), open_store(store)
    labelled = sum(np.count_nonzero(opened.labels(shard)[1]) for shard in range(len(opened.contents.shards)))
    scored = metrics["tile"]["lesion"]
    assert scored["positives"] + scored["negatives"] == pytest.approx(0.3 * labelled, abs=5)
