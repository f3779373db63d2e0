import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics

from mgscale.datasets.catalog import Image
from mgscale.evaluate.bootstrap import Bootstrap
from mgscale.masses.cases import Mass
from mgscale.masses.folds import Round
from mgscale.masses.job import Outcome
from mgscale.masses.metrics import six_metrics
from mgscale.masses.report import CLASSIFIERS, write_report
from mgscale.masses.results import summarise
from mgscale.masses.scoring import Candidate, fold_rows
from mgscale.masses.selection import Choice, best_of_each, calibrate, list_candidates, platt
from mgscale.masses.settings import MassSettings


def test_the_paper_searches_its_own_ladder_and_the_default_goes_beyond_it():
    paper = [c for c in list_candidates(MassSettings(preset="paper").search, 0) if c.kind == "drvfl"]
    assert {(c.features, c.widths) for c in paper} == {
        (f"fea{size}", (width,) * 3) for size in (24, 64, 88) for width in (6, 12, 18, 24)
    }
    deep = [c for c in list_candidates(MassSettings().search, 0) if c.kind == "drvfl"]
    assert any(len(set(c.widths)) > 1 and max(c.widths) > 24 for c in deep)
    assert len({len(c.widths) for c in deep}) > 2
    assert len({c.activation for c in deep}) > 2


def test_the_best_inner_score_wins_and_then_the_simplest():
    wide, narrow, elm = (
        Candidate(k, "fea24", w, "relu", 0) for k, w in [("drvfl", (9,)), ("drvfl", (3,)), ("elm", (1,))]
    )
    choices = best_of_each([wide, narrow, elm], [1, 10], np.array([[0.8, 0.8], [0.8, 0.8], [0.9, 0.6]]))
    assert choices == [Choice(elm, 1, 0.9), Choice(narrow, 10, 0.8)]


def test_calibration_recovers_known_probabilities_from_a_shrunken_classifier():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((6000, 4))
    truth = expit(2 * x[:, 0] - 1)
    malignant, choice = rng.random(6000) < truth, Choice(Candidate("drvfl", "x", (4,), "tanh", 0), 1e5, 0)
    model = calibrate(choice, [fold_rows({"x": x}, malignant, np.arange(6000) % 5)], {"x": x}, malignant)
    assert np.abs(model.probabilities({"x": x}) - truth).mean() < 0.04


def test_calibration_keeps_the_ranking_when_folds_differ_in_their_share_of_malignant():
    malignant, fold = np.array([1, 1, 1, 0, 0, 0, 0, 1, 0, 1], bool), np.array([0, 0, 0, 0, 1, 1, 1, 1, 2, 2])
    features = {"x": (2.0 * malignant - 1)[:, None]}
    choice = Choice(Candidate("drvfl", "x", (2,), "tanh", 0), 1e4, 1)
    model = calibrate(choice, [fold_rows(features, malignant, fold)], features, malignant)
    assert (np.abs(model.probabilities(features) - malignant) < 0.3).all()


def test_a_held_out_set_of_one_class_has_null_metrics_and_a_report_without_curves(tmp_path):
    settings, nobody = MassSettings(search={"features": ["fea24"]}), np.empty(0, int)
    candidates, score = list_candidates(settings.search, 0), np.array([0.2, 0.6, 0.3])
    scores = dict.fromkeys([("model", ""), *((kind, "fea24") for kind in CLASSIFIERS)], score)
    outcome = Outcome(scores, [Choice(candidates[0], 1, 0.7)], candidates, np.ones((1, len(candidates), 8)))
    masses = [Mass(Image("a", "a", patient), "benign", None) for patient in "abc"]
    found = summarise(masses, [Round("test", nobody, nobody, np.arange(3))], outcome)
    assert (found["auc"], found["sensitivity"], found["specificity"]["value"]) == (None, None, pytest.approx(2 / 3))
    write_report(tmp_path / "report.html", found | {"left_out": {}}, outcome, np.zeros(3, bool), settings)
    assert "all of one class" in (tmp_path / "report.html").read_text()


def test_classes_that_separate_get_platts_targets_and_not_certainty():
    slope, offset = platt(np.repeat([-1.0, 1.0], 8), np.repeat([False, True], 8))
    np.testing.assert_allclose(expit(np.array([-slope, slope]) + offset), [0.1, 0.9], atol=1e-3)


@given(st.integers(0, 1000))
def test_the_six_metrics_are_scikit_learns(seed):
    rng, bootstrap = np.random.default_rng(seed), Bootstrap(map(str, range(20)), draws=50)
    score, truth = rng.random(60).round(1), rng.random(60) < 0.4
    ours, called = six_metrics(score, truth, rng.integers(20, size=60), bootstrap), score > 0.5
    assert {name: figure["value"] for name, figure in ours.items()} == pytest.approx(
        {
            "auc": metrics.roc_auc_score(truth, score),
            "sensitivity": metrics.recall_score(truth, called),
            "specificity": metrics.recall_score(~truth, ~called),
            "accuracy": metrics.accuracy_score(truth, called),
            "precision": metrics.precision_score(truth, called),
            "f1": metrics.f1_score(truth, called),
        }
    )
