"""A sweep's result: its rows, the printed table, sweep.csv and sweep.png."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from mixkern.runs.directory import RunDirectory
from mixkern.runs.formats import RESULT_FILENAME
from mixkern.runs.results import write_optional_figure
from mixkern.support.files import write_text
lazy from mixkern.plotting.figures import plot_seed_distribution

TABLE_FILENAME = "sweep.csv"
FIGURE_FILENAME = "sweep.png"

_FORMAT_1_COLUMNS = ["run", "group", "peclet", "seed", "mix_variance", "mix_variance_refined", "error"]
COLUMNS = [*_FORMAT_1_COLUMNS, "objective", "converged", "objective_lower", "objective_upper", "warnings"]

type Row = dict[str, Any]


@dataclass(frozen=True)
class SweepResult:
    """The runs of a sweep. Printing it gives the spread over seeds, and names each failed or unconverged run.

    Attributes
    ----------
    rows : list of dict
        One for each run, with the columns of sweep.csv as keys. A failed run has an ``error`` and no values.
    label : str
        The name of the objective.
    """

    rows: list[Row]
    label: str = "Φ"

    @property
    def groups(self) -> dict[str, list[float]]:
        """The final objective of each finished run, by the settings that the seeds have in common."""
        groups: dict[str, list[float]] = {row["group"]: [] for row in self.rows}
        for row in self.rows:
            if not row["error"]:
                groups[row["group"]].append(float(row["objective"]))
        return groups

    def __str__(self) -> str:
        table = []
        for group, values in self.groups.items():
            percentiles = np.percentile(values, [0, 50, 100]).tolist() if values else []
            table.append([group, len(values), *(f"{value:.3e}" for value in percentiles)])
        lines = [tabulate(table, ("runs", "seeds", f"best {self.label}", "median", "worst"), disable_numparse=True)]
        for row in self.rows:
            if row["error"]:
                lines.append(f"{row['run']} failed: {row['error']}")
            elif row["converged"] is False:
                bounds = f"between {row['objective_lower']:.3e} and {row['objective_upper']:.3e}"
                lines.append(f"{row['run']} is not converged: {self.label} is {bounds}")
        return "\n".join(lines)


def read_result_columns(run: RunDirectory) -> Row:
    """Return the columns that come from a finished run's result.json."""
    result = run.read_record(RESULT_FILENAME)
    lower, upper = result["objective_bounds"] or (None, None)
    return {name: result[name] for name in ("mix_variance", "mix_variance_refined", "objective", "converged")} | {
        "objective_lower": None if lower is None else float(lower),
        "objective_upper": None if upper is None else float(upper),
        "warnings": " | ".join(result["warnings"]),
    }


def read_summary(directory: Path) -> dict[str, Row]:
    """Return the rows of an earlier sweep by run name. Raise `ValueError` if a summary file is not mixkern's."""
    path = directory / TABLE_FILENAME
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            reader = csv.DictReader(file)
            if reader.fieldnames in (COLUMNS, _FORMAT_1_COLUMNS):
                rows = (row for row in reader if None not in row and None not in row.values())
                return {row["run"]: {"objective": row["mix_variance"]} | row for row in rows}
    for filename in (TABLE_FILENAME, FIGURE_FILENAME):
        if (directory / filename).exists(follow_symlinks=False):
            raise ValueError(
                f"out={directory} already holds {filename}, which is not from a mixkern sweep and is never "
                "overwritten; move it, or choose another out"
            )
    return {}


def write_summary(directory: Path, result: SweepResult) -> None:
    """Write sweep.csv and sweep.png."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(result.rows)
    write_text(directory / TABLE_FILENAME, text.getvalue())
    write_optional_figure(
        directory / FIGURE_FILENAME, lambda: plot_seed_distribution(result.groups, f"final {result.label}")
    )
