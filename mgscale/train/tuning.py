"""What each rank does when the encoder is tuned."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np
import torch

from mgscale.classes import NORMAL, UNLABELLED, lesion_label
from mgscale.evaluate.findings import lesion_score
from mgscale.files import stable_hash
from mgscale.geometry import Grid, centres
from mgscale.models.inference import read_tiles
from mgscale.models.networks import Network
from mgscale.models.resnet import GreyResNet
from mgscale.models.tuned import TILE_PX, Crops, LearningEncoder, shrink
from mgscale.models.weights import Weights
from mgscale.ranks import rank_and_world, share_of
from mgscale.train.crops import Cropper, Picture
from mgscale.train.feeds import Task
from mgscale.train.loop import State, fit
from mgscale.train.losses import Detection
from mgscale.train.patients import deal_lanes
from mgscale.train.worker import Checkpoint

LANES = 8  # each gives one mosaic to a batch. More workers than this have one each
EPOCHS = 10
_STEPS_A_LESION = 3
_NORMAL_A_PATIENT = 3
_MOST_STEPS = {"cpu": 3000, "cuda": 30_000}


def can_tune(task: Task) -> bool:
    return task.settings.tunes and bool(_located(task).total())


def tune_rank(
    task: Task,
    start: Weights,
    network: Network,
    classes: Sequence[str],
    device: torch.device,
    state: State | None,
    checkpoint: Checkpoint,
) -> Weights:
    """The tuned encoder's weights. `network` is the trained graph network, whose false marks are the hard negatives."""
    settings, (rank, world) = task.settings, rank_and_world()
    lanes = list(enumerate(islice(cycle(deal_lanes(_patients(task), max(LANES, world))), max(LANES, world))))
    own = lanes[share_of(lanes, rank, world)]
    pictures = dict(_pictures(task, {patient for _, lane in own for patient in lane}, network.to(device)))
    croppers = {index: Cropper([picture for p in lane for picture in pictures[p]]) for index, lane in own}

    steps = settings.tune.steps or min(max(_STEPS_A_LESION * _located(task).total(), EPOCHS), _MOST_STEPS[device.type])
    epochs = min(EPOCHS, steps)
    schedule = settings.train.model_copy(
        update={"epochs": epochs, "steps_per_epoch": math.ceil(steps / epochs), "schedule": "one-cycle"}
        | {"learning_rate": settings.tune.learning_rate}
    )
    torch.manual_seed(settings.seed)
    encoder = LearningEncoder(start, classes)
    objective = Detection(encoder, lesion_weight=3, class_share=0.3).to(device)
    for latest in fit(
        objective, _Mosaics(croppers, start, settings.seed, device), None, schedule, settings.seed, state
    ):
        checkpoint(latest)
    return encoder.weights()


class _Mosaics:
    steps = 0  # the schedule states them

    def __init__(self, croppers: dict[int, Cropper], weights: Weights, seed: int, device: torch.device) -> None:
        self._croppers, self._seed, self._device = croppers, seed, device
        self._front = GreyResNet.on(device, weights, 1)

    def __call__(self, steps: range) -> Iterator[Crops]:
        for step in steps:
            mosaics = [own.mosaic(np.random.default_rng([self._seed, n, step])) for n, own in self._croppers.items()]
            pixels, label, offsets = (
                torch.tensor(np.stack(x), device=self._device) for x in zip(*mosaics, strict=True)
            )
            with torch.no_grad():
                (maps,) = self._front(pixels[:, None])
            yield Crops(maps, label.flatten(), offsets.flatten(0, 1))


def _located(task: Task) -> Counter[str]:
    """How many lesions with a place each training patient has."""
    images = task.images
    lesions = ((p, lesion) for p in task.roles.patients["train"] for image in images[p] for lesion in image.lesions)
    return Counter(patient for patient, lesion in lesions if lesion.box and not lesion.in_background)


def _patients(task: Task) -> list[str]:
    """Those with such a lesion, and a sample of the normal ones, whose pictures might not all fit in memory."""
    located, images = _located(task), task.images
    normal = [p for p in task.roles.patients["train"] if not any(image.lesions for image in images[p])]
    normal.sort(key=lambda patient: stable_hash(task.settings.seed, patient))
    chosen = {*located, *normal[: _NORMAL_A_PATIENT * len(located)]}
    # Dealt at random, so that each lane gets both sorts.
    return sorted(chosen, key=lambda patient: stable_hash(patient, task.settings.seed))


def _pictures(task: Task, patients: set[str], network: Network) -> Iterator[tuple[str, list[Picture]]]:
    store, grid = task.store, task.store.contents.grid
    stored = store.breasts(lambda image: image.patient in patients)
    for patient, graph in store.patients(patients, task.graph):
        suspicion, own = lesion_score(read_tiles(network, graph)[0]), []
        for start, (entry, cells, pixels) in zip(graph.image_starts[:-1], stored, strict=False):
            assert entry.frame
            tiles = slice(start, start + entry.tiles)
            normal = graph.label[tiles] == NORMAL
            lesions = [lesion for lesion in entry.image.lesions if lesion.box and not lesion.in_background]
            picture = Picture(
                shrink(pixels, grid.tile_px),
                entry.frame.to_working(np.array([lesion.box for lesion in lesions])) * TILE_PX / grid.tile_px,
                np.array([lesion_label(lesion.kind, lesion.pathology) for lesion in lesions]),
                NORMAL if normal.any() else UNLABELLED,
                centres(Grid(0, TILE_PX).boxes(cells)),
                suspicion[tiles] * normal,
            )
            own.append(picture)
        yield patient, own
