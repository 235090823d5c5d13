"""One step of a Chebyshev series for exp(dt A), on one partition of a state.

A = L − D is the advection minus the diagonal damping, and S = scale · L + diagonal is A, shifted and scaled. Clenshaw's
recurrence sums the series with one sweep for each term. From b[n + 1] = b[n + 2] = 0, and for j = n, …, 0,

    b[j] = coefficients[j] c + forcing_coefficients[j] f + S b[j + 1] + beta b[j + 2]

and the new state is b[0]. b[j] can overwrite b[j + 2], so two arrays suffice. Four sweeps make one `traversal` of the
state. `solver.series` computes the coefficients.
"""

from typing import Any

from mixkern.kernels.active_lines import clear_lines, compute_negligible_norm, trim_lines
from mixkern.kernels.advection.interface import SweepSchedule
from mixkern.kernels.jit import jit_inline
from mixkern.kernels.plan import SeriesPlan, StepPlan, apply_advection, count_forced_lines, force_stage
from mixkern.kernels.simd import FLUSH_SUBNORMALS, exchange_mxcsr, lanes, load, splat, store
from mixkern.kernels.stages import SERIES, Stage, StageBuffers, Tangent, add_forcing, get_slope_stage
from mixkern.kernels.team import get_team_range, wait_for_team
from mixkern.kernels.traversal import SWEEPS_PER_TRAVERSAL, count_phases, get_block_starts, get_sweep_lines, get_window
from mixkern.support.typing import Array


@jit_inline
def get_series_stage(
    series: SeriesPlan, partition: int, weight: float, c: Array, source: Array, previous: Array, target: Array
) -> Stage:
    """Return the stage target = weight · c + S source + beta · previous. Its sweep takes `series.scale` as dt."""
    buffers = StageBuffers(c, previous, previous, previous)
    diagonal = series.diagonal[partition * len(c) :]
    return Stage(SERIES, 1.0, source, target, buffers, diagonal, False, c, 1.0, weight, series.beta)


