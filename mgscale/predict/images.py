"""A model applied to image files, in this process or on Ray."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mgscale.datasets.catalog import Image
from mgscale.evaluate.findings import Scored, Tiles
from mgscale.graphstore.edges import Neighbours, degrees, own_neighbours, to_edges
from mgscale.graphstore.graph import TileGraph
from mgscale.ingest.labels import label_tiles
from mgscale.ingest.plans import group_patients
from mgscale.ingest.prepare import Breast, prepare_all
from mgscale.models.encoder import make_encoder
from mgscale.models.saved import Model
from mgscale.predict.reading import PixelReader, Quarters, View, read_graph, score_views
from mgscale.predict.stored import graph_of, read_store
from mgscale.prefetch import prefetch

Prepared = tuple[list[tuple[Image, Breast]], list[Image]]
# The images of one breast, each with its features and the tuned encoder's reading.
Views = list[tuple[Image, Breast, np.ndarray, Quarters | None]]
Embedded = tuple[list[Views], list[Image]]
_DECODING_THREADS = 2
# One pass over the training store serves this many new breasts.
_BREASTS_A_PASS = 200


@dataclass(frozen=True)
class Read:
    """Some images' results, each with the normalised breast that the model saw, and the images skipped."""

    results: list[tuple[Scored, np.ndarray]]
    skipped: list[Image]


class Embedder:
    def __init__(self, model: Model) -> None:
        self.tile_px, self.by_pixels = model.card.grid.tile_px, PixelReader(model)
        self.encoder = make_encoder(model.encoder_weights, model.card.settings.ingest.mode, model.own_encoder)

    def __call__(self, prepared: Prepared) -> Embedded:
        breasts: dict[tuple[str, ...], Views] = {}
        for image, breast in prepared[0]:
            features = self.encoder(breast.pixels, breast.cells, self.tile_px)
            quarters = self.by_pixels(breast.pixels, breast.cells)
            breasts.setdefault(image.breast, []).append((image, breast, features, quarters))
        return list(breasts.values()), prepared[1]


def read_here(model: Model, images: Sequence[Image]) -> Iterator[Read]:
    """Threads decode a little ahead of the encoder."""
    return _read(model, map(Embedder(model), prefetch(_decoder(model), group_patients(images), _DECODING_THREADS)))


def read_on_ray(model: Model, images: Sequence[Image], workers: int | None, address: str | None) -> Iterator[Read]:
    from mgscale import cluster
    from mgscale.ingest.pipeline import ENCODERS_PER_CPU_NODE, stream

    with cluster.session(address, [image.path for image in images]):
        allocation, make = (
            cluster.allocate(workers, ENCODERS_PER_CPU_NODE),
            partial(Embedder, replace(model, store=None)),
        )
        yield from _read(model, stream(group_patients(images), _decoder(model), make, allocation))


def _decoder(model: Model) -> Callable[[list[Image]], Prepared]:
    return partial(prepare_all, grid=model.card.grid)


def _read(model: Model, embedded: Iterable[Embedded]) -> Iterator[Read]:
    waiting: list[Views] = []
    for breasts, skipped in embedded:
        waiting += breasts
        ready, waiting = ([], waiting) if model.store and len(waiting) < _BREASTS_A_PASS else (waiting, [])
        yield Read(list(_score(model, ready)), skipped)
    yield Read(list(_score(model, waiting)), [])


def _score(model: Model, breasts: list[Views]) -> Iterator[tuple[Scored, np.ndarray]]:
    card = model.card
    if model.store and breasts:
        readings = _read_beside_store(model, breasts)
    else:
        readings = (read_graph(model, _graph(views, _neighbours(model, views))) for views in breasts)
    for views, (probabilities, offsets) in zip(breasts, readings, strict=True):
        read: list[View] = []
        for (image, breast, _, quarters), start in zip(views, _starts(views), strict=False):
            labels, own = (
                label_tiles(image, breast.frame, card.grid, breast.cells),
                slice(start, start + len(breast.cells)),
            )
            tiles = Tiles(image, breast.frame, breast.cells, labels.label, np.isfinite(labels.offsets[:, 0]))
            read.append((tiles, (probabilities[own], offsets[own]), quarters))
        yield from zip(score_views(model, read), (breast.pixels for _, breast, *_ in views), strict=True)


def _read_beside_store(model: Model, breasts: list[Views]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """New tiles join the training graph as held-out ones do: they receive `similar` messages and send none."""
    from mgscale.graphstore.similar import open_search

    store = model.store
    assert store
    graph = graph_of(model, store)
    assert graph.index
    search, count = open_search(store, graph.index), graph.settings.similar_neighbours
    bounds = store.shard_starts[-1] + np.cumulative_sum([_starts(views)[-1] for views in breasts], include_initial=True)
    tables = []
    for views, first in zip(breasts, bounds, strict=False):
        similar = search(_features(views), [store.patient_ids.get(views[0][0].patient, range(0))], count)
        tables.append([*(table.shifted(first) for table in _neighbours(model, views)), similar])
    stored = (store.read_edges(shard, graph).degrees for shard in range(len(graph.edges)))
    all_degrees = np.concatenate([*stored, *map(degrees, tables)])
    everywhere = read_store(model, store, [_graph(v, t, all_degrees) for v, t in zip(breasts, tables, strict=True)])
    return ((own, np.zeros((len(own), 4))) for own in np.split(everywhere, bounds[:-1])[1:])


def _neighbours(model: Model, views: Views) -> list[Neighbours]:
    images, cells = [image for image, *_ in views], np.concatenate([breast.cells for _, breast, *_ in views])
    return own_neighbours(images, _starts(views), cells, _features(views), model.card.settings.graph)


def _graph(views: Views, tables: list[Neighbours], source_degrees: np.ndarray | None = None) -> TileGraph:
    count = _starts(views)[-1]
    unlabelled = np.zeros(count, np.uint8), np.full((count, 4), np.nan, np.float32)
    return TileGraph(_starts(views), _features(views), to_edges(tables, source_degrees), np.arange(count), *unlabelled)


def _starts(views: Views) -> np.ndarray:
    return np.cumulative_sum([len(features) for _, _, features, _ in views], include_initial=True)


def _features(views: Views) -> np.ndarray:
    return np.concatenate([features for _, _, features, _ in views])
