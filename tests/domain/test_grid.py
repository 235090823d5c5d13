import numpy as np
import pytest

import mixkern as mk
from mixkern.domain.modes import list_half_plane_modes, project_on_parity

BOUNDARIES = ["periodic", "wall", ("wall", "periodic"), ("periodic", "wall")]


def test_wall_axis_has_cell_centered_points_and_doubled_period():
    grid = mk.Grid((4, 5), length=(2, 5), boundary=("wall", "periodic"))
    assert grid.y[:, 0].tolist() == [0.25, 0.75, 1.25, 1.75]
    assert grid.x[0].tolist() == [0, 1, 2, 3, 4]
    assert grid.period == (4, 5)
    assert grid.cutoff == (2, 1)
    assert grid.scale_resolution(2) == mk.Grid((8, 10), length=(2, 5), boundary=["wall", "periodic"])


def test_unknown_boundary_is_rejected():
    with pytest.raises(ValueError, match="boundary must be one of 'periodic', 'wall', not 'walls'"):
        mk.Grid(8, boundary="walls")


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_spectrum_has_true_phases_and_inverts(boundary, dtype, rng):
    grid = mk.Grid((15, 18), length=(2, 3), boundary=boundary)
    modes = list_half_plane_modes(2.5, grid.boundary)
    coefficients = project_on_parity(modes, rng.normal(size=(2, 2 * len(modes))).view(complex), grid.boundary, "even")
    fields = grid.evaluate_modes(modes, coefficients).astype(dtype)
    tolerance = 200 * np.finfo(dtype).eps
    spectrum = grid.compute_spectrum(fields)
    np.testing.assert_allclose(spectrum[:, modes[:, 0] + grid.cutoff[0], modes[:, 1]], coefficients, atol=tolerance)
    np.testing.assert_allclose(grid.synthesize_fields(spectrum), fields, atol=tolerance, strict=True)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("high_mode", [(3, 2), (-70, 55)])
def test_evaluate_modes_matches_direct_sum(boundary, high_mode):
    grid = mk.Grid((9, 12), length=(2, 3), boundary=boundary)
    modes = np.array([(1, 0), high_mode])
    coefficients = np.array([1 + 2j, 0.5 - 1j])
    phases = np.exp(2j * np.pi * np.stack([grid.y, grid.x], axis=-1) @ (modes / grid.period).T)
    np.testing.assert_allclose(grid.evaluate_modes(modes, coefficients), 2 * (phases @ coefficients).real, atol=1e-12)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_resample_is_exact_for_resolved_fields(boundary):
    coarse = mk.Grid((9, 16), boundary=boundary)
    fine = coarse.with_shape((20, 33))
    coarse_fields, fine_fields = (mk.fields.random(grid, radius=4, count=2) + 1 for grid in (coarse, fine))
    np.testing.assert_allclose(fine.resample(coarse_fields), fine_fields, atol=1e-13)
    np.testing.assert_allclose(coarse.resample(fine_fields), coarse_fields, atol=1e-13)


@pytest.mark.parametrize(
    ("shape", "message"), [((12, 8), "transposed"), ((8, 12, 5), "batch axes must come first"), ((9, 13), "endpoint")]
)
def test_wrong_field_shape_names_its_cause(shape, message):
    with pytest.raises(ValueError, match=message):
        mk.Grid((8, 12)).validate_field(np.zeros(shape))
