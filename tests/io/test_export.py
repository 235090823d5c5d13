import netCDF4
import numpy as np
import pytest
import xarray

import mixkern as mk

THETA = [0.5, -1.25, 2.0, 0.001]
GRID = mk.Grid((24, 32), length=(2, 3))
PROBLEM = mk.Problem(grid=GRID, peclet=50, horizon=0.2)


def test_export_has_named_axes(tmp_path):
    run = PROBLEM.simulate(THETA)
    for name in ("run.nc", "run.npz"):
        mk.export(PROBLEM, THETA, tmp_path / name)
    with xarray.open_dataset(tmp_path / "run.nc") as dataset, np.load(tmp_path / "run.npz") as arrays:
        assert dataset.field.sel(time=0, y=0.5, x=1.5).item() == pytest.approx(1)
        np.testing.assert_allclose(dataset.field.sel(time=0.2), run.field, atol=1e-13)
        np.testing.assert_array_equal(dataset.mix_variance, run.mix_variance)
        np.testing.assert_array_equal(dataset.theta, THETA)
        np.testing.assert_array_equal(arrays["field"], dataset.field)


def test_export_of_walled_problem_has_amplitudes_and_cell_centers(tmp_path, rng):
    grid = mk.Grid(16, length=0.1, boundary="wall")
    problem = mk.Problem(grid=grid, diffusivity=1e-3, enstrophy=5, horizon=0.1, objective="mix_norm")
    amplitudes = rng.normal(size=(3, len(problem.flow)))
    run = problem.simulate(amplitudes=amplitudes)
    mk.export(problem, amplitudes, tmp_path / "run.nc")
    dataset = xarray.load_dataset(tmp_path / "run.nc")
    np.testing.assert_allclose(dataset.x, (np.arange(16) + 0.5) * 0.1 / 16)
    np.testing.assert_allclose(dataset.amplitudes, run.amplitudes, rtol=1e-14)
    np.testing.assert_allclose(dataset.objective, mk.mix_norm(dataset.field, grid), rtol=1e-10)


@pytest.mark.parametrize("name", ["frames.npz", "frames.nc"])
@pytest.mark.parametrize("member_count", [None, 2])
def test_exported_frames_load_as_final_field(tmp_path, name, member_count):
    problem = PROBLEM.replace(initial=mk.fields.random(GRID, count=member_count))
    mk.export(problem, THETA, tmp_path / name)
    expected = problem.simulate(THETA).field
    np.testing.assert_allclose(mk.load_field(tmp_path / name, GRID), expected, atol=1e-12, strict=True)


def test_exported_netcdf_opens_for_appending(tmp_path):
    mk.export(PROBLEM, THETA, tmp_path / "frames.nc")
    with netCDF4.Dataset(tmp_path / "frames.nc", "a") as dataset:
        assert "field" in dataset.variables


def test_export_replaces_file_only_with_overwrite(tmp_path):
    path = tmp_path / "run.npz"
    path.write_text("user data")
    with pytest.raises(ValueError, match="exists"):
        mk.export(PROBLEM, THETA, path)
    assert path.read_text() == "user data"
    mk.export(PROBLEM, THETA, path, overwrite=True)
    assert np.load(path)["theta"].tolist() == THETA
