"""Users' arrays on a grid, from NumPy, NetCDF, MATLAB and text files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
lazy import scipy.io
lazy import xarray

from mixkern.io.tables import read_matrix
from mixkern.support.files import read_npz, wrap_read_errors
from mixkern.support.typing import Array, PathLike
from mixkern.support.validation import X_DIMENSION_NAMES, Y_DIMENSION_NAMES, check_element_count, validate_real_array

MIN_AXIS_POINTS = 4  # as for a `Grid`
MAX_SPACING_ERROR = 0.01  # of a NetCDF coordinate, as a fraction of its spacing

# The variables that hold each quantity, by order of preference. A file's only array needs no such name.
_VARIABLE_NAMES = {
    "initial": ("initial", "field"),
    "psi": ("psi", "streamfunction"),
    "omega": ("omega", "vorticity"),
}
_FIELD_QUANTITIES = {"initial", "source", "target"}
_COORDINATE_NAMES = X_DIMENSION_NAMES | Y_DIMENSION_NAMES

type _Reader = Callable[[Path, str, str | None], Array]


def is_array_file(path: PathLike) -> bool:
    """Return whether the suffix of `path` is that of an array format."""
    return Path(path).suffix.lower() in _READERS


def read_array(
    path: PathLike, quantity: str, *, variable: str | None = None, grid_shape: tuple[int, int] | None = None
) -> Array:
    """Return the array (ny, nx) or (count, ny, nx) of a file.

    `quantity` is "initial", "source", "target", "psi", "omega", "u" or "v". Among several arrays it selects one by
    name, unless `variable` does. `grid_shape`, where the array is meant for a known grid, settles the order of axes.
    """
    with wrap_read_errors(path, f"{quantity} file") as path:
        if not is_array_file(path):
            raise ValueError(f"the suffix must be one of {', '.join(_READERS)}")
        if variable is not None and _READERS[path.suffix.lower()] in {_read_npy, _read_text}:
            raise ValueError(f"a {path.suffix} file holds one unnamed array, so it has no variable {variable!r}")
        array = _READERS[path.suffix.lower()](path, quantity, variable)
        validate_real_array(quantity, array)
        return np.array(_arrange_axes(array, grid_shape, is_matlab=path.suffix.lower() == ".mat"))


def _read_npy(path: Path, quantity: str, variable: str | None) -> Array:
    return np.lib.format.open_memmap(path, "r")  # never unpickles, and reads nothing before the size check


def _read_npz(path: Path, quantity: str, variable: str | None) -> Array:
    arrays = read_npz(path)
    name = _select_variable({key: array.shape for key, array in arrays.items()}, quantity, variable)
    is_export = name == "field" and "mix_variance" in arrays and arrays[name].ndim == arrays["mix_variance"].ndim + 2
    return arrays[name][..., -1, :, :] if is_export else arrays[name]


def _read_matlab(path: Path, quantity: str, variable: str | None) -> Array:
    try:
        shapes = {name: shape for name, shape, _ in scipy.io.whosmat(path)}
        name = _select_variable(shapes, quantity, variable)
        check_element_count(name, int(np.prod(shapes[name])))
        return np.asarray(scipy.io.loadmat(path, variable_names=[name])[name])
    except NotImplementedError:
        raise ValueError("MATLAB's v7.3 format is not supported; save the file with the option -v7") from None
    except (scipy.io.matlab.MatReadError, IndexError) as error:
        raise ValueError(f"it is not a MATLAB file: {error}") from None


def _read_text(path: Path, quantity: str, variable: str | None) -> Array:
    return read_matrix(path)


def _read_netcdf(path: Path, quantity: str, variable: str | None) -> Array:
    try:
        dataset = xarray.open_dataset(path, engine="netcdf4", decode_times=False, decode_timedelta=False)
    except ImportError:
        raise ValueError("NetCDF needs xarray and netCDF4; install the extra mixkern[netcdf]") from None
    with dataset:
        shapes = {str(name): data.shape for name, data in dataset.data_vars.items()}
        data = dataset[_select_variable(shapes, quantity, variable)].squeeze()
        if "time" in data.dims and quantity in _FIELD_QUANTITIES:
            if "mix_variance" not in dataset:
                raise ValueError(f"{data.name} has {data.sizes['time']} times; select one, and save it on its own")
            data = data.isel(time=-1)  # an export gives its final field
        check_element_count(str(data.name), data.size)
        for dimension in data.dims:
            if str(dimension).lower() in _COORDINATE_NAMES:
                _check_equal_spacing(data[dimension])
        return validate_real_array(quantity, data)  # orders the axes by their names and coordinates


def _check_equal_spacing(coordinate: Any) -> None:
    spacings = np.diff(np.asarray(coordinate, float))
    if np.ptp(spacings) > MAX_SPACING_ERROR * abs(spacings.mean()):
        raise ValueError(
            f"the coordinate {coordinate.name} must be equally spaced, but its spacing runs from "
            f"{spacings.min():g} to {spacings.max():g}; interpolate onto a uniform grid"
        )


def _select_variable(shapes: Mapping[str, tuple[int, ...]], quantity: str, variable: str | None) -> str:
    """Return the name of the array to read. An exact match takes precedence over one in another letter case."""
    for name in _VARIABLE_NAMES.get(quantity, (quantity,)) if variable is None else (variable,):
        matches = [name] if name in shapes else [key for key in shapes if key.lower() == name.lower()]
        if len(matches) == 1:
            return matches[0]
    candidates = [
        name
        for name, shape in shapes.items()
        if sum(size > 1 for size in shape) >= 2 and name.lower() not in _COORDINATE_NAMES
    ]
    if len(candidates) == 1 and variable is None:
        return candidates[0]
    raise ValueError(
        f"it holds {', '.join(shapes) or 'no arrays'}, but no array named {variable or quantity!r}; "
        "rename one, or select it with `variable`"
    )


def _arrange_axes(array: Array, grid_shape: tuple[int, int] | None, *, is_matlab: bool) -> Array:
    """Drop axes of length 1, put MATLAB's trailing stack axis first, and reject any other ambiguous order."""
    if array.ndim > 3 or 1 in array.shape[-2:]:
        array = array.squeeze()
    shape = array.shape
    if array.ndim == 3 and shape[1:] != grid_shape:
        is_short = shape[2] < MIN_AXIS_POINTS or (is_matlab and 2 * shape[2] < min(shape[:2]))
        if is_short or shape[:2] == grid_shape or shape[0] == shape[1] > shape[2]:
            if not is_matlab:
                raise ValueError(
                    f"the shape {shape} seems to have channels or members as its last axis; "
                    "select one channel, or move that axis to the front"
                )
            array = np.moveaxis(array, -1, 0)
    if array.ndim not in {2, 3}:
        raise ValueError(f"the array must have the shape (ny, nx) or (count, ny, nx), got {shape}")
    if array.shape[-2:] != grid_shape and array.shape[:-3:-1] == grid_shape:
        raise ValueError(f"the shape {shape} is the transpose of the grid's (ny, nx) = {grid_shape}; transpose it")
    return array


_READERS: dict[str, _Reader] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".mat": _read_matlab,
    **dict.fromkeys((".nc", ".nc4", ".cdf"), _read_netcdf),
    **dict.fromkeys((".txt", ".csv", ".tsv", ".dat"), _read_text),
}
