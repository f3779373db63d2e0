"""One training step, alone or as one rank of several."""

import torch
import torch.distributed as dist
from torch import Tensor, nn

from mgscale.models.batch import Batch
from mgscale.ranks import rank_and_world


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
