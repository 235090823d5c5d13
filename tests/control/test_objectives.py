import numpy as np
import pytest

import mixkern as mk
from mixkern.control.objectives import Objective
from tests.helpers import ignore_accuracy_warnings

pytestmark = ignore_accuracy_warnings


def compute_target(x, y):
    return 0.3 + 0.5 * np.cos(np.pi * x) * np.cos(4 * np.pi * y)


OBJECTIVES = {
    "mix_variance": "mix_variance",
    "mix_norm": "mix_norm",
    "variance": "variance",
    "index": Objective(index=1.5),
    "target": Objective(target=compute_target),
    "time_average": Objective(time_average=True),
    "all": Objective(index=1, homogeneous=True, target=compute_target, time_average=True, square_root=True),
}


def average_over_time(values):
    return np.array([values[0], *(np.trapezoid(values[: index + 1]) / index for index in range(1, len(values)))])


def build_problem(boundary="periodic", flow_count=3, **keywords):
    grid = mk.Grid((16, 20), length=(1.0, 2.0), boundary=boundary)
    flow = mk.flows.random(flow_count, length=grid.length, boundary=boundary)
    return mk.Problem(grid=grid, flow=flow, initial=mk.fields.random(grid, seed=1), horizon=0.2, peclet=80, **keywords)


@pytest.mark.parametrize("boundary", ["periodic", "wall"])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_objective_matches_norm_of_snapshots(name, boundary, rng):
    problem = build_problem(boundary, objective=OBJECTIVES[name])
    grid = problem.grid
    run = problem.simulate(amplitudes=rng.normal(size=(4, 3)))
    frames = problem.compute_snapshots(run.protocol)
    distances = frames - compute_target(grid.x, grid.y)
    expected = {
        "mix_variance": mk.mix_variance(frames, grid),
        "mix_norm": mk.mix_norm(frames, grid),
        "variance": mk.variance(frames),
        "index": mk.mix_variance(frames, grid, index=1.5),
        "target": mk.mix_variance(distances, grid),
        "time_average": average_over_time(mk.mix_variance(frames, grid)),
        "all": average_over_time(mk.mix_norm(distances, grid)),
    }
    np.testing.assert_allclose(run.objective, expected[name], rtol=1e-11)
    np.testing.assert_allclose(run.mix_variance, expected["mix_variance"], rtol=1e-11)


def check_gradient(problem, keyword, protocol):
    value, gradient = problem.value_and_grad(**{keyword: protocol})
    np.testing.assert_allclose(value, problem.simulate(**{keyword: protocol}).objective[..., -1], rtol=1e-12)
    perturbations = 1e-5 * np.eye(protocol.size).reshape(-1, *protocol.shape)
    upper, lower = (
        problem.simulate(**{keyword: protocol + sign * perturbations}).objective[..., -1] for sign in (1, -1)
    )
    expected = ((upper - lower) / 2e-5).T.reshape(gradient.shape)
    np.testing.assert_allclose(gradient, expected, rtol=0, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize("constraint", [{"energy": 1.0}, {"enstrophy": 40.0}], ids=["energy", "enstrophy"])
@pytest.mark.parametrize("is_time_averaged", [False, True])
def test_gradient_matches_differences_with_walls_and_source(name, constraint, is_time_averaged, rng):
    problem = build_problem(
        ("wall", "periodic"),
        objective=OBJECTIVES[name],
        time_averaged_constraint=is_time_averaged,
        source=lambda x, y: 1 + np.cos(np.pi * y) * np.sin(np.pi * x),
        decay_rate=0.5,
        mean_gradient=(0.7, 0.0),
        **constraint,
    )
    check_gradient(problem, "amplitudes", rng.normal(size=(3, 3)))


@pytest.mark.parametrize("name", ["mix_norm", "all"])
@pytest.mark.parametrize("scheme", ["rk4", "chebyshev"])
@pytest.mark.parametrize("spectral_filter", [False, True])
def test_ensemble_gradient_matches_differences_for_two_flows(name, scheme, spectral_filter, rng):
    problem = build_problem(flow_count=2, objective=OBJECTIVES[name], scheme=scheme, spectral_filter=spectral_filter)
    problem = problem.replace(initial=mk.fields.random(problem.grid, count=2))
    check_gradient(problem, "theta", rng.normal(size=4))
    check_gradient(problem, "amplitudes", rng.normal(size=(4, 2)))


def test_ensemble_weights_normalize_by_initial_objective():
    grid = mk.Grid(16)
    problem = mk.Problem(grid=grid, initial=[mk.fields.sine(grid), 3 * mk.fields.sine(grid)], objective="variance")
    np.testing.assert_allclose(problem.ensemble_weights, [1, 1 / 9])
    np.testing.assert_array_equal(mk.Problem(grid=grid).ensemble_weights, [1])


@pytest.mark.parametrize("keywords", [{"index": -1}, {"index": 9}, {"homogeneous": 1.5}, {"time_average": "no"}])
def test_invalid_objective_is_named(keywords):
    with pytest.raises((ValueError, TypeError), match=next(iter(keywords))):
        Objective(**keywords)
