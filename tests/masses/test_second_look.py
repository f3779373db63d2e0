"""The second look at the masses that a model finds."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from commands import mgscale
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from mgscale import api
from mgscale.evaluate.odds import with_mass_odds
from mgscale.folders import read_marker
from mgscale.graphstore.store import open_store
from mgscale.masses import second_look_fitting
from mgscale.masses.second_look import log_odds
from mgscale.masses.second_look_fitting import Lessons, fit_classifier
from mgscale.models.saved import load_model, save_model
from mgscale.predict.reading import PixelReader
from mgscale.predict.stored import score_stored
from mgscale.train import job


def test_its_log_odds_hold_for_new_masses():
    rng = np.random.default_rng(0)
    malignant = rng.random(3000) < 0.25
    pooled = rng.standard_normal((3000, 40), np.float32) + 0.25 * malignant[:, None].astype(np.float32)
    odds = log_odds(fit_classifier(pooled[:1000], malignant[:1000], np.arange(1000) // 2, 0), pooled[1000:])
    assert roc_auc_score(malignant[1000:], odds) > 0.82
    assert expit(odds).mean() == pytest.approx(malignant[1000:].mean(), abs=0.03)


@given(st.integers(0, 1000), st.floats(0.1, 1))
def test_it_moves_nothing_but_the_pathology_of_masses_that_it_saw(seed, share):
    before = np.random.default_rng(seed).dirichlet(np.ones(5), 3)
    after = with_mass_odds(before, np.array([np.nan, 30, -30]), share)
    np.testing.assert_allclose(after[0], before[0])
    np.testing.assert_allclose(after[:, [0, 3, 4]], before[:, [0, 3, 4]])
    np.testing.assert_allclose(after.sum(axis=1), 1)
    assert after[1, 1] > before[1, 1]
    assert after[2, 1] < before[2, 1]


def test_it_learns_from_labelled_training_patients_if_there_are_enough(finished_run, monkeypatch):
    store, split = open_store(finished_run / "store"), read_marker(finished_run)["split"]
    assert Lessons.of(store, [split], api.Settings()) is None
    monkeypatch.setattr(second_look_fitting, "LEAST_PATIENTS", 1)
    lessons = Lessons.of(store, [split], api.Settings(split={"label_fraction": 0.6}))
    patients = {entry.image.patient for entry, _ in lessons.masses}
    assert {split[patient] for patient in patients} == {"train"}
    everyone = {
        i.patient for i in store.images if split[i.patient] == "train" and "mass" in {x.kind for x in i.lesions}
    }
    assert patients < everyone


@pytest.mark.slow
def test_a_saved_second_look_reads_files_as_it_reads_the_store(finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr(second_look_fitting, "LEAST_PATIENTS", 5)
    store, run = open_store(finished_run / "store"), tmp_path / "run"
    settings = api.Settings(preset="default", tune={"steps": 40})
    api.train(store.root, run, settings)
    split, model = read_marker(run)["split"], load_model(run / "model")

    # Validation may find no use for it on masses so plain, and this test needs it heard.
    curves = model.card.calibration.model_copy(update={"tuned_share": 0.65})
    model = replace(model, card=model.card.model_copy(update={"calibration": curves}))
    shutil.rmtree(run / "model")
    save_model(Lessons.of(store, [split], settings).taught_to(model, None), run / "model")
    model = load_model(run / "model")

    new = list(store.breasts(lambda i: split[i.patient] != "train" and "mass" in {x.kind for x in i.lesions}))
    read = PixelReader(model)
    for entry, cells, pixels in new:
        quarters = read(pixels, cells)
        odds = quarters.malignant.flat[quarters.probabilities[..., 0].argmin()]
        assert (odds > 0) == (entry.image.lesions[0].pathology == "malignant")
    stored = list(score_stored(model, store, {new[0][0].image.patient}))
    for expected, found in zip(stored, api.predict(run, [r.image.path for r in stored], tmp_path / "out"), strict=True):
        assert found.findings[0].p_malignant == pytest.approx(expected.findings[0].p_malignant, abs=2e-3)

    short = api.Settings(preset="default", train={"epochs": 1}, tune={"steps": 1, "second_look": False})
    adapted = job.train_model(store, [split], short, tmp_path / "adapted", None, model)
    assert (adapted.card.second_look, adapted.look_backbone, adapted.members[0].look) == (False, None, None)

    (run / "model/look.safetensors").write_bytes(b"")
    assert "damaged" in mgscale("doctor", run / "model").out
