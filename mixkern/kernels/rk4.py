"""Integrating-factor RK4 on one partition of a state.

With F(v) = L v + f the advection plus the forcing, and E = exp(−D dt / 2) for the diagonal damping D, a step is

    v1 = E (c + dt/2 F(c))
    v2 = E c + dt/2 F(v1)
    v3 = E (E c + dt F(v2))
    c ← E² c + (E (v1 − E c) + 2 E (v2 − E c) + (v3 − E² c)) / 3 + dt/6 F(v3)

This is Lawson's scheme with its slopes eliminated, so that a stage writes one array. For a steady flow with E = 1
the step is a polynomial in L, and Horner's form reads less: v ← c + dt/r F(v), for r = 4, 3, 2, 1.
The four stages are one `traversal` of the state.
"""

from typing import Any, NamedTuple

import numpy as np

from mixkern.kernels.active_lines import clear_stage_halo, update_active_line_count
from mixkern.kernels.jit import jit_inline
from mixkern.kernels.plan import StepPlan, apply_advection, count_forced_lines, force_stage
from mixkern.kernels.simd import FLUSH_SUBNORMALS, exchange_mxcsr
from mixkern.kernels.stages import HORNER, Stage, StageBuffers, Tangent, add_forcing, get_slope_stage
from mixkern.kernels.team import wait_for_team
from mixkern.kernels.traversal import Window, count_phases, get_block_starts, get_sweep_lines, get_window
from mixkern.support.typing import Array

type StageValues = tuple[Any, Any, Any]  # at the start, the middle and the end of a step


class _Block(NamedTuple):
    """The position of the first stage in a traversal."""

    partition: int
    window: Window
    start: int


@jit_inline
def get_stage(number: int, buffers: StageBuffers, integrating_factor: Array | None, partition: int) -> Stage:
    """Return unforced stage 0, 1, 2 or 3 of a step. Without `integrating_factor` it is in Horner's form."""
    c, v1, v2, v3 = buffers
    if integrating_factor is None:
        source = (c, v1, v2, v1)[number]
        return Stage(HORNER, 1 / (4 - number), source, (v1, v2, v1, c)[number], buffers, c, False, c, 1.0, 0.0, 0.0)
    weight = (1 / 2, 1 / 2, 1.0, 1 / 6)[number]
    source = (c, v1, v2, v3)[number]
    diagonal = integrating_factor[partition * len(c) :]
    return Stage(number, weight, source, (v1, v2, v3, c)[number], buffers, diagonal, False, c, 1.0, 0.0, 0.0)


@jit_inline
def _run_stage(
    plan: StepPlan,
    number: Any,
    block: _Block,
    buffers: StageBuffers,
    velocity: Array,
    forcing: Array | None,
    scratch: Array,
    tangent: Tangent | None,
) -> None:
    """Run one stage on its lines of a block."""
    schedule = plan.schedule
    partition = block.partition
    lines = get_sweep_lines(schedule, block.window, block.start, number)
    if lines.start >= lines.stop:
        return
    stage = get_stage(number, buffers, plan.integrating_factor, partition)
    if tangent is not None:
        slope_stage = get_slope_stage(stage, tangent.slope)
        apply_advection(plan.operator, partition, tangent.velocity, plan.dt, slope_stage, lines, scratch)
        tangent_stage = get_stage(number, tangent.buffers, plan.integrating_factor, partition)
        tangent_stage = add_forcing(tangent_stage, tangent.slope, 0, 1.0)
        apply_advection(plan.operator, partition, velocity, plan.dt, tangent_stage, lines, scratch)
    stage = force_stage(plan, stage, forcing, partition, lines, stage.weight * plan.dt)
    apply_advection(plan.operator, partition, velocity, plan.dt, stage, lines, scratch)


@jit_inline
def step_partition(
    plan: StepPlan,
    partition: int,
    step_count: Any,
    buffers: StageBuffers,
    velocities: StageValues,
    forcings: StageValues,
    scratch: Array,
    tangent: Tangent | None,
) -> int:
    """Take RK4 steps of one partition, and return the number of active lines in the last.

    `forcings` holds three arrays that are laid out like a whole state, or three times `None`.
    """
    schedule = plan.schedule
    saved_mode = exchange_mxcsr(-1, FLUSH_SUBNORMALS)
    forced_line_count = count_forced_lines(plan)
    line_count = schedule.line_count
    wait_for_team(plan.team)
    for _ in range(step_count):
        previous_line_count = line_count
        line_count = max(update_active_line_count(schedule, buffers.c, previous_line_count), forced_line_count)
        if tangent is not None:
            line_count = max(line_count, update_active_line_count(schedule, tangent.buffers.c, previous_line_count))
            clear_stage_halo(schedule, tangent.buffers, line_count)
        clear_stage_halo(schedule, buffers, line_count)
        wait_for_team(plan.team)
        for phase in range(count_phases(plan)):
            window = get_window(plan, phase, line_count)
            for start in get_block_starts(schedule, window):
                block = _Block(partition, window, start)
                # With a bare literal numba would compile the stage four times; LLVM folds these constants too.
                _run_stage(plan, np.intp(0), block, buffers, velocities[0], forcings[0], scratch, tangent)
                _run_stage(plan, np.intp(1), block, buffers, velocities[1], forcings[1], scratch, tangent)
                _run_stage(plan, np.intp(2), block, buffers, velocities[1], forcings[1], scratch, tangent)
                _run_stage(plan, np.intp(3), block, buffers, velocities[2], forcings[2], scratch, tangent)
            wait_for_team(plan.team)
    exchange_mxcsr(0, saved_mode)
    return line_count
