"""Labels of whole images, for lesions that have no place."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from mgscale.classes import ANY_LESION, SOMEWHERE, UNLABELLED, possible
from mgscale.datasets.catalog import Image, malignancy
from mgscale.graphstore.graph import TileGraph


def taught_by(images: Iterable[Image]) -> set[str]:
    """The classes that such images teach: a pathology alone where the lesion's kind is neither of the two."""
    return {name for image in images for name in _names(image)}


def with_weak_labels(graph: TileGraph, images: Sequence[Image], taught: Sequence[str]) -> TileGraph:
    """`images` are the graph's, in order."""
    allowed = possible(taught)
    labels = [
        SOMEWHERE | (possible(["normal", *_names(image)]) & allowed or ANY_LESION) if image.unplaced else UNLABELLED
        for image in images
    ]
    return replace(graph, label=graph.label | np.repeat(np.array(labels, np.uint8), np.diff(graph.image_starts)))


def _names(image: Image) -> list[str]:
    """Of its lesions that decide its pathology."""
    if (malignant := malignancy([image])) is None:
        return []
    pathology = "malignant" if malignant else "benign"
    kinds = {lesion.kind for lesion in image.lesions if lesion.pathology == pathology}
    return [pathology if kind == "other" else f"{kind[:4]}_{pathology}" for kind in kinds]
