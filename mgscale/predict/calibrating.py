"""A freshly trained model meets its validation patients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mgscale import progress
from mgscale.evaluate import froc
from mgscale.evaluate.calibration import calibrate, score_breast
from mgscale.evaluate.headline import headline
from mgscale.evaluate.metrics import evaluate
from mgscale.graphstore.store import Store
from mgscale.models.calibration import Calibration
from mgscale.models.saved import Model
from mgscale.predict.reading import View, reading, score_views
from mgscale.predict.stored import read_stored

_TUNED_SHARES = (0.65, 0.0)  # the second serves where there were too few lesions to tune on


def calibrated(model: Model, store: Store, splits: Sequence[Mapping[str, str]]) -> Model:
    """Under a split by tile there are no validation patients, and the model stays as it is."""
    card = model.card
    if card.settings.split.by == "tile":
        return model
    breasts = read_validation(model, store, splits)
    share = max(_TUNED_SHARES, key=lambda s: _found(model, breasts, s)) if any(card.tuned) else 0.0
    curves = calibrate([[reading(*view, share) for view in views] for views in breasts], card.grid, card.classes)
    curves = curves.model_copy(update={"tuned_share": share})
    model = replace(model, card=card.model_copy(update={"calibration": curves}))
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
    card = model.card
    readings = ([reading(*view, share) for view in views] for views in breasts)
    marks = froc.mark(
        [r for views in readings for r in score_breast(views, card.grid, card.classes, Calibration())], []
    )
    return sum(int(np.sum(marks.hit & (marks.score >= marks.threshold(rate)))) for rate in froc.FALSE_MARKS)


def _figures(model: Model, breasts: list[list[View]]) -> dict[str, Any]:
    results = [result for views in breasts for result in score_views(model, views)]
    return headline(evaluate(results, [], model.card.classes).metrics)
