import copy
import itertools
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import mixkern as mk
from mixkern.envs.core import BatchedMixingEnvironment
from mixkern.envs.initial_fields import RandomFields
from mixkern.envs.mixing import MixingVectorEnv
from tests.envs.helpers import make_env, make_problem, run_episode
from tests.helpers import REFERENCE, STAIRCASE, ignore_accuracy_warnings

pytestmark = ignore_accuracy_warnings

STAIRCASE_ACTIONS = np.diff(REFERENCE["staircase"]["theta_over_quarter_pi"], prepend=0)
OBSERVATIONS = {
    "fields": {"observation": "fields"},
    "spectral": {"observation": "spectral"},
    "sensors": {"observation": "sensors", "sensors": 9, "sensor_noise": 0.1},
}
each_observation = pytest.mark.parametrize("observation", OBSERVATIONS.values(), ids=OBSERVATIONS)


def test_default_env_is_papers_decision_process():
    (first, start), *steps = run_episode(make_env(), STAIRCASE_ACTIONS)
    assert (first.shape, first.dtype) == ((7, 83, 83), np.float32)
    assert [step[2:4] for step in steps] == [(False, False)] * 49 + [(True, False)]
    values = [step[4]["mix_variance"] for step in steps]
    np.testing.assert_allclose(values, mk.Problem().simulate(STAIRCASE).mix_variance[1:], rtol=1e-4)
    rewards = np.interp(values, [4e-3, 1e-2, start["mix_variance"]], [1, 0, -1])
    np.testing.assert_allclose([step[1] for step in steps], rewards)


@each_observation
@pytest.mark.parametrize(
    ("actions", "variant"), list(itertools.product(["discrete", "continuous"], ["paper", "callable", "drawn"]))
)
@pytest.mark.filterwarnings("error")
def test_options_pass_check_env(small_problem, observation, actions, variant):
    options = {
        "paper": {"reward": "paper", "thresholds": (1e-2, 1e-3)},
        "callable": {"reward": lambda before, after: before - after},
        "drawn": {"initial": lambda rng: mk.fields.random(small_problem.grid, seed=rng)},
    }[variant]
    check_env(make_env(problem=small_problem, actions=actions, render_mode="rgb_array", **observation, **options))


@each_observation
def test_second_episode_equals_first(small_problem, observation):
    env = make_env(problem=small_problem, **observation)
    actions = STAIRCASE_ACTIONS[:10]
    assert data_equivalence(run_episode(env, actions), run_episode(env, actions), exact=True)


@each_observation
@pytest.mark.parametrize("radius", [None, 1])
def test_vector_env_equals_sync_vector_env(observation, radius, rng):
    problem = make_problem(radius=radius)
    options = {"problem": problem, "initial": lambda rng: mk.fields.random(problem.grid, seed=rng), **observation}
    native = gymnasium.make_vec("mixkern:Mixing-v0", 3, workers=2, **options)
    synchronous = gymnasium.make_vec("mixkern:Mixing-v0", 3, "sync", **options)
    actions = rng.integers(native.single_action_space.n, size=(12, 3))
    assert isinstance(native, MixingVectorEnv)
    np.testing.assert_equal(run_episode(native, actions), run_episode(synchronous, actions))


def test_continuous_action_scales_angle_increment(small_problem):
    actions = np.linspace(-1, 1, 10)
    info = run_episode(make_env(problem=small_problem, actions="continuous"), actions[:, None])[-1][-1]
    assert info["mix_variance"] == pytest.approx(small_problem.simulate(np.pi / 4 * actions.cumsum()).mix_variance[-1])


def test_continuous_action_tolerates_roundoff(small_problem):
    """`RescaleAction(env, 0.1, 0.9)` produces this value."""
    env = make_env(problem=small_problem, observation="spectral", actions="continuous")
    assert run_episode(env, [np.float32([1.0000001])])[-1][-1]["theta"] == np.pi / 4
    with pytest.raises(ValueError, match=r"action must lie in \[-1, 1\]"):
        env.step([1.01])


