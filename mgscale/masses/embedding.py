"""Cutting crops on Ray Data, and passing them through frozen backbones."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import safetensors.torch

from mgscale import cluster, progress
from mgscale.datasets.catalog import announce_skipped
from mgscale.files import local_copy
from mgscale.locations import Location
from mgscale.masses.backbones import Backbones, Pooler
from mgscale.masses.cases import Mass
from mgscale.masses.crops import Crops, cut_task, plan_tasks
from mgscale.masses.settings import ExtractorSettings
from mgscale.models.encoder import default_device


def load_backbones(settings: ExtractorSettings, weights: Location) -> Backbones:
    backbones = Backbones(settings)
    with local_copy(weights) as local:
        backbones.load_state_dict(safetensors.torch.load_file(local))
    return backbones


def embed(masses: Sequence[Mass], settings: ExtractorSettings, weights: Location, workers: int | None) -> Crops:
    """What the extractor trains on: the backbones' vectors or, if they are to be tuned, the crops. Needs Ray.

    Frozen backbones learn nothing from the data, so this one pass serves every fold.
    """
    from mgscale.ingest.pipeline import ENCODERS_PER_CPU_NODE, stream

    decode = partial(cut_task, settings.context, settings.crop_px)
    allocation = cluster.allocate(workers, ENCODERS_PER_CPU_NODE)
    return collect(stream(plan_tasks(masses), decode, partial(_Embedder, settings, weights), allocation), len(masses))


def collect(parts: Iterable[Crops], total: int) -> Crops:
    """The parts as one, in the order of the masses."""
    done = []
    with progress.bar("Crops", total) as advance:
        for part in parts:
            done.append(part)
            announce_skipped(part.skipped)
            advance(len(part.numbers))
    numbers = [number for part in done for number in part.numbers]
    values = np.concatenate([part.values for part in done])[np.argsort(numbers)]
    return Crops(sorted(numbers), values, [image for part in done for image in part.skipped])


class _Embedder:
    def __init__(self, settings: ExtractorSettings, weights: Location) -> None:
        self.pooler = None if settings.fine_tune else Pooler(load_backbones(settings, weights), default_device())

    def __call__(self, crops: Crops) -> Crops:
        return replace(crops, values=self.pooler(crops.values)) if self.pooler else crops
