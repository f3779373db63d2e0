"""The stages that write a store."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal

from mgscale import cluster, progress
from mgscale.datasets.catalog import Image, announce_skipped, count_notes, refuse_many_failures
from mgscale.datasets.copies import with_suspects_decoded
from mgscale.datasets.discover import Data, load_catalog
from mgscale.datasets.splits import stated_splits
from mgscale.errors import InputError
from mgscale.files import staged
from mgscale.folders import claim
from mgscale.graphstore.revisions import lasting_split
from mgscale.graphstore.store import Graph, Store, open_store
from mgscale.ingest.job import fill_store, refuse_other_settings
from mgscale.locations import Where, locate
from mgscale.settings import Settings, load_settings

if TYPE_CHECKING:
    from torch import nn


def ingest(
    data: Data,
    store: Where,
    settings: Settings | None = None,
    *,
    encoder: "nn.Module | None" = None,
    workers: int | None = None,
    address: str | None = None,
) -> Store:
    """Tile and embed the images into the folder `store`, or bring it up to date with them.

    `encoder` is a module of your own, which maps grey tiles [n, 1, side, side] in 0..1 to features [n, width].
    """
    root, images = locate(store).resolve(), checked_catalog(data)
    with claim(root, "store"), cluster.on_demand(address, [root, *(image.path for image in images)]) as start_ray:
        return fill_store(images, root, with_encoder(settings, encoder), encoder, workers, start_ray)


def graph(store: Where, settings: Settings | None = None, *, address: str | None = None) -> Store:
    """Build a store's edges, or what is missing of them. Other sets of edges that it holds are kept."""
    opened = open_store(locate(store))
    settings = settings_for(opened, settings)
    with cluster.on_demand(address, [opened.root]) as start_ray:
        return with_graph(opened, settings, split_of(opened, settings), start_ray)


def export(store: Where, out: Where, form: Literal["pyg", "graphml"]) -> None:
    """Write a store's latest graph to the new file `out`."""
    from mgscale.graphstore.export import write_graphml, write_pyg

    if locate(out).exists():
        raise InputError(f"{out} exists. Name a new file.")
    opened = open_store(locate(store))
    with staged(locate(out)) as partial:
        {"pyg": write_pyg, "graphml": write_graphml}[form](opened, opened.latest_graph(), partial)


def with_encoder(settings: Settings | None, encoder: "nn.Module | None") -> Settings:
    own = {} if encoder is None else {"mode": "own", "weights": type(encoder).__name__}
    return load_settings(ingest=own).over((settings or Settings()).model_dump(exclude_unset=True))


def settings_for(store: Store, settings: Settings | None) -> Settings:
    """What `settings` do not state is as the store was made."""
    made_with = {"preset": store.contents.preset, "ingest": store.contents.settings.model_dump()}
    completed = (settings or Settings()).over(made_with)
    refuse_other_settings(store, completed)
    return completed


def split_of(store: Store, settings: Settings, saved: Mapping[str, str] | None = None) -> dict[str, str]:
    """Under a split by tile every patient is a training patient."""
    split = lasting_split(store, settings.split, settings.seed, saved or {})
    return split if settings.split.by == "patient" else dict.fromkeys(split, "train")


def whole_graph(store: Store, settings: Settings, split: dict[str, str]) -> Graph | None:
    """The store's graph for these settings, unless it has none or a damaged one."""
    found = store.contents.graphs.get(store.graph_key(settings.graph, split))
    return None if found is None or store.damaged(found) else found


def with_graph(
    store: Store, settings: Settings, split: dict[str, str], start_ray: Callable[[], None] = lambda: None
) -> Store:
    with claim(store.root, "store"):
        # Opened again under the lock, so that edges which another command has just added are not lost.
        before, store = store, open_store(store.root)
        if store.contents.catalog != before.contents.catalog:
            raise InputError(f"Another mgscale command has just changed {store.root}. Repeat this one.")
        if found := whole_graph(store, settings, split):
            progress.say(f"{store.root} already holds these edges.")
            return store.with_latest(store.graph_key(settings.graph, split), found.model_copy(update={"split": split}))
        start_ray()
        from mgscale.graphstore.build import build_graph

        built = build_graph(store, settings.graph, split)
    if (recall := built.latest_graph().recall) is not None:
        progress.say(f"The similar edges have recall {recall:.3f} against exact search.")
    return built


def checked_catalog(data: Data) -> list[Image]:
    images = load_catalog(data)
    refuse_many_failures(images)
    stated_splits(with_suspects_decoded(images))
    announce_skipped(images)
    for note, count in count_notes(images).items():
        progress.say(f"Note, for {count:,} of the images: {note}")
    return images
