import numpy as np
import pytest

import mixkern as mk
from mixkern.envs.core import BatchedMixingEnvironment
from tests.envs.helpers import make_problem
from tests.helpers import ignore_accuracy_warnings

pytestmark = ignore_accuracy_warnings

SPECTRAL = {"observation": "spectral", "radius": 3}
SENSORS = {"observation": "sensors", "sensors": 16, "sensor_history": 2}


def sine_source(x, y):
    return np.sin(2 * np.pi * y)


def collect_observations(environment, fields, actions):
    """Return observations (member, time, entry) for actions (member, time)."""
    observations = [environment.reset_to_fields(fields, [np.random.default_rng(0)] * len(fields))]
    observations += [environment.step(column).observations for column in actions.T]
    return np.stack(observations, axis=1)


def list_transformed_fields(field, grid):
    """Return the images of a field under signs, reflections, transposition and shifts by quarters."""
    fields = [field, -field]
    if grid.shape[0] == grid.shape[1] and grid.boundary[0] == grid.boundary[1]:
        fields += [each.T for each in fields]
    for axis, boundary in enumerate(grid.boundary):
        fields += [np.roll(np.flip(each, axis), int(boundary == "periodic"), axis) for each in fields]
        if boundary == "periodic":
            fields = [np.roll(each, k * grid.shape[axis] // 4, axis) for each in fields for k in range(4)]
    return np.array(fields)


@pytest.mark.parametrize(
    ("keywords", "observation", "count"),
    [
        ({}, SPECTRAL, 128),
        ({}, SENSORS, 128),
        ({}, SENSORS | {"sensors": [(0.1, 0.3), (0.6, 0.8), (0.3, 0.2), (0.8, 0.7)]}, 4),
        ({"shape": (24, 32)}, SPECTRAL, 64),
        ({"length": (1, 2)}, SPECTRAL, 64),
        ({"flow": mk.flows.sine()}, SPECTRAL, 64),
        ({"flow": mk.flows.random(2)}, SPECTRAL, 2),
        ({"radius": 1.5}, SPECTRAL, 256),
        ({"radius": 1, "enstrophy": 30.0, "decay_rate": 1.0}, SENSORS, 256),
        ({"radius": 1.2, "boundary": "wall"}, SPECTRAL, 16),
        ({"radius": 1.2, "boundary": "wall"}, SENSORS, 16),
        ({"radius": 1.2, "boundary": ("wall", "periodic")}, SPECTRAL, 32),
        ({"radius": 1.2, "boundary": ("periodic", "wall")}, SPECTRAL, 32),
        ({"source": sine_source}, SPECTRAL, 16),
        ({"source": lambda x, y: 1 + sine_source(x, y)}, SENSORS, 8),
        ({"mean_gradient": (1.0, 0.0)}, SPECTRAL, 32),
        ({"objective": mk.Objective(target=mk.fields.sine(mk.Grid(24)))}, SPECTRAL, 16),
    ],
)
def test_symmetries_commute_with_dynamics(keywords, observation, count, rng):
    problem = make_problem(dt=0.002, **keywords)
    environment = BatchedMixingEnvironment(problem=problem, **observation)
    group = environment.symmetries
    assert len(group.signs) == count
    actions = rng.integers(environment.action_count, size=(1, 4))
    original = collect_observations(environment, problem.initial[None], actions)[0]
    expected_objective = environment.current_episodes.objective.item()
    expected = group.signs[:, None] * original[:, group.source_indices].transpose(1, 0, 2)

    candidates = list_transformed_fields(problem.initial, problem.grid)
    offset = environment.observation_spec.field_offset
    initial = collect_observations(environment, candidates, actions[:, :0])[:, 0]
    distances = np.abs(initial[None, :, offset:] - expected[:, None, 0, offset:]).max(axis=-1)
    # An episode starts at θ = 0, so with two flows only the symmetries that fix this angle can be replayed.
    is_replayable = expected[:, 0, 0] == 1 if len(problem.flow) == 2 else np.ones(count, bool)
    transformed_actions = np.argsort(group.action_maps, axis=1)[:, actions[0]]
    actual = collect_observations(environment, candidates[distances.argmin(axis=1)], transformed_actions)
    assert distances.min(axis=1).max() < 1e-5
    np.testing.assert_allclose(actual[is_replayable, 1:], expected[is_replayable, 1:], atol=1e-5)
    np.testing.assert_allclose(environment.current_episodes.objective[is_replayable], expected_objective)


def test_symmetries_that_change_angle_commute_with_dynamics():
    problem = make_problem()
    environment = BatchedMixingEnvironment(problem=problem, **SPECTRAL)
    original = collect_observations(environment, problem.initial[None], np.array([[1, 1, 0, 2]]))[0]
    candidates = list_transformed_fields(problem.initial, problem.grid)
    initial = collect_observations(environment, candidates, np.empty((1, 0)))[:, 0]
    group = environment.symmetries
    for source_indices, signs in zip(group.source_indices, group.signs, strict=True):
        transformed = signs * original[:, source_indices]
        theta = np.arctan2(transformed[1:, 1], transformed[1:, 0], dtype=float)
        np.testing.assert_allclose(
            np.exp(1j * np.outer(theta, [1, 2, 3, 4])).view(float), transformed[1:, :8], atol=1e-5
        )
        field = candidates[np.abs(initial[:, 10:] - transformed[0, 10:]).max(axis=1).argmin()]
        assert np.log10(problem.replace(initial=field).simulate(theta).ratio) == pytest.approx(
            original[-1, 9], abs=1e-5
        )


@pytest.mark.parametrize("observation", [SPECTRAL, SENSORS])
@pytest.mark.parametrize("radius", [None, 1.5])
def test_canonicalize_maps_orbit_to_one_observation(observation, radius):
    problem = make_problem(radius=radius)
    environment = BatchedMixingEnvironment(problem=problem, **observation)
    original = collect_observations(environment, problem.initial[None], np.array([[1, 1]]))[0, -1]
    group = environment.symmetries
    canonical, action_maps = group.canonicalize(group.signs * original[group.source_indices])
    assert len(np.unique(canonical + 0.0, axis=0)) == 1
    assert len(np.unique(np.take_along_axis(group.action_maps, action_maps, 1), axis=0)) == 1


def test_canonical_form_matches_saved_mixers(small_problem):
    observations = np.sin(np.outer([1, 2, 3], np.arange(1, 19)), dtype=np.float32)
    signed_indices = np.array(  # counting from 1
        [
            [14, 13, -12, -11, 15, 16, -17, 18],
            [11, -12, 13, 14, 17, -18, 15, -16],
            [-14, 13, -12, -11, -17, -18, 15, -16],
        ]
    )
    environment = BatchedMixingEnvironment(problem=small_problem, observation="spectral", radius=1.5)
    canonical, action_maps = environment.symmetries.canonicalize(observations)
    expected = np.sign(signed_indices) * np.take_along_axis(observations, abs(signed_indices) - 1, 1)
    np.testing.assert_array_equal(canonical[:, 10:], expected)
    assert action_maps.tolist() == [[0, 2, 1], [0, 2, 1], [0, 1, 2]]
