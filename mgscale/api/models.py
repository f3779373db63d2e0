"""Using a trained model: scoring held-out patients, and reading new images."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mgscale import __version__, progress
from mgscale.datasets.catalog import Image, announce_skipped, refuse_many_failures, usable
from mgscale.datasets.discover import Data, load_catalog
from mgscale.errors import InputError
from mgscale.evaluate.findings import Scored
from mgscale.evaluate.privacy import skip_causes
from mgscale.files import MARKER, checksum_json, checksum_path, in_threads
from mgscale.folders import claim, read_marker, update_marker
from mgscale.graphstore.store import Store, open_store
from mgscale.lease import LOCK
from mgscale.locations import Location, Where, file_stamp, files_under, follow, locate

if TYPE_CHECKING:
    from torch import nn

    from mgscale.models.saved import Model


def predict(
    model: Where,
    data: Data,
    out: Where,
    *,
    store: Where | None = None,
    encoder: "nn.Module | None" = None,
    workers: int | None = None,
    address: str | None = None,
    again: bool = True,
) -> list[Scored]:
    """Read images with a model, or with a run's, and write the tables, overlays and case browser into `out`.

    The work stays in this process unless `workers` or `address` is given. Without `again`, a folder that holds these
    results already is left as it is, and none are returned.
    """
    from mgscale.predict.outputs import image_writer
    from mgscale.predict.tables import write_skipped, write_tables
    from mgscale.report.gallery import Gallery
    from mgscale.report.predictions import write_predictions
    from mgscale.report.wording import describe

    folder, (loaded, images, identity) = locate(out), _model_and_images(model, data, store, encoder)
    progress.say(describe(loaded.card))
    gallery = Gallery(images, loaded.card.grid, suspect_first=True)
    with claim(folder, "predictions", identity):
        if not again and (read_marker(folder) or {}).get("finished") == _outputs(folder):
            progress.say(f"{folder} already holds these results. Remove its report.html to have them made again.")
            return []
        with image_writer(folder, images, loaded.card.grid) as write:
            results, images = _read(loaded, images, workers, address, write, gallery.add)
            write_tables(results, folder)
            write_skipped(images, folder)
            write_predictions(folder, loaded.card, images, gallery)
        if not any(image.failed for image in images):
            update_marker(folder, finished=_outputs(folder))
    # Only now, so that the results of the good images are not lost.
    refuse_many_failures(images)
    return results


def evaluate(
    model: Where,
    data: Data | None = None,
    out: Where | None = None,
    *,
    store: Where | None = None,
    encoder: "nn.Module | None" = None,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Score a run on its test patients or, given `data` and `out`, a model on other labelled data."""
    from mgscale.predict.tables import write_skipped, write_tables
    from mgscale.report.evaluation import write_evaluation
    from mgscale.report.gallery import Gallery

    if not data:
        if out:
            raise InputError("--out goes with DATA. Without DATA, the metrics and the report are written into the run.")
        _run_store(locate(model))
        with claim(locate(model), "run"):
            return evaluate_run(locate(model))
    if not out:
        raise InputError("Name a folder for the results with --out.")
    folder, (loaded, images, identity) = locate(out), _model_and_images(model, data, store, encoder)
    refuse_many_failures(images)
    images, seen = _unseen(locate(model), images)
    if not any(image.annotated for image in usable(images)):
        raise InputError("No image is annotated, so there is nothing to score. Use `mgscale predict` for such data.")
    gallery = Gallery(images, loaded.card.grid)

    def score() -> dict[str, Any]:
        results, read = _read(loaded, images, workers, address, gallery.add)
        refuse_many_failures(read)
        write_tables(results, folder)
        write_skipped(read, folder)
        skipped = [image for image in read if image.problem]
        return write_evaluation(
            folder, loaded.card, results, skipped, gallery, {"split": "external", "seen_in_training": seen}
        )

    with claim(folder, "evaluation", identity):
        return _evaluated(folder, identity, score)


