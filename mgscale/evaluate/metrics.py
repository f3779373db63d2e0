"""Every figure of an evaluation, each with its patient-bootstrap interval. docs/results.md lists them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgscale.classes import CLASSES, NORMAL, UNLABELLED
from mgscale.datasets.catalog import Image
from mgscale.evaluate import froc
from mgscale.evaluate.bootstrap import DRAWS, Bootstrap, ratio
from mgscale.evaluate.findings import Scored, by_breast, lesion_score
from mgscale.evaluate.groups import by_group
from mgscale.evaluate.privacy import skip_causes
from mgscale.evaluate.ranking import Ranking
from mgscale.models.calibration import Calibration


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # as in metrics.json
    rankings: dict[str, Ranking]  # by `tile`, `image` and `breast`
    marks: froc.Marks


def evaluate(
    results: Sequence[Scored],
    skipped: Sequence[Image],
    classes: Sequence[str],
    protocol: str = "patient",
    calibration: Calibration | None = None,
) -> Evaluation:
    """`skipped` are the held-out images that have no result. `classes` are those the model was taught.

    Under the `tile` protocol the model has seen part of every image, so only held-out tiles are scored.
    """
    images = [result.image for result in results]
    bootstrap = Bootstrap(image.case for image in [*images, *skipped])
    tile_ranking, tile_figures = _tiles(results, classes, bootstrap, protocol)
    rankings = {"tile": tile_ranking}
    whole, lost = (results, skipped) if protocol == "patient" else ([], [])
    marks = froc.mark(whole, lost)
    left_out = len(results) - sum(result.image.fully_located for result in whole)
    metrics: dict[str, Any] = {
        "protocol": protocol,
        "patients": len({image.case for image in images}),
        "images": len(images),
        "skipped": skip_causes(skipped),
        "bootstrap_draws": DRAWS,
        "tile": tile_figures,
        "froc": froc.sensitivities(marks, bootstrap) | {"images_left_out": left_out},
    }

    views: dict[tuple[str, ...], list[Image]] = {}
    for image in [*images, *(image for image in skipped if image.failed)]:
        views.setdefault(image.breast, []).append(image)
    levels = {
        "image": [([result.image], result.p_malignant) for result in results],
        "breast": [(views[breast], p) for breast, p in by_breast(results).items()],
    }
    for level, cases in levels.items():
        ranking = rankings[level] = Ranking.of_malignancy(cases if whole else [], bootstrap)
        metrics[level] = ranking.figures(bootstrap) | {"left_out": len(cases) - len(ranking.score)}
        metrics[level]["calibration_slope"] = ranking.calibration_slope(bootstrap)
    saved = calibration or Calibration()
    metrics["saved_thresholds"] = {
        "finding": froc.at_threshold(marks, saved.finding_thresholds.get(froc.HEADLINE_KEY), bootstrap),
        "image": rankings["image"].at_threshold(saved.malignancy_threshold, bootstrap),
    }
    return Evaluation(metrics | {"groups": by_group(whole, marks, bootstrap)}, rankings, marks)


def _tiles(
    results: Sequence[Scored], classes: Sequence[str], bootstrap: Bootstrap, protocol: str
) -> tuple[Ranking, dict[str, Any]]:
    probabilities = np.concatenate([result.probabilities for result in results])
    label = np.concatenate([result.tiles.label for result in results])
    touched = np.concatenate([result.tiles.touched for result in results])
    patient = np.repeat(bootstrap.index(r.image.case for r in results), [len(r.boxes) for r in results])

    def ranking(score: np.ndarray, positive: np.ndarray, among: np.ndarray) -> Ranking:
        return Ranking(score[among], positive[among], patient[among])

    score, labelled, classified = lesion_score(probabilities), label != UNLABELLED, np.bitwise_count(label) == 1
    # In a tile split, an unlabelled tile on a lesion may be a training tile.
    with_grazed = (labelled | touched) & (protocol == "patient")
    lesion = ranking(score, label != NORMAL, labelled)
    by_class = {}
    for index, name in enumerate(CLASSES):
        figures = ranking(probabilities[:, index], label == 1 << index, classified).figures(bootstrap)
        untaught = {} if name in classes else dict.fromkeys(["auc", "average_precision", "brier"])
        by_class[name] = {"trained": name in classes, **figures, **untaught}

    n = len(CLASSES)
    truth = np.log2(label[classified]).astype(int)
    predicted = np.where(np.isin(CLASSES, classes), probabilities[classified], -1).argmax(axis=1)
    confusion = bootstrap.count(patient[classified], n * truth + predicted, n * n).reshape(n, n, -1)
    return lesion, {
        "lesion": lesion.figures(bootstrap),
        "any_overlap": ranking(score, label != NORMAL, with_grazed).figures(bootstrap),
        "left_out": int((~labelled).sum()),
        "classes": by_class,
        "confusion": {
            "counts": confusion[..., 0].astype(int).tolist(),
            "shares": [[ratio(cell, row.sum(axis=0)) for cell in row] for row in confusion],
        },
    }
