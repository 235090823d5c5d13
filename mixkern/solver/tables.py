"""The tables of a system in one layout: step plans, quadratic forms and the weights of the resolution monitor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixkern.kernels.layout import ALL_SECTORS, LayoutKey, SpectralLayout
from mixkern.kernels.plan import SeriesPlan, StepPlan
from mixkern.kernels.quadratic_forms import QuadraticForms
from mixkern.kernels.team import Team
from mixkern.solver.equation import compute_filter_profile
from mixkern.solver.functionals import MIX_VARIANCE, QuadraticFunctional
from mixkern.solver.schemes import RK4_STAGE_COUNT, Scheme, Stepping
from mixkern.solver.series import Series
from mixkern.solver.system import SpectralSystem
from mixkern.solver.time_step import IntervalSpec
from mixkern.support.typing import Array, FloatArray

CACHE_BYTES = 64 * 2**20  # of plans and forms, in one layout
MIN_CACHE_SIZE = 6
MAX_CACHE_SIZE = 512
INNER_BAND_FRACTION = 0.7  # modes beyond this fraction of the cutoff are monitored
MONITOR_STEPS_PER_CUTOFF_MODE = 0.5  # RK4 steps between samples
MONITOR_SWEEPS_PER_CUTOFF_MODE = 1.0  # operator applications of the series between samples


class IntervalPlan(NamedTuple):
    """The steps of one interval."""

    step_plan: StepPlan
    step_count: int
    cost: float  # estimated nanoseconds for one field
    traversal_cost: float  # the same for four sweeps of one partition
    sample_interval: int  # steps between samples of the resolution monitor

    def with_step_count(self, step_count: int) -> IntervalPlan:
        """Return the plan for another number of the same steps."""
        cost = self.cost * step_count / self.step_count
        return IntervalPlan(self.step_plan, step_count, cost, self.traversal_cost, self.sample_interval)

    @property
    def dt(self) -> float:
        """The step size."""
        return self.step_plan.dt

    @property
    def scheme(self) -> Scheme:
        """The scheme."""
        return "rk4" if self.step_plan.series is None else "chebyshev"


class _Cache(dict[Any, Any]):
    """A dictionary that is emptied when it is full. Threads may share it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def get_or_build[T](self, key: Any, build: Callable[[], T]) -> T:
        value: T | None = self.get(key)
        if value is None:
            value = build()
            if len(self) >= self._capacity:
                self.clear()
            self[key] = value
        return value


