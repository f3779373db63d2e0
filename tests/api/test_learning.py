"""Tuning, folds, adapting, suggestions and image labels, through the commands."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from commands import mgscale, read_rows

from mgscale import api
from mgscale.errors import ImageError
from mgscale.graphstore.store import open_store
from mgscale.models.saved import load_model
from mgscale.predict.stored import score_stored
from mgscale.train.folds import fold_splits


def patients(run, name):
    return {row["patient"] for row in read_rows(run / "split.csv") if row["split"] == name}


def test_predict_states_what_a_model_was_calibrated_on(finished_run, collection, tmp_path):
    images = [i for i in open_store(finished_run / "store").images if i.patient in patients(finished_run, "val")]
    saved = load_model(finished_run / "model").card.calibration
    assert (saved.images, saved.lesion_prevalence) == (12, np.mean([bool(image.lesions) for image in images]))
    said = mgscale("predict", finished_run, images[0].path, "--out", tmp_path).err
    assert all(
        words in said for words in ("0.25 mm a pixel", "benign mass", "12 images", "not calibrated for screening")
    )
    found = json.loads((finished_run / "metrics.json").read_text())["saved_thresholds"]["finding"]
    assert found["threshold"] == saved.finding_thresholds["1"]
    assert found["sensitivity"]["value"] >= 0.9


@pytest.mark.slow
def test_folds_predict_together_with_their_tuned_encoders(finished_run, tmp_path):
    (tmp_path / "short.toml").write_text("[tune]\nsteps = 2\n[train]\nepochs = 4\n")
    options = "--preset", "default", "--config", tmp_path / "short.toml", "--folds", 2
    run, store = tmp_path / "run", open_store(finished_run / "store")
    assert mgscale("train", store.root, "--out", run, *options).status == 0
    folds, test = read_rows(run / "folds.csv"), patients(run, "test")
    assert sorted(row["patient"] for row in folds) == sorted(store.patient_ids.keys() - test)
    assert sorted(row["fold"] for row in folds) == ["1"] * 17 + ["2"] * 17

    model = load_model(run / "model")
    assert model.card.calibration.images == 68
    assert model.card.validation["Tile AUC, lesion or normal"]["value"] > 0.9
    first, second = (member.tuned["layer3.0.conv1.weight"] for member in model.members)
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, model.encoder_weights["layer3.0.conv1.weight"])

    # So short a tuning may lose its say, and this test needs it heard.
    card = json.loads((run / "model/model.json").read_text())
    card["calibration"]["tuned_share"] = 0.65
    (run / "model/model.json").write_text(json.dumps(card))
    model, one = load_model(run / "model"), {min(test)}
    stored = list(score_stored(model, store, one))
    predicted = api.predict(run, [result.image.path for result in stored], tmp_path / "found")
    alone = [next(score_stored(replace(model, members=(m,)), store, one)).lesion_score for m in model.members]
    for expected, found in zip(stored, predicted, strict=True):
        np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=2e-3)
    assert not any(np.allclose(own, stored[0].lesion_score) for own in alone)


def test_too_many_folds_are_refused(finished_run):
    store = open_store(finished_run / "store")
    with pytest.raises(api.InputError, match="20 folds need 40"):
        fold_splits(store.images, dict.fromkeys(store.patient_ids, "train") | {store.images[0].patient: "test"}, 20, 0)


def test_patients_whose_images_all_failed_fill_no_fold(finished_run):
    images = open_store(finished_run / "store").images
    lost = sorted({image.patient for image in images})[4:]
    images = [image.skipped(ImageError("it is blank")) if image.patient in lost else image for image in images]
    splits = fold_splits(images, {image.patient: "train" for image in images}, 2, 0)
    assert [list(split.values()).count("val") for split in splits] == [2, 2]


@pytest.mark.slow
def test_a_model_adapts_and_suggests_what_to_annotate(finished_run, tmp_path):
    store, run = finished_run / "store", tmp_path / "run"
    refused = mgscale("train", store, "--out", tmp_path / "leaky", "--from", finished_run, "--seed", 1)
    assert (refused.status, "trained on some of this store's validation or test" in refused.err) == (2, True)

    (tmp_path / "short.toml").write_text("[train]\nepochs = 1\n")
    options = "--out", run, "--config", tmp_path / "short.toml", "--label-fraction", 0.25
    assert mgscale("train", store, *options, "--from", finished_run).status == 0
    parent, child = (load_model(folder / "model") for folder in (finished_run, run))
    assert child.card.classes == parent.card.classes
    assert 0.95 < torch.cosine_similarity(*(m.network.embed.weight.flatten() for m in (parent, child)), 0) < 1
    assert mgscale("train", store, *options).status == 2

    listed = mgscale("suggest", run).out.splitlines()
    rows = read_rows(run / "suggestions.csv")
    assert len(rows) == 42
    assert {row["patient"] for row in rows} < patients(run, "train")
    assert listed[:20] == [row["image"] for row in sorted(rows, key=lambda row: -float(row["doubt"]))[:20]]
    assert "are annotated" in mgscale("suggest", finished_run).err


@pytest.mark.slow
def test_labels_without_places_teach_malignancy_and_skip_tuning(finished_run, collection, tmp_path):
    """As RSNA gives them, with no kind of lesion either. The run's store is relabelled, so nothing is embedded."""
    run = shutil.copytree(finished_run, tmp_path / "run")
    shutil.rmtree(run / "model")
    lines = ["image,lesion,pathology"]
    for row in read_rows(collection):
        lines.append(f"{collection.parent / row['image']},{'other' if row['pathology'] else 'none'},{row['pathology']}")
    (tmp_path / "weak.csv").write_text("\n".join(lines))
    metrics = api.run(tmp_path / "weak.csv", run)
    card = load_model(run / "model").card
    assert (card.classes, card.tuned) == (("normal", "malignant", "benign"), (False,))
    assert metrics["image"]["auc"]["value"] >= 0.85
    assert metrics["froc"]["lesions"] == 0
