"""Lesions found against false marks an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgscale.datasets.catalog import Image
from mgscale.evaluate.bootstrap import Bootstrap, ratio
from mgscale.evaluate.findings import Finding, Scored
from mgscale.geometry import centres, contains

FALSE_MARKS = (0.25, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class Marks:
    """The findings on the images whose every lesion has a place."""

    images: list[Image]
    score: np.ndarray
    hit: np.ndarray
    patients: list[str]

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
        np.array([hit is not None for result in read for hit in match(result.findings, result.image)], bool),
        [result.image.case for result in read for _ in result.findings],
    )


def sensitivities(marks: Marks, bootstrap: Bootstrap) -> dict[str, Any]:
    images = bootstrap.count(bootstrap.index(image.case for image in marks.images))[0]
    lesions = bootstrap.count(bootstrap.index(image.case for image in marks.images for _ in image.lesions))[0]
    sweep = bootstrap.sweep(marks.score, marks.hit, bootstrap.index(marks.patients), np.outer(FALSE_MARKS, images))
    return {
        "images": len(marks.images),
        "lesions": int(lesions[0]),
        "sensitivity": {
            f"{rate:g}": ratio(found, lesions) for rate, found in zip(FALSE_MARKS, sweep.found, strict=True)
        },
    }
