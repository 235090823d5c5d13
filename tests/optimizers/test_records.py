import pytest

import mixkern as mk
from tests.optimizers.helpers import is_reachable


@pytest.mark.parametrize(
    ("name", "value", "refined_value"),
    [
        ("gradient-pe-inf", 0.002480, 0.002351),
        ("search-pe-inf", 0.002785, 0.002684),
        ("gradient-pe-100", 5.849e-08, 5.849e-08),
        ("search-pe-100", 5.549e-07, 5.549e-07),
    ],
)
def test_best_known_protocol_has_documented_value(name, value, refined_value):
    theta = mk.load_protocol(name)
    problem = mk.Problem(peclet=float(name.rpartition("-")[2]))
    values = mk.convergence(problem, theta, factors=[2]).mix_variance
    assert values == pytest.approx([value, refined_value], rel=1e-3)
    assert is_reachable(theta) == name.startswith("search")
