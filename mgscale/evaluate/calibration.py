"""Fitting a model's calibration, and reading a breast's views with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from mgscale.classes import BY_PATHOLOGY, NORMAL, UNLABELLED
from mgscale.datasets.catalog import malignancy
from mgscale.evaluate import froc
from mgscale.evaluate.findings import Scored, Tiles, by_tile, score_image
from mgscale.evaluate.odds import lesion_odds, log_odds, malignant_odds, with_odds
from mgscale.geometry import Grid
from mgscale.models.calibration import Calibration, Curve

_OWN_VIEW = 0.3  # an image's own share in its decision; the rest goes to the mean of its breast's views
_PRIOR_SPREAD = np.array([0.7, 3.0])  # of the slope around 1 and the offset around 0, for few validation patients


@dataclass(frozen=True)
class Reading:
    """What the networks make of one image, as `score_image` takes it."""

    tiles: Tiles
    probabilities: np.ndarray
    offsets: np.ndarray


def score_breast(views: Sequence[Reading], grid: Grid, classes: Sequence[str], curves: Calibration) -> list[Scored]:
    results = _with_tile_curves(views, grid, classes, curves)
    return [
        replace(
            result,
            findings=[replace(f, score=float(curves.finding(log_odds(f.score)))) for f in result.findings],
            p_malignant=None if odds is None else float(curves.image(odds)),
        )
        for result, odds in zip(results, _joint_odds(results), strict=True)
    ]


def calibrate(breasts: Sequence[Sequence[Reading]], grid: Grid, classes: Sequence[str]) -> Calibration:
    """From validation patients, each case counted once, so at their own prevalence."""
    readings = [reading for views in breasts for reading in views]
    probabilities = np.concatenate([by_tile(reading.probabilities) for reading in readings])
    label = np.concatenate([reading.tiles.label for reading in readings])
    known, classified = label != UNLABELLED, (np.bitwise_count(label) == 1) & (label != NORMAL)
    annotated = [reading.tiles.image for reading in readings if reading.tiles.image.annotated]
    curves = Calibration(
        images=len(annotated),
        lesion_prevalence=float(np.mean([bool(own.lesions) for own in annotated])),
        tile=fit_curve(lesion_odds(probabilities[known]), label[known] != NORMAL),
        malignant=fit_curve(
            malignant_odds(probabilities[classified]), label[classified] & BY_PATHOLOGY["malignant"] > 0
        ),
    )

    raw = [_with_tile_curves(views, grid, classes, curves) for views in breasts]
    marks = froc.mark([result for results in raw for result in results], [])
    pairs = [(o, malignancy([r.image])) for results in raw for r, o in zip(results, _joint_odds(results), strict=True)]
    odds, truth = np.array([pair for pair in pairs if None not in pair], float).reshape(-1, 2).T
    finding, image = fit_curve(log_odds(marks.score), marks.hit), fit_curve(odds, truth > 0)
    marks = replace(marks, score=np.array([finding(log_odds(score)) for score in marks.score]))
    pathologies = [own for _, own in pairs if own is not None]
    return curves.model_copy(
        update={
            "finding": finding,
            "image": image,
            "finding_thresholds": marks.thresholds() if marks.hit.any() else {},
            "malignancy_threshold": _best_threshold(image(odds), truth > 0),
            "malignant_prevalence": float(np.mean(pathologies)) if pathologies else None,
        }
    )


def fit_curve(odds: np.ndarray, positive: np.ndarray) -> Curve:
    """Logistic regression that never reverses a ranking. With cases of one sort only, it changes nothing."""
    from scipy.optimize import minimize

    if positive.all() or not positive.any():
        return Curve()
    design = np.column_stack([odds, np.ones(len(odds))])

    def cost(line: np.ndarray) -> tuple[float, np.ndarray]:
        z, away = design @ line, (line - [1, 0]) / _PRIOR_SPREAD
        value = np.logaddexp(0, z).sum() - z @ positive + away @ away / 2
        return value, (expit(z) - positive) @ design + away / _PRIOR_SPREAD

    slope, offset = minimize(cost, [1, 0], jac=True, bounds=[(0.1, None), (None, None)]).x
    return Curve(slope=slope, offset=offset)


def _with_tile_curves(
    views: Sequence[Reading], grid: Grid, classes: Sequence[str], curves: Calibration
) -> list[Scored]:
    def calibrated(p: np.ndarray) -> np.ndarray:
        return with_odds(p, curves.tile.line(lesion_odds(p)), curves.malignant.line(malignant_odds(p)))

    prevalence = curves.lesion_prevalence or 0
    return [score_image(v.tiles, grid, calibrated(v.probabilities), v.offsets, classes, prevalence) for v in views]


def _joint_odds(views: Sequence[Scored]) -> list[float | None]:
    if any(view.p_malignant is None for view in views):
        return [None] * len(views)
    odds = log_odds(np.array([view.p_malignant for view in views]))
    return (_OWN_VIEW * odds + (1 - _OWN_VIEW) * odds.mean()).tolist()


def _best_threshold(score: np.ndarray, positive: np.ndarray) -> float | None:
    from sklearn.metrics import roc_curve

    if positive.all() or not positive.any():
        return None
    false, true, thresholds = (values[1:] for values in roc_curve(positive, score))
    return float(thresholds[np.argmax(true - false)])
