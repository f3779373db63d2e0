"""Splitting by patient."""

from collections import Counter
from collections.abc import Sequence

from mgscale.datasets.catalog import Image, by_patient, usable
from mgscale.errors import InputError
from mgscale.files import stable_hash
from mgscale.settings import SplitSettings


def stated_splits(images: Sequence[Image]) -> dict[str, str]:
    """The split that the data gives each patient. Refuses a missing patient, or one in two splits."""
    first: dict[str, Image] = {}
    for image in images:
        if not image.patient and not image.problem:
            raise InputError(f"{_place(image, 'patient')}: no patient is given, and training needs one.")
        if image.patient and image.split and first.setdefault(image.patient, image).split != image.split:
            other = first[image.patient]
            raise InputError(
                f"{_place(image, 'split')}: {image.split!r}, but row {other.row} puts the same patient in "
                f"{other.split!r}. All images of a patient must be in one split."
            )
    return {patient: image.split for patient, image in first.items()}


def split_patients(images: Sequence[Image], shares: SplitSettings, seed: int) -> dict[str, str]:
    """`train`, `val` or `test` for each patient: as stated, else at random within strata of lesions.

    Patients without annotations go to training. If none is stated as `val` and none is free,
    validation patients are taken from those stated as `train`.
    """
    patients = by_patient(image for image in images if image.patient)
    stated = stated_splits(images)
    split = dict.fromkeys(patients, "train") | stated
    annotated = [patient for patient, own in patients.items() if any(image.annotated for image in own)]

    def deal(group: list[str], targets: dict[str, float]) -> None:
        # Dealing stratum after stratum to whichever split is furthest behind keeps each stratum in proportion.
        strata = {p: sorted({(x.kind, x.pathology) for i in patients[p] for x in i.lesions}) for p in group}
        dealt: Counter[str] = Counter()
        for count, patient in enumerate(sorted(group, key=lambda p: (strata[p], stable_hash(seed, p))), 1):
            split[patient] = min(targets, key=lambda name: dealt[name] - count * targets[name])
            dealt[split[patient]] += 1

    held_out = {name: share for name, share in shares if name not in stated.values()}
    deal([p for p in annotated if p not in stated], {"train": 1 - sum(held_out.values()), **held_out})
    if "val" not in split.values():
        deal([p for p in annotated if split[p] == "train"], {"train": 1 - shares.val, "val": shares.val})
    return split


def refuse_untrainable(images: Sequence[Image], split: dict[str, str]) -> None:
    """Raise unless training and validation patients both have what they need."""
    own = {name: [i for i in usable(images) if split[i.patient] == name] for name in ("train", "val")}
    if not any(lesion.box for image in own["train"] for lesion in image.lesions):
        raise InputError(
            "No training patient has a lesion with a box or a mask, so there is nothing to learn from. "
            "List lesions in a manifest."
        )
    if not any(image.fully_located for image in own["train"]):
        raise InputError("No training image has a place for each of its lesions, so no tile is known to be normal.")
    if not any(image.fully_located or any(x.box for x in image.lesions) for image in own["val"]):
        raise InputError(
            f"No validation patient has labelled tiles, among {len(split)} patients in all. "
            "Add annotated patients, or put one in the split `val`."
        )


def _place(image: Image, column: str) -> str:
    return f"Manifest row {image.row}, column {column}" if image.row else image.name
