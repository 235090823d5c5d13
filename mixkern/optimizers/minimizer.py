"""L-BFGS and conjugate gradients on many starting points at once.

SciPy's minimizers take one problem at a time and hold the GIL for about as long as a coarse-grid gradient takes, so
threads gain little. Here each iteration is one call of the objective for the whole batch, and a few array
operations. Rows never interact: each has its own line search, history and convergence test.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixkern.optimizers.options import Algorithm
from mixkern.support.typing import Array

type BatchObjective = Callable[[Array], tuple[Array, Array]]  # points (count, n) -> values (count,), gradients

HISTORY_LENGTH = 16  # curvature pairs that L-BFGS keeps
SUFFICIENT_DECREASE = 1e-4  # c1 of the strong Wolfe conditions
CURVATURE_TOLERANCE = {"l-bfgs": 0.9, "cg": 0.4}  # c2 of the strong Wolfe conditions
MAX_LINE_SEARCH_TRIALS = 8
STEP_FACTOR_RANGE = (0.1, 4.0)  # between two trials of a line search
VALUE_TOLERANCE = 2e-6
CONVERGED_STEP_COUNT = 3  # consecutive steps that lower the value by less than VALUE_TOLERANCE
DENOMINATOR_FLOOR = 1e-30


@dataclass
class _SearchState:
    """The rows that have not converged. Each array has one entry for each of them."""

    rows: Array  # indices into the batch
    points: Array  # the last accepted point
    values: Array
    gradients: Array
    directions: Array
    step_lengths: Array  # of the next trial, in units of the direction
    trial_counts: Array  # in the current line search
    small_step_counts: Array
    point_changes: Array  # (row, HISTORY_LENGTH, n), newest first; zero where unused
    gradient_changes: Array

    def select(self, mask: Array) -> _SearchState:
        """Return a copy of the rows where `mask` is true."""
        return _SearchState(**{name: array[mask] for name, array in vars(self).items()})


def minimize_batch(
    objective: BatchObjective, starts: Array, max_evaluations: int, algorithm: Algorithm = "l-bfgs"
) -> tuple[Array, Array]:
    """Minimize from each row of `starts` (count, n), evaluating it at most `max_evaluations` times.

    Returns the lowest value of each row, (count,), and the points that have them, (count, n).
    """
    values, gradients = objective(starts)
    best_values = values.copy()
    best_points = starts.copy()
    history_shape = (len(starts), HISTORY_LENGTH if algorithm == "l-bfgs" else 0, starts.shape[1])
    state = _SearchState(
        rows=np.arange(len(starts)),
        points=starts.copy(),
        values=values,
        gradients=gradients,
        directions=-gradients,
        step_lengths=1 / np.sqrt(np.vecdot(gradients, gradients) + DENOMINATOR_FLOOR),
        trial_counts=np.zeros(len(starts), int),
        small_step_counts=np.zeros(len(starts), int),
        point_changes=np.zeros(history_shape),
        gradient_changes=np.zeros(history_shape),
    )
    for _ in range(max_evaluations - 1):
        points = state.points + state.step_lengths[:, None] * state.directions
        values, gradients = objective(points)
        is_improved = values < best_values[state.rows]
        best_values[state.rows[is_improved]] = values[is_improved]
        best_points[state.rows[is_improved]] = points[is_improved]
        has_converged = _update_state(state, points, values, gradients, algorithm)
        if has_converged.all():
            break
        if has_converged.any():
            state = state.select(~has_converged)
    return best_values, best_points


def _update_state(state: _SearchState, points: Array, values: Array, gradients: Array, algorithm: Algorithm) -> Array:
    """Accept each trial point or choose the next step length. Returns which rows have converged."""
    initial_slopes = state.step_lengths * np.vecdot(state.gradients, state.directions)
    final_slopes = state.step_lengths * np.vecdot(gradients, state.directions)
    changes = values - state.values
    has_decreased = changes <= SUFFICIENT_DECREASE * initial_slopes
    is_flat = np.abs(final_slopes) <= CURVATURE_TOLERANCE[algorithm] * np.abs(initial_slopes)
    # Only the first trial must meet the curvature condition: the later ones are already interpolated.
    is_accepted = has_decreased & (is_flat | (state.trial_counts > 0))
    step_factors = _interpolate_minimum(changes, initial_slopes, final_slopes)
    state.step_lengths *= np.where(is_accepted, 1, step_factors)
    state.trial_counts = np.where(is_accepted, 0, state.trial_counts + 1)

    accepted = np.flatnonzero(is_accepted)
    update_directions = _update_lbfgs_directions if algorithm == "l-bfgs" else _update_conjugate_directions
    update_directions(state, accepted, points[accepted], gradients[accepted])
    state.points[accepted] = points[accepted]
    state.values[accepted] = values[accepted]
    state.gradients[accepted] = gradients[accepted]
    is_small_step = changes[accepted] > -VALUE_TOLERANCE
    state.small_step_counts[accepted] = np.where(is_small_step, state.small_step_counts[accepted] + 1, 0)
    return (state.small_step_counts >= CONVERGED_STEP_COUNT) | (state.trial_counts >= MAX_LINE_SEARCH_TRIALS)


def _interpolate_minimum(changes: Array, initial_slopes: Array, final_slopes: Array) -> Array:
    """Return the minimum along each line, in units of the trial step.

    It is that of the parabola through both slopes if the value has decreased, or else through both values.
    """
    curvatures = np.where(changes < 0, final_slopes - initial_slopes, 2 * (changes - initial_slopes))
    return np.clip(-initial_slopes / np.maximum(curvatures, DENOMINATOR_FLOOR), *STEP_FACTOR_RANGE)


def _update_lbfgs_directions(state: _SearchState, rows: Array, points: Array, gradients: Array) -> None:
    """Store a curvature pair for each of `rows`, and apply the two-loop recursion."""
    point_change = points - state.points[rows]
    gradient_change = gradients - state.gradients[rows]
    point_changes = np.concat([point_change[:, None], state.point_changes[rows, :-1]], axis=1)
    gradient_changes = np.concat([gradient_change[:, None], state.gradient_changes[rows, :-1]], axis=1)
    state.point_changes[rows] = point_changes
    state.gradient_changes[rows] = gradient_changes
    curvatures = np.vecdot(point_changes, gradient_changes)
    weights = np.where(
        curvatures > DENOMINATOR_FLOOR, 1 / np.maximum(curvatures, DENOMINATOR_FLOOR), 0
    )  # zero skips a pair

    directions = -gradients
    coefficients = np.empty_like(weights)
    for age in range(HISTORY_LENGTH):
        coefficients[:, age] = weights[:, age] * np.vecdot(point_changes[:, age], directions)
        directions -= coefficients[:, age, None] * gradient_changes[:, age]
    directions *= (np.abs(curvatures[:, 0]) / (np.vecdot(gradient_change, gradient_change) + DENOMINATOR_FLOOR))[
        :, None
    ]
    for age in reversed(range(HISTORY_LENGTH)):
        correction = coefficients[:, age] - weights[:, age] * np.vecdot(gradient_changes[:, age], directions)
        directions += correction[:, None] * point_changes[:, age]
    state.directions[rows] = directions
    state.step_lengths[rows] = 1


def _update_conjugate_directions(state: _SearchState, rows: Array, points: Array, gradients: Array) -> None:
    """Apply the Polak-Ribière formula to `rows`, restarting wherever it gives no descent direction."""
    previous = state.gradients[rows]
    betas = np.maximum(
        np.vecdot(gradients, gradients - previous) / (np.vecdot(previous, previous) + DENOMINATOR_FLOOR), 0
    )
    directions = betas[:, None] * state.directions[rows] - gradients
    is_descent = np.vecdot(directions, gradients) < 0
    directions = np.where(is_descent[:, None], directions, -gradients)
    state.directions[rows] = directions
    # The first trial expects the same first-order decrease as the last step gave.
    state.step_lengths[rows] = np.vecdot(previous, points - state.points[rows]) / (
        np.vecdot(gradients, directions) - DENOMINATOR_FLOOR
    )
