"""Scalar fields from users' files."""

import numpy as np

from mixkern.domain.grid import Grid
from mixkern.io.arrays import is_array_file, read_array
from mixkern.io.images import read_image, resize_image
from mixkern.support.files import wrap_read_errors
from mixkern.support.typing import Array, PathLike
from mixkern.support.validation import validate_instance
from mixkern.support.warnings import emit_accuracy_warning

MAX_RESAMPLING_LOSS = 0.01  # fraction of an array's variance
MAX_RESIZING_LOSS = 0.1  # fraction of an image's variance; bilinear resizing also smooths what the grid resolves


def load_field(path: PathLike, grid: Grid | None = None, *, variable: str | None = None) -> Array:
    """Read a scalar field, or an ensemble of them, from an array file or an image.

    Parameters
    ----------
    path : str or path-like
        An array ``c[..., iy, ix]`` in a NumPy, NetCDF, MATLAB or text file, or an image. In an image, black is 1,
        white or transparent is 0, and y points up. A run's ``fields.npz`` or an export gives its final field.
    grid : Grid, optional
        The grid to resample the field to. By default it keeps its own shape.
    variable : str, optional
        The array to read from a file that holds several. By default it is the one named ``initial``, or the only one.

    Returns
    -------
    ndarray, shape (ny, nx) or (e, ny, nx)
        The field. A stack of arrays or a multi-page TIFF gives an ensemble.

    Raises
    ------
    ValueError
        If the file cannot be read, has missing values, or is ambiguous in its variable or its order of axes.

    Warns
    -----
    AccuracyWarning
        If `grid` is too coarse to hold the field's variance.
    """
    return read_field(path, "initial", None if grid is None else validate_instance("grid", grid, Grid), variable)


def read_field(path: PathLike, quantity: str, grid: Grid | None, variable: str | None) -> Array:
    """Read the field for `quantity`, which is "initial", "source" or "target", as `load_field` does."""
    if is_array_file(path):
        field = read_array(path, quantity, variable=variable, grid_shape=None if grid is None else grid.shape)
        resampled = field if grid is None else grid.resample(field)
        max_loss = MAX_RESAMPLING_LOSS
    else:
        with wrap_read_errors(path, f"{quantity} file") as image_path:
            field = read_image(image_path)
        resampled = field if grid is None else resize_image(field, grid.shape)
        max_loss = MAX_RESIZING_LOSS
    if resampled.shape != field.shape and (loss := _compute_variance_loss(field, resampled)) > max_loss:
        emit_accuracy_warning(
            f"resampling {path} from {field.shape[-2:]} to grid={resampled.shape[-2:]} removes {loss:.1%} of its "
            "variance; increase grid, or smooth the field"
        )
    return resampled


def _compute_variance_loss(original: Array, resampled: Array) -> float:
    """Return the largest fraction of its variance that a member lost."""
    variance = np.atleast_1d(original.var(axis=(-2, -1), dtype=float))
    is_varying = np.atleast_1d(np.ptp(original.astype(float, copy=False), axis=(-2, -1)) > 0)
    retained = np.atleast_1d(resampled.var(axis=(-2, -1)))[is_varying] / variance[is_varying]
    return float(1 - retained.min(initial=1))
