"""Benign or malignant for each mass: training DF-dRVFL, and scoring new masses with it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mgscale import cluster, progress
from mgscale.datasets.catalog import Image, announce_skipped, refuse_many_failures, usable
from mgscale.datasets.copies import with_suspects_decoded
from mgscale.datasets.discover import Data, load_catalog
from mgscale.datasets.splits import persons, stated_splits
from mgscale.errors import InputError
from mgscale.files import checksum_json, checksum_path, remove, write_csv, write_json, write_text
from mgscale.folders import claim
from mgscale.locations import Location, Where, locate
from mgscale.masses.cases import Mass, are_ready_crops, as_ready_crop, count_left_out, find_masses, fingerprint
from mgscale.masses.folds import Round, plan_rounds, shuffled_by_patient
from mgscale.masses.settings import MassSettings

if TYPE_CHECKING:
    from mgscale.masses.backbones import Backbones
    from mgscale.masses.saved import MassModel


def masses(
    data: Data,
    out: Where,
    settings: MassSettings | None = None,
    *,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Train, score the held-out masses, and return the metrics. A repeated call resumes."""
    folder, settings, images = locate(out), settings or MassSettings(), with_suspects_decoded(_catalog(data), "patient")
    refuse_many_failures(images)
    _plan(images, settings)
    own_weights = [Path(backbone.weights) for backbone in settings.extractor.backbones if backbone.weights]
    identity = checksum_json(
        [
            fingerprint(_labelled(images)),
            stated_splits(images),
            settings.shareable().model_dump(),
            [checksum_path(file) for file in own_weights if file.is_file()],
        ]
    )
    # Before the claim, so that weights which cannot be had leave no folder tied to their name.
    from mgscale.masses.backbones import Backbones

    backbones = None if (folder / "metrics.json").exists() else Backbones(settings.extractor, pretrained=True)
    with claim(folder, "masses", identity):
        if backbones is None:
            progress.say(f"{folder} already holds this run, so it is not done again.")
        else:
            _run(images, backbones, folder, settings, workers, address)
        remove(folder / "work")
        return dict(json.loads((folder / "metrics.json").read_bytes()))


def load_mass_model(model: Where) -> "MassModel":
    """A run of `masses`, or the model folder from one. Its `probabilities` scores crops held as arrays."""
    from mgscale.masses.saved import load_model, read_card

    return load_model(*read_card(locate(model)))


def score_masses(model: Where, data: Data, out: Where) -> list[tuple[Mass, float]]:
    """Each mass or ready crop with its probability of being malignant, also written into `out`. Starts no Ray."""
    from mgscale.masses.crops import cut_task, plan_tasks
    from mgscale.masses.embedding import collect
    from mgscale.masses.saved import load_model, read_card
    from mgscale.predict.tables import write_skipped

    folder, (model_folder, card), images = locate(out), read_card(locate(model)), _catalog(data)
    found, extractor = find_masses(images), card.settings.extractor
    if not found:
        refuse_many_failures(images)
        raise InputError("There is no mass to score. Give masses with a box or a mask, or ready crops.")
    with claim(folder, "mass predictions", checksum_json([card.model_dump(), fingerprint(found)])):
        loaded = load_model(model_folder, card)
        crops = (cut_task(extractor.context, extractor.crop_px, task) for task in plan_tasks(found))
        done = collect((replace(part, values=loaded.score_cut(part.values)) for part in crops), len(found))
        scored = [(found[number], p) for number, p in zip(done.numbers, done.values.tolist(), strict=True)]
        header = ["image", "patient", "split", "pathology", "p_malignant", "x", "y", "width", "height"]
        rows = ([m.image.name, m.image.patient, m.image.split, m.pathology, p, *_place(m)] for m, p in scored)
        write_csv(folder / "predictions.csv", header, rows)
        unreadable = {image.path: image for image in done.skipped}
        images = [unreadable.get(image.path, image) for image in images]
        write_skipped(images, folder)
    refuse_many_failures(images)
    return scored


def _run(
    images: list[Image],
    backbones: "Backbones",
    folder: Location,
    settings: MassSettings,
    workers: int | None,
    address: str | None,
) -> None:
    from mgscale.predict.tables import write_skipped

    write_text(folder / "config.toml", settings.to_toml())
    with cluster.session(address, [folder, *(image.path for image in images)]):
        from mgscale.masses import job, report, results
        from mgscale.masses.training import Workspace

        files = Workspace((folder / "work").resolve())
        images = job.prepare_inputs(images, _labelled(images), backbones, files, settings, workers)
        # Planned again, since images may have proved unreadable.
        kept, malignant, rounds = _plan(images, settings)
        outcome = job.fit_and_score(rounds, malignant, backbones.widths, files, settings, workers, folder / "model")
    held_out = np.concatenate([round_.held_out for round_ in rounds])
    metrics = results.summarise([kept[number] for number in held_out], rounds, outcome)
    metrics |= {"labels_shuffled": settings.shuffle_labels, "left_out": count_left_out(images, kept)}
    write_skipped(images, folder)
    results.write_predictions(folder / "predictions.csv", kept, rounds, outcome)
    report.write_report(folder / "report.html", metrics, outcome, malignant[held_out], settings)
    write_json(folder / "metrics.json", metrics)  # last, since it marks the run as finished


def _catalog(data: Data) -> list[Image]:
    images = load_catalog(data)
    if are_ready_crops(images):
        if usable(images := list(map(as_ready_crop, images))):
            progress.say("No lesion has a box or a mask, so each image is taken as a ready crop of one mass.")
    elif unplaced := sum(x.kind == "mass" and not x.box for i in images if not i.problem for x in i.lesions):
        progress.say(f"Masses left out, since they have no box or mask: {unplaced}")
    announce_skipped(images)
    return images


def _labelled(images: Sequence[Image]) -> list[Mass]:
    return [mass for mass in find_masses(images) if mass.pathology]


def _plan(images: Sequence[Image], settings: MassSettings) -> tuple[list[Mass], np.ndarray, list[Round]]:
    """The masses to learn from, whether each is malignant, and the rounds."""
    kept = _labelled(images)
    if not kept:
        raise InputError("No mass has a known pathology. List masses in a manifest, each as benign or malignant.")
    person = persons(images)
    stated = {person[patient]: name for patient, name in stated_splits(images).items()}
    patients = np.array([person[mass.image.patient] for mass in kept])
    malignant = np.array([mass.pathology == "malignant" for mass in kept])
    if settings.shuffle_labels:
        malignant = shuffled_by_patient(patients, malignant, settings.seed)
        kept = [replace(m, pathology="malignant" if bad else "benign") for m, bad in zip(kept, malignant, strict=True)]
    return kept, malignant, plan_rounds(patients, malignant, stated, settings)


def _place(mass: Mass) -> list[float | str]:
    if mass.box is None:
        return [""] * 4
    x0, y0, x1, y1 = mass.box
    return [round(value, 2) for value in (x0, y0, x1 - x0, y1 - y0)]
