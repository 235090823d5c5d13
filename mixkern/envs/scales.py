"""The magnitudes of the velocity and the scalar field in an episode, which bound and normalize observations."""

import math
from typing import NamedTuple

import numpy as np

from mixkern.control.problem import Problem
from mixkern.support.typing import Array

VELOCITY_GRID_SIZE = 83


class ValueRange(NamedTuple):
    """An interval of values of the scalar field."""

    low: float
    high: float

    @classmethod
    def from_values(cls, values: Array) -> ValueRange:
        """Return the smallest interval that holds `values`."""
        return cls(float(values.min()), float(values.max()))

    @property
    def width(self) -> float:
        """The length of the interval."""
        return self.high - self.low


def sample_orthonormal_flows(problem: Problem, size: int) -> Array:
    """Return (u, v) of the problem's orthonormalized flows on `size` × `size` points, as (m, 2, size, size)."""
    velocity = problem.flow.truncate_to_grid(problem.grid).velocity(problem.grid.with_shape(size))
    return np.einsum("am,cmyx->acyx", problem.constraint.orthonormal_basis, np.array(velocity))


def compute_max_speed(flows: Array) -> float:
    """Return a bound on the speed of any unit combination of `flows` (m, 2, ny, nx) at their sample points."""
    return math.sqrt(np.square(flows).sum(axis=(0, 1)).max())


def compute_value_range(problem: Problem) -> ValueRange:
    """Return the interval that holds the exact solution until the horizon, by the maximum principle."""
    low, high = ValueRange.from_values(problem.initial)
    if problem.decay_rate:
        low = min(low, 0.0)
        high = max(high, 0.0)
    duration = min(problem.horizon, 1 / problem.decay_rate) if problem.decay_rate else problem.horizon
    if problem.source is not None:
        low += duration * min(problem.source.min(), 0.0)
        high += duration * max(problem.source.max(), 0.0)
    if np.any(problem.solver.mean_gradient):
        speed = compute_max_speed(sample_orthonormal_flows(problem, VELOCITY_GRID_SIZE))
        change = duration * speed * math.hypot(*problem.solver.mean_gradient)
        low -= change
        high += change
    return ValueRange(low, high)


def compute_reference_variance(problem: Problem) -> float:
    """Return the largest variance that a field in the problem's value range can have."""
    return (compute_value_range(problem).width / 2) ** 2