@each_observation
@pytest.mark.parametrize("constraint", [{"energy": 2.0}, {"enstrophy": 50.0}])
def test_discrete_actions_select_signed_orthonormal_flows(observation, constraint):
    problem = make_problem(radius=1.5, objective="mix_norm", **constraint)
    env = make_env(problem=problem, **observation)
    (_, start), *steps = run_episode(env, [0, 15, 6, 1])
    assert env.action_space == gymnasium.spaces.Discrete(16)
    run = problem.simulate(amplitudes=np.eye(8)[[0, 7, 3, 0]] * [[1], [-1], [1], [-1]])
    np.testing.assert_allclose([step[4]["amplitudes"] for step in steps], run.amplitudes, atol=1e-12)
    np.testing.assert_allclose([start["objective"], *(step[4]["objective"] for step in steps)], run.objective, 1e-4)
    np.testing.assert_allclose([step[4]["mix_variance"] for step in steps], run.mix_variance[1:], 1e-4)
    np.testing.assert_allclose([step[1] for step in steps], -np.diff(np.log(run.objective)), atol=1e-4)


def test_continuous_action_is_direction(rng):
    problem = make_problem(radius=1, objective=mk.Objective(time_average=True))
    actions = rng.uniform(-1, 1, (4, 4))
    env = make_env(problem=problem, actions="continuous", observation="spectral")
    _, *steps = run_episode(env, actions)
    assert env.action_space.shape == (4,)
    np.testing.assert_allclose(steps[-1][0][:4], actions[-1] / np.linalg.norm(actions[-1]), rtol=1e-6)
    assert sum(step[1] for step in steps) == pytest.approx(-np.log(problem.simulate(amplitudes=actions).ratio))


@pytest.mark.parametrize("observation", [OBSERVATIONS["spectral"], OBSERVATIONS["sensors"]])
@pytest.mark.parametrize("forcing", [{"source": lambda x, y: np.sin(2 * np.pi * x)}, {"mean_gradient": (1, 0)}])
def test_forced_problem_starts_from_uniform_field(observation, forcing):
    problem = make_problem(initial=np.zeros((24, 24)), **forcing)
    env = make_env(problem=problem, render_mode="rgb_array", **observation)
    episodes = [run_episode(env, actions) for actions in ([1, 1, 0, 2], [0, 2, 2, 0])]
    assert all(step[0] in env.observation_space for step in episodes[0])
    returns = np.array([sum(step[1] for step in episode[1:]) for episode in episodes])
    objectives = problem.simulate(np.pi / 4 * np.array([[1, 2, 2, 1], [0, -1, -2, -2]])).objective[:, -1]
    assert np.abs(returns).max() < 10
    assert returns[0] - returns[1] == pytest.approx(np.log(objectives[1] / objectives[0]), abs=1e-4)
    assert np.ptp(env.render()) > 200


@each_observation
def test_reset_option_selects_initial_field(small_problem, observation):
    field = mk.fields.blob(small_problem.grid, x=0.3, radius=0.2)
    env = make_env(problem=small_problem, **observation)
    default_episode = run_episode(env, [1, 0])
    actual = run_episode(env, [1, 0], options={"initial": field})
    expected = run_episode(make_env(problem=small_problem.replace(initial=field), **observation), [1, 0])
    for actual_step, expected_step in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_step[0], expected_step[0], atol=1e-6)
    assert data_equivalence(run_episode(env, [1, 0]), default_episode, exact=True)


def test_default_reward_from_other_initial_field_is_log():
    """The initial Φ of this field is below the paper's threshold."""
    env = make_env(observation="spectral")
    (_, start), step = run_episode(env, [1], options={"initial": mk.fields.blob(env.problem.grid)})
    assert step[1] == pytest.approx(np.log(start["objective"] / step[4]["objective"]))
    assert run_episode(env, [1])[1][1] == pytest.approx(-1, abs=0.05)


def test_vector_reset_option_takes_one_field_or_one_for_each_copy(small_problem):
    fields = mk.fields.random(small_problem.grid, count=3)
    envs = MixingVectorEnv(3, problem=small_problem, observation="spectral")
    expected = mk.mix_variance(fields)
    np.testing.assert_allclose(envs.reset(options={"initial": fields})[1]["mix_variance"], expected)
    np.testing.assert_allclose(envs.reset(options={"initial": fields[1]})[1]["mix_variance"], expected[[1, 1, 1]])
    with pytest.raises(ValueError, match=r"one for each of 3 environments, got the shape \(2, 32, 32\)"):
        envs.reset(options={"initial": fields[:2]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inital": 0}, "inital"),
        ({"initial": np.full((32, 32), 0.3)}, "initial has zero variance"),
        ({"initial": np.ones((8, 8))}, "initial must have the"),
    ],
)
@pytest.mark.parametrize("num_envs", [None, 2])
def test_invalid_reset_option_raises(small_problem, options, message, num_envs):
    env = MixingVectorEnv(num_envs, problem=small_problem) if num_envs else make_env(problem=small_problem)
    with pytest.raises(ValueError, match=message):
        env.reset(options=options)


