"""The replay buffer, which holds complete episodes of any length."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixkern.support.typing import Array

MAX_REPLAY_BYTES = 16e9
ELITE_CAPACITY = 32  # episodes


class Trajectory(NamedTuple):
    """One episode, with a row for each step. A truncated one has a further row that holds its final observation."""

    records: Array  # encoded observations
    actions: Array
    rewards: Array
    is_truncated: bool
    cost: float  # ranks episodes for the elite set; lower is better


class TrajectoryBatch(NamedTuple):
    """Episodes concatenated along their rows. `lengths`, `is_truncated` and `costs` have one entry for each episode."""

    records: Array
    actions: Array
    rewards: Array
    lengths: Array
    is_truncated: Array
    costs: Array

    @classmethod
    def concatenate(cls, trajectories: Sequence[Trajectory]) -> TrajectoryBatch:
        """Return the batch of the given episodes."""
        if not trajectories:
            return cls(*np.zeros((len(cls._fields), 0), int))
        records, actions, rewards, is_truncated, costs = zip(*trajectories, strict=True)
        return cls(
            records=np.concat(records),
            actions=np.concat(actions),
            rewards=np.concat(rewards),
            lengths=np.array([len(rows) for rows in actions]),
            is_truncated=np.array(is_truncated),
            costs=np.array(costs),
        )

    @property
    def bootstrap_rows(self) -> Array:
        """The indices of the rows that hold the final observation of a truncated episode, and no step."""
        return self.lengths.cumsum()[self.is_truncated] - 1

    def split(self) -> list[Trajectory]:
        """Return the episodes, as views."""
        ends = self.lengths.cumsum()
        row_slices = map(slice, ends - self.lengths, ends, strict=True)
        return [
            Trajectory(self.records[rows], self.actions[rows], self.rewards[rows], is_truncated, cost)
            for rows, is_truncated, cost in zip(row_slices, self.is_truncated, self.costs, strict=True)
        ]


_STORED_KEYS = ("records", "actions", "rewards", "lengths", "truncated", "outcome")  # of a TrajectoryBatch


class ReplayBuffer:
    """A ring of the latest `capacity` episodes, and an elite set that supplies `elite_fraction` of each sample."""

    def __init__(self, capacity: int, elite_fraction: float = 0.0) -> None:
        self._capacity = capacity
        self._elite_fraction = elite_fraction
        self._added_count = 0
        self.latest: list[Trajectory] = []
        self.elite: list[Trajectory] = []  # the episodes of lowest cost, one for each cost, in ascending order

    def __len__(self) -> int:
        return len(self.latest)

    def add(self, trajectories: Sequence[Trajectory]) -> None:
        """Store episodes in place of the oldest."""
        for trajectory in trajectories:
            if len(self) < self._capacity:
                self.latest.append(trajectory)
            else:
                self.latest[self._added_count % self._capacity] = trajectory
            self._added_count += 1
        check_replay_size(self._capacity, sum(trajectory.records.nbytes for trajectory in self.latest))
        if self._elite_fraction:
            candidates = [*self.elite, *trajectories]
            _, indices = np.unique([candidate.cost for candidate in candidates], return_index=True)
            self.elite = [candidates[index] for index in indices[:ELITE_CAPACITY]]

    def sample(self, episode_count: int, rng: np.random.Generator) -> TrajectoryBatch:
        """Draw episodes with replacement."""
        elite_count = int(self._elite_fraction * episode_count)
        sample = [self.latest[index] for index in rng.integers(len(self), size=episode_count - elite_count)]
        if elite_count:
            sample += [self.elite[index] for index in rng.integers(len(self.elite), size=elite_count)]
        return TrajectoryBatch.concatenate(sample)

    def state_dict(self) -> dict[str, Array]:
        """Return the contents, under their keys in a checkpoint."""
        state = {"replay/added": np.array(self._added_count)}
        for group, trajectories in (("replay", self.latest), ("elite", self.elite)):
            for key, array in zip(_STORED_KEYS, TrajectoryBatch.concatenate(trajectories), strict=True):
                state[f"{group}/{key}"] = array
        return state

    def load_state_dict(self, state: dict[str, Array]) -> None:
        """Restore the contents from a result of `state_dict`."""
        self._added_count = int(state["replay/added"])
        self.latest = TrajectoryBatch(*(state[f"replay/{key}"] for key in _STORED_KEYS)).split()
        self.elite = TrajectoryBatch(*(state[f"elite/{key}"] for key in _STORED_KEYS)).split()


def check_replay_size(capacity: int, byte_count: float) -> None:
    """Raise `ValueError` if a replay buffer of `capacity` episodes and `byte_count` bytes is too large."""
    if byte_count > MAX_REPLAY_BYTES:
        raise ValueError(
            f"memory = {capacity} episodes needs {byte_count / 1e9:.0f} GB, over the limit of "
            f"{MAX_REPLAY_BYTES / 1e9:.0f} GB; lower memory"
        )
