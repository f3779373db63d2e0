"""Coordinates. A box is (x0, y0, x1, y1) on pixel edges, from the top left."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Grid:
    """The working resolution and the tile size at that resolution."""

    spacing_mm: float
    tile_px: int

    def boxes(self, cells: np.ndarray) -> np.ndarray:
        """Working-pixel boxes [n, 4] of grid cells [n, 2], given as (row, column)."""
        corners = cells[:, ::-1].astype(np.float64) * self.tile_px
        return np.hstack([corners, corners + self.tile_px])


@dataclass(frozen=True)
class Frame:
    """The invertible map between a source image and its working image.

    The working image is the source's `crop`, resized to `width` by `height` square pixels and
    mirrored where needed to put the chest wall on the left.
    """

    crop: tuple[int, int, int, int]
    width: int
    height: int
    mirrored: bool

    def to_working(self, source_px: ArrayLike) -> np.ndarray:
        return self._mirror((np.reshape(source_px, (-1, 4)) - self._origin) * self._scale)

    def to_source(self, working_px: ArrayLike) -> np.ndarray:
        return self._mirror(np.reshape(working_px, (-1, 4))) / self._scale + self._origin

    def clip(self, source_px: np.ndarray) -> np.ndarray:
        """Boxes cut to the crop, since the last tiles of the grid overhang it."""
        return np.clip(source_px, self._origin, self.crop[2:] * 2)

    def on_source(self, working: np.ndarray, width: int, height: int, scale: ArrayLike = 1) -> np.ndarray:
        """A working picture put in its place on a black source image, whose size is multiplied by `scale`."""
        scale = np.broadcast_to(scale, 2)
        (x0, y0), (x1, y1), size = np.rint(np.reshape([*self.crop, width, height], (3, 2)) * scale).astype(int)
        picture = working[: self.height, : self.width]
        canvas = np.zeros(size[::-1], working.dtype)
        canvas[y0:y1, x0:x1] = resize(cv2.flip(picture, 1) if self.mirrored else picture, x1 - x0, y1 - y0)
        return canvas

    @property
    def _origin(self) -> np.ndarray:
        return np.array(self.crop[:2] * 2)

    @property
    def _scale(self) -> np.ndarray:
        x0, y0, x1, y1 = self.crop
        return np.array([self.width / (x1 - x0), self.height / (y1 - y0)] * 2)

    def _mirror(self, boxes: np.ndarray) -> np.ndarray:
        if not self.mirrored:
            return boxes
        return boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [self.width, 0, self.width, 0]


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def contains(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[boxes, points]: whether each box holds each (x, y) point."""
    return np.all((boxes[:, None, :2] <= points) & (points <= boxes[:, None, 2:]), axis=2)


def to_offsets(boxes: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    """Each box as seen from its square tile: the centre's shift and the log of the size, in tiles."""
    side = tiles[:, 2:] - tiles[:, :2]
    return np.hstack([(centres(boxes) - centres(tiles)) / side, np.log((boxes[:, 2:] - boxes[:, :2]) / side)])


def from_offsets(offsets: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    side = tiles[:, 2:] - tiles[:, :2]
    centre, half = centres(tiles) + offsets[:, :2] * side, np.exp(offsets[:, 2:]) * side / 2
    return np.hstack([centre - half, centre + half])


def resize(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    """Average where an axis shrinks, and interpolate where it grows."""
    smaller = min(width, picture.shape[1]), min(height, picture.shape[0])
    picture = cv2.resize(picture, smaller, interpolation=cv2.INTER_AREA)
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_CUBIC)
