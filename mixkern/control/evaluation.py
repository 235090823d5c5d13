"""The value that optimizers, training and the command line report: converged to 10 %, or else bounded."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mixkern.control.bounds import (
    MIN_COST_LIMIT_SECONDS,
    TOLERANCE,
    Bounds,
    Level,
    RefinementStep,
    compute_final_means,
    evaluate_level,
    iterate_refinement_steps,
    refine_until_converged,
    simulate_in_chunks,
)
from mixkern.control.discretization import DiscretizedProblem, Runs
from mixkern.control.parameterizations import StirringProtocol
from mixkern.control.problem import Problem
from mixkern.control.protocols import ProtocolLike
from mixkern.control.simulation import RunLayout, SimulationResult, build_simulation_result, combine_runs, pair_runs
from mixkern.solver.resolution import estimate_relative_error
from mixkern.support.warnings import emit_accuracy_warning, suppress_accuracy_warnings

OPTIONAL_COST_FRACTION = 0.2  # of the cost limit, for a level that can only show that a coarser grid suffices
RANKING_COST_FRACTION = 0.3  # of the cost limit, for choosing among finalists
UNREFINED_MARGIN = 0.05  # of the bounds from a single run, in the logarithm
UNREFINED_SAFETY_FACTOR = 3.0  # times the error that the resolution indicator predicts


@dataclass(frozen=True, eq=False)
class ConvergedResult:
    """The result of one protocol after grid refinement. The values of an ensemble are means over its members.

    Attributes
    ----------
    problem : Problem
        The problem as it was given.
    run : SimulationResult
        The float64 run on `evaluation_grid`. Its final fields are resampled to the problem's grid.
    evaluation_grid : (int, int)
        The problem's grid if its values are within 10 % of the converged ones, and otherwise the finest one used.
    finest_grid : (int, int)
        The finest grid that was used, from which the bounds come.
    converged : bool
        Whether `mix_variance` and `objective` were shown to be within 10 % before the cost limit was reached.
    mix_variance_bounds, objective_bounds : (float, float)
        Lower and upper bounds on the converged values.
    refined_mix_variance : float
        The final Φ with twice the points on each axis, or NaN if that exceeds the cost limit.
    warnings : tuple of str
        The accuracy warnings that apply.
    """

    problem: Problem
    run: SimulationResult
    evaluation_grid: tuple[int, int]
    finest_grid: tuple[int, int]
    converged: bool
    mix_variance_bounds: tuple[float, float]
    objective_bounds: tuple[float, float]
    refined_mix_variance: float = math.nan
    warnings: tuple[str, ...] = ()

    @property
    def protocol(self) -> StirringProtocol:
        """The protocol that was run."""
        return self.run.protocol

    @property
    def mix_variance(self) -> float:
        """The final Φ."""
        return float(self.run.mix_variance[..., -1].mean())

    @property
    def objective(self) -> float:
        """The objective."""
        return float(self.run.objective[..., -1].mean())

    @property
    def ratio(self) -> float:
        """The objective over its initial value."""
        return float(self.run.ratio.mean())

    @cached_property
    def resolved_problem(self) -> Problem:
        """The first initial field's problem, filtered and on `evaluation_grid`, for fields without grid noise."""
        problem = self.problem
        grid = problem.grid.with_shape(self.evaluation_grid)
        initial = grid.resample(problem.discretization.initial_fields[0])
        with suppress_accuracy_warnings():
            return problem.replace(grid=grid, initial=initial, spectral_filter=True, dt=None, dtype="float32")

    def format_value(self) -> str:
        """Return the objective as text: one number if it is converged, and otherwise its bounds."""
        if self.converged:
            return f"{self.objective:.2e}"
        lower, upper = self.objective_bounds
        return f"{lower:.2e} to {upper:.2e}"

    def to_dict(self) -> dict[str, Any]:
        """Return the entries of result.json that describe the result."""
        mix_variance_run = dataclasses.replace(self.run, objective=self.run.mix_variance)
        return {
            "mix_variance": self.mix_variance,
            "mix_variance_bounds": list(self.mix_variance_bounds),
            "mix_variance_refined": self.refined_mix_variance,
            "mix_variance_ratio": float(mix_variance_run.ratio.mean()),
            "objective": self.objective,
            "objective_bounds": list(self.objective_bounds),
            "evaluation_grid": list(self.evaluation_grid),
            "converged": self.converged,
            "warnings": list(self.warnings),
        }

    def emit_warnings(self) -> None:
        """Emit each of `warnings` as an `AccuracyWarning`."""
        for message in self.warnings:
            emit_accuracy_warning(message)


