import numpy as np
import scipy.special

from mixkern.dqn.exploration import compute_epsilon, compute_temperature, sample_actions
from mixkern.dqn.settings import TrainingSettings


def test_epsilon_decays_over_given_fraction_of_episodes():
    settings = TrainingSettings(episodes=101, epsilon_start=1, epsilon_end=0.2, epsilon_decay=0.5)
    np.testing.assert_allclose(compute_epsilon(settings, np.array([0, 25, 50, 100])), [1, 0.6, 0.2, 0.2])


def test_temperature_decays_geometrically():
    settings = TrainingSettings(episodes=101, temperature_start=4, temperature_end=1)
    np.testing.assert_allclose(compute_temperature(settings, np.array([0, 50, 100])), [4, 2, 1])


def test_sampled_actions_follow_mixture_of_softmax_and_uniform(rng):
    sample_count = 40_000
    q_values = np.array([0.0, 0.3, -0.5, 0.1])
    actions = sample_actions(
        np.tile(q_values, (sample_count, 1)), np.full(sample_count, 0.2), np.full(sample_count, 0.25), rng
    )
    expected = 0.8 * scipy.special.softmax(q_values / 0.25) + 0.2 / 4
    np.testing.assert_allclose(np.bincount(actions) / sample_count, expected, atol=0.01)
