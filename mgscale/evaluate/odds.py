"""Class probabilities [..., 5] as log odds, in which they are calibrated and blended."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, softmax

from mgscale.classes import CLASSES, MALIGNANT_CLASSES

_TINY = 1e-300
_MASSES = [CLASSES.index("mass_malignant"), CLASSES.index("mass_benign")]
_IS_MALIGNANT = np.isin(range(1, len(CLASSES)), MALIGNANT_CLASSES)


def log_odds(probability: ArrayLike) -> np.ndarray:
    return logit(np.clip(np.asarray(probability, np.float64), _TINY, 1 - 1e-15))


def lesion_odds(probabilities: np.ndarray) -> np.ndarray:
    return _log_sum(probabilities[..., 1:]) - _log_sum(probabilities[..., :1])


def malignant_odds(probabilities: np.ndarray) -> np.ndarray:
    """Given a lesion."""
    return _log_sum(probabilities[..., 1:][..., _IS_MALIGNANT]) - _log_sum(probabilities[..., 1:][..., ~_IS_MALIGNANT])


def with_odds(probabilities: np.ndarray, lesion: np.ndarray, malignant: np.ndarray) -> np.ndarray:
    """A class that was impossible stays so."""
    shift = (malignant - malignant_odds(probabilities))[..., None] * _IS_MALIGNANT
    return _joined(lesion, _kinds(probabilities) + shift)


def with_mass_odds(probabilities: np.ndarray, malignant: np.ndarray, share: float) -> np.ndarray:
    """The log odds that a mass is malignant, moved by `share` towards `malignant` where that is not NaN."""
    masses = probabilities[..., _MASSES].astype(np.float64)
    own = _log_sum(masses[..., :1]) - _log_sum(masses[..., 1:])
    odds = np.where(np.isnan(malignant), own, (1 - share) * own + share * malignant)
    moved = probabilities.astype(np.float64)
    moved[..., _MASSES] = masses.sum(axis=-1, keepdims=True) * expit(odds[..., None] * [1, -1])
    return moved


def blend(sources: Sequence[np.ndarray], shares: Sequence[float]) -> np.ndarray:
    """A weighted mean in log odds. Shapes broadcast."""
    lesion, kinds = (sum(s * odds(p) for p, s in zip(sources, shares, strict=True)) for odds in (lesion_odds, _kinds))
    return _joined(np.asarray(lesion), np.asarray(kinds))


def _kinds(probabilities: np.ndarray) -> np.ndarray:
    kinds = probabilities[..., 1:].astype(np.float64)
    return np.where(kinds > 0, np.log(kinds + _TINY), -1e4)


def _joined(lesion: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    return np.concatenate([expit(-lesion)[..., None], expit(lesion)[..., None] * softmax(kinds, -1)], -1)


def _log_sum(probabilities: np.ndarray) -> np.ndarray:
    # Below this float32 has only zero.
    return np.log(probabilities.sum(axis=-1, dtype=np.float64) + 1e-45)
