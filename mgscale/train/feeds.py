"""What one rank reads during training, for each of the two ways to batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
import torch

from mgscale.classes import ANY_LESION
from mgscale.datasets.catalog import Image
from mgscale.graphstore.paging import Shelf, runs
from mgscale.graphstore.partition import store_partition
from mgscale.graphstore.sampler import fanout_table
from mgscale.graphstore.store import Graph, Store
from mgscale.models.batch import to_batch
from mgscale.models.inference import prepare_inputs, read_partition, read_tiles
from mgscale.models.networks import MMGCN, SSLMG, Network
from mgscale.ranks import gather, rank_and_world, share_of
from mgscale.settings import Settings
from mgscale.train.loop import Batches
from mgscale.train.losses import balancing_weights
from mgscale.train.patients import PatientBatches, deal_lanes
from mgscale.train.roles import Roles
from mgscale.train.sampled import SampledBatches, Seeds
from mgscale.train.weak import with_weak_labels

HeldOut = Iterable[tuple[np.ndarray, np.ndarray]]  # class probabilities, and the labels that validation may see


@dataclass(frozen=True)
class Task:
    store: Store
    graph: Graph
    split: dict[str, str]
    roles: Roles
    settings: Settings
    known_classes: tuple[str, ...] = ()  # those of the model from which training starts

    @cached_property
    def images(self) -> dict[str, list[Image]]:
        """Each patient's, in the order of their tiles."""
        stored = (entry.image for entries in self.store.shard_entries for entry in entries)
        return {patient: list(own) for patient, own in groupby(stored, lambda image: image.patient)}

    @property
    def weak_images(self) -> list[Image]:
        """Those that train by a label for the whole image."""
        if not self.settings.takes_image_labels:
            return []
        return [image for patient in self.roles.patients["train"] for image in self.images[patient] if image.unplaced]

    @property
    def training_patients(self) -> list[str]:
        """With or without labels."""
        return [patient for patient in self.store.patient_ids if self.split[patient] == "train"]


class PatientFeed:
    """`labelled` chooses between the patients whose labels train, and all training patients."""

    def __init__(self, task: Task, device: torch.device, labelled: bool) -> None:
        self._task, self._device, ranks = task, device, rank_and_world()
        patients = task.roles.patients["train"] if labelled else task.training_patients
        self._lanes = deal_lanes(sorted(patients), task.settings.train.batch_patients)
        own = {patient for lane in self._lanes[share_of(self._lanes, *ranks)] for patient in lane}
        held_out = task.roles.patients["val"][share_of(task.roles.patients["val"], *ranks)] if labelled else []
        shelf = Shelf()
        graphs = {p: shelf.keep(graph) for p, graph in task.store.patients({*own, *held_out}, task.graph)}
        self._training = {p: task.roles.seen_by("train", graph) for p, graph in graphs.items() if p in own}
        self._held_out = {patient: task.roles.seen_by("val", graphs[patient]) for patient in held_out}
        self.counts = _label_counts(graph.label for graph in self._training.values())

    def add_weak_labels(self, taught: Sequence[str]) -> None:
        images = self._task.images
        for graphs in (self._training, self._held_out):
            graphs |= {patient: with_weak_labels(graph, images[patient], taught) for patient, graph in graphs.items()}

    def inputs(self, network: Network) -> Iterator[torch.Tensor]:
        """What the network reads of this rank's training tiles, a patient at a time."""
        return (network.inputs(to_batch(graph, self._device)) for graph in self._training.values())

    def unlabelled(self) -> Batches:
        width, seed = self._task.store.contents.width, self._task.settings.seed
        return PatientBatches(self._lanes, self._training, width, seed, self._device)

    def labelled(self, network: Network) -> tuple[Batches, np.ndarray, Callable[[], HeldOut]]:
        """The batches, the weight of each label value that balances them, and the validation tiles' reading."""

        def held_out() -> HeldOut:
            for graph in self._held_out.values():
                cuts = graph.image_starts[1:-1]
                yield from zip(np.split(read_tiles(network, graph)[0], cuts), np.split(graph.label, cuts), strict=True)

        return self.unlabelled(), balancing_weights(self.counts), held_out


class SampledFeed:
    def __init__(self, task: Task, device: torch.device) -> None:
        self._task, self._device = task, device
        self._partition = store_partition(task.store, task.graph)
        self._labels = {role: task.roles.labels(role, task.store, self._partition) for role in ("train", "val")}
        self.counts = _label_counts(runs(self._labels["train"]))

    def unlabelled(self) -> Batches:
        training = self._task.store.among(self._task.training_patients, self._partition.ids)
        return self._batches(None, 1, self._seeds(training.view(np.uint8), np.array([0, 1])))

    def labelled(self, network: Network) -> tuple[Batches, np.ndarray, Callable[[], HeldOut]]:
        assert isinstance(network, MMGCN)
        shares = self.counts * balancing_weights(self.counts)
        seeds = self._seeds(self._labels["train"], shares)
        batches = self._batches(network.encoder, len(network.layers), seeds)
        # A class with fewer tiles than its share of a batch makes up for it in weight.
        weights = shares / np.maximum(seeds.quota, 1)

        def held_out() -> HeldOut:
            return zip(runs(read_partition(network, self._partition)), runs(self._labels["val"]), strict=True)

        return batches, weights, held_out

    def inputs(self, network: Network) -> Iterator[torch.Tensor]:
        """Call `labelled` first, which prepares them."""
        own = self._partition
        training = self._task.store.among(self._task.roles.patients["train"], own.ids)
        return (torch.from_numpy(own.features[a:b]) for a, b in pairwise(own.image_starts) if training[a])

    def _seeds(self, label: np.ndarray, shares: np.ndarray) -> Seeds:
        settings = self._task.settings
        return Seeds(label, shares, settings.train.batch_tiles, self._partition.exchange.rank, settings.seed)

    def _batches(self, encoder: SSLMG | None, hops: int, seeds: Seeds) -> SampledBatches:
        settings = self._task.settings
        self._partition = prepare_inputs(self._partition, encoder, self._device)
        fanouts = fanout_table((settings.train.fanouts * hops)[:hops])
        sampler = self._partition.sampler(fanouts, settings.train.weighted_sampling)
        return SampledBatches(self._partition, sampler, seeds, settings.seed, self._device)


def open_feed(task: Task, device: torch.device, labelled: bool) -> PatientFeed | SampledFeed:
    return (
        SampledFeed(task, device) if task.settings.train.batches == "sampled" else PatientFeed(task, device, labelled)
    )


def _label_counts(labels: Iterable[np.ndarray]) -> np.ndarray:
    """How many tiles, on all ranks, have each label value."""
    counts = np.zeros(ANY_LESION + 1, np.int64)
    for label in labels:
        counts += np.bincount(label, minlength=len(counts))
    return np.sum(gather(counts), axis=0)
