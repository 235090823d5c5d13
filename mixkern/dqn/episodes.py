"""Stepping a batch of episodes to their end, whether to explore, to evaluate or to calibrate."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixkern.envs.interface import BatchedEnvironment
from mixkern.support.typing import Array


class EpisodeResults(NamedTuple):
    """The outcome of simultaneous episodes."""

    rewards: Array  # (episode, step); zero after an episode's end
    lengths: Array
    is_truncated: Array
    final_observations: Array
    environment_seconds: float


def run_episodes(
    environment: BatchedEnvironment, observations: Array, select_actions: Callable[[Array], Array]
) -> EpisodeResults:
    """Run the episodes that `environment` has just started with `observations`, until all have ended."""
    rewards = []
    lengths = np.zeros(len(observations), int)
    is_running = np.ones(len(observations), bool)
    environment_seconds = 0.0
    while is_running.any():
        actions = select_actions(observations)
        start_time = time.perf_counter()
        observations, step_rewards, terminated, truncated = environment.step(actions)
        environment_seconds += time.perf_counter() - start_time
        rewards.append(step_rewards)
        lengths += is_running
        is_running = ~(terminated | truncated)
    return EpisodeResults(np.stack(rewards, axis=1), lengths, ~terminated, observations, environment_seconds)


def split_into_batches(episode_count: int, environment: BatchedEnvironment) -> list[slice]:
    """Return the groups of episodes that `environment` can run simultaneously."""
    batch_size = environment.max_batch_size or episode_count
    return [slice(start, start + batch_size) for start in range(0, episode_count, batch_size)]
