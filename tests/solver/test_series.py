import numpy as np
import pytest
import scipy.linalg

import mixkern as mk
from mixkern.solver.state import SpectralBatch
from mixkern.solver.time_step import IntervalSpec
from tests import reference_solver
from tests.helpers import KERNELS, ignore_accuracy_warnings

pytestmark = ignore_accuracy_warnings


def compute_exact_solution(solver, c0, amplitudes, duration):
    """Raise the matrix of one very short reference step, which is an affine map, to a high power."""
    grid = solver.grid
    u, v = (np.tensordot(amplitudes, component, 1) for component in solver.flow.velocity(grid))
    strain_rate = solver.system.step_size_selector.compute_rms_strain_rate(amplitudes)
    terms = {
        "source": 0.0 if solver.source is None else solver.source,
        "decay_rate": solver.decay_rate,
        "mean_gradient": solver.mean_gradient,
        "filter_rate": solver.system.select_filter_rate(strain_rate),
    }
    step_count = 2**14

    def take_step(field):
        return reference_solver.advance(
            field, u, v, duration / step_count, 1, solver.peclet, grid.length, **terms
        ).ravel()

    offset = take_step(np.zeros(grid.shape))
    columns = [take_step(unit) - offset for unit in np.eye(grid.size).reshape(-1, *grid.shape)]
    matrix = scipy.linalg.block_diag(np.transpose(columns), 1)
    matrix[:-1, -1] = offset
    return (np.linalg.matrix_power(matrix, step_count) @ np.append(c0, 1))[:-1].reshape(grid.shape)


@pytest.mark.parametrize(
    ("kernel", "is_forced"), [*((kernel, False) for kernel in KERNELS), ("sectors", True), ("stencil", True)]
)
@pytest.mark.parametrize(("peclet", "spectral_filter"), [(np.inf, False), (np.inf, True), (300, False), (5, True)])
def test_series_matches_reference(kernel, is_forced, peclet, spectral_filter, rng):
    grid = mk.Grid((10, 13), length=(1.0, 1.7))
    flow = (
        mk.flows.shifted_cells(length=grid.length)
        if kernel == "sectors"
        else mk.flows.random(radius=3, length=grid.length)
    )
    terms = {"source": rng.normal(size=grid.shape), "decay_rate": 0.5, "mean_gradient": (1, 2)} if is_forced else {}
    solver = mk.Solver(
        grid, flow, peclet=peclet, spectral_filter=spectral_filter, scheme="chebyshev", kernel=kernel, **terms
    )
    c0 = rng.normal(size=grid.shape) + 1
    amplitudes = rng.normal(size=2)
    expected = compute_exact_solution(solver, c0, amplitudes, 1.5)
    np.testing.assert_allclose(solver.advance(c0, amplitudes, 1.5), expected, rtol=0, atol=2e-8)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 2e-7), ("float32", 2e-5)])
def test_series_is_accurate_on_random_problems(dtype, tolerance, rng):
    for _ in range(12):
        grid = mk.Grid(tuple(rng.integers(8, 90, 2).tolist()), length=tuple(rng.uniform(0.5, 3, 2)))
        flow = mk.flows.random(radius=rng.uniform(1, 2), seed=int(rng.integers(1000)), length=grid.length)
        options = {"peclet": 10 ** rng.uniform(1, 6), "spectral_filter": bool(rng.integers(2)), "kernel": "stencil"}
        c0 = rng.normal(size=grid.shape) if rng.integers(2) else mk.fields.random(grid, radius=2, seed=rng)
        amplitudes = rng.normal(size=2)
        solver = mk.Solver(grid, flow, **options)
        dt = solver.time_step(amplitudes)
        duration = dt * 10 ** rng.uniform(-1, 2)
        expected = solver.replace(dt=min(dt, duration) / 64).advance(c0, amplitudes, duration)
        result = solver.replace(scheme="chebyshev", dtype=dtype).advance(c0, amplitudes, duration)
        assert np.linalg.norm(result - expected) < tolerance * np.linalg.norm(c0)


def test_series_conserves_variance_of_modes_at_the_cutoff(rng):
    """A uniform flow attains the bound on the frequency, where the series is closest to diverging."""
    grid = mk.Grid(100)
    solver = mk.Solver(grid, mk.Flow.from_modes({}, mean=(1, 1)), scheme="chebyshev")
    c0 = solver.advance(rng.normal(size=grid.shape), [1], 0)
    np.testing.assert_allclose(solver.advance(c0, [1], 3), c0, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "expected_scheme"),
    [({}, "chebyshev"), ({"peclet": 1e4}, "chebyshev"), ({"peclet": 30}, "rk4"), ({"dt": 1e-3}, "rk4")],
)
def test_default_scheme_is_the_cheaper(options, expected_scheme):
    system = mk.Solver(mk.Grid(250), mk.flows.shifted_cells(), **options).system
    stepping = system.select_stepping(IntervalSpec(0.1, 1650.0))
    assert ("rk4" if stepping.series is None else "chebyshev") == expected_scheme
    assert stepping.sweep_count <= (400 if expected_scheme == "rk4" else 230)


def test_given_dt_bounds_series_step():
    system = mk.Solver(mk.Grid(32), mk.flows.sine(), dt=0.3, scheme="chebyshev").system
    assert system.select_stepping(IntervalSpec(1.0, 10.0)).dt <= 0.3


def test_series_rejects_amplitude_function():
    grid = mk.Grid(8)
    with pytest.raises(ValueError, match="requires piecewise-constant amplitudes"):
        mk.Solver(grid, mk.flows.sine(), scheme="chebyshev").advance(mk.fields.sine(grid), lambda t: [t, 0], 1)


@pytest.mark.parametrize("kernel", KERNELS)
def test_terms_of_a_broadband_member_do_not_reach_the_next_member(kernel):
    grid = mk.Grid(96)
    solver = mk.Solver(grid, mk.flows.shifted_cells(), peclet=1e4, scheme="chebyshev", kernel=kernel)
    fields = np.array([mk.fields.random(grid, radius=31), mk.fields.random(grid, radius=1.5)])
    together = SpectralBatch.from_fields(solver.system, fields)
    alone = together.select([1])
    for batch in (together, alone):
        batch.advance(np.ones((len(batch), 2, 2)), IntervalSpec(0.05, max_frequency=600.0))
    np.testing.assert_array_equal(together.to_fields()[1], alone.to_fields()[0])
