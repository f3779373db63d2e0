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
    rows = [[r.image.name, r.image.patient, r.image.study, r.image.side, r.image.view, doubt(r)] for r in results]
    rows.sort(key=lambda row: row[-1], reverse=True)
    write_csv(path, ["image", "patient", "study", "side", "view", "doubt"], rows)
    return [str(row[0]) for row in rows]
