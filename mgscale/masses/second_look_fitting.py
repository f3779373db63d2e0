"""Fitting the second look on the marked masses of training patients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from mgscale import cluster
from mgscale.datasets.catalog import Image, Lesion
from mgscale.files import stable_hash
from mgscale.graphstore import parts
from mgscale.graphstore.store import Entry, Part, Store, verified
from mgscale.locations import Location
from mgscale.masses import second_look
from mgscale.masses.backbones import Backbones
from mgscale.masses.crops import Crops
from mgscale.masses.embedding import collect
from mgscale.masses.estimators import RandomNetwork
from mgscale.masses.folds import deal_folds
from mgscale.masses.head import principal_components
from mgscale.masses.scoring import Candidate, fold_rows
from mgscale.masses.selection import Choice, calibrate
from mgscale.masses.settings import DENSENET
from mgscale.models.saved import Model
from mgscale.models.weights import Weights
from mgscale.settings import Settings
from mgscale.train.roles import assign_roles

LEAST_PATIENTS = 20  # with a benign mass, and as many with a malignant one
_MOST_PATIENTS = 2000
_INNER_FOLDS = 5
_RIDGE = 1000.0

Task = tuple[Part, list[tuple[int, int, np.ndarray]]]  # a shard's breasts, and each mass's number, image and box


@dataclass(frozen=True)
class Lessons:
    """The masses to learn from, and the frozen backbone."""

    store: Store
    masses: list[tuple[Entry, Lesion]]
    training: list[set[str]]  # each fold's patients
    backbone: Weights
    seed: int

    @classmethod
    def of(cls, store: Store, splits: Sequence[dict[str, str]], settings: Settings) -> Self | None:
        """None where there are too few. It may download, so call it before long work."""
        masses = [(entry, x) for entry in store.entries if entry.tiles for x in _known_masses(entry.image)]
        having = [{e.image.patient for e, x in masses if x.pathology == own} for own in ("benign", "malignant")]
        training = []
        for split in splits:
            labelled = set.union(*having).intersection(assign_roles(store, split, settings).patients["train"])
            training.append(set(sorted(labelled, key=partial(stable_hash, settings.seed))[:_MOST_PATIENTS]))
        if min(len(own & patients) for own in having for patients in training) < LEAST_PATIENTS:
            return None
        source = DENSENET.model_copy(update={"weights": settings.tune.second_look_weights})
        backbones = Backbones(second_look.EXTRACTOR.model_copy(update={"backbones": (source,)}), pretrained=True)
        weights, anyone = {name: value.numpy() for name, value in backbones.state_dict().items()}, set.union(*training)
        return cls(store, [own for own in masses if own[0].image.patient in anyone], training, weights, settings.seed)

    def taught_to(self, model: Model, workers: int | None) -> Model:
        """Needs Ray. The backbone is frozen, so one pass over the masses serves every fold."""
        from mgscale.ingest.pipeline import ENCODERS_PER_CPU_NODE, stream

        decode, allocation = partial(_cut, self.store.root), cluster.allocate(workers, ENCODERS_PER_CPU_NODE)
        embedded = stream(self._tasks(), decode, partial(_embedder, self.backbone), allocation)
        pooled = collect(embedded, len(self.masses)).values
        patients = np.array([entry.image.patient for entry, _ in self.masses])
        malignant = np.array([lesion.pathology == "malignant" for _, lesion in self.masses])
        rows = (np.isin(patients, list(own)) for own in self.training)
        looks = [fit_classifier(pooled[own], malignant[own], patients[own], self.seed) for own in rows]
        return model.with_look(self.backbone, looks)

    def _tasks(self) -> list[Task]:
        place = {e.image.path: index for own in self.store.shard_entries for index, e in enumerate(own)}
        tasks: dict[Part, list[tuple[int, int, np.ndarray]]] = {}
        for number, (entry, lesion) in enumerate(self.masses):
            assert entry.frame
            mass = number, place[entry.image.path], entry.frame.to_working(np.array(lesion.box))
            tasks.setdefault(self.store.contents.shards[entry.shard].breasts, []).append(mass)
        return list(tasks.items())


def fit_classifier(pooled: np.ndarray, malignant: np.ndarray, patients: np.ndarray, seed: int) -> Weights:
    """Principal components and a dRVFL, whose output is scaled to log odds on inner folds."""
    mean = pooled.mean(axis=0)
    components = principal_components(pooled, [len(mean)], second_look.EXTRACTOR.components)
    features = {"backbone": (pooled - mean) @ components}
    inner = fold_rows(features, malignant, deal_folds(patients, malignant, _INNER_FOLDS, seed, "second look"))
    candidate = Candidate("drvfl", "backbone", second_look.WIDTHS, second_look.ACTIVATION, seed % 2**32)
    fitted = calibrate(Choice(candidate, _RIDGE, np.nan), [inner], features, malignant)
    network = fitted.estimator
    assert isinstance(network, RandomNetwork)
    arrays = {f"layer.{n}": weights for n, weights in enumerate(network.layers_.weights)}
    arrays |= {"mean": mean, "components": components, "coef": fitted.slope * network.coefs_[0]}
    arrays["intercept"] = fitted.slope * network.intercepts_[0] + fitted.offset
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def _known_masses(image: Image) -> list[Lesion]:
    return [x for x in image.lesions if x.kind == "mass" and x.pathology and x.box and not x.in_background]


def _cut(root: Location, task: Task) -> Crops:
    pictures = verified(root, task[0])
    crops = [second_look.crops_of(parts.read_breast(pictures, place), box) for _, place, box in task[1]]
    return Crops([number for number, *_ in task[1]], np.concatenate(crops), [])


def _embedder(backbone: Weights) -> Callable[[Crops], Crops]:
    pooler = second_look.pooler(backbone)
    return lambda crops: replace(crops, values=pooler(crops.values))
