"""Two whole jobs on synthetic data: frozen on mammograms with a split, and tuned on ready crops in folds."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from commands import mgscale, read_rows
from sklearn.metrics import roc_auc_score

from mgscale import api
from mgscale.datasets import pixels
from mgscale.datasets.discover import load_catalog
from mgscale.datasets.manifest import write_manifest
from mgscale.files import write_csv

FROZEN = """
[[extractor.backbones]]
name = "resnet18.tv_in1k"
px = 64
stages = [2, 3]
[search]
inner_folds = 3
features = ["fea88", "backbone"]
widths = [6]
draws = 2
shallow_widths = [40]
spiking_widths = [20]
"""


@pytest.fixture(scope="module")
def job(private_ray, weights, collection, tmp_path_factory):
    """The arguments of a finished command. The last is its folder."""
    folder = tmp_path_factory.mktemp("masses")
    images = [replace(i, split="test" if int(i.patient[-3:]) >= 25 else "train") for i in load_catalog(collection)]
    write_manifest(images, folder / "manifest.csv")
    (folder / "frozen.toml").write_text(FROZEN)
    arguments = "masses", folder / "manifest.csv", "--config", folder / "frozen.toml", "--out", folder / "run"
    outcome = mgscale(*arguments)
    assert outcome.status == 0, outcome.err
    assert outcome.out.startswith("12 masses of 6 held-out patients")
    return arguments


def probabilities(rows):
    return np.array([float(row["p_malignant"]) for row in rows])


def auc(rows):
    return roc_auc_score([row["pathology"] == "malignant" for row in rows], probabilities(rows))


def test_each_test_mass_is_scored_once_and_the_metrics_follow_from_the_table(job):
    rows, metrics = read_rows(job[-1] / "predictions.csv"), json.loads((job[-1] / "metrics.json").read_text())
    expected = [r["image"] for r in read_rows(job[1]) if (r["split"], r["lesion"]) == ("test", "mass")]
    assert list(rows[0]) == ["image", "patient", "split", "pathology", "p_malignant"]
    assert sorted(row["image"] for row in rows) == sorted(expected)
    assert {row["split"] for row in rows} == {"test"}
    assert metrics["auc"]["value"] == pytest.approx(auc(rows))
    assert auc(rows) > 0.95
    assert len(metrics["classifiers"]) == 10
    assert all(set(sets) == {"fea88", "backbone"} for kind, sets in metrics["classifiers"].items() if kind != "softmax")


def test_report_and_model_hold_no_patient_data_and_no_pickle(job):
    run = job[-1]
    assert {file.suffix for file in (run / "model").iterdir()} == {".json", ".safetensors"}
    assert not (run / "work").exists()
    for file in [run / "report.html", run / "metrics.json", *(run / "model").iterdir()]:
        assert b"synthetic-0" not in file.read_bytes()
        assert str(run.parent).encode() not in file.read_bytes()
    report = (run / "report.html").read_text()
    assert report.count("<img") == 6
    assert "Bagged trees" in report


def test_the_saved_model_repeats_its_scores_on_boxes_crop_files_and_arrays(job, tmp_path):
    held_out = read_rows(job[-1] / "predictions.csv")
    assert mgscale("masses", job[1], "--model", job[-1], "--out", tmp_path / "boxes").status == 0
    again = [row for row in read_rows(tmp_path / "boxes" / "predictions.csv") if row["split"] == "test"]
    np.testing.assert_allclose(probabilities(again), probabilities(held_out), atol=0.01)

    crops = []
    (tmp_path / "crops").mkdir()
    for number, row in enumerate(again):
        x, y, width, height = (float(row[key]) for key in ("x", "y", "width", "height"))
        side = max(width, height)
        left, top = round(x + width / 2 - side), round(y + height / 2 - side)
        picture = pixels.decode((job[1].parent / row["image"]).read_bytes())
        crops.append(np.pad(picture, 200, "edge")[top + 200 :, left + 200 :][: int(2 * side), : int(2 * side)])
        cv2.imwrite(tmp_path / "crops" / f"{number:02}.png", crops[-1])
    (tmp_path / "crops" / "cut-short.png").write_bytes((tmp_path / "crops" / "00.png").read_bytes()[:500])
    outcome = mgscale("masses", tmp_path / "crops", "--model", job[-1] / "model", "--out", tmp_path / "ready")
    assert (outcome.status, len(read_rows(tmp_path / "ready" / "skipped.csv"))) == (2, 1)  # over 5% failed
    from_files = probabilities(read_rows(tmp_path / "ready" / "predictions.csv"))
    np.testing.assert_allclose(from_files, probabilities(held_out), atol=0.02)
    model = api.load_mass_model(job[-1])
    np.testing.assert_allclose(model.probabilities(crops), probabilities(held_out), atol=0.02)
    with pytest.raises(api.InputError, match="Crop 0 must be a 2D array"):
        model.probabilities([np.ones((8, 8, 3))])


def test_a_finished_run_is_kept_and_refuses_other_settings_or_labels(job, tmp_path):
    before = (job[-1] / "metrics.json").stat().st_mtime_ns
    assert "already holds this run" in mgscale(*job).err
    relabelled = job[1].with_name("relabelled.csv")
    relabelled.write_text(job[1].read_text().replace("mass,malignant", "mass,benign", 1))
    for arguments in [(*job, "--seed", 1), ("masses", relabelled, *job[2:])]:
        outcome = mgscale(*arguments)
        assert outcome.status == 2
        assert "made from other data, settings" in outcome.err
    assert (job[-1] / "metrics.json").stat().st_mtime_ns == before


def test_a_damaged_newer_or_absent_model_is_refused(job, tmp_path):
    model = shutil.copytree(job[-1] / "model", tmp_path / "copy")
    with pytest.raises(api.InputError, match="neither a finished run"):
        api.load_mass_model(tmp_path)
    (model / "head.safetensors").write_bytes(b"")
    with pytest.raises(api.InputError, match="damaged"):
        api.load_mass_model(model)
    (model / "masses.json").write_text('{"format": 2}')
    with pytest.raises(api.InputError, match="newer mgscale"):
        api.load_mass_model(model)


@pytest.mark.slow
def test_shuffled_labels_give_chance_though_patients_can_be_learnt_by_heart(private_ray, weights, tmp_path):
    """A patient's two crops are the same picture, so any leak between folds would lift the AUC."""
    rng, rows = np.random.default_rng(0), []
    for patient in range(150):
        picture = cv2.resize(rng.integers(0, 100, (6, 6), np.uint8), (32, 32))
        picture[12:20, 12:20] += 150 * (patient % 2)
        for name in (f"{patient}a.png", f"{patient}b.png"):
            cv2.imwrite(tmp_path / name, picture)
            rows.append([name, f"p{patient}", "mass", ["benign", "malignant"][patient % 2]])
    (tmp_path / "7a.png").write_bytes((tmp_path / "7a.png").read_bytes()[:100])
    write_csv(tmp_path / "manifest.csv", ["image", "patient", "lesion", "pathology"], rows)
    settings = api.MassSettings(
        preset="paper",
        folds=2,
        shuffle_labels=True,
        extractor={"backbones": [{"name": "resnet18.tv_in1k", "px": 32, "stages": [1]}]},
        train={"epochs": 2},
        search={"features": ["backbone"], "widths": [6], "shallow_widths": [40], "spiking_widths": [10]},
    )
    metrics = api.masses(tmp_path, tmp_path / "run", settings, workers=2)
    rows = read_rows(tmp_path / "run" / "predictions.csv")
    assert len({row["image"] for row in rows}) == len(rows) == 299
    assert len({(row["patient"], row["split"]) for row in rows}) == 150
    assert metrics["left_out"] == {"skipped image": 1}
    assert abs(auc(rows) - 0.5) < 0.15
    assert all(
        abs(own["auc"]["value"] - 0.5) < 0.15 for sets in metrics["classifiers"].values() for own in sets.values()
    )
    assert 0 < api.load_mass_model(tmp_path / "run").probabilities([picture])[0] < 1
