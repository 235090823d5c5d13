import numpy as np
import pytest
import scipy.io
import xarray

import mixkern as mk

THETA = [0.5, -1.25, 2.0, 0.001]


def load_text(directory, text, encoding="utf-8"):
    (directory / "problem.toml").write_bytes(text.encode(encoding))
    return mk.load_problem(directory / "problem.toml")


@pytest.mark.parametrize(
    "flow_table",
    [
        'streamfunction = "psi.npy"',
        'vorticity = "omega.mat"',
        'velocity = "uv.npz"',
        'velocity = "piv.nc"\nvariable = ["east", "north"]',
        'u = "u.npy"\nv = "v.npy"',
    ],
)
def test_problem_file_reads_its_arrays(tmp_path, flow_table):
    grid = mk.Grid((24, 36), length=(2, 3))
    x, y = 2 * np.pi * grid.x / 3, np.pi * grid.y
    psi = np.array([np.sin(x + y), np.cos(y)])
    omega = psi * np.array([(2 * np.pi / 3) ** 2 + np.pi**2, np.pi**2])[:, None, None]
    initial = mk.fields.random(grid, seed=1)
    flow = mk.Flow.from_streamfunction(psi, grid)
    u, v = flow.velocity(grid)
    for name, array in {"psi": psi, "u": u, "v": v, "c": initial}.items():
        np.save(tmp_path / name, array)
    np.savez(tmp_path / "uv.npz", U=u, V=v)
    scipy.io.savemat(tmp_path / "omega.mat", {"w": np.moveaxis(omega, 0, -1)})
    dimensions = "x", "y", "flow"
    xarray.Dataset({"east": (dimensions, u.T), "north": (dimensions, v.T)}).to_netcdf(tmp_path / "piv.nc")
    keys = 'length = [2, 3]\npeclet = 50\nhorizon = 0.2\nenergy = 2\ndecisions = 5\ninitial = "c.npy"\n'
    problem = load_text(tmp_path, f"{keys}[flow]\n{flow_table}", "utf-8-sig")
    expected = mk.Problem(grid=grid, flow=flow, initial=initial, peclet=50, horizon=0.2, energy=2)
    assert (problem.intervals, problem.is_grid_automatic) == (5, True)
    np.testing.assert_allclose(problem.simulate(THETA).field, expected.simulate(THETA).field, atol=1e-12)


def test_problem_file_gives_every_option_of_problem(tmp_path, rng):
    text = """
        grid = [16, 24]
        length = [0.1, 0.2]
        boundary = ["wall", "periodic"]
        diffusivity = 1e-3
        enstrophy = 4
        time_averaged_constraint = true
        intervals = 3
        horizon = 0.1
        length_scale = 0.05
        decay_rate = 0.2
        mean_gradient = [2, 0]
        spectral_filter = true
        scheme = "rk4"
        flow = { kind = "fourier_basis", radius = 1 }
        initial = { kind = "random", seed = 3 }
        source = { kind = "blob", radius = 0.3, scale = 0.5 }
        objective = { index = 1, time_average = true, target = { kind = "random", seed = 4 } }
    """
    grid = mk.Grid((16, 24), length=(0.1, 0.2), boundary=("wall", "periodic"))
    expected = mk.Problem(
        grid=grid,
        diffusivity=1e-3,
        enstrophy=4,
        time_averaged_constraint=True,
        horizon=0.1,
        length_scale=0.05,
        decay_rate=0.2,
        mean_gradient=(2, 0),
        spectral_filter=True,
        scheme="rk4",
        flow=mk.flows.fourier_basis(1, length=grid.length, boundary=grid.boundary),
        initial=mk.fields.random(grid, seed=3),
        source=0.5 * mk.fields.blob(grid, radius=0.3),
        objective=mk.Objective(index=1, time_average=True, target=mk.fields.random(grid, seed=4)),
    )
    problem = load_text(tmp_path, text)
    amplitudes = rng.normal(size=(problem.intervals, len(problem.flow)))
    run, expected_run = problem.simulate(amplitudes=amplitudes), expected.simulate(amplitudes=amplitudes)
    np.testing.assert_array_equal(run.objective, expected_run.objective)


def test_omitted_keys_have_default_values(tmp_path):
    assert load_text(tmp_path, 'peclet = "inf"').is_benchmark
    assert load_text(tmp_path, 'peclet = "∞"').is_benchmark
    assert not load_text(tmp_path, 'flow = "sine"').is_benchmark
    problem = load_text(tmp_path, 'grid = 24\nboundary = "wall"\nlength = 0.1')
    expected = mk.Problem(grid=mk.Grid(24, length=0.1, boundary="wall"))
    np.testing.assert_array_equal(problem.initial, expected.initial)
    np.testing.assert_array_equal(problem.flow.streamfunction, expected.flow.streamfunction)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pecelt = 100", "did you mean 'peclet'"),
        ("[training]\nepisode = 3", "did you mean 'episodes'"),
        ("[training]\nepisodes = true", "episodes"),
        ("[training]\npeclet = 3", "unknown setting 'peclet'"),
        ('[initial]\nkind = "blob"\nradis = 0.1', "did you mean 'radius'"),
        ('[flow]\nstreamfuntion = "a.npy"', "did you mean 'streamfunction'"),
        ('flow = "sin"', "did you mean 'sine'"),
        ('initial = "missing.png"', "missing.png does not exist"),
        ("[objective]\ntime_averaged = true", "did you mean 'time_average'"),
        ("", "it is empty"),
        ("peclet = -1", "peclet must be positive"),
        ("peclet = 1,5", "line 1"),
        ("horizon = true", "'horizon'.*number"),
        ("grid = true", "must be an integer"),
        ("decisions = 5\nintervals = 6", "keep one"),
        ("peclet = 10\ndiffusivity = 0.1", "diffusivity"),
    ],
)
def test_invalid_problem_file_is_rejected_with_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"problem.toml.*{message}"):
        load_text(tmp_path, text)
