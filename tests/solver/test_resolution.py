import ast
import re

import numpy as np
import pytest

import mixkern as mk
from tests.helpers import ignore_accuracy_warnings

FLOW = mk.flows.shifted_cells()


def run_protocol(size, duration, length=1.0, **options):
    """Return the final Φ of the benchmark's flow at an angle that rotates in twelve increments per unit of time."""
    grid = mk.Grid(size, length=length)
    theta = 1.3 * np.arange(round(12 * duration))
    amplitudes = 2.2 * length * np.stack([np.cos(theta), np.sin(theta)], axis=1)
    solver = mk.Solver(grid, mk.flows.shifted_cells(length=length), **options)
    (final,) = solver.evolve(mk.fields.sine(grid), amplitudes, np.linspace(0, duration, len(theta) + 1), save=[-1])
    return mk.mix_variance(final, grid)


@pytest.mark.parametrize(("size", "duration", "peclet"), [(48, 1, np.inf), (96, 1.25, np.inf), (32, 1.5, 1e4)])
def test_warning_estimates_error_and_adequate_grid(size, duration, peclet):
    with pytest.warns(mk.AccuracyWarning) as warnings:
        value = run_protocol(size, duration, peclet=peclet)
    (warning,) = warnings
    percentage, shape = re.search(r"is (\d+)%; use grid=(\(.*\))", str(warning.message)).groups()
    expected = run_protocol(ast.literal_eval(shape), duration, peclet=peclet)  # a warning here is an error
    assert 1 / 3 < int(percentage) / 100 / (value / expected - 1) < 3
    assert expected == pytest.approx(run_protocol(640, duration, peclet=peclet, dtype="float32", scheme="rk4"), rel=0.1)


def test_filtered_run_warns_by_its_error():
    expected = run_protocol(640, 1, dtype="float32", scheme="rk4")
    assert run_protocol(256, 1, spectral_filter=True) == pytest.approx(expected, rel=0.1)
    with pytest.warns(mk.AccuracyWarning):
        assert run_protocol(48, 1, spectral_filter=True) < 0.9 * expected


def test_resolved_run_does_not_warn():
    assert run_protocol(128, 0.5) == pytest.approx(run_protocol(256, 0.5), rel=0.01)


def test_warning_is_independent_of_length_unit():
    with pytest.warns(mk.AccuracyWarning) as warnings:
        [run_protocol(48, 1, length=length) for length in (0.1, 100)]
    assert str(warnings[0].message) == str(warnings[1].message)


@pytest.mark.parametrize(
    "call",
    [
        lambda solver, c0: solver.advance(c0, [2, 0], 3),
        lambda solver, c0: solver.advance(c0, lambda t: [2, t], 3),
        lambda solver, c0: solver.gradient(c0, [2, 0], 3),
        lambda solver, c0: solver.evolve_gradient(c0, [2, 0], [0, 3], c0[:1], save=[1]),
    ],
    ids=["steady", "unsteady", "gradient", "evolve_gradient"],
)
def test_each_warning_is_emitted_once_for_a_batch(call):
    grid = mk.Grid(16)
    c0 = np.array([mk.fields.sine(grid) + 0.15 * mk.fields.sine(grid, (0, 7))] * 3)
    with pytest.warns(mk.AccuracyWarning) as warnings:
        call(mk.Solver(grid, FLOW), c0)
    truncation, resolution = (str(warning.message) for warning in warnings)
    assert "drops 2.2% of the variance of c0" in truncation
    assert resolution.startswith("3 of 3 fields are under-resolved on grid=(16, 16)")


def test_truncated_flow_warns():
    with pytest.warns(mk.AccuracyWarning, match="variance of flow"):
        mk.Solver(mk.Grid(48), mk.flows.random(radius=20))


def test_forced_steady_state_warns_by_error_and_not_by_duration():
    def compute_steady_value(size):
        grid = mk.Grid(size)
        solver = mk.Solver(grid, mk.flows.cellular(), peclet=1000, source=mk.fields.sine(grid))
        return mk.mix_variance(solver.advance(np.zeros(grid.shape), [1], 100))

    assert compute_steady_value(40) == pytest.approx(compute_steady_value(64), rel=0.05)
    with pytest.warns(mk.AccuracyWarning):
        coarse_value = compute_steady_value(12)
    assert coarse_value != pytest.approx(compute_steady_value(64), rel=0.1)


@ignore_accuracy_warnings
def test_overflow_is_an_error():
    grid = mk.Grid(8)
    solver = mk.Solver(grid, FLOW, source=1e120 * mk.fields.sine(grid), scheme="rk4")
    with pytest.raises(ValueError, match="the solution diverged"):
        solver.advance(np.zeros(grid.shape), [0, 0], 1e100)
