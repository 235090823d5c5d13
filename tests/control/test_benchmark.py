import numpy as np
import pytest

import mixkern as mk
from mixkern.control.benchmark import get_published_results, get_reward_thresholds
from tests import reference_solver
from tests.helpers import REFERENCE, STAIRCASE


@pytest.mark.parametrize(("peclet", "expected"), REFERENCE["staircase"]["mix_variance_by_peclet"].items())
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-3)])
def test_staircase_matches_reference_values(peclet, expected, dtype, tolerance):
    run = mk.Problem(peclet=float(peclet), dtype=dtype).simulate(STAIRCASE)
    assert run.mix_variance[0] == pytest.approx(REFERENCE["exact"]["initial"], rel=tolerance)
    assert run.mix_variance[-1] == pytest.approx(expected, rel=tolerance)
    assert mk.mix_variance(run.field) == pytest.approx(expected, rel=tolerance)


def test_constant_rates_match_reference_values():
    rates, expected = np.array(list(REFERENCE["constant_rate"]["mix_variance_by_omega"].items()), float).T
    run = mk.Problem().simulate(np.outer(rates, (np.arange(500) + 0.5) / 500), workers=2)
    np.testing.assert_allclose(run.mix_variance[:, -1], expected, rtol=1e-10)


def test_field_matches_reference_solver(rng):
    theta = rng.uniform(-np.pi, np.pi, 50)
    expected = reference_solver.run_protocol(theta)
    np.testing.assert_allclose(mk.Problem().simulate(theta).field, expected, rtol=0, atol=1e-11)


def test_mix_variance_is_even_in_theta(rng):
    theta = rng.normal(0, 0.5, 50).cumsum()
    np.testing.assert_allclose(*mk.Problem().simulate([theta, -theta]).mix_variance, rtol=1e-11)


def test_benchmark_is_recognized_from_arrays():
    grid = mk.Grid(32)
    flow = mk.Flow.from_velocity(*mk.flows.shifted_cells().velocity(grid), grid)
    problem = mk.Problem(grid=grid, flow=flow, initial=mk.fields.sine(grid).astype("float32"), peclet=7)
    assert problem.is_benchmark
    assert problem.solver.scheme == "rk4"
    assert problem.replace(horizon=2).solver.scheme is None


@pytest.mark.parametrize(
    "changes",
    [
        {"horizon": 2},
        {"energy": 1},
        {"enstrophy": 1.25},
        {"flow": mk.flows.sine()},
        {"initial": lambda x, y: np.cos(2 * np.pi * y)},
        {"objective": "mix_norm"},
        {"length_scale": 2},
        {"decay_rate": 1},
        {"mean_gradient": (1, 0)},
    ],
)
def test_modified_problem_has_no_published_results(changes):
    problem = mk.Problem(grid=16, **changes)
    assert get_published_results(problem) == ()
    assert get_reward_thresholds(problem) is None


@pytest.mark.parametrize(
    ("peclet", "expected"), [(np.inf, [(3e-3, 4e-3), (6e-3, 6e-3)]), (100, [(1e-4, 1e-4)]), (300, [])]
)
def test_published_results_depend_on_peclet(peclet, expected):
    results = get_published_results(mk.Problem(grid=16, peclet=peclet))
    assert [(result.lower, result.upper) for result in results] == expected