def evaluate_protocol(
    problem: Problem,
    protocol: ProtocolLike,
    *,
    job_seconds: float = 0.0,
    cost_limit: float | None = None,
    workers: int = 1,
) -> ConvergedResult:
    """Run a protocol in float64, on finer grids until its result is shown to be within 10 % of the converged one.

    It emits no warning; see `ConvergedResult.emit_warnings`.

    Parameters
    ----------
    problem : Problem
        Its grid is refined whether it was given or not.
    protocol : StirringProtocol or array_like
        One protocol, or one for each member of an ensemble. An array holds angles.
    job_seconds : float, default 0
        The cost of finding the protocol, by `Problem.estimate_run_seconds`.
    cost_limit : float, optional
        The most seconds of one core to spend on finer grids, by the same model. The default is the longer of
        `job_seconds` and 30. With 0, there is only one run, and the result is not marked as converged.
    workers : int, default 1
        The number of threads. It does not affect the result.

    Returns
    -------
    ConvergedResult
    """
    protocol = problem.validate_protocol(protocol)
    layout = _arrange_runs(problem, protocol)
    amplitudes = layout.select_protocols(protocol.amplitudes)
    discretization = problem.discretization.replace_solver(dtype="float64")
    cost_limit = _resolve_cost_limit(job_seconds, cost_limit)
    if cost_limit == 0:
        runs = simulate_in_chunks(discretization, amplitudes, layout.member_indices, problem.grid, workers)
        result = _build_result(problem, protocol, discretization, runs, _estimate_unrefined_bounds(runs), False)
        message = (
            f"the result on grid={problem.grid.shape} was not checked on a finer grid, so its bounds are estimates"
        )
        return dataclasses.replace(result, warnings=(message,))
    base = evaluate_level(discretization, amplitudes, layout.member_indices, problem.grid, workers)

    def should_refine(finest: Level, step: RefinementStep, _: float) -> bool:
        if finest is base or not finest.is_converged:  # a finer grid checks the time step too, and no optimizer saw it
            return True
        is_cheap = step.seconds * len(amplitudes) <= OPTIONAL_COST_FRACTION * cost_limit
        return is_cheap and not finest.bounds.rejects(base.values)

    refinement = refine_until_converged(
        base, amplitudes, layout.member_indices, cost_limit, should_refine, workers, stopping_errors=(MemoryError,)
    )
    selected = refinement.selected
    bounds = refinement.finest.bounds
    result = _build_result(problem, protocol, selected.problem, selected.runs, bounds, refinement.is_converged)
    return dataclasses.replace(
        result,
        finest_grid=refinement.finest.problem.solver.grid.shape,
        refined_mix_variance=refinement.doubled_mix_variance,
        warnings=_describe_inaccuracy(result, base, refinement.finest, cost_limit),
    )


def select_best_protocol(
    problem: Problem,
    protocols: Sequence[ProtocolLike],
    *,
    job_seconds: float = 0.0,
    cost_limit: float | None = None,
    workers: int = 1,
) -> tuple[int, ConvergedResult]:
    """Return the index of the protocol with the lowest converged objective, and its `evaluate_protocol`."""
    index = rank_protocols(problem, protocols, job_seconds=job_seconds, cost_limit=cost_limit, workers=workers)
    result = evaluate_protocol(
        problem, protocols[index], job_seconds=job_seconds, cost_limit=cost_limit, workers=workers
    )
    return index, result


