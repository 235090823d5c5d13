"""Stagnation points of a steady flow.

The search measures positions in cells of its starting grid, which makes every tolerance independent of the units and
of the aspect ratio of the domain.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.spatial
from numpy.typing import ArrayLike

from mixkern.flows.flow import Flow
from mixkern.kernels.tracers import ParticleBatch, VelocityField, build_velocity_field
from mixkern.lagrangian.integrator import convert_flow
from mixkern.support.parallel import raise_if_cancelled
from mixkern.support.typing import Array, ComplexArray, FloatArray, IntArray
from mixkern.support.validation import validate_instance

MAX_BANDWIDTH = 256

_CELLS_PER_WAVELENGTH = 8
_MIN_CELL_COUNT = 32
_MAX_ITERATION_COUNT = 40
_CALL_DURATION_NS = 1e6  # small batches keep the temporary arrays in the cache
_MIN_BATCH_SIZE = 256

# Distances in cells
_CANDIDATE_DISTANCE = 1.1  # speed over ‖∇u‖, below which a point starts an iteration; a cell's corner is at 0.71
_MAX_DISPLACEMENT = 4  # an iterate that moves further is abandoned, because another one starts closer
_STEP_TOLERANCE = 1e-10
_MERGE_DISTANCE = 3e-4

_SINGULAR_DETERMINANT = 1e-9  # relative to the local ‖∇u‖², below which Newton's step uses the pseudoinverse
_DEGENERATE_DETERMINANT = 1e-8  # relative to the largest ‖∇u‖²
_SPEED_TOLERANCE = 1e-10  # relative to the largest speed


class StagnationPoints(NamedTuple):
    """The points at which a velocity vanishes, sorted by y and then by x.

    Attributes
    ----------
    x, y : ndarray, shape (n,)
        Positions inside the domain or on its walls.
    kind : ndarray of str, shape (n,)
        "elliptic", "saddle" or "degenerate".
    """

    x: FloatArray
    y: FloatArray
    kind: Array


class _Linearization(NamedTuple):
    """The velocity u + iv and its derivatives at some points."""

    velocity: ComplexArray
    x_derivative: ComplexArray
    y_derivative: ComplexArray

    @property
    def determinant(self) -> FloatArray:
        return (self.x_derivative.conj() * self.y_derivative).imag

    @property
    def squared_norm(self) -> FloatArray:
        return np.abs(self.x_derivative) ** 2 + np.abs(self.y_derivative) ** 2


def stagnation_points(flow: Flow, amplitudes: ArrayLike) -> StagnationPoints:
    """Find the stagnation points of a steady flow, by Newton's method from a grid of starting points.

    Parameters
    ----------
    flow : Flow
        The m basis flows, with mode numbers up to 256.
    amplitudes : array_like, shape (m,)
        Coefficients of the basis flows.

    Returns
    -------
    StagnationPoints
        The positions and their kinds. A stagnation line, as in a shear, gives a row of "degenerate" points.
    """
    amplitudes = validate_instance("flow", flow, Flow).validate_amplitudes(amplitudes)
    if amplitudes.ndim != 1:
        raise ValueError(f"amplitudes must have the shape ({len(flow)},), with no batch axes, not {amplitudes.shape}")
    steady_flow = Flow(
        flow.length, flow.modes, amplitudes[None] @ flow.streamfunction, amplitudes[None] @ flow.mean, flow.boundary
    )
    if steady_flow.bandwidth.max() > MAX_BANDWIDTH:
        raise ValueError(
            f"flow has mode numbers up to {steady_flow.bandwidth.max()}, over the limit of {MAX_BANDWIDTH}; "
            "use flow.truncate_to_grid(grid) with a coarser grid"
        )
    cell_counts = np.maximum(_MIN_CELL_COUNT, _CELLS_PER_WAVELENGTH * steady_flow.bandwidth)  # on one period
    dy, dx = flow.period / cell_counts
    scaled_flow = convert_flow(steady_flow)._replace(
        length=(float(cell_counts[0]), float(cell_counts[1])),
        streamfunction=steady_flow.streamfunction / (dy * dx),
        mean=steady_flow.mean / (dx, dy),
    )
    field = build_velocity_field(scaled_flow)
    is_wall = np.array(flow.boundary) == "wall"

    row_count, column_count = np.where(is_wall, cell_counts // 2 + 1, cell_counts)
    starts = (np.arange(column_count) + 1j * np.arange(row_count)[:, None]).ravel()
    initial = _linearize(field, starts)
    speeds = np.abs(initial.velocity)
    squared_norms = initial.squared_norm
    points = _iterate_newton(field, starts[speeds**2 <= _CANDIDATE_DISTANCE**2 * squared_norms])
    points = points[np.abs(_linearize(field, points).velocity) <= _SPEED_TOLERANCE * speeds.max()]
    points = _merge_duplicates(points, cell_counts, is_wall)

    final = _linearize(build_velocity_field(scaled_flow, allow_spline=False), points)
    is_regular = np.abs(final.determinant) > _DEGENERATE_DETERMINANT * squared_norms.max()
    kind = np.where(is_regular, np.where(final.determinant > 0, "elliptic", "saddle"), "degenerate")
    if not field.is_exact:  # one step with the exact velocity removes the error of the spline
        points = points - np.where(is_regular, _compute_newton_step(final), 0)
    y, x = _wrap_into_domain(points, cell_counts, is_wall).T
    order = np.lexsort((x, y))
    return StagnationPoints(x[order] * dx, y[order] * dy, kind[order])


def _linearize(field: VelocityField, points: ComplexArray) -> _Linearization:
    batch_size = max(_MIN_BATCH_SIZE, math.ceil(_CALL_DURATION_NS / field.estimate_step_cost_ns()))
    values = np.empty((3, len(points)), complex)
    for start in range(0, len(points), batch_size):
        raise_if_cancelled()
        batch = slice(start, start + batch_size)
        values[:, batch] = ParticleBatch(points[batch]).evaluate_velocity_gradient(field, np.ones(1))
    return _Linearization(*values)


def _compute_newton_step(local: _Linearization) -> ComplexArray:
    """Return the pseudoinverse of ∇u times the velocity, limited to one cell."""
    determinant = local.determinant
    squared_norm = local.squared_norm
    is_invertible = np.abs(determinant) > _SINGULAR_DETERMINANT * squared_norm
    x_product = local.x_derivative.conj() * local.velocity
    y_product = local.y_derivative.conj() * local.velocity
    # Cramer's rule, or for a matrix J of rank one its pseudoinverse Jᵀ / ‖J‖²
    numerator = np.where(is_invertible, 1j * x_product.imag - y_product.imag, x_product.real + 1j * y_product.real)
    denominator = np.where(is_invertible, determinant, squared_norm)
    step: Array = numerator / np.where(denominator == 0, 1, denominator)
    step /= np.maximum(1, np.abs(step))
    return step


def _iterate_newton(field: VelocityField, starts: ComplexArray) -> ComplexArray:
    """Return the last iterates from `starts`, except for those that leave their neighborhood."""
    points = starts.copy()
    active_indices = np.arange(len(points))
    for _ in range(_MAX_ITERATION_COUNT):
        step = _compute_newton_step(_linearize(field, points[active_indices]))
        points[active_indices] -= step
        is_near = np.abs(points[active_indices] - starts[active_indices]) <= _MAX_DISPLACEMENT
        active_indices = active_indices[is_near & (np.abs(step) > _STEP_TOLERANCE)]
        if active_indices.size == 0:
            break
    return points[np.abs(points - starts) <= _MAX_DISPLACEMENT]


def _wrap_into_domain(points: ComplexArray, cell_counts: IntArray, is_wall: Array) -> FloatArray:
    """Return the coordinates (n, 2), ordered (y, x), of the periodic or mirror images inside the domain."""
    coordinates = np.round(np.stack([points.imag, points.real], axis=1), 11) % cell_counts
    return np.where(is_wall, np.minimum(coordinates, cell_counts - coordinates), coordinates)


def _merge_duplicates(points: ComplexArray, cell_counts: IntArray, is_wall: Array) -> ComplexArray:
    """Return one point of each cluster, inside the domain."""
    coordinates = _wrap_into_domain(points, cell_counts, is_wall)
    # Binning removes most duplicates quickly, and the tree those on the border of two bins.
    bins = np.rint(coordinates / _MERGE_DISTANCE).astype(np.int64)
    coordinates = coordinates[np.unique((bins[:, 0] << 32) + bins[:, 1], return_index=True)[1]]
    pairs = scipy.spatial.KDTree(coordinates, boxsize=cell_counts).query_pairs(_MERGE_DISTANCE, output_type="ndarray")
    y, x = np.delete(coordinates, pairs[:, 1], axis=0).T
    return x + 1j * y
