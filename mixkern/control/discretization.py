"""A problem on one fixed grid: its cached spectral states, and the calls to the solver's drivers.

Nothing here validates, warns or refines. A *run* is one protocol applied to one member of the ensemble.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mixkern.control.constraints import Constraint
from mixkern.control.objectives import NAMED_OBJECTIVES, Objective
from mixkern.domain.grid import Grid
from mixkern.solver.adjoint import FunctionalCotangent, compute_gradients
from mixkern.solver.functionals import QuadraticFunctional
from mixkern.solver.integration import integrate
from mixkern.solver.solver import Solver
from mixkern.solver.state import SpectralBatch
from mixkern.solver.time_step import DEFAULT_CFL, RK4_STABILITY_LIMIT, IntervalSpec
from mixkern.support.pickling import PickledByFields
from mixkern.support.typing import Array
from mixkern.support.warnings import suppress_accuracy_warnings

TRANSFORM_NS_PER_POINT = 12.0  # the cost of a run outside its time steps
PLANNING_NS = 150e3  # the cost of selecting the steps of one interval from its amplitudes
MAX_SHARED_FREQUENCY_RATIO = 1.5
TYPICAL_DIRECTION_COUNT = 8  # random directions from which the typical advection frequency is estimated


class Runs(NamedTuple):
    """The results of some runs. The first axis of each array is the run."""

    mix_variance: Array  # (run, time)
    objective: Array  # (run, time)
    fields: Array  # (run, saved time, ny, nx)
    resolution_indicator: Array  # (run,)


class RunGradients(NamedTuple):
    """The objective of some runs and its derivatives."""

    objective: Array  # (run,)
    derivatives: Array  # (run, interval, m), or (run, interval, 1) along given tangents
    resolution_indicator: Array  # (run,)


@dataclass(frozen=True, eq=False)
class DiscretizedProblem(PickledByFields):
    """The equation, the data and the objective of a problem, on the grid of `solver`.

    `initial` and the objective's target may have another resolution. They are resampled when they are first used, so
    that a refined copy takes no memory until it runs.
    """

    solver: Solver
    initial: Array  # (ny, nx) or (e, ny, nx)
    horizon: float
    constraint: Constraint
    objective: Objective
    length_scale: float

    @property
    def is_forced(self) -> bool:
        """Whether a source or a mean gradient produces variance."""
        return self.solver.system.equation.is_forced

    @property
    def counts_filtered_variance(self) -> bool:
        """Whether variance keeps its full weight in the objective at any wavenumber, so the filter must not drop it."""
        return self.objective.index == 0 and self.solver.diffusivity == 0

    @property
    def ensemble_shape(self) -> tuple[int, ...]:
        """(e,) for an ensemble, and () for a single field."""
        return self.initial.shape[:-2]

    @property
    def initial_fields(self) -> Array:
        """The initial fields with a leading member axis, also for a single field."""
        return self.initial.reshape(-1, *self.initial.shape[-2:])

    @cached_property
    def functionals(self) -> tuple[QuadraticFunctional, ...]:
        """Φ first, and the objective's quadratic functional last. They are one item if they are equal."""
        mix_variance = NAMED_OBJECTIVES["mix_variance"]
        objective = self.objective
        is_mix_variance = (objective.index, objective.homogeneous) == (mix_variance.index, mix_variance.homogeneous)
        measured = [mix_variance] if is_mix_variance and objective.target is None else [mix_variance, objective]
        return tuple(each.build_functional(self.solver.grid, self.length_scale) for each in measured)

    @cached_property
    def initial_states(self) -> SpectralBatch:
        """The spectral states of the initial fields. Callers must not modify them."""
        fields = self.solver.grid.resample(self.initial_fields)
        return SpectralBatch.from_fields(self.solver.system, fields, self.functionals)

    @cached_property
    def initial_values(self) -> Array:
        """The values (e, functional) of `functionals` at t = 0."""
        return self.initial_states.compute_values()

    @cached_property
    def truncated_flow_fraction(self) -> float:
        """The largest fraction of a basis flow's energy that lies beyond the grid's cutoff."""
        retained_energy = self.solver.system.flow.energy_gram_matrix.diagonal()
        return float(np.max(1 - retained_energy / self.solver.flow.energy_gram_matrix.diagonal(), initial=0))

    @cached_property
    def max_strain_rate(self) -> float:
        """The largest rms of ``|∇u|`` among the amplitudes that meet the constraint at an instant."""
        basis = self.constraint.orthonormal_basis
        return math.sqrt(2 * abs(np.linalg.eigvalsh(basis @ self.solver.flow.enstrophy_gram_matrix @ basis)[-1]))

    def get_interval_spec(self, interval_count: int) -> IntervalSpec:
        """Return how the solver is to step one of `interval_count` equal intervals."""
        duration = self.horizon / interval_count
        frequency = self._frequency_bound if self._should_share_steps(duration) else None
        return IntervalSpec(duration, frequency, self._typical_strain_rate)

    def check_time_step(self, interval_count: int) -> None:
        """Raise `ValueError` if the step that serves all protocols is unstable, or too many steps are needed."""
        interval = self.get_interval_spec(interval_count)
        if interval.max_frequency is not None:
            self.solver.system.step_size_selector.compute_step_count(interval.max_frequency, interval.duration)

    def estimate_run_seconds(self, interval_count: int, active_fraction: float) -> float:
        """Return the time of one run on one core by the cost model, which makes it the same on every call."""
        system = self.solver.system
        interval = self.get_interval_spec(interval_count)
        if interval.max_frequency is None:
            typical_interval = interval._replace(max_frequency=self._typical_frequency)
            interval_ns = PLANNING_NS + system.estimate_cost(typical_interval, active_fraction)
        else:
            interval_ns = system.estimate_cost(interval, active_fraction)
        return 1e-9 * (interval_count * interval_ns + TRANSFORM_NS_PER_POINT * math.prod(system.grid.period_shape))

    def simulate(
        self, amplitudes: Array, member_indices: Array, save_indices: Sequence[int] = (), workers: int = 1
    ) -> Runs:
        """Run member `member_indices[run]` under `amplitudes[run]`, and keep the fields at `save_indices`."""
        trajectory = integrate(
            self.initial_states,
            amplitudes,
            self.get_interval_spec(amplitudes.shape[1]),
            member_indices=member_indices,
            save_indices=save_indices,
            workers=workers,
        )
        return Runs(
            mix_variance=trajectory.values[..., 0],
            objective=self.objective.compute_history(trajectory.values[..., -1]),
            fields=trajectory.fields,
            resolution_indicator=trajectory.resolution_indicator,
        )

    def differentiate(
        self, amplitudes: Array, tangents: Array | None, member_indices: Array, workers: int, *, is_monitored: bool
    ) -> RunGradients:
        """Return the objective of each run and its derivatives: along `tangents[run]`, or in all amplitudes."""
        interval_count = amplitudes.shape[1]
        time_indices, time_weights = self.objective.compute_time_weights(interval_count)
        cotangent = FunctionalCotangent(
            len(self.functionals) - 1,
            time_indices,
            lambda values: time_weights * self.objective.compute_instantaneous_derivative(values),
        )
        result = compute_gradients(
            self.initial_states,
            amplitudes,
            self.get_interval_spec(interval_count),
            cotangent,
            member_indices,
            directions=tangents,
            is_monitored=is_monitored,
            workers=workers,
        )
        objective = self.objective.compute_history(result.values[..., -1])[:, -1]
        return RunGradients(objective, result.amplitude_gradient, np.asarray(result.resolution_indicator))

    def select_members(self, member_indices: Array) -> DiscretizedProblem:
        """Return the problem whose ensemble has only the given members."""
        selected = dataclasses.replace(self, initial=self.initial_fields[member_indices])
        vars(selected)["functionals"] = self.functionals  # the solver caches its tables for each instance
        return selected

    def replace_solver(self, **changes: Any) -> DiscretizedProblem:
        """Return the problem with some numerical settings of its solver changed."""
        with suppress_accuracy_warnings():
            return dataclasses.replace(self, solver=self.solver.replace(**changes))

    def with_grid(self, grid: Grid) -> DiscretizedProblem:
        """Return the problem on `grid`. A given `dt` is scaled with the grid spacing, or dropped if then unstable."""
        problem = self.replace_solver(grid=grid, dt=None)
        if self.solver.dt is None:
            return problem
        dt = self.solver.dt / max(np.divide(grid.shape, self.solver.grid.shape))
        # A finer grid may retain more modes of the flow, and then needs a shorter step.
        is_stable = dt * problem._frequency_bound <= RK4_STABILITY_LIMIT
        return problem.replace_solver(dt=dt) if is_stable else problem

    def _should_share_steps(self, duration: float) -> bool:
        """Return whether to step every interval for `_frequency_bound`, instead of for its own amplitudes.

        Shared steps make the objective smooth in the controls, and a run one kernel call. With m flows, however, the
        bound exceeds the typical frequency by a factor that grows as √m. A time-averaged constraint has no bound.
        """
        if self.constraint.is_time_averaged:
            return False
        if len(self.solver.flow) <= 2:
            return True
        if self.solver.dt is not None:
            return min(self.solver.dt, duration) * self._frequency_bound <= RK4_STABILITY_LIMIT
        extra_step_count = duration * (self._frequency_bound - self._typical_frequency) / DEFAULT_CFL
        return (
            self._frequency_bound <= MAX_SHARED_FREQUENCY_RATIO * self._typical_frequency
            or extra_step_count * self.solver.system.estimate_step_cost() <= PLANNING_NS
        )

    @cached_property
    def _frequency_bound(self) -> float:
        """The largest advection frequency among the amplitudes that meet the constraint at an instant."""
        return self.solver.system.step_size_selector.compute_max_frequency_on_sphere(self.constraint.orthonormal_basis)

    @cached_property
    def _typical_frequency(self) -> float:
        directions = np.random.default_rng(0).normal(size=(TYPICAL_DIRECTION_COUNT, len(self.solver.flow)))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        amplitudes = np.vecmat(directions, self.constraint.orthonormal_basis)
        return float(self.solver.system.step_size_selector.compute_frequencies(amplitudes).mean())

    @cached_property
    def _typical_strain_rate(self) -> float:
        """The rms of |∇u| over all directions. It fixes the filter, which then does not depend on the protocol."""
        return self.solver.system.step_size_selector.compute_rms_strain_rate(self.constraint.orthonormal_basis)
