"""The grid, and the conventions that the whole package follows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixkern.domain import transforms
from mixkern.domain.boundaries import Boundary, BoundaryLike, extend_to_period, validate_boundary
from mixkern.domain.modes import MAX_DIRECT_BANDWIDTH, sum_modes_directly, synthesize_field
from mixkern.support.typing import Array, ComplexArray, FloatArray, IntArray
from mixkern.support.validation import (
    check_element_count,
    validate_integer,
    validate_pair,
    validate_positive_float,
    validate_real_array,
)

type FieldLike = ArrayLike | Sequence[ArrayLike] | Callable[[Array, Array], ArrayLike]
type Length = float | tuple[float, float]

MIN_AXIS_POINTS = 4
MAX_POINTS = 8192**2  # on one period


@dataclass(frozen=True, init=False, repr=False)
class Grid:
    """Equally spaced points on the rectangle from the origin to (lx, ly).

    Parameters
    ----------
    shape : int or (int, int)
        Number of points (ny, nx), at least 4 on each axis.
    length : float or (float, float), default 1.0
        Sides (ly, lx) of the domain, in any unit of length.
    boundary : {"periodic", "wall"} or a pair of them, default "periodic"
        Boundary condition of the axes (y, x). A periodic axis has points at ``j * length / n``. A wall axis has no-flux
        walls at 0 and `length`, and cell-centered points at ``(j + 0.5) * length / n``.

    Raises
    ------
    ValueError
        If the grid has over 8192 × 8192 points, with each wall axis counted twice.

    Notes
    -----
    - A field is a real array ``c[..., iy, ix]``. Leading axes are batch axes, and every pair is ordered (y, x).
    - Fourier coefficients are normalized so that c = Σ c_k exp(i k·x), with k = 2π m / `period` for integers m.
    - A solver retains the modes up to `cutoff` on each axis, of the scalar and of the velocity.
    """

    shape: tuple[int, int]
    length: tuple[float, float]
    boundary: tuple[Boundary, Boundary]

    def __init__(
        self, shape: int | tuple[int, int], *, length: Length = 1.0, boundary: BoundaryLike = "periodic"
    ) -> None:
        shape = validate_pair("grid shape", shape, lambda name, count: validate_integer(name, count, MIN_AXIS_POINTS))
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "length", validate_length(length))
        object.__setattr__(self, "boundary", validate_boundary(boundary))
        point_count = self.period_shape[0] * self.period_shape[1]
        if point_count > MAX_POINTS:
            raise ValueError(
                f"grid shape {shape[0]} × {shape[1]} needs {point_count * 8e-9:.3g} GB of memory for each field; "
                "use at most 8192 × 8192 points, with each wall axis counted twice"
            )

    def __repr__(self) -> str:
        boundary = f", boundary={self.boundary}" if self.has_walls else ""
        return f"Grid(shape={self.shape}, length={self.length}{boundary})"

    @property
    def size(self) -> int:
        """Number of points."""
        return self.shape[0] * self.shape[1]

    @property
    def has_walls(self) -> bool:
        """Whether either axis has walls."""
        return "wall" in self.boundary

    @property
    def spacing(self) -> tuple[float, float]:
        """Distance (dy, dx) between adjacent points."""
        return self.length[0] / self.shape[0], self.length[1] / self.shape[1]

    @property
    def axes(self) -> tuple[FloatArray, FloatArray]:
        """One-dimensional coordinates (y, x), of shapes (ny,) and (nx,)."""
        return self._compute_coordinates(0), self._compute_coordinates(1)

    @property
    def x(self) -> FloatArray:
        """The x coordinate of every point, as a read-only array (ny, nx)."""
        return np.broadcast_to(self._compute_coordinates(1), self.shape)

    @property
    def y(self) -> FloatArray:
        """The y coordinate of every point, as a read-only array (ny, nx)."""
        return np.broadcast_to(self._compute_coordinates(0)[:, None], self.shape)

    @property
    def period(self) -> tuple[float, float]:
        """Period (y, x) of the Fourier series, which is `length` doubled on a wall axis."""
        return extend_to_period(self.length, self.boundary)

    @property
    def period_shape(self) -> tuple[int, int]:
        """Number of points on one period, which is `shape` doubled on a wall axis."""
        return extend_to_period(self.shape, self.boundary)

    @property
    def cutoff(self) -> tuple[int, int]:
        """Largest mode numbers (my, mx) that a solver retains, (n − 1) // 3 for n points on the period."""
        row_count, column_count = self.period_shape
        return (row_count - 1) // 3, (column_count - 1) // 3

    def with_shape(self, shape: int | tuple[int, int]) -> Grid:
        """Return the grid of the same domain with `shape` points."""
        return Grid(shape, length=self.length, boundary=self.boundary)

    def scale_resolution(self, factor: float) -> Grid:
        """Return the grid of the same domain with `factor` times as many points on each axis."""
        factor = validate_positive_float("factor", factor)
        ny, nx = (max(MIN_AXIS_POINTS, round(count * factor)) for count in self.shape)
        return self.with_shape((ny, nx))

    def validate_field(self, value: FieldLike, name: str = "field") -> FloatArray:
        """Convert an array or a function to fields on this grid.

        Parameters
        ----------
        value : array_like, shape (..., ny, nx), or callable
            Values at the grid points, a function ``value(x, y)``, or a list of either.
        name : str, default "field"
            Parameter name for error messages.

        Returns
        -------
        ndarray of float64, shape (..., ny, nx)
            The fields, without a copy where possible.

        Raises
        ------
        ValueError
            If the shape differs from the grid's, or a value is masked or not finite.
        """
        if callable(value):
            value = validate_real_array(name, value(self.x, self.y))
            if value.ndim == 0:
                value = np.broadcast_to(value, self.shape)
        elif isinstance(value, list | tuple) and any(map(callable, value)):
            value = [self.validate_field(element, name) for element in value]
        field = _drop_channel_axis(validate_real_array(name, value))
        if field.shape[-2:] != self.shape:
            raise ValueError(
                f"{name} must have the grid's shape (..., ny, nx) = {self.shape}, not {field.shape}"
                + self._explain_shape(field.shape)
            )
        return field

    def resample(self, field: ArrayLike) -> FloatArray:
        """Interpolate fields spectrally from any grid of this domain to this grid.

        Parameters
        ----------
        field : array_like, shape (..., ny0, nx0)
            Fields on a grid with the same length and boundary.

        Returns
        -------
        ndarray, shape (..., ny, nx)
            Fields with the modes that are below the Nyquist limits of both grids.
        """
        field = validate_field_array("field", field)
        if field.shape[-2:] == self.shape:
            return field
        check_element_count("the resampled field", field[..., 0, 0].size * self.size)
        common_shape = tuple(map(min, field.shape[-2:], self.shape, strict=True))
        bandwidth = transforms.compute_max_bandwidth(common_shape, self.boundary)
        return self.synthesize_fields(transforms.compute_spectrum(field, bandwidth, self.boundary))

    def compute_spectrum(self, fields: FloatArray) -> ComplexArray:
        """Return the Fourier coefficients of `fields` (..., ny, nx) up to `cutoff` = (Ky, Kx).

        The result has the shape (..., 2 Ky + 1, Kx + 1), with rows my = −Ky, …, Ky and columns mx = 0, …, Kx.
        """
        return transforms.compute_spectrum(fields, self.cutoff, self.boundary)

    def synthesize_fields(self, spectrum: ComplexArray) -> FloatArray:
        """Return the fields (..., ny, nx) of a spectrum below the Nyquist limit: the inverse of `compute_spectrum`."""
        return transforms.synthesize_fields(spectrum, self.shape, self.boundary)

    def evaluate_modes(self, modes: IntArray, coefficients: Array) -> FloatArray:
        """Return Σ a_p exp(i k_p·x) + conjugate at the grid points, for `modes` (p, 2) and `coefficients` (..., p)."""
        y, x = (coordinates / period for coordinates, period in zip(self.axes, self.period, strict=True))
        if np.abs(modes).max(initial=0) <= MAX_DIRECT_BANDWIDTH:
            return sum_modes_directly(modes, coefficients, y, x)
        shifted = coefficients * np.exp(2j * np.pi * (modes @ np.array([y[0], x[0]])))
        on_period = synthesize_field(modes, shifted, self.period_shape)
        return np.ascontiguousarray(on_period[..., : self.shape[0], : self.shape[1]])

    def _compute_coordinates(self, axis: int) -> FloatArray:
        offset = 0.5 if self.boundary[axis] == "wall" else 0.0
        return (np.arange(self.shape[axis]) + offset) * self.length[axis] / self.shape[axis]

    def _explain_shape(self, shape: tuple[int, ...]) -> str:
        """Return a clause that names the probable cause of a wrong `shape`, if there is one."""
        ny, nx = self.shape
        if shape[-2:] == (nx, ny):
            return "; its axes are transposed, and must be ordered [iy, ix]"
        if shape[:2] in {(ny, nx), (nx, ny)}:
            return "; batch axes must come first"
        if shape[-2:] in {(ny + 1, nx + 1), (ny + 1, nx), (ny, nx + 1)}:
            return "; a periodic axis omits the repeated endpoint, and a wall axis has cell-centered points"
        return ""


