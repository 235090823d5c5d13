"""Reverse-mode differentiation of time steps, at a cost that does not depend on the number of basis flows.

`record_intervals` steps a state and stores the input of every sweep on a *tape*. `backpropagate_intervals` steps the
adjoint λ backward, with dJ = Σ multiplicity · λ · dc. Dealiased advection is skew-adjoint, so the adjoint's sweeps are
those of the reversed flow. Each pairs with one entry of the tape to give a derivative with respect to the operator's
velocity. These are summed over an interval, and projected on the basis flows once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixkern.kernels.active_lines import compute_negligible_norm, trim_lines
from mixkern.kernels.advection import fft, sectors, stencil
from mixkern.kernels.advection.interface import InnerProduct
from mixkern.kernels.chebyshev import apply_series, get_series_stage
from mixkern.kernels.integrator import MonitorState, record_monitor_steps, workspace
from mixkern.kernels.jit import as_runtime_int, dispatch_on_type, jit_entry_point, jit_inline, jit_internal
from mixkern.kernels.plan import (
    StepPlan,
    Workspace,
    apply_advection,
    combine_basis_flows,
    combine_forcing,
    dispatch_on_scheme,
)
from mixkern.kernels.quadratic_forms import QuadraticForms, compute_weighted_dot, evaluate_forms
from mixkern.kernels.rk4 import step_partition
from mixkern.kernels.simd import FLUSH_SUBNORMALS, allocate_aligned, exchange_mxcsr, fill_zeros
from mixkern.kernels.stages import StageBuffers
from mixkern.kernels.traversal import SWEEPS_PER_TRAVERSAL
from mixkern.support.typing import Array

RK4_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)

_VELOCITY_GRADIENTS: dict[type, Callable[..., None]] = {
    sectors.SectorOperator: sectors.accumulate_velocity_gradient,
    stencil.StencilOperator: stencil.accumulate_velocity_gradient,
    fft.FFTOperator: fft.accumulate_velocity_gradient,
}
_accumulate_velocity_gradient = dispatch_on_type(lambda operator: _VELOCITY_GRADIENTS[operator.instance_class])


class Tape(NamedTuple):
    """The recorded steps of some intervals."""

    values: Array  # (member, interval, step, partition, `count_tape_entries` · partition size)
    line_counts: Array  # (member, interval, step, partition): the active lines of an RK4 step


class _Derivatives(NamedTuple):
    """The derivatives of J with respect to the inputs of the steps of one interval."""

    velocity: Array
    forcing: Array  # like the adjoint; empty unless the forcing depends on the amplitudes


def count_tape_entries(plan: StepPlan) -> int:
    """Return the number of copies of the state that one step stores."""
    return len(RK4_WEIGHTS) if plan.series is None else len(plan.series.coefficients) + 1


@jit_inline
def _add_scaled_lines(plan: StepPlan, weight: float, values: Array, line_count: int, out: Array) -> None:
    """Add `weight` times the first `line_count` lines of a partition to `out`, unless that is empty."""
    schedule = plan.schedule
    factor = out.dtype.type(weight)
    for i in range(schedule.origin, min(schedule.origin + line_count * schedule.line_size, len(out))):
        out[np.uintp(i)] += factor * values[np.uintp(i)]


@jit_internal
def _record_rk4_step(
    plan: StepPlan, partition: int, c: Array, velocity: Array, forcing: Array | None, scratch: Array, record: Array
) -> int:
    """Step the partition c, with the inputs of the four stages in `record`. Return the number of active lines."""
    size = len(c)
    for i in range(size):
        record[i] = c[i]
    buffers = StageBuffers(c, record[size : 2 * size], record[2 * size : 3 * size], record[3 * size :])
    velocities = (velocity, velocity, velocity)
    return step_partition(
        plan, partition, as_runtime_int(1), buffers, velocities, (forcing, forcing, forcing), scratch, None
    )


def _record_forward_rk4_step(plan: StepPlan, partition: int, c: Array, work: Workspace, record: Array) -> int:
    return _record_rk4_step(plan, partition, c, work.velocity, work.forcing, work.scratch, record)


def _record_series_step(plan: Any, partition: int, c: Array, work: Workspace, record: Array) -> int:
    apply_series(plan, plan.series, partition, c, work.velocity, work.forcing, record, work.scratch, None)
    return int(plan.schedule.line_count)


_record_step = dispatch_on_scheme(_record_forward_rk4_step, _record_series_step)


@jit_entry_point
def record_intervals(
    plan: StepPlan,
    states: Array,
    amplitudes: Array,
    forms: QuadraticForms,
    monitor: MonitorState,
    tape: Tape,
    out: Array,
) -> None:
    """Step `states` as `integrate_batch` does, and fill `tape`. RK4 needs an integrating factor."""
    work = workspace(plan)
    size = plan.schedule.partition_size
    for member in range(len(states)):
        state = states[member]
        for interval in range(amplitudes.shape[1]):
            combine_basis_flows(plan, amplitudes[member, interval], work.velocity)
            combine_forcing(plan.forcing, amplitudes[member, interval], work.forcing)
            for step in range(tape.values.shape[2]):
                for partition in range(plan.schedule.partition_count):
                    c = state[partition * size : (partition + 1) * size]
                    index = member, interval, step, partition
                    tape.line_counts[index] = _record_step(plan, partition, c, work, tape.values[index])
                record_monitor_steps(monitor, state, member, interval, as_runtime_int(1), plan.dt)
            evaluate_forms(forms, state, out[member, interval])


def _reverse_rk4_step(
    plan: StepPlan, partition: int, adjoint: Array, record: Array, line_count: int, work: Workspace, out: _Derivatives
) -> None:
    """Apply the transpose of a step. The RK4 tableau is its own adjoint, with the stages in reverse order."""
    size = len(adjoint)
    adjoint_line_count = _record_rk4_step(plan, partition, adjoint, work.velocity, None, work.scratch, work.stages)
    line_count = min(line_count, adjoint_line_count)
    for stage in range(len(RK4_WEIGHTS)):
        weight = RK4_WEIGHTS[stage] * plan.dt
        stage_adjoint = work.stages[(len(RK4_WEIGHTS) - 1 - stage) * size :]
        stage_input = record[stage * size :]
        inner_product = InnerProduct(weight, stage_adjoint, stage_input, line_count)
        _accumulate_velocity_gradient(plan.operator, partition, inner_product, work.scratch, out.velocity)
        _add_scaled_lines(plan, weight, stage_adjoint, adjoint_line_count, out.forcing[partition * size :])


def _reverse_series_step(
    plan: Any, partition: int, adjoint: Array, record: Array, line_count: int, work: Workspace, out: _Derivatives
) -> None:
    """Apply the transpose of Clenshaw's recurrence.

    It is w[j + 1] = Sᵀ w[j] + beta w[j − 1] from w[0] = λ, and λ ← Σ coefficients[j] w[j]. w[j] pairs with b[j + 1].
    """
    schedule = plan.schedule
    series = plan.series
    size = len(adjoint)
    current, previous = work.stages[:size], work.stages[size : 2 * size]
    for i in range(size):
        current[i] = adjoint[i]
        previous[i] = adjoint[i] = 0
    negligible_norm = compute_negligible_norm(schedule, current)
    degree = len(series.coefficients) - 1
    for j in range(degree + 1):
        _add_scaled_lines(plan, series.coefficients[j], current, line_count, adjoint)
        _add_scaled_lines(plan, series.forcing_coefficients[j], current, line_count, out.forcing[partition * size :])
        if j == degree:
            break
        if j % SWEEPS_PER_TRAVERSAL == 0:
            line_count = max(
                trim_lines(schedule, current, line_count, negligible_norm),
                trim_lines(schedule, previous, line_count, negligible_norm),
            )
        term = record[(j + 1) * size :]
        inner_product = InnerProduct(series.scale, current, term, line_count)
        _accumulate_velocity_gradient(plan.operator, partition, inner_product, work.scratch, out.velocity)
        stage = get_series_stage(series, partition, 0.0, current, current, previous, previous)
        apply_advection(plan.operator, partition, work.velocity, series.scale, stage, range(line_count), work.scratch)
        current, previous = previous, current


_reverse_step = dispatch_on_scheme(_reverse_rk4_step, _reverse_series_step)


@jit_inline
def _compute_dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += np.float64(left[i]) * right[i]
    return total


@jit_entry_point
def backpropagate_intervals(
    plan: StepPlan,
    adjoints: Array,
    amplitudes: Array,
    tape: Tape,
    flow_forcings: Array,
    multiplicity: Array,
    out: Array,
) -> None:
    """Step `adjoints` backward through the intervals of `tape`, and add ∂J/∂`amplitudes` to `out`.

    `plan` has no forcing. `flow_forcings` holds the forcing that each basis flow causes, or has no rows.
    """
    dtype = adjoints.dtype
    size = plan.schedule.partition_size
    velocity_size = plan.basis.shape[1]
    forcing_size = adjoints.shape[1] if len(flow_forcings) else 0
    stages = allocate_aligned(len(RK4_WEIGHTS) * size, dtype)
    scratch = allocate_aligned(plan.schedule.scratch_size, dtype)
    work = Workspace(stages, allocate_aligned(velocity_size, dtype), scratch, None)
    derivatives = _Derivatives(allocate_aligned(velocity_size, dtype), allocate_aligned(forcing_size, dtype))
    saved_mode = exchange_mxcsr(-1, FLUSH_SUBNORMALS)
    for member in range(len(adjoints)):
        for interval in range(amplitudes.shape[1] - 1, -1, -1):
            combine_basis_flows(plan, amplitudes[member, interval], work.velocity)
            for i in range(velocity_size):
                work.velocity[i] = -work.velocity[i]
            fill_zeros(derivatives.velocity, 0, velocity_size)
            fill_zeros(derivatives.forcing, 0, forcing_size)
            for partition in range(plan.schedule.partition_count):
                adjoint = adjoints[member][partition * size : (partition + 1) * size]
                for step in range(tape.values.shape[2] - 1, -1, -1):
                    index = member, interval, step, partition
                    _reverse_step(
                        plan, partition, adjoint, tape.values[index], tape.line_counts[index], work, derivatives
                    )
            gradient = out[member, interval]
            for flow in range(len(plan.basis)):
                gradient[flow] += _compute_dot(plan.basis[flow], derivatives.velocity)
            for flow in range(len(flow_forcings)):
                gradient[flow] += compute_weighted_dot(multiplicity, flow_forcings[flow], derivatives.forcing)
    exchange_mxcsr(0, saved_mode)
