import numpy as np
import pytest

import mixkern as mk
from mixkern.solver import threads
from tests.helpers import KERNELS, ignore_accuracy_warnings


@pytest.fixture
def team_sizes(monkeypatch):
    """Let small fields use teams of up to three threads, and record the size of each."""
    sizes = []
    run_team = threads.run_team

    def record_team(task, size):
        sizes.append(size)
        run_team(task, size)

    monkeypatch.setattr(threads, "run_team", record_team)
    monkeypatch.setattr(threads, "resolve_worker_count", lambda workers: workers or 3)
    monkeypatch.setattr(threads, "MIN_TRAVERSAL_NS_PER_THREAD", 1)
    monkeypatch.setattr(threads, "MIN_CALL_NS_PER_THREAD", 1)
    return sizes


@ignore_accuracy_warnings
@pytest.mark.parametrize(
    ("kernel", "options", "amplitudes"),
    [
        *((kernel, {"scheme": scheme}, [1, 0.5]) for kernel in KERNELS for scheme in ("rk4", "chebyshev")),
        ("sectors", {"scheme": "chebyshev", "peclet": 1000, "mean_gradient": (1, 0)}, [1, 0.5]),
        ("stencil", {"peclet": 1000, "dt": 1e-3}, lambda t: [1, 50 * t]),
    ],
)
def test_team_result_is_bitwise_equal_to_one_thread(kernel, options, amplitudes, team_sizes, monkeypatch, rng):
    monkeypatch.setattr(threads, "MIN_CPU_FRACTION", 0)
    grid = mk.Grid((40, 200))
    solver = mk.Solver(grid, mk.flows.shifted_cells(), kernel=kernel, **options)
    for c0 in (rng.normal(size=grid.shape), mk.fields.sine(grid, (1, 25))):  # the second has empty lines
        expected = solver.advance(c0, amplitudes, 0.015)
        np.testing.assert_array_equal(solver.advance(c0, amplitudes, 0.015, workers=3), expected)
    assert set(team_sizes) == {3}


@pytest.mark.parametrize("retry_delay_factor", [np.inf, 0])
def test_team_shrinks_on_busy_cores_until_retry(retry_delay_factor, team_sizes, monkeypatch):
    monkeypatch.setattr(threads, "MIN_CPU_FRACTION", 2)
    monkeypatch.setattr(threads, "FIRST_TEAM_CALL_NS", 1)
    monkeypatch.setattr(threads, "RETRY_DELAY_FACTOR", retry_delay_factor)
    grid = mk.Grid(64)
    solver = mk.Solver(grid, mk.flows.shifted_cells(), scheme="rk4")
    c0 = mk.fields.sine(grid)
    np.testing.assert_array_equal(solver.advance(c0, [1, 0], 0.1, workers=2), solver.advance(c0, [1, 0], 0.1))
    assert team_sizes == [2] * (1 if retry_delay_factor else 8)  # the run has 8 steps
