"""Time stepping of particles through a schedule of amplitudes."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixkern.flows.flow import Flow
from mixkern.kernels.advection.interface import TruncatedFlow
from mixkern.kernels.tracers import ParticleBatch, build_velocity_field
from mixkern.solver.time_step import Amplitudes, StepSizeSelector, validate_schedule
from mixkern.support.parallel import map_indices, raise_if_cancelled, resolve_worker_count
from mixkern.support.typing import ComplexArray, FloatArray
from mixkern.support.validation import validate_instance, validate_real_array

# A particle takes the step that a solver would need for this multiple of the flow's wavenumbers.
_WAVENUMBER_FACTOR = 30
_MIN_BANDWIDTH_FRACTION = 1 / 16  # keeps the phase change of the highest mode below one radian per step
_BATCH_SIZE = 1024  # particles in one task, which then stay in the cache
_CALL_DURATION_NS = 1e8  # between checks for cancellation


class Interval(NamedTuple):
    """Equal steps between two consecutive times."""

    amplitudes: FloatArray  # (1, m) if steady, or else (2 step_count + 1, m), at every half step
    dt: float  # negative in backward time
    step_count: int

    def reverse(self) -> Interval:
        """Return the interval that undoes this one."""
        return Interval(self.amplitudes[::-1].copy(), -self.dt, self.step_count)


class TracerIntegrator:
    """A validated flow and schedule. `intervals[i]` leads from `times[i]` to `times[i + 1]`."""

    def __init__(self, flow: Flow, amplitudes: Amplitudes, times: ArrayLike, workers: int) -> None:
        self.flow = validate_instance("flow", flow, Flow)
        self.times = validate_real_array("times", times)
        self._workers = resolve_worker_count(workers)
        self.intervals = _plan_intervals(flow, amplitudes, self.times)
        self._field = build_velocity_field(convert_flow(flow))
        # This is independent of the actual batch size, because the deformation is rescaled at the start of each call.
        self._max_steps_per_call = math.ceil(_CALL_DURATION_NS / (_BATCH_SIZE * self._field.estimate_step_cost_ns()))

    def map_batches(
        self, task: Callable[[ParticleBatch, slice], None], positions: ComplexArray, intervals: Sequence[Interval]
    ) -> None:
        """Call `task(particles, indices)` on batches of `positions` (n,) in parallel. `intervals` sets the cost."""
        batch_size = max(1, min(_BATCH_SIZE, math.ceil(len(positions) / self._workers)))
        step_count = sum(interval.step_count for interval in intervals)

        def run_batch(index: int) -> None:
            indices = slice(index * batch_size, (index + 1) * batch_size)
            task(ParticleBatch(positions[indices]), indices)

        cost_ns = batch_size * step_count * self._field.estimate_step_cost_ns()
        map_indices(run_batch, math.ceil(len(positions) / batch_size), self._workers, cost_ns=cost_ns)

    def advance(self, particles: ParticleBatch, intervals: Sequence[Interval]) -> None:
        """Advance `particles` in place, in kernel calls that are short enough to be interrupted."""
        for amplitudes, dt, total_step_count in intervals:
            for first_step in range(0, total_step_count, self._max_steps_per_call):
                raise_if_cancelled()
                step_count = min(self._max_steps_per_call, total_step_count - first_step)
                rows = slice(None) if len(amplitudes) == 1 else slice(2 * first_step, 2 * (first_step + step_count) + 1)
                particles.advance(self._field, amplitudes[rows], dt, step_count)

    def compute_final_positions(self, positions: ComplexArray, intervals: Sequence[Interval]) -> ComplexArray:
        """Return the positions (n,) after `intervals`."""
        final_positions = np.empty_like(positions)

        def advance_batch(particles: ParticleBatch, indices: slice) -> None:
            self.advance(particles, intervals)
            final_positions[indices] = particles.get_positions()

        self.map_batches(advance_batch, positions, intervals)
        return final_positions


def convert_flow(flow: Flow) -> TruncatedFlow:
    """Return all modes of `flow` in the form that kernels take."""
    bandwidth_y, bandwidth_x = flow.bandwidth.tolist()
    return TruncatedFlow((bandwidth_y, bandwidth_x), flow.period, flow.modes, flow.streamfunction, flow.mean)


def _plan_intervals(flow: Flow, amplitudes: Amplitudes, times: FloatArray) -> list[Interval]:
    """Divide each interval of increasing or decreasing `times` into steps."""
    if times.ndim != 1 or len(times) < 2 or abs(np.sign(np.diff(times)).sum()) < len(times) - 1:
        raise ValueError(f"times must be two or more increasing, or decreasing, times, not {times.tolist()!r:.60}")
    is_backward = times[1] < times[0]
    schedule, _ = validate_schedule(flow, amplitudes, -times if is_backward else times)
    if not callable(schedule) and schedule.ndim != 2:
        raise ValueError(f"amplitudes must be (m,) or (intervals, m), with no batch axes, not {schedule.shape}")
    wavenumbers = _WAVENUMBER_FACTOR * 2 * np.pi * _compute_effective_bandwidth(flow) / flow.period
    selector = StepSizeSelector(flow, wavenumbers, 4 * flow.bandwidth + 32)
    total_duration = abs(times[-1] - times[0])
    intervals = []
    for index, (start, stop) in enumerate(itertools.pairwise(times.tolist())):
        duration = abs(stop - start)
        if callable(schedule):
            samples = selector.sample_amplitudes(schedule, min(start, stop), max(start, stop), total_duration)
            step_count = len(samples) // 2
        else:
            samples = schedule[index : index + 1]
            step_count = selector.compute_step_count(selector.compute_max_frequency(samples), duration)
        interval = Interval(samples.copy(), duration / step_count, step_count)
        intervals.append(interval.reverse() if is_backward else interval)
    return intervals


def _compute_effective_bandwidth(flow: Flow) -> FloatArray:
    """Return the mode numbers (my, mx) that determine the error of RK4, which scales as |u| m⁴ for one mode."""
    speeds = np.abs(flow.streamfunction) * np.hypot(*flow.wavenumbers.T)
    speeds = speeds[speeds.any(axis=1)]
    energy_fractions = (speeds / np.linalg.norm(speeds, axis=1, keepdims=True)) ** 2
    eighth_moments = energy_fractions @ flow.modes.astype(float) ** 8
    return np.maximum(eighth_moments.max(axis=0, initial=0) ** (1 / 8), _MIN_BANDWIDTH_FRACTION * flow.bandwidth)
