"""Cases with a score and a known answer, and the figures that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit

from mgscale.datasets.catalog import Image, malignancy
from mgscale.evaluate.bootstrap import Bootstrap, Interval, interval, ratio
from mgscale.evaluate.odds import log_odds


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

    def calibration_slope(self, bootstrap: Bootstrap) -> Interval | None:
        """Of the truth's logistic regression on the log odds, by Newton's method for all draws at once."""
        if not self.has_both:
            return None
        odds = log_odds(self.score).clip(-15, 15)
        design = np.column_stack([odds, np.ones(len(odds))])
        squares = (design[:, :, None] * design[:, None]).reshape(-1, 4)
        slopes = []
        for copies in np.array_split(bootstrap.copies.T, 1 + len(odds) // 2000):
            weight, lines = copies[:, self.patient].astype(float), np.zeros((len(copies), 2))
            for _ in range(10):
                p = expit(lines @ design.T)
                curvature = (weight * p * (1 - p) @ squares).reshape(-1, 2, 2) + 1e-9 * np.eye(2)
                step = np.linalg.solve(curvature, (weight * (self.positive - p) @ design)[..., None])[..., 0]
                lines += step
            # Where scores separate the two sorts, no slope is best.
            slopes.append(np.where(np.abs(step[:, 0]) < 1e-3, lines[:, 0], np.nan))
        return interval(np.concatenate(slopes))

    def at_threshold(self, threshold: float | None, bootstrap: Bootstrap) -> dict[str, Any] | None:
        if threshold is None:
            return None
        true_negative, false_positive, false_negative, true_positive = bootstrap.count(
            self.patient, 2 * self.positive + (self.score >= threshold), 4
        )
        return {
            "threshold": threshold,
            "sensitivity": ratio(true_positive, true_positive + false_negative),
            "specificity": ratio(true_negative, true_negative + false_positive),
        }
