"""The stages that write a run: a model with its settings, split, metrics and report."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any

from mgscale import cluster, progress
from mgscale.api.adapting import Start
from mgscale.api.models import evaluate_run, has_model
from mgscale.api.stores import checked_catalog, settings_for, split_of, whole_graph, with_encoder, with_graph
from mgscale.datasets.catalog import Image
from mgscale.datasets.discover import Data
from mgscale.datasets.splits import refuse_untrainable, split_patients
from mgscale.errors import Diverged, InputError
from mgscale.files import copy, remove, write_csv, write_text
from mgscale.folders import claim, read_marker, update_marker
from mgscale.graphstore.store import Store, open_store
from mgscale.ingest.job import fill_store
from mgscale.locations import Location, Where, absolute, files_under, locate, refer
from mgscale.settings import Settings, differences, load_settings
from mgscale.train.folds import fold_splits

if TYPE_CHECKING:
    from torch import nn

_RESULTS = (
    "split.csv",
    "folds.csv",
    "skipped.csv",
    "metrics.json",
    "report.html",
    "cases.csv",
    "suggestions.csv",
    "figures",
    "tensorboard",
)


def run(
    data: Data,
    out: Where,
    settings: Settings | None = None,
    *,
    encoder: "nn.Module | None" = None,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Ingest, build the graph, train and evaluate, and return the metrics. A repeated call resumes."""
    folder, settings = locate(out), with_encoder(settings, encoder)
    images = checked_catalog(data)
    _refuse_untrainable(images, settings)
    with claim(folder, "run"):
        _refuse_other_training(folder, settings)
        if _has_trained(folder) and (read_marker(folder) or {}).get("store") != "store":
            raise InputError(f"{folder} was trained on a store that lies elsewhere. Name a new folder.")
        with cluster.on_demand(address, [folder, *(image.path for image in images)]) as start_ray:
            with claim(folder / "store", "store"):
                store = fill_store(images, (folder / "store").resolve(), settings, encoder, workers, start_ray)
            _train(store, folder, settings, workers, start_ray)
        return evaluate_run(folder)