def validate_length(length: Any) -> tuple[float, float]:
    """Return the sides (ly, lx) of a domain, from a pair or from one value for both."""
    return validate_pair("length", length, validate_positive_float)


def validate_points(x: ArrayLike, y: ArrayLike) -> ComplexArray:
    """Return the positions x + iy, broadcast to one shape."""
    x = validate_real_array("x", x)
    y = validate_real_array("y", y)
    try:
        shape = np.broadcast_shapes(x.shape, y.shape)
    except ValueError:
        raise ValueError(f"x and y must broadcast together, but have the shapes {x.shape} and {y.shape}") from None
    check_element_count("x and y", 2 * math.prod(shape))
    return np.asarray(x + 1j * y)


def validate_field_array(name: str, value: Any) -> FloatArray:
    """Return float64 fields (..., ny, nx) on a grid of any shape."""
    field = _drop_channel_axis(validate_real_array(name, value))
    if field.ndim < 2 or min(field.shape[-2:]) < MIN_AXIS_POINTS:
        raise ValueError(
            f"{name} must have the shape (..., ny, nx), with batch axes first and at least {MIN_AXIS_POINTS} points "
            f"on each axis, not {field.shape}"
        )
    return field


def _drop_channel_axis(field: FloatArray) -> FloatArray:
    """Convert (..., ny, nx, 1), the layout of a single-channel image, to (..., ny, nx)."""
    return field[..., 0] if field.ndim > 2 and field.shape[-1] == 1 else field
