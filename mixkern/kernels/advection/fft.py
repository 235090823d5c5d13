"""Advection by any flow: the product u·∇c is taken at points in y, between fast Fourier transforms.

For a scalar with modes up to K and a velocity with modes up to B, 2K + B + 1 points keep aliases out of the band.
A sweep has three phases: it transforms ∇c along y, has `fft_product` multiply it by the velocity, and transforms the
result back. The threads of a team divide each phase among them.

The state is the half-plane as complex numbers, one line for each kx ≥ 0. A line holds ky = 0, …, K and then
ky = −K, …, −1, with padding between them that makes both halves whole vectors. A thread's scratch starts with three
*blocks* of such lines, zero-padded to the length of a transform: two inputs and one output.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from rocket_fft import c2c

from mixkern.kernels.advection import fft_product
from mixkern.kernels.advection.fft_product import FFT_VECTOR_BYTES, PLANE_COUNT, ProductPlan
from mixkern.kernels.advection.interface import Discretization, InnerProduct, SweepSchedule, TruncatedFlow
from mixkern.kernels.jit import as_runtime_int, jit_inline, jit_internal
from mixkern.kernels.simd import (
    copy_aligned,
    fill_zeros,
    get_lane_count,
    lanes,
    load,
    round_up_to_lanes,
    splat,
    store,
    swap_pairs,
)
from mixkern.kernels.stages import Stage, apply_stage_update
from mixkern.kernels.team import Team, get_team_range, wait_for_team
from mixkern.support.typing import Array

SYNTHESIZE_GRADIENT, SYNTHESIZE_ADJOINT, ANALYZE_PRODUCT = range(3)  # the operations of `_transform_blocks`


class FFTOperator(NamedTuple):
    """The wavenumbers of the state, and where its entries lie in a block."""

    kx: Array  # (line,)
    ky: Array  # for each entry of a line
    imaginary_unit_signs: Array  # −1, +1, …, and 0 in the padding: their product with `swap_pairs(c)` is i c
    block_offsets: Array  # for each vector of a line, its index in a line of a block
    stride: int  # of the lines of a block
    block_line_count: int
    thread_scratch_size: int
    product: ProductPlan
    team: Team


def build_discretization(flow: TruncatedFlow, dtype: DTypeLike) -> Discretization:
    """Lay out the whole half-plane."""
    my, mx = flow.get_mode_numbers()
    half_size = round_up_to_lanes(2 * flow.cutoff[0] + 2, dtype)
    entries = np.r_[:half_size, -half_size:0]
    ny = fft_product.compute_fft_size(flow, 0, half_size)
    product, basis, product_scratch_size = fft_product.build_product_plan(flow, ny, dtype)
    stride = fft_product.compute_stride(ny, dtype)
    block_line_count = fft_product.compute_block_line_count(mx.size, stride, dtype)
    operator = FFTOperator(
        kx=2 * np.pi * mx.ravel() / flow.length[1],
        ky=copy_aligned(2 * np.pi * (entries // 2) / flow.length[0], dtype),
        imaginary_unit_signs=copy_aligned((2 * (entries % 2) - 1) * (np.abs(entries // 2) <= flow.cutoff[0]), dtype),
        block_offsets=entries[:: get_lane_count(dtype)] % (2 * ny),
        stride=stride,
        block_line_count=block_line_count,
        thread_scratch_size=PLANE_COUNT * block_line_count * stride + product_scratch_size,
        product=product,
        team=Team(rank=0, size=1, counters=np.zeros(0, np.int64)),
    )
    schedule = SweepSchedule(
        partition_count=1,
        partition_size=mx.size * entries.size,
        origin=0,
        line_size=entries.size,
        line_count=mx.size,
        stencil_radius=0,
        # The rounding error of a transform along x makes every line nonzero.
        max_line_growth=mx.size if product.nx else 4 * product.bandwidth,
        block_size=mx.size,
        scratch_size=PLANE_COUNT * product.row_count * product.stride + operator.thread_scratch_size,
        thread_scratch_size=operator.thread_scratch_size,
        is_collective=True,
    )
    return Discretization(operator, schedule, basis, mx * entries.size + 2 * (my % half_size) + np.arange(2))


@jit_inline
def _get_scratch_offsets(operator: FFTOperator) -> tuple[int, int]:
    """Return the index in the shared scratch of this thread's blocks, and of its scratch for the product."""
    product = operator.product
    start = PLANE_COUNT * product.row_count * product.stride + operator.team.rank * operator.thread_scratch_size
    return start, start + PLANE_COUNT * operator.block_line_count * operator.stride


@jit_inline
def _get_transform_width(values: Array) -> int:
    """Return the number of lines that rocket-fft transforms at once."""
    return FFT_VECTOR_BYTES // values.itemsize