def train(
    store: Where,
    out: Where,
    settings: Settings | None = None,
    *,
    start: Where | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> Location:
    """Train on a store, and return the model's folder. Settings that are not given are the store's.

    `start` is a model, or a run, to adapt to this store's data.
    """
    folder, opened, parent = locate(out), open_store(locate(store)), Start.load(start) if start else None
    settings = settings_for(opened, (settings or Settings()).over(parent.defaults) if parent else settings)
    with claim(folder, "run"), cluster.on_demand(address, [folder, opened.root]) as start_ray:
        _refuse_other_training(folder, settings)
        _train(opened, folder, settings, workers, start_ray, parent)
    return folder / "model"


def demo(
    out: Where = "mgscale-demo",
    settings: Settings | None = None,
    *,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Write synthetic DICOMs into `out`/data, and `run` on them. The preset is `fast` unless one is given."""
    from mgscale.datasets.synthetic import write_collection

    folder = locate(out)
    manifest = folder / "data" / "manifest.csv"
    with claim(folder, "run"):
        if not manifest.exists():
            if (folder / "store").exists() or _has_trained(folder):
                raise InputError(f"{folder} holds a run on other data. Name a new folder.")
            progress.say(f"Writing synthetic mammograms to {manifest.parent}")
            write_collection(manifest)
            update_marker(folder, synthetic=True)
    settings = (settings or Settings()).over({"preset": "fast"})
    return run(manifest, folder, settings, workers=workers, address=address)


def _train(
    store: Store,
    folder: Location,
    settings: Settings,
    workers: int | None,
    start_ray: Callable[[], None],
    start: Start | None = None,
) -> None:
    _refuse_untrainable(store.images, settings)
    marker, drawn_by = read_marker(folder) or {}, [settings.seed, settings.split.model_dump()]
    trained_on = marker.get("store_identity")
    related = trained_on in {store.identity, *(revision.identity for revision in store.contents.earlier)}
    if _has_trained(folder) and not related:
        raise InputError(f"{folder} was trained on another store. Name a new folder.")
    if _has_trained(folder) and marker.get("start") != (start and start.checksum):
        raise InputError(f"{folder} was trained with another --from. Name a new folder.")
    split = split_of(store, settings, marker["split"] if related and marker.get("drawn_by") == drawn_by else None)
    splits = fold_splits(store.images, split, settings.split.folds, settings.seed)
    if start:
        start.refuse_misfit(store, settings, splits)
    if trained_on != store.identity:
        _set_aside(folder)
    source = {"store": refer(folder, absolute(store.root)), "store_identity": store.identity}
    update_marker(folder, **source, split=split, drawn_by=drawn_by, start=start and start.checksum)
    if not whole_graph(store, settings, split):
        store = with_graph(store, settings, split, start_ray)
    if has_model(folder):
        progress.say(f"{folder} already holds this model, so it is not trained again.")
        remove(folder / "checkpoints")
        return

    start_ray()  # its workers start while torch is imported
    from mgscale.models.saved import save_model
    from mgscale.predict.calibrating import calibrated
    from mgscale.predict.tables import write_skipped
    from mgscale.train.job import CHECKPOINTS, train_model

    by_tile = settings.split.by == "tile"
    if by_tile:
        progress.say("Split by tile: the run is transductive, and its figures say nothing about new patients.")
    write_text(folder / "config.toml", settings.to_toml())
    write_csv(
        folder / "split.csv", ["patient", "split"], (dict.fromkeys(split, "transductive") if by_tile else split).items()
    )
    if len(splits) > 1:
        folds = ((p, number) for number, own in enumerate(splits, 1) for p, name in own.items() if name == "val")
        write_csv(folder / "folds.csv", ["patient", "fold"], sorted(folds))
    write_skipped(store.images, folder)
    remove(folder / "model")  # without its card, which an interrupted upload leaves out
    lessons = None
    if settings.tunes and settings.tune.second_look and not (start and start.model.card.second_look):
        from mgscale.masses.second_look_fitting import Lessons

        lessons = Lessons.of(store, splits, settings)
    try:
        model = train_model(store, splits, settings, folder, workers, start.model if start else None)
    except Diverged:
        # They would only diverge again, and would tie the folder to these settings.
        remove(folder / CHECKPOINTS)
        raise
    model = lessons.taught_to(model, workers) if lessons else model
    save_model(calibrated(model, store, splits), folder / "model")
    remove(folder / CHECKPOINTS)


def _set_aside(folder: Location) -> None:
    """Make room for training on changed data. A finished model moves to earlier/N, with all that describes it."""
    remove(folder / "checkpoints")
    if has_model(folder):
        target = next(path for path in (folder / "earlier" / str(n) for n in count(1)) if not has_model(path))
        # The model's card is copied last and removed first, so an interrupted move loses nothing.
        for name in ("config.toml", *_RESULTS, "model"):
            with suppress(FileNotFoundError):
                copy(folder / name, target / name)
        remove(folder / "model" / "model.json")
        progress.say(f"The data have changed, so a new model is trained. The earlier one is now in {target}.")
        for name in _RESULTS:
            remove(folder / name)
    remove(folder / "tensorboard")


def _refuse_untrainable(images: Sequence[Image], settings: Settings) -> None:
    refuse_untrainable(images, split_patients(images, settings.split, settings.seed), settings.takes_image_labels)


def _has_trained(folder: Location) -> bool:
    return has_model(folder) or any("/epoch-" in name for name in files_under(folder / "checkpoints"))


def _refuse_other_training(folder: Location, settings: Settings) -> None:
    if _has_trained(folder) and (changes := differences(load_settings(folder / "config.toml"), settings)):
        raise InputError(f"{folder} was made with other settings: {'; '.join(changes)}. Name a new folder.")
