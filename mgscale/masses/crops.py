"""Square crops around masses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mgscale.datasets import pixels
from mgscale.datasets.catalog import Image
from mgscale.errors import ImageError
from mgscale.geometry import Box, resize
from mgscale.masses.cases import Mass

_IMAGES_A_TASK = 16
_CLIPPED_PERCENT = 0.5

Task = list[dict[int, Mass]]  # for each of some images, its masses by number


@dataclass(frozen=True)
class Crops:
    numbers: list[int]  # of the masses
    values: np.ndarray  # a row for each: uint8 pixels [px, px], or what a backbone made of them
    skipped: list[Image]


def cut(
    picture: np.ndarray, box: Box | None, context: float, px: int, spacing: tuple[float, float] = (1, 1)
) -> np.ndarray:
    """uint8 [px, px]: a window that is square in millimetres, and `context` times the box's longer side.

    Without a box the picture is a ready crop, and is taken whole. Each crop is stretched over its own range,
    so that a mass looks the same whether it is cut here or comes ready.
    """
    size = np.array(picture.shape[::-1])
    low, high = np.reshape(box, (2, 2)) if box else (np.zeros(2), size)
    side_px = ((high - low) * spacing).max() * (context if box else 1) / np.array(spacing)
    start, count = np.rint((low + high - side_px) / 2).astype(int), np.rint(side_px).astype(int).clip(1)
    columns, rows = (np.arange(a, a + n).clip(0, end - 1) for a, n, end in zip(start, count, size, strict=True))
    window = resize(picture[np.ix_(rows, columns)].astype(np.float32), px, px)
    black, white = np.percentile(window, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT])
    return np.rint((window - black) * (255 / ((white - black) or 1))).clip(0, 255).astype(np.uint8)


def plan_tasks(masses: Sequence[Mass]) -> list[Task]:
    by_file: dict[str, dict[int, Mass]] = {}
    for number, mass in enumerate(masses):
        by_file.setdefault(mass.image.path, {})[number] = mass
    groups = list(by_file.values())
    return [groups[start : start + _IMAGES_A_TASK] for start in range(0, len(groups), _IMAGES_A_TASK)]


def cut_task(context: float, px: int, task: Task) -> Crops:
    """Each image is decoded once, however many masses it has."""
    crops: dict[int, np.ndarray] = {}
    skipped = []
    for masses in task:
        image = next(iter(masses.values())).image
        spacing = (image.spacing_x, image.spacing_y) if image.spacing_x and image.spacing_y else (1.0, 1.0)
        try:
            picture = pixels.load(image.path)[0]
            crops |= {number: cut(picture, mass.box, context, px, spacing) for number, mass in masses.items()}
        except ImageError as error:
            skipped.append(image.skipped(error))
    return Crops(list(crops), np.array(list(crops.values()), np.uint8).reshape(-1, px, px), skipped)
