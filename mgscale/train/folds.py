"""Cross-validation by patient."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from mgscale.datasets.catalog import Image, usable
from mgscale.datasets.splits import persons
from mgscale.errors import InputError
from mgscale.files import stable_hash


def fold_splits(images: Sequence[Image], split: Mapping[str, str], folds: int, seed: int) -> list[dict[str, str]]:
    """A split for each fold. Annotated training and validation patients take turns to validate; test patients stay."""
    if folds == 1:
        return [dict(split)]
    person, strata = persons(images), dict[str, set[tuple[str, str]]]()
    for image in usable(images):
        if image.annotated and split[image.patient] != "test":
            strata.setdefault(person[image.patient], set()).update((x.kind, x.pathology) for x in image.lesions)
    if len(strata) < 2 * folds:
        raise InputError(
            f"{folds} folds need {2 * folds} annotated patients outside the test; there are {len(strata)}."
        )
    fold = dict(zip(sorted(strata, key=lambda p: (sorted(strata[p]), stable_hash(seed, p))), cycle(range(folds))))
    return [
        {p: "test" if name == "test" else "val" if fold.get(person[p]) == own else "train" for p, name in split.items()}
        for own in range(folds)
    ]
