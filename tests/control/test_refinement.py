import numpy as np
import pytest

import mixkern as mk
from tests.helpers import REFERENCE, STAIRCASE, ignore_accuracy_warnings


def test_finer_grids_match_reference_values():
    refined = mk.convergence(mk.Problem(), STAIRCASE).mix_variance[1:]
    np.testing.assert_allclose(refined, list(REFERENCE["staircase"]["peclet_inf_refined"].values()), rtol=1e-10)


@ignore_accuracy_warnings
def test_step_at_stability_limit_is_refined():
    problem = mk.Problem(grid=12, dt=1 / 22)
    theta = np.linspace(0, 1, 22)
    expected = problem.replace(grid=24, dt=None).simulate(theta).mix_variance[-1]
    assert mk.convergence(problem, theta, factors=[2]).mix_variance[1] == pytest.approx(expected)


@ignore_accuracy_warnings
def test_convergence_accepts_amplitudes_and_reports_objective(rng):
    problem = mk.Problem(grid=16, flow=mk.flows.random(3), horizon=0.3, objective="mix_norm")
    amplitudes = rng.normal(size=(2, 4, 3))
    result = mk.convergence(problem, amplitudes=amplitudes, factors=[3])
    expected = problem.replace(grid=48).simulate(amplitudes=amplitudes)
    np.testing.assert_allclose(result.objective[1], expected.objective[:, -1], rtol=1e-10)
    assert "objective" in str(result)


def test_wrong_argument_count_is_rejected(small_problem):
    with pytest.raises(TypeError, match="convergence"):
        mk.convergence(small_problem.solver, [0.0])
