"""Bounds on the converged values of Φ and the objective, and grid refinement until they are tight.

On an unfiltered grid, variance that reaches the cutoff is reflected, and Φ tends to read high. The spectral filter
absorbs that variance, and Φ tends to read low. The two runs, widened by a margin, are the bounds. They are empirical:
`python -m bench.calibrate` measures how often they hold.

Arrays of values have the shape (2,): the final Φ and the objective, each as the mean over the runs.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixkern.control.discretization import DiscretizedProblem, Runs
from mixkern.control.objectives import OBJECTIVE_FLOOR
from mixkern.domain.grid import Grid
from mixkern.support.parallel import map_indices
from mixkern.support.typing import Array

# Whether to take a step, given the finest level so far and the seconds that remain of the cost limit.
type RefinementRule = Callable[[Level, RefinementStep, float], bool]

TOLERANCE = 0.1  # the largest relative error of a value that counts as converged
MIN_COST_LIMIT_SECONDS = 30.0
REFINEMENT_FACTORS = (2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128, 180, 256)
MAX_REFINED_POINTS = 4096**2  # on the period; a run then takes about 2 GB
MAX_CHUNK_POINTS = 2**22  # of the ensemble members that are refined together
ROUNDOFF_IN_EPSILONS = 30  # a field that has decayed to this many machine epsilons of its initial rms is rounding error

# The terms of the margin, in the logarithm of a bound. The third covers runs whose errors happen to be equal.
MIN_MARGIN = 0.005
GAP_MARGIN = 0.1  # times the logarithm of the ratio of the two runs
INDICATOR_MARGIN = 0.08  # times the resolution indicator
MAX_MARGIN = 20.0  # keeps the bounds finite


class Bounds(NamedTuple):
    """Lower and upper bounds on the converged values."""

    lower: Array
    upper: Array

    @classmethod
    def from_pair(cls, pair: Array, extra_margin: float) -> Bounds:
        """Return the bounds from a filtered and an unfiltered result, which lie along the first axis of `pair`."""
        lower, upper = np.sort(np.maximum(pair, OBJECTIVE_FLOOR), axis=0)
        gap = np.log(upper) - np.log(lower)
        margin = np.exp(np.minimum(MIN_MARGIN + GAP_MARGIN * gap + extra_margin, MAX_MARGIN))
        return cls(lower / margin, upper * margin)

    @property
    def center(self) -> Array:
        """The geometric mean of the bounds."""
        return np.sqrt(self.lower) * np.sqrt(self.upper)

    @property
    def is_tight(self) -> bool:
        """Whether the bounds are within `TOLERANCE` of each other."""
        return self.accepts(self.upper)

    def accepts(self, values: Array) -> bool:
        """Return whether `values` are within `TOLERANCE` of everything between the bounds."""
        is_accurate = (values <= (1 + TOLERANCE) * self.lower) & (values >= (1 - TOLERANCE) * self.upper)
        return bool(np.all(is_accurate | ((self.lower == 0) & (values <= self.upper))))

    def rejects(self, values: Array) -> bool:
        """Return whether one of `values` is further than `TOLERANCE` from everything between its bounds."""
        return bool(np.any((values > (1 + TOLERANCE) * self.upper) | (values < (1 - TOLERANCE) * self.lower)))


@dataclass(frozen=True, eq=False)
class Level:
    """The runs on one grid, with the problem's own filter setting and with the opposite one."""

    problem: DiscretizedProblem
    runs: Runs
    companion_runs: Runs

    @property
    def values(self) -> Array:
        """The values of `runs`."""
        return compute_final_means(self.runs)

    @property
    def bounds(self) -> Bounds:
        """The bounds that the two sets of runs give."""
        pair = np.array([self.values, compute_final_means(self.companion_runs)])
        lower, upper = Bounds.from_pair(pair, self.extra_margin)
        floor = self._roundoff_floor
        is_roundoff = pair.max(axis=0) <= floor
        return Bounds(np.where(is_roundoff, 0.0, lower), np.where(is_roundoff, floor, upper))

    @property
    def is_converged(self) -> bool:
        """Whether `bounds` accept `values`."""
        return self.bounds.accepts(self.values)

    @property
    def indicator(self) -> float:
        """The mean resolution indicator of the unfiltered runs."""
        unfiltered_runs = self.companion_runs if self.problem.solver.spectral_filter else self.runs
        return float(unfiltered_runs.resolution_indicator.mean())

    @property
    def extra_margin(self) -> float:
        """The margin for errors that the two sets of runs share, which their difference does not show."""
        return INDICATOR_MARGIN * self.indicator + math.sqrt(self.problem.truncated_flow_fraction)

    def describe_bounds(self) -> str:
        """Return the grid and its bounds, for a message."""
        names = ["mix_variance"] if self.problem.objective.is_mix_variance else ["mix_variance", "objective"]
        ranges = (
            f"{name} between {low:.2e} and {high:.2e}" for name, low, high in zip(names, *self.bounds, strict=False)
        )
        return f"grid={self.problem.solver.grid.shape} gives {' and '.join(ranges)}"

    @property
    def _roundoff_floor(self) -> Array:
        relative_rms = ROUNDOFF_IN_EPSILONS * float(np.finfo(np.dtype(self.problem.solver.dtype)).eps)
        fractions = np.array([relative_rms**2, self.problem.objective.compute_instantaneous(np.array(relative_rms**2))])
        largest = np.array([self.runs.mix_variance.mean(axis=0).max(), self.runs.objective.mean(axis=0).max()])
        return fractions * largest


