"""A freshly trained model meets its validation patients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mgscale import progress
from mgscale.evaluate import froc
from mgscale.evaluate.calibration import calibrate, score_breast
from mgscale.evaluate.findings import Scored
from mgscale.evaluate.headline import headline
from mgscale.evaluate.metrics import evaluate
from mgscale.graphstore.store import Store
from mgscale.models.calibration import Calibration
from mgscale.models.saved import Model
from mgscale.predict.reading import View, reading, score_views, without_look
from mgscale.predict.stored import read_stored

_TUNED_SHARES = (0.65, 0.0)  # the second serves where there were too few lesions to tune on


def calibrated(model: Model, store: Store, splits: Sequence[Mapping[str, str]]) -> Model:
    """Under a split by tile there are no validation patients, and the model stays as it is."""
    card = model.card
    if card.settings.split.by == "tile":
        return model
    breasts = read_validation(model, store, splits)
    share = max(_TUNED_SHARES, key=lambda s: _found(model, breasts, s)) if any(card.tuned) else 0.0
    if model.look_backbone:
        without = without_look(breasts)
        if _lesion_auc(model, breasts, share) <= _lesion_auc(model, without, share):
            model, breasts = model.with_look(None), without
    curves = calibrate([[reading(*view, share) for view in views] for views in breasts], card.grid, card.classes)
    curves = curves.model_copy(update={"tuned_share": share})
    model = replace(model, card=model.card.model_copy(update={"calibration": curves}))
    return replace(model, card=model.card.model_copy(update={"validation": _figures(model, breasts)}))


def read_validation(model: Model, store: Store, splits: Sequence[Mapping[str, str]]) -> list[list[View]]:
    """Each member reads the validation patients of its own split, on whom it did not train."""
    breasts: list[list[View]] = []
    held_out = [{p for p, name in split.items() if name == "val" and p in store.patient_ids} for split in splits]
    images = sum(bool(e.tiles) and e.image.patient in own for own in held_out for e in store.entries)
    with progress.bar("Validate", images) as advance:
        for member, patients in zip(model.members, held_out, strict=True):
            for views in read_stored(replace(model, members=(member,)), store, patients):
                breasts.append(views)
                advance(len(views))
    return breasts


def _found(model: Model, breasts: list[list[View]], share: float) -> int:
    """The lesions found, summed over the usual rates of false marks."""
    marks = froc.mark(_uncalibrated(model, breasts, share), [])
    return sum(int(np.sum(marks.hit & (marks.score >= marks.threshold(rate)))) for rate in froc.FALSE_MARKS)


def _lesion_auc(model: Model, breasts: list[list[View]], share: float) -> float:
    """For malignancy, among the lesions found. Zero unless they have both pathologies."""
    from sklearn.metrics import roc_auc_score

    pairs = [
        (pathology == "malignant", finding.p_malignant)
        for result in _uncalibrated(model, breasts, share)
        for finding, hit in zip(result.findings, froc.match(result.findings, result.image), strict=True)
        if hit is not None and (pathology := result.image.lesions[hit].pathology)
    ]
    truth, score = np.array(pairs, float).reshape(-1, 2).T
    return float(roc_auc_score(truth, score)) if len(set(truth)) == 2 else 0


def _uncalibrated(model: Model, breasts: list[list[View]], share: float) -> list[Scored]:
    readings, card = ([reading(*view, share) for view in views] for views in breasts), model.card
    return [result for views in readings for result in score_breast(views, card.grid, card.classes, Calibration())]


def _figures(model: Model, breasts: list[list[View]]) -> dict[str, Any]:
    results = [result for views in breasts for result in score_views(model, views)]
    return headline(evaluate(results, [], model.card.classes).metrics)
