"""A protocol's fields over time, as data for other programs."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
lazy import xarray

from mixkern.control.parameterizations import StirringProtocol
from mixkern.control.problem import Problem
from mixkern.control.simulation import SimulationResult
from mixkern.support.files import replace_atomically, write_npz
from mixkern.support.typing import Array, PathLike
from mixkern.support.validation import validate_choice, validate_instance, validate_real_array
from mixkern.support.warnings import suppress_accuracy_warnings

EXPORT_SUFFIXES = (".npz", ".nc")
EXPORT_FORMAT_VERSION = 1


def export(problem: Problem, theta: ArrayLike | StirringProtocol, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the field after every interval of one protocol, with the protocol and the objective over time.

    Parameters
    ----------
    problem : Problem
        The problem to simulate. An ensemble adds a leading ``member`` axis.
    theta : array_like, shape (intervals,) or (intervals, m)
        The protocol: angles in radians, or amplitudes.
    path : str or path-like
        The file to write: ``.npz``, or ``.nc`` for NetCDF, which needs the extra ``netcdf``.
    overwrite : bool, default False
        Whether to replace an existing file.

    Raises
    ------
    ValueError
        If the suffix is unknown, the file exists, or `theta` is not one protocol.
    """
    protocol = validate_single_protocol(problem, theta)
    path = prepare_output_path(path, EXPORT_SUFFIXES, overwrite)
    run = problem.simulate(protocol)
    with suppress_accuracy_warnings():
        arrays = get_coordinates(problem, run) | {"field": problem.compute_snapshots(protocol)}
    if path.suffix.lower() == ".npz":
        write_npz(path, arrays | {"format": np.array(EXPORT_FORMAT_VERSION)})
    else:
        _write_netcdf(path, problem, arrays)


def get_coordinates(problem: Problem, run: SimulationResult) -> dict[str, Array]:
    """Return the coordinates and time series that accompany a run's fields."""
    y, x = problem.grid.axes
    arrays = {"x": x, "y": y, "times": run.times, "amplitudes": run.amplitudes}
    arrays |= {"mix_variance": run.mix_variance, "objective": run.objective}
    return arrays if run.theta is None else arrays | {"theta": run.theta}


def validate_single_protocol(problem: Problem, theta: ArrayLike | StirringProtocol) -> StirringProtocol:
    """Return one protocol, from its angles (intervals,) or its amplitudes (intervals, m)."""
    validate_instance("problem", problem, Problem)
    if isinstance(theta, StirringProtocol):
        protocol = theta
    elif (values := validate_real_array("theta", theta)).ndim == 2:
        protocol = problem.validate_protocol(amplitudes=values)
    else:
        protocol = problem.validate_protocol(values)
    if protocol.amplitudes.ndim != 2:
        raise ValueError(f"theta must be one protocol, got a batch of shape {protocol.amplitudes.shape[:-2]}")
    return protocol


def prepare_output_path(path: PathLike, suffixes: Collection[str], overwrite: bool) -> Path:
    """Return a path that may be written, and create its directory."""
    path = Path(path)
    validate_choice(f"the suffix of {path}", path.suffix.lower(), suffixes)
    if path.exists() and not overwrite:
        raise ValueError(f"{path} exists; choose another name, or pass --overwrite (overwrite=True)")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_netcdf(path: Path, problem: Problem, arrays: dict[str, Array]) -> None:
    history_dimensions = ("member", "time") if problem.is_ensemble else ("time",)
    variables: dict[str, tuple[object, ...]] = {
        "field": ((*history_dimensions, "y", "x"), arrays["field"]),
        "mix_variance": (history_dimensions, arrays["mix_variance"]),
        "objective": (history_dimensions, arrays["objective"]),
        "amplitudes": (("interval", "flow"), arrays["amplitudes"]),
    }
    if "theta" in arrays:
        variables["theta"] = ("interval", arrays["theta"], {"units": "radian"})
    times = arrays["times"]
    coordinates = {"x": arrays["x"], "y": arrays["y"], "time": times, "start": ("interval", times[:-1])}
    attributes = {"format": EXPORT_FORMAT_VERSION, "peclet": problem.peclet, "diffusivity": problem.diffusivity}
    attributes[problem.constraint.name] = problem.constraint.level
    try:
        # netCDF4 cannot append to a file that it built in memory, so it gets a path.
        with replace_atomically(path) as temporary_path:
            xarray.Dataset(variables, coordinates, attributes).to_netcdf(temporary_path, engine="netcdf4")
    except ImportError:
        raise ValueError(f"{path} needs xarray and netCDF4; install the extra mixkern[netcdf], or write .npz") from None
    except RuntimeError as error:  # netCDF4 reports a full disk in this way
        raise OSError(f"could not write {path}: {error}") from error
