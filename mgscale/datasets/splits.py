"""Splitting by patient."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mgscale.datasets.catalog import Image, by_patient, malignancy, suitable, usable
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


@dataclass(frozen=True)
class Person:
    """All that a split depends on."""

    patients: tuple[str, ...]  # the ids that share an image; the first stands for them all
    stated: str  # the split that the data give, if any
    stratum: tuple[tuple[str, str], ...] | None  # the kinds and pathologies of their lesions; None if not annotated


def cohort(images: Sequence[Image]) -> list[Person]:
    patients, stated = by_patient(image for image in suitable(images) if image.patient), stated_splits(images)
    people = []
    for group in _sharing_pixels(patients):
        own = [image for patient in group for image in patients[patient]]
        stratum = tuple(sorted({(lesion.kind, lesion.pathology) for image in own for lesion in image.lesions}))
        people.append(Person(tuple(group), _first(stated, group), stratum if any(i.annotated for i in own) else None))
    return people


def split_patients(images: Sequence[Image], shares: SplitSettings, seed: int) -> dict[str, str]:
    return deal(cohort(images), shares, seed, {})


def deal(people: Sequence[Person], shares: SplitSettings, seed: int, saved: Mapping[str, str]) -> dict[str, str]:
    """`train`, `val` or `test` for each patient: as stated, else as `saved`, else at random within strata of lesions.

    Patients without annotations go to training. If none is stated as `val` and none is free,
    validation patients are taken from those stated as `train`. Patients who share an image stay together.
    """
    before = {person: name for person in people if (name := _first(saved, person.patients))}
    split = {person: person.stated or before.get(person, "train") for person in people}
    annotated = [person for person in people if person.stratum is not None]

    def share_out(group: list[Person], targets: dict[str, float], fixed: Mapping[Person, str]) -> None:
        # Dealing stratum after stratum to whichever split is furthest behind keeps each stratum in proportion.
        split.update({person: fixed[person] for person in group if person in fixed})
        dealt = Counter(fixed[person] for person in group if person in fixed)
        free = sorted((p for p in group if p not in fixed), key=lambda p: (p.stratum, stable_hash(seed, p.patients[0])))
        for count, person in enumerate(free, dealt.total() + 1):
            split[person] = min(targets, key=lambda name: dealt[name] - count * targets[name])
            dealt[split[person]] += 1

    stated = {person.stated for person in people}
    held_out = {name: getattr(shares, name) for name in ("val", "test") if name not in stated}
    share_out([p for p in annotated if not p.stated], {"train": 1 - sum(held_out.values()), **held_out}, before)
    training, targets = [p for p in annotated if split[p] == "train"], {"train": 1 - shares.val, "val": shares.val}
    if "val" in held_out and any(before.get(person) == "val" for person in training):
        share_out(training, targets, {person: name for person, name in before.items() if name in targets})
    elif "val" not in split.values():
        share_out(training, targets, {})
    return dict(sorted((patient, split[person]) for person in people for patient in person.patients))


def persons(images: Sequence[Image]) -> dict[str, str]:
    """For each patient, the one who stands for all who share an image with them."""
    groups = _sharing_pixels(by_patient(image for image in suitable(images) if image.patient))
    return {patient: group[0] for group in groups for patient in group}


def refuse_untrainable(images: Sequence[Image], split: dict[str, str], image_labels: bool = False) -> None:
    """Raise unless training and validation patients both have what they need. `image_labels` may stand for places."""
    own = {name: [i for i in usable(images) if split[i.patient] == name] for name in ("train", "val")}
    weak = {malignancy([image]) for image in own["train"] if image.unplaced}
    contrasted = weak >= {True, False} or (weak and any(i.annotated and not i.lesions for i in own["train"]))
    if image_labels and contrasted and any(image.annotated for image in own["val"]):
        return
    if not any(lesion.box for image in own["train"] for lesion in image.lesions):
        raise InputError(
            "No training patient has a lesion with a box or a mask, so there is nothing to learn from. "
            "List lesions in a manifest. Lesions without a place will do for the presets `default` and `fast`, "
            "if there are normal images too, or both pathologies."
        )
    if not any(image.fully_located for image in own["train"]):
        raise InputError("No training image has a place for each of its lesions, so no tile is known to be normal.")
    if not any(image.fully_located or any(x.box for x in image.lesions) for image in own["val"]):
        raise InputError(
            f"No validation patient has labelled tiles, among {len(split)} patients in all. "
            "Add annotated patients, or put one in the split `val`."
        )


def _first(splits: Mapping[str, str], patients: Sequence[str]) -> str:
    return next((splits[patient] for patient in patients if patient in splits), "")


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
