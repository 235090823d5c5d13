import numpy as np
import pytest

import mixkern as mk
from tests.helpers import ignore_accuracy_warnings

GRID = mk.Grid(48)
DRIFT = mk.Flow.from_modes({}, mean=(1, 0))


def measure_displacement(amplitude, duration):
    """Return how far a uniform flow of the given speed moves a wave, modulo 1."""
    grid = mk.Grid(4)
    field = mk.Solver(grid, DRIFT).advance(np.cos(2 * np.pi * grid.x), lambda t: [amplitude(t)], duration)
    return np.arctan2(field[0, 1], field[0, 0]) / (2 * np.pi) % 1


@pytest.mark.parametrize("frequency", [3, 200, 26 * np.pi / 0.5])
def test_default_step_resolves_oscillating_amplitude(frequency):
    c = mk.Solver(GRID, DRIFT).advance(mk.fields.sine(GRID, (0, 1)), lambda t: [np.cos(frequency * t)], 0.5)
    np.testing.assert_allclose(c, np.sin(2 * np.pi * (GRID.x - np.sin(frequency / 2) / frequency)), atol=1e-5)


@pytest.mark.parametrize(
    ("amplitude", "duration", "displacement"),
    [
        (lambda t: np.sin(np.pi * (t - 1.2) / 0.3) ** 2 * (1.2 < t < 1.5), 10.0, 0.15),
        (lambda t: 0.01 * (1 - np.cos(2 * np.pi * t)), 26.0, 0.26),
    ],
)
def test_default_step_resolves_amplitude_function(amplitude, duration, displacement):
    field = mk.Solver(GRID, mk.flows.sine()).advance(np.cos(2 * np.pi * GRID.x), lambda t: [amplitude(t), 0], duration)
    expected = np.cos(2 * np.pi * (GRID.x - displacement * np.sin(2 * np.pi * GRID.y)))
    np.testing.assert_allclose(field, expected, atol=1e-3)


def test_default_step_finds_shortest_documented_pulse(rng):
    for start in rng.uniform(0, 0.99, 10):
        displacement = measure_displacement(lambda t, start=start: 50.0 * (start < t < start + 1 / 500), 1)
        assert displacement == pytest.approx(0.1, rel=0.005)


@pytest.mark.parametrize("period_count", [13, 26, 54, 512, 1024])
def test_default_step_is_not_aliased_by_periodic_amplitude(period_count):
    displacement = measure_displacement(lambda t: 0.2 * (1 - np.cos(2 * np.pi * period_count * t)), 1)
    assert displacement == pytest.approx(0.2, rel=1e-4)


def test_default_step_integrates_square_wave():
    assert measure_displacement(lambda t: float(t * 40 % 1 < 0.3), 1) == pytest.approx(0.3, rel=1e-3)


def test_amplitude_function_may_reuse_its_result_array():
    row = np.zeros(1)

    def write_amplitudes(t):
        row[0] = t
        return row

    c = mk.Solver(GRID, DRIFT).advance(mk.fields.sine(GRID, (0, 1)), write_amplitudes, 0.5)
    np.testing.assert_allclose(c, np.sin(2 * np.pi * (GRID.x - 0.125)), atol=1e-5)


def test_noise_as_amplitude_function_is_rejected(rng, monkeypatch):
    monkeypatch.setattr("mixkern.solver.time_step.MAX_REFINED_STEP_COUNT", 2000)
    with pytest.raises(ValueError, match=r"amplitudes\(t\) is not resolved by \d+ steps"):
        measure_displacement(lambda t: rng.normal(), 1)


@pytest.mark.parametrize("mode_number", [4, 10])
@pytest.mark.parametrize(
    ("amplitudes", "time_count"), [([1], 2), ([1], 400), (lambda t: [1], 2)], ids=["steady", "intervals", "function"]
)
def test_default_step_does_not_damp_resolved_modes(amplitudes, time_count, mode_number):
    grid = mk.Grid(32)
    c0 = mk.fields.sine(grid, (0, mode_number))
    field = mk.Solver(grid, DRIFT).evolve(c0, amplitudes, np.linspace(0, 10, time_count), save=[-1])
    assert mk.variance(field[0]) == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize("peclet", [0.3, 3, 30])
@pytest.mark.parametrize("flow", [mk.flows.cellular(), mk.flows.cellular(4), mk.flows.random(1, radius=5)])
def test_default_step_is_accurate_under_strong_diffusion(peclet, flow):
    c0 = mk.fields.random(GRID)
    duration = min(0.3, peclet / 20)
    default, fine = (
        mk.Solver(GRID, flow, peclet=peclet, dt=dt, kernel="stencil").advance(c0, [2], duration)
        for dt in (None, duration / 2000)
    )
    assert np.abs(default - fine).max() < 1e-4 * np.abs(fine).max()


@ignore_accuracy_warnings
@pytest.mark.parametrize("amplitude", [0, 1e-6])
def test_default_step_suits_gradient_at_zero_amplitude(amplitude):
    grid = mk.Grid(32)
    initial = mk.fields.random(grid, radius=3, seed=1)
    solver = mk.Solver(grid, mk.flows.shifted_cells(), peclet=10)
    _, expected = solver.replace(dt=1e-3).gradient(initial, [amplitude, 0], 1)
    np.testing.assert_allclose(solver.gradient(initial, [amplitude, 0], 1)[1], expected, rtol=0.01)


def test_unstable_dt_is_rejected_with_stable_value():
    c0 = mk.fields.random(GRID)
    with pytest.raises(ValueError, match=r"dt = 0.1 is unstable.* use dt = 0.0088"):
        mk.Solver(GRID, mk.flows.cellular(), dt=0.1).advance(c0, [2], 1)
    with pytest.raises(ValueError, match="unstable"):
        mk.Solver(GRID, mk.flows.cellular(), dt=0.01).advance(c0, lambda t: [10 * t], 1)
