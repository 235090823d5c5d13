"""The tables and buffers of a time step, and the dispatch to their advection operator."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types

from mixkern.kernels.advection import fft, sectors, stencil
from mixkern.kernels.advection.interface import SweepSchedule
from mixkern.kernels.jit import dispatch_on_type, jit_inline
from mixkern.kernels.simd import fill_zeros
from mixkern.kernels.stages import Stage, add_forcing
from mixkern.kernels.team import Team
from mixkern.support.typing import Array

_SWEEPS: dict[type, Callable[..., None]] = {
    sectors.SectorOperator: sectors.apply_advection,
    stencil.StencilOperator: stencil.apply_advection,
    fft.FFTOperator: fft.apply_advection,
}


class SeriesPlan(NamedTuple):
    """The recurrence of one step of `chebyshev`, for the scaled operator S = scale · L + diagonal."""

    scale: float
    beta: float
    diagonal: Array  # laid out like a state
    coefficients: Array  # (degree + 1,), of the state
    forcing_coefficients: Array  # (degree + 1,)


class StepPlan(NamedTuple):
    """The tables that compiled code needs to step a state. Treat it as opaque."""

    operator: Any
    schedule: SweepSchedule
    basis: Array  # (m, ...): `amplitudes @ basis` is the velocity in the operator's format
    dt: float
    integrating_factor: Array | None  # over half a step; None selects Horner's form of RK4
    forcing: Array | None  # (1 or 1 + m, state size): the forcing is forcing[0] + amplitudes @ forcing[1:]
    forced_line_count: int  # the forcing is zero beyond these lines
    series: SeriesPlan | None  # None selects RK4
    mix_weights: Array  # Φ = Σ mix_weights · state², for `kernels.mix_variance`
    team: Team  # this thread's rank among those that step the state together
    team_buffer: Array  # the stages and the scratch that they share; empty for one thread


class Workspace(NamedTuple):
    """The buffers of a step. Threads that step different states need their own."""

    stages: Array
    velocity: Array
    scratch: Array
    forcing: Array | None


# apply_advection(operator, partition, velocity, dt, stage, lines, scratch) runs the sweep of the operator's module.
apply_advection = dispatch_on_type(lambda operator: _SWEEPS[operator.instance_class])


def dispatch_on_scheme(
    rk4_function: Callable[..., Any], series_function: Callable[..., Any], *, is_inline: bool = True
) -> Callable[..., Any]:
    """Return a function for compiled code that compiles and runs only the one that suits its first argument, a plan."""

    def select_function(plan: Any) -> Callable[..., Any]:
        return rk4_function if plan[plan.fields.index("series")] == types.none else series_function

    return dispatch_on_type(select_function, is_inline=is_inline)


@jit_inline
def _add_combination(basis: Array, amplitudes: Array, out: Array) -> None:
    for row in range(len(basis)):
        amplitude = out.dtype.type(amplitudes[row])
        if amplitude != 0:
            for i in range(len(out)):
                out[i] += amplitude * basis[row, i]


@jit_inline
def combine_basis_flows(plan: StepPlan, amplitudes: Array, velocity: Array) -> None:
    """Set `velocity` to `amplitudes @ plan.basis`."""
    fill_zeros(velocity, 0, len(velocity))
    _add_combination(plan.basis, amplitudes, velocity)


@jit_inline
def combine_forcing(terms: Array | None, amplitudes: Array, forcing: Any) -> None:
    """Set `forcing` to `terms[0] + amplitudes @ terms[1:]`, for `terms = plan.forcing`, unless that is `None`."""
    if terms is not None:
        for i in range(len(forcing)):
            forcing[i] = terms[0, i]
        _add_combination(terms[1:], amplitudes, forcing)


@jit_inline
def count_forced_lines(plan: StepPlan) -> int:
    """Return the number of lines that the forcing fills in four sweeps."""
    return min(plan.forced_line_count + plan.schedule.max_line_growth, plan.schedule.line_count)


@jit_inline
def force_stage(
    plan: StepPlan, stage: Stage, forcing: Array | None, partition: int, lines: range, weight: float
) -> Stage:
    """Return the stage for `lines` with `weight · forcing` added. `forcing` is laid out like a whole state."""
    if forcing is None:
        return stage
    if lines.start >= plan.forced_line_count:
        return add_forcing(stage, stage.buffers.c, 0, 0.0)  # reading c, which is in cache, is faster than reading zeros
    return add_forcing(stage, forcing, partition * plan.schedule.partition_size, weight)
