"""The entries of observations: selected modes of spectral states, exact point values, and the control."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mixkern.kernels.jit import jit_entry_point
from mixkern.support.typing import Array

LOG_RATIO_RANGE = (-30.0, 10.0)
_SQUARED_NORM_FLOOR = 1e-300


class PointTable(NamedTuple):
    """The Fourier sum at p points, separated into a sum over mx for each distinct x, and then a sum over my.

    A lattice of points therefore costs only as much as one of its rows.
    """

    state_indices: Array  # (my, 2 (Kx + 1)): real and imaginary parts, alternating
    x_waves: Array  # (distinct x, real or imaginary part of the sum, 2 (Kx + 1))
    x_indices: Array  # (p,): into the distinct x
    y_waves: Array  # (my, p, 2): the factors of those two parts


def build_point_table(state_indices: Array, state_size: int, phases: Array, dtype: DTypeLike) -> PointTable:
    """Return the table for points (p, 2) whose rows are 2π (y, x) / period.

    `state_indices` is the layout's (2 Ky + 1, Kx + 1, 2) table, in which −1 is the state's last entry, a zero.
    """
    row_count, column_count, _ = state_indices.shape
    x_phases, x_indices = np.unique(phases[:, 1], return_inverse=True)
    mx = np.arange(column_count)
    x_factors = np.where(mx > 0, 2, 1) * np.exp(1j * np.outer(x_phases, mx))
    x_waves = np.stack([x_factors.conj().view(float), (1j * x_factors.conj()).view(float)], axis=1)
    my = np.arange(row_count) - row_count // 2
    y_waves = np.exp(-1j * np.outer(my, phases[:, 0])).view(float).reshape(row_count, -1, 2)
    flat_indices = (state_indices % state_size).reshape(row_count, -1).astype(np.uint32)
    return PointTable(flat_indices, x_waves.astype(dtype), x_indices.astype(np.uint32), y_waves)


@jit_entry_point
def evaluate_points(table: PointTable, states: Array, out: Array) -> None:
    """Write the values of `states[member]` at the points to `out[member]`, which is float64."""
    row_count, row_size = table.state_indices.shape
    row = np.empty(row_size, states.dtype)
    row_sums = np.empty((len(table.x_waves), 2))
    for member in range(len(states)):
        state = states[member]
        for point in range(out.shape[1]):
            out[member, point] = 0
        for y in range(row_count):
            for i in range(row_size):
                row[i] = state[table.state_indices[y, i]]
            for x in range(len(row_sums)):
                real = imaginary = states.dtype.type(0)
                for i in range(row_size):
                    real += table.x_waves[x, 0, i] * row[i]
                    imaginary += table.x_waves[x, 1, i] * row[i]
                row_sums[x, 0] = real
                row_sums[x, 1] = imaginary
            for point in range(out.shape[1]):
                column = table.x_indices[point]
                out[member, point] += table.y_waves[y, point, 0] * row_sums[column, 0]
                out[member, point] += table.y_waves[y, point, 1] * row_sums[column, 1]


@jit_entry_point
def gather_normalized(
    states: Array, indices: Array, factors: Array, squared_norms: Array, references: Array, out: Array
) -> None:
    """End each row of `out` with log10(squared norm / reference), and then `factors · state[indices] / norm`.

    The logarithm is clipped to `LOG_RATIO_RANGE`.
    """
    offset = out.shape[1] - len(indices)
    for member in range(len(states)):
        squared_norm = max(squared_norms[member], _SQUARED_NORM_FLOOR)
        log_ratio = math.log10(squared_norm / references[member])
        out[member, offset - 1] = min(max(log_ratio, LOG_RATIO_RANGE[0]), LOG_RATIO_RANGE[1])
        norm = math.sqrt(squared_norm)
        for i in range(len(indices)):
            out[member, np.uintp(offset + i)] = states[member, indices[i]] * factors[i] / norm


@jit_entry_point
def evaluate_harmonics(angles: Array, harmonic_count: int, out: Array) -> None:
    """Start each row of `out` with cos jθ and sin jθ, for j = 1, ..., `harmonic_count`."""
    for member in range(len(angles)):
        for j in range(harmonic_count):
            out[member, 2 * j] = math.cos((j + 1) * angles[member])
            out[member, 2 * j + 1] = math.sin((j + 1) * angles[member])


@jit_entry_point
def combine_rows(coefficients: Array, rows: Array, out: Array) -> None:
    """Start each row of `out` with `coefficients[member] @ rows`. Unlike BLAS, this starts no threads."""
    for member in range(len(out)):
        total = out[member]
        for i in range(rows.shape[1]):
            total[i] = 0
        for row in range(len(rows)):
            coefficient = rows.dtype.type(coefficients[member, row])
            if coefficient != 0:  # a discrete action selects one of many flows
                for i in range(rows.shape[1]):
                    total[i] += coefficient * rows[row, i]
