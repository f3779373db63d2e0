"""Writing and checking files. A file appears whole or not at all."""

import csv
import json
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
PARTIAL = ".partial-"
MARKER = "mgscale.json"  # in each folder that mgscale writes


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A temporary name for a file or folder, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with staged(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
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


def checksum_path(path: Path) -> str:
    """The checksum of a file, or of the names and contents of a folder's files."""
    if path.is_dir():
        return checksum_json({p.name: checksum_path(p) for p in path.iterdir() if p.name[0] != "."})
    state = xxhash.xxh3_128()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def file_stamp(path: str) -> str:
    """Changes when the file does. Empty for a file that is not there."""
    try:
        status = Path(path).stat()
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def stable_hash(*parts: object) -> int:
    """A 63-bit number that depends only on `parts`, in any process."""
    return xxhash.xxh3_64_intdigest(repr(parts).encode()) >> 1
