"""Cases with a score and a known answer, and the figures that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mgscale.datasets.catalog import Image, malignancy
from mgscale.evaluate.bootstrap import Bootstrap, interval, ratio


@dataclass(frozen=True)
class Ranking:
    score: np.ndarray
    positive: np.ndarray
    patient: np.ndarray  # indices into the bootstrap's patients

    @classmethod
    def of_malignancy(cls, cases: Sequence[tuple[list[Image], float | None]], bootstrap: Bootstrap) -> Self:
        """Each case is its images and its probability. Those without a probability or a truth are left out."""
        known = [(own, p) for own, p in cases if p is not None and malignancy(own) is not None]
        return cls(
            np.array([p for _, p in known]),
            np.array([malignancy(own) for own, _ in known], bool),
            bootstrap.index(own[0].case for own, _ in known),
        )

    @property
    def has_both(self) -> bool:
        return bool(self.positive.any() and not self.positive.all())

    def figures(self, bootstrap: Bootstrap) -> dict[str, Any]:
        sweep = bootstrap.sweep(self.score, self.positive, self.patient) if self.has_both else None
        squared_error = np.bincount(self.patient, (self.score - self.positive) ** 2, len(bootstrap.copies))
        return {
            "positives": int(self.positive.sum()),
            "negatives": int((~self.positive).sum()),
            "auc": sweep and interval(sweep.auc),
            "average_precision": sweep and interval(sweep.average_precision),
            "brier": ratio(squared_error @ bootstrap.copies, bootstrap.count(self.patient)[0]),
        }
