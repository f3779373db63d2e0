"""Augmented crops of breasts with a label for each cell, on which the encoder is tuned."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from mgscale.classes import UNLABELLED
from mgscale.geometry import Grid, centres, to_offsets
from mgscale.models.tuned import CELL_PX

CROP_PX = 128
_SIDE = CROP_PX // CELL_PX
_CELLS = Grid(0, CELL_PX).boxes(np.argwhere(np.ones((_SIDE, _SIDE))))
_LESION_SHARE = 0.5
_CORE_CELLS = 0.75, 1.25  # the least and the most radius of the part of a lesion that is labelled


@dataclass(frozen=True)
class Picture:
    """A breast at the tuned encoder's size. Places are in its pixels."""

    pixels: np.ndarray
    boxes: np.ndarray  # [lesions, 4]
    labels: np.ndarray  # [lesions]
    rest: int  # the label of all else
    tiles: np.ndarray  # [tiles, 2]: their centres
    suspicion: np.ndarray  # [tiles]: how much each normal one looks like a lesion to the graph network


class Cropper:
    """Half of the crops show a lesion. Most of the rest are hard: normal tiles, drawn by their suspicion."""

    def __init__(self, pictures: Sequence[Picture]) -> None:
        self._pictures = pictures
        places = [centres(picture.boxes) for picture in pictures] + [picture.tiles for picture in pictures]
        self._owner = np.repeat([*range(len(pictures))] * 2, [len(own) for own in places])
        self._centres = np.concatenate(places)
        suspicion = np.concatenate([picture.suspicion for picture in pictures]).astype(np.float64) + 1e-9
        chance = (1 - _LESION_SHARE) * (0.75 * suspicion / suspicion.sum() + 0.25 / len(suspicion))
        lesions = len(self._centres) - len(suspicion)
        self._bounds = np.cumsum(np.append(np.full(lesions, _LESION_SHARE / max(lesions, 1)), chance))

    def mosaic(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pixels, labels and offsets of 2 x 2 crops. Alone, a crop would teach the network to lean on its padding."""
        drawn = np.searchsorted(self._bounds, rng.random(4) * self._bounds[-1])
        crops = [crop(self._pictures[self._owner[place]], self._centres[place], rng) for place in drawn]
        pixels, label, offsets = (
            np.vstack([np.hstack(own[:2]), np.hstack(own[2:])]) for own in zip(*crops, strict=True)
        )
        return pixels, label.ravel(), offsets.reshape(-1, 4)


def crop(picture: Picture, centre: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Near `centre`, turned, flipped and stretched at random."""
    angle, stretch = rng.uniform(0, 2 * np.pi), np.exp(rng.uniform(-0.2, 0.2) + rng.uniform(-0.12, 0.12, 2))
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * stretch
    linear[0] *= rng.choice([-1, 1])
    shift = CROP_PX * rng.uniform(0.28, 0.72, 2) - linear @ centre
    # OpenCV counts from pixel centres, and boxes from pixel edges.
    matrix = np.column_stack([linear, shift + linear.sum(axis=1) / 2 - 0.5])
    pixels = _retoned(cv2.warpAffine(picture.pixels, matrix, (CROP_PX, CROP_PX)), rng)

    # A lesion turns as the ellipse within its box does.
    middles = centres(picture.boxes) @ linear.T + shift
    halves = np.sqrt(((picture.boxes[:, 2:] - picture.boxes[:, :2]) / 2) ** 2 @ (linear**2).T)
    label, offsets = np.full(len(_CELLS), picture.rest), np.full((len(_CELLS), 4), np.nan, np.float32)
    away = np.abs(centres(_CELLS) - middles[:, None])
    label[(np.linalg.norm(away / (halves[:, None] + CELL_PX / 2), axis=2) < 1).any(axis=0)] = UNLABELLED
    for middle, half, distance, own in zip(middles, halves, np.linalg.norm(away, axis=2), picture.labels, strict=True):
        if middle.min() >= 0 and middle.max() <= CROP_PX:
            radius = np.clip(half.mean() / 2 / CELL_PX, *_CORE_CELLS) * CELL_PX
            label[distance <= radius] = own
            near = distance <= radius + CELL_PX / 2
            offsets[near] = to_offsets(np.r_[middle - half, middle + half][None], _CELLS[near])
    return pixels, label.reshape(_SIDE, _SIDE), offsets.reshape(_SIDE, _SIDE, 4)


def _retoned(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Films and each maker's processing differ in tone curve, local contrast and noise."""
    grey = (pixels.astype(np.float32) / 255) ** np.float32(np.exp(rng.uniform(-0.35, 0.35)))
    if rng.random() < 0.4:
        width = int(rng.integers(2, 20)) * 2 + 1
        grey += rng.uniform(-0.2, 1.2) * (grey - cv2.blur(grey, (width, width)))
    grey = (grey - 0.5) * np.exp(rng.uniform(-0.25, 0.25)) + 0.5 + rng.uniform(-0.1, 0.1)
    grey += rng.standard_normal(grey.shape, np.float32) * 0.015 * rng.random() ** 2
    return (grey.clip(0) * 255 * (pixels > 0)).astype(np.float32)
