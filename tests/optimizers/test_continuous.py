import numpy as np
import pytest

import mixkern as mk
from mixkern.optimizers.local import RateLimitedFamily, SteadyFamily
from tests.optimizers.helpers import build_problem, optimize


@pytest.mark.parametrize("algorithm", ["l-bfgs", "cg"])
def test_gradient_ends_at_stationary_point_below_search(small_problem, algorithm):
    best = optimize(small_problem, "gradient", algorithm=algorithm, evaluations=4000)
    value, gradient = small_problem.value_and_grad(best.theta)
    assert value == pytest.approx(best.mix_variance, rel=1e-6)
    assert np.abs(gradient).max() < 0.01 * value
    assert value < optimize(small_problem, "search").mix_variance


@pytest.mark.parametrize("algorithm", ["l-bfgs", "cg"])
def test_gradient_respects_max_rate(small_problem, algorithm):
    best = optimize(small_problem, "gradient", algorithm=algorithm, max_rate=2)
    assert np.abs(np.diff(best.theta)).max() <= 2 * 0.04 + 1e-12
    assert best.mix_variance < optimize(small_problem, "steady").mix_variance


def test_gradient_rejects_max_rate_without_angle():
    with pytest.raises(ValueError, match=r"max_rate=3.*got 4 basis flows"):
        optimize(build_problem(4), "gradient", max_rate=3)


def test_gradient_uses_freedom_of_time_averaged_constraint():
    averaged = build_problem(2, time_averaged_constraint=True)
    best = optimize(averaged, "gradient", evaluations=2000)
    energies = np.einsum("ti,ij,tj->t", best.amplitudes, averaged.flow.energy_gram_matrix, best.amplitudes)
    assert energies.mean() == pytest.approx(1.25)
    assert np.ptp(energies) > 0.05
    assert best.objective < optimize(build_problem(2), "gradient", evaluations=2000).objective


def test_gradient_beats_local_in_time_with_small_budget():
    problem = build_problem(8, enstrophy=50.0, objective="mix_norm")
    assert optimize(problem, "gradient", evaluations=60).objective < 0.95 * optimize(problem, "local-in-time").objective


def test_gradient_reaches_reachable_target(rng):
    problem = build_problem(3, objective="variance", intervals=2, horizon=0.05)
    target = problem.simulate(amplitudes=rng.normal(size=(2, 3))).field
    best = optimize(problem.replace(objective=mk.Objective(index=0, target=target)), "gradient", evaluations=2000)
    assert best.ratio < 1e-6


def test_gradient_beats_random_starts_through_coarse_grid():
    """The best of 300 converged random starts is 2.8e-7."""
    best = optimize(mk.Problem(peclet=100), "gradient", evaluations=700)
    assert best.mix_variance < 2.5e-7


def test_gradient_optimum_is_independent_of_length_unit():
    def optimize_in_unit(length):
        problem = mk.Problem(
            grid=mk.Grid(32, length=length),
            energy=1.25 * length**2,
            diffusivity=0.01 * length**2,
            intervals=10,
            horizon=0.4,
        )
        return optimize(problem, "gradient", evaluations=4000).mix_variance

    assert optimize_in_unit(0.1) == pytest.approx(optimize_in_unit(100.0), rel=1e-3)


@pytest.mark.parametrize(("family", "shape"), [(RateLimitedFamily(0.3), (2, 5)), (SteadyFamily(5), (2, 1, 3))])
def test_family_chain_rule_matches_central_difference(rng, family, shape):
    variables, direction = rng.normal(size=(2, *shape))
    cotangent = rng.normal(size=family.to_parameters(variables).shape)
    difference = family.to_parameters(variables + 1e-6 * direction) - family.to_parameters(variables - 1e-6 * direction)
    derivative = np.vdot(family.apply_chain_rule(variables, cotangent), direction)
    assert derivative == pytest.approx(np.vdot(cotangent, difference) / 2e-6, rel=1e-6)
