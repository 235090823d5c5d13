"""Tracers, material lines, Lyapunov exponents, and the scalar field without diffusion."""

from typing import NamedTuple

import numpy as np
import scipy.ndimage
from numpy.typing import ArrayLike

from mixkern.domain.boundaries import AXIS_NAMES
from mixkern.domain.grid import FieldLike, Grid, validate_points
from mixkern.flows.flow import Flow
from mixkern.kernels.tracers import ParticleBatch
from mixkern.lagrangian.integrator import TracerIntegrator
from mixkern.solver.time_step import Amplitudes
from mixkern.support.typing import ComplexArray, FloatArray
from mixkern.support.validation import check_element_count, validate_instance, validate_positive_float

MAX_LINE_POINTS = 2 * 10**6
DEFAULT_SPACING_FRACTION = 0.01  # of the longer side of the domain

_WALL_TOLERANCE = 1e-6  # fraction of the side by which rounding may put a starting point beyond a wall
_INTERPOLATION_DEGREE = 5


class Points(NamedTuple):
    """Positions of tracers.

    Attributes
    ----------
    x, y : ndarray
        Coordinates, of equal shapes.
    """

    x: FloatArray
    y: FloatArray


def trace(
    flow: Flow, x: ArrayLike, y: ArrayLike, amplitudes: Amplitudes, times: ArrayLike, *, workers: int = 1
) -> Points:
    """Integrate the paths of passive tracers.

    Parameters
    ----------
    flow : Flow
        The m basis flows.
    x, y : array_like
        Positions at ``times[0]``, which broadcast to one shape (...).
    amplitudes : array_like, shape (m,) or (len(times) - 1, m), or callable
        Steady amplitudes, one row for each pair of consecutive `times`, or a function of time that returns (m,).
    times : array_like, shape (time,)
        Increasing times, or decreasing ones to integrate backward.
    workers : int, default 1
        Number of threads. It does not affect the result.

    Returns
    -------
    Points
        `x` and `y` of shape (time, ...), not wrapped along a periodic axis.

    Raises
    ------
    ValueError
        If a position lies outside the walls, or `times` is not strictly monotonic.
    """
    integrator = TracerIntegrator(flow, amplitudes, times, workers)
    start = _validate_positions(x, y, flow)
    check_element_count("the paths", 2 * start.size * len(integrator.times))
    paths = np.empty((len(integrator.times), start.size), complex)
    paths[0] = start.ravel()

    def trace_batch(particles: ParticleBatch, indices: slice) -> None:
        for time_index, interval in enumerate(integrator.intervals, start=1):
            integrator.advance(particles, [interval])
            paths[time_index, indices] = particles.get_positions()

    integrator.map_batches(trace_batch, paths[0], integrator.intervals)
    return _convert_to_points(paths.reshape(len(paths), *start.shape), flow)


def material_line(
    flow: Flow,
    x: ArrayLike,
    y: ArrayLike,
    amplitudes: Amplitudes,
    times: ArrayLike,
    *,
    spacing: float | None = None,
    workers: int = 1,
) -> list[Points]:
    """Advect a polyline, and refine it as it stretches.

    Each new point is inserted on the initial line and traced from there, so refinement adds no interpolation error.

    Parameters
    ----------
    flow : Flow
        The m basis flows.
    x, y : array_like, shape (n,)
        Two or more vertices of the line at ``times[0]``.
    amplitudes, times
        As in `trace`.
    spacing : float, optional
        Maximum length of a segment, in the unit of ``flow.length``. The default is 1 % of the longer side.
    workers : int, default 1
        Number of threads. It does not affect the result.

    Returns
    -------
    list of Points
        The vertices at each time.

    Raises
    ------
    ValueError
        If the line needs over 2 million points, or more than double precision.
    """
    integrator = TracerIntegrator(flow, amplitudes, times, workers)
    origins = _validate_positions(x, y, flow)
    if origins.ndim != 1 or len(origins) < 2:
        raise ValueError(f"x and y must have the shape (n,), for two or more points on the line, not {origins.shape}")
    if spacing is None:
        spacing = DEFAULT_SPACING_FRACTION * max(flow.length)
    spacing = validate_positive_float("spacing", spacing)
    positions = origins
    lines = []
    for time_index, time in enumerate(integrator.times):
        elapsed_intervals = integrator.intervals[:time_index]
        positions = integrator.compute_final_positions(positions, elapsed_intervals[-1:])
        while (long_segments := np.flatnonzero(np.abs(np.diff(positions)) > spacing)).size:
            midpoints = (origins[long_segments] + origins[long_segments + 1]) / 2
            is_precision_exhausted = (midpoints == origins[long_segments]) | (midpoints == origins[long_segments + 1])
            if len(origins) + len(midpoints) > MAX_LINE_POINTS or is_precision_exhausted.any():
                raise ValueError(
                    f"at t = {time:g} the line needs over {MAX_LINE_POINTS} points, or more than double precision, "
                    f"for spacing={spacing:g}; use a larger spacing or a shorter time"
                )
            new_positions = integrator.compute_final_positions(midpoints, elapsed_intervals)
            positions = np.insert(positions, long_segments + 1, new_positions)
            origins = np.insert(origins, long_segments + 1, midpoints)
        lines.append(_convert_to_points(positions, flow))
    return lines


