import numpy as np
import pytest
import scipy.integrate

import mixkern as mk
from mixkern import lagrangian
from mixkern.kernels.tracers import ParticleBatch

CELLS = mk.flows.shifted_cells()
SHEARS = mk.flows.sine()


def integrate_reference(flow, start, amplitudes, times):
    def compute_velocity(time, point):
        return np.array(flow.evaluate_velocity(*point)) @ amplitudes(time)

    span = times[0], times[-1]
    return scipy.integrate.solve_ivp(compute_velocity, span, start, "DOP853", times, rtol=1e-11, atol=1e-12).y


def compute_unsteady_amplitudes(time):
    return np.array([np.cos(3 * time), time])


@pytest.mark.parametrize("times", [[0, 0.5, 2], [2, 0.5, 0]])
def test_trace_matches_reference_integration(times):
    modes = [{(1, 2): 0.1 + 0.2j, (-1, 1): 0.1}, {(2, 0): 0.1j}]
    flow = mk.Flow.from_modes(modes, length=(2, 3), mean=[(0.3, 0), (0, 1)])
    expected = integrate_reference(flow, [0.3, 0.7], compute_unsteady_amplitudes, times)
    np.testing.assert_allclose(
        lagrangian.trace(flow, 0.3, 0.7, compute_unsteady_amplitudes, times), expected, atol=1e-6
    )


@pytest.mark.parametrize("boundary", ["periodic", "wall"])
def test_broadband_trace_and_ftle_match_reference_integration(boundary):
    flow = mk.flows.random(2, radius=15, length=(2, 3), boundary=boundary)
    times = [0.2, 0.3]
    start = np.array([0.3, 0.7])
    paths = lagrangian.trace(flow, *start, compute_unsteady_amplitudes, times)
    np.testing.assert_allclose(paths, integrate_reference(flow, start, compute_unsteady_amplitudes, times), atol=1e-6)
    columns = [
        np.subtract(*(integrate_reference(flow, point, compute_unsteady_amplitudes, times)[:, -1] for point in pair))
        for pair in zip(start + 5e-6 * np.eye(2), start - 5e-6 * np.eye(2), strict=True)
    ]
    expected = np.log(np.linalg.norm(columns, 2) / 1e-5) / 0.1
    assert lagrangian.ftle(flow, *start, compute_unsteady_amplitudes, times) == pytest.approx(expected, rel=1e-4)


def test_trace_of_shear_is_exact_and_independent_of_batch(rng):
    y = rng.uniform(-50, 50, 2100)
    x, _ = lagrangian.trace(SHEARS, 0, y, [1, 0], [0, 1], workers=2)
    np.testing.assert_allclose(x[1], np.sin(2 * np.pi * (y % 1)), rtol=0, atol=3e-14)  # the rounding of 100 steps
    assert lagrangian.trace(SHEARS, 0, y[1313], [1, 0], [0, 1]).x[1] == x[1, 1313]


def test_backward_trace_inverts_piecewise_constant_protocol(rng):
    amplitudes = rng.normal(size=(3, 2))
    times = np.array([0, 0.1, 0.4, 0.5])
    forward = lagrangian.trace(CELLS, *rng.random((2, 5)), amplitudes, times)
    backward = lagrangian.trace(CELLS, forward.x[-1], forward.y[-1], amplitudes[::-1], times[::-1])
    np.testing.assert_allclose(np.flip(backward, axis=1), forward, atol=1e-7)


@pytest.mark.parametrize("times", [[0], [0, 0], [0, 1, 0.5], [[0, 1]]])
def test_nonmonotonic_times_are_rejected(times):
    with pytest.raises(ValueError, match="times must be two or more increasing, or decreasing"):
        lagrangian.trace(CELLS, 0, 0, [1, 0], times)


