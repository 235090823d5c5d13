"""The optimal-control problem of finding the protocol with the lowest objective."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mixkern.control.benchmark import matches_benchmark
from mixkern.control.constraints import Constraint
from mixkern.control.discretization import DiscretizedProblem
from mixkern.control.drivers import ResolutionCheck, compute_snapshots, differentiate_protocols, simulate_protocols
from mixkern.control.keywords import ProblemKeywords, discretize_problem
from mixkern.control.objectives import Objective, ObjectiveName, compute_ensemble_weights
from mixkern.control.parameterizations import (
    DirectionParameterization,
    Parameterization,
    StirringProtocol,
    build_parameterization,
)
from mixkern.control.protocols import MAX_INTERVALS, ProtocolLike, validate_parameters, validate_protocol
from mixkern.control.simulation import SimulationResult, combine_runs, pair_runs
from mixkern.domain.grid import FieldLike, Grid
from mixkern.flows.flow import Flow
from mixkern.solver.solver import Solver, validate_save_indices
from mixkern.support.pickling import PickledByFields
from mixkern.support.typing import Array
from mixkern.support.validation import validate_integer, validate_real_array
from mixkern.support.warnings import suppress_accuracy_warnings


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Problem(PickledByFields):
    """Stir a scalar field with m basis flows, at a fixed energy or enstrophy, so as to minimize an objective.

    The defaults are the benchmark of Konishi, Inubushi and Goto (2022). A problem is immutable and picklable, and each
    keyword is an attribute. Any consistent system of units works.

    Parameters
    ----------
    grid : Grid, int or (int, int), optional
        A shape alone takes the length and the walls of `flow`. A given grid is used as given. If omitted, the grid has
        the shape of `initial`, or else 250 points on a periodic axis and 125 between walls, and each run is refined
        until it is accurate to 10 %.
    flow : Flow, optional
        Linearly independent basis flows. The default is `flows.shifted_cells`, or `flows.fourier_basis` with walls.
    initial : array_like, shape (ny, nx) or (e, ny, nx), or callable, optional
        A field, an ensemble of e fields, or a function ``initial(x, y)``. The default is the lowest mode in y.
    peclet, diffusivity : float, optional
        At most one of the two, with ``diffusivity = 1 / peclet``. The default is no diffusion.
    horizon : float, default 1.0
        The duration of a run.
    intervals : int, default 50
        The number of equal intervals in which optimizers and environments hold the amplitudes constant.
    energy, enstrophy : float, optional
        At most one of the two: the fixed value of ``½⟨|u|²⟩`` or of ``½⟨|∇u|²⟩``. The default is an energy of 1.25.
    time_averaged_constraint : bool, default False
        Fix only the mean of that value over time.
    objective : {"mix_variance", "mix_norm", "variance"} or Objective, default "mix_variance"
        The quantity to minimize. A name stands for the final value of the function of that name.
    length_scale : float, optional
        The length in the weights of Φ. The default is the longer side of the domain.
    source, decay_rate, mean_gradient, spectral_filter, scheme, dt, dtype : optional
        As for `Solver`. On the benchmark, the default `scheme` is "rk4".

    Raises
    ------
    ValueError
        If a value is out of range, `dt` is unstable, `initial` is uniform and nothing produces variance, or keywords
        conflict, as `enstrophy` does with a uniform flow.

    Warns
    -----
    AccuracyWarning
        If a given grid truncates over 1 % of `initial` or of a basis flow.
    """

    grid: Grid
    flow: Flow
    initial: Array
    peclet: float
    diffusivity: float
    horizon: float
    intervals: int
    energy: float | None
    enstrophy: float | None
    time_averaged_constraint: bool
    objective: Objective
    length_scale: float
    source: Array | None
    decay_rate: float
    mean_gradient: tuple[float, float] | None
    spectral_filter: bool
    scheme: Literal["rk4", "chebyshev"] | None
    dt: float | None
    dtype: np.dtype[Any]
    discretization: DiscretizedProblem
    _omitted: frozenset[str]  # the keywords that were None, and whose attributes are derived from the others

    def __init__(
        self,
        *,
        grid: Grid | int | tuple[int, int] | None = None,
        flow: Flow | None = None,
        initial: FieldLike | None = None,
        peclet: float | None = None,
        diffusivity: float | None = None,
        horizon: float = 1.0,
        intervals: int = 50,
        energy: float | None = None,
        enstrophy: float | None = None,
        time_averaged_constraint: bool = False,
        objective: ObjectiveName | Objective = "mix_variance",
        length_scale: float | None = None,
        source: FieldLike | None = None,
        decay_rate: float = 0.0,
        mean_gradient: tuple[float, float] | None = None,
        spectral_filter: bool = False,
        scheme: Literal["rk4", "chebyshev"] | None = None,
        dt: float | None = None,
        dtype: DTypeLike = "float64",
    ) -> None:
        arguments = locals()
        keywords: Any = {name: arguments[name] for name in ProblemKeywords.__annotations__}
        intervals = validate_integer("intervals", intervals, 1, MAX_INTERVALS)
        # An omitted grid is refined where it truncates an input, so there is nothing to warn of.
        with suppress_accuracy_warnings() if grid is None else contextlib.nullcontext():
            discretization = discretize_problem(keywords)
        discretization.check_time_step(intervals)
        constraint = discretization.constraint
        omitted = {name for name in ("grid", "length_scale") if keywords[name] is None}
        vars(self).update(
            {name: getattr(discretization.solver, name) for name in _SOLVER_ATTRIBUTES},
            initial=discretization.initial,
            horizon=discretization.horizon,
            intervals=intervals,
            energy=constraint.level if constraint.name == "energy" else None,
            enstrophy=constraint.level if constraint.name == "enstrophy" else None,
            time_averaged_constraint=constraint.is_time_averaged,
            objective=discretization.objective,
            length_scale=discretization.length_scale,
            scheme=scheme,
            discretization=discretization,
            _omitted=frozenset({*omitted, "diffusivity" if diffusivity is None else "peclet"}),
        )

    def __repr__(self) -> str:
        keywords = self.get_keywords().items()
        shown = (f"{name}={value}" for name, value in keywords if not isinstance(value, np.ndarray) and value)
        return f"Problem({', '.join(shown)})"

    @property
    def solver(self) -> Solver:
        """The solver on `grid`."""
        return self.discretization.solver

    @property
    def constraint(self) -> Constraint:
        """The constraint on the amplitudes."""
        return self.discretization.constraint

    @cached_property
    def parameterization(self) -> Parameterization:
        """The map from the parameters that optimizers vary to amplitudes."""
        return build_parameterization(self.constraint)

    @property
    def is_grid_automatic(self) -> bool:
        """Whether `grid` was omitted."""
        return "grid" in self._omitted

    @property
    def is_ensemble(self) -> bool:
        """Whether `initial` has a member axis."""
        return self.initial.ndim == 3

    @property
    def member_count(self) -> int:
        """The number of initial fields."""
        return len(self.discretization.initial_fields)

    @cached_property
    def is_benchmark(self) -> bool:
        """Whether this is the paper's problem, at any Péclet number and resolution, so that its results apply."""
        return matches_benchmark(self.discretization)

    @property
    def is_dimensional(self) -> bool:
        """Whether `diffusivity` was given or `length_scale` is not 1, so that `peclet` is not a Péclet number."""
        return "peclet" in self._omitted or self.length_scale != 1

    @property
    def effective_peclet(self) -> float:
        """U L / diffusivity, with L = `length_scale` and U the rms speed; at fixed enstrophy, U = L rms(∇u)."""
        rms = math.sqrt(2 * self.constraint.level)
        speed = rms if self.constraint.name == "energy" else rms * self.length_scale
        return speed * self.length_scale * self.peclet

    @property
    def initial_mix_variance(self) -> Array:
        """Φ(0) on the retained modes, of shape () or, for an ensemble, (e,)."""
        return self.discretization.initial_values[:, 0].reshape(self.discretization.ensemble_shape).copy()

    @property
    def initial_objective(self) -> Array:
        """The objective at t = 0, with the shape of `initial_mix_variance`."""
        values = self.objective.compute_instantaneous(self.discretization.initial_values[:, -1])
        return values.reshape(self.discretization.ensemble_shape).copy()

    @property
    def ensemble_weights(self) -> Array:
        """The weights of the members' objectives J in what optimizers minimize, which is J or the mean of J / J(0)."""
        return compute_ensemble_weights(self.initial_objective)

    def simulate(
        self, theta: ProtocolLike | None = None, *, amplitudes: ArrayLike | None = None, workers: int = 1
    ) -> SimulationResult:
        """Run protocols, given as either `theta` or `amplitudes`, on every initial field.

        The horizon is divided into as many equal intervals as the protocols have, whatever `intervals` is.

        Parameters
        ----------
        theta : array_like, shape (..., intervals), optional
            For two basis flows, angles in radians. The amplitudes are ``√level · R^(−½) (cos θ, sin θ)``, where R is
            the Gram matrix of the constraint. The `protocol` of an earlier result is accepted too.
        amplitudes : array_like, shape (..., intervals, m), optional
            Each row is rescaled to meet the constraint; under a time-averaged constraint, each protocol as a whole.
        workers : int, default 1
            The number of threads. It does not affect the result.

        Returns
        -------
        SimulationResult
            Φ and the objective at the end of each interval, and the final fields.

        Raises
        ------
        ValueError
            If the protocol is malformed, or if `grid` was omitted and no grid within the cost limit is accurate.

        Warns
        -----
        AccuracyWarning
            If a given grid does not resolve the field.
        """
        protocol = self.validate_protocol(theta, amplitudes)
        layout = combine_runs(protocol.batch_shape, self.discretization.ensemble_shape)
        return simulate_protocols(self.discretization, protocol, layout, self._resolution_check, workers)

    def simulate_per_member(
        self, theta: ProtocolLike | None = None, *, amplitudes: ArrayLike | None = None, workers: int = 1
    ) -> SimulationResult:
        """Like `simulate`, but run each of the e members of an ensemble under its own one of e protocols."""
        protocol = self.validate_protocol(theta, amplitudes)
        layout = pair_runs(protocol.batch_shape, self.discretization.ensemble_shape)
        return simulate_protocols(self.discretization, protocol, layout, self._resolution_check, workers)

    def value_and_grad(
        self, theta: ProtocolLike | None = None, *, amplitudes: ArrayLike | None = None, workers: int = 1
    ) -> tuple[Array, Array]:
        """Return the objective and its gradient, which is exact for the discrete scheme.

        The parameters, errors and warnings are those of `simulate`.

        Returns
        -------
        value : ndarray, shape (...)
            ``simulate(...).objective[..., -1]``. The member axis of an ensemble follows the batch axes.
        gradient : ndarray, shape (..., intervals) or (..., intervals, m)
            With respect to `theta` or to `amplitudes`. The second includes the rescaling to the constraint.
        """
        parameterization, parameters = validate_parameters(self.constraint, theta, amplitudes)
        value, gradient = differentiate_protocols(
            self.discretization, parameterization, parameters, self._resolution_check, workers
        )
        if isinstance(parameterization, DirectionParameterization):
            gradient = np.vecmat(gradient, self.constraint.inverse_basis.T)
        return value, gradient

    def compute_gradient(self, parameters: Array, *, workers: int = 1) -> tuple[Array, Array]:
        """Like `value_and_grad` for the parameters of `parameterization`, on `grid`, without any check or warning."""
        return differentiate_protocols(self.discretization, self.parameterization, parameters, "none", workers)

    def compute_snapshots(
        self,
        theta: ProtocolLike | None = None,
        *,
        amplitudes: ArrayLike | None = None,
        save: Sequence[int] | None = None,
        workers: int = 1,
    ) -> Array:
        """Return the fields (..., time, ny, nx) at the times of `simulate`, or at those with the indices `save`."""
        protocol = self.validate_protocol(theta, amplitudes)
        indices = validate_save_indices(save, protocol.interval_count + 1)
        return compute_snapshots(self.discretization, protocol, indices, self._resolution_check, workers)

    def compute_amplitudes(self, theta: ArrayLike) -> Array:
        """Return the amplitudes (..., 2) of two basis flows at the angles `theta` (...), in radians."""
        angles = validate_real_array("theta", theta)
        return self.validate_protocol(angles[..., None]).amplitudes[..., 0, :]

    def validate_protocol(
        self, theta: ProtocolLike | None = None, amplitudes: ArrayLike | None = None
    ) -> StirringProtocol:
        """Return the protocols that `simulate` would run for these arguments."""
        return validate_protocol(self.constraint, theta, amplitudes)

    def check_controllable(self) -> None:
        """Raise `ValueError` if no protocol can change the objective, so that there is nothing to optimize."""
        objective = self.objective
        is_variance = objective.index == 0 and objective.target is None
        if is_variance and self.diffusivity == 0 and not self.discretization.is_forced:
            raise ValueError(
                "objective='variance' cannot be optimized with peclet=inf: without diffusion, stirring conserves the "
                "variance; give peclet or diffusivity, or use objective='mix_variance'"
            )

    def estimate_run_seconds(self) -> float:
        """Return the time of one protocol, on all members and one core, by a cost model that takes no timings."""
        active_fraction = self.discretization.initial_states.active_fraction
        return self.member_count * self.discretization.estimate_run_seconds(self.intervals, active_fraction)

    def get_keywords(self) -> ProblemKeywords:
        """Return the keywords that construct this problem. Those that were omitted and are derived are None."""
        keywords: Any = {name: getattr(self, name) for name in ProblemKeywords.__annotations__}
        return keywords | dict.fromkeys(self._omitted)

    def replace(self, **changes: Unpack[ProblemKeywords]) -> Problem:
        """Return a problem with some keywords changed.

        On a new grid, the initial field, the source and the target are resampled. `peclet` replaces `diffusivity`,
        `energy` replaces `enstrophy`, and vice versa.
        """
        keywords = self.get_keywords()
        if "peclet" in changes or "diffusivity" in changes:
            keywords |= {"peclet": None, "diffusivity": None}
        if "energy" in changes or "enstrophy" in changes:
            keywords |= {"energy": None, "enstrophy": None}
        if (grid := changes.get("grid")) is not None:
            changes["grid"] = grid = grid if isinstance(grid, Grid) else self.grid.with_shape(grid)
            if "initial" not in changes:
                keywords["initial"] = grid.resample(self.initial)
            if self.source is not None:
                keywords["source"] = grid.resample(self.source)
            if self.objective.target is not None:
                target = grid.resample(np.asarray(self.objective.target))
                keywords["objective"] = dataclasses.replace(self.objective, target=target)
        return Problem(**keywords | changes)

    @property
    def _resolution_check(self) -> ResolutionCheck:
        return "refine" if self.is_grid_automatic else "warn"


_SOLVER_ATTRIBUTES = (
    *("grid", "flow", "peclet", "diffusivity", "source", "decay_rate", "mean_gradient"),
    *("spectral_filter", "dt", "dtype"),
)
