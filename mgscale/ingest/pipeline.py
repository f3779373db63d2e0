"""The Ray Data pipeline: decode tasks on CPUs feed encoder actors, on GPUs where there are any."""

import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

import cv2
import ray.data
from ray.data._internal.execution.backpressure_policy import (
    ENABLED_BACKPRESSURE_POLICIES,
    ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY,
    BackpressurePolicy,
)
from ray.util.annotations import RayDeprecationWarning

from mgscale.cluster.capacity import Allocation, patience_s, wait_for
from mgscale.errors import MgscaleError
from mgscale.heap import ONE_HEAP, keep_freed_memory

Item = TypeVar("Item")
Decoded = TypeVar("Decoded")
Result = TypeVar("Result")

# One-thread encoders beat one wide encoder, but each is a process with its own copy of torch.
ENCODERS_PER_CPU_NODE = 8
_RETRIES = 3  # Ray Data's default is to try for ever
_SLOWEST_ITEM_S = 3600  # a shard of large images on one core is slow, not stuck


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
    context.execution_no_progress_timeout_s = _SLOWEST_ITEM_S + patience_s()
    context.max_consecutive_actor_init_deaths = _RETRIES
    actors, job = min(allocation.workers, len(items)), uuid.uuid4().hex
    ahead = partial(_DecodeAhead, most=actors * (1 + allocation.threads))
    context.set_config(ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY, [*ENABLED_BACKPRESSURE_POLICIES, ahead])
    # Work starts with the first encoder, and the others join as their nodes come up.
    wait_for(replace(allocation, workers=1))
    # An actor reserves half of its cores: with all of them it would starve the tasks that feed it.
    reserved = int(allocation.cpus // 2) or allocation.cpus / 2
    with ray.data.DataContext.current(context):
        dataset = ray.data.from_items([_pack(item) for item in items], override_num_blocks=len(items))
    # Ray deprecates these limits on retries, but has no others yet.
    with warnings.catch_warnings(action="ignore", category=RayDeprecationWarning):
        dataset = dataset.map(_apply, fn_args=[decode], num_cpus=min(1, 0.99 * reserved), max_retries=_RETRIES)
        dataset = dataset.map(
            _Actor,
            fn_constructor_args=[make_encoder, allocation.threads],
            compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=2),
            num_cpus=reserved,
            num_gpus=allocation.gpus,
            max_task_retries=_RETRIES,
            runtime_env=ONE_HEAP,
            ray_remote_args_fn=lambda: {"name": f"{job}-{uuid.uuid4().hex}"},
        )
    try:
        for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for result in map(pickle.loads, batch["pickled"].to_pylist()):
                if isinstance(result, Exception):
                    raise result
                yield result
    finally:
        _end_actors(job)


def _end_actors(job: str) -> None:
    """Ray Data would leave them their cores and GPUs for as long as anything, such as a traceback, refers to them."""
    for name in ray.util.list_named_actors() if ray.is_initialized() else []:
        if name.startswith(job):
            with suppress(ValueError):  # it has just ended
                ray.kill(ray.get_actor(name))


def _pack(value: object) -> dict[str, bytes]:
    return {"pickled": pickle.dumps(value, protocol=5)}


def _apply(row: dict[str, Any], function: Callable[[Any], object]) -> dict[str, bytes]:
    """An error that the user can mend travels as a result, so that it arrives without Ray's traceback."""
    cv2.setNumThreads(1)
    keep_freed_memory()
    value = pickle.loads(row["pickled"])
    try:
        return _pack(value if isinstance(value, Exception) else function(value))
    except (MgscaleError, OSError) as error:
        return _pack(error)


class _DecodeAhead(BackpressurePolicy):
    """Bounds the items that are being decoded or wait for an encoder. Ray would let them fill its object store."""

    def __init__(self, *executor: Any, most: int) -> None:
        super().__init__(*executor)
        self._most = most

    def can_add_input(self, op: Any) -> bool:
        waiting = sum(self._topology[later].total_enqueued_input_blocks() for later in op.output_dependencies)
        return not op.output_dependencies or op.num_active_tasks() + waiting < self._most


class _Actor:
    def __init__(self, make_encoder: Callable[[], Callable[[Any], object]], threads: int) -> None:
        self.encoder, self.threads = cache(make_encoder), threads

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        import torch

        torch.set_num_threads(self.threads)  # the setting belongs to the calling thread
        try:
            return _apply(row, lambda decoded: self.encoder()(decoded))
        except torch.OutOfMemoryError:
            remedy = "Free it of other jobs, or name others in CUDA_VISIBLE_DEVICES, and repeat the command."
            return _pack(MgscaleError(f"A GPU has too little memory for even one image or tile. {remedy}"))
