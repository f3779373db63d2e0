"""What a model learnt from validation patients about the meaning of its scores."""

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.special import expit

from mgscale.settings import Record


class Curve(Record):
    """Platt's: a straight line between log odds."""

    slope: float = 1
    offset: float = 0

    def line(self, log_odds: ArrayLike) -> np.ndarray:
        return self.slope * np.asarray(log_odds, np.float64) + self.offset

    def __call__(self, log_odds: ArrayLike) -> np.ndarray:
        return expit(self.line(log_odds))


class Calibration(Record):
    tuned_share: float = 0  # the tuned encoder's say, against the graph network's
    tile: Curve = Curve()  # that a tile is a lesion
    malignant: Curve = Curve()  # that a lesion is malignant
    finding: Curve = Curve()  # that a finding hits a lesion
    image: Curve = Curve()  # that an image is malignant
    finding_thresholds: dict[str, float | None] = Field(default_factory=dict)  # by false marks an image
    malignancy_threshold: float | None = None  # for an image; it gave the best sum of sensitivity and specificity
    images: int = 0  # the annotated validation images
    lesion_prevalence: float | None = None  # the share of them with a lesion
    malignant_prevalence: float | None = None  # among those whose pathology is known
