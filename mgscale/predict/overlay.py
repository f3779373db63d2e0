"""A picture of one result, lying as the source image does. It shows the breast alone, without film labels."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mgscale.evaluate.findings import Scored
from mgscale.geometry import Grid

DISPLAY_MM = 0.3
LEAST_SCORE = 0.5  # of the findings that are drawn
NOTICE = "Research only, not for diagnosis"
HEAT_RGB, FINDING_RGB, TRUTH_RGB = (255, 70, 0), (255, 214, 10), (77, 195, 255)
HEAT_OPACITY = 0.6


def heat_cells(result: Scored, grid: Grid) -> np.ndarray:
    """Each tile's lesion score as uint8 [rows, columns]."""
    frame, cells = result.tiles.frame, result.tiles.cells
    heat = np.zeros((-(-frame.height // grid.tile_px), -(-frame.width // grid.tile_px)), np.uint8)
    heat[cells[:, 0], cells[:, 1]] = np.rint(255 * result.lesion_score)
    return heat


def heat_map(result: Scored, grid: Grid) -> np.ndarray:
    """`heat_cells`, smoothly enlarged to the working image."""
    return cv2.resize(heat_cells(result, grid), None, fx=grid.tile_px, fy=grid.tile_px, interpolation=cv2.INTER_LINEAR)


def draw_overlay(result: Scored, breast: np.ndarray, grid: Grid, scale: ArrayLike = 1) -> np.ndarray:
    """RGB at `scale` (x, y) times the source's size: the heat map, likely findings and any known lesions."""
    image, frame, scale = result.image, result.tiles.frame, np.broadcast_to(scale, 2)
    heat = heat_map(result, grid)
    # Tinting by multiplication keeps the tissue's texture, and the background black.
    tinted = (
        cv2.subtract(breast, cv2.multiply(breast, heat, scale=HEAT_OPACITY * (1 - level / 255) / 255))
        for level in HEAT_RGB
    )
    picture = cv2.merge([frame.on_source(channel, image.width, image.height, scale) for channel in tinted])

    zoom = picture.shape[1] / 600
    line = max(round(zoom), 1)

    def write(text: str, x: int, y: int, rgb: tuple[int, int, int]) -> None:
        cv2.putText(picture, text, (x, max(y, round(16 * zoom))), cv2.FONT_HERSHEY_SIMPLEX, zoom / 2, rgb, line)

    marks = [(lesion.box, TRUTH_RGB, "") for lesion in image.lesions if lesion.box]
    marks += [(f.box, FINDING_RGB, f"{f.score:.2f}") for f in result.findings if f.score >= LEAST_SCORE]
    for box, rgb, text in marks:
        x0, y0, x1, y1 = np.rint(np.tile(scale, 2) * box).astype(int).tolist()
        cv2.rectangle(picture, (x0, y0), (x1, y1), rgb, line + 1)
        write(text, x0, y0 - 5 * line, rgb)
    write(NOTICE, round(zoom * (10 if frame.mirrored else 320)), picture.shape[0] - 10 * line, FINDING_RGB)
    return picture


def overlay_png(result: Scored, breast: np.ndarray, grid: Grid) -> bytes:
    """The overlay with square pixels of `DISPLAY_MM`."""
    scale = np.array([result.image.spacing_x, result.image.spacing_y]) / DISPLAY_MM
    picture = draw_overlay(result, breast, grid, scale)
    return cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()