def test_tracers_stay_between_walls(rng):
    flow = mk.flows.random(1, length=0.1, boundary="wall")
    paths = np.array(lagrangian.trace(flow, rng.uniform(0, 0.1, 20), [[0], [0.001], [0.1]], [1], np.linspace(0, 1, 5)))
    assert 0 <= paths.min() <= paths.max() <= 0.1
    np.testing.assert_allclose(paths[1, 1, [0, 2]] - [[0], [0.1]], 0, atol=1e-9)
    with pytest.raises(ValueError, match=r"x must lie between the walls at 0 and 0\.1, not 0\.5"):
        lagrangian.trace(flow, 0.5, 0.05, [1], [0, 1])


def test_material_line_in_shear_is_exact_and_refined():
    lines = lagrangian.material_line(SHEARS, [0, 0], [0, 1], [1, 0], [0, 1, 2], spacing=0.02)
    for time, (x, y) in enumerate(lines):
        np.testing.assert_allclose(x, time * np.sin(2 * np.pi * y), atol=1e-12)
        assert np.hypot(np.diff(x), np.diff(y)).max() <= 0.02


@pytest.mark.parametrize("length", [1e-6, 1e3])
def test_material_line_is_independent_of_length_unit(length):
    expected = lagrangian.material_line(CELLS, [0.1, 0.9], [0.3, 0.4], [1, 0.5], [0, 0.5])[-1]
    x, y = length * np.array([[0.1, 0.9], [0.3, 0.4]])
    line = lagrangian.material_line(mk.flows.shifted_cells(length=length), x, y, [length, length / 2], [0, 0.5])[-1]
    np.testing.assert_allclose(np.array(line) / length, expected, atol=1e-12)


@pytest.mark.parametrize("duration", [0.5, 200, -0.5])
def test_ftle_matches_closed_forms(duration):
    assert lagrangian.ftle(CELLS, 0, 0, [1, 0], [0, duration]) == pytest.approx(2 * np.pi, rel=1e-6)
    expected = np.arcsinh(np.pi * duration) / duration
    assert lagrangian.ftle(SHEARS, 0.2, 0, [1, 0], [0, duration]) == pytest.approx(expected)


def test_long_integration_is_split_into_interruptible_kernel_calls(monkeypatch):
    step_counts = []

    def record_call(particles, field, amplitudes, dt, step_count):
        step_counts.append(step_count)
        raise KeyboardInterrupt

    monkeypatch.setattr(ParticleBatch, "advance", record_call)
    with pytest.raises(KeyboardInterrupt):
        lagrangian.ftle(CELLS, np.zeros(5000), 0, [1, 0], [0, 1e5])
    assert len(step_counts) == 1
    assert step_counts[0] < 2000


@pytest.mark.parametrize("boundary", ["periodic", "wall", ("wall", "periodic")])
@pytest.mark.parametrize("is_function", [False, True])
def test_back_trace_matches_spectral_solver(boundary, is_function):
    grid = mk.Grid((64, 72), boundary=boundary)
    flow = mk.flows.random(2, radius=1.5, boundary=boundary)
    initial = (lambda x, y: np.cos(2 * np.pi * y)) if is_function else mk.fields.random(grid)
    schedule = [[1, 0.5], [-0.3, 1]], [0, 0.04, 0.1]
    expected = mk.Solver(grid, flow, dt=5e-4).evolve(initial, *schedule)[-1]
    np.testing.assert_allclose(lagrangian.back_trace(flow, initial, grid, *schedule, workers=2), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("amplitude", "duration", "displacement"),
    [
        (lambda t: np.sin(np.pi * (t - 1.2) / 0.3) ** 2 * (1.2 < t < 1.5), 10.0, 0.15),
        (lambda t: 0.01 * (1 - np.cos(2 * np.pi * t)), 26.0, 0.26),
        (lambda t: float(3.01 < t < 3.06), 10.0, 0.05),
    ],
)
def test_trace_resolves_short_and_periodic_pulses(amplitude, duration, displacement):
    for times, sign in ([0, duration], 1), ([duration, 0], -1):
        x, _ = lagrangian.trace(SHEARS, 0, 0.25, lambda t: [amplitude(t), 0], times)
        assert x[-1] == pytest.approx(sign * displacement, abs=1e-4)
