"""A model applied to image files, in this process or on Ray."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mgscale.datasets.catalog import Image
from mgscale.evaluate.findings import Scored, Tiles, score_image
from mgscale.graphstore.edges import grid_edges
from mgscale.graphstore.graph import TileGraph
from mgscale.ingest.labels import label_tiles
from mgscale.ingest.prepare import Breast, prepare_all
from mgscale.ingest.shards import group_patients
from mgscale.models.encoder import Encoder, default_device
from mgscale.models.inference import read_tiles
from mgscale.models.saved import Model

Prepared = tuple[list[tuple[Image, Breast]], list[Image]]
_DECODING_AHEAD = 2


@dataclass(frozen=True)
class Read:
    """Some images' results, each with the normalised breast that the model saw, and the images skipped."""

    results: list[tuple[Scored, np.ndarray]]
    skipped: list[Image]


class Reader:
    def __init__(self, model: Model) -> None:
        device = default_device()
        self.model = replace(model, network=model.network.to(device))
        self.encoder = Encoder(model.encoder_weights, model.card.settings.ingest.mode, device)

    def __call__(self, prepared: Prepared) -> Read:
        breasts, skipped = prepared
        return Read([(self._score(image, breast), breast.pixels) for image, breast in breasts], skipped)

    def _score(self, image: Image, breast: Breast) -> Scored:
        card, cells = self.model.card, breast.cells
        features = self.encoder(breast.pixels, cells, card.grid.tile_px)
        labels = label_tiles(image, breast.frame, card.grid, cells)
        starts = np.array([0, len(cells)])
        edges = grid_edges(starts, cells, features)
        graph = TileGraph(starts, features, edges, np.arange(len(cells)), labels.label, labels.offsets)
        tiles = Tiles(image, breast.frame, cells, labels.label, np.isfinite(labels.offsets[:, 0]))
        return score_image(tiles, card.grid, *read_tiles(self.model.network, graph), card.classes)


def read_here(model: Model, images: Sequence[Image]) -> Iterator[Read]:
    """Threads decode a little ahead of the encoder."""
    reader = Reader(model)
    pending: deque[Future[Prepared]] = deque()
    with ThreadPoolExecutor(_DECODING_AHEAD) as pool:
        for group in group_patients(images):
            pending.append(pool.submit(_decoder(model), group))
            if len(pending) > _DECODING_AHEAD:
                yield reader(pending.popleft().result())
        while pending:
            yield reader(pending.popleft().result())


def read_on_ray(model: Model, images: Sequence[Image], workers: int | None, address: str | None) -> Iterator[Read]:
    from mgscale import cluster
    from mgscale.ingest.pipeline import ENCODERS_PER_CPU_NODE, stream

    with cluster.session(address):
        allocation = cluster.allocate(workers, ENCODERS_PER_CPU_NODE)
        yield from stream(group_patients(images), _decoder(model), partial(Reader, model), allocation)


def _decoder(model: Model) -> Callable[[list[Image]], Prepared]:
    return partial(prepare_all, grid=model.card.grid)
