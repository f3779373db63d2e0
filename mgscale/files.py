"""Writing and checking files. A file appears whole or not at all."""

import csv
import json
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from mgscale.locations import Location, files_under
from mgscale.scratch import temporary_folder

Item = TypeVar("Item")
Result = TypeVar("Result")

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
PARTIAL = ".partial-"
MARKER = "mgscale.json"  # in each folder that mgscale writes
_THREADS = 16
_LOCAL_BLOCK, _REMOTE_BLOCK = 1 << 20, 1 << 23


@contextmanager
def staged(path: Location) -> Iterator[Path]:
    """A local temporary name for a file or folder, which becomes `path` if the block succeeds.

    At a URL a folder cannot appear at once. Its JSON files, which describe the rest, appear last.
    """
    if not isinstance(path, Path):
        with temporary_folder() as folder:
            yield folder / path.name
            copy(folder / path.name, path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        remove(partial)


@contextmanager
def local_copy(path: Location) -> Iterator[Path]:
    """For libraries that read only local files. A memory map of the copy outlives the block."""
    if isinstance(path, Path):
        yield path
        return
    with temporary_folder() as folder:
        copy(path, folder / path.name)
        yield folder / path.name


@contextmanager
def written_locally(folder: Location) -> Iterator[tuple[Path, Callable[[], None]]]:
    """For libraries that keep appending to local files: their folder, and a function that updates `folder`."""
    if isinstance(folder, Path):
        yield folder, lambda: None
        return
    with staged(folder) as local:
        yield local, lambda: copy(local, folder)


def copy(source: Location, target: Location) -> None:
    """A file, or a folder's files with the JSON ones last."""
    names = files_under(source)
    if not names:
        _copy_file(source, target)
    for last in (False, True):
        now = [name for name in names if name.endswith(".json") == last]
        in_threads(lambda name: _copy_file(source / name, target / name), now)


def remove(path: Location) -> None:
    """A file or a folder, if it is there."""
    if isinstance(path, Path):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        return
    with suppress(FileNotFoundError):
        in_threads(path.fs.rm_file, [(path / name).path for name in files_under(path)] or [path.path] * path.is_file())


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For work that waits on a disk or a server. The first error drops what has not begun."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(work, items))


def write_bytes(path: Location, data: bytes) -> None:
    if not isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.fs.pipe_file(path.path, data)
        return
    with staged(path) as partial:
        partial.write_bytes(data)


def write_text(path: Location, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Location, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_csv(path: Location, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with staged(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(header)
        for row in rows:
            writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row)


def unescape_cell(cell: str) -> str:
    """Undo the apostrophe that `write_csv` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def checksum(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def checksum_json(value: Any) -> str:
    return checksum(json.dumps(value, sort_keys=True, default=repr).encode())


def checksum_path(path: Location) -> str:
    """The checksum of a file, or of the names and contents of a folder's files."""
    if isinstance(path, Path) and not path.is_dir():
        return _checksum_file(path)
    return _checksum_tree(path, [name for name in files_under(path) if "/." not in f"/{name}"])


def stable_hash(*parts: object) -> int:
    """A 63-bit number that depends only on `parts`, in any process."""
    return xxhash.xxh3_64_intdigest(repr(parts).encode()) >> 1


def _checksum_tree(path: Location, names: list[str]) -> str:
    children: dict[str, list[str]] = {}
    for name in names:
        child, _, rest = name.partition("/")
        children.setdefault(child, []).extend([rest] if rest else [])
    if not children:
        return _checksum_file(path)
    return checksum_json({child: _checksum_tree(path / child, rest) for child, rest in children.items()})


def _checksum_file(path: Location) -> str:
    state, size = xxhash.xxh3_128(), _LOCAL_BLOCK if isinstance(path, Path) else _REMOTE_BLOCK
    with path.open("rb") as stream:
        while block := stream.read(size):
            state.update(block)
    return state.hexdigest()


def _copy_file(source: Location, target: Location) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(source, Path) and isinstance(target, Path):
        shutil.copyfile(source, target)
    elif isinstance(source, Path):
        assert not isinstance(target, Path)
        target.fs.put_file(str(source), target.path)
    elif isinstance(target, Path):
        source.fs.get_file(source.path, str(target))
    else:
        write_bytes(target, source.read_bytes())
