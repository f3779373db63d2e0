"""Output folders. One made from other data or settings is never overwritten or reused."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mgscale.errors import InputError
from mgscale.files import MARKER, PARTIAL, write_json

_LOCK = ".lock"


@contextmanager
def claim(folder: Path, kind: str, identity: str = "") -> Iterator[None]:
    """Hold `folder` for one command's output. It must be new, empty, or of the same kind and identity."""
    found = read_marker(folder)
    if found is None and folder.exists():
        if not folder.is_dir():
            raise InputError(f"{folder} is a file. Name a folder for the output.")
        if any(not entry.name.startswith((PARTIAL, _LOCK, ".DS_Store")) for entry in folder.iterdir()):
            raise InputError(f"{folder} is not empty, and mgscale did not make it. Name a new or empty folder.")
    if found and found.get("kind") != kind:
        raise InputError(f"{folder} holds another kind of output ({found.get('kind')}). Name a new folder.")
    if found and found.get("identity") != identity:
        raise InputError(f"{folder} was made from other data, settings or another model. Name a new folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another mgscale command is writing to {folder}. Wait for it, or name a new folder."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    with lock:
        if found is None:
            write_json(folder / MARKER, {"kind": kind, "identity": identity})
        yield


def read_marker(folder: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads((folder / MARKER).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def update_marker(folder: Path, **fields: Any) -> None:
    write_json(folder / MARKER, (read_marker(folder) or {}) | fields)
