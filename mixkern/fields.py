"""Built-in scalar fields, for use as an initial field, a source or a target.

Positions and sizes are fractions of the sides of the domain.
"""

import numpy as np

from mixkern.domain.grid import Grid
from mixkern.domain.modes import list_half_plane_modes, project_on_parity
from mixkern.support.typing import ComplexArray, FloatArray, IntArray
from mixkern.support.validation import (
    check_element_count,
    create_generator,
    validate_float,
    validate_instance,
    validate_integer,
    validate_pair,
    validate_positive_float,
)

__all__ = ["blob", "random", "sine", "stripe"]

_PERIODIC_IMAGE_OFFSETS = np.arange(-2, 3)


def sine(grid: Grid, mode: tuple[int, int] = (1, 0)) -> FloatArray:
    """Create the field sin 2π(my y / ly + mx x / lx).

    Parameters
    ----------
    grid : Grid
        Points at which to evaluate the field.
    mode : (int, int), default (1, 0)
        Wavelengths (my, mx) per side. The default is the benchmark's sin 2πy.

    Returns
    -------
    ndarray, shape (ny, nx)
        The field.

    Raises
    ------
    ValueError
        If `mode` is not below the Nyquist limit of `grid`.
    """
    y, x = _get_normalized_coordinates(grid)
    my, mx = validate_pair("mode", mode, lambda name, number: validate_integer(name, number, -np.inf))
    if 2 * abs(my) >= grid.shape[0] or 2 * abs(mx) >= grid.shape[1]:
        raise ValueError(
            f"mode {(my, mx)} is not below the Nyquist limit of a grid of shape {grid.shape}, and would be aliased; "
            f"use a grid of more than {(3 * abs(my), 3 * abs(mx))} points"
        )
    return np.sin(2 * np.pi * (my * y + mx * x))


def stripe(grid: Grid, *, width: float = 0.5, edge: float = 0.02) -> FloatArray:
    """Create a horizontal stripe of value 1 on a background of 0, centered on y = ly / 2.

    Parameters
    ----------
    grid : Grid
        Points at which to evaluate the field.
    width : float, default 0.5
        Width as a fraction of ly, below 1.
    edge : float, default 0.02
        Thickness of the tanh edges as a fraction of ly.

    Returns
    -------
    ndarray, shape (ny, nx)
        The field.
    """
    if validate_positive_float("width", width) >= 1:
        raise ValueError(f"width is a fraction of the height of the domain, and must be less than 1, not {width}")
    edge = validate_positive_float("edge", edge)
    y, _ = _get_normalized_coordinates(grid)
    # The stripe is symmetric, so its periodic images are also its mirror images in walls.
    offsets = y - 0.5 + _PERIODIC_IMAGE_OFFSETS
    profiles = np.tanh((offsets + width / 2) / edge) - np.tanh((offsets - width / 2) / edge)
    return np.repeat(profiles.sum(axis=1, keepdims=True) / 2, grid.shape[1], axis=1)


def blob(grid: Grid, *, x: float = 0.5, y: float = 0.5, radius: float = 0.1) -> FloatArray:
    """Create a Gaussian of height 1, exp(−r² / (2 radius²)), made periodic along each periodic axis.

    Parameters
    ----------
    grid : Grid
        Points at which to evaluate the field.
    x, y : float, default 0.5
        Center as fractions of lx and ly.
    radius : float, default 0.1
        Standard deviation as a fraction of each side.

    Returns
    -------
    ndarray, shape (ny, nx)
        The field.
    """
    squared_distances = []
    coordinates = _get_normalized_coordinates(grid)
    for name, center, coordinate, boundary in zip("yx", (y, x), coordinates, grid.boundary, strict=True):
        offset = coordinate - validate_float(name, center)
        if boundary == "wall" and not 0 <= center <= 1:
            raise ValueError(f"{name} is a fraction of the distance between the walls, from 0 to 1, not {center}")
        squared_distances.append(offset**2 if boundary == "wall" else np.sin(np.pi * offset) ** 2 / np.pi**2)
    return np.exp(-sum(squared_distances) / (2 * validate_positive_float("radius", radius) ** 2))


def random(
    grid: Grid, *, radius: float = 2**0.5, seed: int | np.random.Generator = 0, count: int | None = None
) -> FloatArray:
    """Create a field with Gaussian Fourier coefficients, zero mean, and the variance ½ of a sine.

    Parameters
    ----------
    grid : Grid
        Points at which to evaluate the field. A seed gives the same field on every grid with the same boundary.
    radius : float, default sqrt(2)
        The modes have ``0 < |m| ≤ radius`` wavelengths per side. A wall axis has cosines of half-integer m too.
    seed : int or numpy.random.Generator, default 0
        Source of the random numbers.
    count : int, optional
        Size of an ensemble of independent fields.

    Returns
    -------
    ndarray, shape (ny, nx) or (count, ny, nx)
        The field, or the ensemble.

    Raises
    ------
    ValueError
        If `radius` is below 1 or not below the Nyquist limit of `grid`.
    """
    validate_instance("grid", grid, Grid)
    if count is not None:
        check_element_count("count", 2 * validate_integer("count", count) * grid.size)
    return grid.evaluate_modes(*draw_random_modes(grid, radius, create_generator(seed), count))


def draw_random_modes(
    grid: Grid, radius: float, rng: np.random.Generator, count: int | None = None
) -> tuple[IntArray, ComplexArray]:
    """Return the modes (p, 2) and the coefficients (p,) or (count, p) of `random`, for `Grid.evaluate_modes`."""
    max_radius = (min(grid.shape) - 1) // 2
    if not 1 <= validate_positive_float("radius", radius) <= max_radius:
        raise ValueError(f"radius must be from 1 to {max_radius} on a grid of shape {grid.shape}, not {radius}")
    modes = list_half_plane_modes(radius, grid.boundary)
    batch_shape = () if count is None else (count,)
    coefficients = rng.normal(size=(*batch_shape, 2 * len(modes))).view(complex)
    coefficients = project_on_parity(modes, coefficients, grid.boundary, "even")
    return modes, coefficients / (2 * np.linalg.norm(coefficients, axis=-1, keepdims=True))


def _get_normalized_coordinates(grid: Grid) -> tuple[FloatArray, FloatArray]:
    """Return y / ly as (ny, 1) and x / lx as (nx,)."""
    y, x = validate_instance("grid", grid, Grid).axes
    return y[:, None] / grid.length[0], x / grid.length[1]
