import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from mixkern.envs.adapter import GymnasiumAdapter


class Counter(gymnasium.Env):
    """The observation is (step count, last action). It reuses its buffer, and its actions are 5 and 6."""

    observation_space = spaces.Box(0, 100, (2,), np.float64)
    action_space = spaces.Discrete(2, start=5)

    def __init__(self, length=3, *, truncates=False):
        self.length = length
        self.truncates = truncates
        self.buffer = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = 0
        return self.buffer, {}

    def step(self, action):
        assert action in self.action_space
        assert self.buffer[0] < self.length
        self.buffer[:] = self.buffer[0] + 1, action
        has_ended = self.buffer[0] == self.length
        observation = self.buffer.copy() if has_ended else self.buffer
        return observation, 1.0, has_ended and not self.truncates, has_ended and self.truncates, {"n": self.buffer[0]}


def run_batch(adapter, count, rng):
    adapter.reset([rng] * count)
    results = [adapter.step(np.ones(count, int))]
    while not (results[-1].terminated | results[-1].truncated).all():
        results.append(adapter.step(np.ones(count, int)))
    return results


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("count", [2, 3])
def test_vector_env_keeps_final_step_of_each_episode(mode, count, rng):
    factories = [lambda: Counter(5), lambda: Counter(2, truncates=True), lambda: Counter(1)]
    adapter = GymnasiumAdapter(SyncVectorEnv(factories, autoreset_mode=mode))
    lengths = [5, 2, 1][:count]
    for _ in range(2):
        results = run_batch(adapter, count, rng)
        observed_steps = [result.observations[:, 0] for result in results]
        np.testing.assert_array_equal(observed_steps, np.minimum.outer(np.arange(1, 6), lengths))
        assert results[-1].observations[:, 1].tolist() == [6] * count
        assert sum(result.rewards for result in results).tolist() == lengths
        assert results[-1].terminated.tolist() == [True, False, True][:count]
        assert results[-1].truncated.tolist() == [False, True, False][:count]
        assert adapter.final_infos == [{"n": length} for length in lengths]


def test_single_env_observations_are_float32_copies(rng):
    adapter = GymnasiumAdapter(Counter())
    results = run_batch(adapter, 1, rng)
    assert [result.observations.tolist() for result in results] == [[[1, 6]], [[2, 6]], [[3, 6]]]
    assert results[0].observations.dtype == np.float32
    assert (adapter.action_count, adapter.max_batch_size, adapter.final_infos) == (2, 1, [{"n": 3}])
    with pytest.raises(ValueError, match="call reset"):
        adapter.step(np.zeros(1, int))


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize(("length", "terminated"), [(4, True), (9, False)])
def test_max_step_count_truncates_unfinished_episode(is_vector, length, terminated, rng):
    env = SyncVectorEnv([lambda: Counter(length)], autoreset_mode="SameStep") if is_vector else Counter(length)
    results = run_batch(GymnasiumAdapter(env, 4), 1, rng)
    assert len(results) == 4
    assert (results[-1].terminated.item(), results[-1].truncated.item()) == (terminated, not terminated)


def test_reset_is_seeded_by_generator():
    adapter = GymnasiumAdapter(gymnasium.make("CartPole-v1"))
    first, repeated, other = (adapter.reset([np.random.default_rng(seed)]) for seed in (0, 0, 1))
    assert adapter.max_step_count == 500
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("name", "message"), [("Pendulum-v1", "action space, got Box"), ("Blackjack-v1", "got Tuple")])
def test_unsupported_space_is_named(name, message):
    with pytest.raises(ValueError, match=message):
        GymnasiumAdapter(gymnasium.make(name))


def test_non_finite_reward_raises(rng):
    with pytest.raises(ValueError, match="reward that is not finite"):
        run_batch(GymnasiumAdapter(gymnasium.wrappers.TransformReward(Counter(), lambda _: np.nan)), 1, rng)
