"""A model applied to patients whose features are in a store."""

from collections.abc import Collection, Iterator

import numpy as np

from mgscale.evaluate.findings import Scored, Tiles, score_image
from mgscale.graphstore.store import Store
from mgscale.models.inference import read_tiles
from mgscale.models.saved import Model


def score_stored(model: Model, store: Store, patients: Collection[str]) -> Iterator[Scored]:
    for entries, cells, graph in store.patients(patients):
        probabilities, offsets = read_tiles(model.network, graph)
        for entry, start in zip(entries, graph.image_starts, strict=False):
            assert entry.frame
            own = slice(start, start + entry.tiles)
            tiles = Tiles(entry.image, entry.frame, cells[own], graph.label[own], np.isfinite(graph.offsets[own, 0]))
            yield score_image(tiles, model.card.grid, probabilities[own], offsets[own], model.card.classes)
