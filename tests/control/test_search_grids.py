import numpy as np
import pytest
import scipy.optimize

import mixkern as mk
from mixkern.control.search_grids import coarsen_problem, select_search_problem
from tests.helpers import STAIRCASE, ignore_accuracy_warnings


@ignore_accuracy_warnings
@pytest.mark.parametrize(("peclet", "expected_size", "tolerance"), [(np.inf, 125, 0.3), (100, 42, 0.01)])
def test_benchmark_is_searched_on_unfiltered_grids(peclet, expected_size, tolerance):
    problem = mk.Problem(peclet=peclet)
    search_problem = select_search_problem(problem)
    coarse_problem = coarsen_problem(search_problem)
    assert (search_problem.grid, search_problem.dtype) == (problem.grid, np.float32)
    assert not search_problem.is_grid_automatic
    assert not coarse_problem.spectral_filter
    assert coarse_problem.grid.shape == (expected_size, expected_size)
    expected = problem.simulate(STAIRCASE).objective[-1]
    assert coarse_problem.simulate(STAIRCASE).objective[-1] == pytest.approx(expected, rel=tolerance)


def test_coarse_grid_retains_flow():
    flow = mk.Flow.from_modes([{(0, 1): 0.1}, {(15, 0): 0.01}])
    assert coarsen_problem(mk.Problem(grid=192, flow=flow, peclet=5, horizon=0.05)).grid.shape == (48, 48)


def test_small_grid_is_not_coarsened(small_problem):
    assert coarsen_problem(small_problem) is small_problem


def test_resolved_problem_is_searched_as_given():
    search_problem = select_search_problem(mk.Problem(grid=48, peclet=100, horizon=0.4))
    assert (search_problem.grid.shape, search_problem.spectral_filter) == ((48, 48), False)


def test_optimum_of_search_grid_beats_optimum_of_underresolved_grid():
    def minimize_objective(problem):
        def compute_log_objective(theta):
            value, gradient = problem.compute_gradient(theta)
            return np.log(value), gradient / value

        start = np.linspace(0, 20, 20)
        return scipy.optimize.minimize(compute_log_objective, start, jac=True, options={"maxiter": 25}).x

    problem = mk.Problem(grid=32, peclet=1e4, horizon=2, intervals=20, dtype="float32")
    search_problem = select_search_problem(problem)
    assert (search_problem.grid.shape, search_problem.spectral_filter) == ((64, 64), True)
    optima = [minimize_objective(each) for each in (search_problem, problem)]
    searched, exploited = problem.replace(grid=256).simulate(optima).objective[:, -1]
    assert searched < 0.7 * exploited


@ignore_accuracy_warnings
def test_optimized_value_is_converged():
    """A mirrored 10 cm cell in SI units. An unfiltered search on the 96 grid exploits its truncation error."""
    grid = mk.Grid(96, length=0.2)
    x, y = np.pi * grid.x / 0.1, np.pi * grid.y / 0.1
    flow = mk.Flow.from_streamfunction([np.sin(x) * np.sin(2 * y), np.sin(2 * x) * np.sin(y)], grid)
    initial = 0.5 + 0.5 * np.tanh(np.cos(x) / 0.15)
    problem = mk.Problem(grid=grid, flow=flow, initial=initial, peclet=1e6, horizon=60, energy=5e-5, intervals=20)
    best = mk.optimize(problem, evaluations=600, seed=1, progress=False)
    assert best.mix_variance == pytest.approx(mk.convergence(problem, best.theta).mix_variance[-1], rel=0.1)


def test_optima_are_independent_of_length_unit():
    def optimize_cell(meter):
        flow = mk.flows.fourier_basis(1.2, length=0.1 * meter, boundary="wall")
        keywords = {"diffusivity": 1e-5 * meter**2, "energy": 5e-5 * meter**2, "horizon": 20, "intervals": 5}
        return mk.optimize(mk.Problem(grid=16, flow=flow, **keywords), evaluations=300, seed=1, progress=False)

    assert optimize_cell(1000).mix_variance == pytest.approx(optimize_cell(1).mix_variance, rel=0.01)
