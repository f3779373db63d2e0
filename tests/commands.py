"""Running the command line inside the test process."""

import contextlib
import csv
import io
import os
import sys
from typing import NamedTuple
from unittest import mock

from mgscale.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def mgscale(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["mgscale", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Outcome(stop.code or 0, out.getvalue(), err.getvalue())


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def files_of(folder):
    """Changes when any file is written, whatever its contents."""
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def damage(path):
    """Flip one bit of a file, or of a folder's largest, and leave its size and time as they were."""
    file = max(files_of(path) or [path], key=lambda file: file.stat().st_size)
    status, data = file.stat(), bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
