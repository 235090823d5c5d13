"""Advection by any flow with few Fourier modes, as a stencil on the spectrum.

Each pair of modes ±m of the stream function contributes one *term*,

    dc[k]/dt = (my kx − mx ky) (ψ_m c[k − m] − conj(ψ_m) c[k + m])

with k and m as wavenumbers. A uniform flow has the same form with m = 0: a weight kx or ky, and an imaginary ψ. The
coefficient (my kx − mx ky) ψ_m = a + ib is linear in k, so the velocity is stored as the four slopes of a and b.

The state is a stack of lines in kx ≥ 0, between ghost lines mirrored from kx > 0 and lines that stay zero. A line
holds its real parts for every ky, then its imaginary parts, each followed by zeros up to the stencil's radius.
Every neighbor is thus at a constant offset, and complex products need no shuffles. Strips, as in `sectors`, would
align the loads, but arithmetic is the bottleneck: aligned offsets save under 10 %, before the cost of their halos.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mixkern.kernels.advection.interface import (
    Discretization,
    GhostLineMap,
    InnerProduct,
    SweepSchedule,
    TruncatedFlow,
    build_ghost_map,
    compute_block_size,
    fill_ghosts,
    get_conjugate_multiplicity,
)
from mixkern.kernels.jit import jit_inline
from mixkern.kernels.simd import (
    copy_aligned,
    get_lane_count,
    hide_from_optimizer,
    lanes,
    load,
    round_up_to_lanes,
    splat,
    sum_lanes,
)
from mixkern.kernels.stages import Stage, apply_stage_update
from mixkern.support.typing import Array

type ComplexVector = tuple[Any, Any]  # real and imaginary parts

TILE_VECTORS = 3  # consecutive vectors of a line whose sums stay in registers while the terms are added
A_BY_KY, A_BY_KX, B_BY_KY, B_BY_KX = range(SLOPE_COUNT := 4)  # the entries of the velocity for one term


class StencilOperator(NamedTuple):
    """The stencil's offsets, one for each term, and the tables of a line."""

    origin: int  # index of the line kx = 0
    stride: int  # from a real part to its imaginary part; half a line
    offsets: Array  # (term,): from k to k + m
    ky: Array  # divided by the lane count, so that it grows by 1 from one vector to the next
    dealias_mask: Array  # 1 inside the band, 0 in the padding
    ghosts: GhostLineMap


def count_terms(flow: TruncatedFlow) -> int:
    """Return the number of terms in the stencil."""
    return len(flow.modes) + int(flow.mean.any(axis=0).sum())


def build_discretization(flow: TruncatedFlow, dtype: DTypeLike) -> Discretization:
    """Lay out the whole half-plane."""
    cutoff_y, cutoff_x = flow.cutoff
    radius_y, radius_x = flow.bandwidth
    lane_count = get_lane_count(dtype)
    tile_size = TILE_VECTORS * lane_count
    ky = np.arange(math.ceil((2 * cutoff_y + 1) / tile_size) * tile_size) - cutoff_y
    stride = max(len(ky), round_up_to_lanes(2 * cutoff_y + 1 + radius_y, dtype))
    origin = round_up_to_lanes(radius_y, dtype) + 2 * stride * radius_x
    my, mx = flow.get_mode_numbers()
    state_indices = origin + 2 * stride * mx + stride * np.arange(2) + my + cutoff_y

    line, is_imaginary, entry = np.indices((radius_x, 2, len(ky))).reshape(3, 1, -1)
    center = origin + stride * is_imaginary + cutoff_y
    distance = 2 * stride * (line + 1) - ky[entry]
    ghost_signs = (1 - 2 * is_imaginary) * (ky[entry] <= cutoff_y)
    operator = StencilOperator(
        origin=origin,
        stride=stride,
        offsets=np.pad(flow.modes @ np.array([1, 2 * stride]), (0, count_terms(flow) - len(flow.modes))),
        ky=copy_aligned(ky / lane_count, dtype),
        dealias_mask=copy_aligned(ky <= cutoff_y, dtype),
        ghosts=build_ghost_map(center - distance, center + distance, ghost_signs, dtype),
    )
    schedule = SweepSchedule(
        partition_count=1,
        partition_size=2 * origin + 2 * stride * (cutoff_x + 1),
        origin=origin,
        line_size=2 * stride,
        line_count=cutoff_x + 1,
        stencil_radius=radius_x,
        max_line_growth=4 * radius_x,
        block_size=compute_block_size(2 * stride * np.dtype(dtype).itemsize),
    )
    return Discretization(operator, schedule, _compute_slopes(flow, lane_count), state_indices)


def _compute_slopes(flow: TruncatedFlow, lane_count: int) -> Array:
    """Return the velocity of each basis flow, as (m, term, a or b, by ky or by kx)."""
    is_uniform = flow.mean.any(axis=0)
    uniform_psi = -1j * np.pi * flow.mean / np.array(flow.length[::-1])
    psi = np.concat([flow.cross_product_scale * flow.streamfunction, uniform_psi[:, is_uniform]], axis=1)
    weights = np.concat([flow.modes[:, ::-1] * np.array([-1, 1]), np.array([[0, 1], [1, 0]])[is_uniform]])
    return np.stack([psi.real, psi.imag], axis=2)[..., None] * (weights * np.array([lane_count, 1]))[:, None]