def suggest(run: Where) -> list[str]:
    """The names of a run's images whose labels it did not use, those most worth annotating first.

    They are also written to suggestions.csv in the run. Validation and test patients are never among them.
    """
    from mgscale.models.saved import load_model
    from mgscale.predict.stored import score_stored
    from mgscale.predict.suggestions import write_suggestions
    from mgscale.train.roles import assign_roles

    folder = locate(run)
    store, marker = _run_store(folder)
    model, split = load_model(folder / "model"), marker["split"]
    labelled = set(assign_roles(store, split, model.card.settings).patients["train"])
    training = (image for image in usable(store.images) if split[image.patient] == "train")
    wanted = {image.path: image.patient for image in training if not image.annotated or image.patient not in labelled}
    if not wanted:
        raise InputError(f"All training images of {folder} are annotated. Add others to its DATA, and repeat `run`.")
    with claim(folder, "run"), progress.bar("Suggest", len(wanted)) as advance:
        results = []
        for result in score_stored(model, store, set(wanted.values())):
            if result.image.path in wanted:
                results.append(result)
                advance()
        return write_suggestions(results, folder / "suggestions.csv")


def _outputs(folder: Location) -> str:
    """Changes when a file in the folder does."""
    names = [name for name in files_under(folder) if name not in (MARKER, LOCK)]
    return checksum_json([__version__, names, in_threads(file_stamp, [folder / name for name in names])])


def evaluate_run(folder: Location) -> dict[str, Any]:
    return _evaluated(folder, checksum_path(folder / "model"), lambda: _score_run(folder))


