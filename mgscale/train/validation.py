"""The score on validation patients that chooses the epoch."""

import numpy as np

from mgscale.classes import ANY_LESION, BY_PATHOLOGY, NORMAL, SOMEWHERE, UNLABELLED
from mgscale.errors import InputError
from mgscale.evaluate.bootstrap import average_precision
from mgscale.evaluate.findings import image_malignancy, lesion_score
from mgscale.ranks import gather
from mgscale.train.feeds import HeldOut


def validation_score(held_out: HeldOut) -> float:
    """Average precision for lesion tiles or, where no lesion has a place, for whole images.

    With cases of one sort only, it is the mean probability given to that sort.
    """
    by_tile, by_image = [np.empty((0, 2))], []
    for probabilities, label in held_out:
        score, mask = lesion_score(probabilities), int(label.max(initial=UNLABELLED))
        by_tile.append(np.column_stack([score, label > NORMAL])[(label != UNLABELLED) & (label < SOMEWHERE)])
        if mask == NORMAL or mask > SOMEWHERE:
            by_image.append((score.max(), image_malignancy(probabilities), mask & ANY_LESION))
    gathered = gather((np.concatenate(by_tile), np.reshape(by_image, (-1, 3))))
    tiles, images = (np.concatenate(parts) for parts in zip(*gathered, strict=True))
    score, positive = tiles.T
    if not positive.any() and images[:, 2].any():
        masks = images[:, 2].astype(int)
        malignant, benign = (masks & BY_PATHOLOGY[name] > 0 for name in ("malignant", "benign"))
        known = ~(malignant & benign)
        score, positive = (images[known, 1], malignant[known]) if malignant[known].any() else (images[:, 0], masks > 0)
    if not len(score):
        raise InputError("No validation patient has a labelled tile. Check the lesions' places, or the split.")
    if positive.all() or not positive.any() or not np.isfinite(score).all():
        return float(1 - np.abs(score - positive).mean())
    return average_precision(score, positive)
