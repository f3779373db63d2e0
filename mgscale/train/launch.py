"""Running a function on every rank under Ray Train, with checkpoints, retries and progress."""

import pickle
import tempfile
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch.config import _set_torch_distributed_env_vars, _setup_torch_process_group, _TorchBackend
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback

from mgscale import cluster, progress
from mgscale.errors import MgscaleError
from mgscale.ranks import COLLECTIVE_TIMEOUT_S

Result = TypeVar("Result")
State = dict[str, Any]
RankFunction = Callable[[torch.device, State | None, Callable[[State], None]], Result]

_RETRIES = 2
_STATE = "state.pt"


def launch(title: str, function: RankFunction[Result], folder: Path, epochs: int, workers: int | None) -> Result:
    """Rank 0's result of `function(device, state, checkpoint)`. Needs Ray.

    Every rank calls `checkpoint(state)` after each epoch. `state["history"]` has an entry for each epoch so far.
    A job that finds checkpoints in `folder` resumes from the last.
    """
    allocation = cluster.allocate(workers, per_cpu_node=1)
    make, config = (_PrivateTrainer, _LoopbackConfig) if cluster.is_private() else (TorchTrainer, TorchConfig)
    trainer = make(
        lambda: _on_rank(function, allocation.threads),
        torch_config=config(timeout_s=COLLECTIVE_TIMEOUT_S),
        scaling_config=ray.train.ScalingConfig(
            num_workers=allocation.workers,
            use_gpu=bool(allocation.gpus),
            resources_per_worker={"CPU": allocation.cpus, "GPU": allocation.gpus},
        ),
        run_config=ray.train.RunConfig(
            name=folder.name,
            storage_path=str(folder.resolve().parent),
            failure_config=ray.train.FailureConfig(max_failures=_RETRIES),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
        ),
    )
    # On the main thread `fit` would take over Ctrl-C, and end an interrupted run with status 0.
    outcome: Future[Any] = Future()
    threading.Thread(target=_fit, args=(trainer, outcome), daemon=True).start()
    with progress.bar(title, epochs) as advance:
        shown, finished = 0, False
        while not finished:
            finished = bool(wait([outcome], timeout=0.2).done)
            done = max((int(path.name.split("-")[1]) for path in folder.glob("epoch-*")), default=shown)
            advance(
                done - shown,
                "stopped early" if finished and done < epochs and not outcome.exception() else "",
            )
            shown = done
    return outcome.result()


def _fit(trainer: TorchTrainer, outcome: Future[Any]) -> None:
    try:
        returned = pickle.loads(trainer.fit().return_value)
        outcome.set_exception(returned) if isinstance(returned, MgscaleError) else outcome.set_result(returned)
    except ray.train.TrainingFailedError as error:
        outcome.set_exception(MgscaleError(f"Training failed. Repeat the command to resume it. {error}"))
    except Exception as error:
        outcome.set_exception(error)


def _on_rank(function: RankFunction[Any], threads: int) -> bytes:
    """The result is pickled, since Ray Train refuses to return tensors."""
    torch.set_num_threads(threads)
    device, state = get_device(), None
    if saved := ray.train.get_checkpoint():
        with saved.as_directory() as folder:
            state = torch.load(Path(folder, _STATE), device, weights_only=True)
    try:
        return pickle.dumps(function(device, state, _checkpoint))
    except MgscaleError as error:
        # Raised, it would be retried, and would reach the user inside a traceback.
        return pickle.dumps(error)


def _checkpoint(state: State) -> None:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = None
        if ray.train.get_context().get_world_rank() == 0:
            torch.save(state, Path(folder, _STATE))
            checkpoint = ray.train.Checkpoint.from_directory(folder)
        ray.train.report({}, checkpoint, checkpoint_dir_name=f"epoch-{len(state['history'])}")


class _PrivateTrainer(TorchTrainer):
    """Leaves out a cleaner that needs the dashboard, and without it holds up the end of each job by 12 s."""

    def _create_default_callbacks(self) -> list[Any]:
        return [c for c in super()._create_default_callbacks() if not isinstance(c, PlacementGroupCleanerCallback)]


class _LoopbackBackend(_TorchBackend):
    """Ranks meet through a file, since torch's TCP store listens on every address."""

    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        url = Path(ray._private.worker.global_worker.node.get_session_dir_path(), uuid.uuid4().hex).as_uri()
        worker_group.execute(_set_torch_distributed_env_vars)
        world, timeout_s = len(worker_group), backend_config.timeout_s
        start = worker_group.execute_single_async
        ray.get([start(i, _setup_torch_process_group, backend, i, world, url, timeout_s) for i in range(world)])


@dataclass
class _LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _LoopbackBackend
