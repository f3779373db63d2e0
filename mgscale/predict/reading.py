"""What a model's networks say of an image, as one reading: folds are averaged, and the tuned encoder is blended in."""

from collections.abc import Sequence

import numpy as np

from mgscale.evaluate.calibration import Reading, score_breast
from mgscale.evaluate.findings import Scored, Tiles
from mgscale.evaluate.odds import blend
from mgscale.graphstore.graph import TileGraph
from mgscale.models.calibration import Calibration
from mgscale.models.encoder import default_device
from mgscale.models.inference import read_tiles
from mgscale.models.saved import Model
from mgscale.models.tuned import TunedEncoder

Outputs = tuple[np.ndarray, np.ndarray]  # class probabilities and lesion offsets, by tile or by quarter of a tile
View = tuple[Tiles, Outputs, Outputs | None]  # an image, as its graph network and its tuned encoder read it


class PixelReader:
    """The model's tuned encoders, if it has any and validation left them a say."""

    def __init__(self, model: Model) -> None:
        self._tile_px, saved = model.card.grid.tile_px, model.card.calibration
        heard = model.members if saved is None or saved.tuned_share else ()
        self._encoders = [TunedEncoder(member.tuned, default_device()) for member in heard if member.tuned]

    def __bool__(self) -> bool:
        return bool(self._encoders)

    def __call__(self, pixels: np.ndarray, cells: np.ndarray) -> Outputs | None:
        return _mean([encoder(pixels, cells, self._tile_px) for encoder in self._encoders]) if self else None


def read_graph(model: Model, graph: TileGraph) -> Outputs:
    return _mean([read_tiles(member.network.to(default_device()), graph) for member in model.members])


def reading(tiles: Tiles, by_graph: Outputs, by_pixels: Outputs | None, tuned_share: float) -> Reading:
    if by_pixels is None or not tuned_share:
        return Reading(tiles, *by_graph)
    return Reading(tiles, blend([by_graph[0][:, None], by_pixels[0]], [1 - tuned_share, tuned_share]), by_pixels[1])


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