@jit_internal
def _transform_blocks(
    operator: FFTOperator, operation: int, first: int, line_count: int, blocks_start: int, scratch: Array
) -> None:
    """Transform between one thread's blocks and the lines of the planes that start at `first`.

    `line_count` is rounded up, so that no line takes the scalar code, however a team divides them.
    """
    product = operator.product
    padded_count = line_count + -line_count % _get_transform_width(scratch)
    block_size = operator.block_line_count * operator.stride
    shape = PLANE_COUNT, padded_count, product.ny
    blocks = fft_product.view_as_complex(product, scratch[blocks_start:], shape, (block_size, operator.stride, 2))
    planes = fft_product.view_plane_lines(product, scratch, first, padded_count)
    if operation == ANALYZE_PRODUCT:
        c2c(planes[:1], blocks[2:], product.last_axis, True, 1.0, 1)
        return
    for start in (blocks_start, blocks_start + block_size):
        fill_zeros(scratch, start + line_count * operator.stride, start + padded_count * operator.stride)
    if operation == SYNTHESIZE_GRADIENT:
        c2c(blocks[:2], planes[:2], product.last_axis, False, 1.0, 1)
    else:
        c2c(blocks[:1], planes[2:], product.last_axis, False, 1.0, 1)


@jit_internal
def _synthesize_gradient(
    operator: FFTOperator, c: Array, start: int, stop: int, blocks_start: int, scratch: Array
) -> None:
    """Fill lines `start` to `stop` of the first two planes with ∇c at points in y."""
    for first in range(start, stop, operator.block_line_count):
        line_count = min(operator.block_line_count, stop - first)
        for line in range(line_count):
            kx = splat(c, operator.kx[first + line])
            for vector in range(len(operator.block_offsets)):
                j = vector * lanes(c)
                i_times_c = load(operator.imaginary_unit_signs, j) * swap_pairs(
                    load(c, (first + line) * len(operator.ky) + j)
                )
                index = blocks_start + line * operator.stride + operator.block_offsets[vector]
                store(scratch, index, kx * i_times_c)
                store(scratch, index + operator.block_line_count * operator.stride, load(operator.ky, j) * i_times_c)
        _transform_blocks(operator, as_runtime_int(SYNTHESIZE_GRADIENT), first, line_count, blocks_start, scratch)


@jit_internal
def _compute_product(operator: FFTOperator, velocity: Array, c: Array, line_count: int, scratch: Array) -> None:
    """Fill the first plane with `velocity`·∇c, for the first `line_count` lines of c."""
    product = operator.product
    team = operator.team
    blocks_start, product_start = _get_scratch_offsets(operator)
    start, stop = get_team_range(team, line_count, _get_transform_width(c))
    _synthesize_gradient(operator, c, start, stop, blocks_start, scratch)
    wait_for_team(team)
    start, stop = get_team_range(team, product.ny, lanes(c))
    if product.nx:
        fft_product.multiply_at_points(product, velocity, start, stop, line_count, scratch, scratch[product_start:])
    else:
        fft_product.convolve_columns(product, velocity, start, stop, line_count, scratch, scratch[product_start:])
    wait_for_team(team)


def apply_advection(
    operator: FFTOperator, partition: int, velocity: Array, dt: float, stage: Stage, lines: range, scratch: Array
) -> None:
    """Advect the lines from 0 to `lines.stop`, taking later ones as zero. `velocity` is −(u, v) / the FFTs' gain."""
    _compute_product(operator, velocity, stage.source, lines.stop, scratch)
    blocks_start = _get_scratch_offsets(operator)[0]
    output_start = blocks_start + 2 * operator.block_line_count * operator.stride
    scale = splat(scratch, dt * stage.weight)
    start, stop = get_team_range(operator.team, lines.stop, _get_transform_width(scratch))
    for first in range(start, stop, operator.block_line_count):
        line_count = min(operator.block_line_count, stop - first)
        _transform_blocks(operator, as_runtime_int(ANALYZE_PRODUCT), first, line_count, blocks_start, scratch)
        for line in range(line_count):
            for vector in range(len(operator.block_offsets)):
                j = vector * lanes(scratch)
                signs = load(operator.imaginary_unit_signs, j)  # their square is the dealiasing mask
                advection = load(scratch, output_start + line * operator.stride + operator.block_offsets[vector])
                index = (first + line) * len(operator.ky) + j
                apply_stage_update(stage, index, load(stage.diagonal, index), scale * signs * signs * advection)


def accumulate_velocity_gradient(
    operator: FFTOperator, partition: int, inner_product: InnerProduct, scratch: Array, out: Array
) -> None:
    """Add the derivative of `inner_product` with respect to the velocity to `out`."""
    weight, adjoint, c, line_count = inner_product
    blocks_start, product_start = _get_scratch_offsets(operator)
    _synthesize_gradient(operator, c, as_runtime_int(0), line_count, blocks_start, scratch)
    for first in range(0, line_count, operator.block_line_count):
        count = min(operator.block_line_count, line_count - first)
        for line in range(count):
            for vector in range(len(operator.block_offsets)):
                value = load(adjoint, (first + line) * len(operator.ky) + vector * lanes(c))
                store(scratch, blocks_start + line * operator.stride + operator.block_offsets[vector], weight * value)
        _transform_blocks(operator, as_runtime_int(SYNTHESIZE_ADJOINT), first, count, blocks_start, scratch)
    if operator.product.nx:
        fft_product.correlate_at_points(operator.product, scratch, scratch[product_start:], out)
    else:
        fft_product.correlate_columns(operator.product, line_count, scratch, scratch[product_start:], out)
