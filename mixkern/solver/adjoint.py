"""The gradient driver: exact derivatives of the discrete solution. It never warns, and never changes its batch."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mixkern.kernels.adjoint import Tape
from mixkern.kernels.simd import allocate_aligned
from mixkern.solver.adjoint_methods import AdjointMethod, Controls, select_method
from mixkern.solver.adjoint_schedule import Chunk, plan_segments
from mixkern.solver.propagation import DISABLED_MONITORS, ResolutionMonitor, advance_states
from mixkern.solver.state import Intervals, SpectralBatch, require_kernel_array
from mixkern.solver.threads import MAX_CALL_NS
from mixkern.solver.time_step import IntervalSpec
from mixkern.support.parallel import map_indices, raise_if_cancelled, select_thread_count
from mixkern.support.typing import Array, FloatArray, IntArray
from mixkern.support.validation import check_element_count

MAX_GROUP_TAPE_BYTES = 4 * 2**20  # of runs that share kernel calls; more would leave the cache


class FunctionalCotangent(NamedTuple):
    """J is a function of the values of one of the batch's functionals at some times."""

    functional_index: int
    time_indices: Sequence[int]  # from 0 to the number of intervals
    differentiate: Callable[[FloatArray], FloatArray]  # from the values (run, time) to ∂J/∂values


class FieldCotangent(NamedTuple):
    """J is the sum of `fields[i] * c` at the times `time_indices[i]`, over i and the grid points."""

    fields: FloatArray
    time_indices: Sequence[int]


type Cotangent = FunctionalCotangent | FieldCotangent


class GradientResult(NamedTuple):
    """The measurements of a run and the derivatives of J. From `compute_gradients`, each has a leading run axis."""

    values: FloatArray  # (interval + 1, f): the batch's functionals at the start and after each interval
    amplitude_gradient: FloatArray  # (interval, m), or (interval, 1) along given directions
    resolution_indicator: FloatArray  # NaN if the run was not monitored
    initial_adjoint: SpectralBatch | None = None

    def compute_field_gradient(self) -> FloatArray:
        """Return ∂J/∂c at the start, (ny, nx). It is complete if the layout stores the sectors of the cotangent."""
        assert self.initial_adjoint is not None
        return self.initial_adjoint.to_fields()[0] / self.initial_adjoint.system.grid.size


class _Recording(NamedTuple):
    """What the backward pass needs of one chunk."""

    chunk: Chunk
    tape: Tape
    final_states: Array  # empty unless J depends on them


class _Schedule(NamedTuple):
    """How the runs with one sequence of plans are differentiated."""

    method: AdjointMethod
    segments: list[list[Chunk]]


def compute_gradient(
    batch: SpectralBatch, amplitudes: FloatArray, intervals: Intervals, cotangent: Cotangent
) -> GradientResult:
    """Integrate a batch of one member through `amplitudes` (interval, m); differentiate J in those and in the field."""
    controls = _prepare_controls(amplitudes[None], None)
    schedule = _plan_schedule(batch, controls, intervals, cotangent)
    values, gradient, indicators, adjoint = _differentiate_runs(batch, controls, schedule, cotangent, is_monitored=True)
    return GradientResult(values[0], gradient[0], indicators[0], adjoint)


