"""Stopping on SIGTERM, which is how a scheduler takes a machine back."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mgscale.errors import MgscaleError

# Set in the command's process by the signal, and from there in each training worker.
requested = threading.Event()


class Stopped(MgscaleError):
    exit_status = 128 + signal.SIGTERM

    def __init__(self, message: str = "Stopped by SIGTERM. Repeat the command to resume it.") -> None:
        super().__init__(message)


@contextmanager
def on_sigterm() -> Iterator[None]:
    """Inside the block the signal acts as Ctrl-C, which Ray's waits let through. It leaves the block as `Stopped`."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        yield
    except KeyboardInterrupt:
        if requested.is_set():
            raise Stopped from None
        raise
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
        if previous is not _interrupt:
            requested.clear()


def _interrupt(*_: object) -> None:
    # A scheduler may send it more than once, and a second must not cut the checkpoint short.
    if not requested.is_set():
        requested.set()
        raise KeyboardInterrupt
