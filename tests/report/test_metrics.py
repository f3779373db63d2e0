"""Results by group, thresholds and calibration, and the files of the figures."""

import json

import numpy as np
import PIL.Image
import pytest
from commands import mgscale, read_rows
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import auc, brier_score_loss, roc_auc_score

from mgscale.classes import CLASSES
from mgscale.datasets.catalog import Lesion
from mgscale.evaluate import froc
from mgscale.evaluate.metrics import evaluate

SCORES = st.sampled_from([0.1, 0.3, 0.5, 0.7, 0.9])


def test_groups_share_one_threshold(made_up):
    calcification = (Lesion("calcification", "benign", made_up.lesion),)
    results = [
        made_up.result(1, "CC", hit=0.9, false=[0.8, 0.7], density="A"),
        made_up.result(1, "MLO", hit=0.3, false=[0.4], density="A"),
        made_up.result(2, "CC", hit=0.45, false=[0.6], lesions=calcification, density="D"),
        made_up.result(3, "MLO", false=[0.85, 0.75], density="D"),
    ]
    lost = made_up.result(4, "CC", problem="it is blank").image
    metrics = evaluate(results, [lost], CLASSES).metrics
    # Five images allow five false marks, so the threshold stops above the sixth, at 0.4.
    assert metrics["froc"]["threshold"]["1"] == 0.45

    def column(field, name):
        return {group: row[name]["value"] for group, row in metrics["groups"][field].items()}

    assert column("view", "sensitivity") == pytest.approx({"CC": 2 / 3, "MLO": 0})
    assert column("view", "false_marks") == {"CC": 1, "MLO": 1}
    assert column("density", "false_marks") == {"A": 1, "D": 1.5}
    assert column("lesion", "sensitivity") == {"calcification": 1, "mass": 0.25}
    assert column("pathology", "sensitivity") == pytest.approx({"benign": 0.5, "malignant": 1 / 3})
    assert "scanner" not in metrics["groups"]


def test_group_auc_and_brier_score_agree_with_scikit_learn(made_up):
    chance, malignant, first = np.random.default_rng(0).random(30), np.arange(30) % 2, np.arange(30) < 12
    results = [made_up.result(n, p=chance[n], scanner="Acme" if first[n] else "Bolt") for n in range(30)]
    metrics = evaluate(results, [], CLASSES).metrics
    assert metrics["image"]["brier"]["value"] == pytest.approx(brier_score_loss(malignant, chance))
    for name, own in {"Acme": first, "Bolt": ~first}.items():
        row = metrics["groups"]["scanner"][name]
        assert row["auc"]["value"] == pytest.approx(roc_auc_score(malignant[own], chance[own]))
        assert row["auc"]["low"] < row["auc"]["value"] < row["auc"]["high"]


@given(st.lists(st.tuples(st.none() | SCORES, st.lists(SCORES, max_size=4)), min_size=1, max_size=6))
def test_a_threshold_is_the_lowest_that_keeps_within_its_false_marks(made_up, images):
    marks = froc.mark([made_up.result(n, hit=hit, false=false) for n, (hit, false) in enumerate(images)], [])
    false = [score for _, own in images for score in own]
    scores = false + [hit for hit, _ in images if hit]
    for rate in froc.FALSE_MARKS:
        allowed = [score for score in scores if sum(f >= score for f in false) <= rate * len(images)]
        assert marks.threshold(rate) == min(allowed, default=np.inf)


def test_a_tile_split_has_only_tile_figures(made_up):
    metrics = evaluate([made_up.result(n, hit=0.9, p=n % 2) for n in range(4)], [], CLASSES, "tile").metrics
    assert metrics["tile"]["lesion"]["auc"]["value"] == 1
    assert set(metrics["froc"]["sensitivity"].values()) == {None}
    assert [metrics["image"]["auc"], metrics["breast"]["auc"], metrics["tile"]["any_overlap"]["auc"]] == [None] * 3
    assert metrics["groups"] == {}


def test_other_data_get_figures_whose_points_give_the_stated_auc(finished_run, collection, tmp_path):
    assert mgscale("evaluate", finished_run, collection, "--out", tmp_path / "out").status == 0
    figures, metrics = tmp_path / "out/figures", json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["images"], metrics["seen_in_training"]) == (12, 68)
    for name in ("froc", "roc", "precision-recall", "confusion", "calibration", "learning"):
        assert (figures / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "<svg" in (figures / f"{name}.svg").read_text()
        assert PIL.Image.open(figures / f"{name}.png").size == (1200, 1050)
    points = [row for row in read_rows(figures / "curves.csv") if row["figure"] == "roc" and "Image" in row["curve"]]
    area = auc(*([float(point[axis]) for point in points] for axis in "xy"))
    assert area == pytest.approx(metrics["image"]["auc"]["value"])
    assert len(read_rows(tmp_path / "out/cases.csv")) == 12
