"""B-spline approximation of a broadband stream function, whose cost per point is independent of its bandwidth.

The spline has degree 7 and eight nodes per shortest wavelength. Its coefficients are the Fourier coefficients divided
by the transform of the B-spline, so aliasing is the only error: 7⁻⁷ ≈ 1e-6 of the velocity of the highest mode, and
less for the others. The velocity is the curl of the spline, and so is exactly divergence-free.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.fft

from mixkern.domain.modes import synthesize_field
from mixkern.kernels.advection.interface import TruncatedFlow
from mixkern.kernels.jit import jit_inline
from mixkern.kernels.simd import lanes, load, splat, store, sum_lanes
from mixkern.support.parallel import raise_if_cancelled
from mixkern.support.typing import Array, FloatArray

STENCIL_SIZE = 8  # nodes on each axis; a multiple of the lane count
_DERIVATIVE_COUNT = 3  # orders 0, 1 and 2
_NODES_PER_WAVELENGTH = 8
_AXIS_WEIGHT_COUNT = _DERIVATIVE_COUNT * STENCIL_SIZE
WEIGHT_COUNT = 2 * _AXIS_WEIGHT_COUNT


class SplineTable(NamedTuple):
    """The splines of m stream functions."""

    coefficients: FloatArray  # (m, ny + 7, nx + 7), padded periodically so that a stencil never wraps
    polynomials: FloatArray  # (axis, derivative, power, node): stencil weights as polynomials of the offset in a cell
    period: tuple[float, float]


EMPTY_SPLINE_TABLE = SplineTable(np.zeros((0, 0, 0)), np.zeros((0, 0, 0, 0)), (1.0, 1.0))


def compute_spline_shape(flow: TruncatedFlow) -> tuple[int, int]:
    """Return the number of nodes on one period of each axis."""
    ny, nx = (scipy.fft.next_fast_len(_NODES_PER_WAVELENGTH * max(1, bandwidth)) for bandwidth in flow.cutoff)
    return ny, nx


def build_spline_table(flow: TruncatedFlow) -> SplineTable:
    """Return the splines of the stream functions of `flow`."""
    shape = compute_spline_shape(flow)
    spline_transform = np.prod(np.sinc(flow.modes / np.array(shape)) ** STENCIL_SIZE, axis=1)
    coefficients = np.empty((len(flow.mean), shape[0] + STENCIL_SIZE - 1, shape[1] + STENCIL_SIZE - 1))
    for index, streamfunction in enumerate(flow.streamfunction):
        raise_if_cancelled()
        nodes = synthesize_field(flow.modes, streamfunction / spline_transform, shape)
        coefficients[index] = np.pad(nodes, (STENCIL_SIZE // 2 - 1, STENCIL_SIZE // 2), mode="wrap")

    basis = _compute_basis_polynomials()
    polynomials = np.zeros((2, _DERIVATIVE_COUNT, STENCIL_SIZE, STENCIL_SIZE))
    for axis, order in np.ndindex(2, _DERIVATIVE_COUNT):
        derivative = np.polynomial.polynomial.polyder(basis, order, shape[axis] / flow.length[axis])
        polynomials[axis, order, : len(derivative)] = derivative
    return SplineTable(coefficients, polynomials, flow.length)


def _compute_basis_polynomials() -> FloatArray:
    """Return the coefficients (power, node) of the uniform B-spline, from its form as a sum of truncated powers."""
    degree = STENCIL_SIZE - 1
    basis = np.zeros((STENCIL_SIZE, STENCIL_SIZE))
    for power, node in np.ndindex(basis.shape):
        basis[power, node] = math.comb(degree, power) * sum(
            (-1) ** knot * math.comb(STENCIL_SIZE, knot) * (degree - node - knot) ** (degree - power)
            for knot in range(STENCIL_SIZE - node)
        )
    return basis / math.factorial(degree)


@jit_inline
def _compute_stencil_weights(table: SplineTable, axis: int, coordinate: float, weights: Array) -> int:
    """Write the weights (derivative, node) of one axis to `weights`, and return the index of the first node."""
    node_count = table.coefficients.shape[1 + axis] - (STENCIL_SIZE - 1)
    periods = coordinate / table.period[axis]
    position = (periods - np.floor(periods)) * node_count
    cell = max(0, min(int(position), node_count - 1))
    offset = position - cell
    for order in range(_DERIVATIVE_COUNT):
        first_row = (axis * _DERIVATIVE_COUNT + order) * STENCIL_SIZE
        for node in range(0, STENCIL_SIZE, lanes(weights)):
            value = splat(weights, 0.0)
            for power in range(STENCIL_SIZE - 1, -1, -1):
                value = offset * value + load(table.polynomials, (first_row + power) * STENCIL_SIZE + node)
            store(weights, first_row + node, value)
    return cell


@jit_inline
def evaluate_spline_velocity(
    table: SplineTable, amplitudes: Array, x: float, y: float, weights: Array
) -> tuple[float, float, float, float, float]:
    """Return u, v, ∂u/∂x, ∂u/∂y and ∂v/∂x at one point. `weights` is scratch of `WEIGHT_COUNT` entries."""
    first_row = _compute_stencil_weights(table, 0, y, weights)
    first_column = _compute_stencil_weights(table, 1, x, weights)
    _, row_count, row_size = table.coefficients.shape
    u = v = du_dx = du_dy = dv_dx = splat(weights, 0.0)
    for node in range(0, STENCIL_SIZE, lanes(weights)):
        psi = psi_y = psi_yy = splat(weights, 0.0)  # at the point's y, for a vector of nodes along x
        for flow_index in range(len(amplitudes)):
            if amplitudes[flow_index] == 0:  # most snapshots of a recorded velocity are inactive at any one time
                continue
            start = (flow_index * row_count + first_row) * row_size + first_column + node
            for row in range(STENCIL_SIZE):
                values = amplitudes[flow_index] * load(table.coefficients, start + row * row_size)
                psi = psi + weights[row] * values
                psi_y = psi_y + weights[STENCIL_SIZE + row] * values
                psi_yy = psi_yy + weights[2 * STENCIL_SIZE + row] * values
        value_weights = load(weights, _AXIS_WEIGHT_COUNT + node)
        slope_weights = load(weights, _AXIS_WEIGHT_COUNT + STENCIL_SIZE + node)
        curvature_weights = load(weights, _AXIS_WEIGHT_COUNT + 2 * STENCIL_SIZE + node)
        u = u + psi_y * value_weights
        v = v - psi * slope_weights
        du_dx = du_dx + psi_y * slope_weights
        du_dy = du_dy + psi_yy * value_weights
        dv_dx = dv_dx - psi * curvature_weights
    return sum_lanes(u), sum_lanes(v), sum_lanes(du_dx), sum_lanes(du_dy), sum_lanes(dv_dx)
