import numpy as np
import pytest

import mixkern as mk


def test_blob_and_stripe_have_requested_positions():
    grid = mk.Grid((40, 80), length=(1, 2))
    assert np.unravel_index(mk.fields.blob(grid, x=0.25, y=0.75).argmax(), grid.shape) == (30, 20)
    stripe = mk.fields.stripe(grid, width=0.3)
    np.testing.assert_allclose([stripe.mean(), stripe[20, 0], stripe[0, 0]], [0.3, 1, 0], atol=1e-4)


def test_blob_wraps_along_periodic_axis_but_not_through_walls():
    blob = mk.fields.blob(mk.Grid(40, boundary=("wall", "periodic")), x=0, y=0)
    assert blob[0, -1] == pytest.approx(blob[0, 1])
    assert blob[-1].max() < 1e-20


@pytest.mark.parametrize("boundary", ["periodic", "wall"])
def test_random_field_is_independent_of_grid_and_ensemble_size(boundary):
    coarse, fine = (mk.fields.random(mk.Grid(n, boundary=boundary), radius=3, seed=4, count=2) for n in (16, 48))
    first_index = 1 if boundary == "wall" else 0
    np.testing.assert_allclose(fine[:, first_index::3, first_index::3], coarse, atol=1e-13)
    np.testing.assert_allclose(mk.variance(fine), 0.5)
    np.testing.assert_array_equal(mk.fields.random(mk.Grid(48, boundary=boundary), radius=3, seed=4), fine[0])


@pytest.mark.parametrize("mode", [(30, 0), (0, -16)])
def test_sine_at_or_above_nyquist_limit_is_rejected(mode):
    with pytest.raises(ValueError, match=rf"mode \({mode[0]}, {mode[1]}\) is not below the Nyquist limit"):
        mk.fields.sine(mk.Grid(32), mode)
