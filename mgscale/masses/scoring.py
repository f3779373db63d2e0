"""What a search trial computes: one network's AUC on inner folds, for all ridges at once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

from mgscale.masses.random_layers import Kind, draw_layers
from mgscale.masses.ridge import solve_path

if TYPE_CHECKING:
    from mgscale.masses.estimators import SignClassifier

_CHUNK_ROWS = 2048  # so that a chunk's layers stay in the processor's cache


@dataclass(frozen=True)
class Candidate:
    """Everything about a classifier but its ridge."""

    kind: Kind | Literal["spiking"]
    features: str
    widths: tuple[int, ...]
    activation: str
    seed: int

    def estimator(self, ridge: float) -> "SignClassifier":
        from mgscale.masses.estimators import NETWORKS
        from mgscale.masses.spiking import SpikingClassifier

        if self.kind == "spiking":
            return SpikingClassifier(self.widths[0], random_state=self.seed)
        return NETWORKS[self.kind](self.widths, self.activation, ridge, random_state=self.seed)


@dataclass(frozen=True)
class FoldedRows:
    """Rows sorted by fold. Each fold in `scored` is predicted from all the others."""

    features: Mapping[str, np.ndarray]  # [rows, width] by feature set
    positive: np.ndarray  # bool [rows]
    folds: tuple[slice, ...]
    scored: tuple[slice, ...]

    def others(self, fold: slice) -> np.ndarray:
        return np.r_[: fold.start, fold.stop : len(self.positive)]


def fold_rows(
    features: Mapping[str, np.ndarray], positive: np.ndarray, fold: np.ndarray, scored: int | None = None
) -> FoldedRows:
    """`fold` numbers each row's fold from 0. All folds are scored, unless one is named."""
    order = np.argsort(fold, kind="stable")
    folds = tuple(slice(*ends) for ends in pairwise([0, *np.bincount(fold).cumsum().tolist()]))
    ordered = {name: values[order] for name, values in features.items()}
    return FoldedRows(ordered, positive[order].astype(bool), folds, folds if scored is None else (folds[scored],))


def fold_aucs(candidate: Candidate, rows: FoldedRows, ridges: np.ndarray) -> np.ndarray:
    """[scored folds, ridges]."""
    decisions = zip(rows.scored, held_out_decisions(candidate, rows, ridges), strict=True)
    return np.array([_aucs(decision, rows.positive[fold]) for fold, decision in decisions])


def held_out_decisions(candidate: Candidate, rows: FoldedRows, ridges: np.ndarray) -> Iterator[np.ndarray]:
    """[ridges, rows] for each scored fold: what `candidate.estimator` gives there when fitted on the other folds."""
    x, target = rows.features[candidate.features], np.where(rows.positive, 1.0, -1.0)
    if candidate.kind == "spiking":
        for fold in rows.scored:
            fitted = candidate.estimator(0).fit(x[rows.others(fold)], target[rows.others(fold)])
            yield np.tile(fitted.decision_function(x[fold]), (len(ridges), 1))
        return

    # The random layers depend on neither fold nor ridge, so each row passes through them once.
    rng = np.random.RandomState(candidate.seed)
    layers = draw_layers(candidate.kind, x.shape[1], candidate.widths, candidate.activation, rng)
    designs = [np.empty((len(x), design.shape[1] + 1)) for design in layers.designs(x[:1])]
    for start in range(0, len(x), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        for design, values in zip(designs, layers.designs(x[chunk].astype(np.float64, copy=False)), strict=True):
            design[chunk, :-1], design[chunk, -1] = values, target[chunk]
    fewest = len(x) - max(fold.stop - fold.start for fold in rows.scored)
    outputs = [(_primal if design.shape[1] <= fewest else _dual)(design, rows, ridges) for design in designs]
    for members in zip(*outputs, strict=True):
        yield np.mean(members, axis=0)


def _primal(table: np.ndarray, rows: FoldedRows, ridges: np.ndarray) -> Iterator[np.ndarray]:
    """`table` is B with the targets as a last column. The products of each fold's rows serve every other fold."""
    # Near-centred columns keep the subtraction of the means below from cancelling digits.
    shift = table[:: max(1, len(table) // _CHUNK_ROWS)].mean(axis=0)
    table -= shift
    moments = [(fold, table[fold].T @ table[fold], table[fold].sum(axis=0)) for fold in rows.folds]
    for held_out in rows.scored:
        count = len(table) - (held_out.stop - held_out.start)
        mean = np.sum([total for fold, _, total in moments if fold != held_out], axis=0) / count
        gram = sum(products for fold, products, _ in moments if fold != held_out) - count * np.outer(mean, mean)
        weights = solve_path(gram[:-1, :-1], gram[:-1, -1], ridges)
        yield weights.T @ table[held_out, :-1].T + (shift[-1] + mean[-1] - mean[:-1] @ weights)[:, None]


def _dual(table: np.ndarray, rows: FoldedRows, ridges: np.ndarray) -> Iterator[np.ndarray]:
    for held_out in rows.scored:
        training = table[rows.others(held_out)]
        mean = training.mean(axis=0)
        training -= mean
        design = training[:, :-1]
        weights = design.T @ solve_path(design @ design.T, training[:, -1], ridges)
        yield weights.T @ (table[held_out, :-1] - mean[:-1]).T + mean[-1]


def _aucs(decisions: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Mann-Whitney for each row of `decisions`. `roc_auc_score` would take longer than the fits do."""
    positives, negatives = np.sort(decisions[:, positive]), np.sort(decisions[:, ~positive])
    wins = [
        np.searchsorted(below, above, "left").sum() + np.searchsorted(below, above, "right").sum()
        for above, below in zip(positives, negatives, strict=True)
    ]
    return np.array(wins) / (2 * positives.shape[1] * negatives.shape[1])
