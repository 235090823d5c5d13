import numpy as np
import pytest

import mixkern as mk
from tests.optimizers.helpers import build_problem, optimize


@pytest.mark.parametrize(("method", "expected"), [("greedy", 4.84e-3), ("steady", 1.08e-2), ("constant-rate", 4.75e-3)])
def test_baseline_has_documented_value_on_benchmark(method, expected):
    assert optimize(mk.Problem(), method).mix_variance == pytest.approx(expected, rel=5e-3)


def test_steady_beats_random_directions_of_many_flows(rng):
    problem = build_problem(4)
    best = optimize(problem, "steady")
    assert np.ptp(best.amplitudes, axis=0).max() == 0
    random_runs = problem.simulate(amplitudes=rng.normal(size=(300, 1, 4)).repeat(4, axis=1))
    assert best.objective < random_runs.objective[:, -1].min()


def test_constant_rate_rejects_more_than_two_flows():
    with pytest.raises(ValueError, match=r"constant-rate.*flow has 3"):
        optimize(build_problem(3), "constant-rate")


def test_greedy_rejects_too_many_sequences():
    with pytest.raises(ValueError, match="lookahead=4 with 16 actions gives 65536"):
        optimize(build_problem(8), "greedy", lookahead=4)
