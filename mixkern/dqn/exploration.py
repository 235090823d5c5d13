"""Exploration: its schedules, the sampling of actions, and the record of what was tried."""

import functools

import numpy as np

from mixkern.dqn.episodes import EpisodeResults
from mixkern.dqn.policy import Policy, map_actions
from mixkern.dqn.replay import Trajectory
from mixkern.dqn.settings import TrainingSettings
from mixkern.support.typing import Array


class Explorer:
    """Selects exploring actions for one batch of episodes, and records them with the encoded observations."""

    def __init__(self, policy: Policy, epsilon: Array, temperature: Array, rng: np.random.Generator) -> None:
        self._policy = policy
        self._sample_actions = functools.partial(sample_actions, epsilon=epsilon, temperature=temperature, rng=rng)
        self._records: list[Array] = []
        self._actions: list[Array] = []  # as the network numbers them
        self.environment_actions: list[Array] = []

    def select_actions(self, observations: Array) -> Array:
        """Return the next action of each episode."""
        records, action_maps = self._policy.encode_observations(observations)
        self._records.append(records)
        self._actions.append(self._sample_actions(self._policy.network.compute_q_values(records)))
        self.environment_actions.append(map_actions(self._actions[-1], action_maps))
        return self.environment_actions[-1]

    def build_trajectories(self, results: EpisodeResults, reward_scale: float, costs: Array) -> list[Trajectory]:
        """Return the finished episodes. An episode repeats its final observation, so each row after its end has it."""
        final_records, _ = self._policy.encode_observations(results.final_observations)
        records = np.stack([*self._records, final_records], axis=1)
        actions = np.stack([*self._actions, self._actions[-1]], axis=1)
        rewards = np.pad(reward_scale * results.rewards, ((0, 0), (0, 1))).astype(np.float32)
        return [
            Trajectory(records[i, :end].copy(), actions[i, :end], rewards[i, :end], results.is_truncated[i], costs[i])
            for i, end in enumerate(results.lengths + results.is_truncated)
        ]


def compute_epsilon(settings: TrainingSettings, episode_indices: Array) -> Array:
    """Return ε for each episode: linear over the fraction `epsilon_decay` of the episodes, then constant."""
    decay_fraction = np.minimum(_compute_progress(settings, episode_indices) / settings.epsilon_decay, 1)
    return settings.epsilon_start + (settings.epsilon_end - settings.epsilon_start) * decay_fraction


def compute_temperature(settings: TrainingSettings, episode_indices: Array) -> Array:
    """Return the softmax temperature for each episode, as a fraction of the value scale. It decays geometrically."""
    progress = _compute_progress(settings, episode_indices)
    return settings.temperature_start ** (1 - progress) * settings.temperature_end**progress


def sample_actions(q_values: Array, epsilon: Array, temperature: Array, rng: np.random.Generator) -> Array:
    """Sample from softmax(`q_values` / `temperature`), or uniformly with probability `epsilon`.

    `q_values` has shape (episode, action); `epsilon` and `temperature` have one value for each episode.
    """
    episode_count, action_count = q_values.shape
    if temperature.any():
        # Gumbel-max trick: the argmax of the perturbed values follows the softmax distribution.
        q_values = q_values + temperature[:, None] * rng.gumbel(size=q_values.shape)
    is_uniform = rng.random(episode_count) < epsilon
    uniform_actions = rng.integers(action_count, size=episode_count)
    return np.where(is_uniform, uniform_actions, q_values.argmax(axis=1))


def _compute_progress(settings: TrainingSettings, episode_indices: Array) -> Array:
    return episode_indices / max(1, settings.episodes - 1)
