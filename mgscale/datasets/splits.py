"""Splitting by patient."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mgscale.datasets.catalog import Image, by_patient, suitable, usable
from mgscale.datasets.linking import linked
from mgscale.errors import InputError
from mgscale.files import stable_hash
from mgscale.settings import SplitSettings


def split_faults(images: Sequence[Image]) -> Iterator[tuple[Image, str]]:
    """What would let one person lie on both sides of a split, each with the image that shows it."""
    images = suitable(images)
    if nameless := next((image for image in usable(images) if not image.patient), None):
        yield nameless, f"{_place(nameless, 'patient')}: no patient is given, and training needs one."
    patients = by_patient(image for image in images if image.patient)
    for group in _sharing_pixels(patients):
        stated = sorted((i for patient in group for i in patients[patient] if i.split), key=lambda i: i.row)
        if image := next((image for image in stated if image.split != stated[0].split), None):
            other = next((i for i in stated if i.patient == image.patient and i.split != image.split), stated[0])
            if other.patient == image.patient:
                fault = f"puts the same patient in {other.split!r}. All images of a patient must be in one split."
            else:
                twins = " and ".join(i.name for i in _twins([i for p in group for i in patients[p]])[0])
                fault = f"puts another patient in {other.split!r}, and {twins} have identical pixels. Remove one."
            where = f"row {other.row}" if other.row else other.name
            yield image, f"{_place(image, 'split')}: {image.split!r}, but {where} {fault}"


def stated_splits(images: Sequence[Image]) -> dict[str, str]:
    """The split that the data gives each patient. Refuses what `split_faults` finds."""
    for _, message in split_faults(images):
        raise InputError(message)
    return {image.patient: image.split for image in suitable(images) if image.patient and image.split}


def split_patients(images: Sequence[Image], shares: SplitSettings, seed: int) -> dict[str, str]:
    """`train`, `val` or `test` for each patient: as stated, else at random within strata of lesions.

    Patients without annotations go to training. If none is stated as `val` and none is free,
    validation patients are taken from those stated as `train`. Patients who share an image stay together.
    """
    patients = by_patient(image for image in suitable(images) if image.patient)
    stated = stated_splits(images)
    groups = _sharing_pixels(patients)
    for first, *others in groups:  # the first stands for them all
        for other in others:
            patients[first] += patients.pop(other)
            stated |= {first: stated[other]} if other in stated else {}
    split = dict.fromkeys(patients, "train") | stated
    annotated = [patient for patient, own in patients.items() if any(image.annotated for image in own)]

    def deal(group: list[str], targets: dict[str, float]) -> None:
        # Dealing stratum after stratum to whichever split is furthest behind keeps each stratum in proportion.
        strata = {p: sorted({(x.kind, x.pathology) for i in patients[p] for x in i.lesions}) for p in group}
        dealt: Counter[str] = Counter()
        for count, patient in enumerate(sorted(group, key=lambda p: (strata[p], stable_hash(seed, p))), 1):
            split[patient] = min(targets, key=lambda name: dealt[name] - count * targets[name])
            dealt[split[patient]] += 1

    held_out = {name: getattr(shares, name) for name in ("val", "test") if name not in stated.values()}
    deal([p for p in annotated if p not in stated], {"train": 1 - sum(held_out.values()), **held_out})
    if "val" not in split.values():
        deal([p for p in annotated if split[p] == "train"], {"train": 1 - shares.val, "val": shares.val})
    return dict(sorted((patient, split[group[0]]) for group in groups for patient in group))


def persons(images: Sequence[Image]) -> dict[str, str]:
    """For each patient, the one who stands for all who share an image with them."""
    groups = _sharing_pixels(by_patient(image for image in suitable(images) if image.patient))
    return {patient: group[0] for group in groups for patient in group}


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


def _twins(images: list[Image]) -> list[tuple[Image, Image]]:
    """Images of different patients with identical pixels."""
    first: dict[str, Image] = {}
    pairs = ((first.setdefault(image.fingerprint, image), image) for image in images if image.fingerprint)
    return [(one, other) for one, other in pairs if one.patient != other.patient]


def _sharing_pixels(patients: dict[str, list[Image]]) -> list[list[str]]:
    twins = _twins([image for own in patients.values() for image in own])
    return linked(list(patients), [(one.patient, other.patient) for one, other in twins])


def _place(image: Image, column: str) -> str:
    return f"Manifest row {image.row}, column {column}" if image.row else image.name
