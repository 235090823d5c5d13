"""Rewards, as functions of the objective before and after an action."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mixkern.control.benchmark import get_reward_thresholds
from mixkern.control.objectives import OBJECTIVE_FLOOR
from mixkern.control.problem import Problem
from mixkern.envs.scales import compute_reference_variance
from mixkern.support.typing import Array
from mixkern.support.validation import validate_choice, validate_positive_float, validate_real_array

type RewardLike = Literal["paper", "log"] | Callable[[float, float], float] | None


class Reward(ABC):
    """A reward for each episode of a batch."""

    def check_initial_objective(self, initial: Array) -> None:  # noqa: B027
        """Raise `ValueError` if the reward is undefined for episodes that start from these objective values."""

    @abstractmethod
    def compute_rewards(self, initial: Array, before: Array, after: Array) -> Array:
        """Return the rewards, from the objective at the start of the episode, before the action, and after it."""


@dataclass(frozen=True)
class LogReward(Reward):
    """The decrease of the objective's logarithm.

    `zero_substitute` replaces an initial objective of zero, which a forced problem can have. It only adds a constant
    to the return, and keeps the first reward near the size of the others.
    """

    zero_substitute: float | None = None

    def compute_rewards(self, initial: Array, before: Array, after: Array) -> Array:
        """Return log(before / after)."""
        if self.zero_substitute is None:
            return np.log(np.maximum(before, OBJECTIVE_FLOOR) / np.maximum(after, OBJECTIVE_FLOOR))
        before, after = (np.where(value > OBJECTIVE_FLOOR, value, self.zero_substitute) for value in (before, after))
        return np.log(before / after)


@dataclass(frozen=True)
class ThresholdReward(Reward):
    """The paper's reward: piecewise linear through (initial, −1), (threshold, 0) and (target, +1), and not clipped."""

    threshold: float
    target: float

    def check_initial_objective(self, initial: Array) -> None:
        """Raise `ValueError` unless target < threshold < initial."""
        if not self.target < self.threshold < initial.min():
            raise ValueError(
                f"thresholds must obey target < threshold < the initial objective, {initial.min():.3g}, "
                f"got {(self.threshold, self.target)}; change them, or use reward='log'"
            )

    def compute_rewards(self, initial: Array, before: Array, after: Array) -> Array:
        """Return the piecewise linear function of `after`. On small batches NumPy's call overhead would dominate."""
        return np.array(list(map(self._compute_reward, initial.tolist(), after.tolist(), strict=True)))

    def _compute_reward(self, initial: float, after: float) -> float:
        scale = initial - self.threshold if after > self.threshold else self.threshold - self.target
        return (self.threshold - after) / scale


@dataclass(frozen=True)
class FunctionReward(Reward):
    """A user's `function(before, after)`."""

    function: Callable[[float, float], float]

    def compute_rewards(self, initial: Array, before: Array, after: Array) -> Array:
        """Call the function for each episode."""
        rewards = validate_real_array("reward", list(map(self.function, before.tolist(), after.tolist(), strict=True)))
        if rewards.size != after.size:
            raise ValueError(f"reward(before, after) must return one number, got the shape {rewards.shape[1:]}")
        return rewards.ravel()


def build_reward(
    reward: RewardLike, thresholds: tuple[float, float] | None, problem: Problem, *, has_other_initial: bool
) -> Reward:
    """Resolve `reward` and `thresholds`, for episodes from the problem's initial fields or from other ones."""
    if thresholds is not None and reward not in (None, "paper"):
        raise ValueError(f"thresholds={thresholds} needs reward='paper', got reward={reward!r:.60}")
    if callable(reward):
        return FunctionReward(reward)
    validate_choice("reward", reward, ("paper", "log", None))
    if thresholds is None and (reward == "paper" or (reward is None and not has_other_initial)):
        thresholds = get_reward_thresholds(problem)
    if thresholds is None and reward != "paper":
        if not problem.discretization.is_forced:
            return LogReward()
        exponent = 0.5 if problem.objective.square_root else 1.0
        return LogReward(compute_reference_variance(problem) ** exponent)
    if thresholds is None or np.shape(thresholds) != (2,):
        raise ValueError(
            f"reward='paper' needs thresholds=(threshold, target), got {thresholds!r:.60}; the paper gives them only "
            "for the benchmark at peclet=inf and 100, so pass them or use reward='log'"
        )
    return ThresholdReward(*(validate_positive_float("thresholds", value) for value in thresholds))
