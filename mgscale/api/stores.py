"""The stages that write a store."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mgscale import cluster, progress
from mgscale.datasets.catalog import Image, announce_skipped, count_notes, refuse_many_failures
from mgscale.datasets.copies import with_suspects_decoded
from mgscale.datasets.discover import Data, load_catalog
from mgscale.datasets.splits import stated_splits
from mgscale.folders import claim
from mgscale.graphstore.store import MANIFEST, Store, open_store
from mgscale.ingest.job import fill_store, refuse_other_data, refuse_other_settings
from mgscale.models.weights import fetch_weights
from mgscale.settings import Settings


def ingest(
    data: Data,
    store: str | Path,
    settings: Settings | None = None,
    *,
    workers: int | None = None,
    address: str | None = None,
) -> Store:
    """Tile and embed the images into the folder `store`."""
    images = checked_catalog(data)
    with claim(Path(store), "store"), cluster.on_demand(address) as start_ray:
        return ingested(images, Path(store), settings or Settings(), workers, start_ray)


def graph(store: str | Path, *, address: str | None = None) -> Store:
    """Build the edges of a store."""
    from mgscale.graphstore.build import build_graph

    opened = open_store(Path(store))
    with claim(opened.root, "store"), cluster.session(address):
        return build_graph(opened)


def checked_catalog(data: Data) -> list[Image]:
    images = load_catalog(data)
    refuse_many_failures(images)
    stated_splits(with_suspects_decoded(images))
    announce_skipped(images)
    for note, count in count_notes(images).items():
        progress.say(f"Note, for {count:,} of the images: {note}")
    return images


def ingested(
    images: Sequence[Image],
    root: Path,
    settings: Settings,
    workers: int | None,
    start_ray: Callable[[], None],
) -> Store:
    if (root / MANIFEST).exists():
        store = open_store(root)
        refuse_other_settings(store, settings)
        refuse_other_data(store, images)
        progress.say(f"{root} already holds these images, so it is used as it is.")
        return store
    weights = fetch_weights(settings.ingest.weights)
    start_ray()
    return fill_store(images, root.resolve(), settings, weights, workers)
