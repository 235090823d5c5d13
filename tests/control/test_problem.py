import pickle

import numpy as np
import pytest

import mixkern as mk
from mixkern.control.objectives import Objective
from mixkern.solver import propagation
from mixkern.support import validation
from tests.helpers import ignore_accuracy_warnings

UNIFORM_AND_SHEAR = mk.Flow.from_modes([{}, {(1, 0): 1}], mean=[(1, 0), (0, 0)])


def test_ensemble_axis_follows_batch_axes(small_problem, rng):
    initial = np.array([mk.fields.random(small_problem.grid), small_problem.initial])
    theta = rng.normal(size=(3, 7))
    ensemble = small_problem.replace(initial=initial)
    run = ensemble.simulate(theta, workers=2)
    assert run.times.shape == (8,)
    assert run.amplitudes.shape == (3, 7, 2)
    assert run.mix_variance.shape == run.objective.shape == (3, 2, 8)
    assert run.field.shape == (3, 2, 32, 32)
    for member in range(2):
        expected = small_problem.replace(initial=initial[member]).simulate(theta).field
        np.testing.assert_array_equal(run.field[:, member], expected)
    np.testing.assert_array_equal(ensemble.compute_snapshots(theta)[:, :, -1], run.field)
    np.testing.assert_array_equal(ensemble.simulate_per_member(theta[:2]).field, run.field[[0, 1], [0, 1]])


@pytest.mark.parametrize("flow_count", [1, 2, 12])
def test_simulate_is_independent_of_batch(flow_count, rng):
    problem = mk.Problem(grid=24, flow=mk.flows.random(flow_count), peclet=30, horizon=0.2)
    amplitudes = rng.normal(size=(5, 4, flow_count))
    np.testing.assert_array_equal(
        problem.simulate(amplitudes=amplitudes, workers=2).field[3], problem.simulate(amplitudes=amplitudes[3]).field
    )


def test_simulate_matches_solver_for_every_term_of_the_equation(rng):
    grid = mk.Grid((24, 32), length=(0.5, 1.0))
    flow = mk.flows.random(3, radius=1.5, length=grid.length)
    terms = {"diffusivity": 0.05, "source": mk.fields.blob(grid, radius=0.3), "decay_rate": 0.7, "dt": 0.002}
    terms["mean_gradient"] = (0.3, -1.0)
    problem = mk.Problem(grid=grid, flow=flow, horizon=0.3, **terms)
    run = problem.simulate(amplitudes=rng.normal(size=(3, 3)))
    expected = mk.Solver(grid, flow, **terms).evolve(problem.initial, run.amplitudes, run.times)
    np.testing.assert_allclose(problem.compute_snapshots(run.protocol), expected, atol=1e-12)
    np.testing.assert_allclose(run.mix_variance, mk.mix_variance(expected, grid), rtol=1e-11)


def test_problem_with_walls_has_admissible_defaults(rng):
    grid = mk.Grid(24, length=0.1, boundary="wall")
    problem = mk.Problem(grid=grid, diffusivity=1e-4, energy=5e-5, horizon=4)
    run = problem.simulate(amplitudes=rng.normal(size=(4, len(problem.flow))))
    assert run.field.shape == grid.shape
    assert run.mix_variance[-1] == pytest.approx(mk.mix_variance(run.field, grid), rel=1e-11)
    assert problem.replace(grid=32).grid == mk.Grid(32, length=0.1, boundary="wall")


def test_omitted_grid_has_same_period_shape_with_walls():
    flow = mk.flows.fourier_basis(1, boundary=("wall", "periodic"))
    assert mk.Problem(flow=flow, source=1.0, initial=[lambda x, y: np.cos(np.pi * y)]).grid.period_shape == (250, 250)


def test_problem_copies_initial_and_pickles(small_problem):
    initial = mk.fields.random(small_problem.grid)
    problem = small_problem.replace(initial=initial)
    expected = problem.simulate([1, 2]).field
    initial[:] = 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(problem)).simulate([1, 2]).field, expected)


def test_keywords_rebuild_problem(rng):
    grid = mk.Grid(24)
    objective = Objective(index=1, target=lambda x, y: np.sin(2 * np.pi * x), time_average=True)
    problem = mk.Problem(grid=grid, diffusivity=0.03, enstrophy=20, objective=objective, source=mk.fields.sine(grid))
    theta = rng.normal(size=4)
    rebuilt = mk.Problem(**pickle.loads(pickle.dumps(problem.get_keywords())))
    np.testing.assert_array_equal(rebuilt.simulate(theta).objective, problem.simulate(theta).objective)
    finer = problem.replace(grid=36)
    np.testing.assert_allclose(finer.simulate(theta).objective, problem.simulate(theta).objective, rtol=1e-3)


def test_replace_swaps_exclusive_keywords(small_problem):
    problem = small_problem.replace(diffusivity=0.25, enstrophy=3.0)
    assert (problem.peclet, problem.energy, problem.enstrophy) == (4, None, 3)
    restored = problem.replace(peclet=8, energy=2.0)
    assert (restored.diffusivity, restored.energy, restored.enstrophy) == (0.125, 2, None)


def test_replace_keeps_grid_automatic_unless_given():
    problem = mk.Problem(initial=mk.fields.sine(mk.Grid((16, 24))))
    assert problem.grid.shape == (16, 24)
    assert problem.replace(horizon=2).is_grid_automatic
    assert not problem.replace(grid=problem.grid).is_grid_automatic


