"""The candidates of the search, and the calibrated classifiers that come out of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit
from sklearn.base import ClassifierMixin
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from mgscale.masses.estimators import SignClassifier
from mgscale.masses.scoring import Candidate, FoldedRows
from mgscale.masses.settings import SearchSettings

PAPER_DEPTH = 3
_FLAT_SLOPE = 1e-3


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    ridge: float
    inner_auc: float


@dataclass(frozen=True)
class Calibrated:
    choice: Choice
    estimator: SignClassifier
    slope: float
    offset: float

    def probabilities(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        decisions = self.estimator.decision_function(features[self.choice.candidate.features])
        return expit(self.slope * decisions + self.offset)


def list_candidates(settings: SearchSettings, seed: int) -> list[Candidate]:
    """The paper's ladders of equal widths, then deep networks drawn at random, each layer with a width of its own.

    They depend on no score, so one search can serve all outer folds.
    """
    rng, usual, found = np.random.default_rng(seed), settings.activations[0], []
    layers_seed = int(rng.integers(2**32))
    for features in settings.features:
        shapes: list[tuple] = [(kind, (w,), usual) for kind in ("elm", "rvfl") for w in settings.shallow_widths]
        shapes += [("spiking", (width,), "relu") for width in settings.spiking_widths]
        shapes += [(kind, (w,) * PAPER_DEPTH, usual) for kind in ("drvfl", "edrvfl") for w in settings.widths]
        for draw in range(settings.draws):
            widths = rng.choice(settings.widths, rng.integers(1, settings.max_depth + 1)).tolist()
            kind = settings.keep[draw % len(settings.keep)]
            shapes.append((kind, tuple(widths), str(rng.choice(settings.activations))))
        found += [Candidate(kind, features, widths, activation, layers_seed) for kind, widths, activation in shapes]
    return list(dict.fromkeys(found))


def best_of_each(candidates: Sequence[Candidate], ridges: Sequence[float], aucs: np.ndarray) -> list[Choice]:
    """For each kind and feature set, best first. `aucs` is [candidates, ridges]. Of equals, the simplest wins."""
    choices = [Choice(candidates[c], ridges[r], float(auc)) for (c, r), auc in np.ndenumerate(aucs)]
    best: dict[tuple[str, str], Choice] = {}
    for choice in sorted(choices, key=lambda c: (-round(c.inner_auc, 9), sum(c.candidate.widths), -c.ridge)):
        best.setdefault((choice.candidate.kind, choice.candidate.features), choice)
    return list(best.values())


def calibrate(
    choice: Choice, inner: Sequence[FoldedRows], features: Mapping[str, np.ndarray], malignant: np.ndarray
) -> Calibrated:
    """Fit on all training rows, with Platt's sigmoid from the decisions on the inner folds."""

    def fitted(x: np.ndarray, y: np.ndarray) -> tuple[SignClassifier, float, float]:
        # Under a strong ridge, level and spread differ more between fits than decisions do between classes.
        # So each fit's decisions are measured against those on its own training rows.
        estimator = choice.candidate.estimator(choice.ridge).fit(x, y)
        own = estimator.decision_function(x)
        return estimator, float(own.mean()), float(own.std()) or 1.0

    decisions, truth, name = [], [], choice.candidate.features
    for rows in inner:
        for fold in rows.scored:
            others = rows.others(fold)
            estimator, level, spread = fitted(rows.features[name][others], rows.positive[others])
            decisions.append((estimator.decision_function(rows.features[name][fold]) - level) / spread)
            truth.append(rows.positive[fold])
    slope, offset = platt(np.hstack(decisions), np.hstack(truth))
    estimator, level, spread = fitted(features[name], malignant)
    return Calibrated(choice, estimator, slope / spread, offset - slope * level / spread)


def platt(decisions: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Slope and offset. The targets stop short of 0 and 1, so that classes which separate give a finite slope."""
    target = np.where(truth, (truth.sum() + 1) / (truth.sum() + 2), 1 / ((~truth).sum() + 2))
    scale = decisions.std() or 1.0
    twice, labels = np.tile(decisions / scale, 2)[:, None], np.repeat([1, 0], len(truth))
    fitted = LogisticRegression(C=1e6, tol=1e-8).fit(twice, labels, sample_weight=np.r_[target, 1 - target])
    if fitted.coef_[0, 0] <= 0:  # no better than chance: say so, but never turn the ranking round
        return _FLAT_SLOPE / float(scale), float(logit(target.mean()))
    return float(fitted.coef_[0, 0] / scale), float(fitted.intercept_[0])


def comparisons(rows: int, seed: int) -> dict[str, ClassifierMixin]:
    """The paper's traditional classifiers, for `rows` training rows. Nothing about them is searched."""
    return {
        "svm": SVC(),
        "knn": KNeighborsClassifier(min(5, rows)),
        "tree": DecisionTreeClassifier(random_state=seed % 2**32),
        "bagged_trees": BaggingClassifier(n_estimators=20, random_state=seed % 2**32),
    }
