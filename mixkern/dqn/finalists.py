"""The best policies of a run, by their evaluation scores."""

import math
from typing import NamedTuple

import numpy as np

from mixkern.dqn.architecture import Weights
from mixkern.support.typing import Array


class Finalist(NamedTuple):
    """The weights of an evaluated policy."""

    score: float
    weights: Weights


class FinalistList:
    """Up to `capacity` finalists with distinct scores, the best first. `cost_sign` times a score is minimised.

    Before the first evaluation, it holds the initial weights with an infinitely bad score.
    """

    def __init__(self, initial_weights: Weights, capacity: int, cost_sign: int) -> None:
        self._capacity = capacity
        self._cost_sign = cost_sign
        self.entries = [Finalist(cost_sign * math.inf, initial_weights)]

    @property
    def best(self) -> Finalist:
        """The finalist with the best score."""
        return self.entries[0]

    def add(self, score: float, weights: Weights) -> None:
        """Insert a policy, unless `score` is NaN. It replaces one with the same score, which has had less training."""
        if math.isfinite(score):
            others = [entry for entry in self.entries if math.isfinite(entry.score) and entry.score != score]
            ranking = sorted([*others, Finalist(score, weights)], key=lambda entry: self._cost_sign * entry.score)
            self.entries = ranking[: self._capacity]

    def state_dict(self) -> dict[str, Array]:
        """Return the finalists, under their keys in a checkpoint."""
        state = {"finalist_scores": np.array([entry.score for entry in self.entries])}
        for rank, entry in enumerate(self.entries):
            state |= add_prefix(_get_prefix(rank), entry.weights)
        return state

    def load_state_dict(self, state: dict[str, Array]) -> None:
        """Restore the finalists from a checkpoint. One of format 1 holds only the best weights, without a score."""
        lowest_score = np.fmin.reduce(state["history"]["score"], initial=math.inf, keepdims=True)
        scores = state.get("finalist_scores", lowest_score).tolist()
        self.entries = [Finalist(score, select_prefix(_get_prefix(rank), state)) for rank, score in enumerate(scores)]


def add_prefix(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Return the arrays with `prefix` before each key."""
    return {prefix + key: array for key, array in arrays.items()}


def select_prefix(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Return the arrays whose keys start with `prefix`, without it."""
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def _get_prefix(rank: int) -> str:
    return f"finalist.{rank}/" if rank else "best/"
