"""A problem as a run directory stores it: numbers in settings.json, and arrays in inputs.npz."""

from pathlib import Path
from typing import Any

import numpy as np

from mixkern.control.objectives import Objective
from mixkern.control.problem import Problem
from mixkern.domain.grid import Grid
from mixkern.flows.flow import Flow
from mixkern.runs.directory import RunDirectory
from mixkern.runs.formats import FORMAT_1_IMPLICIT_KEYS, INPUTS_FILENAME, SETTINGS_FILENAME, Record
from mixkern.support.files import to_json_value, wrap_read_errors
from mixkern.support.typing import Array, PathLike
lazy from mixkern.runs.problem_file import read_problem_file

ARRAY_MATCH_TOLERANCE = 1e-12  # relative; built-in fields round differently on other processors


def load_problem(source: PathLike) -> Problem:
    """Read the problem of a TOML problem file or of a run directory.

    Parameters
    ----------
    source : str or path
        The file or the directory. Paths in a problem file are relative to that file.

    Returns
    -------
    Problem
        What a problem file omits has the benchmark's value.

    Raises
    ------
    ValueError
        If a file is missing, corrupt or invalid, or if the run was trained on a Gymnasium environment.
    """
    return read_problem(RunDirectory(source)) if Path(source).is_dir() else read_problem_file(source)[0]


def build_run_records(settings: Record, problem: Problem | None) -> dict[str, Record]:
    """Return the content of settings.json and of inputs.npz, by file name."""
    if problem is None:
        return {SETTINGS_FILENAME: settings | {"problem": None}}
    return {
        SETTINGS_FILENAME: settings | {"problem": _serialize_numbers(problem)},
        INPUTS_FILENAME: _serialize_arrays(problem),
    }


def read_problem(run: RunDirectory) -> Problem:
    """Return the problem that a run stores."""
    numbers = run.read_record(SETTINGS_FILENAME)["problem"]
    if numbers is None:
        raise ValueError(f"{run.path} was trained on a Gymnasium environment, so it stores no problem")
    arrays = run.read_record(INPUTS_FILENAME)
    with wrap_read_errors(run.get_path(INPUTS_FILENAME), "run file"):
        initial = arrays["initial"]
        flow_arrays = arrays["flow_modes"], arrays["flow_streamfunction"], arrays["flow_mean"]
    with wrap_read_errors(run.get_path(SETTINGS_FILENAME), "run file"):
        grid = Grid(numbers["grid"], length=numbers["length"], boundary=tuple(numbers["boundary"]))
        objective = numbers["objective"]
        return Problem(
            grid=None if numbers["automatic_grid"] else grid,
            flow=Flow(grid.length, *flow_arrays, boundary=grid.boundary),
            initial=initial,
            peclet=float(numbers["peclet"]) if numbers["diffusivity"] is None else None,
            diffusivity=numbers["diffusivity"],
            horizon=numbers["horizon"],
            intervals=numbers["intervals"],
            energy=numbers["energy"],
            enstrophy=numbers["enstrophy"],
            time_averaged_constraint=numbers["time_averaged_constraint"],
            objective=Objective(
                index=objective["index"],
                homogeneous=objective["homogeneous"],
                target=arrays.get("target"),
                time_average=objective["time_average"],
                square_root=objective["square_root"],
            ),
            length_scale=numbers["length_scale"],
            source=arrays.get("source"),
            decay_rate=numbers["decay_rate"],
            mean_gradient=numbers["mean_gradient"],
            spectral_filter=numbers["spectral_filter"],
            scheme=numbers["scheme"],
            dt=numbers["dt"],
            dtype=numbers["dtype"],
        )


def find_problem_differences(run: RunDirectory, problem: Problem) -> list[str]:
    """Return a description of each value in which `problem` differs from the one that `run` stores."""
    stored_problem = read_problem(run)
    stored_numbers = _serialize_numbers(stored_problem)
    numbers = _serialize_numbers(problem)
    del numbers["diffusivity"]  # peclet holds the same information
    if run.read_record(SETTINGS_FILENAME)["format"] == 1:
        numbers = {key: value for key, value in numbers.items() if key not in FORMAT_1_IMPLICIT_KEYS}
    stored_arrays = _serialize_arrays(stored_problem)
    arrays = _serialize_arrays(problem)
    array_differences = [
        f"{name} differs"
        for name in stored_arrays | arrays
        if not _is_same_array(stored_arrays.get(name), arrays.get(name))
    ]
    return find_differences(stored_numbers, numbers) + array_differences


def find_differences(stored: Record, requested: Record) -> list[str]:
    """Return a description of each entry of `requested` that differs from `stored`."""
    return [
        f"{key} was {stored[key]}, not {value}"
        for key, value in requested.items()
        if to_json_value(stored[key]) != to_json_value(value)
    ]


def _serialize_numbers(problem: Problem) -> dict[str, Any]:
    objective = problem.objective
    return {
        "grid": problem.grid.shape,
        "automatic_grid": problem.is_grid_automatic,
        "length": problem.grid.length,
        "boundary": problem.grid.boundary,
        "dtype": problem.dtype.name,
        "peclet": problem.peclet,
        # Stored only where it was given: 1 / (1 / x) can differ from x in the last bit.
        "diffusivity": problem.get_keywords().get("diffusivity"),
        "horizon": problem.horizon,
        "intervals": problem.intervals,
        "energy": problem.energy,
        "enstrophy": problem.enstrophy,
        "time_averaged_constraint": problem.time_averaged_constraint,
        "objective": {
            "index": objective.index,
            "homogeneous": objective.homogeneous,
            "time_average": objective.time_average,
            "square_root": objective.square_root,
        },
        "length_scale": problem.length_scale,
        "decay_rate": problem.decay_rate,
        "mean_gradient": problem.mean_gradient,
        "spectral_filter": problem.spectral_filter,
        "scheme": problem.scheme,
        "dt": problem.dt,
    }


def _serialize_arrays(problem: Problem) -> dict[str, Array]:
    arrays = {
        "flow_modes": problem.flow.modes,
        "flow_streamfunction": problem.flow.streamfunction,
        "flow_mean": problem.flow.mean,
        "initial": problem.initial,
        "source": problem.source,
        "target": problem.objective.target,
    }
    return {name: np.asarray(array) for name, array in arrays.items() if array is not None}


def _is_same_array(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return False
    return bool(np.abs(first - second).max(initial=0) <= ARRAY_MATCH_TOLERANCE * np.abs(first).max(initial=0))
