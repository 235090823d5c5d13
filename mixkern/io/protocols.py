"""Protocols as tables: a column of angles, or one column of amplitudes for each basis flow."""

import math
import re
from pathlib import Path

import numpy as np

from mixkern.io.tables import Table, check_no_thousands_separator, parse_column, parse_table, read_lines
from mixkern.support.files import wrap_read_errors, write_text
from mixkern.support.typing import Array, PathLike
from mixkern.support.warnings import emit_warning

START_TIME_TOLERANCE = 0.02  # as a fraction of an interval

_DEGREE = math.pi / 180
_RADIANS_PER_UNIT = {
    **dict.fromkeys(("", "rad", "rads", "radian", "radians"), 1.0),
    **dict.fromkeys(("°", "deg", "degs", "degree", "degrees"), _DEGREE),
    **dict.fromkeys(("π", "pi", "πrad", "pirad"), math.pi),
    **dict.fromkeys(("2π", "2pi", "turn", "turns", "rev", "revolutions"), 2 * math.pi),
    **dict.fromkeys(("π/4", "pi/4"), math.pi / 4),
    "mrad": 1e-3,
}
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("", "-", "1", "nondimensional", "dimensionless", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "milliseconds"), 1e-3),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
}

_SUFFIX = r"(?![^\W_])(?P<suffix>[^\t;,|]*)"
_THETA_NAME = re.compile(r"(?:theta|θ)(?:\(t\))?" + _SUFFIX)
_AMPLITUDE_NAME = re.compile(r"(?:amplitudes?|amp|a)[\s_]?(?P<index>\d+)")
_TIME_NAME = re.compile(r"(?:(?:t|time)[\s_]start|start[\s_]time|start|time|t)" + _SUFFIX)
_UNIT_DECORATION = re.compile(r"^[\s_/]*(?:in[\s_]+(?:(?:units|multiples) of )?)?|[\s_()\[\].]")
_UNIT_IN_PROSE = re.compile(r"\bdeg(?:s|rees?)?\b(?! *[cf]\b| celsius)|°(?! *[cf])|(?:/|\bof) *(?:π|pi)\b")


def write_protocol(path: Path, protocol: Array, horizon: float) -> None:
    """Write each interval's start with its angle (intervals,) or its amplitudes (intervals, m), in full precision."""
    names = ["theta"] if protocol.ndim == 1 else [f"a{index + 1}" for index in range(protocol.shape[1])]
    lines = [",".join(["t", *names])]
    for index, row in enumerate(protocol.reshape(len(protocol), -1).tolist()):
        lines.append(",".join([f"{index * horizon / len(protocol):.12g}", *map(repr, row)]))
    write_text(path, "\n".join(lines) + "\n")


def read_protocol_table(path: PathLike, horizon: float) -> Array:
    """Return a table's angles in radians, (intervals,), or its amplitudes, (intervals, m).

    A time column must hold the starts of equal intervals that fill `horizon`.
    """
    with wrap_read_errors(path, "protocol") as path:
        table = parse_table(read_lines(path), _is_protocol_name, "theta")
        theta_columns = _find_columns(table, _THETA_NAME)
        amplitude_columns = _find_columns(table, _AMPLITUDE_NAME)
        time_columns = _find_columns(table, _TIME_NAME)
        if len(theta_columns) > 1:
            raise ValueError("the table has more than one theta column; keep one")
        if theta_columns and amplitude_columns:
            raise ValueError("the table has both a theta column and amplitude columns; keep one kind")
        protocol = _parse_angles(table, theta_columns) if theta_columns else _parse_amplitudes(table, amplitude_columns)
        for column, match in time_columns.items():
            _check_start_times(table, column, _get_unit_factor(match, _SECONDS_PER_UNIT), horizon)
        _report_unused_columns(table, {*theta_columns, *amplitude_columns, *time_columns})
        return protocol


def _is_protocol_name(name: str) -> bool:
    return bool(_THETA_NAME.fullmatch(name) or _AMPLITUDE_NAME.fullmatch(name))


def _find_columns(table: Table, pattern: re.Pattern[str]) -> dict[int, re.Match[str]]:
    return {column: match for column, name in enumerate(table.names) if (match := pattern.fullmatch(name))}


def _get_unit_factor(match: re.Match[str], factors: dict[str, float]) -> float:
    """Return the factor of the unit that follows a column's name. Any other text there is an error."""
    unit = _UNIT_DECORATION.sub("", match["suffix"])
    if unit not in factors:
        examples = ", ".join({factor: name for name, factor in reversed(factors.items()) if name}.values())
        raise ValueError(
            f"the header {match.string!r:.60} has the unknown unit {match['suffix'].strip()!r:.40}; "
            f"remove it, or use one of {examples}"
        )
    return factors[unit]


def _parse_angles(table: Table, theta_columns: dict[int, re.Match[str]]) -> Array:
    ((column, match),) = theta_columns.items()
    radians_per_unit = _get_unit_factor(match, _RADIANS_PER_UNIT)
    if not match["suffix"]:
        for line in table.skipped_lines:
            if _UNIT_IN_PROSE.search(line.text):
                raise ValueError(
                    f"line {line.number}: {line.text!r:.60} mentions a unit, but the theta column has none; "
                    "name the column 'theta (deg)', 'theta / pi' or 'theta (rad)'"
                )
    angles = parse_column(table, column)
    if radians_per_unit <= _DEGREE:  # only in a small unit does an angle reach 1000
        check_no_thousands_separator(table, column)
    return angles * radians_per_unit


def _parse_amplitudes(table: Table, amplitude_columns: dict[int, re.Match[str]]) -> Array:
    numbered_columns = sorted((int(match["index"]), column) for column, match in amplitude_columns.items())
    indices = [index for index, _ in numbered_columns]
    if indices not in (list(range(len(indices))), list(range(1, len(indices) + 1))):
        raise ValueError(f"the amplitude columns must be numbered consecutively from a1, got {indices!s:.60}")
    return np.stack([parse_column(table, column) for _, column in numbered_columns], axis=1)


def _check_start_times(table: Table, column: int, seconds_per_unit: float, horizon: float) -> None:
    start_times = parse_column(table, column)
    interval = horizon / len(start_times) / seconds_per_unit
    is_misplaced = np.abs(start_times - interval * np.arange(len(start_times))) > START_TIME_TOLERANCE * interval
    if is_misplaced.any():
        index = int(is_misplaced.argmax())
        raise ValueError(
            f"line {table.line_numbers[index]}: {table.names[column]} is {start_times[index]:g}, but "
            f"{len(start_times)} equal intervals in horizon={horizon:g} would start at {interval * index:g}; "
            "correct the times or the horizon"
        )


def _report_unused_columns(table: Table, used_columns: set[int]) -> None:
    """Warn of each other column, unless it is a row index or entirely empty."""
    for column, name in enumerate(table.names):
        if column in used_columns:
            continue
        cells = [row[column] for row in table.rows]
        if any(cells == [str(first + index) for index in range(len(cells))] for first in (0, 1)):
            continue
        if any(_UNIT_IN_PROSE.search(text) for text in {name, cells[0]}):
            raise ValueError(f"the column {name!r} seems to give the unit of theta; name that column 'theta (deg)'")
        if name or any(cells):
            emit_warning(f"the protocol's column {name!r} is not used; its rows are run in the file's order")
