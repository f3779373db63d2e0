"""The Ray that a command starts for itself, which nobody else can reach."""

import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

from mgscale import limits
from mgscale.threads import brief_spinning

_RESOURCE = "mgscale_private"


def is_private() -> bool:
    import ray

    return _RESOURCE in ray.cluster_resources()


def private_options() -> dict[str, Any]:
    """For `ray.init`."""
    from ray._private.utils import resolve_object_store_memory

    memory = limits.memory_bytes()
    object_store = resolve_object_store_memory(memory // 2)
    return {
        "include_dashboard": False,
        "resources": {_RESOURCE: 1},
        "num_cpus": limits.cores(),
        "num_gpus": _gpus(),
        "object_store_memory": object_store,
        "_memory": memory - object_store,
    }


def _gpus() -> int:
    """As torch counts them. Ray would count one for CUDA_VISIBLE_DEVICES=-1, and some for a torch without CUDA."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager

    if not NvidiaGPUAcceleratorManager.get_current_node_num_accelerators():
        return 0
    import torch

    return torch.cuda.device_count()


@contextmanager
def privately() -> Iterator[None]:
    """Make the Ray that starts inside this block listen on loopback only, with a token, and call nobody."""
    from ray._private import node, ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config

    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = {
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        **brief_spinning(),
    }

    def reread_environment() -> None:
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    try:
        with (
            _reaped(),
            mock.patch.dict(os.environ, environment),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            # With the dashboard off, this server does nothing but ask cloud metadata addresses who hosts it.
            mock.patch.object(node.Node, "start_api_server"),
            # One machine has no nodes to scale and no logs to forward.
            mock.patch.object(node.Node, "start_monitor"),
            mock.patch.object(node.Node, "start_log_monitor"),
        ):
            reread_environment()
            yield
    finally:
        reread_environment()


@contextmanager
def _reaped() -> Iterator[None]:
    """Start Ray's processes in a group of their own, which Ray's reaper kills once this process lets go or dies.

    Else its agents outlive a killed command by a minute, and a SIGTERM to the command's group leaves no time to save.
    """
    from ray._private import ray_process_reaper, services

    command = [sys.executable, "-I", "-S", ray_process_reaper.__file__]
    quiet: dict[str, Any] = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    reaper = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0, **quiet)
    try:
        with mock.patch.object(services, "ConsolePopen", partial(services.ConsolePopen, process_group=reaper.pid)):
            yield
    finally:
        # It takes a second, for which nobody need wait.
        threading.Thread(target=reaper.communicate, daemon=True).start()
