"""The whole job: crops, extractors, search, classifiers and the saved model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import ray
import safetensors.numpy
import safetensors.torch

from mgscale import progress
from mgscale.datasets.catalog import Image, refuse_many_failures
from mgscale.errors import ImageError, MgscaleError
from mgscale.files import staged, write_bytes, write_json
from mgscale.locations import Location
from mgscale.masses.backbones import Backbones
from mgscale.masses.cases import Mass
from mgscale.masses.embedding import embed
from mgscale.masses.folds import Round
from mgscale.masses.rounds import Scores, extractor_rows, finish_round, inner_folds
from mgscale.masses.saved import is_saved, save_model
from mgscale.masses.scoring import Candidate
from mgscale.masses.search import search
from mgscale.masses.selection import Choice, best_of_each, list_candidates
from mgscale.masses.settings import MassSettings
from mgscale.masses.training import Task, Workspace, train_extractors
from mgscale.train.launch import launch


@dataclass(frozen=True)
class Outcome:
    scores: Scores  # of the held-out masses, round after round
    choices: list[Choice]  # the model of each round
    candidates: list[Candidate]
    inner_aucs: np.ndarray  # [rounds, candidates, ridges]


def prepare_inputs(
    images: Sequence[Image],
    masses: Sequence[Mass],
    backbones: Backbones,
    files: Workspace,
    settings: MassSettings,
    workers: int | None,
) -> list[Image]:
    """Write the extractors' inputs unless they are there, and return `images` with the unreadable ones skipped."""
    record = files.root / "skipped.json"
    if not files.inputs.exists():
        write_bytes(files.backbones, safetensors.torch.save(backbones.state_dict()))
        crops = embed(masses, settings.extractor, files.backbones, workers)
        if not np.isfinite(crops.values).all():
            raise MgscaleError("A backbone gave values that are not finite. Check its weights.")
        causes = {image.path: image.problem for image in crops.skipped}
        write_json(record, [causes.get(mass.image.path, "") for mass in masses])
        with staged(files.inputs) as path:
            np.save(path, crops.values)
    causes = {m.image.path: cause for m, cause in zip(masses, json.loads(record.read_bytes()), strict=True) if cause}
    images = [image.skipped(ImageError(causes[image.path])) if image.path in causes else image for image in images]
    refuse_many_failures(images)
    return images


def fit_and_score(
    rounds: Sequence[Round],
    malignant: np.ndarray,
    widths: Sequence[int],
    files: Workspace,
    settings: MassSettings,
    workers: int | None,
    model_folder: Location,
) -> Outcome:
    """Needs Ray. All extractors are one Ray Train job, and all searches one Tune experiment."""
    extractors = [rows for round_ in rounds for rows in extractor_rows(round_, settings)]
    if not files.root.joinpath("trained").exists():
        train = partial(train_extractors, Task(files, extractors, malignant, widths, settings))
        launch("Extract", train, files.root / "checkpoints", len(extractors) * (settings.train.epochs + 1), workers)
        files.root.joinpath("trained").touch()

    problems, own_features = [], []
    for round_, numbers in zip(rounds, np.split(np.arange(len(extractors)), len(rounds)), strict=True):
        features = [safetensors.numpy.load(files.features(number).read_bytes()) for number in numbers]
        problems.append(inner_folds(round_, features, malignant, settings))
        own_features.append(features[-1])
    candidates, ridges = list_candidates(settings.search, settings.seed), settings.search.ridges
    inner_aucs = search(candidates, problems, ridges)

    pending = [
        ray.remote(finish_round).remote(round_, best_of_each(candidates, ridges, aucs), inner, own, malignant, settings)
        for round_, aucs, inner, own in zip(rounds, inner_aucs, problems, own_features, strict=True)
    ]
    models, parts = [], []
    with progress.bar("Score", len(rounds)) as advance:
        for model, scores in map(ray.get, pending):
            models.append(model)
            parts += [scores] if scores else []
            advance()
    if not is_saved(model_folder):
        backbones = files.tuned_backbones if settings.extractor.fine_tune else files.backbones
        save_model(model_folder, settings, backbones, files.head, models[-1])
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return Outcome(joined, [model.choice for model in models], candidates, inner_aucs)
