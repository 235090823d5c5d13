"""A training history as history.csv, with one row for each episode."""

import csv
import math
from pathlib import Path

import numpy as np

from mixkern.control.problem import Problem
from mixkern.dqn.history import allocate_history
from mixkern.runs.formats import (
    FORMAT_VERSION,
    HISTORY_FIELD_BY_COLUMN,
    HISTORY_FILENAME,
    Record,
    build_history,
    migrate_record,
)
from mixkern.support.files import wrap_read_errors, write_text
from mixkern.support.typing import Array

# Hold, up and down, the actions of two basis flows. A spreadsheet would convert a string of digits to a number.
_ACTION_LETTERS = np.frombuffer(b"HUD", np.uint8)
_HEADER = ",".join(["episode", *HISTORY_FIELD_BY_COLUMN]) + "\n"


def write_history(path: Path, history: Array, problem: Problem | None) -> None:
    """Write the whole history atomically."""
    write_text(path, _HEADER + format_history_rows(history, 0, problem))


def format_history_rows(history: Array, start: int, problem: Problem | None) -> str:
    """Return the CSV lines of ``history[start:]``. NaN becomes an empty cell."""
    rows = history[start:]
    columns = [[str(episode) for episode in range(start + 1, len(history) + 1)]]
    for field in HISTORY_FIELD_BY_COLUMN.values():
        if field == "actions":
            columns.append(_format_actions(rows[field], problem))
        else:
            columns.append(["" if math.isnan(value) else repr(value) for value in rows[field].tolist()])
    return "".join(",".join(cells) + "\n" for cells in zip(*columns, strict=True))


def read_history(path: Path, problem: Problem | None) -> Array:
    """Read a history, or raise a `ValueError` that names the file."""
    with wrap_read_errors(path, "run file"), path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file)
        header = next(reader, [])
        rows = list(reader)
        for line_number, row in enumerate(rows, 2):
            if len(row) != len(header):
                raise ValueError(f"line {line_number} has {len(row)} cells under {len(header)} column names")
        cells = {name: [row[index] for row in rows] for index, name in enumerate(header)}
        columns: Record = {
            "format": FORMAT_VERSION if "objective" in header else 1,  # the table does not record its version
            "actions": _parse_actions(cells.pop("actions"), problem).reshape(len(rows), _get_interval_count(problem)),
        }
        for column in HISTORY_FIELD_BY_COLUMN.keys() & cells.keys():
            columns[column] = np.array([float(cell or "nan") for cell in cells[column]])
        return build_history(migrate_record(HISTORY_FILENAME, columns))


def allocate_empty_history(problem: Problem | None) -> Array:
    """Return a history of no episodes."""
    return allocate_history(0, _get_interval_count(problem))


def _get_interval_count(problem: Problem | None) -> int:
    """Return the number of recorded actions of an episode. A Gymnasium environment's are not recorded."""
    return 0 if problem is None else problem.intervals


def _format_actions(actions: Array, problem: Problem | None) -> list[str]:
    if _uses_letters(problem):
        return [row.tobytes().decode() for row in _ACTION_LETTERS[actions]]
    return [" ".join(map(str, row)) for row in actions.tolist()]


def _parse_actions(cells: list[str], problem: Problem | None) -> Array:
    if _uses_letters(problem):
        letters = np.frombuffer("".join(cells).encode(), np.uint8)
        matches = letters[:, None] == _ACTION_LETTERS
        if not matches.any(axis=1).all():
            raise ValueError("the column actions has a letter other than H, U and D")
        return matches.argmax(axis=1)
    return np.array(" ".join(cells).split(), np.int16)


def _uses_letters(problem: Problem | None) -> bool:
    return problem is not None and len(problem.flow) == 2
