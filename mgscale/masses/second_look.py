"""DF-dRVFL as a second look at the masses that the detector finds."""

from collections.abc import Sequence

import numpy as np
import torch

from mgscale.masses.backbones import Backbones, Pooler
from mgscale.masses.crops import cut
from mgscale.masses.random_layers import RandomLayers
from mgscale.masses.settings import DENSENET, ExtractorSettings
from mgscale.models.encoder import default_device
from mgscale.models.weights import Weights

EXTRACTOR = ExtractorSettings(backbones=(DENSENET,), views=2)
WIDTHS, ACTIVATION = (24, 24, 24), "sigmoid"


def pooler(backbone: Weights) -> Pooler:
    backbones = Backbones(EXTRACTOR)
    backbones.load_state_dict({name: torch.tensor(value) for name, value in backbone.items()})
    return Pooler(backbones, default_device())


def crops_of(breast: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """`boxes` are in the breast's own pixels."""
    return np.array([cut(breast, tuple(box), EXTRACTOR.context, EXTRACTOR.crop_px) for box in boxes])


class SecondLook:
    """`classifiers` are those of the folds, as `second_look_fitting` makes them."""

    def __init__(self, backbone: Weights, classifiers: Sequence[Weights]) -> None:
        self._pooler, self._classifiers = pooler(backbone), classifiers

    def __call__(self, breast: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """The log odds that a mass in each box is malignant."""
        pooled = self._pooler(crops_of(breast, boxes))
        return np.mean([log_odds(classifier, pooled) for classifier in self._classifiers], axis=0)


def log_odds(classifier: Weights, pooled: np.ndarray) -> np.ndarray:
    weights = tuple(classifier[f"layer.{n}"] for n in range(len(WIDTHS)))
    layers = RandomLayers("drvfl", ACTIVATION, weights, tuple(map(np.zeros, WIDTHS)))
    (design,) = layers.designs((pooled - classifier["mean"]) @ classifier["components"])
    return (design @ classifier["coef"] + classifier["intercept"])[:, 0]
