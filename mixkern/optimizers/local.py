"""Local minimization of the log objective, over all protocols or over a restricted family."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixkern.optimizers.context import OptimizationContext
from mixkern.optimizers.evaluator import ObjectiveEvaluator
from mixkern.optimizers.minimizer import minimize_batch
from mixkern.optimizers.options import Algorithm
from mixkern.optimizers.population import Population
from mixkern.support.typing import Array

type Penalty = Callable[[Array], tuple[Array, Array]]  # parameters -> values (count,) and gradients

MAX_INITIAL_SINE = 0.99  # at the limit itself the derivative of the sine vanishes, so a start is kept inside


class ProtocolFamily:
    """A map from unconstrained variables to the parameters of protocols. This base class is the identity."""

    def to_unconstrained(self, parameters: Array) -> Array:
        """Return the variables of the members of the family that are near `parameters`."""
        return parameters

    def to_parameters(self, variables: Array) -> Array:
        """Return the parameters (count, intervals, ...)."""
        return variables

    def apply_chain_rule(self, variables: Array, gradients: Array) -> Array:
        """Return the gradients in `variables`, given those in the parameters."""
        return gradients


@dataclass(frozen=True)
class RateLimitedFamily(ProtocolFamily):
    """Angles whose increments are at most `max_increment`: the first angle, then increments `max_increment` sin z."""

    max_increment: float

    def to_unconstrained(self, parameters: Array) -> Array:
        """Return the first angle and z, clipping the increments."""
        sines = np.diff(np.unwrap(parameters)) / self.max_increment
        return np.hstack([parameters[:, :1], np.arcsin(sines.clip(-MAX_INITIAL_SINE, MAX_INITIAL_SINE))])

    def to_parameters(self, variables: Array) -> Array:
        """Return the angles."""
        return np.hstack([variables[:, :1], self.max_increment * np.sin(variables[:, 1:])]).cumsum(axis=1)

    def apply_chain_rule(self, variables: Array, gradients: Array) -> Array:
        """Return the gradients in the first angle and z."""
        suffix_sums = gradients[:, ::-1].cumsum(axis=1)[:, ::-1]
        return np.hstack([suffix_sums[:, :1], self.max_increment * np.cos(variables[:, 1:]) * suffix_sums[:, 1:]])


@dataclass(frozen=True)
class SteadyFamily(ProtocolFamily):
    """Protocols with the same parameters in all of their `interval_count` intervals."""

    interval_count: int

    def to_unconstrained(self, parameters: Array) -> Array:
        """Return the first interval."""
        return parameters[:, :1]

    def to_parameters(self, variables: Array) -> Array:
        """Repeat the interval."""
        return variables.repeat(self.interval_count, axis=1)

    def apply_chain_rule(self, variables: Array, gradients: Array) -> Array:
        """Sum over the intervals."""
        return gradients.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class LocalMinimizer:
    """Minimizes the log objective of `evaluator`, plus any `penalty`, within `family`."""

    context: OptimizationContext
    evaluator: ObjectiveEvaluator
    family: ProtocolFamily
    algorithm: Algorithm = "l-bfgs"
    penalty: Penalty | None = None

    def count_affordable_gradients(self, end_progress: float) -> int:
        """Return how many gradients can be computed before the context's progress reaches `end_progress`."""
        return int(self.context.get_remaining_seconds(end_progress) / self.evaluator.gradient_seconds)

    def minimize(self, starts: Array, iteration_count: int) -> Population:
        """Minimize from each of `starts` (count, intervals, ...), with at most `iteration_count` gradients each."""
        variables = self.family.to_unconstrained(self._normalize_directions(starts))
        shape = (-1, *variables.shape[1:])

        def compute_objective(points: Array) -> tuple[Array, Array]:
            parameters = self.family.to_parameters(points.reshape(shape))
            values, gradients = self.evaluator.compute_gradients(parameters)
            if self.penalty is not None:
                penalties, penalty_gradients = self.penalty(parameters)
                values = values + penalties
                gradients = gradients + penalty_gradients
            self.context.report_progress()
            return values, self.family.apply_chain_rule(points.reshape(shape), gradients).reshape(points.shape)

        points = variables.reshape(len(starts), -1)
        values, points = minimize_batch(compute_objective, points, iteration_count, self.algorithm)
        return Population(values, self._normalize_directions(self.family.to_parameters(points.reshape(shape))))

    def _normalize_directions(self, parameters: Array) -> Array:
        """Fix the norm of directions. The objective ignores it, but it scales gradients and perturbations."""
        parameterization = self.evaluator.problem.parameterization
        return parameterization.compute_directions(parameters) if parameterization.parameter_shape else parameters
