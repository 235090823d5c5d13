import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import mixkern as mk
from mixkern.dqn.settings import resolve_settings
from mixkern.dqn.tasks import select_default_preset
from mixkern.dqn.trainer import Trainer


class CorridorEnv(gymnasium.Env):
    """The left exit pays 1, the farther right one 10. Observations are in awkward units; actions are -1, 0 and 1."""

    length = 8

    def __init__(self):
        self.observation_space = spaces.Box(1000, 2000, (1,))
        self.action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(2, 5))
        return self._observe(), {}

    def step(self, action):
        assert action in self.action_space
        self.position += int(action)
        reward = {0: 1.0, self.length: 10.0}.get(self.position, 0.0)
        return self._observe(), reward, reward > 0, False, {}

    def _observe(self):
        return np.array([1000 + 100 * self.position], np.float32)


class AnnuityEnv(gymnasium.Env):
    """Action 0 pays 1 and continues; action 1 pays 3 and terminates. Observations are constant."""

    def __init__(self, shape=(1,)):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.low.copy(), {}

    def step(self, action):
        return self.observation_space.low.copy(), (1.0, 3.0)[action], action == 1, False, {}


def make_corridor():
    return gymnasium.wrappers.TimeLimit(CorridorEnv(), 30)


def run_episode(mixer, env, seed):
    observation, _ = env.reset(seed=seed)
    rewards = []
    while True:
        observation, reward, terminated, truncated, _ = env.step(mixer.act(observation))
        rewards.append(reward)
        if terminated or truncated:
            return rewards


@pytest.mark.parametrize("is_vector", [False, True])
def test_training_solves_delayed_reward_task_and_mixer_loads(is_vector, tmp_path):
    env = gymnasium.vector.SyncVectorEnv([make_corridor] * 3) if is_vector else make_corridor()
    trained = mk.train(env, episodes=320, out=tmp_path / "run", progress=False)
    assert len(set(trained.history["episode_length"])) > 5
    assert np.nanmax(trained.history["score"]) == 10
    for mixer in (trained, mk.load_mixer(tmp_path / "run"), pickle.loads(pickle.dumps(trained))):
        assert [sum(run_episode(mixer, make_corridor(), seed)) for seed in range(6)] == [10] * 6
    assert trained.act([[1300], [1500]]).tolist() == [1, 1]


def test_truncation_bootstraps_from_final_observation():
    # Continuing is worth 1 / (1 - 0.9) = 10. If truncation after one step were termination, it would be worth 1.
    env = gymnasium.wrappers.TimeLimit(AnnuityEnv(), 1)
    settings = resolve_settings(
        "gymnasium", discount=0.9, episodes=1600, hidden=8, batch=12, learning_rate=0.01, elite=0
    )
    trainer = Trainer(env, settings)
    trainer.run()
    return_scale = 3
    assert return_scale * trainer.history["q_value"][-settings.envs] == pytest.approx(10, rel=0.02)


def test_image_observations_select_convolutional_network():
    env = gymnasium.wrappers.TimeLimit(AnnuityEnv((40, 36, 3)), 2)
    assert select_default_preset(env) == "paper"
    mixer = mk.train(env, episodes=8, hidden=4, progress=False)
    assert mixer.weights["0.weight"].shape == (32, 3 * 16, 2, 2)
    assert mixer.act(env.reset()[0]) in env.action_space


def test_fine_tuning_checks_spaces():
    start = mk.train(make_corridor(), episodes=16, hidden=8, progress=False)
    tuned = mk.train(make_corridor(), start=start, seed=1, episodes=1, hidden=8, progress=False)
    np.testing.assert_equal(tuned.state_dict(), start.state_dict())
    with pytest.raises(ValueError, match=r"2 actions, but the mixer was trained with .* 3 actions"):
        mk.train(AnnuityEnv(), start=start, hidden=8)
    with pytest.raises(ValueError, match="trained on a Gymnasium environment"):
        start.rollout()
    with pytest.raises(ValueError, match=r"observation must have the shape \(1,\), got \(2,\)"):
        start.act([1.0, 2.0])


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("Pendulum-v1", {}, "Discrete action space, got Box"),
        ("FrozenLake-v1", {}, "Box observation space, got Discrete"),
        ("CartPole-v1", {"field_radius": 2}, "apply only to a Problem"),
    ],
)
def test_unsupported_environment_is_named(env_id, options, message):
    with pytest.raises(ValueError, match=message):
        mk.train(gymnasium.make(env_id), **options)
