"""A model applied to patients whose features are in a store."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from mgscale.errors import InputError
from mgscale.evaluate.findings import Scored, Tiles, score_image
from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.partition import store_partition
from mgscale.graphstore.revisions import holding
from mgscale.graphstore.store import Graph, Store, open_store
from mgscale.locations import Where, locate
from mgscale.models.encoder import default_device
from mgscale.models.inference import prepare_inputs, read_partition, read_tiles
from mgscale.models.networks import MMGCN
from mgscale.models.saved import Model
from mgscale.train.roles import Roles


def graph_of(model: Model, store: Store) -> Graph:
    if model.card.graph not in store.contents.graphs:
        raise InputError(f"{store.root} does not hold the edges that this model was trained on. Name its run's store.")
    return store.contents.graphs[model.card.graph]


def with_store(model: Model, root: Where | None) -> Model:
    """The model, with the store from which new tiles get their `similar` neighbours if it needs one."""
    if not model.card.settings.graph.spanning:
        return model
    if root is None:
        raise InputError(
            "This model has `similar` edges to its training patients' tiles, which it does not hold. "
            "Name the store that it was trained on with --store."
        )
    store = holding(open_store(locate(root)), model.card.graph)
    graph_of(model, store)
    return replace(model, store=store)


def read_store(model: Model, store: Store, appended: list[TileGraph]) -> np.ndarray:
    """The class probabilities of every node in a graph with `similar` edges, the appended ones last."""
    device = default_device()
    network = model.network.to(device)
    assert isinstance(network, MMGCN)
    partition = store_partition(store, graph_of(model, store), alone=True, appended=appended)
    return read_partition(network, prepare_inputs(partition, network.encoder, device))


def score_stored(model: Model, store: Store, patients: Collection[str], roles: Roles | None = None) -> Iterator[Scored]:
    """With `roles`, a tile keeps its label only if it serves in the test."""
    graph = graph_of(model, store)
    if graph.settings.spanning:
        everywhere = read_store(model, store, [])
        spans = ((p, everywhere[ids.start : ids.stop]) for p, ids in store.patient_ids.items() if p in patients)
        readings = {p: (probabilities, np.zeros((len(probabilities), 4))) for p, probabilities in spans}
    else:
        network = model.network.to(default_device())
        readings = {p: read_tiles(network, own) for p, own in store.patients(patients, graph)}

    for shard, entries in enumerate(store.shard_entries):
        if not any(entry.image.patient in readings for entry in entries):
            continue
        (starts, cells), (key, label, offsets) = store.nodes(shard), store.labels(shard)
        shown = roles.serves("test", key, label) if roles else True
        label, touched = label * shown, np.isfinite(offsets[:, 0]) & shown
        for entry, start in zip(entries, starts, strict=False):
            if entry.image.patient in readings and entry.frame:
                rows = slice(start, start + entry.tiles)
                first = store.shard_starts[shard] + start - store.patient_ids[entry.image.patient].start
                probabilities, predicted = (
                    values[first : first + entry.tiles] for values in readings[entry.image.patient]
                )
                tiles = Tiles(entry.image, entry.frame, cells[rows], label[rows], touched[rows])
                yield score_image(tiles, model.card.grid, probabilities, predicted, model.card.classes)
