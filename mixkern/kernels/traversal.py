"""The order in which up to four dependent sweeps visit the lines of a partition.

The sweeps traverse the lines together in blocks, each one stencil radius behind the previous one, so a line is fetched
into the first-level cache once per traversal and not once per sweep.

A team of threads splits the lines into slabs. In the first phase each thread sweeps a trapezoid: its slab, narrowed
by one stencil radius per sweep at the inner boundaries, which needs no result of another thread. The second phase
completes the triangles between them. Every entry is computed as by one thread, so results are bitwise equal.
"""

from typing import NamedTuple

from mixkern.kernels.advection.interface import SweepSchedule
from mixkern.kernels.jit import jit_inline
from mixkern.kernels.plan import StepPlan

SWEEPS_PER_TRAVERSAL = 4  # `SweepSchedule.max_line_growth` is defined for this number


class Window(NamedTuple):
    """Sweep s covers the lines from `start + s · start_slope` to `stop + s · stop_slope`."""

    start: int
    stop: int
    start_slope: int
    stop_slope: int


@jit_inline
def count_phases(plan: StepPlan) -> int:
    """Return the number of phases in a traversal. The team must meet after each."""
    return 1 if plan.team.size == 1 or plan.schedule.is_collective else 2


@jit_inline
def get_window(plan: StepPlan, phase: int, line_count: int) -> Window:
    """Return the lines that this thread sweeps in a phase."""
    if count_phases(plan) == 1:
        return Window(0, line_count, 0, 0)
    rank = plan.team.rank
    radius = plan.schedule.stencil_radius
    min_slab_size = 2 * SWEEPS_PER_TRAVERSAL * radius + 1
    slab_count = max(1, min(plan.team.size, line_count // min_slab_size))
    if rank >= slab_count:
        return Window(0, 0, 0, 0)
    start = line_count * rank // slab_count
    start_slope = radius if rank > 0 else 0
    if phase == 1:
        return Window(start, start, -start_slope, start_slope)
    return Window(start, line_count * (rank + 1) // slab_count, start_slope, -radius if rank < slab_count - 1 else 0)


@jit_inline
def get_block_starts(schedule: SweepSchedule, window: Window) -> range:
    """Return the successive positions of the first sweep."""
    lag = (SWEEPS_PER_TRAVERSAL - 1) * (schedule.stencil_radius + window.stop_slope)
    return range(window.start, window.stop + lag, schedule.block_size)


@jit_inline
def get_sweep_lines(schedule: SweepSchedule, window: Window, block_start: int, sweep: int) -> range:
    """Return the lines of one sweep, which may be none, when the first sweep is at `block_start`."""
    start = block_start - sweep * schedule.stencil_radius
    stop = min(start + schedule.block_size, window.stop + sweep * window.stop_slope)
    return range(max(start, window.start + sweep * window.start_slope), stop)
