"""Exact values of a spectral state on a coarse square grid of any size, prime or not.

On n points, mode m is indistinguishable from m mod n, so the state first folds onto n // 2 + 1 cosines and as many
sines on each axis. That leaves four small real matrices: cosine or sine in y, by cosine or sine in x. Each gives its
values on a quadrant of the grid by two dense products, and parity gives the other quadrants. At n = 83, a prime, this
avoids the slow path of an FFT.

A wall axis has an odd number of cell-centered points. Measured from the central one, its even modes are cosines and
its odd modes are sines, so the same scheme applies.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mixkern.kernels.integrator import step_state, workspace
from mixkern.kernels.jit import jit_entry_point, jit_inline, jit_internal
from mixkern.kernels.plan import StepPlan
from mixkern.kernels.quadratic_forms import QuadraticForms, evaluate_forms
from mixkern.kernels.simd import allocate_aligned, copy_aligned, lanes, load, round_up_to_lanes, splat, store
from mixkern.support.typing import Array

REGISTER_TILE_SIZE = 3  # rows, and vectors in each row, of a matrix product that are held in registers
_MATRIX_COUNT = 5  # in the scratch array: the four coefficient matrices, and an intermediate product


class GridSampler(NamedTuple):
    """The fold, as a list of terms, and the transforms. Matrix 2 sy + sx has a sine in y if sy, and in x if sx.

    The matrices form the pairs (0, 3) and (1, 2), which hold real and imaginary parts. The terms accumulate half the
    sum and half the difference of each pair, so that an entry of a periodic state is a single term. The fold is limited
    by its loads, so a term is one word and shares its weight.
    """

    mean_index: int  # the mean is no term, so that a state with only imaginary parts besides it needs only one pair
    terms: Array  # (term,), grouped by weight: the state's index in the high 32 bits, the matrices' in the low ones
    group_weights: Array  # (group,)
    group_offsets: Array  # (group + 1,): into `terms`
    is_pair_used: Array  # (2,)
    y_waves: Array  # (cosine or sine, point, mode), padded with zeros
    x_waves: Array  # (cosine or sine, mode, point), padded with zeros
    y_origin: int  # the index of the point about which the waves are even or odd
    x_origin: int


class _AxisFold(NamedTuple):
    """On the points, mode p equals factors[0, p] waves[0, rows[p]] + factors[1, p] waves[1, rows[p]]."""

    rows: Array
    factors: Array
    waves: Array  # (cosine or sine, row, distance from the origin)
    origin: int


def _fold_axis(modes: Array, size: int, *, is_wall: bool) -> _AxisFold:
    rows = np.arange(size // 2 + 1)
    period = 2 * size if is_wall else size
    folded = (modes + period // 2) % period - period // 2
    signs = np.where(folded < 0, -1, 1)
    if not is_wall:
        angles = 2 * np.pi / size * np.outer(rows, rows)
        factors = np.array([np.ones(len(modes)), 1j * signs])
        return _AxisFold(np.abs(folded), factors, np.array([np.cos(angles), np.sin(angles)]), 0)
    # The sines of ±m cancel, and cos(π m (ξ + 1/2)) = cos(π m / 2) cos(π m ξ) − sin(π m / 2) sin(π m ξ).
    factors = np.rint([np.cos(np.pi / 2 * modes), -signs * np.sin(np.pi / 2 * modes)])
    cosines = np.cos(np.pi / size * np.outer(2 * rows, rows))
    sines = np.sin(np.pi / size * np.outer(2 * rows + 1, rows))
    return _AxisFold(np.abs(folded) // 2, factors, np.array([cosines, sines]), size // 2)


def build_grid_sampler(state_indices: Array, size: int, is_wall: tuple[bool, bool], dtype: DTypeLike) -> GridSampler:
    """Return the tables for `size` × `size` points. `state_indices` is the layout's (2 Ky + 1, Kx + 1, 2) table."""
    cutoff_y = len(state_indices) // 2
    fold_y = _fold_axis(np.arange(-cutoff_y, cutoff_y + 1), size, is_wall=is_wall[0])
    fold_x = _fold_axis(np.arange(state_indices.shape[1]), size, is_wall=is_wall[1])
    wave_count = size // 2 + 1
    tile_count = math.ceil(wave_count / REGISTER_TILE_SIZE)
    row_count = REGISTER_TILE_SIZE * tile_count
    stride = REGISTER_TILE_SIZE * round_up_to_lanes(tile_count, dtype)
    waves = np.zeros((2, 2, row_count, stride))
    waves[0, :, :wave_count, :wave_count] = fold_y.waves.transpose(0, 2, 1)
    waves[1, :, :wave_count, :wave_count] = fold_x.waves

    mean_index = int(state_indices[cutoff_y, 0, 0])
    y, x, part = np.nonzero((state_indices >= 0) & (state_indices != mean_index))
    coefficients = np.where(x > 0, 2, 1) * 1j**part  # a mode with mx > 0 represents its conjugate too
    contributions = (coefficients * fold_y.factors[:, None, y] * fold_x.factors[:, x]).real.reshape(4, -1)
    weights = (contributions[[0, 1, 1, 0]] + np.array([[1], [1], [-1], [-1]]) * contributions[[3, 2, 2, 3]]) / 2
    entries, matrices = np.nonzero(weights.T)
    matrix_indices = (matrices * row_count + fold_y.rows[y[entries]]) * stride + fold_x.rows[x[entries]]
    terms = state_indices[y, x, part][entries].astype(np.uint64) << np.uint64(32) | matrix_indices.astype(np.uint64)
    group_weights, groups = np.unique(weights[matrices, entries], return_inverse=True)
    return GridSampler(
        mean_index,
        terms[np.argsort(groups, kind="stable")],
        group_weights.astype(dtype),
        np.concat([[0], np.bincount(groups).cumsum()]),
        np.array([weights[[0, 3]].any(), weights[[1, 2]].any()]),
        copy_aligned(waves[0], dtype),
        copy_aligned(waves[1], dtype),
        fold_y.origin,
        fold_x.origin,
    )