@jit_inline
def _get_term_slice(terms: Array, term_index: int, size: int) -> slice:
    is_pair = len(terms) == 2 * size  # this common case avoids two divisions
    start = size * (term_index & 1 if is_pair else term_index % (len(terms) // size))
    return slice(start, start + size)


@jit_inline
def _count_read_lines(schedule: SweepSchedule, line_count: int) -> int:
    """Return the number of lines that a sweep of `line_count` lines reads."""
    return min(line_count + schedule.stencil_radius, schedule.line_count)


@jit_inline
def _initialize_terms(
    plan: Any, partition: int, c: Array, forcing: Array | None, terms: Array, line_count: int
) -> None:
    """Set this thread's part of the first `line_count` lines of b[n] and b[n + 1]."""
    degree = len(plan.series.coefficients) - 1
    last_term = terms[_get_term_slice(terms, degree, len(c))]
    zero_term = terms[_get_term_slice(terms, degree + 1, len(c))]
    start, stop = get_team_range(plan.team, plan.schedule.origin + line_count * plan.schedule.line_size, lanes(c))
    for i in range(start, stop, lanes(c)):
        value = plan.series.coefficients[degree] * load(c, i)
        if forcing is not None:
            value = value + plan.series.forcing_coefficients[degree] * load(forcing, partition * len(c) + i)
        store(last_term, i, value)
        store(zero_term, i, splat(c, 0.0))


@jit_inline
def _clear_term_pair(schedule: SweepSchedule, terms: Array, start: int, stop: int) -> None:
    """Set the lines from `start` to `stop` of both terms to zero."""
    clear_lines(schedule, terms, start, stop)
    clear_lines(schedule, terms[schedule.partition_size :], start, stop)


@jit_inline
def _get_term_stage(series: SeriesPlan, partition: int, j: int, c: Array, terms: Array) -> Stage:
    """Return the unforced stage that computes b[j]."""
    source = terms[_get_term_slice(terms, j + 1, len(c))]
    previous = terms[_get_term_slice(terms, j + 2, len(c))]
    target = terms[_get_term_slice(terms, j, len(c))] if j > 0 else c
    return get_series_stage(series, partition, series.coefficients[j], c, source, previous, target)


@jit_inline
def _run_sweep(
    plan: Any,
    partition: int,
    j: int,
    lines: range,
    c: Array,
    velocity: Array,
    forcing: Any,
    terms: Array,
    scratch: Array,
    tangent: Tangent | None,
) -> None:
    """Compute some lines of b[j]."""
    series = plan.series
    stage = _get_term_stage(series, partition, j, c, terms)
    if tangent is not None:
        slope_stage = get_slope_stage(stage, tangent.slope)
        apply_advection(plan.operator, partition, tangent.velocity, series.scale, slope_stage, lines, scratch)
        tangent_stage = _get_term_stage(series, partition, j, tangent.buffers.c, tangent.terms)
        tangent_stage = add_forcing(tangent_stage, tangent.slope, 0, 1.0)
        apply_advection(plan.operator, partition, velocity, series.scale, tangent_stage, lines, scratch)
    stage = force_stage(plan, stage, forcing, partition, lines, series.forcing_coefficients[j])
    apply_advection(plan.operator, partition, velocity, series.scale, stage, lines, scratch)


@jit_inline
def _trim_terms(plan: StepPlan, terms: Array, j: int, line_count: int, negligible_norm: float) -> int:
    """Apply `trim_lines` to b[j] and b[j + 1], and return the larger count."""
    schedule = plan.schedule
    return max(
        trim_lines(schedule, terms[_get_term_slice(terms, j, schedule.partition_size)], line_count, negligible_norm),
        trim_lines(
            schedule, terms[_get_term_slice(terms, j + 1, schedule.partition_size)], line_count, negligible_norm
        ),
    )


@jit_inline
def apply_series(
    plan: StepPlan,
    series: SeriesPlan,
    partition: int,
    c: Array,
    velocity: Array,
    forcing: Array | None,
    terms: Array,
    scratch: Array,
    tangent: Tangent | None,
) -> None:
    """Take one step of the partition `c`.

    `terms` is a flat array of k ≥ 2 partitions, and b[j] is stored in number j mod k. With k = degree + 2, all of
    b[1], …, b[degree] remain. Entries that belong to no line must be zero, ghost lines aside. `forcing` is laid
    out like a whole state.
    """
    schedule = plan.schedule
    size = len(c)
    saved_mode = exchange_mxcsr(-1, FLUSH_SUBNORMALS)
    wait_for_team(plan.team)
    negligible_norm = compute_negligible_norm(schedule, c)
    line_count = trim_lines(schedule, c, schedule.line_count, negligible_norm)
    line_count = max(line_count, count_forced_lines(plan))
    if tangent is not None:
        line_count = max(line_count, trim_lines(schedule, tangent.buffers.c, schedule.line_count, negligible_norm))
    min_line_count = line_count
    # A tape is read whole. Otherwise, lines of the terms are set only as the sweeps come to read them.
    is_tape = len(terms) > 2 * size
    initialized_count = schedule.line_count if is_tape else _count_read_lines(schedule, line_count)
    _initialize_terms(plan, partition, c, forcing, terms, initialized_count)
    if tangent is not None:
        _initialize_terms(plan, partition, tangent.buffers.c, None, tangent.terms, initialized_count)
    for first_term in range(len(series.coefficients) - 2, -1, -SWEEPS_PER_TRAVERSAL):
        sweep_count = min(SWEEPS_PER_TRAVERSAL, first_term + 1)
        read_count = _count_read_lines(schedule, line_count)
        if read_count > initialized_count:
            _clear_term_pair(schedule, terms, initialized_count, read_count)
            if tangent is not None:
                _clear_term_pair(schedule, tangent.terms, initialized_count, read_count)
            initialized_count = read_count
        if is_tape:
            for sweep in range(sweep_count):
                term = terms[_get_term_slice(terms, first_term - sweep, size)]
                clear_lines(schedule, term, line_count, schedule.line_count)
        wait_for_team(plan.team)
        for phase in range(count_phases(plan)):
            window = get_window(plan, phase, line_count)
            for block_start in get_block_starts(schedule, window):
                for sweep in range(sweep_count):
                    lines = get_sweep_lines(schedule, window, block_start, sweep)
                    if lines.start < lines.stop:
                        j = first_term - sweep
                        _run_sweep(plan, partition, j, lines, c, velocity, forcing, terms, scratch, tangent)
            wait_for_team(plan.team)
        last_term = first_term - SWEEPS_PER_TRAVERSAL + 1
        if last_term > 0:
            next_line_count = max(min_line_count, _trim_terms(plan, terms, last_term, line_count, negligible_norm))
            if tangent is not None:
                tangent_line_count = _trim_terms(plan, tangent.terms, last_term, line_count, negligible_norm)
                next_line_count = max(next_line_count, tangent_line_count)
            line_count = next_line_count
    exchange_mxcsr(0, saved_mode)
