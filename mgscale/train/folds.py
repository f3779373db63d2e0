"""Cross-validation by patient."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from mgscale.datasets.catalog import Image, usable
from mgscale.datasets.splits import cohort
from mgscale.errors import InputError
from mgscale.files import stable_hash


def fold_splits(images: Sequence[Image], split: Mapping[str, str], folds: int, seed: int) -> list[dict[str, str]]:
    """A split for each fold. Annotated training and validation patients take turns to validate; test patients stay."""
    if folds == 1:
        return [dict(split)]
    able = {image.patient for image in usable(images) if image.annotated and split[image.patient] != "test"}
    people = [person for person in cohort(images) if able.intersection(person.patients)]
    if len(people) < 2 * folds:
        raise InputError(
            f"{folds} folds need {2 * folds} annotated patients outside the test; there are {len(people)}."
        )
    people.sort(key=lambda person: (person.stratum, stable_hash(seed, person.patients[0])))
    fold = {patient: number for person, number in zip(people, cycle(range(folds))) for patient in person.patients}
    return [
        {p: "test" if name == "test" else "val" if fold.get(p) == own else "train" for p, name in split.items()}
        for own in range(folds)
    ]
