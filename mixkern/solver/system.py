"""The equation discretized in space: what a solver's calls share, whatever the field."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mixkern.domain.grid import Grid
from mixkern.flows.flow import Flow
from mixkern.kernels.advection.interface import TruncatedFlow
from mixkern.kernels.advection.selection import KernelName, estimate_kernel_costs
from mixkern.kernels.layout import ALL_SECTORS, SectorClassifier, clear_roundoff
from mixkern.solver.equation import Equation, compute_filter_rate
from mixkern.solver.schemes import RK4_STAGE_COUNT, Scheme, SchemeSelector, Stepping
from mixkern.solver.series import OperatorBounds
from mixkern.solver.time_step import IntervalSpec, StepSizeSelector
from mixkern.support.pickling import PickledByFields
from mixkern.support.typing import ComplexArray, FloatArray

DIAGONAL_COST_FACTOR = 1.4  # of a step with diffusion, decay or a filter, over a step of pure advection


@dataclass(frozen=True, eq=False)
class SpectralSystem(PickledByFields):
    """A validated equation on the retained modes of a grid. `flow` is truncated to them."""

    grid: Grid
    flow: Flow
    equation: Equation
    dt: float | None
    dtype: np.dtype[Any]
    kernel: KernelName | None
    scheme: Scheme | None

    @cached_property
    def truncated_flow(self) -> TruncatedFlow:
        """The flow in the format of the kernels."""
        flow = self.flow
        return TruncatedFlow(self.grid.cutoff, self.grid.period, flow.modes, flow.streamfunction, flow.mean)

    @cached_property
    def kernel_costs(self) -> dict[KernelName, float]:
        """The estimated nanoseconds of one RK4 step of pure advection, for each kernel that supports the flow."""
        return estimate_kernel_costs(self.truncated_flow, self.dtype)

    @cached_property
    def selected_kernel(self) -> KernelName:
        """The kernel in use."""
        return self.kernel or min(self.kernel_costs, key=self.kernel_costs.__getitem__)

    @cached_property
    def max_wavenumbers(self) -> FloatArray:
        """(ky, kx) at the cutoff."""
        return 2 * np.pi * np.array(self.grid.cutoff) / self.grid.period

    @cached_property
    def wavenumber_squared(self) -> FloatArray:
        """``|k|²`` of each retained mode, shaped like a spectrum."""
        my, mx = self.truncated_flow.get_mode_numbers()
        period_y, period_x = self.grid.period
        return ((2 * np.pi * my / period_y) ** 2 + (2 * np.pi * mx / period_x) ** 2)[..., 0]

    @cached_property
    def forcing_spectra(self) -> ComplexArray:
        """The spectra of `Equation.compute_forcing_fields`."""
        spectra = self.compute_spectra(self.equation.compute_forcing_fields(self.grid, self.flow))
        self.find_active_sectors(spectra)
        return spectra

    @cached_property
    def forced_sectors(self) -> set[int]:
        """The sectors that every state must store, apart from those of its own field."""
        return self.find_active_sectors(self.forcing_spectra.copy()) if self.equation.is_forced else set()

    @cached_property
    def step_size_selector(self) -> StepSizeSelector:
        """The selector of RK4 steps."""
        return StepSizeSelector(
            self.flow,
            self.max_wavenumbers,
            self.grid.period_shape,
            self.equation.peclet,
            self.dt,
            self._compute_forcing_rate(),
        )

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """Storage for `tables.get_tables`."""
        return {}

    def compute_spectra(self, fields: FloatArray) -> ComplexArray:
        """Return the spectra of float64 fields, without rounding noise in modes that are empty."""
        spectra = self.grid.compute_spectrum(fields)
        clear_roundoff(spectra)
        return spectra

    def find_active_sectors(self, spectra: ComplexArray) -> set[int]:
        """Return the sectors that `spectra` occupy, and clear the rounding noise in the others in place."""
        if self.selected_kernel != "sectors":
            return set(ALL_SECTORS)
        return self._sector_classifier.find_active_sectors(spectra)

    def select_stepping(self, interval: IntervalSpec, step_multiple: int = 1) -> Stepping:
        """Return the steps for an interval with a `max_frequency`."""
        if interval.max_frequency is None:
            raise ValueError(f"interval.max_frequency is required to select the steps, but {interval=}")
        filter_rate = self.select_filter_rate(interval.strain_rate)
        return self._scheme_selector.select_stepping(
            interval.duration, interval.max_frequency, filter_rate, step_multiple
        )

    def select_filter_rate(self, strain_rate: float | None) -> float:
        """Return the filter's decay rate at the cutoff, or 0 without `spectral_filter`."""
        if not self.equation.spectral_filter:
            return 0.0
        if strain_rate is None:
            raise ValueError("spectral_filter=True requires strain_rate, the rms of |∇u|, but strain_rate is None")
        return compute_filter_rate(strain_rate)

    def estimate_step_cost(self, active_fraction: float = 1.0) -> float:
        """Estimate the nanoseconds of one RK4 step of a field that occupies `active_fraction` of the sectors."""
        cost = self.kernel_costs[self.selected_kernel] * (active_fraction if self.selected_kernel == "sectors" else 1)
        return cost * (DIAGONAL_COST_FACTOR if self.equation.is_damped else 1)

    def estimate_cost(self, interval: IntervalSpec, active_fraction: float = 1.0) -> float:
        """Estimate the nanoseconds of one field for an interval with a `max_frequency`. No layout is built."""
        stepping = self.select_stepping(interval._replace(strain_rate=interval.strain_rate or 0.0))
        return stepping.sweep_count / RK4_STAGE_COUNT * self.estimate_step_cost(active_fraction)

    def is_equal(self, other: SpectralSystem) -> bool:
        """Return whether both take the same steps from the same state."""
        flow_pairs: Iterator[tuple[Any, Any]] = zip(self.truncated_flow, other.truncated_flow, strict=True)
        return self is other or (
            (self.grid, self.dt, self.dtype, self.scheme) == (other.grid, other.dt, other.dtype, other.scheme)
            and self.selected_kernel == other.selected_kernel
            and self.equation.is_equal(other.equation)
            and all(np.array_equal(*pair) for pair in flow_pairs)
        )

    @cached_property
    def _sector_classifier(self) -> SectorClassifier:
        return SectorClassifier(self.truncated_flow, self.dtype, self.equation.conserves_mean)

    @cached_property
    def _scheme_selector(self) -> SchemeSelector:
        rate_y, rate_x = (self.max_wavenumbers**2 / self.equation.peclet).tolist()
        return SchemeSelector(
            scheme=self.scheme,
            step_size_selector=self.step_size_selector,
            bounds=OperatorBounds(0.0, rate_y, rate_x, 0.0, self.equation.decay_rate),
            dtype=self.dtype,
            cutoff=self.grid.cutoff,
            sweep_cost_ns=self.estimate_step_cost() / RK4_STAGE_COUNT,
            is_forced=self.equation.is_forced,
        )

    def _compute_forcing_rate(self) -> float:
        """Return the damping rate of the forced modes, averaged with the fourth power that RK4's error has."""
        if not self.equation.is_forced:
            return 0.0
        rates = self.wavenumber_squared / self.equation.peclet + self.equation.decay_rate
        power = np.abs(self.forcing_spectra) ** 2
        total_power = np.maximum(power.sum(axis=(1, 2)), np.finfo(float).tiny)
        return math.pow(((power * rates**4).sum(axis=(1, 2)) / total_power).max(), 1 / 4)
