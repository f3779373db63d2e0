"""Blanking text that is burned in over the breast, where the breast mask cannot remove it."""

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components

_LETTER_MM = 1.2, 15
_THICKEST_STROKE_MM = 3
_FEWEST_LETTERS = 4
_MOST_SHAPES = 1000


def without_lettering(breast: np.ndarray, spacing_mm: float) -> np.ndarray:
    """A copy in which each row or column of white or black letters is covered by a black bar.

    Letters are thin shapes of like height on one baseline. Calcifications are solid, and lie at random.
    """
    cleaned = breast.copy()
    kernel = np.ones((round(_THICKEST_STROKE_MM / spacing_mm) | 1,) * 2, np.uint8)
    for picture in (breast, ~breast):
        strokes = (picture >= 230) & (cv2.morphologyEx(picture, cv2.MORPH_TOPHAT, kernel) >= 25)
        outlines = cv2.findContours(strokes.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        boxes = [box for box in map(cv2.boundingRect, outlines) if max(box[2:]) * spacing_mm >= _LETTER_MM[0]]
        shapes = np.array([(x, y, w, h, strokes[y : y + h, x : x + w].sum()) for x, y, w, h in boxes]).reshape(-1, 5)
        for target, order in ((cleaned, [0, 1, 2, 3, 4]), (cleaned.T, [1, 0, 3, 2, 4])):
            for x0, y0, x1, y1 in _lines(shapes[:, order], spacing_mm):
                target[y0:y1, x0:x1] = 0
    return cleaned


def _lines(shapes: np.ndarray, spacing_mm: float) -> list[list[int]]:
    """A generous box round each line of text. A shape is (x, y, width, height, area)."""
    shapes = shapes[(_LETTER_MM[0] <= shapes[:, 3] * spacing_mm) & (shapes[:, 3] * spacing_mm <= _LETTER_MM[1])]
    if len(shapes) < _FEWEST_LETTERS:
        return []
    x, y, width, height, area = shapes[:_MOST_SHAPES].T
    right, bottom, taller = x + width, y + height, np.maximum.outer(height, height)
    # A picture may lie any way up, so either end of the letters may be their baseline.
    offset = np.minimum(abs(np.subtract.outer(bottom, bottom)), abs(np.subtract.outer(y, y)))
    gap = np.maximum.outer(x, x) - np.minimum.outer(right, right)
    adjacent = (offset <= 0.1 * taller + 0.5) & (gap <= taller) & (np.minimum.outer(height, height) >= 0.6 * taller)
    line = connected_components(adjacent, directed=False)[1]
    boxes = []
    for own in (line == index for index in np.flatnonzero(np.bincount(line) >= _FEWEST_LETTERS)):
        if np.median((area / (width * height))[own]) < 0.7:
            margin = height[own].max() * np.array([-3, -0.5, 3, 0.5])
            box = margin + np.array([x[own].min(), y[own].min(), right[own].max(), bottom[own].max()])
            boxes.append(box.clip(0).astype(int).tolist())
    return boxes
