"""Who is fitted on and who is scored. Every division is by patient."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mgscale.errors import InputError
from mgscale.files import stable_hash
from mgscale.masses.settings import MassSettings


@dataclass(frozen=True)
class Round:
    """One pass of the whole method: extractor, search and calibration see `training` and nothing else."""

    name: str
    training: np.ndarray  # indices of masses
    inner: np.ndarray  # the inner fold of each training mass
    held_out: np.ndarray


def plan_rounds(
    patients: np.ndarray, malignant: np.ndarray, stated: Mapping[str, str], settings: MassSettings
) -> list[Round]:
    """The last round gives the saved model. After cross-validation it is one on all patients, and scores nobody."""

    def holding_out(name: str, held: np.ndarray) -> Round:
        training, folds = np.flatnonzero(~held), settings.search.inner_folds
        inner = deal_folds(patients[training], malignant[training], folds, settings.seed, "search.inner_folds")
        return Round(name, training, inner, np.flatnonzero(held))

    split = np.array([stated.get(patient, "") for patient in patients])
    for name in ("test", "val"):
        if (split == name).any():
            return [holding_out(name, split == name)]
    outer = deal_folds(patients, malignant, settings.folds, settings.seed, "folds")
    rounds = [holding_out(f"fold{fold + 1}", outer == fold) for fold in range(settings.folds)]
    return [*rounds, holding_out("all", np.zeros(len(patients), bool))]


def deal_folds(patients: np.ndarray, malignant: np.ndarray, folds: int, seed: int, setting: str) -> np.ndarray:
    """Each mass's fold. Every fold gets both classes."""
    having = {"benign": set(patients[~malignant].tolist()), "malignant": set(patients[malignant].tolist())}
    present = [name for name, group in having.items() if group]
    if not present:
        raise InputError("No patient is left to train on. Put some in the split `train`.")
    if len(present) == 1:
        raise InputError(f"Only one class: every mass to train on is {present[0]}. Add masses of the other class.")
    for name, group in having.items():
        if len(group) < folds:
            raise InputError(
                f"Too few patients for {folds} folds: of those to divide, {len(group)} have a {name} mass, and "
                f"each fold needs one. Add patients, or lower {setting} in --config."
            )
    # Patients with both classes come between the others, so that each class is one run of the deal.
    stratum = {p: (p in having["malignant"]) - (p in having["benign"]) for p in patients.tolist()}
    order = sorted(stratum, key=lambda patient: (stratum[patient], stable_hash(seed, setting, patient)))
    dealt = {patient: place % folds for place, patient in enumerate(order)}
    return np.array([dealt[patient] for patient in patients])


def shuffled_by_patient(patients: np.ndarray, malignant: np.ndarray, seed: int) -> np.ndarray:
    """All of a patient's masses get the label of the first mass of another, drawn without replacement."""
    _, first, owner = np.unique(patients, return_index=True, return_inverse=True)
    return np.random.default_rng(seed).permutation(malignant[first])[owner]
