"""The choice of grid for each run of a problem whose `grid` was omitted."""

import math

import numpy as np

from mixkern.control.benchmark import is_paper_setup
from mixkern.control.bounds import (
    MIN_COST_LIMIT_SECONDS,
    TOLERANCE,
    Level,
    RefinementStep,
    compute_final_means,
    evaluate_level,
    refine_until_converged,
)
from mixkern.control.discretization import DiscretizedProblem
from mixkern.control.objectives import OBJECTIVE_FLOOR
from mixkern.domain.grid import MAX_POINTS
from mixkern.solver.resolution import RESOLUTION_THRESHOLD, suggest_grid_shape
from mixkern.support.parallel import map_indices
from mixkern.support.typing import Array

UNCHECKED_INDICATOR = 0.1  # a run with a lower resolution indicator is accepted without a second run
UNCHECKED_TRUNCATED_FRACTION = 1e-4  # likewise, of the initial variance or a basis flow's energy
TARGET_GAP = 0.08  # the logarithm of the ratio of the filtered and unfiltered values at which the bounds accept both
FASTEST_GAP_ORDER = 2.0  # without diffusion, that logarithm falls at most as this power of the grid size


def refine_underresolved_runs(
    problem: DiscretizedProblem, amplitudes: Array, member_indices: Array, indicators: Array, workers: int
) -> dict[int, Level]:
    """Return a converged level for each run whose result on the grid of `problem` is not within `TOLERANCE`.

    Each run is treated alone, so that its result does not depend on the rest of the batch.
    """
    suspect_runs = _find_suspect_runs(problem, indicators)
    if not suspect_runs:
        return {}
    levels: dict[int, Level] = {}

    def refine_run(index: int) -> None:
        run = suspect_runs[index]
        level = _find_converged_level(problem.select_members(member_indices[[run]]), amplitudes[[run]], workers)
        if level is not None:
            levels[run] = level

    map_indices(refine_run, len(suspect_runs), workers)
    return levels


def _find_suspect_runs(problem: DiscretizedProblem, indicators: Array) -> list[int]:
    if max(problem.truncated_flow_fraction, problem.initial_states.truncated_fraction) > UNCHECKED_TRUNCATED_FRACTION:
        return list(range(len(indicators)))
    if is_paper_setup(problem):
        threshold = RESOLUTION_THRESHOLD
    else:
        # The indicator is that of Φ. An objective of lower index gives more weight to the modes at the cutoff.
        threshold = UNCHECKED_INDICATOR / max(problem.solver.grid.cutoff) ** max(0.0, 1 - 2 * problem.objective.index)
    return [run for run, indicator in enumerate(indicators.tolist()) if indicator > threshold]


def _find_converged_level(problem: DiscretizedProblem, amplitudes: Array, workers: int) -> Level | None:
    """Return None if the grid of `problem` suffices for this one run, and otherwise the first finer level that does."""
    member_indices = np.zeros(1, int)
    base = evaluate_level(problem, amplitudes, member_indices, None, workers)
    is_diffusive = problem.solver.diffusivity > 0

    def should_refine(finest: Level, step: RefinementStep, remaining_seconds: float) -> bool:
        if finest is base:
            # With diffusion, the two runs on a marginal grid can err in the same direction, so a finer grid must agree.
            return is_diffusive or not base.is_converged
        if finest.is_converged:
            return False
        # The cost grows as the cube of the grid size. Fail early if even the fastest convergence is too slow.
        growth = _estimate_min_grid_size(finest) / max(step.problem.solver.grid.shape)
        return is_diffusive or step.seconds * growth**3 <= remaining_seconds

    result = refine_until_converged(base, amplitudes, member_indices, MIN_COST_LIMIT_SECONDS, should_refine, workers)
    if not result.is_converged:
        raise ValueError(_describe_failure(result.finest))
    return None if result.selected is base else result.selected


def _estimate_min_grid_size(level: Level) -> float:
    """Return the fewest points on the longer axis at which the gap between the two runs could be `TARGET_GAP`."""
    pair = np.maximum([level.values, compute_final_means(level.companion_runs)], OBJECTIVE_FLOOR)
    gap = np.ptp(np.log(pair), axis=0).max()
    return max(level.problem.solver.grid.shape) * float(gap / TARGET_GAP) ** (1 / FASTEST_GAP_ORDER)


def _describe_failure(level: Level) -> str:
    """Return the error message for a run that did not converge, with the settings that would do."""
    solver = level.problem.solver
    remedies = []
    adequate_shape = suggest_grid_shape(solver.system, level.indicator, level.problem.max_strain_rate)
    if math.prod(adequate_shape) <= MAX_POINTS:
        remedies.append(f"pass grid={adequate_shape}, which is estimated to suffice")
    runs, companion = level.runs, level.companion_runs
    is_accurate = np.isclose(runs.mix_variance, companion.mix_variance, rtol=TARGET_GAP, atol=0)
    is_accurate &= np.isclose(runs.objective, companion.objective, rtol=TARGET_GAP, atol=0)
    last_accurate_index = int(np.argmin(is_accurate[0])) - 1
    if last_accurate_index > 0:
        horizon = level.problem.horizon * last_accurate_index / (is_accurate.shape[1] - 1)
        remedies.append(f"end the protocol at horizon={horizon:.3g}")
    remedies.append("increase diffusivity (lower peclet)")
    return (
        f"grid was omitted, and no grid within the cost limit of {MIN_COST_LIMIT_SECONDS:g} s per run is accurate to "
        f"{TOLERANCE:.0%}: {level.describe_bounds()}; {', or '.join(remedies)}. "
        "Any given grid is used as given, with a warning"
    )
