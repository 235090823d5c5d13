import gc
import tracemalloc

import numpy as np
import pytest

import mixkern as mk
from mixkern.solver import adjoint_schedule
from mixkern.solver.adjoint import FieldCotangent, FunctionalCotangent, compute_gradient, compute_gradients
from mixkern.solver.functionals import MIX_VARIANCE, QuadraticFunctional
from mixkern.solver.integration import integrate
from mixkern.solver.state import SpectralBatch
from mixkern.solver.time_step import IntervalSpec
from tests.helpers import KERNELS, ignore_accuracy_warnings

pytestmark = ignore_accuracy_warnings

GRID = mk.Grid((20, 27), length=(1.0, 1.3))
INTERVAL = IntervalSpec(0.04, max_frequency=400.0, strain_rate=10.0)
DIFFERENCE_STEP = 1e-5


def make_flow(kernel, grid=GRID):
    if kernel == "sectors":
        return mk.flows.shifted_cells(length=grid.length)
    psi = mk.fields.random(grid, radius=3, count=3) / 20
    return mk.Flow.from_streamfunction(psi, grid, mean=[[0.3, -0.2], [0, 0], [0, 0.5]])


def compute_central_difference(function, point, direction):
    step = DIFFERENCE_STEP * direction
    return (function(point + step) - function(point - step)) / (2 * DIFFERENCE_STEP)


def check_against_differences(solver, rng, c0=None, intervals=INTERVAL):
    """Check both kinds of cotangent, at several times, along random changes of the amplitudes and of the field."""
    shape = solver.grid.shape
    c0 = rng.normal(size=shape) if c0 is None else c0
    amplitudes, amplitude_change = rng.uniform(-1, 1, (2, 3, len(solver.flow)))
    field_change, target, *weights = rng.normal(size=(6, *shape))
    time_indices = [3, 1, 0, 3]
    functionals = MIX_VARIANCE, QuadraticFunctional(index=1, homogeneous=True, target=target)

    def create_batch(field):
        return SpectralBatch.from_fields(solver.system, field[None], functionals, allow_any_field=True)

    def run(field, rows):
        return integrate(create_batch(field), rows[None], intervals, save_indices=time_indices)

    objectives = [
        (FieldCotangent(np.array(weights), time_indices), lambda result: np.sum(weights * result.fields[0])),
        (
            FunctionalCotangent(1, time_indices, lambda values: 1 / values),
            lambda result: np.log(result.values[0, time_indices, 1]).sum(),
        ),
    ]
    for cotangent, measure in objectives:
        result = compute_gradient(create_batch(c0), amplitudes, intervals, cotangent)
        trajectory = run(c0, amplitudes)
        np.testing.assert_allclose(result.values, trajectory.values[0], rtol=1e-12)
        assert result.resolution_indicator == pytest.approx(trajectory.resolution_indicator[0], rel=1e-9)

        expected = compute_central_difference(lambda a, f=measure: f(run(c0, a)), amplitudes, amplitude_change)
        assert np.sum(result.amplitude_gradient * amplitude_change) == pytest.approx(expected, rel=1e-6)
        expected = compute_central_difference(lambda c, f=measure: f(run(c, amplitudes)), c0, field_change)
        assert np.sum(result.compute_field_gradient() * field_change) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("scheme", ["rk4", "chebyshev"])
@pytest.mark.parametrize("peclet", [np.inf, 40])
def test_gradient_matches_central_differences(kernel, scheme, peclet, rng):
    check_against_differences(mk.Solver(GRID, make_flow(kernel), peclet=peclet, scheme=scheme, kernel=kernel), rng)


@pytest.mark.parametrize(("kernel", "scheme"), [("sectors", "rk4"), ("stencil", "chebyshev"), ("fft", "rk4")])
def test_gradient_with_forcing_decay_and_filter_matches_central_differences(kernel, scheme, rng):
    solver = mk.Solver(
        GRID,
        make_flow(kernel),
        peclet=100,
        scheme=scheme,
        kernel=kernel,
        source=rng.normal(size=GRID.shape) + 1,
        decay_rate=2.0,
        mean_gradient=(3.0, -2.0),
        spectral_filter=True,
    )
    check_against_differences(solver, rng)