def rank_protocols(
    problem: Problem,
    protocols: Sequence[ProtocolLike],
    *,
    job_seconds: float = 0.0,
    cost_limit: float | None = None,
    workers: int = 1,
) -> int:
    """Return the index of the protocol with the lowest converged objective, or 0 if `cost_limit` is 0.

    All are run on the same, ever finer grids. One is dropped once its lower bound exceeds another's upper bound.
    """
    candidates = dict(enumerate(map(problem.validate_protocol, protocols)))
    remaining_seconds = RANKING_COST_FRACTION * _resolve_cost_limit(job_seconds, cost_limit)
    if len(candidates) == 1 or remaining_seconds == 0:
        return 0
    steps = iterate_refinement_steps(problem.discretization, candidates[0].interval_count)
    discretization = problem.discretization
    while True:
        scores = {index: _bound_score(problem, discretization, each, workers) for index, each in candidates.items()}
        lowest_upper = min(score.upper for score in scores.values())
        candidates = {index: each for index, each in candidates.items() if scores[index].lower <= lowest_upper}
        is_decided = len(candidates) == 1 or all(scores[index].is_tight for index in candidates)
        step = None if is_decided else next(steps, None)
        if step is not None:
            remaining_seconds -= step.seconds * problem.member_count * len(candidates)
        if step is None or remaining_seconds < 0:
            return min(candidates, key=lambda index: scores[index].center)
        discretization = step.problem


def _bound_score(
    problem: Problem, discretization: DiscretizedProblem, protocol: StirringProtocol, workers: int
) -> Bounds:
    """Return the bounds that the grid of `discretization` gives on the scalar that optimizers minimize."""
    layout = _arrange_runs(problem, protocol)
    amplitudes = layout.select_protocols(protocol.amplitudes)
    level = evaluate_level(discretization, amplitudes, layout.member_indices, None, workers)
    pair = [runs.objective[:, -1] @ problem.ensemble_weights for runs in (level.runs, level.companion_runs)]
    return Bounds.from_pair(np.array(pair), level.extra_margin)


def _resolve_cost_limit(job_seconds: float, cost_limit: float | None) -> float:
    return max(job_seconds, MIN_COST_LIMIT_SECONDS) if cost_limit is None else cost_limit


def _arrange_runs(problem: Problem, protocol: StirringProtocol) -> RunLayout:
    arrange = pair_runs if protocol.batch_shape else combine_runs
    return arrange(protocol.batch_shape, problem.discretization.ensemble_shape)


def _estimate_unrefined_bounds(runs: Runs) -> Bounds:
    error = estimate_relative_error(float(runs.resolution_indicator.max()))
    margin = math.exp(UNREFINED_MARGIN) * (1 + UNREFINED_SAFETY_FACTOR * error)
    return Bounds(compute_final_means(runs) / margin, compute_final_means(runs) * margin)


def _build_result(
    problem: Problem,
    protocol: StirringProtocol,
    discretization: DiscretizedProblem,
    runs: Runs,
    bounds: Bounds,
    is_converged: bool,
) -> ConvergedResult:
    grid_shape = discretization.solver.grid.shape
    grid_shapes = np.full((len(runs.objective), 2), grid_shape)
    run = build_simulation_result(protocol, problem.horizon, _arrange_runs(problem, protocol), runs, grid_shapes)
    mix_variance_bounds, objective_bounds = zip(bounds.lower.tolist(), bounds.upper.tolist(), strict=True)
    return ConvergedResult(problem, run, grid_shape, grid_shape, is_converged, mix_variance_bounds, objective_bounds)


def _describe_inaccuracy(result: ConvergedResult, base: Level, finest: Level, cost_limit: float) -> tuple[str, ...]:
    """Return the warnings for a refined `result`, given the levels on the problem's own grid and on the finest."""
    problem = result.problem
    if not result.converged:
        message = (
            f"the result did not converge to {TOLERANCE:.0%} within the cost limit of {cost_limit:.3g} s: "
            f"{finest.describe_bounds()}; use a finer grid, a shorter horizon or a lower peclet"
        )
        return (message,)
    if problem.is_grid_automatic or result.evaluation_grid == problem.grid.shape:
        return ()
    errors = base.values / np.array([result.mix_variance, result.objective]) - 1
    message = (
        f"grid={problem.grid.shape} is too coarse for this protocol, with an estimated error of "
        f"{max(errors, key=abs):+.0%}; the reported values are from grid={result.evaluation_grid}, which is adequate"
    )
    return (message,)
