"""A contact sheet of what ingest makes of some images: the breast's outline, its tiles and its lesions."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from mgscale.datasets import pixels
from mgscale.datasets.catalog import Image
from mgscale.geometry import Grid, resize
from mgscale.ingest.prepare import Breast

_WIDTH, _HEIGHT, _CAPTION, _COLUMNS = 220, 280, 16, 10
_TILE_BGR, _OUTLINE_BGR, _LESION_BGR, _LOST_BGR = (200, 130, 40), (80, 255, 80), (0, 230, 255), (60, 60, 255)


def draw_panel(image: Image, breast: Breast, grid: Grid) -> np.ndarray:
    """One image, lying as its source does."""
    spacing, size = np.array([image.spacing_x, image.spacing_y]), np.array([image.width, image.height])
    px_per_mm = (np.array([_WIDTH - 4, _HEIGHT - _CAPTION - 2]) / (spacing * size)).min()
    scale = spacing * px_per_mm
    tiled = breast.frame.on_source(breast.pixels, image.width, image.height, scale)
    # What is not tiled is blurred, since a film label may hold the patient's name.
    rest = cv2.GaussianBlur(resize(pixels.load(image.path)[0], *tiled.shape[::-1]), (0, 0), 2 * px_per_mm)
    picture = cv2.cvtColor(np.where(tiled > 0, tiled, rest >> 9).astype(np.uint8), cv2.COLOR_GRAY2BGR)

    def draw_boxes(canvas: np.ndarray, boxes: np.ndarray, bgr: tuple[int, int, int]) -> np.ndarray:
        for x0, y0, x1, y1 in np.rint(boxes * np.tile(scale, 2)).astype(int).tolist():
            cv2.rectangle(canvas, (x0, y0), (x1, y1), bgr)
        return canvas

    with_grid = draw_boxes(picture.copy(), breast.frame.to_source(grid.boxes(breast.cells)), _TILE_BGR)
    picture = cv2.addWeighted(picture, 0.6, with_grid, 0.4, 0)
    cv2.drawContours(picture, cv2.findContours(tiled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, _OUTLINE_BGR)
    for lesion in image.lesions:
        if lesion.box:
            draw_boxes(picture, np.array([lesion.box]), _LOST_BGR if lesion.in_background else _LESION_BGR)

    panel = np.full((_HEIGHT, _WIDTH, 3), 40, np.uint8)
    panel[_CAPTION : _CAPTION + picture.shape[0], 2 : 2 + picture.shape[1]] = picture
    cv2.putText(panel, Path(image.name).as_posix()[-32:], (2, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.36, (255, 255, 255))
    return panel


def contact_sheet(panels: Sequence[np.ndarray], suffix: str) -> bytes:
    columns = min(_COLUMNS, len(panels))
    padded = [*panels, *[np.zeros_like(panels[0])] * (-len(panels) % columns)]
    sheet = np.vstack([np.hstack(padded[start : start + columns]) for start in range(0, len(padded), columns)])
    return cv2.imencode(suffix, sheet)[1].tobytes()
