"""A table as spreadsheets save it, read into rows of text that know their place."""

import csv
import difflib
import io
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from mgscale.errors import InputError
from mgscale.files import local_copy, unescape_cell
from mgscale.locations import Location

MAX_ROWS = 2_000_000
MAX_BYTES = 1_000_000_000
SUFFIXES = (".csv", ".parquet", ".xlsx", ".xls")
_TITLE_ROWS = 20
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}


@dataclass(frozen=True)
class Row:
    file: Location
    number: int  # as a spreadsheet shows it
    cells: dict[str, str]
    decimal_comma: bool

    def error(self, column: str, message: str) -> InputError:
        return InputError(f"{self.file}, row {self.number}, column {column}: {message}")

    def text(self, column: str) -> str:
        cell = self.cells.get(column, "")
        return "" if cell.lower() in _MISSING else cell

    def choice(self, column: str, spellings: Mapping[str, str]) -> str:
        cell = self.text(column)
        if cell and _fold(cell) not in spellings:
            allowed = ", ".join(dict.fromkeys(filter(None, spellings.values())))
            raise self.error(column, f"{cell!r} is not one of {allowed}, or empty.")
        return spellings.get(_fold(cell), "")

    def filled(self, column: str) -> str:
        if not self.text(column):
            raise self.error(column, "it is empty.")
        return self.text(column)

    def number_in(self, column: str) -> float | None:
        cell = self.text(column)
        if not cell:
            return None
        other_mark = "." if self.decimal_comma else ","
        if re.fullmatch(rf"-?[1-9]\d{{0,2}}[{other_mark}]\d{{3}}", cell):
            raise self.error(column, f"{cell!r} may be thousands or a decimal. Save without thousands marks.")
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(column, f"{cell!r} is not a number.")
        return value


def read_table(path: Location, columns: Collection[str], required: str, complete: bool = False) -> list[Row]:
    """The rows of a CSV, Parquet or spreadsheet file under the header that has the column `required`.

    A `complete` table must have all the `columns`.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} has more than {MAX_BYTES:,} bytes, which is the limit for a table.")
        read = {".parquet": _parquet, **dict.fromkeys(SUFFIXES[2:], _sheet)}.get(path.suffix.lower(), _csv)
        lines, decimal_comma = read(path, required)
        numbered = enumerate(lines, 1)
        top = (line for line in islice(numbered, _TITLE_ROWS) if required in map(_fold, line[1]))
        header_row, header = next(top, (1, []))
        names = [_fold(cell) for cell in header]
        _check_header(
            Row(path, header_row, {}, False), names, columns, [required, *columns] if complete else [required]
        )
        rows = []
        for number, cells in numbered:
            values = {n: unescape_cell(c.strip()) for n, c in zip(names, cells, strict=False) if n in columns}
            row = Row(path, number, values, decimal_comma)
            if any(cell.strip() for cell in cells[len(names) :]):
                raise row.error(str(len(names) + 1), "more cells than the header. Quote cells that hold commas.")
            if any(values.values()):
                rows.append(row)
        return rows
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the manifest as CSV UTF-8.") from None
    except (OSError, csv.Error, pa.ArrowException, CalamineError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def _fold(text: str) -> str:
    return "_".join(text.lower().replace("-", " ").replace("_", " ").split())


def _csv(path: Location, required: str) -> tuple[Iterator[Sequence[str]], bool]:
    text = path.read_text(encoding="utf-8-sig")
    _check_length(path, text.count("\n"))

    def parse(delimiter: str) -> Iterator[list[str]]:
        return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)

    def header_width(delimiter: str) -> int:
        top = islice(parse(delimiter), _TITLE_ROWS)
        return max((len(line) for line in top if required in map(_fold, line)), default=0)

    delimiter = max(",;\t|", key=header_width)
    return parse(delimiter), delimiter != "," and re.search(r"\d,\d", text) is not None


def _parquet(path: Location, required: str) -> tuple[Iterator[Sequence[str]], bool]:
    with local_copy(path) as local, pq.ParquetFile(local) as file:
        _check_length(path, file.metadata.num_rows)
        table = file.read()
    columns = [list(map(_cell, column.to_pylist())) for column in table]
    return iter([table.column_names, *zip(*columns, strict=True)]), False


def _sheet(path: Location, required: str) -> tuple[Iterator[Sequence[str]], bool]:
    """The one sheet that has the header."""
    tables = {}
    with local_copy(path) as local, CalamineWorkbook.from_path(local) as book:
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            lines = [list(map(_cell, line)) for line in sheet.to_python(skip_empty_area=False)]
            # A cell merged over several rows, as a patient's often is, holds for each of them.
            for (top, column), (bottom, _) in sheet.merged_cell_ranges:
                for line in lines[top + 1 : bottom + 1]:
                    line[column : column + 1] = lines[top][column : column + 1]
            if any(required in map(_fold, line) for line in lines[:_TITLE_ROWS]):
                tables[name] = lines
    if len(tables) > 1:
        raise InputError(f"{path} has a table on each of the sheets {', '.join(tables)}. Put all rows on one sheet.")
    return iter(next(iter(tables.values()), [])), False


def _cell(value: object) -> str:
    """A spreadsheet holds the id 7 as 7.0."""
    return "" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _check_length(path: Location, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")


def _check_header(row: Row, names: list[str], columns: Collection[str], required: list[str]) -> None:
    for name in required:
        if name not in names:
            raise row.error(name, "the header has no such column, and it is required.")
    absent = [column for column in columns if column not in names]
    for name in names:
        if name in columns and names.count(name) > 1:
            raise row.error(name, "the header has this column twice.")
        # Other columns are ignored, so a misspelt one would silently lose its labels.
        if name not in columns and (meant := difflib.get_close_matches(name, absent, 1, cutoff=0.82)):
            raise row.error(name, f"no such column. Rename it to {meant[0]}, or to something unlike that.")
