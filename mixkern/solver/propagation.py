"""The calls into the time-stepping kernels, short enough to be interrupted, and the resolution monitor."""

import math
from collections.abc import Iterator

import numpy as np

from mixkern.kernels.integrator import (
    CUTOFF_INTEGRAL,
    ELAPSED_TIME,
    PENDING_STRAIN,
    MonitorState,
    integrate_batch,
)
from mixkern.kernels.plan import StepPlan
from mixkern.kernels.quadratic_forms import QuadraticForms, evaluate_forms_on_batch
from mixkern.solver.tables import IntervalPlan, LayoutTables
from mixkern.solver.threads import MAX_CALL_NS, ThreadTeam
from mixkern.support.parallel import raise_if_cancelled
from mixkern.support.typing import Array, FloatArray

# The filter removes most of the variance near the cutoff, so the same error of Φ gives this much less of it.
FILTERED_INDICATOR_FACTOR = 12.0

DISABLED_MONITORS = {
    dtype: MonitorState(np.empty((0, 0), dtype), np.empty((0, 0)), np.empty((0, 0)), 0)
    for dtype in (np.dtype(np.float32), np.dtype(np.float64))
}


class ResolutionMonitor:
    """Estimates how much of the final Φ of each run is variance that should have left the retained modes.

    Strain moves variance outward at a rate of about the rms of ``|∇u|``. The cutoff reflects it, and it then counts for
    at least 1 / k_max in Φ. The final spectrum alone cannot distinguish variance that has just reached the cutoff from
    variance that was reflected, so the monitor integrates over time.
    """

    def __init__(self, tables: LayoutTables, totals: FloatArray) -> None:
        self._tables = tables
        self._forms = tables.get_monitor_forms()
        self._totals = totals  # (run, MONITOR_TOTAL_COUNT), initially zero

    def view(self, runs: slice) -> ResolutionMonitor:
        """Return the monitor of consecutive runs, which shares its totals with this one."""
        return ResolutionMonitor(self._tables, self._totals[runs])

    def get_kernel_state(self, plan: IntervalPlan, strain_rates: FloatArray) -> MonitorState:
        """Return the argument with which a kernel updates this monitor, for `strain_rates` (run, interval)."""
        return MonitorState(self._forms.weights, self._totals, strain_rates, plan.sample_interval)

    def compute_strain_rates(self, amplitudes: FloatArray) -> FloatArray:
        """Return the strain rate of each row of `amplitudes` (run, interval, m)."""
        return self._tables.system.step_size_selector.compute_strain_rates(amplitudes)

    def compute_indicators(self, states: Array) -> list[float]:
        """Return the resolution indicator of each run at its final state. Raise `ValueError` if that is not finite."""
        values = np.empty((len(states), len(self._forms.weights)))
        evaluate_forms_on_batch(self._forms, states, values)
        return list(map(self._compute_indicator, self._totals.tolist(), values.tolist(), strict=True))

    def _compute_indicator(self, totals: list[float], values: list[float]) -> float:
        cutoff_variance, variance, mix_variance, *_ = values
        system = self._tables.system
        equation = system.equation
        if not math.isfinite(variance):
            raise ValueError(
                f"the solution diverged (its variance is {variance}): the amplitudes change too fast for the step, or "
                f"the field overflows {system.dtype}; use a smaller dt, or rescale the field and the source"
            )
        if mix_variance == 0:
            return 0.0
        indicator = (totals[CUTOFF_INTEGRAL] * variance + totals[PENDING_STRAIN] * cutoff_variance) / mix_variance
        if equation.spectral_filter:
            indicator *= FILTERED_INDICATOR_FACTOR
        if equation.is_forced:
            # Forcing and dissipation replace the variance, and only its last turnover affects Φ.
            dissipation_rate = 2 * (values[-1] / (equation.peclet * variance) + equation.decay_rate)
            indicator /= max(1.0, dissipation_rate * totals[ELAPSED_TIME])
        return indicator


def advance_states(
    plan: IntervalPlan,
    states: Array,
    amplitudes: FloatArray,
    forms: QuadraticForms,
    values: FloatArray,
    monitor: ResolutionMonitor | None = None,
    team: ThreadTeam | None = None,
) -> None:
    """Advance `states` (n, size) in place through `amplitudes` (n, interval, m), with one plan for all intervals.

    `values` (n, interval, f) receives the forms after each interval. The arrays must be writable and C-contiguous.
    Long calls are divided by members, or else by intervals, or else by steps, which does not affect the result.
    """
    member_count, interval_count, _ = amplitudes.shape
    cost = member_count * interval_count * plan.cost
    if cost <= _get_max_call_cost(plan, team) or member_count * interval_count * plan.step_count == 1:
        monitor_state = DISABLED_MONITORS[states.dtype]
        if monitor is not None:
            monitor_state = monitor.get_kernel_state(plan, monitor.compute_strain_rates(amplitudes))
        raise_if_cancelled()
        if team is None:
            integrate_batch(plan.step_plan, states, amplitudes, plan.step_count, forms, monitor_state, values)
            return

        def call_kernel(step_plan: StepPlan, monitor_state: MonitorState) -> None:
            out = values if step_plan.team.rank == 0 else np.empty_like(values)
            integrate_batch(step_plan, states, amplitudes, plan.step_count, forms, monitor_state, out)

        team.run_kernel(call_kernel, plan, monitor_state, cost)
    elif member_count > 1:
        for members in split_into_calls(member_count, interval_count * plan.cost, plan, team):
            members_monitor = None if monitor is None else monitor.view(members)
            advance_states(plan, states[members], amplitudes[members], forms, values[members], members_monitor, team)
    elif interval_count > 1:
        for intervals in split_into_calls(interval_count, plan.cost, plan, team):
            advance_states(plan, states, amplitudes[:, intervals], forms, values[:, intervals], monitor, team)
    else:
        for steps in split_into_calls(plan.step_count, plan.cost / plan.step_count, plan, team):
            advance_states(
                plan.with_step_count(steps.stop - steps.start), states, amplitudes, forms, values, monitor, team
            )


def split_into_calls(count: int, item_cost: float, plan: IntervalPlan, team: ThreadTeam | None) -> Iterator[slice]:
    """Yield slices of `range(count)` that are short enough for one kernel call, or hold one item."""
    start = 0
    while start < count:
        size = max(1, math.ceil(_get_max_call_cost(plan, team) / max(item_cost, 1)) - 1)
        yield slice(start, min(start + size, count))
        start += size


def _get_max_call_cost(plan: IntervalPlan, team: ThreadTeam | None) -> float:
    return MAX_CALL_NS if team is None else team.get_max_call_cost(plan)