class Refinement(NamedTuple):
    """The outcome of `refine_until_converged`."""

    selected: Level  # the problem's own grid if the bounds accept its values, and otherwise the finest
    finest: Level
    doubled_mix_variance: float  # Φ with twice the points on each axis, or NaN if that grid was not run

    @property
    def is_converged(self) -> bool:
        """Whether the values of `selected` are within `TOLERANCE` of the converged ones."""
        return self.finest.bounds.accepts(self.selected.values)


class RefinementStep(NamedTuple):
    """A finer discretization, not yet run."""

    factor: int
    problem: DiscretizedProblem
    seconds: float  # for one filtered and one unfiltered run, by the cost model


def compute_final_means(runs: Runs) -> Array:
    """Return the final Φ and the objective, each as the mean over `runs`."""
    return np.array([runs.mix_variance[:, -1].mean(), runs.objective[:, -1].mean()])


def toggle_filter(problem: DiscretizedProblem) -> DiscretizedProblem:
    """Return `problem` with the opposite setting of `spectral_filter`."""
    return problem.replace_solver(spectral_filter=not problem.solver.spectral_filter)


def iterate_refinement_steps(problem: DiscretizedProblem, interval_count: int) -> Iterator[RefinementStep]:
    """Yield ever finer discretizations of `problem`, up to `MAX_REFINED_POINTS`."""
    grid = problem.solver.grid
    active_fraction = problem.select_members(np.zeros(1, int)).initial_states.active_fraction
    for factor in REFINEMENT_FACTORS:
        if factor**2 * math.prod(grid.period_shape) > MAX_REFINED_POINTS:
            return
        finer = problem.with_grid(grid.scale_resolution(factor))
        seconds = sum(
            each.estimate_run_seconds(interval_count, active_fraction) for each in (finer, toggle_filter(finer))
        )
        yield RefinementStep(factor, finer, seconds)


def simulate_in_chunks(
    problem: DiscretizedProblem, amplitudes: Array, member_indices: Array, field_grid: Grid | None, workers: int
) -> Runs:
    """Run a few members at a time, in bounded memory, and keep the final fields only as resampled to `field_grid`."""
    run_count, interval_count, _ = amplitudes.shape
    chunk_size = max(1, MAX_CHUNK_POINTS // math.prod(problem.solver.grid.period_shape))
    results = Runs(
        mix_variance=np.empty((run_count, interval_count + 1)),
        objective=np.empty((run_count, interval_count + 1)),
        fields=np.empty((run_count, 1, *(field_grid.shape if field_grid else (0, 0))), problem.solver.dtype),
        resolution_indicator=np.empty(run_count),
    )
    for start in range(0, run_count, chunk_size):
        chunk = slice(start, start + chunk_size)
        members, local_indices = np.unique(member_indices[chunk], return_inverse=True)
        save_indices = [interval_count] if field_grid else []
        runs = problem.select_members(members).simulate(amplitudes[chunk], local_indices, save_indices, workers)
        results.mix_variance[chunk] = runs.mix_variance
        results.objective[chunk] = runs.objective
        results.resolution_indicator[chunk] = runs.resolution_indicator
        if field_grid:
            results.fields[chunk] = field_grid.resample(runs.fields)
    return results


def evaluate_level(
    problem: DiscretizedProblem, amplitudes: Array, member_indices: Array, field_grid: Grid | None, workers: int
) -> Level:
    """Run `problem` with and without the filter."""
    tasks = (problem, field_grid), (toggle_filter(problem), None)
    task_workers = max(1, workers // len(tasks))  # each may start a team of threads that need their own cores
    results: dict[int, Runs] = {}

    def run_task(index: int) -> None:
        task_problem, task_grid = tasks[index]
        results[index] = simulate_in_chunks(task_problem, amplitudes, member_indices, task_grid, task_workers)

    map_indices(run_task, len(tasks), workers)
    runs, companion_runs = results[0], results[1]
    if problem.counts_filtered_variance and not problem.solver.spectral_filter:
        # The objective then varies only through the large scales of its target, which converge before Φ does.
        companion_runs = companion_runs._replace(objective=runs.objective)
    return Level(problem, runs, companion_runs)


def refine_until_converged(
    base: Level,
    amplitudes: Array,
    member_indices: Array,
    cost_limit: float,
    should_refine: RefinementRule,
    workers: int,
    *,
    stopping_errors: tuple[type[Exception], ...] = (),
) -> Refinement:
    """Run finer grids until their bounds accept the values of `base`, or `should_refine` or `cost_limit` ends it.

    One of `stopping_errors` on a finer grid ends it too, instead of propagating.
    """
    finest = base
    doubled_mix_variance = math.nan
    remaining_seconds = cost_limit
    for step in iterate_refinement_steps(base.problem, amplitudes.shape[1]):
        seconds = step.seconds * len(amplitudes)
        if seconds > remaining_seconds or not should_refine(finest, step, remaining_seconds):
            break
        try:
            finest = evaluate_level(step.problem, amplitudes, member_indices, base.problem.solver.grid, workers)
        except stopping_errors:
            break
        remaining_seconds -= seconds
        if step.factor == 2:
            doubled_mix_variance = float(finest.values[0])
        if finest.bounds.accepts(base.values):
            break
    return Refinement(base if finest.bounds.accepts(base.values) else finest, finest, doubled_mix_variance)
