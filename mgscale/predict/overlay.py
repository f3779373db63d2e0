"""A picture of one result, lying as the source image does. It shows the breast alone, without film labels."""

import cv2
import numpy as np

from mgscale.evaluate.findings import Scored
from mgscale.geometry import Grid

DISPLAY_MM = 0.3
LEAST_SCORE = 0.5  # of the findings that are drawn
_HEAT_BGR, _FINDING_BGR, _TRUTH_BGR = (0, 80, 255), (0, 230, 255), (255, 200, 80)


def heat_map(result: Scored, grid: Grid) -> np.ndarray:
    """Each tile's lesion score as uint8, smoothly enlarged to the working image."""
    frame, cells = result.tiles.frame, result.tiles.cells
    heat = np.zeros((-(-frame.height // grid.tile_px), -(-frame.width // grid.tile_px)), np.uint8)
    heat[cells[:, 0], cells[:, 1]] = np.rint(255 * result.lesion_score)
    return cv2.resize(heat, None, fx=grid.tile_px, fy=grid.tile_px, interpolation=cv2.INTER_LINEAR)


def draw_overlay(result: Scored, breast: np.ndarray, grid: Grid) -> bytes:
    """A PNG with the heat map, the likely findings in yellow, and any known lesions in blue."""
    image, frame = result.image, result.tiles.frame
    scale = np.array([image.spacing_x, image.spacing_y]) / DISPLAY_MM
    grey, heat = (frame.on_source(p, image.width, image.height, scale) for p in (breast, heat_map(result, grid)))
    opacity = heat.astype(np.float32) * (0.5 / 255) * (grey > 0)
    colour = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    picture = cv2.blendLinear(colour, np.full_like(colour, _HEAT_BGR), 1 - opacity, opacity)

    marks = [(lesion.box, _TRUTH_BGR, "") for lesion in image.lesions if lesion.box]
    marks += [(f.box, _FINDING_BGR, f"{f.score:.2f}") for f in result.findings if f.score >= LEAST_SCORE]
    for box, bgr, text in marks:
        x0, y0, x1, y1 = np.rint(np.tile(scale, 2) * box).astype(int).tolist()
        cv2.rectangle(picture, (x0, y0), (x1, y1), bgr, 2)
        cv2.putText(picture, text, (x0, max(y0 - 5, 14)), cv2.FONT_HERSHEY_SIMPLEX, 0.5, bgr, 1, cv2.LINE_AA)
    return cv2.imencode(".png", picture)[1].tobytes()