@pytest.mark.parametrize("constraint", ["energy", "enstrophy"])
def test_results_are_independent_of_length_unit(constraint, rng):
    def build_problem(meter):
        grid = mk.Grid(32, length=0.1 * meter)
        level = {"energy": 5e-5 * meter**2, "enstrophy": 0.3}[constraint]
        flow = mk.flows.random(3, radius=1.5, length=grid.length)
        return mk.Problem(grid=grid, flow=flow, diffusivity=2e-5 * meter**2, horizon=6, **{constraint: level})

    in_meters, in_millimeters = build_problem(1), build_problem(1000)
    amplitudes = rng.normal(size=(5, 3))
    value, gradient = in_meters.value_and_grad(amplitudes=amplitudes)
    scaled_value, scaled_gradient = in_millimeters.value_and_grad(amplitudes=amplitudes)
    assert scaled_value == pytest.approx(value, rel=1e-11)
    np.testing.assert_allclose(scaled_gradient, gradient, rtol=1e-8)
    assert in_millimeters.effective_peclet == pytest.approx(in_meters.effective_peclet)


def test_effective_peclet_is_speed_times_length_over_diffusivity(small_problem):
    problem = mk.Problem(grid=mk.Grid(16, length=(0.05, 0.1)), diffusivity=1e-6, energy=0.01**2 / 2)
    assert problem.effective_peclet == pytest.approx(1000)
    assert problem.is_dimensional
    assert not small_problem.is_dimensional


def test_length_scale_sets_weights_of_mix_variance():
    problem = mk.Problem(grid=mk.Grid(16, length=2.0), length_scale=0.5)
    assert problem.initial_mix_variance == pytest.approx(0.5 / np.sqrt(1 + (0.5 * np.pi) ** 2))


def test_uniform_initial_is_accepted_with_source():
    grid = mk.Grid(24)
    problem = mk.Problem(grid=grid, initial=np.zeros(grid.shape), source=mk.fields.sine(grid), peclet=20)
    run = problem.simulate([0.0, 1.0])
    assert run.objective[0] == 0 < run.objective[-1]
    assert np.isnan(run.ratio)


def test_variance_without_diffusion_is_not_controllable(small_problem):
    small_problem.replace(objective="variance").check_controllable()
    with pytest.raises(ValueError, match=r"variance.*peclet=inf"):
        small_problem.replace(objective="variance", peclet=np.inf).check_controllable()


@ignore_accuracy_warnings
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"flow": mk.Flow.from_modes([{(1, 0): 1}, {(1, 0): 2}])}, "linearly independent"),
        ({"flow": UNIFORM_AND_SHEAR, "enstrophy": 1}, "enstrophy=1 cannot bound a uniform flow"),
        ({"flow": mk.flows.sine(), "grid": mk.Grid(16, boundary="wall")}, "wall"),
        ({"energy": 1, "enstrophy": 1}, "either energy or enstrophy"),
        ({"peclet": 1, "diffusivity": 1}, "diffusivity"),
        ({"initial": np.ones((250, 250))}, "zero variance"),
        ({"dt": 0.002}, "unstable.*0.001"),
        ({"horizon": 0}, "horizon"),
        ({"intervals": 0}, "intervals"),
        ({"energy": float("nan")}, "energy"),
        ({"length_scale": -1}, "length_scale"),
        ({"objective": "mix-norm"}, "objective must be one of"),
        ({"objective": Objective(target=np.zeros((3, 3))), "grid": 16}, "target"),
        ({"time_averaged_constraint": "yes"}, "time_averaged_constraint"),
    ],
)
def test_invalid_keyword_is_named(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mk.Problem(**keywords)


@pytest.mark.parametrize("theta", [None, [], 0.3, [0, np.inf], [1j], [[0], [0, 1]], "abc"])
def test_invalid_theta_is_named(small_problem, theta):
    with pytest.raises((ValueError, TypeError), match="theta"):
        small_problem.simulate(theta)


@pytest.mark.parametrize("amplitudes", [[1, 0], [[1, 0, 0]], [[1, 0], [0, 0]], [[np.nan, 1]], np.zeros((0, 2))])
def test_invalid_amplitudes_are_named(small_problem, amplitudes):
    with pytest.raises(ValueError, match="amplitudes"):
        small_problem.simulate(amplitudes=amplitudes)


@ignore_accuracy_warnings
@pytest.mark.parametrize("max_call_ns", [1e9, 1e4])
def test_runs_that_share_kernel_calls_equal_single_runs(max_call_ns, rng, monkeypatch):
    monkeypatch.setattr(propagation, "MAX_CALL_NS", max_call_ns)
    grid = mk.Grid(24)
    problem = mk.Problem(grid=grid, initial=mk.fields.random(grid, count=2), peclet=300, horizon=0.3)
    theta = rng.uniform(-3, 3, (5, 6))
    indicators = problem.simulate(theta).resolution_indicator
    snapshots = problem.compute_snapshots(theta, save=[2, 6, 0, 2])
    assert indicators.min() > 0
    for index, member in np.ndindex(indicators.shape):
        single = problem.replace(initial=problem.initial[member])
        assert indicators[index, member] == single.simulate(theta[index]).resolution_indicator
        expected = single.compute_snapshots(theta[index], save=[2, 6, 0, 2])
        np.testing.assert_array_equal(snapshots[index, member], expected)


def test_oversized_batch_is_rejected_before_it_is_copied(small_problem, monkeypatch):
    monkeypatch.setattr(validation, "MAX_ELEMENT_COUNT", 1000)
    with pytest.raises(ValueError, match=r"theta needs.*split"):
        small_problem.simulate(np.zeros((1, 200)))


def test_theta_requires_two_flows():
    with pytest.raises(ValueError, match=r"flow has 3; pass amplitudes="):
        mk.Problem(grid=16, flow=mk.flows.random(3)).simulate(np.ones((4, 3)))
