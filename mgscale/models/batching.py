"""Batches that shrink to fit the device."""

from collections.abc import Callable

import torch
from torch import Tensor


class Batcher:
    """Applies a function to `size` rows at a time. When the device runs out of memory, `size` is halved for good."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __call__(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        results, done = [], 0
        while done < len(rows):
            batch = rows[done : done + self.size]
            try:
                results.append(function(batch))
                done += len(batch)
            except torch.OutOfMemoryError:
                if self.size == 1:
                    raise
                self.size //= 2
        return torch.cat(results)
