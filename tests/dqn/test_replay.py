import numpy as np
import pytest

from mixkern.dqn.replay import ELITE_CAPACITY, ReplayBuffer, Trajectory, TrajectoryBatch
from mixkern.dqn.targets import compute_lambda_returns

ACTION_COUNT = 5


def draw_trajectories(count, rng):
    return [
        Trajectory(
            records=rng.random((length, 2), np.float32),
            actions=rng.integers(ACTION_COUNT, size=length),
            rewards=rng.random(length, np.float32),
            is_truncated=length > 1 and rng.random() < 0.5,
            cost=rng.random(),
        )
        for length in rng.integers(1, 8, size=count)
    ]


def compute_reference_returns(q_values, trajectory, discount, trace, trace_width):
    """The recursion for one episode, one step at a time."""
    step_count = len(q_values) - trajectory.is_truncated
    returns = np.array(trajectory.rewards[:step_count], float)
    if trajectory.is_truncated:
        returns[-1] += discount * q_values[-1].max()
    for step in range(step_count - 1, 0, -1):
        state_value = q_values[step].max()
        action_value = q_values[step, trajectory.actions[step]]
        weight = np.exp((action_value - state_value) / trace_width) if trace_width else action_value == state_value
        returns[step - 1] += discount * (state_value + trace * weight * (returns[step] - action_value))
    return returns


def test_replay_buffer_matches_list_across_wraparound(rng):
    replay = ReplayBuffer(7, elite_fraction=0.5)
    added = []
    for _ in range(20):
        added += draw_trajectories(3, rng)
        replay.add(added[-3:])
        by_cost = {trajectory.cost: trajectory for trajectory in added}
        assert {trajectory.cost for trajectory in replay.latest} == {trajectory.cost for trajectory in added[-7:]}
        assert [trajectory.cost for trajectory in replay.elite] == sorted(by_cost)[:ELITE_CAPACITY]
        for trajectory in replay.sample(10, rng).split():
            np.testing.assert_equal(trajectory, by_cost[trajectory.cost])


@pytest.mark.parametrize("episode_count", [0, 3, 12])
def test_replay_buffer_continues_from_state_dict(episode_count, rng):
    original = ReplayBuffer(7, elite_fraction=0.5)
    original.add(draw_trajectories(episode_count, rng))
    restored = ReplayBuffer(7, elite_fraction=0.5)
    restored.load_state_dict(original.state_dict())
    trajectories = draw_trajectories(5, rng)
    original.add(trajectories)
    restored.add(trajectories)
    np.testing.assert_equal(restored.state_dict(), original.state_dict())


@pytest.mark.parametrize(("trace", "trace_width"), [(0, 0), (0.7, 0), (0.8, 0.2), (1, 0.01)])
def test_lambda_returns_match_reference_for_variable_lengths(trace, trace_width, rng):
    trajectories = draw_trajectories(30, rng)
    batch = TrajectoryBatch.concatenate(trajectories)
    q_values = rng.random((len(batch.actions), ACTION_COUNT), np.float32)
    expected = [
        compute_reference_returns(episode_q_values, trajectory, 0.9, trace, trace_width)
        for episode_q_values, trajectory in zip(
            np.split(q_values, batch.lengths.cumsum()[:-1]), trajectories, strict=True
        )
    ]
    returns = compute_lambda_returns(q_values, batch, 0.9, trace, trace_width)
    np.testing.assert_allclose(np.delete(returns, batch.bootstrap_rows), np.concat(expected), rtol=1e-5)


def test_lambda_returns_of_greedy_episode_are_reward_sums(rng):
    q_values = rng.random((6, ACTION_COUNT), np.float32)
    rewards = rng.random(6, np.float32)
    batch = TrajectoryBatch.concatenate([Trajectory(q_values, q_values.argmax(axis=1), rewards, False, 0.0)])
    returns = compute_lambda_returns(q_values, batch, discount=1, trace=1, trace_width=0.02)
    np.testing.assert_allclose(returns, rewards[::-1].cumsum()[::-1], rtol=1e-5)