@jit_inline
def _accumulate_row(sums: Any, factor: float, row: Any) -> Any:
    return sums[0] + factor * row[0], sums[1] + factor * row[1], sums[2] + factor * row[2]


@jit_internal
def _multiply_matrices(left: Array, right: Array, out: Array) -> None:
    """Multiply square matrices with padded rows."""
    row_count, stride = left.shape
    width = lanes(out)
    zero = splat(out, 0.0)
    for i in range(0, row_count, REGISTER_TILE_SIZE):
        for j in range(0, stride, REGISTER_TILE_SIZE * width):
            first = second = third = (zero, zero, zero)
            for k in range(row_count):
                offset = k * stride + j
                row = load(right, offset), load(right, offset + width), load(right, offset + 2 * width)
                first = _accumulate_row(first, left[i, k], row)
                second = _accumulate_row(second, left[i + 1, k], row)
                third = _accumulate_row(third, left[i + 2, k], row)
            for tile_row, sums in enumerate((first, second, third)):
                for tile_column, total in enumerate(sums):
                    store(out, (i + tile_row) * stride + j + tile_column * width, total)


@jit_internal
def _sample_state(sampler: GridSampler, state: Array, scratch: Array, out: Array) -> None:
    _, row_count, stride = sampler.x_waves.shape
    matrix_size = row_count * stride
    size = len(out)
    for i in range(4 * matrix_size):
        scratch[i] = 0
    for group, weight in enumerate(sampler.group_weights):
        for term in sampler.terms[sampler.group_offsets[group] : sampler.group_offsets[group + 1]]:
            scratch[np.uint32(term)] += weight * state[term >> np.uint64(32)]
    matrices = scratch.reshape(_MATRIX_COUNT, row_count, stride)
    product = matrices[_MATRIX_COUNT - 1]
    for pair in range(2):
        if sampler.is_pair_used[pair]:
            first = matrices[pair]
            second = matrices[3 - pair]
            for i in range(0, matrix_size, lanes(state)):
                half_sum = load(first, i)
                half_difference = load(second, i)
                store(first, i, half_sum + half_difference)
                store(second, i, half_sum - half_difference)
            for index in (pair, 3 - pair):
                _multiply_matrices(sampler.y_waves[index // 2], matrices[index], product)
                _multiply_matrices(product, sampler.x_waves[index % 2], matrices[index])

    right_values = product[0]  # at increasing distance from the origin in x, on either side
    left_values = product[1]
    mean = splat(state, state[sampler.mean_index])
    left_origin = sampler.x_origin if sampler.x_origin else size
    for y in range(size):
        row = min(y, size - y)
        sign = state.dtype.type(1 if 2 * y <= size else -1)
        for x in range(0, stride, lanes(state)):
            offset = row * stride + x
            cosine = mean + load(scratch, offset) + sign * load(scratch, 2 * matrix_size + offset)
            sine = load(scratch, matrix_size + offset) + sign * load(scratch, 3 * matrix_size + offset)
            store(right_values, x, cosine + sine)
            store(left_values, x, cosine - sine)
        out_y = y + sampler.y_origin
        out_row = out[np.uintp(out_y - size if out_y >= size else out_y)]
        for x in range(size // 2 + 1):
            out_row[np.uintp(sampler.x_origin + x)] = right_values[x]
        for x in range(1, (size + 1) // 2):
            out_row[np.uintp(left_origin - x)] = left_values[np.uintp(x)]


@jit_entry_point
def sample_states(sampler: GridSampler, states: Array, frame_count: int, frames: Array) -> None:
    """Write each state to each of the last `frame_count` channels of `frames` (member, channel, size, size)."""
    scratch = allocate_aligned(_MATRIX_COUNT * sampler.x_waves[0].size, states.dtype)
    last_channel = frames.shape[1] - 1
    for member in range(len(states)):
        _sample_state(sampler, states[member], scratch, frames[member, last_channel])
        source = frames[member, last_channel].ravel()
        for age in range(1, frame_count):
            target = frames[member, last_channel - age].ravel()
            for i in range(len(source)):
                target[i] = source[i]


@jit_entry_point
def integrate_with_sampling(
    plan: StepPlan,
    states: Array,
    amplitudes: Array,
    step_counts: Array,
    sampler: GridSampler,
    frames: Array,
    forms: QuadraticForms,
    values: Array,
) -> None:
    """Step each state in its own steady flow, with a frame after each of `step_counts`.

    The frames fill the last channels of `frames` (member, channel, size, size). `values` (member, f) receives the
    final values of `forms`.
    """
    work = workspace(plan)
    scratch = allocate_aligned(_MATRIX_COUNT * sampler.x_waves[0].size, states.dtype)
    first_channel = frames.shape[1] - len(step_counts)
    for member in range(len(states)):
        for frame in range(len(step_counts)):
            step_state(plan, states[member], amplitudes[member], step_counts[frame], work)
            _sample_state(sampler, states[member], scratch, frames[member, first_channel + frame])
        evaluate_forms(forms, states[member], values[member])
