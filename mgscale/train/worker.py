"""What each rank does in a training job. It needs torch.distributed, and nothing of Ray."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from mgscale import __version__
from mgscale.classes import ANY_LESION, CLASSES, NORMAL, UNLABELLED
from mgscale.errors import InputError
from mgscale.evaluate.bootstrap import average_precision
from mgscale.evaluate.findings import lesion_score
from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.store import Store
from mgscale.models.inference import read_tiles
from mgscale.models.networks import NETWORKS, Network, ResidualNetwork
from mgscale.models.saved import Card, Epoch
from mgscale.settings import Settings
from mgscale.train.loop import State, best_epoch, fit
from mgscale.train.losses import CrossEntropy, Detection, balancing_weights
from mgscale.train.patients import PatientBatches, deal_lanes, share_of
from mgscale.train.step import gather, rank_and_world


@dataclass(frozen=True)
class Task:
    store: Store
    split: dict[str, str]
    settings: Settings

    def labelled(self, name: str) -> list[str]:
        """The patients of one split who have annotations, in store order."""
        images = (entry.image for entry in self.store.entries if entry.tiles and entry.image.annotated)
        return list(dict.fromkeys(image.patient for image in images if self.split[image.patient] == name))


def train_rank(
    task: Task, device: torch.device, state: State | None, checkpoint: Callable[[State], None]
) -> tuple[Card, Network]:
    """Resumes from `state`, and hands each later one to `checkpoint`."""
    settings, contents, ranks = task.settings, task.store.contents, rank_and_world()
    lanes, held_out = deal_lanes(task.labelled("train"), settings.train.batch_patients), task.labelled("val")
    own = [patient for lane in lanes[share_of(lanes, *ranks)] for patient in lane]
    own_held_out = held_out[share_of(held_out, *ranks)]
    graphs = {entries[0].image.patient: graph for entries, _, graph in task.store.patients({*own, *own_held_out})}
    training = {patient: graphs[patient] for patient in own}

    counts = _label_counts(training.values())
    classes = tuple(name for index, name in enumerate(CLASSES) if counts[1 << index])
    torch.manual_seed(settings.seed)
    network = NETWORKS[settings.train.network](contents.width, classes, settings.train.dropout)
    objective: nn.Module
    if isinstance(network, ResidualNetwork):
        _standardise(network, training.values())
        objective = Detection(network, counts)
    else:
        objective = CrossEntropy(network, balancing_weights(counts))

    def validate() -> float:
        return _validation_score((read_tiles(network, graphs[p])[0], graphs[p].label) for p in own_held_out)

    batches = PatientBatches(lanes, training, contents.width, settings.seed, device)
    for state in fit(objective.to(device), batches, validate, settings.train, settings.seed, state):  # noqa: B020
        checkpoint(state)
    assert state
    card = Card(
        version=__version__,
        settings=settings,
        grid=contents.grid,
        width=contents.width,
        classes=classes,
        patients={name: list(task.split.values()).count(name) for name in ("train", "val", "test")},
        history=tuple(Epoch(**epoch) for epoch in state["history"]),
        best_epoch=best_epoch(state["history"]),
    )
    return card, network.cpu()


def _label_counts(graphs: Iterable[TileGraph]) -> np.ndarray:
    """How many training tiles, on all ranks, have each label value."""
    counts = np.zeros(ANY_LESION + 1, np.int64)
    for graph in graphs:
        counts += np.bincount(graph.label, minlength=len(counts))
    counts = np.sum(gather(counts), axis=0)
    if not counts[NORMAL] or not counts[NORMAL + 1 :].any():
        raise InputError("The training patients need both normal tiles and lesions on the breast. Check the places.")
    return counts


def _standardise(network: ResidualNetwork, graphs: Iterable[TileGraph]) -> None:
    moments = np.zeros((3, len(network.mean)))
    for graph in graphs:
        features = graph.features.astype(np.float64)
        moments += [
            np.full(features.shape[1], len(features)),
            features.sum(axis=0),
            (features**2).sum(axis=0),
        ]
    count, total, squares = torch.from_numpy(np.sum(gather(moments), axis=0))
    network.mean.copy_(total / count)
    network.scale.copy_(1 / ((squares / count - (total / count) ** 2).clamp(min=0).sqrt() + 1e-2))


def _validation_score(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """Average precision for lesion tiles; with tiles of one sort only, the mean probability given to it."""
    own = [np.column_stack([lesion_score(p), label > NORMAL])[label != UNLABELLED] for p, label in parts]
    score, lesion = np.concatenate([np.empty((0, 2)), *(part for parts in gather(own) for part in parts)]).T
    if not len(score):
        raise InputError("No validation patient has a labelled tile. Check the places, or the split.")
    if lesion.all() or not lesion.any() or not np.isfinite(score).all():
        return float(1 - np.abs(score - lesion).mean())
    return average_precision(score, lesion)
