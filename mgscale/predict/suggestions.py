"""Which images are most worth annotating next."""

from collections.abc import Iterable

import numpy as np
from scipy.special import entr

from mgscale.evaluate.findings import Scored
from mgscale.files import write_csv
from mgscale.locations import Location

_FINDINGS = 3


def doubt(result: Scored) -> float:
    """The entropy, in bits, of whether its best findings are lesions and of whether it is malignant."""
    p = np.array([*(finding.score for finding in result.findings[:_FINDINGS]), result.p_malignant or 0])
    return float((entr(p) + entr(1 - p)).sum() / np.log(2))


def write_suggestions(results: Iterable[Scored], path: Location) -> list[str]:
    """Returns the images' names, most doubtful first."""
    ranked = sorted(((result.image, doubt(result)) for result in results), key=lambda pair: -pair[1])
    rows = ([image.name, image.patient, image.study, image.side, image.view, own] for image, own in ranked)
    write_csv(path, ["image", "patient", "study", "side", "view", "doubt"], rows)
    return [image.name for image, _ in ranked]
