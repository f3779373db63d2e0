"""What a Ray Train job starts, and how its ranks find each other."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _set_torch_distributed_env_vars, _setup_torch_process_group, _TorchBackend
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback

from mgscale import cluster
from mgscale.ranks import COLLECTIVE_TIMEOUT_S


def torch_config() -> TorchConfig:
    return _Config(timeout_s=COLLECTIVE_TIMEOUT_S)


class Trainer(TorchTrainer):
    """Leaves out two helper processes. The cleaner needs the dashboard, and without it holds up each job by 12 s."""

    def _create_default_callbacks(self) -> list[Any]:
        unused = PlacementGroupCleanerCallback | DatasetsCallback
        return [_NoDatasets(), *(c for c in super()._create_default_callbacks() if not isinstance(c, unused))]


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[None]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        if not cluster.is_private():
            worker_group.execute(_choose_interface)
            super().on_start(worker_group, backend_config)
            return
        # In a private Ray they meet through a file, since torch's TCP store listens on every address.
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        url = Path(ray._private.worker.global_worker.node.get_session_dir_path(), uuid.uuid4().hex).as_uri()
        worker_group.execute(_set_torch_distributed_env_vars)
        world, timeout_s = len(worker_group), backend_config.timeout_s
        start = worker_group.execute_single_async
        ray.get([start(i, _setup_torch_process_group, backend, i, world, url, timeout_s) for i in range(world)])


@dataclass
class _Config(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend


def _choose_interface() -> None:
    """The one that Ray uses. Gloo would go by the host's name, which on Debian and Ubuntu stands for loopback."""
    own = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
