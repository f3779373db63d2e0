"""This process's place among the ranks of a torch.distributed job. Outside one it is the only rank."""

from collections.abc import Sized
from typing import Any, TypeVar

import torch.distributed as dist

Value = TypeVar("Value")
COLLECTIVE_TIMEOUT_S = 600


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def gather(value: Value) -> list[Value]:
    """Every rank's value, on every rank."""
    values: list[Any] = [value] * rank_and_world()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def share_of(items: Sized, rank: int, world: int) -> slice:
    return slice(len(items) * rank // world, len(items) * (rank + 1) // world)
