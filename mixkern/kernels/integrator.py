"""Time steps of a whole state, with either scheme and any advection operator, and the loops over intervals."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from mixkern.kernels.chebyshev import apply_series
from mixkern.kernels.jit import as_runtime_int, dispatch_on_type, jit_entry_point, jit_inline, jit_internal
from mixkern.kernels.plan import StepPlan, Workspace, combine_basis_flows, combine_forcing, dispatch_on_scheme
from mixkern.kernels.quadratic_forms import QuadraticForms, compute_weighted_dot, evaluate_forms
from mixkern.kernels.rk4 import step_partition
from mixkern.kernels.simd import allocate_aligned
from mixkern.kernels.stages import StageBuffers
from mixkern.support.typing import Array

# The entries of `MonitorState.totals`. "Pending" is since the last sample.
MONITOR_TOTAL_COUNT = 4
CUTOFF_INTEGRAL, ELAPSED_TIME, PENDING_STRAIN, PENDING_STEP_COUNT = range(MONITOR_TOTAL_COUNT)


class MonitorState(NamedTuple):
    """The integral over time of the strain rate times the weighted fraction of the variance near the cutoff."""

    weights: Array  # (at least 2, size): of the modes near the cutoff, and of the variance
    totals: Array  # (member, MONITOR_TOTAL_COUNT)
    strain_rates: Array  # (member, interval)
    sample_interval: int  # in steps; 0 disables the monitor


@jit_internal
def get_stage_buffers(plan: StepPlan, state: Array, partition: int, stages: Array) -> StageBuffers:
    """Return one partition of `state`, and the three parts of `stages`."""
    size = plan.schedule.partition_size
    c = state[partition * size : (partition + 1) * size]
    return StageBuffers(c, stages[:size], stages[size : 2 * size], stages[2 * size :])


def _allocate_row(terms: Array) -> Array:
    return allocate_aligned(terms.shape[1], terms.dtype)


# allocate_forcing(plan.forcing) returns the output array of `combine_forcing`, or None for an unforced plan.
allocate_forcing = dispatch_on_type(
    lambda terms: (lambda terms: None) if terms == types.none else _allocate_row, is_inline=False
)


@jit_entry_point
def workspace(plan: StepPlan) -> Workspace:
    """Allocate the buffers that `step` needs.

    Parameters
    ----------
    plan : StepPlan
        The ``plan`` of a `mixkern.Stepper`.

    Returns
    -------
    Workspace
        Buffers for one thread, reusable for any number of calls.
    """
    dtype = plan.basis.dtype
    stages_size = 3 * plan.schedule.partition_size
    buffer = plan.team_buffer
    if plan.team.size == 1:
        buffer = allocate_aligned(stages_size + plan.schedule.scratch_size, dtype)
    velocity = allocate_aligned(plan.basis.shape[1], dtype)
    return Workspace(buffer[:stages_size], velocity, buffer[stages_size:], allocate_forcing(plan.forcing))


def _step_with_rk4(plan: StepPlan, state: Array, amplitudes: Array, step_count: int, work: Workspace) -> None:
    combine_basis_flows(plan, amplitudes, work.velocity)
    combine_forcing(plan.forcing, amplitudes, work.forcing)
    velocities = (work.velocity, work.velocity, work.velocity)
    forcings = (work.forcing, work.forcing, work.forcing)
    for partition in range(plan.schedule.partition_count):
        buffers = get_stage_buffers(plan, state, partition, work.stages)
        step_partition(plan, partition, step_count, buffers, velocities, forcings, work.scratch, None)


def _step_with_series(plan: Any, state: Array, amplitudes: Array, step_count: int, work: Workspace) -> None:
    combine_basis_flows(plan, amplitudes, work.velocity)
    combine_forcing(plan.forcing, amplitudes, work.forcing)
    size = plan.schedule.partition_size
    terms = work.stages[: 2 * size]
    for partition in range(plan.schedule.partition_count):
        c = state[partition * size : (partition + 1) * size]
        for _ in range(step_count):
            apply_series(plan, plan.series, partition, c, work.velocity, work.forcing, terms, work.scratch, None)


# The body of `step`. Kernels call this, which spares the compilation of a second entry point.
step_state = dispatch_on_scheme(_step_with_rk4, _step_with_series, is_inline=False)


@jit_entry_point
def step(plan: StepPlan, state: Array, amplitudes: Array, steps: int, work: Workspace) -> None:
    """Step one state in place, in a steady flow. Nothing is allocated, and no argument is checked.

    Parameters
    ----------
    plan : StepPlan
        The ``plan`` of a `mixkern.Stepper`.
    state : ndarray, shape (size,)
        One contiguous state of that stepper.
    amplitudes : ndarray, shape (m,)
        Coefficients of the basis flows. The stepper's ``dt`` must be stable for them.
    steps : int
        Number of time steps.
    work : Workspace
        The result of `workspace`.
    """
    step_state(plan, state, amplitudes, steps, work)


@jit_entry_point
def mix_variance(plan: StepPlan, state: Array) -> float:
    """Return the mix-variance Φ of one state.

    Parameters
    ----------
    plan : StepPlan
        The ``plan`` of a `mixkern.Stepper`.
    state : ndarray, shape (size,)
        One contiguous state of that stepper.

    Returns
    -------
    float
        The value of `mixkern.mix_variance` for the state's field.
    """
    return compute_weighted_dot(plan.mix_weights, state, state)


@jit_inline
def count_steps_until_sample(monitor: MonitorState, member: int, step_count: int) -> int:
    """Return how many of `step_count` steps to take before the monitor's next sample."""
    if monitor.sample_interval == 0:
        return step_count
    return min(step_count, max(1, monitor.sample_interval - int(monitor.totals[member, PENDING_STEP_COUNT])))


