"""The monitored forward driver."""

import itertools
import math
from collections.abc import Iterator, Sequence
from collections.abc import Set as AbstractSet
from typing import NamedTuple

import numpy as np

from mixkern.solver.propagation import ResolutionMonitor, advance_states
from mixkern.solver.state import Intervals, SpectralBatch, require_kernel_array, split_at_times
from mixkern.solver.threads import ThreadTeam, create_team
from mixkern.solver.time_step import IntervalSpec
from mixkern.solver.unsteady import SampledInterval, advance_unsteady
from mixkern.support.parallel import map_indices, resolve_worker_count
from mixkern.support.typing import FloatArray, IntArray
from mixkern.support.validation import check_element_count

MIN_GROUP_NS = 1e6  # shorter runs with a common plan share their calls, which does not affect the result


class Trajectory(NamedTuple):
    """The measurements of some runs."""

    values: FloatArray  # (run, interval + 1, f): the batch's functionals at the start and after each interval
    fields: FloatArray  # (run, saved time, ny, nx)
    resolution_indicator: FloatArray  # (run,)


class PiecewiseConstant(NamedTuple):
    """The amplitudes (run, interval, m) of some runs, and their intervals."""

    amplitudes: FloatArray
    intervals: Intervals


type Schedule = PiecewiseConstant | list[SampledInterval]


def integrate(
    batch: SpectralBatch,
    amplitudes: FloatArray,
    intervals: Intervals,
    *,
    member_indices: IntArray | None = None,
    save_indices: Sequence[int] = (),
    workers: int = 1,
) -> Trajectory:
    """Integrate run r through `amplitudes[r]`, (interval, m), from member `member_indices[r]`, by default r.

    `save_indices` are the times, from 0 to the number of intervals, whose fields are returned. `batch` is not changed,
    and no warning is emitted.
    """
    run_count, interval_count, _ = amplitudes.shape
    grid = batch.system.grid
    values_shape = run_count, interval_count + 1, len(batch.functionals)
    check_element_count("the result", run_count * (len(save_indices) * grid.size + interval_count))
    trajectory = Trajectory(
        np.empty(values_shape),
        np.empty((run_count, len(save_indices), *grid.shape), batch.system.dtype),
        np.empty(run_count),
    )
    group_size = 1
    if run_count > 1 and isinstance(intervals, IntervalSpec) and batch.is_plan_shared(intervals):
        run_cost = interval_count * batch.get_plan(intervals).cost + batch.layout.size
        group_size = math.ceil(min(MIN_GROUP_NS / run_cost, run_count / resolve_worker_count(workers)))
    member_indices = np.arange(run_count) if member_indices is None else member_indices

    def integrate_group(group: int) -> None:
        runs = slice(group * group_size, (group + 1) * group_size)
        schedule = PiecewiseConstant(amplitudes[runs], intervals)
        team = create_team(workers, run_count)
        trajectory.values[runs], trajectory.resolution_indicator[runs] = integrate_members(
            batch.select(member_indices[runs]), schedule, save_indices, trajectory.fields[runs], team
        )

    map_indices(integrate_group, math.ceil(run_count / group_size), workers)
    return trajectory


def integrate_members(
    batch: SpectralBatch, schedule: Schedule, save_indices: Sequence[int], fields: FloatArray, team: ThreadTeam | None
) -> tuple[FloatArray, list[float]]:
    """Advance `batch` in place, and write each member's field at the time `save_indices[i]` to `fields[member, i]`.

    Several members require piecewise-constant amplitudes with a shared plan. Returns the functionals
    (member, interval + 1, f) and the resolution indicators.
    """
    field_indices: dict[int, list[int]] = {}
    for field_index, time_index in enumerate(save_indices):
        field_indices.setdefault(time_index, []).append(field_index)
    monitor = batch.create_monitor()
    if isinstance(schedule, PiecewiseConstant):
        values = np.empty((len(batch), schedule.amplitudes.shape[1] + 1, len(batch.functionals)))
        stops = _advance_piecewise(batch, schedule, field_indices.keys(), values, monitor, team)
    else:
        values = np.empty((len(batch), len(schedule) + 1, len(batch.functionals)))
        stops = _advance_sampled(batch, schedule, values[0], monitor, team)
    values[:, 0] = batch.compute_values()
    for time_index in itertools.chain([0], stops):
        if time_index in field_indices:
            # One at a time: the rounding of a transform can depend on the other lines of its call.
            for member, state in enumerate(batch.states):
                field = batch.with_states(state).to_fields()
                for field_index in field_indices[time_index]:
                    fields[member, field_index] = field
    return values, monitor.compute_indicators(batch.states)


def _advance_piecewise(
    batch: SpectralBatch,
    schedule: PiecewiseConstant,
    saved_times: AbstractSet[int],
    values: FloatArray,
    monitor: ResolutionMonitor,
    team: ThreadTeam | None,
) -> Iterator[int]:
    """Advance to the next saved time or change of plan, and yield its index."""
    for plan, rows in batch.plan_intervals(schedule.amplitudes[0], schedule.intervals):
        for start, stop in itertools.pairwise(split_at_times(rows, saved_times)):
            amplitudes = require_kernel_array(schedule.amplitudes[:, start:stop])
            out = np.empty((len(batch), stop - start, len(batch.functionals)))
            advance_states(plan, batch.states, amplitudes, batch.forms, out, monitor, team)
            values[:, start + 1 : stop + 1] = out
            yield stop


def _advance_sampled(
    member: SpectralBatch,
    schedule: list[SampledInterval],
    values: FloatArray,
    monitor: ResolutionMonitor,
    team: ThreadTeam | None,
) -> Iterator[int]:
    """Advance through the next interval, and yield the index of its end."""
    for time_index, interval in enumerate(schedule, 1):
        advance_unsteady(member.tables, member.states[0], interval, monitor, team)
        values[time_index] = member.compute_values()[0]
        yield time_index