def test_gradient_with_source_and_no_damping_matches_central_differences(rng):
    solver = mk.Solver(GRID, make_flow("sectors"), scheme="rk4", source=rng.normal(size=GRID.shape))
    check_against_differences(solver, rng)


@pytest.mark.parametrize("boundary", ["wall", ("periodic", "wall")])
def test_gradient_between_walls_matches_central_differences(boundary, rng):
    grid = mk.Grid((12, 14), boundary=boundary)
    flow = mk.flows.fourier_basis(1.2, boundary=boundary)
    solver = mk.Solver(grid, flow, peclet=100, scheme="chebyshev", kernel="stencil", source=rng.normal(size=grid.shape))
    check_against_differences(solver, rng)


@pytest.mark.parametrize("scheme", ["rk4", "chebyshev"])
def test_gradient_of_transformed_product_matches_central_differences(scheme, rng):
    grid = mk.Grid((25, 58))
    flow = mk.Flow.from_streamfunction(rng.normal(size=(2, *grid.shape)) / 400, grid)
    check_against_differences(mk.Solver(grid, flow, peclet=300, scheme=scheme, kernel="fft"), rng)


def test_gradient_with_different_plan_in_each_interval_matches_central_differences(rng):
    solver = mk.Solver(GRID, make_flow("stencil"), peclet=40, kernel="stencil")
    check_against_differences(solver, rng, intervals=[IntervalSpec(duration) for duration in (0.001, 0.2, 0.03)])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("scheme", ["rk4", "chebyshev"])
def test_checkpointed_gradient_with_skipped_lines_matches_central_differences(kernel, scheme, rng, monkeypatch):
    monkeypatch.setattr(adjoint_schedule, "MIN_TAPE_BYTES", 1)
    grid = mk.Grid((12, 150))
    solver = mk.Solver(grid, mk.flows.shifted_cells(), peclet=300, scheme=scheme, kernel=kernel)
    check_against_differences(solver, rng, mk.fields.random(grid, radius=2), IntervalSpec(0.02, 900.0))


def differentiate_run(batch, amplitudes, interval, cotangent, directions=None):
    directions = None if directions is None else directions[None]
    return compute_gradients(batch, amplitudes[None], interval, cotangent, [0], directions=directions)


def differentiate_mix_variance(solver, c0, amplitudes, time_indices, interval=INTERVAL, directions=None):
    batch = SpectralBatch.from_fields(solver.system, c0[None])
    return differentiate_run(
        batch, amplitudes, interval, FunctionalCotangent(0, time_indices, np.ones_like), directions
    )


@pytest.mark.parametrize("has_directions", [False, True])
@pytest.mark.parametrize("limit", ["MIN_TAPE_BYTES", "MAX_CALL_NS"])
@pytest.mark.parametrize("scheme", ["rk4", "chebyshev"])
def test_gradient_does_not_depend_on_method_or_chunking(has_directions, limit, scheme, rng, monkeypatch):
    solver = mk.Solver(GRID, make_flow("sectors"), peclet=100, scheme=scheme)
    amplitudes, directions = rng.uniform(-1, 1, (2, 23, 2))
    arguments = solver, rng.normal(size=GRID.shape), amplitudes, [7, 23]
    expected = differentiate_mix_variance(*arguments)
    monkeypatch.setattr(adjoint_schedule, limit, 1)
    result = differentiate_mix_variance(*arguments, directions=directions if has_directions else None)
    gradient = expected.amplitude_gradient
    if has_directions:
        gradient = np.sum(gradient * directions, axis=-1, keepdims=True)
    np.testing.assert_allclose(result.amplitude_gradient, gradient, rtol=0, atol=1e-12 * np.abs(gradient).max())
    np.testing.assert_allclose(result.values, expected.values, rtol=1e-13)
    assert result.resolution_indicator == pytest.approx(expected.resolution_indicator, rel=1e-9)