class LayoutTables:
    """A layout of a system, and the cached tables in it. Use `get_tables`."""

    def __init__(self, system: SpectralSystem, layout: SpectralLayout, cache: _Cache) -> None:
        self.system = system
        self.layout = layout
        self._cache = cache

    @property
    def active_fraction(self) -> float:
        """The fraction of the sectors that the layout stores."""
        return len(self.layout.key.active_sectors) / len(ALL_SECTORS)

    def get_plan(self, interval: IntervalSpec, step_multiple: int = 1) -> IntervalPlan:
        """Return the plan for an interval with a `max_frequency`."""
        return self._cache.get_or_build(
            (interval, step_multiple),
            lambda: self.get_stepping_plan(self.system.select_stepping(interval, step_multiple)),
        )

    def get_stepping_plan(self, stepping: Stepping, *, allow_horner: bool = True) -> IntervalPlan:
        """Return the plan for given steps. Unsteady amplitudes require `allow_horner=False`."""
        return self._cache.get_or_build((stepping, allow_horner), lambda: self._build_plan(stepping, allow_horner))

    def get_forms(self, functionals: tuple[QuadraticFunctional, ...]) -> QuadraticForms:
        """Return functionals in this layout."""
        return self._cache.get_or_build(functionals, lambda: self._build_forms(functionals))

    def get_monitor_forms(self) -> QuadraticForms:
        """Return the variance near the cutoff over its wavenumber, the variance, Φ, and if forced ``⟨|∇c|²⟩``."""
        return self._cache.get_or_build("monitor", self._build_monitor_forms)

    def _build_plan(self, stepping: Stepping, allow_horner: bool) -> IntervalPlan:
        layout = self.layout
        equation = self.system.equation
        cutoff = max(self.system.grid.cutoff)
        integrating_factor = None
        series = None
        if stepping.series is not None:
            series = self._build_series_plan(stepping.series, stepping.filter_rate)
            sample_interval = round(MONITOR_SWEEPS_PER_CUTOFF_MODE * cutoff / stepping.series.degree)
        else:
            sample_interval = int(MONITOR_STEPS_PER_CUTOFF_MODE * cutoff)
            if equation.is_damped or not allow_horner:
                exponents = self._compute_damping_exponents(stepping.dt / 2, stepping.filter_rate)
                integrating_factor = layout.pack_multiplier(np.exp(exponents - equation.decay_rate * stepping.dt / 2))
        forcing = None
        forced_line_count = 0
        if equation.is_forced:
            forcing, forced_line_count = self._cache.get_or_build("forcing", self._pack_forcing)
        step_plan = StepPlan(
            operator=layout.operator,
            schedule=layout.schedule,
            basis=layout.basis,
            dt=float(stepping.dt),
            integrating_factor=integrating_factor,
            forcing=forcing,
            forced_line_count=forced_line_count,
            series=series,
            mix_weights=self.get_forms((MIX_VARIANCE,)).weights[0],
            team=Team(0, 1, np.zeros(0, np.int64)),
            team_buffer=np.zeros(0, layout.dtype),
        )
        step_cost = self.system.estimate_step_cost(self.active_fraction)
        return IntervalPlan(
            step_plan=step_plan,
            step_count=stepping.step_count,
            cost=stepping.sweep_count / RK4_STAGE_COUNT * step_cost,
            traversal_cost=step_cost / max(1, layout.schedule.partition_count),
            sample_interval=max(1, sample_interval),
        )

    def _pack_forcing(self) -> tuple[Array, int]:
        forcing = self.layout.pack(self.system.forcing_spectra)
        return forcing, self.layout.count_nonzero_lines(forcing)

    def _build_series_plan(self, series: Series, filter_rate: float) -> SeriesPlan:
        scale = 1 / series.capacity
        diagonal = self.layout.pack_multiplier(
            self._compute_damping_exponents(scale, filter_rate) - scale * series.center
        )
        return SeriesPlan(scale, series.beta, diagonal, series.coefficients, series.forcing_coefficients)

    def _compute_damping_exponents(self, time: float, filter_rate: float) -> FloatArray:
        """Return −`time` times the rate at which diffusion and the filter damp each mode."""
        exponents = self.system.wavenumber_squared * (-time / self.system.equation.peclet)
        if filter_rate:
            exponents -= time * filter_rate * compute_filter_profile(self.system.grid.cutoff)
        return exponents

    def _build_forms(self, functionals: tuple[QuadraticFunctional, ...]) -> QuadraticForms:
        layout = self.layout
        has_targets = any(functional.target is not None for functional in functionals)
        forms = QuadraticForms(
            weights=layout.allocate_states(len(functionals)),
            targets=layout.allocate_states(len(functionals) if has_targets else 0),
            offsets=np.zeros(len(functionals)),
        )
        for index, functional in enumerate(functionals):
            weights = functional.compute_weights(self.system.wavenumber_squared, self.system.grid)
            forms.weights[index] = layout.build_quadratic_weights(weights)
            if functional.target is not None:
                spectrum = self.system.compute_spectra(functional.target)
                forms.targets[index] = layout.pack(spectrum)
                squares = np.stack([spectrum.real, spectrum.imag], axis=-1) ** 2
                contributions = layout.conjugate_multiplicity * weights[..., None] * squares
                forms.offsets[index] = contributions.sum(where=layout.state_indices < 0)
        return forms

    def _build_monitor_forms(self) -> QuadraticForms:
        """Monitor the outer band, widened to the flow's rms mode number, by which variance moves in one interaction."""
        system = self.system
        flow = system.flow
        cutoff = np.array(system.grid.cutoff)
        energy = (np.abs(flow.streamfunction) ** 2).sum(axis=0) * (flow.wavenumbers**2).sum(axis=1)
        rms_mode_number = np.sqrt(energy @ flow.modes**2 / max(energy.sum(), np.finfo(float).tiny))
        inner_y, inner_x = np.minimum(INNER_BAND_FRACTION * cutoff, cutoff - rms_mode_number + 0.5)
        max_ky, max_kx = system.max_wavenumbers * max(system.grid.length)
        my, mx = system.truncated_flow.get_mode_numbers()
        cutoff_weights = np.maximum((np.abs(my) > inner_y) / max_ky, (mx > inner_x) / max_kx)[..., 0]
        weights = self.layout.allocate_states(4 if system.equation.is_forced else 3)
        weights[0] = self.layout.build_quadratic_weights(cutoff_weights)
        weights[1] = self.layout.build_quadratic_weights(system.wavenumber_squared > 0)
        weights[2] = self.get_forms((MIX_VARIANCE,)).weights[0]
        if system.equation.is_forced:
            weights[3] = self.layout.build_quadratic_weights(system.wavenumber_squared)
        return QuadraticForms(weights, targets=weights[:0], offsets=np.zeros(len(weights)))


def get_tables(system: SpectralSystem, sectors: set[int] | tuple[int, ...] = ALL_SECTORS) -> LayoutTables:
    """Return the tables of the smallest layout that stores `sectors` and the system's forcing."""
    active_sectors = tuple(sorted({*sectors, *system.forced_sectors}))
    if active_sectors not in system.cache:
        key = LayoutKey(system.selected_kernel, system.dtype, active_sectors, system.equation.conserves_mean)
        layout = SpectralLayout(system.truncated_flow, key)
        capacity = min(max(CACHE_BYTES // layout.multiplicity.nbytes, MIN_CACHE_SIZE), MAX_CACHE_SIZE)
        # The system stores no reference to itself, so its memory is released without the cycle collector.
        system.cache.setdefault(active_sectors, (layout, _Cache(capacity)))
    return LayoutTables(system, *system.cache[active_sectors])
