"""The positions of point sensors."""

import math
import numbers

import numpy as np
from numpy.typing import ArrayLike

from mixkern.domain.grid import Grid
from mixkern.support.typing import Array
from mixkern.support.validation import validate_integer, validate_real_array

type SensorsLike = int | ArrayLike

MAX_SENSOR_COUNT = 4096
# On a periodic axis, as a fraction of its length. The cell centers of a 2 × 2 lattice are stagnation points of the
# cellular flows at every angle, where a sensor would read a constant.
_MAX_LATTICE_OFFSET = 1 / 8


def arrange_sensor_lattice(grid: Grid, count: int) -> Array:
    """Return the positions (count, 2), as rows (x, y), of a square lattice of sensors. x varies fastest."""
    side_count = math.isqrt(validate_integer("sensors", count, 1, MAX_SENSOR_COUNT))
    if side_count**2 != count:
        raise ValueError(f"sensors must be a square number for a lattice, or a list of positions (x, y), got {count}")
    axes = []
    for length, boundary in zip(grid.length, grid.boundary, strict=True):
        offset = 0.5 / side_count
        if boundary == "periodic":
            offset = min(offset, _MAX_LATTICE_OFFSET)
        axes.append(length * (offset + np.arange(side_count) / side_count))
    y, x = np.meshgrid(*axes, indexing="ij")
    return np.column_stack([x.ravel(), y.ravel()])


def resolve_sensor_positions(sensors: SensorsLike | None, grid: Grid) -> Array:
    """Return validated positions (n, 2), as rows (x, y), from positions or from the size of a lattice."""
    if sensors is None:
        raise ValueError("observation='sensors' needs sensors: a list of positions (x, y), or a square number")
    if isinstance(sensors, numbers.Integral):
        return arrange_sensor_lattice(grid, int(validate_integer("sensors", sensors)))
    positions = validate_real_array("sensors", sensors).copy()
    if positions.ndim != 2 or positions.shape[1] != 2 or not 1 <= len(positions) <= MAX_SENSOR_COUNT:
        raise ValueError(
            f"sensors must have the shape (n, 2), with 1 to {MAX_SENSOR_COUNT} rows (x, y), got {positions.shape}"
        )
    extent = np.array(grid.length[::-1])
    is_outside = (np.abs(positions / extent - 0.5) > 0.5 + 1e-9).any(axis=1)
    if is_outside.any():
        raise ValueError(
            f"sensors must lie in the domain, 0 ≤ x ≤ {extent[0]:g} and 0 ≤ y ≤ {extent[1]:g}, "
            f"got (x, y) = {tuple(positions[is_outside][0].tolist())}"
        )
    return positions