@jit_inline
def _combine_neighbors(c: Array, i: int, offset: int) -> tuple[Any, Any]:
    """Return the real or the imaginary parts of c[k − m] − c[k + m] and c[k − m] + c[k + m]."""
    below, above = load(c, i - offset), load(c, i + offset)
    return below - above, below + above


@jit_inline
def _add_term(total: ComplexVector, c: Array, i: int, offset: int, stride: int, a: Any, b: Any) -> ComplexVector:
    """Return `total` + a (c[k − m] − c[k + m]) + ib (c[k − m] + c[k + m]), in an order that needs few registers."""
    real_difference, real_sum = _combine_neighbors(c, i, offset)
    real, imag = total[0] + a * real_difference, total[1] + b * real_sum
    imag_difference, imag_sum = _combine_neighbors(c, i + stride, offset)
    return real - b * imag_sum, imag + a * imag_difference


@jit_inline
def _advect_tile(
    operator: StencilOperator, velocity: Array, c: Array, i: int, kx: Any, ky: Any
) -> tuple[ComplexVector, ComplexVector, ComplexVector]:
    """Return the advection at the `TILE_VECTORS` vectors that start at index i."""
    width = lanes(c)
    first = second = third = (splat(c, 0.0), splat(c, 0.0))
    term = 0
    while term < len(operator.offsets):
        offset = operator.offsets[np.uintp(term)]
        a_slope = splat(c, velocity[np.uintp(SLOPE_COUNT * term + A_BY_KY)])
        b_slope = splat(c, velocity[np.uintp(SLOPE_COUNT * term + B_BY_KY)])
        a = a_slope * ky + velocity[np.uintp(SLOPE_COUNT * term + A_BY_KX)] * kx
        b = b_slope * ky + velocity[np.uintp(SLOPE_COUNT * term + B_BY_KX)] * kx
        first = _add_term(first, c, i, offset, operator.stride, a, b)
        a, b = a + a_slope, b + b_slope
        second = _add_term(second, c, i + width, offset, operator.stride, a, b)
        a, b = a + a_slope, b + b_slope
        third = _add_term(third, c, i + 2 * width, offset, operator.stride, a, b)
        term = hide_from_optimizer(term + 1)
    return first, second, third


@jit_inline
def _update_vector(
    operator: StencilOperator, stage: Stage, start: int, j: int, scale: Any, total: ComplexVector
) -> None:
    """Complete the stage for the vector at entry j of the line at index `start`."""
    factor = scale * load(operator.dealias_mask, j)
    diagonal = load(stage.diagonal, start + j)
    apply_stage_update(stage, start + j, diagonal, factor * total[0])
    apply_stage_update(stage, start + j + operator.stride, diagonal, factor * total[1])


def apply_advection(
    operator: StencilOperator, partition: int, velocity: Array, dt: float, stage: Stage, lines: range, scratch: Array
) -> None:
    """Advect a range of lines."""
    c = stage.source
    width = lanes(c)
    if lines.start == 0:
        fill_ghosts(c, operator.ghosts, partition)
    scale = splat(c, dt * stage.weight)
    for line in lines:
        start = operator.origin + 2 * operator.stride * line
        for j in range(0, len(operator.ky), TILE_VECTORS * width):
            kx = line * load(operator.dealias_mask, j)  # as a `splat`, LLVM would multiply it in slower scalar code
            first, second, third = _advect_tile(operator, velocity, c, start + j, kx, load(operator.ky, j))
            _update_vector(operator, stage, start, j, scale, first)
            _update_vector(operator, stage, start, j + width, scale, second)
            _update_vector(operator, stage, start, j + 2 * width, scale, third)


def accumulate_velocity_gradient(
    operator: StencilOperator, partition: int, inner_product: InnerProduct, scratch: Array, out: Array
) -> None:
    """Add the derivative of `inner_product` with respect to the velocity to `out`."""
    weight, adjoint, c, line_count = inner_product
    fill_ghosts(c, operator.ghosts, partition)
    for line in range(line_count):
        start = operator.origin + 2 * operator.stride * line
        line_weight = weight * get_conjugate_multiplicity(line)
        for term in range(len(operator.offsets)):
            offset = operator.offsets[term]
            a_sum = b_sum = a_moment = b_moment = splat(c, 0.0)
            for j in range(0, len(operator.ky), lanes(c)):
                real_difference, real_sum = _combine_neighbors(c, start + j, offset)
                imag_difference, imag_sum = _combine_neighbors(c, start + j + operator.stride, offset)
                real, imag = load(adjoint, start + j), load(adjoint, start + j + operator.stride)
                by_a = real * real_difference + imag * imag_difference
                by_b = imag * real_sum - real * imag_sum
                ky = load(operator.ky, j)
                a_sum, a_moment = a_sum + by_a, a_moment + ky * by_a
                b_sum, b_moment = b_sum + by_b, b_moment + ky * by_b
            out[SLOPE_COUNT * term + A_BY_KY] += line_weight * sum_lanes(a_moment)
            out[SLOPE_COUNT * term + A_BY_KX] += line_weight * line * sum_lanes(a_sum)
            out[SLOPE_COUNT * term + B_BY_KY] += line_weight * sum_lanes(b_moment)
            out[SLOPE_COUNT * term + B_BY_KX] += line_weight * line * sum_lanes(b_sum)
