"""A run repeated on finer grids, to measure its discretization error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike
from tabulate import tabulate

from mixkern.control.bounds import simulate_in_chunks
from mixkern.control.discretization import DiscretizedProblem
from mixkern.control.problem import Problem
from mixkern.control.protocols import ProtocolLike
from mixkern.control.simulation import combine_runs
from mixkern.domain.grid import FieldLike
from mixkern.domain.norms import mix_variance
from mixkern.solver.solver import Solver
from mixkern.solver.time_step import Amplitudes
from mixkern.support.typing import Array
from mixkern.support.validation import validate_integer
from mixkern.support.warnings import suppress_accuracy_warnings


@dataclass(frozen=True, eq=False)
class ConvergenceResult:
    """The result of `convergence`. Printing it gives a table.

    Attributes
    ----------
    shapes : list of (int, int)
        The grids, the original first.
    mix_variance, objective : ndarray, shape (grid, ...)
        The final Φ and the objective on each. The objective of a `Solver` is Φ.
    """

    shapes: list[tuple[int, int]]
    mix_variance: Array
    objective: Array

    @property
    def error(self) -> Array:
        """The relative difference between Φ on each grid and on the last."""
        return _compute_relative_errors(self.mix_variance)

    def __str__(self) -> str:
        quantities = {"final Φ": self.mix_variance}
        if not np.array_equal(self.objective, self.mix_variance):
            quantities["objective"] = self.objective
        headers = ["grid"]
        columns = [[f"{ny} × {nx}" for ny, nx in self.shapes]]
        for name, values in quantities.items():
            headers += [name, "against the finest"]
            columns.append([f"{np.mean(batch):.4e}" for batch in values])
            columns.append([f"{max(np.ravel(errors), key=abs):+.2%}" for errors in _compute_relative_errors(values)])
        return tabulate(zip(*columns, strict=True), headers, disable_numparse=True)


@overload
def convergence(
    problem: Problem,
    theta: ProtocolLike | None = None,
    /,
    *,
    amplitudes: ArrayLike | None = None,
    factors: Sequence[int] = (2, 4),
) -> ConvergenceResult: ...


@overload
def convergence(
    solver: Solver, c0: FieldLike, amplitudes: Amplitudes, duration: float, /, *, factors: Sequence[int] = (2, 4)
) -> ConvergenceResult: ...


def convergence(
    subject: Problem | Solver, /, *arguments: Any, amplitudes: ArrayLike | None = None, factors: Sequence[int] = (2, 4)
) -> ConvergenceResult:
    """Repeat `Problem.simulate` or `Solver.advance` on finer grids.

    Call it as ``convergence(problem, theta)``, ``convergence(problem, amplitudes=a)`` or
    ``convergence(solver, c0, amplitudes, duration)``.

    Parameters
    ----------
    subject : Problem or Solver
        A problem is run in float64, and starts from `Problem.grid` even if that was omitted.
    *arguments, amplitudes
        The arguments of `simulate` or of `advance`.
    factors : sequence of int, default (2, 4)
        Each multiplies the number of points on both axes, and divides the time step.

    Returns
    -------
    ConvergenceResult
    """
    all_factors = [1, *(validate_integer("factors", factor) for factor in factors)]
    with suppress_accuracy_warnings():
        if isinstance(subject, Problem) and len(arguments) <= 1:
            return _refine_simulation(subject, next(iter(arguments), None), amplitudes, all_factors)
        if isinstance(subject, Solver) and len(arguments) == 3 and amplitudes is None:
            return _refine_advance(subject, arguments[0], arguments[1], arguments[2], all_factors)
    raise TypeError(
        "call convergence(problem, theta), convergence(problem, amplitudes=a) "
        "or convergence(solver, c0, amplitudes, duration)"
    )


def _refine_discretization(problem: Problem, factor: int, interval_count: int) -> DiscretizedProblem:
    discretization = problem.discretization
    interval = discretization.get_interval_spec(interval_count)
    if interval.max_frequency is not None:
        plan = discretization.initial_states.get_plan(interval)
        if plan.scheme == "rk4":
            # The default step may be limited by diffusion, and would then not shrink with the grid spacing.
            discretization = discretization.replace_solver(dt=plan.dt)
    return discretization.replace_solver(dtype="float64").with_grid(problem.grid.scale_resolution(factor))


def _refine_simulation(
    problem: Problem, theta: ProtocolLike | None, amplitudes: ArrayLike | None, factors: list[int]
) -> ConvergenceResult:
    protocol = problem.validate_protocol(theta, amplitudes)
    layout = combine_runs(protocol.batch_shape, problem.discretization.ensemble_shape)
    rows = layout.select_protocols(protocol.amplitudes)
    levels = [_refine_discretization(problem, factor, protocol.interval_count) for factor in factors]
    results = [simulate_in_chunks(level, rows, layout.member_indices, None, 1) for level in levels]
    return ConvergenceResult(
        shapes=[level.solver.grid.shape for level in levels],
        mix_variance=np.array([layout.restore_batch_axes(runs.mix_variance[:, -1]) for runs in results]),
        objective=np.array([layout.restore_batch_axes(runs.objective[:, -1]) for runs in results]),
    )


def _refine_advance(
    solver: Solver, c0: FieldLike, amplitudes: Amplitudes, duration: float, factors: list[int]
) -> ConvergenceResult:
    grids = [solver.grid.scale_resolution(factor) for factor in factors]
    values = []
    for factor, grid in zip(factors, grids, strict=True):
        initial = c0 if callable(c0) else grid.resample(solver.grid.validate_field(c0, "c0"))
        finer = solver.replace(grid=grid, dt=None if solver.dt is None else solver.dt / factor, kernel=None)
        values.append(mix_variance(finer.advance(initial, amplitudes, duration), grid))
    return ConvergenceResult([grid.shape for grid in grids], np.array(values), np.array(values))


def _compute_relative_errors(values: Array) -> Array:
    finest = values[-1]
    return (values - finest) / np.where(finest > 0, finest, 1)
