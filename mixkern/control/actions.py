"""The action sets of environments and planners: how an action determines the flow of the next interval."""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from mixkern.control.constraints import Constraint
from mixkern.control.parameterizations import AngleParameterization, Parameterization, build_parameterization
from mixkern.support.typing import Array
from mixkern.support.validation import validate_real_array

ANGLE_INCREMENT = math.pi / 4
ACTION_DIRECTIONS = np.array([0, 1, -1])  # the change of θ for each of the paper's actions, in ANGLE_INCREMENT
ACTION_BOUND_TOLERANCE = 1e-5  # wrappers that rescale float32 actions exceed the bounds ±1 by rounding


class _Constrained(Protocol):
    @property
    def constraint(self) -> Constraint: ...


@dataclass(frozen=True, eq=False)
class ActionSet(ABC):
    """Discrete actions, which are indices, or continuous ones, whose components lie in [−1, 1].

    Every action meets the constraint in its own interval, and therefore also on average over time.

    Attributes
    ----------
    parameterization : Parameterization
        The map from the parameters that `apply_actions` returns to amplitudes.
    is_continuous : bool
        Whether the actions are real vectors.
    """

    parameterization: Parameterization
    is_continuous: bool

    @property
    @abstractmethod
    def is_incremental(self) -> bool:
        """Whether the effect of an action depends on the parameters of the previous interval."""

    @property
    def action_count(self) -> int:
        """The number of discrete actions, or 0 if the actions are continuous."""
        return 0 if self.is_continuous else self._discrete_action_count

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one action."""
        return (math.prod(self.parameterization.parameter_shape),) if self.is_continuous else ()

    @abstractmethod
    def build_initial_parameters(self, count: int) -> Array:
        """Return the parameters of `count` episodes before their first action. They select orthonormal flow 0."""

    @abstractmethod
    def apply_actions(self, parameters: Array, actions: Array) -> Array:
        """Return the parameters (n, *parameter_shape) that follow `parameters` under `actions` (n, *action_shape)."""

    @abstractmethod
    def convert_to_parameters(self, actions: Array) -> Array:
        """Return the parameters of whole episodes of discrete `actions` (..., intervals)."""

    def validate_actions(self, actions: ArrayLike, count: int) -> Array:
        """Return `actions` with the shape (count, *action_shape), or raise `ValueError`."""
        values = np.asarray(actions)
        shape = (count, *self.action_shape)
        if values.size != math.prod(shape) or (values.ndim == 2 and min(shape) > 1 and values.shape != shape):
            raise ValueError(
                f"action must have the shape {self.action_shape} for each of {count} environments, "
                f"got the shape {values.shape}"
            )
        if self.is_continuous:
            values = validate_real_array("action", values).reshape(shape)
            if np.abs(values).max() > 1 + ACTION_BOUND_TOLERANCE:
                raise ValueError(f"action must lie in [-1, 1], got {actions!r:.60}; clip or rescale it")
            return values.clip(-1, 1)
        indices = values.ravel().tolist()
        if values.dtype.kind not in "iu" or min(indices) < 0 or max(indices) >= self.action_count:
            raise ValueError(f"action must be an integer from 0 to {self.action_count - 1}, got {actions!r:.60}")
        return values.reshape(shape)

    @property
    @abstractmethod
    def _discrete_action_count(self) -> int: ...


class AngleIncrements(ActionSet):
    """For two basis flows: action 0 holds θ, 1 adds π/4 and 2 subtracts π/4. A continuous action a adds a π/4."""

    @property
    def is_incremental(self) -> bool:
        """True: an action changes the previous angle."""
        return True

    def build_initial_parameters(self, count: int) -> Array:
        """Return θ = 0."""
        return np.zeros(count)

    def apply_actions(self, parameters: Array, actions: Array) -> Array:
        """Return the incremented angles."""
        return parameters + ANGLE_INCREMENT * (actions[..., 0] if self.is_continuous else ACTION_DIRECTIONS[actions])

    def convert_to_parameters(self, actions: Array) -> Array:
        """Return the angles, from θ = 0."""
        return convert_actions_to_angles(actions)

    @property
    def _discrete_action_count(self) -> int:
        return len(ACTION_DIRECTIONS)


class FlowDirections(ActionSet):
    """For m basis flows: action 2i selects orthonormal flow i, and 2i + 1 its negative.

    A continuous action is a direction in m dimensions. The zero vector keeps the previous direction.
    """

    @property
    def is_incremental(self) -> bool:
        """False: an action selects a flow."""
        return False

    def build_initial_parameters(self, count: int) -> Array:
        """Return the coordinates of flow 0."""
        return self.convert_to_parameters(np.zeros(count, int))

    def apply_actions(self, parameters: Array, actions: Array) -> Array:
        """Return the coordinates of the selected flows."""
        if self.is_continuous:
            return np.where(actions.any(axis=-1, keepdims=True), actions, parameters)
        return self.convert_to_parameters(actions)

    def convert_to_parameters(self, actions: Array) -> Array:
        """Return signed unit vectors."""
        flow_indices, is_negative = np.divmod(actions[..., None], 2)
        is_selected = flow_indices == np.arange(self.parameterization.parameter_shape[0])
        return np.where(is_selected, 1.0 - 2.0 * is_negative, 0.0)

    @property
    def _discrete_action_count(self) -> int:
        return 2 * self.parameterization.parameter_shape[0]


def build_action_set(problem: _Constrained, *, continuous: bool = False) -> ActionSet:
    """Return the actions for the basis flows of `problem`: angle increments for two, and otherwise directions."""
    constraint = problem.constraint
    if constraint.is_time_averaged:
        constraint = dataclasses.replace(constraint, is_time_averaged=False)
    parameterization = build_parameterization(constraint)
    if isinstance(parameterization, AngleParameterization):
        return AngleIncrements(parameterization, continuous)
    return FlowDirections(parameterization, continuous)


def convert_actions_to_angles(actions: Array) -> Array:
    """Return the angles that result from the paper's `actions` (..., intervals), starting from θ = 0."""
    return ANGLE_INCREMENT * np.cumsum(ACTION_DIRECTIONS[actions], axis=-1)
