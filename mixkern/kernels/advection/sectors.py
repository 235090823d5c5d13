"""Advection by a flow with ψ = p cos(X + Y) + q cos(X − Y), where X = 2πx/lx and Y = 2πy/ly.

In mode numbers, with the velocity (P, Q) proportional to (p, q),

    dc[kx, ky]/dt = P (kx − ky) (c[kx−1, ky−1] − c[kx+1, ky+1]) + Q (kx + ky) (c[kx−1, ky+1] − c[kx+1, ky−1])

The coefficients are real and the parity of kx + ky is conserved, so the half-plane kx ≥ 0 splits into four
independent real *sectors*: real or imaginary, even or odd. Only the active ones, where the field is nonzero, are
stored, each as one partition.

A sector is a stack of lines kx = −1, 0, 1, …. The first is a ghost, mirrored from kx = 1; those past K stay zero.
A line holds every second ky, distributed over the vector lanes in *strips*: with `depth` vectors in a line, entry j
lies in lane j // depth of vector j % depth. Neighbors in ky are then whole aligned vectors, and half of them are still
in registers from the previous vector. Only the ends of a line need a shift across lanes.

Lines are processed in pairs, an even kx and the next, whose ky are greater by one: the two share their coefficients.
The schedule counts a pair as one line. Of the padding, only the entry next to the band can become nonzero, so
clearing that one keeps all of it zero.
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
    VECTOR_BYTES,
    copy_aligned,
    get_lane_count,
    hide_from_optimizer,
    lanes,
    load,
    shift_down,
    shift_up,
    splat,
    store,
    sum_lanes,
)
from mixkern.kernels.stages import Stage, apply_stage_update
from mixkern.support.typing import Array

type VectorPair = tuple[Any, Any]

ALL_SECTORS = (0, 1, 2, 3)  # sector = 2 · (is imaginary) + (kx + ky is odd)


class SectorOperator(NamedTuple):
    """The tables of the active sectors."""

    stride: int  # entries in a line
    line_count: int  # Kx + 1
    ky: Array  # (sector, lane): in the first vector of an even line
    padding_offsets: Array  # (sector,): the entry of the padding, in a pair of lines, that is next to the band
    ghosts: GhostLineMap


def supports_flow(flow: TruncatedFlow) -> bool:
    """Return whether the flow has the form that this operator needs."""
    return bool((np.abs(flow.modes) == 1).all() and not flow.streamfunction.imag.any() and not flow.mean.any())


def get_sector_indices(flow: TruncatedFlow) -> Array:
    """Return the sector of the real and imaginary part of each retained mode."""
    my, mx = flow.get_mode_numbers()
    return 2 * np.arange(2) + (my + mx) % 2


def build_discretization(flow: TruncatedFlow, dtype: DTypeLike, active_sectors: tuple[int, ...]) -> Discretization:
    """Lay out the `active_sectors`."""
    cutoff_y, cutoff_x = flow.cutoff
    sectors = np.array(active_sectors, int)
    lane_count = get_lane_count(dtype)
    depth = math.ceil((cutoff_y + 1) / lane_count)
    stride = depth * lane_count
    pair_count = cutoff_x // 2 + 1
    partition_size = stride * (2 * pair_count + 2)
    strip_offsets = np.arange(stride) % depth * lane_count + np.arange(stride) // depth

    # The lines that hold ky = ±K are the longer. Even ones start at −K; odd ones end at +K.
    is_odd_longer = (sectors + cutoff_y) % 2
    first_ky = np.where(is_odd_longer, cutoff_y + 1 - 2 * stride, -cutoff_y)
    odd_line_ky = first_ky[:, None] + 1 + 2 * np.argsort(strip_offsets)
    ghost_sources = 2 * stride + strip_offsets.take((-odd_line_ky - first_ky[:, None]) // 2, mode="clip")
    ghost_signs = np.where(sectors < 2, 1, -1)[:, None] * (np.abs(odd_line_ky) <= cutoff_y)
    operator = SectorOperator(
        stride=stride,
        line_count=cutoff_x + 1,
        ky=copy_aligned(first_ky[:, None] + 2 * depth * np.arange(lane_count), dtype),
        padding_offsets=np.where(is_odd_longer, strip_offsets[stride - cutoff_y - 1], stride + strip_offsets[cutoff_y]),
        ghosts=build_ghost_map(np.arange(stride), ghost_sources, ghost_signs, dtype),
    )

    my, mx = flow.get_mode_numbers()
    sector_indices = get_sector_indices(flow)
    state_indices = np.full(sector_indices.shape, -1)
    for partition, sector in enumerate(active_sectors):
        offsets = (mx + 1) * stride + strip_offsets.take((my - first_ky[partition]) // 2, mode="clip")
        state_indices = np.where(sector_indices == sector, partition * partition_size + offsets, state_indices)
    is_p_or_q = flow.modes[:, :1] == np.array([1, -1])
    basis = flow.cross_product_scale * (flow.streamfunction.real @ is_p_or_q) * np.array([1, -1])
    schedule = SweepSchedule(
        partition_count=len(active_sectors),
        partition_size=partition_size,
        origin=stride,
        line_size=2 * stride,
        line_count=pair_count,
        stencil_radius=1,
        max_line_growth=2,
        block_size=compute_block_size(2 * depth * VECTOR_BYTES),
    )
    return Discretization(operator, schedule, basis, state_indices)


@jit_inline
def _load_x_neighbors(c: Array, i: int, stride: int) -> VectorPair:
    """Return the vectors at kx − 1 and kx + 1."""
    return load(c, i - stride), load(c, i + stride)


@jit_inline
def _load_outer_neighbors(c: Array, start: int, stride: int) -> tuple[VectorPair, VectorPair]:
    """Return the neighbors below the first vector of the even line at `start`, and above the last of the odd line."""
    even_left, even_right = _load_x_neighbors(c, start + stride - lanes(c), stride)
    odd_left, odd_right = _load_x_neighbors(c, start + stride, stride)
    return (shift_up(even_left), shift_up(even_right)), (shift_down(odd_left), shift_down(odd_right))


@jit_inline
def _advect_vector(
    stage: Stage, i: int, p_coefficient: Any, q_coefficient: Any, below: VectorPair, above: VectorPair
) -> None:
    """Complete the stage for one vector, given P (kx − ky), Q (kx + ky), and its neighbors at ky − 1 and ky + 1."""
    terms = p_coefficient * (below[0] - above[1]), q_coefficient * (above[0] - below[1])
    apply_stage_update(stage, i, load(stage.diagonal, i), *terms)


@jit_inline
def _advect_line_pair(operator: SectorOperator, stage: Stage, kx: int, ky: Any, p: Any, q: Any) -> None:
    """Advect the lines kx and kx + 1. The odd line lags by one vector."""
    c = stage.source
    stride = operator.stride
    width = lanes(c)
    start = (kx + 1) * stride
    last = start + stride - width
    difference, total = kx - ky, kx + ky  # integers, so incrementing them is exact
    two = splat(c, hide_from_optimizer(2))  # LLVM would reload a constant from memory for each vector
    even, odd = _load_x_neighbors(c, start, stride), _load_x_neighbors(c, start + stride, stride)
    p_coefficient = p * difference
    _advect_vector(stage, start, p_coefficient, q * total, _load_outer_neighbors(c, start, stride)[0], even)
    i = start
    while i != last:
        i = hide_from_optimizer(i + width)
        difference, total = difference - two, total + two
        next_even, next_odd = _load_x_neighbors(c, i, stride), _load_x_neighbors(c, i + stride, stride)
        q_coefficient = q * total
        _advect_vector(stage, i + stride - width, p_coefficient, q_coefficient, odd, next_odd)
        p_coefficient = p * difference
        _advect_vector(stage, i, p_coefficient, q_coefficient, even, next_even)
        even, odd = next_even, next_odd
    above_last = _load_outer_neighbors(c, start, stride)[1]
    _advect_vector(stage, last + stride, p_coefficient, q * (total + two), odd, above_last)


def apply_advection(
    operator: SectorOperator, partition: int, velocity: Array, dt: float, stage: Stage, pairs: range, scratch: Array
) -> None:
    """Advect a range of line pairs of one sector."""
    c = stage.source
    stride = operator.stride
    if pairs.start == 0:
        fill_ghosts(c, operator.ghosts, partition)
    p, q = splat(c, dt * stage.weight * velocity[0]), splat(c, dt * stage.weight * velocity[1])
    for pair in pairs:
        _advect_line_pair(operator, stage, 2 * pair, load(operator.ky, partition * lanes(c)), p, q)
        stage.target[np.uintp((2 * pair + 1) * stride + operator.padding_offsets[partition])] = 0
    # If the line count is odd, the second line of the last pair is outside the band.
    for i in range((operator.line_count + 1) * stride, (2 * pairs.stop + 1) * stride, lanes(c)):
        store(stage.target, i, splat(c, 0.0))


@jit_inline
def _add_derivatives(
    sums: VectorPair, adjoint: Any, difference: Any, total: Any, below: VectorPair, above: VectorPair
) -> VectorPair:
    """Add one vector's contribution to the derivatives by P and Q, given kx − ky and kx + ky."""
    return sums[0] + adjoint * difference * (below[0] - above[1]), sums[1] + adjoint * total * (above[0] - below[1])