@jit_internal
def record_monitor_steps(
    monitor: MonitorState, state: Array, member: int, interval: int, step_count: int, dt: float
) -> None:
    """Account for steps that led to `state`, and sample it if that is due."""
    if monitor.sample_interval == 0:
        return
    totals = monitor.totals
    totals[member, ELAPSED_TIME] += step_count * dt
    totals[member, PENDING_STRAIN] += monitor.strain_rates[member, interval] * step_count * dt
    totals[member, PENDING_STEP_COUNT] += step_count
    if totals[member, PENDING_STEP_COUNT] < monitor.sample_interval:
        return
    variance = compute_weighted_dot(monitor.weights[1], state, state)
    if variance != 0:
        cutoff_variance = compute_weighted_dot(monitor.weights[0], state, state)
        totals[member, CUTOFF_INTEGRAL] += totals[member, PENDING_STRAIN] * cutoff_variance / variance
    totals[member, PENDING_STRAIN] = 0
    totals[member, PENDING_STEP_COUNT] = 0


@jit_entry_point
def integrate_batch(
    plan: StepPlan,
    states: Array,
    amplitudes: Array,
    step_count: int,
    forms: QuadraticForms,
    monitor: MonitorState,
    out: Array,
) -> None:
    """Take `step_count` steps at each `amplitudes[member, interval]`, with the forms in `out[member, interval]`."""
    work = workspace(plan)
    for member in range(len(states)):
        state = states[member]
        for interval in range(amplitudes.shape[1]):
            remaining = step_count
            while remaining:
                count = count_steps_until_sample(monitor, member, remaining)
                step_state(plan, state, amplitudes[member, interval], count, work)
                record_monitor_steps(monitor, state, member, interval, count, plan.dt)
                remaining -= count
            evaluate_forms(forms, state, out[member, interval])


@jit_entry_point
def integrate_unsteady(plan: StepPlan, state: Array, amplitudes: Array, monitor: MonitorState) -> None:
    """Take RK4 steps of one state, given `amplitudes` at every half step. `plan` needs an integrating factor."""
    work = workspace(plan)
    velocities = (work.velocity, np.empty_like(work.velocity), np.empty_like(work.velocity))
    forcings = (work.forcing, allocate_forcing(plan.forcing), allocate_forcing(plan.forcing))
    combine_basis_flows(plan, amplitudes[0], velocities[0])
    combine_forcing(plan.forcing, amplitudes[0], forcings[0])
    for middle in range(1, len(amplitudes), 2):
        combine_basis_flows(plan, amplitudes[middle], velocities[1])
        combine_basis_flows(plan, amplitudes[middle + 1], velocities[2])
        combine_forcing(plan.forcing, amplitudes[middle], forcings[1])
        combine_forcing(plan.forcing, amplitudes[middle + 1], forcings[2])
        for partition in range(plan.schedule.partition_count):
            buffers = get_stage_buffers(plan, state, partition, work.stages)
            step_partition(plan, partition, np.intp(1), buffers, velocities, forcings, work.scratch, None)
        velocities = (velocities[2], velocities[1], velocities[0])
        forcings = (forcings[2], forcings[1], forcings[0])
        record_monitor_steps(monitor, state, as_runtime_int(0), as_runtime_int(0), as_runtime_int(1), plan.dt)
