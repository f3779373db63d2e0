"""From a file to a normalised, tiled breast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from mgscale.datasets import pixels
from mgscale.datasets.catalog import Image, Lesion
from mgscale.errors import ImageError
from mgscale.geometry import Frame, Grid, resize
from mgscale.ingest.breast import THUMBNAIL_MM, faces_left, find_breast
from mgscale.settings import IngestSettings

_ENCODER_STRIDE_PX = 16
_LEAST_TISSUE = 0.1
_SKIN_MARGIN_MM = 2


@dataclass(frozen=True)
class Breast:
    pixels: np.ndarray  # uint8, a whole number of tiles each way, zero outside the breast
    cells: np.ndarray  # [tiles, 2] int16 (row, column) of the tiles with tissue, in reading order
    frame: Frame
    file_checksum: str
    fingerprint: str  # of the source's pixels, whatever file they are in


def choose_grid(images: Sequence[Image], settings: IngestSettings) -> Grid:
    """The data's own finest spacing unless that is finer than needed, and tiles near `tile_mm`."""
    own_mm = float(np.median([min(image.spacing_x, image.spacing_y) for image in images]))
    spacing_mm = max(settings.finest_spacing_mm, own_mm)
    strides = max(1, int(settings.tile_mm / spacing_mm / _ENCODER_STRIDE_PX + 0.5))
    return Grid(spacing_mm, strides * _ENCODER_STRIDE_PX)


def prepare_all(images: Sequence[Image], grid: Grid) -> tuple[list[tuple[Image, Breast]], list[Image]]:
    """The images that could be prepared, each with its breast, and the rest marked as skipped."""
    breasts, skipped = [], []
    for image in images:
        try:
            breast = prepare(image, grid)
        except ImageError as error:
            skipped.append(image.skipped(error))
            continue
        breasts.append((as_found_in(image, breast), breast))
    return breasts, skipped


def as_found_in(image: Image, breast: Breast) -> Image:
    """The image with what only its pixels tell."""
    lesions = tuple(replace(lesion, in_background=_in_background(lesion, breast)) for lesion in image.lesions)
    return replace(image, lesions=lesions, fingerprint=breast.fingerprint)


def prepare(image: Image, grid: Grid) -> Breast:
    """Raises `ImageError` for a file that is unreadable, truncated or blank."""
    source, file_checksum = pixels.load(image.path)
    spacing = np.array([image.spacing_x, image.spacing_y])
    size = np.array(source.shape[::-1])

    thumbnail = _thumbnail(source, spacing)
    tissue = find_breast(thumbnail)
    black, white = np.percentile(thumbnail[tissue], [1, 99.9])
    black, white = black - 0.05 * (white - black), white + 0.05 * (white - black) + 1
    mask = cv2.dilate(tissue.view(np.uint8) * 255, None, iterations=_SKIN_MARGIN_MM)
    x, y, width, height = cv2.boundingRect(mask)
    mask = mask[y : y + height, x : x + width]

    corners = np.array([[x, y], [x + width, y + height]]) * size / thumbnail.shape[::-1]
    (x0, y0), (x1, y1) = np.rint(corners).astype(int).tolist()
    working_size = np.rint(spacing * [x1 - x0, y1 - y0] / grid.spacing_mm).astype(int).tolist()
    frame = Frame((x0, y0, x1, y1), working_size[0], working_size[1], faces_left(tissue))

    working = resize(source[y0:y1, x0:x1], frame.width, frame.height)
    levels = np.clip((np.arange(65536) - black) * (255 / (white - black)) + 0.5, 0, 255).astype(np.uint8)
    mask = cv2.resize(mask, (frame.width, frame.height), interpolation=cv2.INTER_LINEAR)
    working = cv2.multiply(cv2.LUT(working, levels), mask, scale=1 / 255)

    def on_grid(picture: np.ndarray) -> np.ndarray:
        picture = cv2.flip(picture, 1) if frame.mirrored else picture
        return np.pad(picture, [(0, -side % grid.tile_px) for side in picture.shape])

    share = cv2.resize(on_grid(mask), None, fx=1 / grid.tile_px, fy=1 / grid.tile_px, interpolation=cv2.INTER_AREA)
    cells = np.argwhere(share >= min(_LEAST_TISSUE * 255, share.max())).astype(np.int16)
    return Breast(on_grid(working), cells, frame, file_checksum, pixels.fingerprint(source))


def _in_background(lesion: Lesion, breast: Breast) -> bool:
    """A tile at the skin reaches into the air, so it is the breast's own pixels that decide."""
    if lesion.box is None:
        return False
    x0, y0, x1, y1 = breast.frame.to_working(lesion.box)[0].clip(0)
    return not breast.pixels[int(y0) : int(np.ceil(y1)), int(x0) : int(np.ceil(x1))].any()


def _thumbnail(source: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    width, height = np.rint(spacing * source.shape[::-1] / THUMBNAIL_MM).astype(int).tolist()
    # Four samples a millimetre each way are plenty, and spare a pass over every pixel.
    if spacing.max() < THUMBNAIL_MM / 4:
        source = cv2.resize(source, (4 * width, 4 * height), interpolation=cv2.INTER_NEAREST_EXACT)
    return resize(source, width, height)
