"""Starting a private Ray on this machine, or joining a cluster, and sharing out its devices."""

import logging
import math
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from mgscale.errors import InputError

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    # Workers wait for Ray Train's next poll at each checkpoint, and it polls every 2 s by default.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
}
_PRIVATE_RESOURCE = "mgscale_private"


@dataclass(frozen=True)
class Allocation:
    """How many workers to start and what each gets."""

    workers: int
    cpus: float
    gpus: int

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


@contextmanager
def session(address: str | None = None) -> Iterator[None]:
    """Use the Ray that this process already has, else the cluster at `address`, else a private one."""
    import ray

    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _QUIET | os.environ))
        if not ray.is_initialized():
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
            if address == "local":
                stack.enter_context(_private())
                _init("local", include_dashboard=False, resources={_PRIVATE_RESOURCE: 1})
            else:
                _join(address)
            stack.callback(ray.shutdown)
        yield


@contextmanager
def on_demand(address: str | None) -> Iterator[Callable[[], None]]:
    """Yields a function that opens the `session`, so that a command with nothing to do starts no Ray."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(session(address))


def is_private() -> bool:
    import ray

    return _PRIVATE_RESOURCE in ray.cluster_resources()


def allocate(workers: int | None, per_cpu_node: int) -> Allocation:
    """One worker a GPU. Without GPUs, `per_cpu_node` workers share each node's cores."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:
        raise InputError("The Ray cluster has no node with CPUs.")
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if gpus:
        if workers and workers > gpus:
            raise InputError(f"--workers is {workers}, but each needs a GPU and Ray has {gpus}.")
        return Allocation(workers or gpus, min(node["CPU"] / node["GPU"] for node in nodes if node.get("GPU")), 1)
    cores = min(node["CPU"] for node in nodes)
    workers = workers or len(nodes) * min(per_cpu_node, int(cores))
    share = cores / math.ceil(workers / len(nodes))
    # Ray takes whole numbers above one, and fractions below it.
    return Allocation(workers, math.floor(share) or math.floor(share * 100) / 100, 0)


@contextmanager
def _private() -> Iterator[None]:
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
    }

    def reread_environment() -> None:
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    try:
        with (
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


def _init(address: str, **options: Any) -> None:
    import ray

    # Ray's C++ core announces its log level on standard error, whatever that level is.
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        ray.init(address, log_to_driver=False, configure_logging=False, **options)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _join(address: str) -> None:
    import ray

    try:
        if "://" not in address and ":" in address:
            # Ray itself retries a closed port for minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        _init(address)
    except (OSError, ValueError, OverflowError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join a Ray cluster at {address}: {error}") from None
