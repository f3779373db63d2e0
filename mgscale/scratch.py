"""This node's scratch folder, for local copies of remote files. Its last user empties it."""

import atexit
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from mgscale.errors import MgscaleError


@cache
def shared_folder() -> Path:
    """One for all of this user's processes on the node. It holds patients' data, so nobody else may enter."""
    folder = Path(tempfile.gettempdir(), f"mgscale-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077 or not stat.S_ISDIR(status.st_mode):
        raise MgscaleError(f"{folder} is open to other users. Remove it, or set TMPDIR to another folder.")
    handle = os.open(folder, os.O_RDONLY)
    _empty_if_unused(folder, handle)  # of what killed processes left
    fcntl.flock(handle, fcntl.LOCK_SH)
    atexit.register(_empty_if_unused, folder, handle)
    return folder


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=shared_folder()) as folder:
        yield Path(folder)


def _empty_if_unused(folder: Path, handle: int) -> None:
    with suppress(OSError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for entry in folder.iterdir():
            shutil.rmtree(entry, ignore_errors=True)
