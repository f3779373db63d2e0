"""What a model's networks say of an image, as one reading: folds are averaged, and the others are blended in."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from mgscale.evaluate.calibration import Reading, score_breast
from mgscale.evaluate.findings import Scored, Tiles, lesion_score, peaks
from mgscale.evaluate.odds import blend, with_mass_odds
from mgscale.graphstore.graph import TileGraph
from mgscale.models.calibration import Calibration
from mgscale.models.encoder import default_device
from mgscale.models.inference import read_tiles
from mgscale.models.saved import Model
from mgscale.models.tuned import TunedEncoder

Outputs = tuple[np.ndarray, np.ndarray]  # class probabilities and lesion offsets, by tile or by quarter of a tile
_MOST_LOOKS = 3
_LEAST_LOOKED_AT = 0.1  # of the best peak's score
_LOOK_SHARE = 0.4


class Quarters(NamedTuple):
    """What the tuned encoder and the second look make of the quarters of each tile."""

    probabilities: np.ndarray
    offsets: np.ndarray
    malignant: np.ndarray | None = None  # the second look's log odds, or NaN where it did not look


View = tuple[Tiles, Outputs, Quarters | None]  # an image, with its graph network's reading and that of its pixels


class PixelReader:
    """The model's tuned encoders and second look, if it has any and validation left them a say."""

    def __init__(self, model: Model) -> None:
        self._grid, self._look, saved = model.card.grid, None, model.card.calibration
        heard = model.members if saved is None or saved.tuned_share else ()
        self._encoders = [TunedEncoder(member.tuned, default_device()) for member in heard if member.tuned]
        if model.look_backbone:
            from mgscale.masses.second_look import SecondLook

            self._look = SecondLook(model.look_backbone, [member.look for member in heard if member.look])

    def __bool__(self) -> bool:
        return bool(self._encoders)

    def __call__(self, pixels: np.ndarray, cells: np.ndarray) -> Quarters | None:
        if not self:
            return None
        probabilities, offsets = _mean([encoder(pixels, cells, self._grid.tile_px) for encoder in self._encoders])
        if not self._look:
            return Quarters(probabilities, offsets)
        score = lesion_score(np.concatenate(probabilities))
        best = islice(peaks(self._grid, cells, score, offsets), _MOST_LOOKS)
        suspects = [peak for peak in best if peak.score >= _LEAST_LOOKED_AT * score.max()]
        malignant = np.full(len(score), np.nan)
        for peak, odds in zip(suspects, self._look(pixels, np.array([own.box for own in suspects])), strict=True):
            malignant[peak.near] = odds
        return Quarters(probabilities, offsets, malignant.reshape(len(cells), -1))


def read_graph(model: Model, graph: TileGraph) -> Outputs:
    return _mean([read_tiles(member.network.to(default_device()), graph) for member in model.members])


def reading(tiles: Tiles, by_graph: Outputs, by_pixels: Quarters | None, tuned_share: float) -> Reading:
    if by_pixels is None or not tuned_share:
        return Reading(tiles, *by_graph)
    probabilities = blend([by_graph[0][:, None], by_pixels.probabilities], [1 - tuned_share, tuned_share])
    if by_pixels.malignant is not None:
        probabilities = with_mass_odds(probabilities, by_pixels.malignant, _LOOK_SHARE)
    return Reading(tiles, probabilities, by_pixels.offsets)


def without_look(breasts: Sequence[Sequence[View]]) -> list[list[View]]:
    return [[(tiles, graph, own and own._replace(malignant=None)) for tiles, graph, own in views] for views in breasts]


def score_views(model: Model, views: Sequence[View]) -> list[Scored]:
    """`views` are those of one breast."""
    card = model.card
    curves = card.calibration or Calibration()
    return score_breast([reading(*view, curves.tuned_share) for view in views], card.grid, card.classes, curves)


def _mean(outputs: Sequence[Outputs]) -> Outputs:
    if len(outputs) == 1:
        return outputs[0]
    probabilities, offsets = zip(*outputs, strict=True)
    return blend(probabilities, [1 / len(outputs)] * len(outputs)), np.mean(offsets, axis=0)
