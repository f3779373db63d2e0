"""Batches of whole patients. They are the same on any number of ranks, and each rank reads only its own."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from mgscale.graphstore.graph import TileGraph, disjoint_union
from mgscale.models.batch import Batch, to_batch

# A schedule needs some steps to work with, however few the patients.
LEAST_STEPS = 16


def deal_lanes(patients: Sequence[str], lanes: int) -> list[list[str]]:
    """Runs of neighbouring patients. A batch takes one patient from each."""
    return [lane.tolist() for lane in np.array_split(np.array(patients, object), min(lanes, len(patients)))]


class PatientBatches:
    """`lanes` are those of all ranks. `graphs` holds the patients of this rank's lanes."""

    def __init__(
        self,
        lanes: list[list[str]],
        graphs: dict[str, TileGraph],
        width: int,
        seed: int,
        device: torch.device,
    ) -> None:
        self.steps = max(LEAST_STEPS, math.ceil(sum(map(len, lanes)) / len(lanes)))
        self._own = {index: [graphs[p] for p in lane] for index, lane in enumerate(lanes) if lane[0] in graphs}
        self._width, self._seed, self._device = width, seed, device

    def __call__(self, steps: range) -> Iterator[Batch]:
        for step in steps:
            chosen = []
            for index, lane in self._own.items():
                turn, place = divmod(step, len(lane))
                chosen.append(lane[np.random.default_rng([self._seed, index, turn]).permutation(len(lane))[place]])
            yield to_batch(disjoint_union(chosen, self._width), self._device)
