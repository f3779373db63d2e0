"""From an image's tile probabilities to its findings and its probability of malignancy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from mgscale.classes import CLASSES, MALIGNANT_CLASSES
from mgscale.datasets.catalog import Image
from mgscale.geometry import Box, Frame, Grid, centres, from_offsets

MOST_FINDINGS = 20
# Distances in tiles, each as (least, share of the lesion's predicted size).
_VOTING_REACH = 0.75, 0.5
_SUPPRESSION_REACH = 1.5, 0.6
_LARGEST_OFFSET = 3
_FOCUS = 3  # at 1, hundreds of faint tiles together would outvote the lesion
_MALIGNANT = np.subtract(MALIGNANT_CLASSES, 1)
_QUARTERS = np.array([[0, 0, -1, -1], [1, 0, 0, -1], [0, 1, -1, 0], [1, 1, 0, 0]]) / 2  # from a tile's box to theirs


@dataclass(frozen=True)
class Finding:
    box: Box  # source pixels
    kind: str  # a class, or `lesion` from a model that was not taught it
    score: float
    p_malignant: float | None


class Peak(NamedTuple):
    score: float
    box: np.ndarray  # working pixels
    votes: np.ndarray  # the weight of each tile, or quarter, in its box and class
    near: np.ndarray  # bool: those that it keeps from being peaks


@dataclass(frozen=True)
class Tiles:
    """One image's tiles and what is known of them."""

    image: Image
    frame: Frame
    cells: np.ndarray  # [tiles, 2]
    label: np.ndarray  # [tiles], see `mgscale.classes`
    touched: np.ndarray  # bool [tiles]: a lesion overlaps the tile, however little


@dataclass(frozen=True)
class Scored:
    """A model's reading of one image."""

    tiles: Tiles
    boxes: np.ndarray  # [tiles, 4] in source pixels
    probabilities: np.ndarray  # [tiles, 5]
    findings: list[Finding]  # best first
    p_malignant: float | None

    @property
    def image(self) -> Image:
        return self.tiles.image

    @property
    def lesion_score(self) -> np.ndarray:
        return lesion_score(self.probabilities)


def lesion_score(probabilities: np.ndarray) -> np.ndarray:
    return probabilities[:, 1:].sum(axis=1).clip(max=1)


def by_tile(probabilities: np.ndarray) -> np.ndarray:
    """A tile that was read in quarters is as its most suspect quarter."""
    if probabilities.ndim == 2:
        return probabilities
    return probabilities[np.arange(len(probabilities)), probabilities[..., 0].argmin(axis=1)]


def score_image(
    tiles: Tiles,
    grid: Grid,
    probabilities: np.ndarray,
    offsets: np.ndarray,
    classes: Sequence[str],
    lesion_prevalence: float = 0,
) -> Scored:
    """`probabilities` [tiles, 5] and `offsets` [tiles, 4] may have a middle axis, for the quarters of each tile.

    `classes` are those the model was taught.
    """
    whole = by_tile(probabilities).astype(np.float32)
    probabilities = probabilities.reshape(-1, len(CLASSES))
    by_class, classifies = _given_lesion(probabilities), len(classes) > 1

    def in_source(boxes: np.ndarray) -> np.ndarray:
        return tiles.frame.clip(tiles.frame.to_source(boxes))

    findings = []
    for peak in islice(peaks(grid, tiles.cells, lesion_score(probabilities), offsets), MOST_FINDINGS):
        shares = peak.votes @ by_class
        x0, y0, x1, y1 = in_source(peak.box)[0].tolist()
        if x1 > x0 and y1 > y0:
            kind = name if (name := CLASSES[1 + shares.argmax()]) in classes else "lesion"
            p_malignant = min(float(shares[_MALIGNANT].sum()), 1.0) if classifies else None
            findings.append(Finding((x0, y0, x1, y1), kind, peak.score, p_malignant))

    malignant = image_malignancy(probabilities, lesion_prevalence) if classifies else None
    return Scored(tiles, in_source(grid.boxes(tiles.cells)), whole, findings, malignant)


def image_malignancy(probabilities: np.ndarray, lesion_prevalence: float = 0) -> float:
    """The chance that there is a lesion, times the chance that the most suspect tiles are malignant.

    The more images have a lesion, the less a weak finding says that this one has none.
    """
    score, malignant = lesion_score(probabilities), _given_lesion(probabilities)[:, _MALIGNANT].sum(axis=1)
    odds = (score + 1e-12) / (probabilities[:, 0] + 1e-6)
    present = score.max() ** (1 - lesion_prevalence / 2)
    return min(float(present * np.average(malignant, weights=odds.astype(np.float64) ** _FOCUS)), 1.0)


def by_breast(results: Sequence[Scored]) -> dict[tuple[str, ...], float | None]:
    """Each breast's probability of malignancy: the mean over its views."""
    views: dict[tuple[str, ...], list[float]] = {}
    for result in results:
        views.setdefault(result.image.breast, []).extend([] if result.p_malignant is None else [result.p_malignant])
    return {breast: float(np.mean(values)) if values else None for breast, values in views.items()}


def _given_lesion(probabilities: np.ndarray) -> np.ndarray:
    by_class = probabilities[:, 1:].astype(np.float64) + 1e-300
    return by_class / by_class.sum(axis=1, keepdims=True)


def peaks(grid: Grid, cells: np.ndarray, score: np.ndarray, offsets: np.ndarray) -> Iterator[Peak]:
    """The best first. `score` is flat, and `offsets` are as for `score_image`."""
    parts = grid.boxes(cells)
    if offsets.ndim == 3:
        parts = (parts[:, None] + _QUARTERS * grid.tile_px).reshape(-1, 4)
    boxes = from_offsets(offsets.reshape(-1, 4).clip(-_LARGEST_OFFSET, _LARGEST_OFFSET), parts)
    centre, size = centres(boxes) / grid.tile_px, (boxes[:, 2:] - boxes[:, :2]).mean(axis=1) / grid.tile_px
    free = np.ones(len(score), bool)
    while free.any():
        best = int(np.where(free, score, -1).argmax())
        distance = np.hypot(*(centre - centre[best]).T)
        voting, suppression = (max(least, share * size[best]) for least, share in (_VOTING_REACH, _SUPPRESSION_REACH))
        votes = (free & (distance <= voting)) * (score.astype(np.float64) ** 2 + 1e-300)
        votes /= votes.sum()
        yield Peak(float(score[best]), votes @ boxes, votes, free & (distance <= suppression))
        free &= distance > suppression
