"""Delimited text tables, as people and spreadsheets save them: the header, the rows and the numbers."""

import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mixkern.support.files import read_text
from mixkern.support.typing import Array

DELIMITERS = "\t;,| "
NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?")

_MAX_POINT_LIST_COLUMNS = 8  # a long table of so few columns lists x, y and values
_COMMENT = re.compile(r"\s*#(?:\s|$)")  # a spreadsheet's #N/A or #### is an invalid value, not a comment
_VALUE_AT_START = re.compile(r'[\s",;]*(?:[+-]?[.,]?\d|#|(?:[+-]?inf|nan?|n/a)\b)')
_DIGIT_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # also reads as a number with a thousands separator
# Between spaces, a unit belongs to the name before it: "theta (deg)", "theta / pi", "theta in degrees".
_SPACED_NAME = re.compile(r'"[^"]*"|[^\s(\[/]+(?:\s*[(\[][^)\]]*[)\]]|\s*/\s*\S+|\s+in\s+\S+)*|\S+')


class Line(NamedTuple):
    """A nonempty line of a file, in lower case."""

    number: int
    text: str


class Table(NamedTuple):
    """The cells of a table. Every row has one cell for each name."""

    names: list[str]
    rows: list[list[str]]
    line_numbers: list[int]  # of the rows
    delimiter: str
    skipped_lines: list[Line]  # titles and comments


class _Header(NamedTuple):
    line_index: int
    delimiter: str
    names: list[str]


def read_lines(path: Path) -> list[Line]:
    """Return the lines that hold more than delimiters, with typographic characters normalized."""
    text = unicodedata.normalize("NFKC", read_text(path).replace("º", "°")).replace("−", "-").lower()
    lines = map(Line._make, enumerate(text.splitlines(), 1))
    return [line for line in lines if line.text.strip(DELIMITERS + '"')]


def parse_table(lines: list[Line], is_data_name: Callable[[str], object], default_name: str) -> Table:
    """Split `lines` under the header that has a name for which `is_data_name` is true.

    Without such a header, the lines must be one column of plain numbers, which gets `default_name`.
    """
    header = _find_header(lines, is_data_name)
    body_start = 0 if header is None else header.line_index + 1
    comments = [line for line in lines[body_start:] if _COMMENT.match(line.text)]
    body = [line for line in lines[body_start:] if not _COMMENT.match(line.text)]
    if not body:
        raise ValueError("the table has no data rows")
    if header is None:
        _check_plain_numbers(body, default_name)
        header = _Header(0, "\t", [default_name])
    if len(header.names) == 1:
        _check_no_index_column(body)
    rows = [_split_row(line.text, header.delimiter) for line in body]
    _align_rows(rows, body, header.names)
    skipped_lines = lines[: header.line_index] + comments
    return Table(header.names, rows, [line.number for line in body], header.delimiter, skipped_lines)


def parse_column(table: Table, column: int) -> Array:
    """Return the finite numbers of a column, which may use a decimal point or a decimal comma."""
    name = table.names[column]
    values = []
    line_by_mark: dict[str, int] = {}
    for line_number, row in zip(table.line_numbers, table.rows, strict=True):
        cell = row[column]
        if not cell:
            raise ValueError(f"line {line_number}: {name} is empty")
        value = float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else math.nan
        if not math.isfinite(value):
            raise ValueError(f"line {line_number}: {name} is {cell!r:.40}, which is not a finite number")
        values.append(value)
        if "." in cell or "," in cell:
            line_by_mark.setdefault("." if "." in cell else ",", line_number)
    if len(line_by_mark) == 2:
        raise ValueError(
            f"{name} has a point on line {line_by_mark['.']} and a comma on line {line_by_mark[',']}; "
            "use one decimal mark, and no thousands separator"
        )
    return np.array(values)


def check_no_thousands_separator(table: Table, column: int) -> None:
    """Reject a column that may reach 1000 if a cell such as 1,080 has two readings and no other cell settles it."""
    separator = "." if table.delimiter == ";" else ","
    for mark in {separator, ","}:
        marked_cells = [cell for row in table.rows for cell in row if mark in cell and NUMBER.fullmatch(cell)]
        if not all(map(_DIGIT_GROUP.fullmatch, marked_cells)):
            continue
        for line_number, row in zip(table.line_numbers, table.rows, strict=True):
            if mark in row[column]:
                raise ValueError(
                    f"line {line_number}: {row[column]!r} may have a decimal mark or a thousands separator; "
                    "remove the separator, or write another number of decimals"
                )


