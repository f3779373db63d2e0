"""The five tile classes, and tile labels as sets of them.

A label is a bit mask of the classes that a tile may have. One bit is a five-class label, several
bits are a lesion whose class is not known, and no bit is an unlabelled tile. In training,
SOMEWHERE marks the tiles of an image that has a lesion of those classes at an unknown place.
"""

from collections.abc import Sequence

import numpy as np

CLASSES = ("normal", "mass_malignant", "mass_benign", "calc_malignant", "calc_benign")
MALIGNANT_CLASSES = [1, 3]

UNLABELLED = 0
NORMAL = 0b00001
ANY_LESION = 0b11110
SOMEWHERE = 0b100000
BY_PATHOLOGY = {"malignant": 0b01010, "benign": 0b10100}


def class_index(label: np.ndarray) -> np.ndarray:
    """Each label's index into CLASSES, or -1 where it is not one class."""
    return np.where(np.bitwise_count(label) == 1, np.bitwise_count(label - 1).astype(np.int64), -1)


def lesion_label(kind: str, pathology: str) -> int:
    """The label of a lesion's tiles; `pathology` is empty where unknown."""
    if kind == "other" or not pathology:
        return ANY_LESION
    return 1 << CLASSES.index(f"{kind[:4]}_{pathology}")


def possible(taught: Sequence[str]) -> int:
    """The lesion classes that a model may predict. It may have been taught a pathology without a kind."""
    masks = [BY_PATHOLOGY.get(name) or 1 << CLASSES.index(name) for name in taught]
    return int(np.bitwise_or.reduce(masks)) & ANY_LESION or ANY_LESION
