import numpy as np
import pytest

import mixkern as mk
from tests import reference_solver

BOUNDARIES = ["periodic", "wall", ("wall", "periodic"), ("periodic", "wall")]


@pytest.mark.parametrize("shape", [(16, 16), (15, 17), (16, 21), (21, 16)])
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("index", [0, 0.5, 1.5])
def test_mix_variance_of_white_noise_matches_full_sum_over_even_extension(shape, boundary, index, rng):
    grid = mk.Grid(shape, length=(2, 3), boundary=boundary)
    noise = rng.normal(size=(2, *shape)) + 5
    padding = [(0, extra) for extra in np.subtract(grid.period_shape, shape)]
    expected = [reference_solver.mix_variance(np.pad(c, padding, "symmetric"), grid.period, index) for c in noise]
    np.testing.assert_allclose(mk.mix_variance(noise, grid, index, length_scale=1), expected)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_measures_of_one_mode_match_closed_forms(boundary):
    grid = mk.Grid((24, 30), length=2, boundary=boundary)
    wavenumber = 5 * np.pi
    c = 7 + np.cos(3 * np.pi * grid.y) * np.cos(4 * np.pi * grid.x)
    assert mk.variance(c) == pytest.approx(0.25)
    assert mk.mix_variance(c, grid) == pytest.approx(0.25 / np.hypot(1, 2 * wavenumber))
    assert mk.mix_variance(c, grid, length_scale=0.1) == pytest.approx(0.25 / np.hypot(1, 0.1 * wavenumber))
    assert mk.mix_norm(c, grid) == pytest.approx(0.5 / wavenumber)
    wavenumbers, variances = mk.shell_spectrum(c, grid)
    np.testing.assert_allclose(variances, 0.25 * np.isclose(wavenumbers, wavenumber), atol=1e-15)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_measures_are_independent_of_length_unit(boundary, rng):
    c = rng.normal(size=(16, 24))
    in_meters = mk.Grid(c.shape, length=(0.1, 0.15), boundary=boundary)
    in_millimeters = mk.Grid(c.shape, length=(100, 150), boundary=boundary)
    assert mk.mix_variance(c, in_millimeters) == pytest.approx(mk.mix_variance(c, in_meters), rel=1e-13)
    assert mk.mix_norm(c, in_millimeters) == pytest.approx(1000 * mk.mix_norm(c, in_meters), rel=1e-13)
    np.testing.assert_allclose(mk.shell_spectrum(c, in_millimeters)[1], mk.shell_spectrum(c, in_meters)[1])


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_shell_spectrum_sums_to_variance(boundary, rng):
    noise = rng.normal(size=(3, 16, 21))
    _, variances = mk.shell_spectrum(noise, mk.Grid((16, 21), boundary=boundary))
    np.testing.assert_allclose(variances.sum(axis=-1), noise.var(axis=(1, 2)))


def test_measures_drop_single_channel_axis_and_reject_color_axis(rng):
    image = rng.random((16, 16, 3))
    assert mk.mix_variance(image[..., :1]) == mk.mix_variance(image[..., 0])
    with pytest.raises(ValueError, match=r"batch axes first.*\(16, 16, 3\)"):
        mk.mix_variance(image)
