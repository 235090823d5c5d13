"""Rounding continuous protocols to action sequences."""

import math

import numpy as np

from mixkern.control.actions import ACTION_DIRECTIONS, ANGLE_INCREMENT, ActionSet
from mixkern.support.typing import Array

ERROR_FEEDBACK = 0.5  # the fraction of an interval's rounding error that is added to the next target


def round_to_actions(action_set: ActionSet, parameters: Array) -> Array:
    """Return action sequences (count, intervals) that follow `parameters` (count, intervals, ...) on average."""
    if action_set.is_incremental:
        return _round_angles(parameters)
    return _round_directions(action_set, parameters)


def compute_rate_penalty(theta: Array) -> tuple[Array, Array]:
    """Return a quadratic penalty (count,) on increments of `theta` beyond one action, and its gradient."""
    increments = np.diff(theta, prepend=0)
    excess = increments - increments.clip(-ANGLE_INCREMENT, ANGLE_INCREMENT)
    return 0.5 * np.vecdot(excess, excess), -np.diff(excess, append=0)


def _round_angles(theta: Array) -> Array:
    actions = np.empty(theta.shape, int)
    angles = np.zeros(len(theta))
    errors = np.zeros(len(theta))
    for interval_index, targets in enumerate(theta.T):
        differences = (targets + ERROR_FEEDBACK * errors - angles + math.pi) % math.tau - math.pi
        increments = np.rint(differences / ANGLE_INCREMENT).clip(-1, 1).astype(int)
        actions[:, interval_index] = increments % len(ACTION_DIRECTIONS)
        angles += ANGLE_INCREMENT * increments
        errors = (differences - ANGLE_INCREMENT * increments).clip(-ANGLE_INCREMENT, ANGLE_INCREMENT)
    return actions


def _round_directions(action_set: ActionSet, directions: Array) -> Array:
    action_directions = action_set.convert_to_parameters(np.arange(action_set.action_count))
    actions = np.empty(directions.shape[:2], int)
    errors = np.zeros_like(directions[:, 0])
    for interval_index in range(directions.shape[1]):
        targets = directions[:, interval_index] + ERROR_FEEDBACK * errors
        actions[:, interval_index] = np.einsum("cm,am->ca", targets, action_directions).argmax(axis=1)
        errors = targets - action_directions[actions[:, interval_index]]
    return actions