def ftle(
    flow: Flow, x: ArrayLike, y: ArrayLike, amplitudes: Amplitudes, times: ArrayLike, *, workers: int = 1
) -> FloatArray:
    """Compute finite-time Lyapunov exponents, from the deformation gradient along each path.

    Parameters
    ----------
    flow, x, y, amplitudes, times
        As in `trace`. Decreasing times give the backward exponents, whose ridges are the attracting structures.
    workers : int, default 1
        Number of threads. It does not affect the result.

    Returns
    -------
    ndarray, shape (...)
        The logarithm of the largest stretch of each tracer, divided by ``abs(times[-1] - times[0])``.
    """
    integrator = TracerIntegrator(flow, amplitudes, times, workers)
    start = _validate_positions(x, y, flow)
    log_stretch = np.empty(start.size)

    def stretch_batch(particles: ParticleBatch, indices: slice) -> None:
        integrator.advance(particles, integrator.intervals)
        log_stretch[indices] = particles.compute_log_stretch()

    integrator.map_batches(stretch_batch, start.ravel(), integrator.intervals)
    return (log_stretch / abs(integrator.times[-1] - integrator.times[0])).reshape(start.shape)


def back_trace(
    flow: Flow, c0: FieldLike, grid: Grid, amplitudes: Amplitudes, times: ArrayLike, *, workers: int = 1
) -> FloatArray:
    """Compute the field at ``times[-1]`` without diffusion, by tracing each grid point back to ``times[0]``.

    No spectrum is truncated, so this is an independent check of the spectral solver.

    Parameters
    ----------
    flow : Flow
        The m basis flows.
    c0 : array_like, shape (ny, nx), or callable
        The field at ``times[0]``. A function ``c0(x, y)`` is evaluated exactly, and an array by quintic splines.
    grid : Grid
        Points of `c0` and of the result.
    amplitudes, times
        As in `trace`.
    workers : int, default 1
        Number of threads. It does not affect the result.

    Returns
    -------
    ndarray, shape (ny, nx)
        The final field.
    """
    flow = validate_instance("flow", flow, Flow).adapt_to_grid(grid)
    integrator = TracerIntegrator(flow, amplitudes, times, workers)
    initial = grid.validate_field(c0, "c0")
    if initial.ndim != 2:
        raise ValueError(f"c0 must be one field of shape (ny, nx), not {initial.shape}")
    reversed_intervals = [interval.reverse() for interval in reversed(integrator.intervals)]
    origins = integrator.compute_final_positions((grid.x + 1j * grid.y).ravel(), reversed_intervals)
    x, y = _convert_to_points(origins.reshape(grid.shape), flow)
    y = y % grid.period[0]
    x = x % grid.period[1]
    if callable(c0):
        return grid.validate_field(lambda *_: c0(x, y), "c0")
    extended = np.pad(initial, [(0, extra) for extra in np.subtract(grid.period_shape, grid.shape)], mode="symmetric")
    indices = [(y - grid.axes[0][0]) / grid.spacing[0], (x - grid.axes[1][0]) / grid.spacing[1]]
    return scipy.ndimage.map_coordinates(extended, indices, order=_INTERPOLATION_DEGREE, mode="grid-wrap")


def _validate_positions(x: ArrayLike, y: ArrayLike, flow: Flow) -> ComplexArray:
    """Return x + iy of points that lie between the walls."""
    positions = validate_points(x, y)
    for axis, coordinates in enumerate((positions.imag, positions.real)):
        if flow.boundary[axis] != "wall":
            continue
        length = flow.length[axis]
        outside = coordinates[np.abs(coordinates / length - 0.5) > 0.5 + _WALL_TOLERANCE]
        if outside.size > 0:
            raise ValueError(f"{AXIS_NAMES[axis]} must lie between the walls at 0 and {length:g}, not {outside[0]:g}")
    return positions


def _convert_to_points(positions: ComplexArray, flow: Flow) -> Points:
    """Split x + iy, and clip any point that rounding error has moved beyond a wall."""
    coordinates = [positions.imag.copy(), positions.real.copy()]
    for axis, values in enumerate(coordinates):
        if flow.boundary[axis] == "wall":
            np.clip(values, 0, flow.length[axis], out=values)
    return Points(x=coordinates[1], y=coordinates[0])