def compute_gradients(
    batch: SpectralBatch,
    amplitudes: FloatArray,
    interval: IntervalSpec,
    cotangent: Cotangent,
    member_indices: IntArray,
    *,
    directions: FloatArray | None = None,
    is_monitored: bool = True,
    workers: int = 1,
) -> GradientResult:
    """Integrate run r through `amplitudes[r]`, (interval, m), from member `member_indices[r]`, and differentiate J.

    With `directions`, shaped like `amplitudes`, only the derivative along each row is returned, which can be faster.
    Short runs with a common plan share their kernel calls, which does not affect the result.
    """
    controls = _prepare_controls(amplitudes, directions)
    run_count, interval_count, flow_count = amplitudes.shape
    result = GradientResult(
        values=np.empty((run_count, interval_count + 1, len(batch.functionals))),
        amplitude_gradient=np.empty((run_count, interval_count, flow_count if directions is None else 1)),
        resolution_indicator=np.empty(run_count),
    )
    common_schedule = None
    group_count = run_count
    if run_count > 1 and batch.is_plan_shared(interval):
        common_schedule = _plan_schedule(batch, controls, interval, cotangent)
        group_count = _count_groups(batch, common_schedule, run_count, workers)

    def differentiate_group(group: int) -> None:
        runs = slice(run_count * group // group_count, run_count * (group + 1) // group_count)
        group_controls = controls.select(runs)
        schedule = common_schedule or _plan_schedule(batch, group_controls, interval, cotangent)
        members = batch.select(member_indices[runs])
        group_result = _differentiate_runs(members, group_controls, schedule, cotangent, is_monitored)
        result.values[runs], result.amplitude_gradient[runs], result.resolution_indicator[runs], _ = group_result

    map_indices(differentiate_group, group_count, workers)
    return result


def _prepare_controls(amplitudes: FloatArray, directions: FloatArray | None) -> Controls:
    return Controls(require_kernel_array(amplitudes), None if directions is None else require_kernel_array(directions))


def _plan_schedule(batch: SpectralBatch, controls: Controls, intervals: Intervals, cotangent: Cotangent) -> _Schedule:
    """Return the schedule for the first run of `controls`."""
    groups = batch.plan_intervals(controls.amplitudes[0], intervals)
    method = select_method(batch, groups, controls.directions is not None)
    return _Schedule(method, plan_segments(batch, groups, method, set(cotangent.time_indices)))


def _count_groups(batch: SpectralBatch, schedule: _Schedule, run_count: int, workers: int) -> int:
    """Return the number of groups of runs that share kernel calls: as few as fit, and the same for each thread."""
    chunk, *other_chunks = (chunk for segment in schedule.segments for chunk in segment)
    if other_chunks:  # the arrays of a chunk would not be contiguous
        return run_count
    tape_bytes = chunk.tape_size * batch.layout.dtype.itemsize
    max_group_size = max(1, int(min(MAX_GROUP_TAPE_BYTES / max(tape_bytes, 1), MAX_CALL_NS / max(chunk.call_cost, 1))))
    thread_count = select_thread_count(run_count, workers, chunk.call_cost)
    return min(run_count, thread_count * math.ceil(run_count / max_group_size / thread_count))


def _differentiate_runs(
    batch: SpectralBatch, controls: Controls, schedule: _Schedule, cotangent: Cotangent, is_monitored: bool
) -> GradientResult:
    """Differentiate one run from each member of `batch`. Several require a schedule of one chunk."""
    method, segments = schedule
    run_count, interval_count, flow_count = controls.amplitudes.shape
    buffer_size = run_count * max(sum(chunk.tape_size for chunk in segment) for segment in segments)
    check_element_count("the gradient's checkpoints", buffer_size + len(segments) * batch.states.size)
    buffer = allocate_aligned(buffer_size, batch.layout.dtype)
    checkpoints = batch.layout.allocate_states(len(segments), run_count)
    monitor = batch.create_monitor() if is_monitored else None
    values = np.empty((run_count, interval_count + 1, len(batch.functionals)))
    interval_values = np.empty_like(values[:, 1:], order="C")

    def record_segment(index: int, monitor: ResolutionMonitor | None) -> list[_Recording]:
        return _record_chunks(method, segments[index], controls, checkpoints[index], monitor, buffer, interval_values)

    checkpoints[0] = batch.states
    for index, segment in enumerate(segments[:-1], 1):
        checkpoints[index] = checkpoints[index - 1]
        for plan, rows, _, _ in segment:
            amplitudes = controls.amplitudes[:, rows]
            advance_states(plan, checkpoints[index], amplitudes, batch.forms, interval_values[:, rows], monitor)
    recordings = record_segment(-1, monitor)
    values[:, 0] = batch.compute_values()
    values[:, 1:] = interval_values
    indicators = np.array([math.nan] * run_count if monitor is None else monitor.compute_indicators(checkpoints[-1]))

    adjoints = batch.layout.allocate_states(run_count)
    gradient = np.zeros((run_count, interval_count, flow_count if controls.directions is None else 1))
    add_cotangent = _build_cotangent_adder(batch, cotangent, values, adjoints)
    for index in reversed(range(len(segments))):
        for (plan, rows, _, time_index), tape, final_states in reversed(recordings):
            raise_if_cancelled()
            add_cotangent(time_index, final_states)
            gradient[:, rows] += method.backpropagate_tape(plan, controls.select(slice(None), rows), tape, adjoints)
        if index > 0:
            recordings = record_segment(index - 1, None)
    add_cotangent(0, batch.states)
    return GradientResult(values, gradient, indicators, batch.with_states(adjoints))


def _record_chunks(
    method: AdjointMethod,
    chunks: list[Chunk],
    controls: Controls,
    states: Array,
    monitor: ResolutionMonitor | None,
    buffer: Array,
    values: FloatArray,
) -> list[_Recording]:
    """Advance `states` through `chunks`, with their tapes in `buffer`, and write `values[run, interval]`."""
    recordings = []
    monitor_state = DISABLED_MONITORS[states.dtype]
    for chunk in chunks:
        raise_if_cancelled()
        chunk_controls = controls.select(slice(None), chunk.rows)
        if monitor is not None:
            strain_rates = monitor.compute_strain_rates(chunk_controls.amplitudes)
            monitor_state = monitor.get_kernel_state(chunk.plan, strain_rates)
        size = len(states) * chunk.tape_size
        tape = method.record_tape(
            chunk.plan, chunk_controls, states, monitor_state, buffer[:size], values[:, chunk.rows]
        )
        recordings.append(_Recording(chunk, tape, states[:0] if chunk.time_index is None else states.copy()))
        buffer = buffer[size:]
    return recordings


def _build_cotangent_adder(
    batch: SpectralBatch, cotangent: Cotangent, values: FloatArray, adjoints: Array
) -> Callable[[int | None, Array], None]:
    """Return a function of a time index and the states then, which adds the explicit ∂J/∂c there to `adjoints`."""
    terms_by_time: dict[int | None, list[int]] = {}
    for term, time_index in enumerate(cotangent.time_indices):
        terms_by_time.setdefault(time_index, []).append(term)
    if isinstance(cotangent, FunctionalCotangent):
        functional_values = values[..., cotangent.functional_index].take(cotangent.time_indices, 1)
        derivatives = cotangent.differentiate(functional_values).astype(adjoints.dtype)

    def add_cotangent(time_index: int | None, states: Array) -> None:
        for term in terms_by_time.get(time_index, ()):
            if isinstance(cotangent, FunctionalCotangent):
                adjoints[:] += derivatives[:, term, None] * batch.compute_cotangent(states, cotangent.functional_index)
            else:
                system = batch.system
                adjoints[:] += system.grid.size * batch.layout.pack(system.compute_spectra(cotangent.fields[term]))

    return add_cotangent
