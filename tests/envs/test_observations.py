import gymnasium
import numpy as np
import pytest

import mixkern as mk
from mixkern.envs.sensors import arrange_sensor_lattice
from tests import reference_solver
from tests.envs.helpers import make_env, make_problem, run_episode
from tests.helpers import ignore_accuracy_warnings

pytestmark = ignore_accuracy_warnings

BOUNDARIES = ["periodic", "wall", ("wall", "periodic"), ("periodic", "wall")]


def interpolate_field(field, grid, x, y):
    """Evaluate the trigonometric interpolant on the product of the coordinates `y` and `x`, with dense matrices."""
    matrices = []
    for size, length, boundary, points in zip(grid.shape, grid.length, grid.boundary, (y, x), strict=True):
        if boundary == "wall":
            nodes = (np.arange(size) + 0.5) / size
            at_nodes, at_points = (np.cos(np.pi * np.outer(p, np.arange(size))) for p in (nodes, points / length))
        else:
            nodes = np.arange(size) / size
            modes = np.fft.fftfreq(size, 1 / size)
            at_nodes, at_points = (np.exp(2j * np.pi * np.outer(p, modes)) for p in (nodes, points / length))
        matrices.append(at_points @ np.linalg.inv(at_nodes))
    return (matrices[0] @ field @ matrices[1].T).real


def test_field_observation_holds_velocity_and_five_frames():
    (first, _), (second, *_) = run_episode(make_env(), [2])
    c = np.sin(2 * np.pi * reference_solver.points((83, 83))[1])
    u, v = reference_solver.benchmark_velocity(-np.pi / 4, 83)
    np.testing.assert_allclose(first, [*reference_solver.benchmark_velocity(0, 83), *[c] * 5], atol=1e-5)
    frames = [reference_solver.advance(c, u, v, 1e-3, 4 * index) for index in range(1, 6)]
    np.testing.assert_allclose(second, [u, v, *frames], atol=1e-5)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("shape", [(20, 31), (130, 140)])
def test_field_observation_samples_physical_domain(boundary, shape, rng):
    problem = make_problem(shape=shape, length=(1, 2), boundary=boundary, radius=1.2, initial=rng.normal(1, 1, shape))
    problem = problem.replace(horizon=1e-3, intervals=1)
    observation, *_, info = run_episode(make_env(problem=problem), [3])[-1]
    points = problem.grid.with_shape(83)
    field = problem.simulate(amplitudes=info["amplitudes"][None]).field
    np.testing.assert_allclose(observation[-1], interpolate_field(field, problem.grid, *points.axes[::-1]), atol=1e-4)
    velocity = np.tensordot(problem.flow.evaluate_velocity(points.x, points.y), info["amplitudes"], (1, 0))
    np.testing.assert_allclose(observation[:2], velocity, atol=1e-6)


@pytest.mark.parametrize("parity", [1, -1])
def test_frames_of_even_and_odd_fields(parity, rng):
    """Such states store only real or only imaginary parts, besides the mean."""
    noise = rng.normal(size=(20, 31))
    problem = make_problem(shape=(20, 31), initial=(noise + parity * np.roll(noise[::-1, ::-1], 1, (0, 1))) / 2 + 1)
    observation = run_episode(make_env(problem=problem), [1] * 4)[-1][0]
    field = problem.simulate(np.pi / 4 * np.arange(1, 5)).field
    np.testing.assert_allclose(observation[-1], interpolate_field(field, problem.grid, *mk.Grid(83).axes), atol=1e-4)


