"""Batches of seed tiles with sampled neighbours. The seeds are the same on any number of ranks."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch

from mgscale.files import stable_hash
from mgscale.graphstore.partition import Partition
from mgscale.graphstore.sampler import Sampler
from mgscale.models.batch import Batch, hop_matrices
from mgscale.models.products import to_tensor
from mgscale.prefetch import prefetch
from mgscale.ranks import gather

STEPS = 50
_DEVICE_MEMORY_FOR_FEATURES = 0.5


class Seeds:
    """Each step draws `quota[value]` of all ranks' nodes that have that `label`. A rank takes those it owns."""

    def __init__(self, label: np.ndarray, shares: np.ndarray, size: int, rank: int, seed: int) -> None:
        counts = np.array(gather([np.count_nonzero(label == value) for value in range(len(shares))]))
        self._before, self._totals, self._seed = counts[:rank].sum(axis=0), counts.sum(axis=0), seed
        self.quota = np.minimum(np.ceil((size * shares / shares.sum()).round(6)).astype(int), self._totals)
        rows = np.arange(len(label), dtype=np.int32)
        self._pools = {value: rows[label == value] for value in np.flatnonzero(self.quota)}

    def __call__(self, step: int) -> np.ndarray:
        """Rows of this rank's partition."""
        rng, chosen = np.random.default_rng([self._seed, step]), []
        for value, pool in self._pools.items():
            places = rng.choice(self._totals[value], self.quota[value], replace=False) - self._before[value]
            chosen.append(pool[places[(places >= 0) & (places < len(pool))]])
        return np.sort(np.concatenate(chosen))


class SampledBatches:
    steps = STEPS

    def __init__(self, partition: Partition, sampler: Sampler, seeds: Seeds, seed: int, device: torch.device) -> None:
        self.partition, self._sampler, self.seeds, self._seed, self._device = partition, sampler, seeds, seed, device
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        fits = 0 < partition.features.nbytes < _DEVICE_MEMORY_FOR_FEATURES * free
        self.resident = to_tensor(partition.features, device) if fits else None

    def __call__(self, steps: range) -> Iterator[Batch]:
        if self.partition.paged:
            return self._in_groups(steps)
        # Ranks exchange in step, so they sample from one thread. On a CPU the network needs the other cores.
        threads = torch.get_num_threads() if self.partition.exchange.alone and self._device.type == "cuda" else 1
        return prefetch(self.batch, steps, threads)

    def batch(self, step: int) -> Batch:
        global_id, with_features = self._sampled(step)
        return with_features(self._features(global_id))

    def _in_groups(self, steps: range) -> Iterator[Batch]:
        """One pass over the disk fetches the features of many steps."""
        sampled = map(self._sampled, steps)
        for first in sampled:
            step_bytes = sum(gather(len(first[0]))) * self.partition.row_bytes
            ids, batches = zip(first, *islice(sampled, self.partition.resident_bytes // 4 // step_bytes), strict=True)
            features = self._features(np.concatenate(ids)).split([len(own) for own in ids])
            # Copies, so that the batch in use does not keep this group in memory beside the next.
            yield from (batch(own.clone()) for batch, own in zip(batches, features, strict=True))
            del features

    def _sampled(self, step: int) -> tuple[np.ndarray, Callable[[torch.Tensor], Batch]]:
        """The step's nodes, and what makes its batch from their features."""
        partition, rows, device = self.partition, self.seeds(step), self._device
        sample = self._sampler(rows + partition.ids.start, stable_hash(self._seed, step, "sample"))
        key = partition.fetch(partition.key, sample.global_id[: sample.within[-2]])
        arrays = key, partition.label[rows].astype(np.int64), partition.offsets[rows]
        hops, rest = hop_matrices(sample, device), [to_tensor(array, device) for array in arrays]
        return sample.global_id, lambda features: Batch(features, hops, None, *rest)

    def _features(self, global_id: np.ndarray) -> torch.Tensor:
        partition, device = self.partition, self._device
        if self.resident is None:
            return to_tensor(partition.fetch_features(global_id), device)
        remote = np.flatnonzero((global_id < partition.ids.start) | (global_id >= partition.ids.stop))
        features = self.resident[to_tensor((global_id - partition.ids.start).clip(0, len(partition.ids) - 1), device)]
        features[to_tensor(remote, device)] = to_tensor(partition.fetch_features(global_id[remote]), device)
        return features
