"""What each rank does to fit the extractors of all folds. It needs torch.distributed, and nothing of Ray."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mgscale.files import local_copy, stable_hash, write_bytes
from mgscale.locations import Location
from mgscale.masses.backbones import Backbones, Pooler, view_of
from mgscale.masses.embedding import load_backbones
from mgscale.masses.head import Head
from mgscale.masses.settings import MassSettings
from mgscale.models.resnet import fastest_dtype
from mgscale.ranks import rank_and_world
from mgscale.settings import TrainSettings
from mgscale.train.loop import State, fit

Rows = tuple[Tensor, Tensor, Tensor]  # inputs, labels and weights


@dataclass(frozen=True)
class Workspace:
    """The files of an unfinished run. They hold patients' features, and go when it ends."""

    root: Location

    @property
    def backbones(self) -> Location:
        return self.root / "backbones.safetensors"

    @property
    def inputs(self) -> Location:
        return self.root / "inputs.npy"

    @property
    def head(self) -> Location:
        return self.root / "head.safetensors"

    @property
    def tuned_backbones(self) -> Location:
        return self.root / "tuned.safetensors"

    def features(self, extractor: int) -> Location:
        return self.root / f"features-{extractor}.safetensors"


@dataclass(frozen=True)
class Task:
    workspace: Workspace
    extractors: Sequence[np.ndarray]  # the masses that each is fitted on; the last is the saved model's
    malignant: np.ndarray
    widths: Sequence[int]  # of the backbones
    settings: MassSettings


def train_extractors(
    task: Task, device: torch.device, state: State | None, checkpoint: Callable[[State], None]
) -> None:
    """Writes each extractor's features of every mass, and then the last extractor itself."""
    settings, files, first_rank = task.settings, task.workspace, rank_and_world()[0] == 0
    with local_copy(files.inputs) as local:
        inputs, epochs = np.load(local, mmap_mode="r"), settings.train.epochs
    start, resumed = (state["extractor"], state["loop"]) if state else (0, None)

    def save(extractor: int, loop: State | None) -> None:
        # Writing the features counts as one more epoch, so that no checkpoint's name comes twice.
        steps = extractor * (epochs + 1) + (len(loop["history"]) if loop else 0)
        checkpoint({"extractor": extractor, "loop": loop, "history": [None] * steps})

    for number, rows in list(enumerate(task.extractors))[start:]:
        seed = stable_hash(settings.seed, number)
        torch.manual_seed(seed)
        backbones = load_backbones(settings.extractor, files.backbones) if settings.extractor.fine_tune else None
        head, own = Head(task.widths, settings.extractor), np.array(inputs[rows])
        if backbones is None:
            head.fit_components(own)
        examples = torch.from_numpy(own) if backbones else head.project(torch.from_numpy(own))
        # The loop is annotated for batches of tiles, but only hands them on to the objective.
        batches: Any = _Batches(examples, task.malignant[rows], settings.train.batch_size, seed, device)
        objective = _Objective(backbones, head).to(device)
        for loop in fit(objective, batches, None, _schedule(settings), seed, resumed):
            if backbones:  # a head alone trains again sooner than it is saved
                save(number, loop)
        resumed = None
        if first_rank:
            pooled = Pooler(backbones, device)(inputs) if backbones else inputs
            if backbones:
                head.fit_components(pooled[rows])
            head.fit_standardisation(pooled[rows])
            write_bytes(files.features(number), safetensors.numpy.save(head.feature_sets(pooled)))
            if number == len(task.extractors) - 1:
                write_bytes(files.head, safetensors.torch.save(head.state_dict()))
                if backbones:
                    write_bytes(files.tuned_backbones, safetensors.torch.save(backbones.state_dict()))
        save(number + 1, None)


def _schedule(settings: MassSettings) -> TrainSettings:
    train = settings.train
    rate = train.learning_rate or (1e-4 if settings.extractor.fine_tune else 1e-3)
    return TrainSettings(epochs=train.epochs, learning_rate=rate, weight_decay=train.weight_decay)


class _Batches:
    """This rank's share of each batch. The batches do not depend on the number of ranks."""

    def __init__(self, inputs: Tensor, malignant: np.ndarray, size: int, seed: int, device: torch.device) -> None:
        self.inputs, self.labels = inputs, torch.from_numpy(malignant.astype(np.int64))
        self.steps, self.seed, self.device = math.ceil(len(inputs) / size), seed, device

    def __call__(self, steps: range) -> Iterator[Rows]:
        rank, world = rank_and_world()
        order = np.random.default_rng([self.seed, steps.start]).permutation(len(self.inputs))
        for batch in np.array_split(order, len(steps)):
            # A rank without a share still takes the step, on one row of no weight.
            rows, weight = (batch[rank::world], 1.0) if rank < len(batch) else (batch[:1], 0.0)
            inputs, labels = self.inputs[rows].to(self.device), self.labels[rows].to(self.device)
            yield inputs, labels, torch.full((len(rows),), weight, device=self.device)


class _Objective(nn.Module):
    def __init__(self, backbones: Backbones | None, head: Head) -> None:
        super().__init__()
        self.backbones, self.head = backbones, head
        for own in backbones.own_classifiers() if backbones else ():
            own.requires_grad_(False)
            # As in the paper, FC1000 starts as the layer that gave ImageNet's thousand classes.
            if isinstance(own, nn.Linear) and own.weight.shape == head.fc1000.weight.shape:
                head.fc1000.load_state_dict(own.state_dict(), strict=False)

    def forward(self, rows: Rows, draw: int) -> tuple[Tensor, Tensor]:
        """The summed loss and the summed weight."""
        inputs, labels, weights = rows
        torch.manual_seed(draw)  # so that a resumed job drops the same units
        if self.backbones:
            # Batch norms keep their pretrained statistics: batches are small, and split over ranks.
            self.backbones.eval()
            with torch.autocast(inputs.device.type, torch.bfloat16, fastest_dtype(inputs.device) != torch.float32):
                inputs = self.backbones(view_of(inputs, draw))
        losses = F.cross_entropy(self.head(inputs)[0], labels, reduction="none")
        return (losses * weights).sum()[None], weights.sum()[None]
