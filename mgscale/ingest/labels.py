"""Tile labels from an image's lesions."""

from dataclasses import dataclass

import cv2
import numpy as np

from mgscale.classes import ANY_LESION, NORMAL, UNLABELLED, lesion_label
from mgscale.datasets.catalog import Image, Lesion
from mgscale.geometry import Frame, Grid, to_offsets

LEAST_COVER = 0.25


@dataclass(frozen=True)
class TileLabels:
    label: np.ndarray  # uint8 [tiles], see `mgscale.classes`
    offsets: np.ndarray  # float32 [tiles, 4]: the lesion on the tile as in `geometry.to_offsets`, or NaN
    in_background: int  # lesions that lie wholly outside the breast


def label_tiles(image: Image, frame: Frame, grid: Grid, cells: np.ndarray) -> TileLabels:
    """A lesion labels the tiles of which it covers a quarter, and always the one it covers most.

    Tiles that it only grazes are unlabelled. The rest are normal if every lesion has a place.
    """
    tiles = frame.to_source(grid.boxes(cells))
    located = [lesion for lesion in image.lesions if lesion.box]
    cover = np.array([_cover(x, tiles) * (not x.in_background) for x in located]).reshape(-1, len(cells))
    in_background = int((cover.max(axis=1) == 0).sum())
    label = np.full(len(cells), NORMAL if image.fully_located and not in_background else UNLABELLED, np.uint8)
    offsets = np.full((len(cells), 4), np.nan, np.float32)
    if not located:
        return TileLabels(label, offsets, 0)

    touched = cover.any(axis=0)
    label[touched] = UNLABELLED
    claims = (cover > 0) & (cover >= np.minimum(LEAST_COVER, cover.max(axis=1, keepdims=True)))
    labels = np.array([lesion_label(lesion.kind, lesion.pathology) for lesion in located])
    # Where lesions share a tile, malignant comes before unknown, and unknown before benign.
    rank = np.array([2 if x.pathology == "malignant" else 1 if x.pathology == "" else 0 for x in located])
    rank = 2 * rank + (labels != ANY_LESION)
    owner = np.where(claims, 2 * rank[:, None] + cover, cover - 1).argmax(axis=0)
    claimed = claims.any(axis=0)
    label[claimed] = labels[owner[claimed]]
    boxes = frame.to_working(np.array([lesion.box for lesion in located]))
    offsets[touched] = to_offsets(boxes[owner[touched]], grid.boxes(cells[touched]))
    return TileLabels(label, offsets, in_background)


def _cover(lesion: Lesion, tiles: np.ndarray) -> np.ndarray:
    """The share of each tile, given as a source box, that lies on the lesion."""
    box = np.array(lesion.box)
    x0, y0, x1, y1 = (np.clip(tiles, np.tile(box[:2], 2), np.tile(box[2:], 2)) - np.tile(box[:2], 2)).T
    if lesion.outline:
        outline = cv2.imdecode(np.frombuffer(lesion.outline, np.uint8), cv2.IMREAD_GRAYSCALE)
        assert outline is not None
        sums = cv2.integral(outline)
        x0, y0, x1, y1 = np.rint([x0, y0, x1, y1]).astype(int)
        area = sums[y1, x1] - sums[y0, x1] - sums[y1, x0] + sums[y0, x0]
    else:
        area = (x1 - x0) * (y1 - y0)
    return area / np.prod(tiles[:, 2:] - tiles[:, :2], axis=1)