def _evaluated(folder: Location, model: str, score: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The metrics in `folder`. `score` is called unless they and the report are as it left them for this model."""

    def state() -> str:
        with suppress(FileNotFoundError):
            return checksum_json(
                [__version__, model, *(checksum_path(folder / n) for n in ("metrics.json", "report.html"))]
            )
        return ""

    if (read_marker(folder) or {}).get("evaluated") == state():
        progress.say(f"{folder} already holds these results. Remove its metrics.json to have them made again.")
        return dict(json.loads((folder / "metrics.json").read_bytes()))
    metrics = score()
    update_marker(folder, evaluated=state())
    return metrics


def _score_run(folder: Location) -> dict[str, Any]:
    from mgscale.models.saved import load_model
    from mgscale.predict.calibrating import read_validation
    from mgscale.predict.reading import score_views
    from mgscale.predict.stored import score_stored
    from mgscale.report.evaluation import write_evaluation
    from mgscale.report.gallery import stored_gallery
    from mgscale.train.folds import fold_splits
    from mgscale.train.roles import assign_roles

    store, marker = _run_store(folder)
    model, split = load_model(folder / "model"), marker["split"]
    protocol = model.card.settings.split.by
    if protocol == "tile":
        roles = assign_roles(store, split, model.card.settings)
        name, results = "test", list(score_stored(model, store, set(roles.patients["test"]), roles))
    elif any(split[image.patient] == "test" for image in usable(store.images)):
        name, results = "test", list(score_stored(model, store, {p for p in split if split[p] == "test"}))
    else:
        splits = fold_splits(store.images, split, model.card.settings.split.folds, model.card.settings.seed)
        name, results = "val", [r for views in read_validation(model, store, splits) for r in score_views(model, views)]
        split = {patient: "val" for own in splits for patient in own if own[patient] == "val"}
        progress.say("There are no test patients, so the figures are those of validation patients, and lean high.")
    skipped = [image for image in store.images if image.problem]
    facts = {"split": name, "protocol": protocol, "synthetic": bool(marker.get("synthetic"))}
    facts["skipped_in_all_splits"] = len(skipped)
    lost = [image for image in skipped if split.get(image.patient) == name]
    facts["skipped_elsewhere"] = skip_causes(image for image in skipped if split.get(image.patient) != name)
    return write_evaluation(folder, model.card, results, lost, stored_gallery(store, results), facts)


def has_model(run: Location) -> bool:
    """At a URL the card is the last of a model's files to appear."""
    return (run / "model" / "model.json").is_file()


def files_trained_on(model: Location) -> dict[str, str]:
    """By checksum, the files that served a model as `train` or `val`. Empty if its run is not at hand."""
    run = next((folder for folder in (model, model.resolve().parent) if read_marker(folder)), model)
    try:
        store, marker = _run_store(run)
    except InputError:
        progress.say("The model's run is not at hand, so make sure yourself that it was not trained on these patients.")
        return {}
    roles = ((entry.checksum, marker["split"][entry.image.patient]) for entry in store.entries if entry.tiles)
    folded = (run / "folds.csv").is_file()
    return {checksum: "train" if folded else role for checksum, role in roles if role != "test"}


def _unseen(model: Location, images: list[Image]) -> tuple[list[Image], int]:
    """The images of patients whose files trained or chose the model are left out and counted."""
    known = files_trained_on(model)
    seen = {image.case for image in usable(images) if known and checksum_path(locate(image.path)) in known}
    unseen = [image for image in images if image.case not in seen]
    if not usable(unseen):
        raise InputError("The model was trained on all these patients, so their score would mean nothing.")
    if seen:
        progress.say(f"{len(images) - len(unseen)} images are left out, since the model was trained on their patients.")
    return unseen, len(images) - len(unseen)


def _run_store(folder: Location) -> tuple[Store, dict[str, Any]]:
    marker = read_marker(folder) or {}
    if marker.get("kind") != "run" or not has_model(folder):
        raise InputError(f"{folder} is not a finished run. To score a model on other data, give DATA and --out.")
    store = open_store(locate(follow(folder, marker["store"])))
    if store.identity != marker["store_identity"]:
        raise InputError(f"{store.root} is no longer the store that {folder} was trained on. Repeat its training.")
    return store, marker


def _model_and_images(
    model: Where, data: Data, store: Where | None, encoder: "nn.Module | None"
) -> tuple["Model", list[Image], str]:
    """Also a checksum that changes with either."""
    from mgscale.models.saved import find_model, load_model
    from mgscale.predict.stored import with_store

    folder = find_model(locate(model))
    loaded = replace(with_store(load_model(folder), folder, store), own_encoder=encoder)
    if (encoder is not None) != (loaded.card.settings.ingest.mode == "own"):
        raise InputError("Pass `encoder` in Python if, and only if, the model was trained with an encoder of your own.")
    images = load_catalog(data)
    if not usable(images):
        refuse_many_failures(images)
    announce_skipped(images)
    identity = checksum_json([checksum_path(folder), [(image, file_stamp(image.path)) for image in images]])
    return loaded, images, identity


def _read(
    model: "Model",
    images: Sequence[Image],
    workers: int | None,
    address: str | None,
    *shows: Callable[[list[tuple[Scored, np.ndarray]]], None],
) -> tuple[list[Scored], list[Image]]:
    """The results in the order of the input, and the images again with those that failed marked."""
    from mgscale.predict.images import read_here, read_on_ray

    good = usable(images)
    on_ray = workers or address or os.environ.get("RAY_ADDRESS")
    results: dict[str, Scored] = {}
    skipped: dict[str, Image] = {}
    with progress.bar("Predict", len(good)) as advance:
        for read in read_on_ray(model, good, workers, address) if on_ray else read_here(model, good):
            announce_skipped(read.skipped)
            skipped |= {image.path: image for image in read.skipped}
            results |= {result.image.path: result for result, _ in read.results}
            for show in shows:
                show(read.results)
            advance(len(read.results) + len(read.skipped))
    return [results[i.path] for i in good if i.path in results], [skipped.get(i.path, i) for i in images]
