"""Lesions found against false marks an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgscale.datasets.catalog import Image
from mgscale.evaluate.bootstrap import Bootstrap, interval, ratio
from mgscale.evaluate.findings import Finding, Scored
from mgscale.geometry import centres, contains

FALSE_MARKS = (0.25, 0.5, 1, 2, 4)
HEADLINE_FALSE_MARKS = 1
HEADLINE_KEY = f"{HEADLINE_FALSE_MARKS:g}"


@dataclass(frozen=True)
class Marks:
    """The findings on the images whose every lesion has a place."""

    images: list[Image]
    score: np.ndarray
    image: np.ndarray  # indices into `images`
    lesion: np.ndarray  # indices into that image's lesions, or -1 for a false mark

    @property
    def hit(self) -> np.ndarray:
        return self.lesion >= 0

    def threshold(self, false_marks: float) -> float:
        """The lowest finding's score that keeps within `false_marks` an image. Infinite if none does."""
        too_many = np.sort(self.score[~self.hit])[::-1][int(false_marks * len(self.images)) :]
        return float(self.score[self.score > too_many.max(initial=-np.inf)].min(initial=np.inf))

    def thresholds(self) -> dict[str, float | None]:
        return {f"{rate:g}": t if np.isfinite(t := self.threshold(rate)) else None for rate in FALSE_MARKS}

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """False marks an image and sensitivity, as the threshold falls."""
        order = np.lexsort((self.hit, -self.score))
        lesions = sum(len(image.lesions) for image in self.images)
        return np.cumsum(~self.hit[order]) / len(self.images), np.cumsum(self.hit[order]) / lesions


def match(findings: Sequence[Finding], image: Image) -> list[int | None]:
    """The lesion that each finding hits, if any: one to one, best score first, nearest centre first."""
    free = {i: lesion.box for i, lesion in enumerate(image.lesions) if lesion.box}
    hits: list[int | None] = [None] * len(findings)
    for index in sorted(range(len(findings)), key=lambda i: -findings[i].score):
        boxes, point = np.array(list(free.values())).reshape(-1, 4), centres(np.array([findings[index].box]))
        inside = contains(boxes, point)[:, 0]
        if inside.any():
            nearest = list(free)[np.where(inside, np.hypot(*(centres(boxes) - point).T), np.inf).argmin()]
            hits[index] = nearest
            del free[nearest]
    return hits


def mark(results: Sequence[Scored], skipped: Sequence[Image]) -> Marks:
    """An image that preprocessing lost has no findings, so its lesions are misses."""
    read = [result for result in results if result.image.fully_located]
    return Marks(
        [result.image for result in read] + [image for image in skipped if image.fully_located and image.lesions],
        np.array([finding.score for result in read for finding in result.findings]),
        np.array([index for index, result in enumerate(read) for _ in result.findings], int),
        np.array([-1 if hit is None else hit for r in read for hit in match(r.findings, r.image)], int),
    )


def found_shares(marks: Marks, bootstrap: Bootstrap) -> np.ndarray:
    """[rates, draws]: the share of lesions found at each of FALSE_MARKS."""
    patients, images, lesions = _counts(marks, bootstrap)
    sweep = bootstrap.sweep(marks.score, marks.hit, patients, np.outer(FALSE_MARKS, images))
    return sweep.found / np.where(lesions > 0, lesions, np.nan)


def sensitivities(marks: Marks, bootstrap: Bootstrap) -> dict[str, Any]:
    shares = zip(FALSE_MARKS, found_shares(marks, bootstrap), strict=True)
    return {
        "images": len(marks.images),
        "lesions": sum(len(image.lesions) for image in marks.images),
        "sensitivity": {f"{rate:g}": interval(draws) for rate, draws in shares},
        "threshold": marks.thresholds(),
    }


def at_threshold(marks: Marks, threshold: float | None, bootstrap: Bootstrap) -> dict[str, Any] | None:
    """What a threshold that was chosen on other patients gives."""
    if threshold is None:
        return None
    (patients, images, lesions), kept = _counts(marks, bootstrap), marks.score >= threshold
    false, found = bootstrap.count(patients[kept], marks.hit[kept].astype(np.int64), 2)
    return {"threshold": threshold, "sensitivity": ratio(found, lesions), "false_marks": ratio(false, images)}


def _counts(marks: Marks, bootstrap: Bootstrap) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each mark's patient, and the images and the lesions in each draw."""
    patients = bootstrap.index(image.case for image in marks.images)
    lesions = bootstrap.index(image.case for image in marks.images for _ in image.lesions)
    return patients[marks.image], bootstrap.count(patients)[0], bootstrap.count(lesions)[0]
