"""A lesion's place, from the box, mask, polygon or circle that a data set gives."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mgscale.datasets.catalog import Image, Lesion

_SMALLEST_MARK_PX = 5


def with_box(lesion: Lesion, box: ArrayLike, image: Image) -> Lesion:
    """Cut to the image. A box wholly outside it is no place."""
    x0, y0, x1, y1 = np.clip(box, 0, [image.width, image.height] * 2).tolist()
    return replace(lesion, box=(x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None)


def with_mask(lesion: Lesion, mask: np.ndarray, left: int = 0, top: int = 0) -> Lesion:
    """`mask` is uint8, 0 or 1, and its corner lies at (`left`, `top`) in the image."""
    x, y, width, height = cv2.boundingRect(mask)
    if not width:
        return lesion
    outline = cv2.imencode(".png", mask[y : y + height, x : x + width])[1].tobytes()
    return replace(lesion, box=(left + x, top + y, left + x + width, top + y + height), outline=outline)


def with_polygon(lesion: Lesion, points: ArrayLike, image: Image) -> Lesion:
    """Closed, filled and cut to the image. `points` are pixels as (x, y); one or two are a small mark."""
    corners = np.rint(np.clip(np.reshape(points, (-1, 2)), -(2**15), 2**15)).astype(np.int32)
    if not len(corners):
        return lesion
    margin = _SMALLEST_MARK_PX // 2 if len(corners) < 3 else 0
    boxed = with_box(lesion, [*corners.min(axis=0) - margin, *corners.max(axis=0) + margin + 1], image)
    if margin or boxed.box is None:
        return boxed
    x0, y0, x1, y1 = map(int, boxed.box)
    mask = cv2.fillPoly(np.zeros((y1 - y0, x1 - x0), np.uint8), [corners], 1, offset=(-x0, -y0))
    return with_mask(lesion, mask, x0, y0)


def with_circle(lesion: Lesion, x: int, y: int, radius: int, image: Image) -> Lesion:
    return with_polygon(lesion, cv2.ellipse2Poly((x, y), (radius, radius), 0, 0, 360, 3), image)


def with_lesions(image: Image, lesions: list[Lesion]) -> Image:
    """An annotated image, with a note if a lesion has no place."""
    unplaced = not all(lesion.box for lesion in lesions)
    note = "a lesion has no place in it, so it gives no normal tiles" if unplaced else ""
    return replace(image, annotated=True, lesions=tuple(lesions)).noted(note)