def test_spectral_observation_holds_fractions_of_mix_variance(small_problem):
    problem = small_problem.replace(initial=mk.fields.random(small_problem.grid))
    observation, reward, *_, info = run_episode(make_env(problem=problem, observation="spectral", radius=15), [1])[-1]
    run = problem.replace(horizon=0.04).simulate([np.pi / 4])
    assert np.sum(observation[10:] ** 2) == pytest.approx(1, rel=1e-5)
    lowest = np.fft.fft2(run.field, norm="forward")[0, 1] * np.sqrt(2 / np.hypot(1, 2 * np.pi) / info["mix_variance"])
    expected = [0.5**0.5, 0.5**0.5, 0.1, lowest.real, lowest.imag]
    np.testing.assert_allclose(observation[[0, 1, 8, 10, 11]], expected, rtol=1e-5)
    assert reward == pytest.approx(-np.log(10) * observation[9], rel=1e-5)
    assert reward == pytest.approx(np.log(run.mix_variance[0] / run.mix_variance[1]))


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_spectral_observation_has_one_entry_for_each_degree_of_freedom(boundary):
    problem = make_problem(length=(0.1, 0.2), boundary=boundary, radius=1)
    fields = mk.fields.random(problem.grid, radius=2, count=20)
    envs = gymnasium.make_vec("Mixing-v0", 20, problem=problem, observation="spectral", radius=2)
    modes = envs.reset(options={"initial": fields})[0][:, -np.linalg.matrix_rank(fields.reshape(20, -1)) :]
    header_size = 10 if len(problem.flow) == 2 else len(problem.flow) + 2
    assert envs.single_observation_space.shape == (header_size + modes.shape[1],)
    assert np.linalg.matrix_rank(modes) == modes.shape[1]
    np.testing.assert_allclose(np.sum(modes**2, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_sensors_read_exact_values_with_history(boundary, rng):
    problem = make_problem(shape=(20, 31), length=(1, 2), boundary=boundary, radius=1.2)
    problem = problem.replace(initial=rng.normal(1, 1, (20, 31)))
    sensors = np.vstack([rng.random((5, 2)) * (2, 1), [(0, 0), (2, 1), (0, 0.5)]])
    env = make_env(problem=problem, observation="sensors", sensors=sensors, sensor_history=3)
    episode = run_episode(env, [0, 3, 2, 1])
    snapshots = problem.compute_snapshots(amplitudes=[step[4]["amplitudes"] for step in episode[1:]])
    snapshots[0] = problem.grid.synthesize_fields(problem.grid.compute_spectrum(problem.initial))
    readings = np.array([interpolate_field(field, problem.grid, *sensors.T).diagonal() for field in snapshots])
    for index, (observation, *_) in enumerate(episode):
        expected = readings[np.maximum(index + np.arange(-2, 1), 0)]
        np.testing.assert_allclose(observation[-25:], [index / 4, *expected.ravel()], atol=5e-6)


def test_sensors_read_benchmark_field():
    env = make_env(observation="sensors", sensors=[(0.3, 0.1234), (0.77, 0.9)])
    np.testing.assert_allclose(env.reset()[0][-2:], np.sin(2 * np.pi * np.array([0.1234, 0.9])), atol=1e-6)


def test_sensor_noise_is_relative_and_persists_in_history(small_problem):
    options = {"problem": small_problem, "observation": "sensors", "sensors": 1024, "sensor_history": 2}
    exact, noisy = (run_episode(make_env(sensor_noise=noise, **options), [1] * 10) for noise in (0, 0.05))
    for index in (1, 10):
        readings = exact[index][0][-1024:]
        errors = noisy[index][0][-1024:] - readings
        assert errors.std() / np.sqrt(np.mean(readings**2)) == pytest.approx(0.05, rel=0.1)
        np.testing.assert_array_equal(noisy[index][0][9:-1024], noisy[index - 1][0][-1024:])


def test_sensor_lattice_avoids_permanent_stagnation_points():
    flow = mk.flows.shifted_cells()
    for count in (1, 4, 16, 64):
        u, v = flow.evaluate_velocity(*arrange_sensor_lattice(mk.Grid(16), count).T)
        assert np.hypot(u, v).max(axis=0).min() > 0.3
    positions = arrange_sensor_lattice(mk.Grid(16, length=(1, 2), boundary="wall"), 4)
    assert positions.tolist() == [[0.5, 0.25], [1.5, 0.25], [0.5, 0.75], [1.5, 0.75]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observation": "sensors"}, "needs sensors"),
        ({"sensors": 4}, "need observation='sensors'"),
        ({"observation": "sensors", "sensors": 5}, "square number"),
        ({"observation": "sensors", "sensors": [0.1, 0.2]}, r"shape \(n, 2\)"),
        ({"observation": "sensors", "sensors": [(0.1, 12)]}, r"got \(x, y\) = \(0.1, 12.0\)"),
        ({"observation": "sensors", "sensors": 4, "sensor_history": 0}, "sensor_history"),
    ],
)
def test_invalid_sensor_option_raises(small_problem, options, message):
    with pytest.raises(ValueError, match=message):
        make_env(problem=small_problem, **options)


@pytest.mark.parametrize("options", [{}, {"observation": "spectral"}, {"observation": "sensors", "sensors": 16}])
def test_rescale_observation_is_invertible(options, rng):
    """The field is under-resolved, so it overshoots its initial range."""
    problem = make_problem(peclet=1e9, horizon=2, intervals=20, initial=300 + mk.fields.stripe(mk.Grid(24)))
    env = make_env(problem=problem, **options)
    actions = rng.integers(3, size=20)
    rescaled_env = gymnasium.wrappers.RescaleObservation(env, np.float32(-1), np.float32(1))
    original, rescaled = (np.array([step[0] for step in run_episode(each, actions)]) for each in (env, rescaled_env))
    low, high = env.observation_space.low, env.observation_space.high
    assert all(observation in env.observation_space for observation in original)
    np.testing.assert_allclose(low + (rescaled + 1) / 2 * (high - low), original, atol=1e-4)
