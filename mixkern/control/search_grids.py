"""The grids on which optimizers and training search.

On an under-resolved, unfiltered grid an optimizer lowers Φ by exploiting the reflection at the cutoff, and its optimum
is a poor protocol. The spectral filter removes that reflection, and keeps the large scales right.
"""

import numpy as np

from mixkern.control.actions import ANGLE_INCREMENT
from mixkern.control.benchmark import is_paper_setup
from mixkern.control.bounds import toggle_filter
from mixkern.control.discretization import DiscretizedProblem
from mixkern.control.objectives import OBJECTIVE_FLOOR
from mixkern.control.problem import Problem
from mixkern.control.simulation import combine_runs
from mixkern.support.typing import Array
from mixkern.support.warnings import suppress_accuracy_warnings

# The gap is the largest logarithm of the ratio of a filtered and an unfiltered objective among the test protocols.
MAX_UNFILTERED_GAP = 0.002  # low, because an optimized protocol has a far larger gap than the test protocols
MAX_FILTERED_GAP = 0.25  # above it, the optima of a finer grid are markedly better
SEARCH_REFINEMENT_FACTORS = (1.5, 2)
MAX_REFINED_RUN_SECONDS = 0.01

COARSENING_FACTORS = (1 / 6, 1 / 5, 1 / 4, 1 / 3, 1 / 2)
MIN_COARSE_GRID_SIZE = 32  # points on an axis of the period
MAX_COARSE_ERROR = 0.01
MAX_HALF_GRID_ERROR = 0.3  # that grid then serves only for exploration
MAX_TRUNCATED_FLOW_FRACTION = 1e-3

TEST_ROTATION_RATES = (0.15, 0.3, 0.4)  # in angle increments per interval; they mix well on the benchmark
TEST_DIRECTION_COUNT = 8  # in a test protocol for other than two basis flows
TEST_MEMBER_COUNT = 4


def select_search_problem(problem: Problem) -> Problem:
    """Return the float32 problem, on a fixed grid, on which to optimize or train.

    If the grid of `problem` is under-resolved, the result is filtered, and up to twice as fine where that is cheap.
    """
    selected = _select_test_members(problem).replace_solver(dtype="float32")
    if not (is_paper_setup(problem.discretization) or selected.counts_filtered_variance):
        selected = _resolve_search_grid(problem, selected)
    solver = selected.solver
    with suppress_accuracy_warnings():
        return problem.replace(grid=solver.grid, spectral_filter=solver.spectral_filter, dt=solver.dt, dtype="float32")


def coarsen_problem(problem: Problem) -> Problem:
    """Return `problem` on the coarsest grid within 1 % of its own; or else on half its grid, if within 30 %."""
    sample = _select_test_members(problem)
    amplitudes = _build_test_protocols(problem)
    expected = _evaluate_mean_objective(sample, amplitudes)
    for factor in COARSENING_FACTORS:
        grid = problem.grid.scale_resolution(factor)
        if min(grid.period_shape) < MIN_COARSE_GRID_SIZE:
            continue
        candidate = sample.replace_solver(grid=grid, dt=None)
        if candidate.truncated_flow_fraction > MAX_TRUNCATED_FLOW_FRACTION:
            continue
        error = np.abs(_evaluate_mean_objective(candidate, amplitudes) / expected - 1).max()
        if error < (MAX_HALF_GRID_ERROR if factor == COARSENING_FACTORS[-1] else MAX_COARSE_ERROR):
            with suppress_accuracy_warnings():
                return problem.replace(grid=grid, dt=None)
    return problem


def _resolve_search_grid(problem: Problem, sample: DiscretizedProblem) -> DiscretizedProblem:
    """Return `sample`, some members of `problem`, with the grid and the filter setting for the search."""
    amplitudes = _build_test_protocols(problem)
    gap = _measure_gap(sample, amplitudes)
    if gap <= MAX_UNFILTERED_GAP:
        return sample
    active_fraction = problem.discretization.initial_states.active_fraction
    selected = filtered = sample.replace_solver(spectral_filter=True)
    for factor in SEARCH_REFINEMENT_FACTORS:
        finer = filtered.with_grid(problem.grid.scale_resolution(factor))
        run_seconds = problem.member_count * finer.estimate_run_seconds(problem.intervals, active_fraction)
        is_flow_truncated = selected.truncated_flow_fraction > MAX_TRUNCATED_FLOW_FRACTION
        if (gap <= MAX_FILTERED_GAP and not is_flow_truncated) or run_seconds > MAX_REFINED_RUN_SECONDS:
            break
        selected = finer
        gap = _measure_gap(selected, amplitudes)
    return selected


def _measure_gap(problem: DiscretizedProblem, amplitudes: Array) -> float:
    values, companion_values = (
        _evaluate_mean_objective(each, amplitudes) for each in (problem, toggle_filter(problem))
    )
    return float(np.abs(np.log(values) - np.log(companion_values)).max())


def _select_test_members(problem: Problem) -> DiscretizedProblem:
    return problem.discretization.select_members(np.arange(min(problem.member_count, TEST_MEMBER_COUNT)))


def _build_test_protocols(problem: Problem) -> Array:
    """Return the amplitudes (3, intervals, m) of fixed protocols that stretch the field as good ones do."""
    interval_indices = np.arange(problem.intervals)
    if len(problem.flow) == 2:
        angles = ANGLE_INCREMENT * np.rint(np.outer(TEST_ROTATION_RATES, interval_indices + 1))
        return problem.compute_amplitudes(angles)
    shape = (len(TEST_ROTATION_RATES), TEST_DIRECTION_COUNT, len(problem.flow))
    directions = np.random.default_rng(0).normal(size=shape)
    direction_indices = interval_indices * TEST_DIRECTION_COUNT // problem.intervals
    return problem.parameterization.compute_amplitudes(directions[:, direction_indices])


def _evaluate_mean_objective(problem: DiscretizedProblem, amplitudes: Array) -> Array:
    """Return the objective of each protocol, as the mean over the members."""
    layout = combine_runs((len(amplitudes),), (len(problem.initial_fields),))
    runs = problem.simulate(layout.select_protocols(amplitudes), layout.member_indices)
    return np.maximum(layout.restore_batch_axes(runs.objective[:, -1]).mean(axis=1), OBJECTIVE_FLOOR)
