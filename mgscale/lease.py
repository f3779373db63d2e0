"""One writer at a time for a folder at a URL, where no lock dies with its process.

The writer keeps changing an object. Another who sees it stand still may take it over, so no clocks are compared.
A writer who only slept must then not commit: `commit_file` sees to that.
"""

import itertools
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from upath import UPath

from mgscale import progress
from mgscale.errors import MgscaleError, StorageError
from mgscale.files import write_bytes
from mgscale.locations import Location, file_stamp

LOCK = ".lock"
RENEW_S = 2
LAPSE_S = 12

_tokens: dict[Location, bytes] = {}


class Held(Exception):
    """Another writer has the folder."""


@contextmanager
def lease(folder: UPath) -> Iterator[None]:
    lock, token, stop = folder / LOCK, uuid.uuid4().hex.encode(), threading.Event()
    if not _swap(lock, token, _abandoned(lock)):
        raise Held
    renewed = time.monotonic()

    def renew() -> None:
        nonlocal renewed
        for beat in itertools.count():
            if stop.wait(RENEW_S):
                return
            with suppress(MgscaleError, OSError):
                stamp = file_stamp(lock)
                if not _read(lock).startswith(token):
                    return
                if not stop.is_set() and _swap(lock, b"%s %d" % (token, beat), stamp):
                    renewed = time.monotonic()

    threading.Thread(target=renew, daemon=True).start()
    _tokens[folder.resolve()] = token
    try:
        yield
    finally:
        stop.set()
        del _tokens[folder.resolve()]
        # A lease that has lapsed needs no release, and its server may well be away.
        with suppress(MgscaleError, OSError):
            if time.monotonic() - renewed < LAPSE_S and _read(lock).startswith(token):
                lock.fs.rm_file(lock.path)


def confirm(folder: Location) -> None:
    """Raise if this process had the folder's lease, and has lost it."""
    token = _tokens.get(folder.resolve())
    if token and not _read(folder / LOCK).startswith(token):
        raise _lost(folder)


def commit_file(path: Location, data: bytes) -> None:
    """Replace a file of a leased folder, unless another writer has had the folder since."""
    if not isinstance(path, UPath):
        write_bytes(path, data)
        return
    # In this order: whoever takes over after `confirm` and commits has changed the stamp.
    stamp = file_stamp(path)
    confirm(path.parent)
    if not _swap(path, data, stamp):
        raise _lost(path.parent)


def _abandoned(lock: UPath) -> str:
    """The stamp of a lock that nobody renews, or of none."""
    first, deadline = file_stamp(lock), time.monotonic() + LAPSE_S
    if first:
        progress.say(f"{lock.parent} is locked. Waiting up to {LAPSE_S} s to see whether its writer is alive.")
    while first and time.monotonic() < deadline:
        time.sleep(RENEW_S / 4)
        now = file_stamp(lock)
        if not now:
            return now
        if now != first:
            raise Held
    return first


def _swap(path: UPath, data: bytes, stamp: str) -> bool:
    """Write, if the file still has this stamp. Only S3 makes the two one step."""
    if hasattr(path, "write_if"):
        with suppress(FileExistsError, FileNotFoundError):
            path.write_if(data, stamp.partition(":")[2])
            return True
    elif file_stamp(path) == stamp:
        write_bytes(path, data)
    return _read(path) == data  # also after a request that was repeated because its answer was lost


def _read(path: Location) -> bytes:
    with suppress(FileNotFoundError):
        # One request: opening asks for the size first, and the lock changes all the time.
        return path.fs.cat_file(path.path) if isinstance(path, UPath) else path.read_bytes()
    return b""


def _lost(folder: Location) -> StorageError:
    return StorageError(f"Another mgscale command took over {folder} while this one stood still. Repeat this one.")
