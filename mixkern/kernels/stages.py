"""The stage: one sweep of an advection operator, fused with the vector update of a time-stepping scheme.

An operator computes `weight · dt · L source` one vector at a time and passes it to `apply_stage_update`, which adds
the other terms of the formula and stores the result. The formula is a compile-time constant, so the branches fold.
"""

from typing import Any, NamedTuple

from mixkern.kernels.jit import jit_inline
from mixkern.kernels.simd import load, splat, store
from mixkern.support.typing import Array

# The four stages of `rk4`, its Horner form, the increment alone, and one term of `chebyshev`.
FIRST, SECOND, THIRD, FOURTH, HORNER, SLOPE, SERIES = range(7)


class StageBuffers(NamedTuple):
    """One partition of the state, and three arrays of its size. A `SERIES` stage reads `c`, and b[j + 2] from `v1`."""

    c: Array
    v1: Array
    v2: Array
    v3: Array


class Stage(NamedTuple):
    """The inputs, the formula and the output of one sweep."""

    formula: int
    weight: float
    source: Array
    target: Array
    buffers: StageBuffers
    diagonal: Array  # RK4: the integrating factor over half a step; SERIES: the diagonal part of the scaled operator
    is_forced: bool  # whether `forcing_weight · forcing` is added to the increment
    forcing: Array
    forcing_weight: float = 1.0
    state_weight: float = 0.0  # SERIES: the factor of c
    beta: float = 0.0  # SERIES: the factor of b[j + 2]


class Tangent(NamedTuple):
    """The derivative δ of an unforced state along a change of velocity. It obeys δ' = A δ + (dL) c."""

    buffers: StageBuffers
    terms: Array  # the memory of `buffers.v1` and `buffers.v2`, as the series addresses it
    velocity: Array
    slope: Array  # holds (dL) c from one sweep to the next


@jit_inline
def get_slope_stage(stage: Stage, slope: Array) -> Stage:
    """Return a stage with the source and weight of `stage`, which writes only its increment to `slope`."""
    return Stage(SLOPE, stage.weight, stage.source, slope, stage.buffers, slope, False, slope, 1.0, 0.0, 0.0)


@jit_inline
def add_forcing(stage: Stage, forcing: Array | None, offset: int, weight: float) -> Stage:
    """Return the stage with `weight · forcing[offset:]` added to its increment, or unchanged for `None`."""
    if forcing is None:
        return stage
    return Stage(
        stage.formula,
        stage.weight,
        stage.source,
        stage.target,
        stage.buffers,
        stage.diagonal,
        True,
        forcing[offset:],
        weight,
        stage.state_weight,
        stage.beta,
    )


@jit_inline
def apply_stage_update(stage: Stage, index: int, diagonal: Any, *terms: Any) -> None:
    """Complete a stage for the vector at `index`. The increment is the sum of `terms`; products fuse with the sum.

    `diagonal` is the vector of `stage.diagonal` there. Real and imaginary parts can share one.
    """
    formula = stage.formula
    buffers = stage.buffers
    c = load(buffers.c, index)
    half_step_c = diagonal * c
    full_step_c = diagonal * half_step_c
    if formula == SLOPE:
        total = splat(buffers.c, 0.0)
    elif formula == SERIES:
        total = stage.state_weight * c + stage.beta * load(buffers.v1, index) + diagonal * load(stage.source, index)
    elif formula == FOURTH:
        early_slopes = (load(buffers.v1, index) - half_step_c) + 2.0 * (load(buffers.v2, index) - half_step_c)
        total = (diagonal * early_slopes + (load(buffers.v3, index) - full_step_c)) * (1 / 3)
    else:
        total = half_step_c if SECOND <= formula <= THIRD else c
    if stage.is_forced:
        total = total + stage.forcing_weight * load(stage.forcing, index)
    for term in terms:
        total = total + term
    if formula == FIRST or formula == THIRD:  # noqa: SIM109 (a comparison with a tuple does not fold away)
        total = diagonal * total
    store(stage.target, index, full_step_c + total if formula == FOURTH else total)
