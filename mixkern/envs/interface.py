"""The interface between a learner and a batch of episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from mixkern.support.typing import Array

type ObservationKind = Literal["fields", "spectral", "sensors"]


class StepResult(NamedTuple):
    """The outcome of one action in each episode of a batch."""

    observations: Array  # (count, *shape), float32
    rewards: Array  # (count,)
    terminated: Array  # (count,): the episode reached a terminal state, whose value is zero
    truncated: Array  # (count,): the episode was stopped in a state that has a value


@dataclass(frozen=True, eq=False)
class ObservationSpec:
    """The shape, bounds and layout of one observation.

    Attributes
    ----------
    kind : {"fields", "spectral", "sensors", "box"}
        The type of observation. ``"box"`` has no known layout.
    low, high : ndarray
        Bounds of each entry, with the shape of an observation.
    time_index : int or None
        Index of t / horizon, if the observation holds it.
    field_offset : int
        Index on the first axis at which the data of the scalar field start.
    active_features : ndarray of int
        Indices of the entries of a spectral or sensor observation that can be nonzero. Empty for the other kinds.
    history_length : int
        Number of successive sets of sensor readings; 1 for the other kinds.
    """

    kind: ObservationKind | Literal["box"]
    low: Array
    high: Array
    time_index: int | None = None
    field_offset: int = 0
    active_features: Array = field(default_factory=lambda: np.arange(0))
    history_length: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one observation."""
        return self.low.shape


class BatchedEnvironment(Protocol):
    """A batch of episodes with discrete actions, which start together and are never reset automatically.

    After an episode ends, its flags stay set, its action is ignored, its reward is zero, and its observation stays
    the final one. The batch has ended when ``(terminated | truncated).all()``.
    """

    @property
    def action_count(self) -> int:
        """The number of actions, which are numbered from zero."""

    @property
    def observation_spec(self) -> ObservationSpec:
        """The description of one observation."""

    @property
    def max_batch_size(self) -> int | None:
        """The largest number of simultaneous episodes, or None if there is no limit."""

    @property
    def max_step_count(self) -> int:
        """An upper bound on the length of an episode."""

    def reset(self, generators: Sequence[np.random.Generator]) -> Array:
        """Start one episode for each generator, and return the observations."""

    def step(self, actions: Array) -> StepResult:
        """Apply one action to each episode."""
