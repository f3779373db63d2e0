"""The Ray Data pipeline: decode tasks on CPUs feed encoder actors, on GPUs where there are any."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import cv2
import ray.data

from mgscale.cluster import Allocation
from mgscale.errors import MgscaleError

Item = TypeVar("Item")
Decoded = TypeVar("Decoded")
Result = TypeVar("Result")

# One-thread encoders beat one wide encoder, but each is a process with its own copy of torch.
ENCODERS_PER_CPU_NODE = 8


def stream(
    items: Sequence[Item],
    decode: Callable[[Item], Decoded],
    make_encoder: Callable[[], Callable[[Decoded], Result]],
    allocation: Allocation,
) -> Iterator[Result]:
    """Each item's result, in any order. `make_encoder` runs once in each actor."""
    if not items:
        return
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # a shard of large images on one core is slow, not stuck
    actors = min(allocation.workers, len(items))
    # An actor reserves half of its cores: with all of them it would starve the tasks that feed it.
    reserved = int(allocation.cpus // 2) or allocation.cpus / 2
    with ray.data.DataContext.current(context):
        dataset = ray.data.from_items([_pack(item) for item in items], override_num_blocks=len(items))
    dataset = dataset.map(_apply, fn_args=[decode], num_cpus=min(1, 0.99 * reserved))
    dataset = dataset.map(
        _Actor,
        fn_constructor_args=[make_encoder, allocation.threads],
        compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=2),
        num_cpus=reserved,
        num_gpus=allocation.gpus,
    )
    for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for result in map(pickle.loads, batch["pickled"].to_pylist()):
            if isinstance(result, Exception):
                raise result
            yield result


def _pack(value: object) -> dict[str, bytes]:
    return {"pickled": pickle.dumps(value, protocol=5)}


def _apply(row: dict[str, Any], function: Callable[[Any], object]) -> dict[str, bytes]:
    """An error that the user can mend travels as a result, so that it arrives without Ray's traceback."""
    cv2.setNumThreads(1)
    value = pickle.loads(row["pickled"])
    try:
        return _pack(value if isinstance(value, Exception) else function(value))
    except (MgscaleError, OSError) as error:
        return _pack(error)


class _Actor:
    def __init__(self, make_encoder: Callable[[], Callable[[Any], object]], threads: int) -> None:
        import torch

        self.encoder, self.use_threads = cache(make_encoder), partial(torch.set_num_threads, threads)

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        self.use_threads()  # the setting belongs to the calling thread
        return _apply(row, lambda decoded: self.encoder()(decoded))