def accumulate_velocity_gradient(
    operator: SectorOperator, partition: int, inner_product: InnerProduct, scratch: Array, out: Array
) -> None:
    """Add the derivative of `inner_product` with respect to the velocity to `out`."""
    weight, adjoint, c, pair_count = inner_product
    fill_ghosts(c, operator.ghosts, partition)
    stride = operator.stride
    width = lanes(c)
    ky = load(operator.ky, partition * width)
    p_derivative = q_derivative = splat(c, 0.0)
    for kx in range(0, 2 * pair_count, 2):
        start = (kx + 1) * stride
        last = start + stride - width
        even_sums = odd_sums = (splat(c, 0.0), splat(c, 0.0))
        even, above_last = _load_outer_neighbors(c, start, stride)
        odd = _load_x_neighbors(c, start + stride, stride)
        difference, total = kx - ky, kx + ky
        for i in range(start, start + stride, width):
            next_even = _load_x_neighbors(c, i, stride)
            next_odd = above_last if i == last else _load_x_neighbors(c, i + stride + width, stride)
            even_sums = _add_derivatives(even_sums, load(adjoint, i), difference, total, even, next_even)
            total = total + 2.0
            odd_sums = _add_derivatives(odd_sums, load(adjoint, i + stride), difference, total, odd, next_odd)
            difference = difference - 2.0
            even, odd = next_even, next_odd
        even_weight, odd_weight = get_conjugate_multiplicity(kx), get_conjugate_multiplicity(kx + 1)
        p_derivative = p_derivative + even_weight * even_sums[0] + odd_weight * odd_sums[0]
        q_derivative = q_derivative + even_weight * even_sums[1] + odd_weight * odd_sums[1]
    out[0] += weight * sum_lanes(p_derivative)
    out[1] += weight * sum_lanes(q_derivative)