@pytest.mark.parametrize("has_directions", [False, True])
@pytest.mark.parametrize("interval", [INTERVAL, IntervalSpec(0.04)], ids=["common plan", "own plans"])
@pytest.mark.parametrize("time_indices", [[4], [2, 4]])
def test_gradient_is_independent_of_batch_and_workers(has_directions, interval, time_indices, rng):
    solver = mk.Solver(GRID, make_flow("sectors"), peclet=100, scheme="rk4")
    batch = SpectralBatch.from_fields(solver.system, rng.normal(size=(3, *GRID.shape)))
    amplitudes, directions = rng.uniform(-1, 1, (2, 7, 4, 2))
    member_indices = rng.integers(3, size=7)
    cotangent = FunctionalCotangent(0, time_indices, lambda values: 1 / values)

    def differentiate(runs, **keywords):
        keywords["directions"] = directions[runs] if has_directions else None
        return compute_gradients(batch, amplitudes[runs], interval, cotangent, member_indices[runs], **keywords)

    together = differentiate(slice(None), workers=2)
    for run in range(7):
        alone = differentiate([run])
        np.testing.assert_array_equal(together.values[run], alone.values[0])
        assert together.resolution_indicator[run] == alone.resolution_indicator[0] > 0
        np.testing.assert_array_equal(together.amplitude_gradient[run], alone.amplitude_gradient[0])


@pytest.mark.parametrize("has_directions", [False, True])
@pytest.mark.parametrize("scheme", ["rk4", "chebyshev"])
def test_derivative_extends_to_lines_that_stationary_field_leaves_empty(has_directions, scheme):
    """A function of the stream function is stationary, but its derivative develops filaments."""
    grid = mk.Grid(96)
    c0 = np.sin(2 * np.pi * grid.x) * np.sin(2 * np.pi * grid.y)
    cotangent = FieldCotangent(mk.fields.random(grid, radius=30)[None], [1])
    solver = mk.Solver(grid, mk.flows.shifted_cells(), peclet=1e4, scheme=scheme)
    amplitudes, direction = np.eye(2)[:, None]
    batch = SpectralBatch.from_fields(solver.system, c0[None])
    directions = direction if has_directions else None
    interval = IntervalSpec(0.7, max_frequency=330.0)
    result = differentiate_run(batch, amplitudes, interval, cotangent, directions)
    expected = compute_central_difference(
        lambda a: np.sum(cotangent.fields[0] * integrate(batch, a[None], interval, save_indices=[1]).fields),
        amplitudes,
        direction,
    )
    assert result.amplitude_gradient[0, 0, -1] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("scheme", ["rk4", "chebyshev"])
def test_gradient_releases_its_memory(kernel, scheme, rng):
    solver = mk.Solver(GRID, make_flow("sectors"), peclet=40, scheme=scheme, kernel=kernel)
    arguments = solver, rng.normal(size=GRID.shape), np.ones((2, 2)), [2]
    differentiate_mix_variance(*arguments)
    tracemalloc.start()
    for _ in range(10):
        differentiate_mix_variance(*arguments)
    gc.collect()
    retained_bytes = sum(trace.size for trace in tracemalloc.take_snapshot().traces if trace.size > 500)
    tracemalloc.stop()
    assert retained_bytes < 5000


def test_float32_gradient_matches_float64(rng):
    c0 = rng.normal(size=GRID.shape)
    amplitudes = rng.uniform(-1, 1, (3, 3))
    single, double = (
        differentiate_mix_variance(
            mk.Solver(GRID, make_flow("stencil"), peclet=100, dtype=dtype, scheme="chebyshev", kernel="stencil"),
            c0,
            amplitudes,
            [3],
        ).amplitude_gradient
        for dtype in ("float32", "float64")
    )
    np.testing.assert_allclose(single, double, rtol=0, atol=1e-4 * np.abs(double).max())


@pytest.mark.parametrize(("interval_count", "has_directions"), [(1, False), (50, True), (3000, True)])
def test_gradient_on_benchmark_grid_stays_under_100_mb(interval_count, has_directions):
    grid = mk.Grid(250)
    solver = mk.Solver(grid, mk.flows.shifted_cells(), peclet=1e4, dt=0.001)
    amplitudes = np.ones((interval_count, 2))
    arguments = solver, mk.fields.sine(grid), amplitudes, [interval_count], IntervalSpec(1 / interval_count, 1650.0)
    directions = amplitudes if has_directions else None
    differentiate_mix_variance(*arguments, directions=directions)  # compiles
    tracemalloc.start()
    differentiate_mix_variance(*arguments, directions=directions)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6
