"""A model applied to patients whose features are in a store."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from mgscale.errors import InputError
from mgscale.evaluate.findings import Scored, Tiles
from mgscale.folders import read_marker
from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.partition import store_partition
from mgscale.graphstore.revisions import holding
from mgscale.graphstore.store import Graph, Store, open_store
from mgscale.locations import Location, Where, follow, locate
from mgscale.models.encoder import default_device
from mgscale.models.inference import prepare_inputs, read_partition
from mgscale.models.networks import MMGCN
from mgscale.models.saved import Model
from mgscale.predict.reading import Outputs, PixelReader, View, read_graph, score_views
from mgscale.train.roles import Roles


def graph_of(model: Model, store: Store) -> Graph:
    if model.card.graph not in store.contents.graphs:
        raise InputError(f"{store.root} does not hold the edges that this model was trained on. Name its run's store.")
    return store.contents.graphs[model.card.graph]


def with_store(model: Model, folder: Location, root: Where | None) -> Model:
    """The model of `folder`, with the store from which new tiles get their `similar` neighbours if it needs one."""
    if not model.card.settings.graph.spanning:
        return model
    store = holding(open_store(locate(root) if root else _store_of_run(folder)), model.card.graph)
    graph_of(model, store)
    return replace(model, store=store)


def _store_of_run(model: Location) -> Location:
    """A run keeps its models in `model` and in `earlier/N/model`."""
    above = model.resolve().parent
    for run in (above, above.parent.parent):
        if (reference := (read_marker(run) or {}).get("store")) and read_marker(root := locate(follow(run, reference))):
            return root
    raise InputError(
        "This model has `similar` edges to its training patients' tiles, which it does not hold. "
        "Name the store that it was trained on with --store."
    )


def read_store(model: Model, store: Store, appended: list[TileGraph]) -> np.ndarray:
    """The class probabilities of every node in a graph with `similar` edges, the appended ones last."""
    device = default_device()
    network = model.network.to(device)
    assert isinstance(network, MMGCN)
    partition = store_partition(store, graph_of(model, store), alone=True, appended=appended)
    return read_partition(network, prepare_inputs(partition, network.encoder, device))


def score_stored(model: Model, store: Store, patients: Collection[str], roles: Roles | None = None) -> Iterator[Scored]:
    """With `roles`, a tile keeps its label only if it serves in the test."""
    return (result for views in read_stored(model, store, patients, roles) for result in score_views(model, views))


def read_stored(
    model: Model, store: Store, patients: Collection[str], roles: Roles | None = None
) -> Iterator[list[View]]:
    """The views of each breast."""
    by_pixels = PixelReader(model)
    pictures = store.breasts(lambda image: image.patient in patients)
    by_patient = groupby(_tiles(store, patients, roles), lambda tiles: tiles.image.patient)
    for (probabilities, offsets), (_, images) in zip(_read_patients(model, store, patients), by_patient, strict=True):
        breasts: dict[tuple[str, ...], list[View]] = {}
        stop = 0
        for tiles in images:
            own, stop = slice(stop, stop + len(tiles.cells)), stop + len(tiles.cells)
            quarters = by_pixels(next(pictures)[2], tiles.cells) if by_pixels else None
            breasts.setdefault(tiles.image.breast, []).append((tiles, (probabilities[own], offsets[own]), quarters))
        yield from breasts.values()


def _read_patients(model: Model, store: Store, patients: Collection[str]) -> Iterator[Outputs]:
    graph = graph_of(model, store)
    if not graph.settings.spanning:
        return (read_graph(model, own) for _, own in store.patients(patients, graph))
    everywhere = read_store(model, store, [])
    spans = (ids for patient, ids in store.patient_ids.items() if patient in patients)
    return ((everywhere[ids.start : ids.stop], np.zeros((len(ids), 4))) for ids in spans)


def _tiles(store: Store, patients: Collection[str], roles: Roles | None) -> Iterator[Tiles]:
    for shard, entries in enumerate(store.shard_entries):
        if not any(entry.image.patient in patients for entry in entries):
            continue
        (starts, cells), (key, label, offsets) = store.nodes(shard), store.labels(shard)
        shown = roles.serves("test", key, label) if roles else True
        label, touched = label * shown, np.isfinite(offsets[:, 0]) & shown
        for entry, start in zip(entries, starts, strict=False):
            if entry.image.patient in patients and entry.frame:
                rows = slice(start, start + entry.tiles)
                yield Tiles(entry.image, entry.frame, cells[rows], label[rows], touched[rows])
