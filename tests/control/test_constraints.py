import numpy as np
import pytest

import mixkern as mk
from mixkern.control.actions import build_action_set

GRID = mk.Grid(24, length=(2, 3))


def measure_level(problem, amplitudes):
    """Return the energy or enstrophy of each row, from the velocity at the grid points."""
    velocity = np.einsum("...m,cmyx->...cyx", amplitudes, problem.flow.velocity(GRID))
    power = np.abs(np.fft.fft2(velocity, norm="forward")) ** 2
    if problem.enstrophy is not None:
        ky, kx = (2 * np.pi * np.fft.fftfreq(24, length / 24) for length in GRID.length)
        power *= ky[:, None] ** 2 + kx**2
    return power.sum(axis=(-3, -2, -1)) / 2


def build_problem(flow_count, **keywords):
    return mk.Problem(grid=GRID, flow=mk.flows.random(flow_count, seed=3, length=GRID.length), **keywords)


@pytest.mark.parametrize("name", ["energy", "enstrophy"])
def test_level_is_same_at_every_angle(name):
    problem = build_problem(2, **{name: 0.7})
    np.testing.assert_allclose(measure_level(problem, problem.compute_amplitudes(np.arange(7))), 0.7)


@pytest.mark.parametrize("name", ["energy", "enstrophy"])
@pytest.mark.parametrize("flow_count", [1, 2, 7])
def test_each_row_is_rescaled_by_positive_factor(name, flow_count, rng):
    problem = build_problem(flow_count, **{name: 0.7})
    rows = rng.normal(size=(3, flow_count))
    amplitudes = problem.validate_protocol(amplitudes=rows * [[1e-200], [1], [1e200]]).amplitudes
    np.testing.assert_allclose(amplitudes, rows * np.sqrt(0.7 / measure_level(problem, rows))[:, None])


def test_time_averaged_constraint_rescales_whole_protocol(rng):
    problem = build_problem(3, energy=0.7, time_averaged_constraint=True)
    rows = rng.normal(size=(2, 5, 3))
    rows[:, 1] = 0
    expected = rows * np.sqrt(0.7 / measure_level(problem, rows).mean(axis=1))[:, None, None]
    np.testing.assert_allclose(problem.validate_protocol(amplitudes=rows).amplitudes, expected)


def test_amplitudes_of_two_flows_recover_theta():
    problem = build_problem(2)
    theta = np.linspace(-1, 9, 12)
    np.testing.assert_allclose(problem.validate_protocol(amplitudes=3 * problem.compute_amplitudes(theta)).theta, theta)


def test_discrete_actions_select_signed_orthonormal_flows():
    problem = build_problem(3, enstrophy=2.0, time_averaged_constraint=True)
    action_set = build_action_set(problem)
    parameters = action_set.convert_to_parameters(np.arange(action_set.action_count))
    amplitudes = action_set.parameterization.compute_amplitudes(parameters)
    expected = 2.0 * np.kron(np.eye(3), [[1, -1], [-1, 1]])
    np.testing.assert_allclose(amplitudes @ problem.flow.enstrophy_gram_matrix @ amplitudes.T, expected, atol=1e-12)


def test_angle_actions_accumulate():
    action_set = build_action_set(build_problem(2))
    theta = action_set.apply_actions(np.ones(3), action_set.validate_actions([0, 1, 2], 3))
    np.testing.assert_allclose(theta, [1, 1 + np.pi / 4, 1 - np.pi / 4])
    np.testing.assert_allclose(action_set.convert_to_parameters(np.array([1, 1, 0, 2])) / (np.pi / 4), [1, 2, 2, 1])


def test_zero_continuous_action_keeps_direction():
    action_set = build_action_set(build_problem(3), continuous=True)
    actions = action_set.validate_actions([[0, 0, 0], [0, 1.0000001, -0.5]], 2)
    parameters = action_set.apply_actions(action_set.build_initial_parameters(2), actions)
    np.testing.assert_array_equal(parameters, [[1, 0, 0], [0, 1, -0.5]])


@pytest.mark.parametrize(
    ("continuous", "actions"),
    [(False, [0, 6]), (False, [-1, 0]), (False, [0.0, 1.0]), (False, [0]), (True, np.zeros((3, 2))), (True, [2] * 6)],
)
def test_invalid_actions_are_named(continuous, actions):
    with pytest.raises(ValueError, match="action must"):
        build_action_set(build_problem(3), continuous=continuous).validate_actions(actions, 2)
