"""One round after its extractors are fitted: inner folds for the search, then every classifier's held-out scores."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit

from mgscale.masses.folds import Round
from mgscale.masses.scoring import FoldedRows, fold_rows
from mgscale.masses.selection import Calibrated, Choice, calibrate, comparisons
from mgscale.masses.settings import LOGIT, MassSettings

Features = Mapping[str, np.ndarray]  # by feature set, with a row for every mass
Scores = dict[tuple[str, str], np.ndarray]  # by classifier and feature set; above a half means malignant


def extractor_rows(round_: Round, settings: MassSettings) -> list[np.ndarray]:
    """The masses that each of a round's extractors is fitted on. The last one is the round's own.

    An extractor's features of its own training masses look too good, and would mislead search and calibration.
    So extractor k leaves out inner fold k. Tuning is too dear to repeat: one extractor leaves out fold 0.
    """
    without = [round_.training[round_.inner != fold] for fold in range(settings.search.inner_folds)]
    return without[:1] if settings.extractor.fine_tune else [*without, round_.training]


def inner_folds(
    round_: Round, features: Sequence[Features], malignant: np.ndarray, settings: MassSettings
) -> list[FoldedRows]:
    """`features` come from the extractors of `extractor_rows`. No held-out mass is among the result's rows."""
    rows, names = round_.training, settings.search.features
    return [
        fold_rows({name: own[name][rows] for name in names}, malignant[rows], round_.inner, scored=fold)
        for fold, own in enumerate(features[: settings.search.inner_folds])
    ]


def finish_round(
    round_: Round,
    choices: Sequence[Choice],
    inner: Sequence[FoldedRows],
    features: Features,
    malignant: np.ndarray,
    settings: MassSettings,
) -> tuple[Calibrated, Scores]:
    """The round's model, and the scores of its held-out masses, whose labels are not read."""
    training = {name: values[round_.training] for name, values in features.items()}
    held_out, labels = {name: values[round_.held_out] for name, values in features.items()}, malignant[round_.training]
    kept = next(choice for choice in choices if choice.candidate.kind in settings.search.keep)
    model = calibrate(kept, inner, training, labels)
    if not len(round_.held_out):
        return model, {}
    scores: Scores = {("model", ""): model.probabilities(held_out), ("softmax", "fea24"): expit(held_out[LOGIT])}
    for choice in choices:
        classifier = model if choice is kept else calibrate(choice, inner, training, labels)
        scores[choice.candidate.kind, choice.candidate.features] = classifier.probabilities(held_out)
    for name in settings.search.features:
        for kind, peer in comparisons(len(labels), settings.seed).items():
            peer.fit(training[name], labels)
            x = held_out[name]
            scores[kind, name] = expit(peer.decision_function(x)) if kind == "svm" else peer.predict_proba(x)[:, 1]
    return model, scores
