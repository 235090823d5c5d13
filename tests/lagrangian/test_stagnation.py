import numpy as np
import pytest

import mixkern as mk
from mixkern.lagrangian import stagnation_points

CELLS = mk.flows.shifted_cells()


@pytest.mark.parametrize(("length", "amplitude"), [((1, 1), 1), ((1e-6, 3e-4), 1e-9), ((5e3, 1e3), 1e4)])
@pytest.mark.parametrize(("boundary", "index_count"), [("periodic", 4), ("wall", 5)])
def test_cellular_flow_has_alternating_saddles_and_elliptic_points(length, amplitude, boundary, index_count):
    x, y, kind = stagnation_points(mk.flows.cellular(length=length, boundary=boundary), [amplitude])
    indices = np.array([(row, column) for row, column in np.ndindex(index_count, index_count) if row % 2 == column % 2])
    np.testing.assert_allclose(4 * np.transpose([y, x]) / length, indices, atol=1e-9)
    assert kind.tolist() == ["elliptic" if row % 2 else "saddle" for row, _ in indices]


def test_stagnation_points_of_shear_are_degenerate():
    x, y, kind = stagnation_points(CELLS, [1, 1])
    assert set(kind) == {"degenerate"}
    assert len(x) > 30
    np.testing.assert_allclose(np.sin(2 * np.pi * (x - y)), 0, atol=1e-9)


def test_stagnation_points_of_dominant_uniform_flow_are_empty():
    assert stagnation_points(mk.Flow.from_modes({(1, 0): 0.01}, mean=(1, 0)), [1]).x.size == 0


def test_fine_cellular_flow_has_eight_points_in_each_period():
    assert len(stagnation_points(mk.flows.cellular(50), [1]).x) == 8 * 50**2


@pytest.mark.parametrize("radius", [2, 5, 20])
def test_random_flow_has_equally_many_saddles_and_elliptic_points(radius):
    """The indices of a vector field on a torus sum to zero (Poincaré–Hopf)."""
    flow = mk.flows.random(2, radius=radius, seed=radius)
    x, y, kind = stagnation_points(flow, [1, 0.5])
    assert np.count_nonzero(kind == "saddle") == np.count_nonzero(kind == "elliptic") == len(kind) / 2 > radius
    np.testing.assert_allclose([1, 0.5] @ np.array(flow.evaluate_velocity(x, y)), 0, atol=1e-8)


def test_bandwidth_over_limit_is_rejected():
    with pytest.raises(ValueError, match="up to 300, over the limit of 256"):
        stagnation_points(mk.flows.cellular(300), [1])
