"""Running the command line inside the test process."""

import contextlib
import csv
import io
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
