import numpy as np
import pytest
import scipy.io
import xarray

import mixkern as mk

GRID = mk.Grid((12, 16))
FIELD = mk.fields.random(GRID, radius=2)
ENSEMBLE = mk.fields.random(GRID, radius=2, count=3)


def create_data_array(field=FIELD):
    return xarray.DataArray(field, {"y": GRID.y[:, 0], "x": GRID.x[0]}, ("y", "x"), name="c")


def write_text(path, field, delimiter, decimal_mark=".", line_end="\n"):
    rows = [delimiter.join(map(repr, row)).replace(".", decimal_mark) for row in field.tolist()]
    path.write_text(line_end.join(rows) + line_end)


WRITERS = {
    "plain.npy": lambda path: np.save(path, FIELD),
    "trailing-axis.npy": lambda path: np.save(path, FIELD[..., None]),
    "leading-axes.npy": lambda path: np.save(path, FIELD[None, None]),
    "exact-key.npz": lambda path: np.savez(path, INITIAL=2 * FIELD, initial=FIELD),
    "with-coordinates.npz": lambda path: np.savez(path, X=GRID.x, Y=GRID.y, c=FIELD),
    "with-vectors.mat": lambda path: scipy.io.savemat(path, {"c": FIELD, "x": GRID.x[0], "peclet": 100}),
    "plain.nc": lambda path: create_data_array().to_netcdf(path),
    "transposed.nc": lambda path: create_data_array().T.to_netcdf(path),
    "descending.nc": lambda path: create_data_array()[::-1].to_netcdf(path),
    "one-time.nc": lambda path: create_data_array().expand_dims("time").to_netcdf(path),
    "header.txt": lambda path: np.savetxt(path, FIELD, header="concentration"),
    "title.txt": lambda path: np.savetxt(path, FIELD, header="Trial 3, concentration", comments=""),
    "commas.csv": lambda path: write_text(path, FIELD, ", ", line_end=",\r\n"),
    "semicolons.csv": lambda path: write_text(path, FIELD, ";", ","),
    "tabs.tsv": lambda path: write_text(path, FIELD, "\t", ","),
    "spaces.dat": lambda path: write_text(path, FIELD, " ", ","),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("grid", [GRID, None])
def test_load_field_reads_each_array_format(tmp_path, name, grid):
    WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(mk.load_field(tmp_path / name, grid), FIELD, strict=True)


@pytest.mark.parametrize("stack_axis", [0, -1])
def test_load_field_reads_matlab_stack_along_either_axis(tmp_path, stack_axis):
    scipy.io.savemat(tmp_path / "stack.mat", {"c": np.moveaxis(ENSEMBLE, 0, stack_axis)})
    np.testing.assert_array_equal(mk.load_field(tmp_path / "stack.mat"), ENSEMBLE)


def test_load_field_selects_named_variable(tmp_path):
    np.savez(tmp_path / "fields.npz", salt=FIELD, heat=2 * FIELD)
    np.testing.assert_array_equal(mk.load_field(tmp_path / "fields.npz", variable="heat"), 2 * FIELD)


def save_with_header(path):
    np.savetxt(path, np.vstack([np.arange(16), FIELD]), delimiter=",")


def save_point_list(path):
    np.savetxt(path, np.stack([GRID.x, GRID.y, FIELD, FIELD], axis=-1).reshape(-1, 4))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda path: np.save(path, np.array([[print]], object)), "a.npy"),
        ("a.npz", lambda path: np.savez(path, np.array([[print]], object)), "a.npz"),
        ("a.npy", lambda path: np.save(path, np.moveaxis(ENSEMBLE, 0, -1)), "last axis"),
        ("a.npy", lambda path: np.save(path, FIELD.T), "transpose"),
        ("a.npy", lambda path: np.save(path, np.array([ENSEMBLE] * 2)), r"got \(2, 3, 12, 16\)"),
        ("a.npz", lambda path: np.savez(path, salt=FIELD, heat=FIELD), "holds salt, heat"),
        ("a.mat", lambda path: path.write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM"), "-v7"),
        ("a.mat", lambda path: path.write_text("1 2 3"), "a.mat"),
        ("a.nc", lambda path: create_data_array().where(FIELD > 0).to_netcdf(path), "nan"),
        ("a.nc", lambda path: create_data_array().expand_dims(time=2).to_netcdf(path), "2 times"),
        ("a.nc", lambda path: create_data_array().assign_coords(x=GRID.x[0] ** 2).to_netcdf(path), "equally spaced"),
        ("a.csv", save_with_header, "first row counts from 0"),
        ("a.txt", save_point_list, "list points"),
        ("a.csv", lambda path: path.write_text("1,2\n3,b\n"), "only numbers"),
    ],
)
def test_load_field_rejects_ambiguous_array(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        mk.load_field(tmp_path / name, GRID)


def test_load_field_warns_of_variance_lost_in_resampling(tmp_path):
    fine_grid = mk.Grid(64)
    np.save(tmp_path / "field.npy", mk.fields.sine(fine_grid) + mk.fields.sine(fine_grid, (0, 20)))
    with pytest.warns(mk.AccuracyWarning, match="removes 50.0%"):
        field = mk.load_field(tmp_path / "field.npy", GRID)
    np.testing.assert_allclose(field, mk.fields.sine(GRID), atol=1e-13)
