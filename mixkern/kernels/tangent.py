"""The derivative of unforced steps along one direction of the amplitudes in each interval.

The tangent of each interval is integrated forward beside the state. The adjoint is then integrated backward alone, and
takes one inner product with each stored tangent. Neither pass stores the states inside an interval, so both stay in
cache.
"""

from typing import Any

import numpy as np

from mixkern.kernels.chebyshev import apply_series
from mixkern.kernels.integrator import (
    MonitorState,
    count_steps_until_sample,
    get_stage_buffers,
    record_monitor_steps,
    step_state,
    workspace,
)
from mixkern.kernels.jit import jit_entry_point
from mixkern.kernels.plan import StepPlan, Workspace, combine_basis_flows, dispatch_on_scheme
from mixkern.kernels.quadratic_forms import QuadraticForms, compute_weighted_dot, evaluate_forms
from mixkern.kernels.rk4 import step_partition
from mixkern.kernels.simd import allocate_aligned, fill_zeros
from mixkern.kernels.stages import StageBuffers, Tangent
from mixkern.support.typing import Array


def _step_tangent_with_rk4(
    plan: StepPlan, partition: int, step_count: int, buffers: StageBuffers, work: Workspace, tangent: Tangent
) -> None:
    velocities = (work.velocity, work.velocity, work.velocity)
    step_partition(plan, partition, step_count, buffers, velocities, (None, None, None), work.scratch, tangent)


def _step_tangent_with_series(
    plan: Any, partition: int, step_count: int, buffers: StageBuffers, work: Workspace, tangent: Tangent
) -> None:
    terms = work.stages[: 2 * len(buffers.c)]
    for _ in range(step_count):
        apply_series(plan, plan.series, partition, buffers.c, work.velocity, None, terms, work.scratch, tangent)


_step_tangent = dispatch_on_scheme(_step_tangent_with_rk4, _step_tangent_with_series)


@jit_entry_point
def integrate_tangents(
    plan: StepPlan,
    states: Array,
    amplitudes: Array,
    directions: Array,
    step_count: int,
    forms: QuadraticForms,
    monitor: MonitorState,
    tangents: Array,
    out: Array,
) -> None:
    """Step `states` as `integrate_batch` does, and differentiate each interval separately.

    `tangents[member, i]` receives the derivative of the state after interval i with respect to that interval's
    `amplitudes`, along its `directions`. Stepping the pair (c, δ) gives the exact derivative of a step.
    """
    work = workspace(plan)
    tangent_work = workspace(plan)
    size = plan.schedule.partition_size
    slope = allocate_aligned(size, states.dtype)
    for member in range(len(states)):
        state = states[member]
        for interval in range(amplitudes.shape[1]):
            combine_basis_flows(plan, amplitudes[member, interval], work.velocity)
            combine_basis_flows(plan, directions[member, interval], tangent_work.velocity)
            tangent_state = tangents[member, interval]
            fill_zeros(tangent_state, 0, len(state))
            remaining = step_count
            while remaining:
                count = count_steps_until_sample(monitor, member, remaining)
                for partition in range(plan.schedule.partition_count):
                    buffers = get_stage_buffers(plan, state, partition, work.stages)
                    tangent_buffers = get_stage_buffers(plan, tangent_state, partition, tangent_work.stages)
                    tangent = Tangent(tangent_buffers, tangent_work.stages[: 2 * size], tangent_work.velocity, slope)
                    _step_tangent(plan, partition, count, buffers, work, tangent)
                record_monitor_steps(monitor, state, member, interval, count, plan.dt)
                remaining -= count
            evaluate_forms(forms, state, out[member, interval])


@jit_entry_point
def integrate_adjoint(
    plan: StepPlan,
    adjoints: Array,
    amplitudes: Array,
    step_count: int,
    tangents: Array,
    multiplicity: Array,
    out: Array,
) -> None:
    """Step `adjoints` backward, and add their inner product with each interval's tangent to `out[member, i, 0]`.

    Dealiased advection is skew-adjoint, so in either scheme the transpose of a step is a step in the reversed flow.
    """
    work = workspace(plan)
    reversed_amplitudes = np.empty(amplitudes.shape[2])
    for member in range(len(adjoints)):
        adjoint = adjoints[member]
        for interval in range(amplitudes.shape[1] - 1, -1, -1):
            out[member, interval, 0] += compute_weighted_dot(multiplicity, adjoint, tangents[member, interval])
            for flow in range(len(reversed_amplitudes)):
                reversed_amplitudes[flow] = -amplitudes[member, interval, flow]
            step_state(plan, adjoint, reversed_amplitudes, step_count, work)
