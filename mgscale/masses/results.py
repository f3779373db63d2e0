"""What a run writes about its held-out masses: the table of predictions, and the metrics."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.metrics import brier_score_loss

from mgscale.evaluate.bootstrap import DRAWS, Bootstrap
from mgscale.files import write_csv
from mgscale.locations import Location
from mgscale.masses.cases import Mass
from mgscale.masses.folds import Round
from mgscale.masses.job import Outcome
from mgscale.masses.metrics import six_metrics
from mgscale.masses.selection import Choice


def write_predictions(path: Location, masses: Sequence[Mass], rounds: Sequence[Round], outcome: Outcome) -> None:
    held_out = [(masses[number], round_.name) for round_ in rounds for number in round_.held_out]
    rows = (
        [mass.image.name, mass.image.patient, name, mass.pathology, p]
        for (mass, name), p in zip(held_out, outcome.scores["model", ""].tolist(), strict=True)
    )
    write_csv(path, ["image", "patient", "split", "pathology", "p_malignant"], rows)


def summarise(held_out: Sequence[Mass], rounds: Sequence[Round], outcome: Outcome) -> dict[str, Any]:
    """The figures of metrics.json. Held-out masses of all folds are pooled."""
    patients = [mass.image.patient for mass in held_out]
    truth, bootstrap = np.array([mass.pathology == "malignant" for mass in held_out]), Bootstrap(patients)
    table: dict[str, dict[str, Any]] = {}
    for (kind, features), score in sorted(outcome.scores.items()):
        table.setdefault(kind, {})[features] = six_metrics(score, truth, bootstrap.index(patients), bootstrap)
    return {
        "split": rounds[0].name if len(rounds) == 1 else "cross-validation",
        "masses": len(held_out),
        "malignant": int(truth.sum()),
        "patients": len(set(patients)),
        "bootstrap_draws": DRAWS,
        **table.pop("model")[""],
        "brier": float(brier_score_loss(truth, outcome.scores["model", ""], pos_label=True)),
        "chosen": {round_.name: _describe(choice) for round_, choice in zip(rounds, outcome.choices, strict=True)},
        "classifiers": table,
    }


def _describe(choice: Choice) -> dict[str, Any]:
    facts = {"widths": list(choice.candidate.widths), "ridge": choice.ridge, "inner_auc": choice.inner_auc}
    return asdict(choice.candidate) | facts
