"""Skipping the outer lines of the spectrum while the field has not reached them, or diffusion keeps them empty.

A line counts as empty below `NEGLIGIBLE_ROUNDOFF_FRACTION` of the first line's rounding error. It is then set to
zero, so that a step depends on the state alone, however a run is divided into calls. The threads of a team all trim
the same lines at once; they write only zeros over negligible values, so they reach the same count.
"""

import numpy as np

from mixkern.kernels.advection.interface import SweepSchedule
from mixkern.kernels.jit import jit_inline
from mixkern.kernels.simd import fill_zeros
from mixkern.kernels.stages import StageBuffers
from mixkern.support.typing import Array

NEGLIGIBLE_ROUNDOFF_FRACTION = 1 / 16  # at 1, float32 loses accuracy


@jit_inline
def _compute_line_norm(schedule: SweepSchedule, values: Array, line: int) -> float:
    start = schedule.origin + line * schedule.line_size
    total = values.dtype.type(0)
    for i in range(start, start + schedule.line_size):
        total += abs(values[np.uintp(i)])
    return float(total)


@jit_inline
def clear_lines(schedule: SweepSchedule, values: Array, start: int, stop: int) -> None:
    """Set the lines from `start` to `stop` to zero."""
    fill_zeros(values, schedule.origin + start * schedule.line_size, schedule.origin + stop * schedule.line_size)


@jit_inline
def compute_negligible_norm(schedule: SweepSchedule, values: Array) -> float:
    """Return the 1-norm up to which a line of `values` counts as empty."""
    return float(_compute_line_norm(schedule, values, 0) * np.finfo(values.dtype).eps * NEGLIGIBLE_ROUNDOFF_FRACTION)


@jit_inline
def trim_lines(schedule: SweepSchedule, values: Array, line_count: int, negligible_norm: float) -> int:
    """Clear the empty outer lines of `values`, which is zero past `line_count`; return how many four sweeps fill."""
    if schedule.max_line_growth >= schedule.line_count:
        return schedule.line_count
    nonzero_count = line_count
    while nonzero_count > 1 and _compute_line_norm(schedule, values, nonzero_count - 1) <= negligible_norm:
        nonzero_count -= 1
    clear_lines(schedule, values, nonzero_count, line_count)
    return min(nonzero_count + schedule.max_line_growth, schedule.line_count)


@jit_inline
def update_active_line_count(schedule: SweepSchedule, c: Array, line_count: int) -> int:
    """Apply `trim_lines` with the threshold of `c` itself."""
    return trim_lines(schedule, c, line_count, compute_negligible_norm(schedule, c))


@jit_inline
def clear_stage_halo(schedule: SweepSchedule, buffers: StageBuffers, line_count: int) -> None:
    """Clear the lines of the stage values that a step of `line_count` lines reads but does not write."""
    for values in (buffers.v1, buffers.v2, buffers.v3):
        clear_lines(schedule, values, line_count, min(line_count + schedule.stencil_radius, schedule.line_count))
