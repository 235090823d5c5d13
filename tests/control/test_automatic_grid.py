import re

import numpy as np
import pytest

import mixkern as mk
from mixkern.control import automatic_grid
from tests.helpers import STAIRCASE

THETA = np.linspace(0, 9, 10)


@pytest.fixture(scope="module")
def problem():
    """A problem without a given grid, which starts from 24 points."""
    return mk.Problem(initial=mk.fields.sine(mk.Grid(24)), peclet=3000, horizon=0.8)


def test_default_grid_resolves_longer_horizon():
    """The 250 grid gives 1.73e-3. At 2000, the filtered and unfiltered values are 0.998e-3 and 1.04e-3."""
    theta = np.tile(mk.load_protocol("gradient-pe-inf"), 2)[:75]
    assert mk.Problem(horizon=1.5).simulate(theta, workers=2).mix_variance[-1] == pytest.approx(1.02e-3, rel=0.1)


@pytest.mark.parametrize("peclet", ["inf", "100"])
def test_benchmark_keeps_its_grid(peclet, monkeypatch):
    monkeypatch.setattr(automatic_grid, "evaluate_level", None)  # any second run would fail
    protocols = [mk.load_protocol(f"{method}-pe-{peclet}") for method in ("gradient", "search")]
    run = mk.Problem(peclet=float(peclet)).simulate([STAIRCASE, *protocols])
    np.testing.assert_array_equal(run.evaluation_grid, 250)


def test_each_run_is_refined_alone(problem):
    protocols = np.array([THETA, np.pi * np.arange(10)])  # the second reverses the flow in each interval
    run = problem.simulate(protocols, workers=2)
    assert run.evaluation_grid[0, 0] > run.evaluation_grid[1, 0] == 24
    np.testing.assert_allclose(
        run.objective[:, -1], problem.replace(grid=256).simulate(protocols).objective[:, -1], 0.1
    )
    for index, theta in enumerate(protocols):
        np.testing.assert_array_equal(problem.simulate(theta).field, run.field[index])


def test_gradient_and_snapshots_use_grid_of_simulate(problem):
    run = problem.simulate(THETA)
    value, gradient = problem.value_and_grad(THETA)
    expected_value, expected_gradient = problem.replace(grid=tuple(run.evaluation_grid)).value_and_grad(THETA)
    assert value == pytest.approx(run.objective[-1], rel=1e-10)
    assert value == pytest.approx(expected_value, rel=1e-10)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-8)
    np.testing.assert_allclose(problem.compute_snapshots(THETA, save=[-1])[0], run.field, atol=1e-12)


def test_truncated_flow_is_refined_without_warning():
    flow = mk.Flow.from_modes([{(0, 1): 0.1}, {(0, 9): 0.1}])
    problem = mk.Problem(initial=mk.fields.sine(mk.Grid(16)), flow=flow, peclet=100, horizon=0.1)
    expected = problem.replace(grid=200).simulate([np.pi / 2]).objective[-1]
    assert problem.simulate([np.pi / 2]).objective[-1] == pytest.approx(expected, rel=0.1)


def test_error_names_adequate_grid(problem, monkeypatch):
    expected = problem.replace(grid=256).simulate(THETA).objective[-1]
    monkeypatch.setattr(automatic_grid, "MIN_COST_LIMIT_SECONDS", 1e-9)
    with pytest.raises(ValueError, match=r"grid was omitted.*horizon=") as error:
        problem.simulate(THETA)
    size = int(re.search(r"pass grid=\((\d+)", str(error.value))[1])
    assert problem.replace(grid=size).simulate(THETA).objective[-1] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("method", ["simulate", "value_and_grad", "compute_snapshots"])
def test_given_coarse_grid_warns_once(method):
    theta = 16.5 * (np.arange(50) + 0.5) / 50
    with pytest.warns(mk.AccuracyWarning, match=r"estimated error.*\d%.*grid=") as records:
        getattr(mk.Problem(grid=32), method)([theta, -theta])
    assert len(records) == 1


def test_default_grid_detects_error_that_both_bounds_share():
    """On 48 points, this optimized protocol reads 11 % high, yet the bounds of that grid accept it."""
    theta = [1.435, 2.589, 4.63, 5.796, 7.839, 8.243, 9.76, 11.026, 12.181, 13.992]
    theta += [15.205, 17.108, 19.138, 20.65, 22.724, 23.833, 25.106, 26.743, 28.214, 29.428]
    problem = mk.Problem(initial=mk.fields.stripe(mk.Grid(48), edge=0.08), peclet=300, horizon=2.7)
    expected = problem.replace(grid=192).simulate(theta).mix_variance[-1]
    assert problem.simulate(theta).mix_variance[-1] == pytest.approx(expected, rel=0.01)


def test_memory_error_in_the_confirming_run_propagates(monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr("mixkern.control.bounds.evaluate_level", raise_memory_error)
    problem = mk.Problem(initial=mk.fields.random(mk.Grid(16)), peclet=1e4)
    with pytest.raises(MemoryError):
        problem.simulate([0.0, 1.0, 2.0])
