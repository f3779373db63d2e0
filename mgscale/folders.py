"""Output folders. One made from other data or settings is never overwritten or reused."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mgscale.errors import InputError
from mgscale.files import MARKER, PARTIAL, remove, write_json
from mgscale.lease import LOCK, Held, lease
from mgscale.locations import Location, files_under


@contextmanager
def claim(folder: Location, kind: str, identity: str = "") -> Iterator[None]:
    """Hold `folder` for one command's output. It must be new, empty, or of the same kind and identity."""
    _refuse_other_output(folder, kind, identity)
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / LOCK, blocking=False) if isinstance(folder, Path) else lease(folder))
        except (Timeout, Held):
            raise InputError(
                f"Another mgscale command is writing to {folder}. Wait for it, or name a new folder."
            ) from None
        except (OSError, NotImplementedError) as error:
            raise InputError(f"Cannot write to {folder}: {getattr(error, 'strerror', '') or repr(error)}.") from None
        # Again, since another command may have had the folder meanwhile.
        if not _refuse_other_output(folder, kind, identity):
            write_json(folder / MARKER, {"kind": kind, "identity": identity})
        for unfinished in folder.glob(f"{PARTIAL}*/") if isinstance(folder, Path) else ():
            remove(unfinished)  # a folder that a killed command was writing
        yield


def read_marker(folder: Location) -> dict[str, Any] | None:
    try:
        return dict(json.loads((folder / MARKER).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def update_marker(folder: Location, **fields: Any) -> None:
    found = read_marker(folder) or {}
    if found | fields != found:
        write_json(folder / MARKER, found | fields)


def _refuse_other_output(folder: Location, kind: str, identity: str) -> bool:
    """Whether the folder is marked already."""
    found = read_marker(folder)
    if found is None and folder.exists():
        if not folder.is_dir():
            raise InputError(f"{folder} is a file. Name a folder for the output.")
        names = (entry.name for entry in folder.iterdir()) if isinstance(folder, Path) else files_under(folder)
        if any(not name.startswith((PARTIAL, LOCK, ".DS_Store")) for name in names):
            raise InputError(f"{folder} is not empty, and mgscale did not make it. Name a new or empty folder.")
    if found and found.get("kind") != kind:
        raise InputError(f"{folder} holds another kind of output ({found.get('kind')}). Name a new folder.")
    if found and found.get("identity") != identity:
        raise InputError(f"{folder} was made from other data, settings or another model. Name a new folder.")
    return found is not None
