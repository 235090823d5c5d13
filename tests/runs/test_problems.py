import inspect

import numpy as np
import pytest

import mixkern as mk
from mixkern.runs.directory import RunDirectory
from mixkern.runs.problems import build_run_records, find_problem_differences

GRID = mk.Grid((24, 32), length=(0.1, 0.2), boundary=("wall", "periodic"))
GENERAL_OPTIONS = {
    "grid": GRID,
    "flow": mk.flows.fourier_basis(1.5, length=GRID.length, boundary=GRID.boundary),
    "initial": mk.fields.random(GRID, seed=1),
    "diffusivity": 4.9e-3,
    "horizon": 0.3,
    "intervals": 4,
    "enstrophy": 7.0,
    "time_averaged_constraint": True,
    "objective": mk.Objective(
        1.5, homogeneous=True, target=mk.fields.random(GRID), time_average=True, square_root=True
    ),
    "length_scale": 0.05,
    "source": mk.fields.random(GRID, seed=2),
    "decay_rate": 0.2,
    "mean_gradient": (0.5, 0.0),
    "spectral_filter": True,
    "scheme": "rk4",
    "dt": 0.01,
    "dtype": "float32",
}


def store_problem(problem, directory):
    run = RunDirectory(directory)
    with run.lock():
        return run.start_run(build_run_records({"command": "simulate"}, problem))


def test_general_options_cover_every_problem_parameter():
    assert {*GENERAL_OPTIONS, "peclet", "energy"} == set(inspect.signature(mk.Problem).parameters)


@pytest.mark.filterwarnings("ignore::mixkern.AccuracyWarning")
@pytest.mark.parametrize("options", [GENERAL_OPTIONS, {"peclet": 49, "energy": 0.3, "horizon": 0.1}, {}])
def test_stored_problem_simulates_identically(options, tmp_path, rng):
    problem = mk.Problem(**options)
    run = store_problem(problem, tmp_path)
    loaded = mk.load_problem(tmp_path)
    assert (loaded.grid, loaded.is_grid_automatic) == (problem.grid, "grid" not in options)
    assert find_problem_differences(run, problem) == []
    amplitudes = rng.normal(size=(4, len(problem.flow)))
    actual = loaded.simulate(amplitudes=amplitudes)
    expected = problem.simulate(amplitudes=amplitudes)
    for name in ("field", "objective", "mix_variance", "amplitudes"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"source": None}, "source differs"),
        ({"decay_rate": 0.1}, "decay_rate was 0.2, not 0.1"),
        ({"objective": "variance"}, "target differs"),
        ({"diffusivity": 0.5}, "not 2.0"),
    ],
)
def test_changed_problem_is_named(changes, expected, tmp_path):
    run = store_problem(mk.Problem(**GENERAL_OPTIONS), tmp_path)
    assert expected in "; ".join(find_problem_differences(run, mk.Problem(**GENERAL_OPTIONS | changes)))
