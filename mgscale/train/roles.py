"""Which tiles' labels serve for training, for validation and for the test."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mgscale.classes import ANY_LESION, UNLABELLED
from mgscale.files import stable_hash
from mgscale.graphstore.graph import TileGraph
from mgscale.graphstore.partition import Partition
from mgscale.graphstore.store import Store
from mgscale.settings import Settings

ROLES = ("train", "val", "test")


@dataclass(frozen=True)
class Roles:
    patients: dict[str, list[str]]  # for each role, those who have labels in it, in store order
    salt: int
    cuts: np.ndarray | None = None  # split by tile: [label value, 4], the bounds of each role's lots

    def serves(self, role: str, key: np.ndarray, label: np.ndarray) -> np.ndarray:
        """Which tiles of the role's patients serve in it."""
        if self.cuts is None:
            return np.ones(len(key), bool)
        lot, place = _lots(key, self.salt), ROLES.index(role)
        return (self.cuts[label, place] <= lot) & (lot < self.cuts[label, place + 1])

    def seen_by(self, role: str, graph: TileGraph) -> TileGraph:
        """The graph of one of the role's patients, without the labels of other roles."""
        own = self.serves(role, graph.key, graph.label)
        return replace(graph, label=graph.label * own, offsets=np.where(own[:, None], graph.offsets, np.nan))

    def labels(self, role: str, store: Store, partition: Partition) -> np.ndarray:
        """The partition's labels that a role may see."""
        own = store.among(self.patients[role], partition.ids) & self.serves(role, partition.key, partition.label)
        return np.where(own, partition.label, UNLABELLED)


def assign_roles(store: Store, split: dict[str, str], settings: Settings) -> Roles:
    images = (entry.image for entry in store.entries if entry.tiles and entry.image.annotated)
    annotated, shares = list(dict.fromkeys(image.patient for image in images)), settings.split
    salt = stable_hash(settings.seed, "labels")
    if shares.by == "tile":
        kept = shares.label_fraction or 1 - shares.val - shares.test
        bounds = [0, kept, kept + (1 - kept) * shares.val / (shares.val + shares.test)]
        return Roles(dict.fromkeys(ROLES, annotated), salt, _cuts(store, salt, bounds))
    patients = {role: [patient for patient in annotated if split[patient] == role] for role in ROLES}
    # A smaller fraction keeps a subset of what a larger one keeps.
    ranked = sorted(patients["train"], key=lambda patient: stable_hash(salt, patient))
    chosen = set(ranked[: math.ceil(round((shares.label_fraction or 1) * len(ranked), 6))])
    return Roles(patients | {"train": [patient for patient in patients["train"] if patient in chosen]}, salt)


def _cuts(store: Store, salt: int, bounds: list[float]) -> np.ndarray:
    shards = [store.labels(shard)[:2] for shard in range(len(store.contents.shards))]
    key, label = (np.concatenate(column) for column in zip(*shards, strict=True))
    cuts = np.full((ANY_LESION + 1, len(bounds) + 1), np.inf)
    for value in np.unique(label):
        lots = np.append(np.sort(_lots(key[label == value], salt)), np.inf)
        cuts[value, :-1] = lots[np.ceil(np.multiply(bounds, len(lots) - 1).round(6)).astype(int)]
    return cuts


def _lots(key: np.ndarray, salt: int) -> np.ndarray:
    """A random number for each tile."""
    mixed = (key ^ salt) * 0x2545F4914F6CDD1D
    return ((mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D).astype(np.float64)
