import numpy as np
import pytest

import mixkern as mk
from mixkern.control.actions import build_action_set
from tests.optimizers.helpers import build_problem, is_reachable, optimize

SHORT_RUN = {"horizon": 1e-3, "intervals": 1}
GRID = mk.Grid(32)
WALLED_GRID = mk.Grid(24, length=(1.0, 1.5), boundary=("wall", "periodic"))

PROBLEMS = {
    "angle": lambda: build_problem(2, **SHORT_RUN),
    "enstrophy": lambda: build_problem(3, enstrophy=50.0, objective="mix_norm", **SHORT_RUN),
    "ensemble": lambda: build_problem(3, initial=mk.fields.random(GRID, count=3), objective="mix_norm", **SHORT_RUN),
    "target": lambda: build_problem(3, objective=mk.Objective(target=mk.fields.random(GRID, seed=2)), **SHORT_RUN),
    "mean gradient": lambda: build_problem(3, mean_gradient=(3.0, -1.0), **SHORT_RUN),
    "variance": lambda: build_problem(3, objective="variance", **SHORT_RUN),
    "second derivative": lambda: build_problem(3, initial=mk.fields.sine(GRID), **SHORT_RUN),
    "walls": lambda: mk.Problem(
        grid=WALLED_GRID,
        flow=mk.flows.fourier_basis(1.2, length=WALLED_GRID.length, boundary=WALLED_GRID.boundary),
        initial=mk.fields.blob(WALLED_GRID, x=0.3, y=0.4, radius=0.2),
        peclet=100,
        **SHORT_RUN,
    ),
}


def compute_mean_ratios(problem, amplitudes):
    return problem.simulate(amplitudes=amplitudes).ratio.reshape(len(amplitudes), -1).mean(axis=1)


@pytest.mark.parametrize("name", PROBLEMS)
def test_local_in_time_is_optimal_over_short_interval(rng, name):
    problem = PROBLEMS[name]()
    best = optimize(problem, "local-in-time")
    ratios = compute_mean_ratios(problem, rng.normal(size=(200, 1, len(problem.flow))))
    assert compute_mean_ratios(problem, best.amplitudes[None])[0] < ratios.min() + 1e-3 * np.ptp(ratios)


def test_local_in_time_shears_sine_with_highest_wavenumber():
    """On sin 2πy, d²/dt² of the squared H⁻¹ norm is proportional to −k² / (1 + k²) for the shear v = sin 2πkx."""
    flow = mk.Flow.from_modes([{(0, 1): 1.0}, {(0, 2): 1.0}, {(1, 0): 1.0}])
    best = optimize(mk.Problem(grid=32, flow=flow, objective="mix_norm", **SHORT_RUN), "local-in-time")
    np.testing.assert_allclose(np.abs(best.amplitudes[0]) / np.abs(best.amplitudes).max(), [0, 1, 0], atol=1e-5)


def test_discrete_local_in_time_takes_best_action():
    problem = build_problem(4, **SHORT_RUN)
    action_set = build_action_set(problem)
    amplitudes = action_set.parameterization.compute_amplitudes(action_set.convert_to_parameters(np.arange(8)[:, None]))
    expected = amplitudes[compute_mean_ratios(problem, amplitudes).argmin()]
    np.testing.assert_allclose(optimize(problem, "local-in-time", discrete=True).amplitudes, expected, atol=1e-12)


def test_discrete_local_in_time_matches_greedy_over_short_intervals():
    problem = build_problem(2, intervals=6, horizon=6e-3)
    best = optimize(problem, "local-in-time", discrete=True)
    assert is_reachable(best.theta)
    np.testing.assert_allclose(best.theta, optimize(problem, "greedy").theta, atol=1e-12)
