"""RK4 for fluid particles and their deformation gradients: dx/dt = u(x, t) and dF/dt = ∇u F.

The velocity is the exact sum of its modes, or a spline if it has many. Each lane of a SIMD vector follows one particle,
and a `Pair` of vectors is a plane vector (x, y) or a complex number. Particles are stored as (block, row, lane), where
the rows are four pairs: the position, the two columns of F, and the logarithm of the factor by which F has been
divided to prevent overflow. Callers exchange positions as complex numbers x + iy.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mixkern.kernels.advection.interface import TruncatedFlow
from mixkern.kernels.jit import jit_entry_point, jit_inline, jit_internal
from mixkern.kernels.simd import allocate_aligned, get_lane_count, lanes, load, splat, store
from mixkern.kernels.splines import (
    EMPTY_SPLINE_TABLE,
    WEIGHT_COUNT,
    SplineTable,
    build_spline_table,
    compute_spline_shape,
    evaluate_spline_velocity,
)
from mixkern.support.typing import Array, ComplexArray, FloatArray

type Pair = tuple[Any, Any]

_PAIRS_PER_BLOCK = 4
_ROWS_PER_BLOCK = 2 * _PAIRS_PER_BLOCK
_DEFORMATION_ROWS = (2, 3, 4, 5)
_LOG_SCALE_ROW = 6
_MAX_DEFORMATION = 1e50
_RESCALE_INTERVAL = 128  # steps

_ROUNDING_OFFSET = 1.5 * 2**52  # adding and subtracting it rounds to an integer
_TAYLOR_DEGREE = 12
_STAGE_OFFSETS = (0.0, 0.5, 0.5, 1.0)
_STAGE_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)

# Costs at one point, in units of one mode of the exact sum. The spline is used where it is several times faster.
_MODE_COST_NS = 1.0
_PHASE_COST = 20
_SPLINE_COST = 60
_SPLINE_COST_PER_FLOW = 10
_MAX_EXACT_MODE_COUNT = 256
_MAX_SPLINE_NODE_COUNT = 2**27  # 1 GB


class VelocityField(NamedTuple):
    """Basis flows in the form that the kernels evaluate. If `spline` is not empty, `flow` has only the mean."""

    flow: TruncatedFlow
    wavenumbers: FloatArray  # (p, 2)
    spline: SplineTable

    @property
    def is_exact(self) -> bool:
        """Whether the velocity is the sum of its modes."""
        return self.spline.coefficients.size == 0

    def estimate_step_cost_ns(self) -> float:
        """Return the approximate time of one RK4 step of one particle."""
        spline_cost = 0 if self.is_exact else _SPLINE_COST
        return 4 * _MODE_COST_NS * (_PHASE_COST + sum(self.flow.cutoff) + len(self.wavenumbers) + spline_cost)


def build_velocity_field(flow: TruncatedFlow, *, allow_spline: bool = True) -> VelocityField:
    """Prepare `flow`, whose `cutoff` is its bandwidth. The method depends on the flow alone, not on the particles."""
    flow_count, mode_count = flow.streamfunction.shape
    spline = EMPTY_SPLINE_TABLE
    if (
        allow_spline
        and mode_count > _MAX_EXACT_MODE_COUNT + _SPLINE_COST_PER_FLOW * flow_count
        and flow_count * math.prod(compute_spline_shape(flow)) <= _MAX_SPLINE_NODE_COUNT
    ):
        spline = build_spline_table(flow)
        flow = TruncatedFlow((0, 0), flow.length, flow.modes[:0], flow.streamfunction[:, :0], flow.mean)
    # Writable, contiguous copies keep numba to one specialization.
    flow = TruncatedFlow(flow.cutoff, flow.length, flow.modes.copy(), flow.streamfunction.copy(), flow.mean.copy())
    return VelocityField(flow, 2 * np.pi * flow.modes / np.array(flow.length), spline)


class ParticleBatch:
    """Particles that start at `positions` (n,) with the identity as their deformation gradient."""

    def __init__(self, positions: ComplexArray) -> None:
        lane_count = get_lane_count(np.float64)
        block_count = math.ceil(len(positions) / lane_count)
        padded = np.zeros((block_count, lane_count), complex)
        padded.ravel()[: len(positions)] = positions
        self._count = len(positions)
        self._blocks = allocate_aligned(_ROWS_PER_BLOCK * padded.size, np.float64)
        self._blocks = self._blocks.reshape(block_count, _ROWS_PER_BLOCK, lane_count)
        self._blocks[:, 0] = padded.real
        self._blocks[:, 1] = padded.imag
        self._blocks[:, _DEFORMATION_ROWS[0]] = self._blocks[:, _DEFORMATION_ROWS[-1]] = 1

    def advance(self, field: VelocityField, amplitudes: FloatArray, dt: float, step_count: int) -> None:
        """Take steps of `dt`, of either sign, with `amplitudes` (1, m) if steady and (2 step_count + 1, m) if not."""
        _advect_particles(field, amplitudes, dt, step_count, self._blocks)

    def get_positions(self) -> ComplexArray:
        """Return x + iy of each particle."""
        return self._get_pair(self._blocks, 0)

    def compute_log_stretch(self) -> FloatArray:
        """Return the logarithm of the larger singular value of each deformation gradient."""
        first_column = self._get_pair(self._blocks, 1)
        second_column = self._get_pair(self._blocks, 2)
        stretch = (np.abs(first_column - 1j * second_column) + np.abs(first_column + 1j * second_column)) / 2
        return np.log(stretch) + self._get_pair(self._blocks, 3).real

    def evaluate_velocity_gradient(self, field: VelocityField, amplitudes: FloatArray) -> ComplexArray:
        """Return u + iv and its derivatives along x and y as (3, n), for `amplitudes` (m,)."""
        result = np.empty_like(self._blocks)
        _evaluate_velocity_gradient(field, np.array([amplitudes]), self._blocks, result)
        return np.array([self._get_pair(result, index) for index in range(3)])

    def _get_pair(self, blocks: Array, index: int) -> ComplexArray:
        return (blocks[:, 2 * index] + 1j * blocks[:, 2 * index + 1]).ravel()[: self._count]


class _Workspace(NamedTuple):
    """Buffers of one kernel call."""

    coefficients: ComplexArray  # (3, p + 1): 2ψ_p and then the mean u + iv, at the start, middle and end of a step
    phase_factors: Array  # pairs exp(i k y) and then exp(i k x), for mode numbers from −K to K
    spline_weights: Array
    lane_values: Array  # (5, lane): vectors that the spline reads and writes one lane at a time


@jit_inline
def _multiply_complex(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@jit_inline
def _axpy(offset: Pair, factor: Any, vector: Pair) -> Pair:
    return offset[0] + factor * vector[0], offset[1] + factor * vector[1]


@jit_inline
def _multiply_matrix(first_column: Pair, second_column: Pair, vector: Pair) -> Pair:
    return _axpy((vector[0] * first_column[0], vector[0] * first_column[1]), vector[1], second_column)


@jit_inline
def _load_pair(values: Array, index: int) -> Pair:
    return load(values, 2 * index * lanes(values)), load(values, (2 * index + 1) * lanes(values))


@jit_inline
def _store_pair(values: Array, index: int, pair: Pair) -> None:
    store(values, 2 * index * lanes(values), pair[0])
    store(values, (2 * index + 1) * lanes(values), pair[1])


@jit_inline
def _compute_phase_factors(periods: Any, bandwidth: int, out: Array, origin: int) -> None:
    """Write exp(2πi m periods) to the pair `origin + m`, by squaring the Taylor series of an eighth of the angle."""
    angle = (periods - ((periods + _ROUNDING_OFFSET) - _ROUNDING_OFFSET)) * (math.pi / 4)
    cosine = sinc = splat(out, 1.0)
    for n in range(_TAYLOR_DEGREE, 0, -2):
        cosine = 1.0 - angle * angle * (1 / (n * n - n)) * cosine
        sinc = 1.0 - angle * angle * (1 / (n * n + n)) * sinc
    fundamental = cosine, sinc * angle
    for _ in range(3):
        fundamental = _multiply_complex(fundamental, fundamental)
    harmonic = splat(out, 1.0), splat(out, 0.0)
    for mode_number in range(bandwidth + 1):
        _store_pair(out, origin - mode_number, (harmonic[0], -1.0 * harmonic[1]))
        _store_pair(out, origin + mode_number, harmonic)
        harmonic = _multiply_complex(harmonic, fundamental)


@jit_inline
def _sum_modes(field: VelocityField, coefficients: Array, position: Pair, phase_factors: Array) -> tuple[Any, ...]:
    """Return u, v, ∂u/∂x, ∂u/∂y and ∂v/∂x without the mean."""
    flow = field.flow
    y_origin = flow.cutoff[0]
    x_origin = 2 * flow.cutoff[0] + 1 + flow.cutoff[1]
    _compute_phase_factors(position[1] * (1 / flow.length[0]), flow.cutoff[0], phase_factors, y_origin)
    _compute_phase_factors(position[0] * (1 / flow.length[1]), flow.cutoff[1], phase_factors, x_origin)
    u = v = du_dx = du_dy = dv_dx = splat(phase_factors, 0.0)
    for index in range(len(flow.modes)):
        ky = field.wavenumbers[index, 0]
        kx = field.wavenumbers[index, 1]
        y_phase = _load_pair(phase_factors, y_origin + flow.modes[index, 0])
        x_phase = _load_pair(phase_factors, x_origin + flow.modes[index, 1])
        coefficient = coefficients[index].real, coefficients[index].imag
        real, imaginary = _multiply_complex(_multiply_complex(y_phase, x_phase), coefficient)
        u = u - ky * imaginary
        v = v + kx * imaginary
        du_dx = du_dx - kx * ky * real
        du_dy = du_dy - ky * ky * real
        dv_dx = dv_dx + kx * kx * real
    return u, v, du_dx, du_dy, dv_dx


@jit_inline
def _evaluate_spline(spline: SplineTable, amplitudes: Array, position: Pair, work: _Workspace) -> tuple[Any, ...]:
    """Return the same as `_sum_modes`."""
    values = work.lane_values
    _store_pair(values, 0, position)
    for lane in range(lanes(values)):
        results = evaluate_spline_velocity(spline, amplitudes, values[0, lane], values[1, lane], work.spline_weights)
        for row in range(len(results)):
            values[row, lane] = results[row]
    u, v = _load_pair(values, 0)
    du_dx, du_dy = _load_pair(values, 1)
    return u, v, du_dx, du_dy, load(values, 4 * lanes(values))


@jit_inline
def _evaluate_velocity(
    field: VelocityField, amplitudes: Array, coefficients: Array, position: Pair, work: _Workspace
) -> tuple[Pair, Pair, Pair]:
    """Return the velocity, and its derivatives along x and y."""
    if len(field.spline.coefficients) == 0:
        u, v, du_dx, du_dy, dv_dx = _sum_modes(field, coefficients, position, work.phase_factors)
    else:
        u, v, du_dx, du_dy, dv_dx = _evaluate_spline(field.spline, amplitudes, position, work)
    mean = coefficients[len(coefficients) - 1]
    return (u + mean.real, v + mean.imag), (du_dx, dv_dx), (du_dy, -1.0 * du_dx)


@jit_inline
def _combine_basis_flows(flow: TruncatedFlow, amplitudes: Array, coefficients: Array) -> None:
    """Write one row of `_Workspace.coefficients`."""
    mode_count = len(flow.modes)
    for index in range(mode_count + 1):
        coefficients[index] = 0
    for flow_index in range(len(amplitudes)):
        amplitude = amplitudes[flow_index]
        coefficients[mode_count] += amplitude * complex(flow.mean[flow_index, 0], flow.mean[flow_index, 1])
        for index in range(mode_count):
            coefficients[index] += 2 * amplitude * flow.streamfunction[flow_index, index]


@jit_inline
def _rescale_deformation(blocks: Array) -> None:
    for block in range(len(blocks)):
        for lane in range(lanes(blocks)):
            norm = 0.0
            for row in _DEFORMATION_ROWS:
                norm += abs(blocks[block, row, lane])
            if norm > _MAX_DEFORMATION:
                for row in _DEFORMATION_ROWS:
                    blocks[block, row, lane] *= 1 / _MAX_DEFORMATION
                blocks[block, _LOG_SCALE_ROW, lane] += math.log(_MAX_DEFORMATION)


@jit_internal
def _allocate_workspace(flow: TruncatedFlow, blocks: Array) -> _Workspace:
    phase_count = 2 * (flow.cutoff[0] + flow.cutoff[1] + 1)
    return _Workspace(
        np.zeros((3, len(flow.modes) + 1), np.complex128),
        allocate_aligned(2 * phase_count * lanes(blocks), blocks.dtype),
        allocate_aligned(WEIGHT_COUNT, blocks.dtype),
        np.zeros((5, lanes(blocks))),
    )


@jit_entry_point
def _evaluate_velocity_gradient(field: VelocityField, amplitudes: Array, blocks: Array, out: Array) -> None:
    """Write the velocity and its two derivatives to the first three pairs of each block of `out`."""
    work = _allocate_workspace(field.flow, blocks)
    row = amplitudes[0]
    coefficients = work.coefficients[0]
    _combine_basis_flows(field.flow, row, coefficients)
    for offset in range(0, _PAIRS_PER_BLOCK * len(blocks), _PAIRS_PER_BLOCK):
        for index, pair in enumerate(_evaluate_velocity(field, row, coefficients, _load_pair(blocks, offset), work)):
            _store_pair(out, offset + index, pair)


@jit_inline
def _take_step(field: VelocityField, amplitudes: Array, first_row: int, dt: float, blocks: Array, work: Any) -> None:
    """Advance every block by one RK4 step, whose amplitudes start at `first_row` unless they are steady."""
    is_steady = len(amplitudes) == 1
    for offset in range(0, _PAIRS_PER_BLOCK * len(blocks), _PAIRS_PER_BLOCK):
        position = _load_pair(blocks, offset)
        first_column = _load_pair(blocks, offset + 1)
        second_column = _load_pair(blocks, offset + 2)
        velocity = first_rate = second_rate = splat(blocks, 0.0), splat(blocks, 0.0)
        for stage in range(4):
            stage_time = dt * _STAGE_OFFSETS[stage]
            row = 0 if is_steady else (stage + 1) // 2
            velocity, x_derivative, y_derivative = _evaluate_velocity(
                field, amplitudes[first_row + row], work.coefficients[row], _axpy(position, stage_time, velocity), work
            )
            first_rate = _multiply_matrix(x_derivative, y_derivative, _axpy(first_column, stage_time, first_rate))
            second_rate = _multiply_matrix(x_derivative, y_derivative, _axpy(second_column, stage_time, second_rate))
            for index, rate in enumerate((velocity, first_rate, second_rate)):
                updated = _axpy(_load_pair(blocks, offset + index), dt * _STAGE_WEIGHTS[stage], rate)
                _store_pair(blocks, offset + index, updated)


@jit_entry_point
def _advect_particles(field: VelocityField, amplitudes: Array, dt: float, step_count: int, blocks: Array) -> None:
    work = _allocate_workspace(field.flow, blocks)
    is_steady = len(amplitudes) == 1
    for step in range(step_count):
        first_row = 0 if is_steady else 2 * step
        if step == 0 or not is_steady:
            for row in range(1 if is_steady else 3):
                _combine_basis_flows(field.flow, amplitudes[first_row + row], work.coefficients[row])
        if step % _RESCALE_INTERVAL == 0:
            _rescale_deformation(blocks)
        _take_step(field, amplitudes, first_row, dt, blocks, work)
