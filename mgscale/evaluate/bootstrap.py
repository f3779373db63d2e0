"""Ranking metrics under a patient bootstrap. Column 0 of every result is the sample as observed."""

from collections.abc import Iterable
from typing import NamedTuple, TypedDict

import numpy as np
from numba import njit
from scipy import sparse

DRAWS = 2000


class Interval(TypedDict):
    """A figure and its 95% percentile interval."""

    value: float
    low: float
    high: float


class Sweep(NamedTuple):
    auc: np.ndarray  # [draws]; NaN without both positives and negatives
    average_precision: np.ndarray  # [draws]
    found: np.ndarray  # [budgets, draws]: positives above the lowest threshold that keeps within each budget


class Bootstrap:
    """Patients drawn with replacement. One object serves all metrics, so their draws are paired."""

    def __init__(self, patients: Iterable[str], draws: int = DRAWS) -> None:
        self._index = {patient: i for i, patient in enumerate(sorted(set(patients)))}
        n = len(self._index)
        rng, self.copies = np.random.default_rng(0), np.ones((n, 1 + draws), np.uint8)
        for draw in range(1, 1 + draws):
            self.copies[:, draw] = rng.multinomial(n, np.full(n, 1 / n))

    def index(self, patients: Iterable[str]) -> np.ndarray:
        return np.array([self._index[patient] for patient in patients], np.int64)

    def count(self, patient: np.ndarray, group: np.ndarray | None = None, groups: int = 1) -> np.ndarray:
        """[groups, draws]: how many cases, each given by its patient's index, fall in each group."""
        group = np.zeros_like(patient) if group is None else group
        return sparse.csr_array((np.ones(len(patient)), (group, patient)), (groups, len(self.copies))) @ self.copies

    def sweep(
        self, score: np.ndarray, positive: np.ndarray, patient: np.ndarray, budgets: np.ndarray | None = None
    ) -> Sweep:
        """`budgets` [budgets, draws] are numbers of false positives."""
        order = np.argsort(-score, kind="stable")
        budgets = np.empty((0, self.copies.shape[1])) if budgets is None else budgets
        ranked = score[order].astype(np.float64), positive[order].astype(bool), patient[order]
        return Sweep(*_sweep(*ranked, self.copies, budgets))


def average_precision(score: np.ndarray, positive: np.ndarray) -> float:
    return float(Bootstrap([""], draws=0).sweep(score, positive, np.zeros(len(score), np.int64)).average_precision[0])


def interval(draws: np.ndarray) -> Interval | None:
    """None where the figure is undefined. Draws in which it is undefined are left out."""
    if not np.isfinite(draws[0]):
        return None
    low, high = np.nanpercentile(draws[1:], [2.5, 97.5])
    return Interval(value=float(draws[0]), low=float(low), high=float(high))


def ratio(counted: np.ndarray, total: np.ndarray) -> Interval | None:
    return interval(counted / np.where(total > 0, total, np.nan))


@njit(cache=True, error_model="numpy")
def _sweep(
    score: np.ndarray, positive: np.ndarray, patient: np.ndarray, copies: np.ndarray, budgets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lowers the threshold through the ranked cases once for all draws; scikit-learn would sort for each.

    Most cases are negative. They are only counted, until a score that some positive has.
    """
    draws = copies.shape[1]
    true, false, area, precision = np.zeros(draws), np.zeros(draws, np.int32), np.zeros(draws), np.zeros(draws)
    tied_true, tied_false, found = np.zeros(draws, np.int32), np.zeros(draws, np.int32), np.zeros(budgets.shape)
    stop = 0
    while stop < len(score):
        start, stop = stop, stop + 1
        while stop < len(score) and score[stop] == score[start]:
            stop += 1
        gains = positive[start:stop].any()
        for case in range(start, stop):
            total, own = tied_true if positive[case] else tied_false if gains else false, copies[patient[case]]
            for d in range(draws):
                total[d] += own[d]
        if not gains:
            continue
        for d in range(draws):
            area[d] += tied_true[d] * (false[d] + tied_false[d] / 2)
            true[d], false[d] = true[d] + tied_true[d], false[d] + tied_false[d]
            precision[d] += tied_true[d] * true[d] / max(true[d] + false[d], 1.0)
        tied_true[:], tied_false[:] = 0, 0
        for b in range(len(budgets)):
            for d in range(draws):
                found[b, d] = true[d] if false[d] <= budgets[b, d] else found[b, d]
    return 1 - area / (true * false), np.where(false > 0, precision / true, np.nan), found