@pytest.mark.parametrize("boundary", ["periodic", "wall", ("wall", "periodic"), ("periodic", "wall")])
def test_random_fields_match_sampled_arrays(boundary):
    problem = make_problem(boundary=boundary, radius=1.2)
    sampler = RandomFields(problem.grid, 2.5)
    fields = []
    for initial in (sampler, sampler.__call__):
        environment = BatchedMixingEnvironment(problem=problem, observation="spectral", initial=initial)
        environment.reset([np.random.default_rng(1)] * 2 + [np.random.default_rng(2)])
        environment.step(np.array([0, 1, 2]))
        fields.append(environment.current_episodes.to_fields())
    np.testing.assert_allclose(*fields, atol=1e-12)


@each_observation
def test_set_state_restores_episode(small_problem, observation):
    env = make_env(problem=small_problem, **observation)
    run_episode(env, [1, 1], options={"initial": mk.fields.random(small_problem.grid)})
    state = env.get_state()
    expected = [env.step(2), env.step(0)]
    for other in (env, env, make_env(problem=small_problem, **observation)):
        other.set_state(state)
        assert data_equivalence([other.step(2), other.step(0)], expected, exact=True)
    with pytest.raises(ValueError, match="same problem"):
        make_env(problem=small_problem, peclet=50, **observation).set_state(state)


@each_observation
@pytest.mark.parametrize("reward", [{}, {"thresholds": (1e-2, 1e-3)}])
def test_env_pickles_during_episode(small_problem, observation, reward):
    env = make_env(problem=small_problem, **observation, **reward)
    run_episode(env, [1])
    copies = [pickle.loads(pickle.dumps(env)), copy.deepcopy(env)]
    expected = [env.step(2), env.reset()]
    for restored in copies:
        assert data_equivalence([restored.step(2), restored.reset()], expected, exact=True)


def test_render_has_high_values_black_and_y_upward(small_problem):
    env = make_env(problem=small_problem, render_mode="rgb_array")
    env.reset()
    assert env.render().shape == (512, 512, 3)
    assert env.render()[[127, 383], 0].tolist() == [[255] * 3, [0] * 3]


def test_render_shows_physical_domain():
    grid = mk.Grid(24, length=(1, 2), boundary="wall")
    env = make_env(problem=make_problem(length=(1, 2), boundary="wall", radius=1.2), render_mode="rgb_array")
    env.reset(options={"initial": 1e-3 * np.cos(np.pi * grid.x / 2)})
    image = env.render()
    assert image.shape == (256, 512, 3)
    np.testing.assert_allclose(image[9, :, 0], 127.5 * (1 - np.cos(np.pi * (np.arange(512) + 0.5) / 512)), atol=1)


@pytest.mark.parametrize("action", [3, -1, 0.5, [0, 1], None, "1"])
def test_invalid_action_raises_and_keeps_state(small_problem, action):
    env = make_env(problem=small_problem)
    expected = run_episode(env, [1])[-1]
    env.reset()
    with pytest.raises(ValueError, match="action must"):
        env.step(action)
    assert data_equivalence(env.step(1), expected, exact=True)


def test_step_outside_episode_raises(small_problem):
    with pytest.raises(ValueError, match="call reset"):
        make_env(problem=small_problem).step(0)
    with pytest.raises(ValueError, match="after the end"):
        run_episode(make_env(problem=small_problem), [0] * 11)


def test_paper_reward_validates_thresholds():
    with pytest.raises(ValueError, match="needs thresholds"):
        make_env(peclet=1000, reward="paper")
    problem = mk.Problem(grid=64, initial=mk.fields.blob(mk.Grid(64), radius=0.05))
    with pytest.raises(ValueError, match="target < threshold < the initial objective"):
        make_env(problem=problem, thresholds=(1e-2, 4e-3))


def test_unknown_keyword_error_names_public_class():
    with pytest.raises(TypeError, match=r"MixingEnv.*'observations'"):
        make_env(observations="spectral")
