"""What all methods share: the objective on two grids, the evaluation budget, and the best protocols so far."""

import math
import time
from functools import cached_property

import numpy as np

from mixkern.control.evaluation import ConvergedResult
from mixkern.control.parameterizations import StirringProtocol
from mixkern.control.problem import Problem
from mixkern.control.search_grids import coarsen_problem, select_search_problem
from mixkern.optimizers.evaluator import ObjectiveEvaluator
from mixkern.optimizers.population import Population
from mixkern.optimizers.results import OptimizationMetrics, OptimizationResult
from mixkern.support.callbacks import Callback
from mixkern.support.typing import Array

# The default budget is a time on one core, by the cost model, clipped to a range of runs on each grid. More than two
# flows leave few poor local minima, so they need less.
TWO_FLOW_DEFAULT_SECONDS = 100.0
MANY_FLOW_DEFAULT_SECONDS = 35.0
DEFAULT_FINE_RUN_RANGE = (500, 20_000)
DEFAULT_COARSE_RUN_RANGE = (4000, 300_000)

COARSE_GRID_TOLERANCE = 0.02  # in the log objective
FINALIST_COUNT = 4  # protocols that are compared by their converged values
MIN_BATCH_SIZE = 16  # candidates in a stage whose budget allows as many, so that 16 workers have a task each


class StopRequestedError(Exception):
    """A callback returned True."""


class OptimizationContext:
    """The state of one optimization.

    Costs come from the cost model and never from a clock, and only the calling thread draws random numbers, so the
    result depends on neither the load nor `workers`.

    `fine` evaluates on the search grid: the problem's own, or a finer or filtered one where that is under-resolved.
    The budget is `evaluations` forward runs on it.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int,
        evaluations: int | None,
        workers: int,
        callback: Callback[OptimizationMetrics],
    ) -> None:
        self._start_time = time.perf_counter()
        self._callback = callback
        self._trace: list[tuple[float, float]] = []
        self.rng = np.random.default_rng(seed)
        self.fine = ObjectiveEvaluator(select_search_problem(problem), workers, self.record_cost)
        self.problem = self.fine.problem
        self.budget = evaluations or self._select_default_budget()
        self.seconds_used = 0.0
        protocol_shape = (problem.intervals, *problem.parameterization.parameter_shape)
        self._finalists = Population(np.empty(0), np.empty((0, *protocol_shape)))

    @cached_property
    def coarse(self) -> ObjectiveEvaluator:
        """A cheaper grid for exploration.

        Without diffusion it is filtered, which removes the spurious minima that reflection at its cutoff creates. The
        benchmark is the exception: there the cheaper unfiltered runs give better results for the same budget.
        """
        problem = coarsen_problem(self.problem)
        if problem.diffusivity == 0 and problem.grid != self.problem.grid and not problem.is_benchmark:
            problem = problem.replace(spectral_filter=True)
        return ObjectiveEvaluator(problem, self.fine.workers, self.record_cost)

    @property
    def evaluations_used(self) -> float:
        """The cost so far, in forward runs on the search grid."""
        return self.seconds_used / self.fine.run_seconds

    @property
    def progress(self) -> float:
        """The fraction of the budget that has been used."""
        return self.evaluations_used / self.budget

    @property
    def finalists(self) -> list[StirringProtocol]:
        """The best distinct protocols that have been recorded, best first."""
        return [self.problem.parameterization.build_protocol(parameters) for parameters in self._finalists.protocols]

    def get_remaining_seconds(self, end_progress: float) -> float:
        """Return the cost that can be incurred before `progress` reaches `end_progress`."""
        return max(0.0, end_progress - self.progress) * self.budget * self.fine.run_seconds

    def record_cost(self, seconds: float) -> None:
        """Count work, in seconds by the cost model."""
        self.seconds_used += seconds

    def record_protocols(self, parameters: Array) -> Array:
        """Evaluate `parameters` (count, intervals, ...) on the search grid, and keep the best as finalists.

        This completes an iteration, so the callback is called. Returns the log objectives (count,).
        """
        candidates = Population(self.fine.evaluate_protocols(parameters), parameters)
        previous_score = self._get_best_score()
        self._finalists = self._finalists.merge(candidates).select_distinct(FINALIST_COUNT)
        if self._get_best_score() < previous_score:
            self._trace.append((self.evaluations_used, self._get_best_score()))
        self.report_progress()
        return candidates.log_objectives

    def report_progress(self) -> None:
        """Call the callback, once a protocol has been recorded, and raise `StopRequestedError` if it returns True."""
        if len(self._finalists) and self._callback.on_iteration(self.get_metrics()):
            raise StopRequestedError

    def get_metrics(self) -> OptimizationMetrics:
        """Return the current state, for a callback."""
        return OptimizationMetrics(
            completed=round(self.evaluations_used),
            total=self.budget,
            best_score=self._get_best_score(),
            seconds=time.perf_counter() - self._start_time,
            best_protocol=next(iter(self.finalists), None),
        )

    def build_result(self, method: str, report: ConvergedResult, *, interrupted: bool) -> OptimizationResult:
        """Return the result whose protocol `report` evaluates."""
        metrics = self.get_metrics()
        trace = np.array([*self._trace, (self.evaluations_used, metrics.best_score)])
        return OptimizationResult(method, report, metrics.completed, metrics.seconds, trace, interrupted)

    def select_refinement_evaluator(self, coarse_values: Array, fine_values: Array) -> ObjectiveEvaluator:
        """Return `coarse` if it agrees with `fine` on the log objectives of its own optima, and otherwise `fine`.

        Optimized protocols are the test, because they exploit a truncation error that random ones do not reveal.
        """
        is_accurate = np.abs(coarse_values - fine_values).max() <= COARSE_GRID_TOLERANCE
        return self.coarse if is_accurate else self.fine

    def _select_default_budget(self) -> int:
        seconds = TWO_FLOW_DEFAULT_SECONDS if len(self.problem.flow) == 2 else MANY_FLOW_DEFAULT_SECONDS
        min_seconds, max_seconds = np.minimum(
            self.fine.run_seconds * np.array(DEFAULT_FINE_RUN_RANGE),
            self.coarse.run_seconds * np.array(DEFAULT_COARSE_RUN_RANGE),
        )
        return max(1, round(np.clip(seconds, min_seconds, max_seconds) / self.fine.run_seconds))

    def _get_best_score(self) -> float:
        return math.exp(self._finalists.log_objectives.min(initial=math.inf))
