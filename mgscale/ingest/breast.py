"""Finding the breast on a small copy of a mammogram, without background, film labels or borders."""

import cv2
import numpy as np
from scipy import ndimage

from mgscale.errors import ImageError

THUMBNAIL_MM = 1.0  # so the sizes below are in pixels and in millimetres alike
_BORDER_MM = 12
_STRAIGHT_BORDER_MM = 24
_THINNEST_TISSUE_MM = 13
_SMALLEST_BREAST_MM2 = 300


def find_breast(thumbnail: np.ndarray) -> np.ndarray:
    """The breast's mask, for an image at `THUMBNAIL_MM` with tissue bright."""
    grey = cv2.medianBlur(thumbnail.astype(np.float32), 3)
    darkest, brightest = np.percentile(grey, [2, 99.5])
    if brightest <= darkest:
        raise ImageError("no breast was found in it")
    grey = (grey - darkest) / (brightest - darkest)
    _refuse_negative(grey)
    tissue = (grey > _air_level(grey)) & ~_film_borders(grey)
    # Opening cuts the thin bridges by which labels and edge glare touch the breast.
    cores = cv2.morphologyEx(
        tissue.view(np.uint8),
        cv2.MORPH_OPEN,
        _disc(_THINNEST_TISSUE_MM),
        borderType=cv2.BORDER_CONSTANT,
        borderValue=0,
    )
    count, regions = cv2.connectedComponents(cores, connectivity=4)
    brightness = np.bincount(regions.ravel(), grey.clip(0, 1).ravel() * cores.ravel(), count)
    breast = (regions == brightness.argmax()) & (cores > 0)
    if breast.sum() < _SMALLEST_BREAST_MM2:
        raise ImageError("no breast was found in it")
    # The opening also took the nipple and the corners; this gives them back.
    breast = cv2.dilate(breast.view(np.uint8), _disc(9)).view(bool) & tissue
    return ndimage.binary_fill_holes(breast)


def faces_left(breast: np.ndarray) -> bool:
    """Whether the chest wall, where the breast is tallest, is on the right."""
    heights = np.trim_zeros(breast.sum(axis=0))
    quarter = len(heights) // 4
    return bool(heights[-quarter:].sum() > heights[:quarter].sum())


def _air_level(grey: np.ndarray) -> float:
    """A level just above the air, which on film is neither black nor even."""
    local_range = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    air = grey[(local_range < 0.02) & (grey < 0.25) & ~_margins(grey)]
    return 0.04 + (float(np.percentile(air, 70)) if air.size > 0.03 * grey.size else 0)


def _margins(grey: np.ndarray) -> np.ndarray:
    """Black rows and columns that were added around a film whose own air is lighter."""
    black = grey <= 0
    margins = black.all(axis=0) | black.all(axis=1, keepdims=True)
    return margins & (black[~margins].mean() < 0.1)


def _film_borders(grey: np.ndarray) -> np.ndarray:
    """Bright bands along the edges: from each edge, up to the last steep fall in brightness."""
    borders = np.zeros(grey.shape, bool)
    for turns in range(4):
        turned = np.rot90(grey, turns)
        narrow = _last_fall(turned[: _BORDER_MM + 2])
        # A border runs along most of its edge; the pectoral muscle and a lesion at the edge do not.
        narrow = ndimage.median_filter(narrow, len(narrow) | 1, mode="reflect")
        depth = np.maximum(narrow, _straight_part(_last_fall(turned[: _STRAIGHT_BORDER_MM + 2])))
        np.rot90(borders, turns)[:] |= np.arange(len(turned))[:, None] < depth
    return borders


def _last_fall(band: np.ndarray) -> np.ndarray:
    falls = (band[:-2] - band[2:] > 0.12) & (band[:-2] > 0.6)
    return np.where(falls.any(axis=0), len(falls) + 1 - falls[::-1].argmax(axis=0), 0)


def _straight_part(depth: np.ndarray) -> np.ndarray | int:
    """The line that a third of `depth` follows, or 0: a wide or slanted border that the breast partly hides."""
    along = np.flatnonzero(depth)
    if len(along) < len(depth) / 3:
        return 0
    dx, dy, x, y = cv2.fitLine(np.array([along, depth[along]], np.float32).T, cv2.DIST_L1, 0, 0.1, 0.01).ravel()
    line = y + (np.arange(len(depth)) - x) * dy / dx
    return line if abs(dy) < 0.07 and (np.abs(depth - line)[along] < 1.5).sum() >= len(depth) / 3 else 0


def _refuse_negative(grey: np.ndarray) -> None:
    if (grey > 0.95).mean() > 0.3 and (grey < 0.05).mean() < 0.1:
        raise ImageError("its background is white, so it looks inverted; save it with tissue bright")


def _disc(diameter: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
