"""The product u ∂c/∂x + v ∂c/∂y for the `fft` operator, on values at points in y and modes in x.

The shared scratch holds three complex *planes*. The first two are the components of ∇c, and the product overwrites the
first while it is in cache. The velocity multiplies them in one of two ways, which `ProductPlan.nx` selects:

- A velocity with few modes in x is convolved with ∇c, which needs no transform along x. With the velocity's modes
  a + ib and those of ∇c called g, mode k gets Σ a[m] (g[k − m] + g[k + m]) + i b[m] (g[k − m] − g[k + m]). A plane
  has a row for each kx. One vector of y at a time is copied into a *column* that also holds kx < 0, so that
  neighbors lie at constant offsets.
- Any other velocity multiplies ∇c at points in x, on a few rows at a time that stay in cache. A plane has a row for
  each y.

To differentiate with respect to the velocity, the third plane holds the adjoint.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike
from rocket_fft import good_size, r2r_fftpack

from mixkern.domain.modes import synthesize_velocity
from mixkern.kernels.advection.interface import TruncatedFlow, get_conjugate_multiplicity
from mixkern.kernels.jit import as_runtime_int, jit_inline, jit_internal
from mixkern.kernels.simd import (
    copy_aligned,
    fill_zeros,
    get_lane_count,
    hide_from_optimizer,
    lanes,
    load,
    round_up_to_lanes,
    splat,
    store,
    swap_pairs,
)
from mixkern.support.typing import Array

type Triple = tuple[int, int, int]
type TapSums = tuple[Any, Any]  # the sums that belong to a and to b
type BlockSums = tuple[TapSums, TapSums, TapSums]

MAX_CONVOLVED_BANDWIDTH = 20  # in x; in float64 the two ways cost about the same there, on 96 to 512 points
CONVOLUTION_BLOCK_LINES = 3  # held in registers; four need more than 16 registers
FFT_BLOCK_BYTES = 200_000  # of one plane in one call of a transform: a call costs 1 µs, and three blocks fit in cache
FFT_VECTOR_BYTES = 32  # rocket-fft transforms as many lines at once as fill this, and any remainder in scalar code
PLANE_COUNT = 3


class ProductPlan(NamedTuple):
    """The shape of the planes. Strides count real numbers."""

    ny: int
    nx: int  # 0 selects the convolution
    bandwidth: int  # the velocity's, in x
    row_count: int  # in a plane
    stride: int  # of those rows
    block_row_count: int  # in one call of a transform along x
    conjugate_signs: Array  # +1, −1, …
    last_axis: Array  # [2], the `axes` of a transform
    complex_like: Array  # empty; it carries the complex dtype


def compute_fft_size(flow: TruncatedFlow, axis: int, minimum: int = 0) -> int:
    """Return the shortest alias-free transform among the fast sizes. Multiples of 4 are: 256 beats 250 by 15 %."""
    alias_free_size = 2 * flow.cutoff[axis] + flow.bandwidth[axis] + 1
    return int(4 * good_size(math.ceil(max(alias_free_size, minimum) / 4), True))


def compute_stride(count: int, dtype: DTypeLike) -> int:
    """Return the size of `count` complex numbers, padded to an odd number of vectors to spread rows over cache sets."""
    return (round_up_to_lanes(2 * count, dtype) // get_lane_count(dtype) | 1) * get_lane_count(dtype)


def compute_block_line_count(line_count: int, line_size: int, dtype: DTypeLike) -> int:
    """Return the number of lines of `line_size` real numbers to transform in one call, a multiple of the lane count."""
    return round_up_to_lanes(min(line_count, FFT_BLOCK_BYTES // (line_size * np.dtype(dtype).itemsize) + 1), dtype)


def uses_convolution(flow: TruncatedFlow) -> bool:
    """Return whether the convolution is cheaper than transforms along x."""
    return flow.bandwidth[1] <= MAX_CONVOLVED_BANDWIDTH


def build_product_plan(flow: TruncatedFlow, ny: int, dtype: DTypeLike) -> tuple[ProductPlan, Array, int]:
    """Return the plan for `ny` points in y, the basis velocities, and the size of one thread's scratch."""
    bandwidth = flow.bandwidth[1]
    nx = compute_fft_size(flow, 1)
    line_count = flow.cutoff[1] + 1
    padded_line_count = line_count + FFT_VECTOR_BYTES // np.dtype(dtype).itemsize
    points_per_vector = get_lane_count(dtype) // 2
    plan = ProductPlan(
        ny=ny,
        nx=nx,
        bandwidth=bandwidth,
        row_count=ny,
        stride=compute_stride(max(nx // 2 + 1, padded_line_count), dtype),
        block_row_count=compute_block_line_count(ny, nx, dtype),
        conjugate_signs=copy_aligned(np.tile([1, -1], points_per_vector), dtype),
        last_axis=np.array([2], np.uint64),
        complex_like=np.empty(0, np.result_type(dtype, np.complex64)),
    )
    if not uses_convolution(flow):
        velocity = synthesize_velocity(flow.modes, flow.streamfunction, flow.mean, flow.length, (ny, nx))
        return plan, velocity / (-ny * nx), PLANE_COUNT * plan.block_row_count * nx

    # Taps lie in the order of use, (flow, vector in y, component, m, a or b, lane), each twice for a complex number.
    velocity = synthesize_velocity(flow.modes, flow.streamfunction, flow.mean, flow.length, (ny, 2 * bandwidth + 1))
    spectra = scipy.fft.rfft(velocity, norm="forward") / -ny
    spectra = np.pad(spectra, ((0, 0), (0, 0), (0, -ny % points_per_vector), (0, 0)))
    spectra[..., 0] /= 2
    taps = spectra.view(float).reshape(len(velocity), 2, -1, points_per_vector, 2 * (bandwidth + 1))
    plan = plan._replace(nx=0, row_count=padded_line_count, stride=compute_stride(ny, dtype))
    column_size = (padded_line_count + 2 * bandwidth) * get_lane_count(dtype)
    return plan, taps.transpose(0, 2, 1, 4, 3).repeat(2, -1), PLANE_COUNT * column_size


@jit_internal
def view_as_complex(plan: ProductPlan, values: Array, shape: Triple, strides: Triple) -> Array:
    """Return a view of complex numbers from the start of a flat real array. `strides` count real numbers."""
    byte_strides = strides[0] * values.itemsize, strides[1] * values.itemsize, strides[2] * values.itemsize
    return as_strided(values[:2].view(plan.complex_like.dtype), shape, byte_strides)


@jit_internal
def view_plane_lines(plan: ProductPlan, planes: Array, first: int, line_count: int) -> Array:
    """Return some lines of the planes as complex (plane, kx, y)."""
    line_stride, y_stride = (2, plan.stride) if plan.nx else (plan.stride, 2)
    strides = plan.row_count * plan.stride, line_stride, y_stride
    return view_as_complex(plan, planes[first * line_stride :], (PLANE_COUNT, line_count, plan.ny), strides)


@jit_internal
def _view_rows(plan: ProductPlan, plane_count: int, row_count: int, rows: Array, block: Array) -> tuple[Array, Array]:
    """Return the arguments of a transform along x: `rows` of consecutive planes, and `block`, as (plane, row, x).

    Without its first entry, a row is in FFTPACK's real format (r0, r1, i1, r2, …) once r0 has replaced i0. Transforms
    of that format are up to 20 % faster.
    """
    size = rows.itemsize
    shape = plane_count, row_count, plan.nx
    modes = as_strided(rows[1:], shape, (plan.ny * plan.stride * size, plan.stride * size, size))
    return modes, as_strided(block, shape, (plan.block_row_count * plan.nx * size, plan.nx * size, size))


@jit_internal
def _synthesize_rows(plan: ProductPlan, plane_count: int, row_count: int, rows: Array, block: Array) -> None:
    """Transform `rows` of the first `plane_count` planes to points in x, in `block`."""
    for plane in range(plane_count):
        for row in range(plane * plan.ny, plane * plan.ny + row_count):
            rows[row * plan.stride + 1] = rows[row * plan.stride]
    modes, points = _view_rows(plan, plane_count, row_count, rows, block)
    r2r_fftpack(modes, points, plan.last_axis, False, False, 1.0, 1)


@jit_internal
def _analyze_rows(plan: ProductPlan, row_count: int, line_count: int, rows: Array, block: Array) -> None:
    """Transform the first plane of `block` to `line_count` modes in x, in `rows`, and zero the other modes."""
    modes, points = _view_rows(plan, as_runtime_int(1), row_count, rows, block)
    r2r_fftpack(points, modes, plan.last_axis, True, True, 1.0, 1)
    for row in range(row_count):
        rows[row * plan.stride] = rows[row * plan.stride + 1]
        rows[row * plan.stride + 1] = 0
        fill_zeros(rows, row * plan.stride + 2 * line_count, (row + 1) * plan.stride)


@jit_internal
def multiply_at_points(
    plan: ProductPlan, velocity: Array, start: int, stop: int, line_count: int, planes: Array, scratch: Array
) -> None:
    """Compute the product for y from `start` to `stop`, by transforms along x."""
    ny, nx = plan.ny, plan.nx
    dx, dy = scratch, scratch[plan.block_row_count * nx :]
    for top in range(start, stop, plan.block_row_count):
        row_count = min(plan.block_row_count, stop - top)
        _synthesize_rows(plan, as_runtime_int(2), row_count, planes[top * plan.stride :], scratch)
        u, v = velocity[top * nx :], velocity[(ny + top) * nx :]
        for i in range(row_count * nx):
            dx[i] = u[i] * dx[i] + v[i] * dy[i]
        _analyze_rows(plan, row_count, line_count, planes[top * plan.stride :], scratch)


@jit_internal
def correlate_at_points(plan: ProductPlan, planes: Array, scratch: Array, out: Array) -> None:
    """Add the derivative of ⟨adjoint, product⟩ for `multiply_at_points` to `out`: the adjoint times ∇c."""
    ny, nx = plan.ny, plan.nx
    adjoint = scratch[2 * plan.block_row_count * nx :]
    for top in range(0, ny, plan.block_row_count):
        row_count = min(plan.block_row_count, ny - top)
        _synthesize_rows(plan, as_runtime_int(PLANE_COUNT), row_count, planes[top * plan.stride :], scratch)
        for component in range(2):
            derivative = out[(component * ny + top) * nx :]
            gradient = scratch[component * plan.block_row_count * nx :]
            for i in range(row_count * nx):
                derivative[i] += adjoint[i] * gradient[i]


@jit_inline
def _get_column_origin(plan: ProductPlan, plane: int, columns: Array) -> int:
    """Return the index of kx = 0 in the column of a plane."""
    return (plane * (plan.row_count + 2 * plan.bandwidth) + plan.bandwidth) * lanes(columns)


@jit_inline
def _clear_columns(plan: ProductPlan, line_count: int, columns: Array) -> None:
    """Zero the lines of the columns of ∇c from `line_count` on."""
    for plane in range(2):
        origin = _get_column_origin(plan, plane, columns)
        fill_zeros(
            columns, origin + line_count * lanes(columns), origin + (plan.row_count + plan.bandwidth) * lanes(columns)
        )


@jit_inline
def _gather_columns(plan: ProductPlan, j: int, line_count: int, planes: Array, columns: Array) -> None:
    """Copy the vector at entry j of each line of ∇c into its column, and mirror it."""
    width = lanes(planes)
    for plane in range(2):
        origin = _get_column_origin(plan, plane, columns)
        for line in range(line_count):
            store(columns, origin + line * width, load(planes, (plane * plan.row_count + line) * plan.stride + j))
        for m in range(1, plan.bandwidth + 1):
            store(columns, origin - m * width, load(plan.conjugate_signs, 0) * load(columns, origin + m * width))


@jit_inline
def _accumulate_tap(sums: TapSums, low: Any, high: Any, factors: TapSums) -> TapSums:
    return sums[0] + factors[0] * (low + high), sums[1] + factors[1] * (low - high)


@jit_inline
def _convolve_block(sums: BlockSums, columns: Array, center: int, taps: Array, start: int, stop: int) -> BlockSums:
    """Add the taps from index `start` to `stop`, applied to the three lines from index `center`, to `sums`.

    Loads are the bottleneck. Each tap shares four of its six neighbors with the previous one, in registers.
    """
    width = lanes(columns)
    first, second, third = sums
    low_0, low_1, high_2 = load(columns, center), load(columns, center + width), load(columns, center + 2 * width)
    high_1 = low_1
    a = 2.0 * load(taps, start)  # the tap m = 0 has no b, and needs no sum of neighbors
    first = first[0] + a * low_0, first[1]
    second = second[0] + a * low_1, second[1]
    third = third[0] + a * high_2, third[1]
    below, above, tap_index = center - width, center + 3 * width, start + 2 * width
    while tap_index < stop:
        tap = load(taps, tap_index), load(taps, tap_index + width)
        high_3 = load(columns, above)
        third = _accumulate_tap(third, low_1, high_3, tap)
        second = _accumulate_tap(second, low_0, high_2, tap)
        low_1, low_0 = low_0, load(columns, below)
        first = _accumulate_tap(first, low_0, high_1, tap)
        high_1, high_2 = high_2, high_3
        below, above = below - width, above + width
        tap_index = hide_from_optimizer(tap_index + 2 * width)  # unrolled, the loop would spill registers
    return first, second, third


@jit_internal
def convolve_columns(
    plan: ProductPlan, taps: Array, start: int, stop: int, line_count: int, planes: Array, columns: Array
) -> None:
    """Compute the product for y from `start` to `stop`, by convolution of the first `line_count` lines."""
    width = lanes(planes)
    origins = _get_column_origin(plan, 0, columns), _get_column_origin(plan, 1, columns)
    conjugate_signs = load(plan.conjugate_signs, 0)
    component_size = 2 * (plan.bandwidth + 1) * width
    _clear_columns(plan, line_count, columns)
    for j in range(2 * start, 2 * stop, width):
        _gather_columns(plan, j, line_count, planes, columns)
        for line in range(0, line_count, CONVOLUTION_BLOCK_LINES):
            zeros = splat(planes, 0.0), splat(planes, 0.0)
            sums = zeros, zeros, zeros
            tap_index = 4 * (plan.bandwidth + 1) * j
            for origin in origins:
                sums = _convolve_block(
                    sums, columns, origin + line * width, taps, tap_index, tap_index + component_size
                )
                tap_index += component_size
            for offset, (by_a, by_b) in enumerate(sums):
                store(planes, (line + offset) * plan.stride + j, by_a - conjugate_signs * swap_pairs(by_b))


@jit_internal
def correlate_columns(plan: ProductPlan, line_count: int, planes: Array, columns: Array, out: Array) -> None:
    """Add the derivative of ⟨adjoint, product⟩ for `convolve_columns` to `out`, which is laid out like the taps."""
    width = lanes(planes)
    x_origin, y_origin = _get_column_origin(plan, 0, columns), _get_column_origin(plan, 1, columns)
    adjoint_origin = _get_column_origin(plan, 2, columns)
    conjugate_signs = load(plan.conjugate_signs, 0)
    _clear_columns(plan, line_count, columns)
    for j in range(0, 2 * plan.ny, width):
        _gather_columns(plan, j, line_count, planes, columns)
        for line in range(line_count):
            adjoint = load(planes, (2 * plan.row_count + line) * plan.stride + j)
            store(columns, adjoint_origin + line * width, get_conjugate_multiplicity(line) * adjoint)
        for m in range(plan.bandwidth + 1):
            x_sums = y_sums = (splat(planes, 0.0), splat(planes, 0.0))
            for i in range(0, line_count * width, width):
                adjoint = load(columns, adjoint_origin + i)
                factors = adjoint, swap_pairs(adjoint)
                below, above = i - m * width, i + m * width
                x_sums = _accumulate_tap(
                    x_sums, load(columns, x_origin + below), load(columns, x_origin + above), factors
                )
                y_sums = _accumulate_tap(
                    y_sums, load(columns, y_origin + below), load(columns, y_origin + above), factors
                )
            for component, (by_a, by_b) in enumerate((x_sums, y_sums)):
                tap_index = 4 * (plan.bandwidth + 1) * j + 2 * (component * (plan.bandwidth + 1) + m) * width
                store(out, tap_index, load(out, tap_index) + by_a)
                store(out, tap_index + width, load(out, tap_index + width) + conjugate_signs * by_b)
