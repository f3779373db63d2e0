"""Every figure of an evaluation, each with its patient-bootstrap interval. docs/formats.md lists them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgscale.classes import CLASSES, NORMAL, UNLABELLED
from mgscale.datasets.catalog import Image, malignancy
from mgscale.evaluate import froc
from mgscale.evaluate.bootstrap import DRAWS, Bootstrap, interval, ratio
from mgscale.evaluate.findings import Scored, by_breast, lesion_score


@dataclass(frozen=True)
class Ranking:
    """Cases with a score and a known answer."""

    score: np.ndarray
    positive: np.ndarray
    patient: np.ndarray

    def figures(self, bootstrap: Bootstrap) -> dict[str, Any]:
        sweep = bootstrap.sweep(self.score, self.positive, self.patient)
        return {
            "positives": int(self.positive.sum()),
            "negatives": int((~self.positive).sum()),
            "auc": interval(sweep.auc),
            "average_precision": interval(sweep.average_precision),
        }


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # as in metrics.json
    rankings: dict[str, Ranking]  # by `tile`, `image` and `breast`
    marks: froc.Marks


def evaluate(results: Sequence[Scored], skipped: Sequence[Image], classes: Sequence[str]) -> Evaluation:
    """`skipped` are the held-out images that have no result. `classes` are those the model was taught."""
    images = [result.image for result in results]
    bootstrap = Bootstrap(image.case for image in [*images, *skipped])
    tile_ranking, tile_figures = _tiles(results, classes, bootstrap)
    rankings = {"tile": tile_ranking}
    marks = froc.mark(results, skipped)
    left_out = sum(not image.fully_located for image in images)
    metrics = {
        "patients": len({image.case for image in images}),
        "images": len(images),
        "skipped": dict(Counter(image.problem for image in skipped)),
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
        known = [(own, p) for own, p in cases if p is not None and malignancy(own) is not None]
        rankings[level] = Ranking(
            np.array([p for _, p in known]),
            np.array([malignancy(own) for own, _ in known], bool),
            bootstrap.index(own[0].case for own, _ in known),
        )
        metrics[level] = rankings[level].figures(bootstrap) | {"left_out": len(cases) - len(known)}
    return Evaluation(metrics, rankings, marks)


def _tiles(results: Sequence[Scored], classes: Sequence[str], bootstrap: Bootstrap) -> tuple[Ranking, dict[str, Any]]:
    probabilities = np.concatenate([result.probabilities for result in results])
    label = np.concatenate([result.tiles.label for result in results])
    touched = np.concatenate([result.tiles.touched for result in results])
    patient = np.repeat(bootstrap.index(r.image.case for r in results), [len(r.boxes) for r in results])

    def ranking(score: np.ndarray, positive: np.ndarray, among: np.ndarray) -> Ranking:
        return Ranking(score[among], positive[among], patient[among])

    score, labelled, classified = (
        lesion_score(probabilities),
        label != UNLABELLED,
        np.bitwise_count(label) == 1,
    )
    lesion = ranking(score, label != NORMAL, labelled)
    by_class = {}
    for index, name in enumerate(CLASSES):
        figures = ranking(probabilities[:, index], label == 1 << index, classified).figures(bootstrap)
        untaught = {} if name in classes else {"auc": None, "average_precision": None}
        by_class[name] = {"trained": name in classes, **figures, **untaught}

    n = len(CLASSES)
    truth = np.log2(label[classified]).astype(int)
    predicted = np.where(np.isin(CLASSES, classes), probabilities[classified], -1).argmax(axis=1)
    confusion = bootstrap.count(patient[classified], n * truth + predicted, n * n).reshape(n, n, -1)
    return lesion, {
        "lesion": lesion.figures(bootstrap),
        "any_overlap": ranking(score, label != NORMAL, labelled | touched).figures(bootstrap),
        "left_out": int((~labelled).sum()),
        "classes": by_class,
        "confusion": {
            "counts": confusion[..., 0].astype(int).tolist(),
            "shares": [[ratio(cell, row.sum(axis=0)) for cell in row] for row in confusion],
        },
    }
