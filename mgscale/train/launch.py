"""Running a function on every rank under Ray Train, with checkpoints, retries and progress."""

import pickle
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import ray
import ray.train
import torch
from ray.experimental.internal_kv import _internal_kv_get, _internal_kv_put
from ray.train.collective import barrier
from ray.train.torch import get_device

from mgscale import cluster, progress, stopping
from mgscale.errors import MgscaleError, OutOfDeviceMemory
from mgscale.heap import ONE_HEAP
from mgscale.locations import Location
from mgscale.ranks import rank_and_world
from mgscale.train.backend import Trainer, torch_config
from mgscale.train.checkpoints import load_state, save_state
from mgscale.train.loop import State

Result = TypeVar("Result")
RankFunction = Callable[[torch.device, State | None, Callable[[State], None]], Result]

_RETRIES = 2  # in a row, without an epoch gained
_POLL_S = 0.2
_CHECKPOINT_GRACE_S = 60


def launch(
    title: str,
    function: RankFunction[Result],
    folder: Location,
    epochs: int,
    workers: int | None,
    useful: int | None = None,
) -> Result:
    """Rank 0's result of `function(device, state, checkpoint)`. Needs Ray.

    Every rank calls `checkpoint(state)` after each epoch. `state["history"]` has an entry for each epoch so far.
    A job that finds a checkpoint in `folder` resumes from it. `useful` bounds the default number of workers.
    """
    allocation, board = cluster.allocate(workers, per_cpu_node=1, useful=useful), _Board()
    on_rank = partial(_on_rank, function, folder.resolve(), board, allocation.threads)
    with progress.bar(title, epochs) as advance:
        shown = failures = 0

        def show() -> None:
            nonlocal shown, failures
            if (gained := board.read("epochs") - shown) > 0:
                shown, failures = shown + gained, 0
                advance(gained)

        while True:
            cluster.wait_for(allocation)
            try:
                result = _attempt(on_rank, allocation, board, show)
                advance(0, "stopped early" if 0 < shown < epochs else "")
                return result
            except ray.train.TrainingFailedError as error:
                for cause in getattr(error, "worker_failures", {}).values():
                    if isinstance(cause, MgscaleError | OSError):
                        raise cause from None
                if (failures := failures + 1) > _RETRIES:
                    raise MgscaleError(f"Training failed. Repeat the command to resume it. {error}") from None
                progress.say("A training worker failed, so the job starts again from its last checkpoint.")


@dataclass(frozen=True)
class _Board:
    """Numbers that the driver and the ranks leave for each other, in Ray's key-value store."""

    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    def post(self, name: str, value: int) -> None:
        _internal_kv_put(f"{self.job}/{name}", str(value), namespace="mgscale")

    def read(self, name: str) -> int:
        return int(_internal_kv_get(f"{self.job}/{name}", namespace="mgscale") or 0)


def _attempt(
    on_rank: Callable[[], bytes], allocation: cluster.Allocation, board: _Board, show: Callable[[], None]
) -> Any:
    outcome: Future[Any] = Future()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as records:
        trainer = Trainer(
            lambda: on_rank(),
            torch_config=torch_config(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=allocation.workers, use_gpu=bool(allocation.gpus), resources_per_worker=allocation.resources
            ),
            run_config=ray.train.RunConfig(
                storage_path=records,
                worker_runtime_env=ONE_HEAP,
                failure_config=ray.train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
            ),
        )
        # On the main thread `fit` would take over Ctrl-C, and end an interrupted run with status 0.
        threading.Thread(target=_fit, args=(trainer, outcome), daemon=True).start()
        try:
            while not wait([outcome], _POLL_S).done:
                show()
        except KeyboardInterrupt:
            board.post("stop", 1)
            if stopping.requested.is_set():
                progress.say("Saving a checkpoint before stopping.")
                wait([outcome], _CHECKPOINT_GRACE_S)
            raise
    show()
    return outcome.result()


def _fit(trainer: Trainer, outcome: Future[Any]) -> None:
    try:
        outcome.set_result(pickle.loads(trainer.fit().return_value))
    except Exception as error:
        outcome.set_exception(error)


def _on_rank(function: RankFunction[Any], folder: Location, board: _Board, threads: int) -> bytes:
    """The result is pickled, since Ray Train refuses to return tensors."""

    def watch() -> None:
        while not board.read("stop"):
            time.sleep(_POLL_S)
        stopping.requested.set()

    def checkpoint(state: State) -> None:
        if rank_and_world()[0] == 0:
            save_state(folder, state)
            board.post("epochs", len(state["history"]))
        # A rank that ran ahead and stopped would have the others killed in the middle of saving.
        barrier()

    torch.set_num_threads(threads)
    threading.Thread(target=watch, daemon=True).start()
    device = get_device()
    if state := load_state(folder, device):
        board.post("epochs", len(state["history"]))
    try:
        return pickle.dumps(function(device, state, checkpoint))
    except torch.OutOfMemoryError:
        raise OutOfDeviceMemory(
            "A GPU ran out of memory in training. Free it of other jobs, or give more --workers, "
            "which share each batch, and repeat the command."
        ) from None
