"""The checkpoint schedule of a gradient.

A run is divided into *chunks*, each one kernel call, and those are packed into *segments* whose tapes fit in one
buffer. The forward pass stores a checkpoint at the start of each segment, and records only the last segment. The
backward pass records each earlier segment again from its checkpoint. Memory thus grows as the square root of the
number of steps, for the cost of at most one more forward run.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from mixkern.solver.adjoint_methods import AdjointMethod
from mixkern.solver.state import IntervalGroup, SpectralBatch, split_at_times
from mixkern.solver.tables import IntervalPlan
from mixkern.solver.threads import MAX_CALL_NS

MIN_TAPE_BYTES = 30 * 2**20  # glibc reuses blocks under 32 MiB, and maps larger ones again, with page faults
CALL_COST_IN_RUNS = 3  # the cost of the slower kernel call on a chunk, relative to that of advancing through it


class Chunk(NamedTuple):
    """Whole intervals with one plan, or some steps of one interval."""

    plan: IntervalPlan
    rows: slice
    tape_size: int
    time_index: int | None  # the time at its end, if that is one of the cotangent's

    @property
    def call_cost(self) -> float:
        """The estimated nanoseconds of the slower of its two kernel calls."""
        return float(CALL_COST_IN_RUNS * self.plan.cost * (self.rows.stop - self.rows.start))


def plan_segments(
    batch: SpectralBatch, groups: list[IntervalGroup], method: AdjointMethod, time_indices: set[int]
) -> list[list[Chunk]]:
    """Divide a run into segments of chunks. They are filled from the end, since the last is recorded only once."""
    layout = batch.layout
    total_size = sum((rows.stop - rows.start) * method.get_tape_size(plan) for plan, rows in groups)
    capacity = max(MIN_TAPE_BYTES // layout.dtype.itemsize, math.isqrt(total_size * layout.size))
    segments: list[list[Chunk]] = [[]]
    used_size = 0
    for group in reversed(groups):
        for chunk in _split_group_backward(group, method, capacity, time_indices):
            if used_size and used_size + chunk.tape_size > capacity:
                segments.append([])
                used_size = 0
            segments[-1].append(chunk)
            used_size += chunk.tape_size
    return [segment[::-1] for segment in reversed(segments)]


def _split_group_backward(
    group: IntervalGroup, method: AdjointMethod, capacity: int, time_indices: set[int]
) -> Iterator[Chunk]:
    """Yield chunks, the last first, that fit `capacity` and `MAX_CALL_NS` and contain none of `time_indices` inside."""
    plan, rows = group
    interval_size = method.get_tape_size(plan)
    max_interval_count = min(capacity / max(interval_size, 1), MAX_CALL_NS / max(CALL_COST_IN_RUNS * plan.cost, 1))
    if max_interval_count >= 1:
        for last, first in itertools.pairwise(reversed(split_at_times(rows, time_indices))):
            for start, stop in _split_range_backward(first, last, max_interval_count):
                time_index = stop if stop in time_indices else None
                yield Chunk(plan, slice(start, stop), (stop - start) * interval_size, time_index)
        return
    for row in reversed(range(rows.start, rows.stop)):
        for start, stop in _split_range_backward(0, plan.step_count, max_interval_count * plan.step_count):
            partial_plan = plan.with_step_count(stop - start)
            time_index = row + 1 if stop == plan.step_count and row + 1 in time_indices else None
            yield Chunk(partial_plan, slice(row, row + 1), method.get_tape_size(partial_plan), time_index)


def _split_range_backward(start: int, stop: int, max_length: float) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of pieces of a range, the last first. Each has at least one element."""
    length = max(1, int(max_length))
    for end in range(stop, start, -length):
        yield max(start, end - length), end
