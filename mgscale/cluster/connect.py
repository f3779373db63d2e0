"""Opening and closing the Ray that a command works on."""

import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from mgscale import stopping
from mgscale.cluster.private import is_private, private_options, privately
from mgscale.errors import InputError, MgscaleError
from mgscale.locations import Where

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    # Ray Train learns that a job has ended at its next poll, and polls every 2 s by default.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
}


@contextmanager
def session(address: str | None = None, shared: Iterable[Where] = ()) -> Iterator[None]:
    """Use the Ray that this process already has, else the cluster at `address`, else a private one.

    `shared` are the folders and then the files that workers will read or write, as paths or URLs.
    """
    import ray

    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _QUIET | os.environ))
        stack.enter_context(stopping.on_sigterm())
        if not ray.is_initialized():
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
            if address == "local":
                stack.enter_context(privately())
            stack.callback(ray.shutdown)
            _init("local", **private_options()) if address == "local" else _join(address)
        stack.enter_context(_explaining_losses())
        if not is_private():
            from mgscale.cluster.sharing import require_shared

            require_shared(shared)
        yield


@contextmanager
def on_demand(address: str | None, shared: Iterable[Where] = ()) -> Iterator[Callable[[], None]]:
    """Yields a function that opens the `session`, so that a command with nothing to do starts no Ray."""
    with ExitStack() as stack:
        yield cache(lambda: stack.enter_context(session(address, shared)))


@contextmanager
def _explaining_losses() -> Iterator[None]:
    from ray import exceptions

    try:
        yield
    except (
        exceptions.WorkerCrashedError,
        exceptions.RayActorError,
        exceptions.NodeDiedError,
        exceptions.ObjectLostError,
        exceptions.OutOfMemoryError,
    ) as error:
        raise MgscaleError(
            f"Ray lost a worker ({type(error).__name__}), and trying again did not help. "
            "The usual cause is too little memory, for which lower --workers. Repeat the command to resume it."
        ) from error


def _init(address: str, **options: Any) -> None:
    import ray

    # Ray's C++ core announces its log level on standard error, whatever that level is.
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        # Ray's own handlers would kill the workers before they have saved anything, and print a C++ stack.
        with (
            mock.patch("ray._private.utils.set_sigterm_handler"),
            mock.patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        ):
            ray.init(address, log_to_driver=False, configure_logging=False, **options)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _join(address: str) -> None:
    import ray

    if "://" in address:
        raise InputError(f"Give Ray's address as HOST:PORT or auto, not {address}. From afar, use `ray job submit`.")
    try:
        if ":" in address:
            # Ray itself retries a closed port for minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        _init(address)
    except (OSError, ValueError, OverflowError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join a Ray cluster at {address}: {error}") from None
