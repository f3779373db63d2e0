import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from mgscale.classes import CLASSES
from mgscale.datasets.catalog import Image
from mgscale.evaluate.bootstrap import Bootstrap
from mgscale.evaluate.calibration import Reading, fit_curve, score_breast
from mgscale.evaluate.findings import Tiles
from mgscale.evaluate.odds import blend, lesion_odds, malignant_odds, with_odds
from mgscale.evaluate.ranking import Ranking
from mgscale.geometry import Frame, Grid
from mgscale.models.calibration import Calibration, Curve

GRID = Grid(0.2, 64)


def overconfident(count):
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 3, count)
    return odds, rng.random(count) < expit(0.5 * odds - 1)


def reading(malignant, quarter=3):
    probabilities = np.tile([0.999, 0.0005, 0.0005, 0, 0], (2, 4, 1))
    probabilities[1, quarter] = [0.001, 0.999 * malignant, 0.999 * (1 - malignant), 0, 0]
    frame, cells = Frame((0, 0, 512, 64), 512, 64, False), np.array([[0, 0], [0, 5]])
    tiles = Tiles(Image("a", "a", "p", side="L"), frame, cells, np.zeros(2, np.uint8), np.zeros(2, bool))
    return Reading(tiles, probabilities, np.zeros((2, 4, 4)))


def test_a_curve_finds_the_true_line():
    curve = fit_curve(*overconfident(20_000))
    assert (curve.slope, curve.offset) == pytest.approx((0.5, -1), abs=0.04)


@given(st.lists(st.tuples(st.floats(-40, 40), st.booleans()), max_size=8))
def test_a_curve_from_any_few_cases_keeps_their_order(cases):
    odds, positive = np.reshape(cases, (-1, 2)).T
    assert 0.1 <= fit_curve(odds, positive > 0).slope < 10


def test_the_calibration_slope_is_that_of_a_logistic_regression():
    odds, positive = overconfident(300)
    bootstrap = Bootstrap(map(str, range(300)))
    slope = Ranking(expit(odds), positive, np.arange(300)).calibration_slope(bootstrap)
    expected = LogisticRegression(C=np.inf, tol=1e-8).fit(odds[:, None], positive).coef_.item()
    assert slope["value"] == pytest.approx(expected, abs=1e-3)
    assert slope["low"] < 0.5 < slope["high"] < 1
    assert Ranking(expit(odds), odds > 0, np.arange(300)).calibration_slope(bootstrap) is None


def test_odds_are_set_and_blended_and_an_untaught_class_stays_impossible():
    one, other = np.array([0.5, 0.1, 0.4, 0, 0]), np.array([0.1, 0.72, 0.18, 0, 0])
    assert with_odds(one, np.array(logit(0.9)), np.array(logit(0.8))) == pytest.approx(other)
    mean = blend([one, other], [0.5, 0.5])
    assert (lesion_odds(mean), malignant_odds(mean), mean[3:].sum()) == pytest.approx((np.log(3), 0, 0))


@pytest.mark.parametrize(("quarter", "box"), [(0, (320, 0, 352, 32)), (1, (352, 0, 384, 32)), (2, (320, 32, 352, 64))])
def test_a_finding_lies_on_its_quarter_of_the_tile(quarter, box):
    (result,) = score_breast([reading(0.5, quarter)], GRID, CLASSES, Calibration())
    assert result.findings[0].box == pytest.approx(box, abs=0.01)
    assert result.lesion_score == pytest.approx([0.001, 0.999])


def test_both_views_decide_together_and_one_alone_keeps_its_own_chance():
    def chances(*malignant, curves=None):
        return [r.p_malignant for r in score_breast([*map(reading, malignant)], GRID, CLASSES, curves or Calibration())]

    assert chances(0.9) == pytest.approx([0.9], abs=0.002)
    assert chances(0.9, 0.5) == pytest.approx(expit(logit(0.9) * np.array([0.65, 0.35])), abs=0.002)
    assert chances(0.9, curves=Calibration(image=Curve(slope=0.5))) == pytest.approx([0.75], abs=0.002)
