"""One training step, alone or as one rank of several."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from mgscale.models.batch import Batch

Value = TypeVar("Value")


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def gather(value: Value) -> list[Value]:
    """Every rank's value, on every rank."""
    values: list[Any] = [value] * rank_and_world()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def replicated(objective: nn.Module) -> nn.Module:
    alone = rank_and_world()[1] == 1
    return objective if alone else nn.parallel.DistributedDataParallel(objective)


def backward(objective: nn.Module, batch: Batch, draw: int) -> Tensor:
    """Set the gradients of the global batch, of which `batch` is this rank's part, and return its loss."""
    sums, weights = objective(batch, draw)
    world, totals = rank_and_world()[1], torch.stack([sums.detach(), weights])
    if world > 1:
        dist.all_reduce(totals)
    global_sums, global_weights = totals[0], totals[1].clamp(min=1e-12)
    objective.zero_grad()
    # DDP averages over ranks, and a sum is wanted: ranks hold unequal numbers of labels, or none.
    (world * (sums / global_weights).sum()).backward()
    return (global_sums / global_weights).sum()
