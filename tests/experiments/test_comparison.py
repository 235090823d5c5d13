import numpy as np
import pytest

import mixkern as mk
from mixkern.experiments.comparison import FIXED_PROTOCOL_LABEL, compare_policies
from tests.helpers import MINIMAL_SETTINGS, ignore_accuracy_warnings


@pytest.fixture(scope="module")
def mixer(small_problem):
    return mk.train(small_problem, preset="feedback", progress=False, evaluation_fields=4, **MINIMAL_SETTINGS)


def test_compare_policies_uses_unseen_fields(small_problem, mixer):
    comparison = compare_policies(mixer, count=6, noise=1, evaluations=100, progress=False)
    ratios = comparison.ratios
    test_fields = mk.fields.random(small_problem.grid, seed=np.random.default_rng([0, 4]), count=6)
    test_problem = small_problem.replace(initial=test_fields)
    np.testing.assert_allclose(ratios["Mixer"], mixer.rollout(test_problem).ratio, rtol=1e-4)
    greedy = mk.optimize(small_problem.replace(initial=test_fields[3]), method="greedy", progress=False)
    assert ratios["Greedy"][3] == pytest.approx(greedy.ratio, rel=1e-4)
    assert comparison.results[FIXED_PROTOCOL_LABEL].protocol.batch_shape == ()
    assert not np.allclose(ratios["Mixer"], ratios["Mixer, 100 % sensor noise"])
    assert f"{np.median(ratios['Greedy']):.3g}" in str(comparison).splitlines()[4]


@ignore_accuracy_warnings
def test_compare_policies_reports_converged_values(small_problem, mixer):
    problem = small_problem.replace(grid=12, peclet=1000)
    result = compare_policies(mixer, problem, count=2, evaluations=20, progress=False).results["Mixer"]
    coarse, fine = (result.problem.replace(grid=size).simulate_per_member(result.protocol).ratio for size in (12, 192))
    assert not np.allclose(coarse, fine, rtol=0.1)
    np.testing.assert_allclose(result.run.ratio, fine, rtol=0.1)


def test_symmetric_mixer_mirrors_protocol_of_mirrored_field(small_problem, mixer):
    field = mk.fields.random(small_problem.grid, seed=5)
    run = mixer.rollout(small_problem.replace(initial=[field, -np.roll(field[::-1], 1, axis=0)]))
    assert run.theta.any()
    np.testing.assert_array_equal(run.theta[0], -run.theta[1])
    assert run.ratio[0] == pytest.approx(run.ratio[1], rel=1e-9)