def read_matrix(path: Path) -> Array:
    """Return a table of bare numbers, with one row for each y."""
    lines = [line for line in read_lines(path) if not _COMMENT.match(line.text)]
    lines = list(itertools.dropwhile(lambda line: not _VALUE_AT_START.match(line.text), lines))  # titles and headers
    if not lines:
        raise ValueError("the table has no data rows")
    sample = lines[-1].text.strip()
    has_spaced_decimal_commas = re.search(r"\d,\d+ +[+-]?\d", sample)
    delimiters = ";\t" if has_spaced_decimal_commas else ";\t,"
    delimiter = next((mark for mark in delimiters if mark in sample), None)
    rows = [line.text.strip().rstrip(delimiter) for line in lines]
    if delimiter != ",":
        rows = [row.replace(",", ".") for row in rows]
    try:
        matrix = np.loadtxt(rows, delimiter=delimiter, comments=None, quotechar='"', ndmin=2)
    except ValueError as error:
        raise ValueError(f"the table must hold only numbers, with no index or labels: {error}") from None
    _check_gridded(matrix)
    return matrix


def _check_gridded(matrix: Array) -> None:
    """Reject tables of numbers that are not the values on a grid."""
    row_count, column_count = matrix.shape
    if column_count <= _MAX_POINT_LIST_COLUMNS and row_count > column_count * _MAX_POINT_LIST_COLUMNS:
        raise ValueError(f"{row_count} rows of {column_count} columns seem to list points; write one row for each y")
    for label, first, second in (("row", matrix[0], matrix[-1]), ("column", matrix[:, 0], matrix[:, -1])):
        is_index = first[0] in {0, 1} and (np.diff(first) == 1).all()
        if is_index and not (np.diff(second) == 1).all():
            raise ValueError(f"the first {label} counts from {first[0]:g}, as a header or an index does; remove it")


def _find_header(lines: list[Line], is_data_name: Callable[[str], object]) -> _Header | None:
    """Return the last line that names a data column before the first data row. A title may name one too."""
    header = None
    for line_index, line in enumerate(lines):
        if header is not None and _matches_row(header, line, is_data_name):
            break
        if NUMBER.fullmatch(line.text):
            continue
        splits = (_Header(line_index, mark, _split_header(line.text, mark)) for mark in DELIMITERS)
        candidates = [split for split in splits if any(map(is_data_name, split.names))]
        next_line = lines[min(line_index + 1, len(lines) - 1)]
        matching = [candidate for candidate in candidates if _matches_row(candidate, next_line, is_data_name)]
        header = next(iter(matching + candidates), header)
    return header


def _matches_row(header: _Header, line: Line, is_data_name: Callable[[str], object]) -> bool:
    cells = _split_row(line.text, header.delimiter)
    if len(cells) != len(header.names):
        return False
    return any(is_data_name(name) and NUMBER.fullmatch(cell) for name, cell in zip(header.names, cells, strict=True))


def _split_header(text: str, delimiter: str) -> list[str]:
    text = text.lstrip("# ")
    if delimiter == " ":
        return [name.strip("\"'") for name in _SPACED_NAME.findall(text)]
    return _split_row(text, delimiter)


def _split_row(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(
            csv.reader([text.strip() if delimiter == " " else text], delimiter=delimiter, skipinitialspace=True)
        )
    except csv.Error as error:
        raise ValueError(f"the text is not a table: {error}") from None
    return [cell.strip().strip("'") for cell in cells]


def _check_plain_numbers(lines: list[Line], default_name: str) -> None:
    for line in lines:
        if "," in line.text or not NUMBER.fullmatch(line.text.strip()):
            raise ValueError(
                f"line {line.number}: {line.text!r:.60} is not a plain number, and no column is named {default_name}; "
                "add a header"
            )


def _check_no_index_column(lines: list[Line]) -> None:
    """Reject a single named column whose lines read as "index,value" and as numbers with a decimal comma."""
    for first_index in (0, 1):
        if len(lines) > 2 and all(line.text.startswith(f"{i},") for i, line in enumerate(lines, first_index)):
            raise ValueError(
                f"line {lines[0].number}: the comma may follow an index or be a decimal mark; "
                "name both columns, or use decimal points"
            )


def _align_rows(rows: list[list[str]], lines: list[Line], names: list[str]) -> None:
    """Pad each row to one cell for each name, in place."""
    for name in names[max(map(len, rows)) :]:
        if name:
            raise ValueError(f"the header has {name!r}, but no row has a cell under it; put a unit in brackets")
    for row, line in zip(rows, lines, strict=True):
        if any(row[len(names) :]):
            raise ValueError(
                f"line {line.number} has {len(row)} cells under {len(names)} names; decimal commas need semicolons"
            )
        row[len(names) :] = []
        row.extend([""] * (len(names) - len(row)))
