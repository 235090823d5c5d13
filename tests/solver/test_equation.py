import numpy as np
import pytest

import mixkern as mk
from mixkern.solver.equation import compute_filter_rate
from tests import reference_solver
from tests.helpers import KERNELS, ignore_accuracy_warnings

SCHEMES = [{"scheme": "rk4", "dt": 1e-3}, {"scheme": "chebyshev"}, {}]


def make_case(kernel, rng):
    grid = mk.Grid(tuple(rng.integers(12, 90, 2).tolist()), length=tuple(rng.uniform(0.5, 2, 2)))
    if kernel == "sectors":
        return grid, mk.flows.shifted_cells(length=grid.length)
    psi = mk.fields.random(grid, radius=2, count=2, seed=rng) / 10
    return grid, mk.Flow.from_streamfunction(psi, grid, mean=rng.normal(size=(2, 2)))


@ignore_accuracy_warnings
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("terms", ["source", "decay_rate", "mean_gradient", "source decay_rate mean_gradient"])
@pytest.mark.parametrize("peclet", [np.inf, 100])
def test_terms_match_reference(kernel, terms, peclet, rng):
    # A smooth field or source leaves sectors and lines empty that the other fills.
    for is_broadband, source_is_broadband in [(True, False), (False, True), (False, False)]:
        grid, flow = make_case(kernel, rng)
        source = rng.normal(size=grid.shape) + 1 if source_is_broadband else mk.fields.sine(grid, (1, 3))
        values = {"source": source, "decay_rate": 3.0, "mean_gradient": (0.7, -1.2)}
        equation = {name: values[name] for name in terms.split()}
        c0 = rng.normal(size=grid.shape) + 2 if is_broadband else mk.fields.sine(grid) + 2 * source_is_broadband
        amplitudes = rng.normal(size=2)
        u, v = (np.tensordot(amplitudes, component, 1) for component in flow.velocity(grid))
        dt = mk.Solver(grid, flow).time_step(amplitudes) / 2
        solver = mk.Solver(grid, flow, peclet=peclet, dt=dt, kernel=kernel, **equation)
        expected = reference_solver.advance(c0, u, v, dt, 9, peclet, grid.length, **equation)
        np.testing.assert_allclose(solver.advance(c0, amplitudes, 9 * dt), expected, rtol=0, atol=1e-12)


@ignore_accuracy_warnings
def test_terms_match_reference_in_unsteady_flow(rng):
    grid, flow = make_case("stencil", rng)
    c0, source = rng.normal(size=(2, *grid.shape)) + 1
    equation = {"source": source, "decay_rate": 3.0, "mean_gradient": (0.7, -1.2)}
    (u, _), (v, _) = flow.velocity(grid)
    solver = mk.Solver(grid, flow, peclet=100, dt=1e-3, kernel="stencil", **equation)
    expected = reference_solver.advance(
        c0, u, v, 1e-3, 20, 100, grid.length, **equation, amplitude=lambda t: np.cos(90 * t)
    )
    np.testing.assert_allclose(solver.advance(c0, lambda t: [np.cos(90 * t), 0], 0.02), expected, rtol=0, atol=1e-12)


@ignore_accuracy_warnings
@pytest.mark.parametrize("kernel", KERNELS)
def test_filter_matches_reference(kernel, rng):
    grid, flow = make_case(kernel, rng)
    c0 = rng.normal(size=grid.shape)
    solver = mk.Solver(grid, flow, spectral_filter=True, dt=1e-3, kernel=kernel)
    strain_rate = np.sqrt(2 * flow.enstrophy_gram_matrix[0, 0])
    assert compute_filter_rate(strain_rate) == pytest.approx(12 * strain_rate, rel=0.1)
    (u, _), (v, _) = flow.velocity(grid)
    expected = reference_solver.advance(
        c0, u, v, 1e-3, 20, length=grid.length, filter_rate=compute_filter_rate(strain_rate)
    )
    np.testing.assert_allclose(solver.advance(c0, [1, 0], 0.02), expected, rtol=0, atol=1e-12)


@ignore_accuracy_warnings
def test_filter_brackets_converged_value_independently_of_dt():
    def compute_final_value(size, **options):
        grid = mk.Grid(size)
        solver = mk.Solver(grid, mk.flows.shifted_cells(), **options)
        frames = solver.evolve(mk.fields.sine(grid), [[2, 0], [0, 2]] * 3, np.linspace(0, 1.2, 7), save=[-1])
        return mk.mix_variance(frames[0])

    filtered = compute_final_value(48, spectral_filter=True)
    assert filtered < compute_final_value(300) < compute_final_value(48)
    assert compute_final_value(48, spectral_filter=True, dt=1e-3) == pytest.approx(filtered, rel=1e-3)


@ignore_accuracy_warnings
@pytest.mark.parametrize("kernel", ["stencil", "fft"])
@pytest.mark.parametrize("boundary", ["wall", ("wall", "periodic"), ("periodic", "wall")])
def test_walls_match_mirrored_reference(kernel, boundary, rng):
    grid = mk.Grid((14, 19), length=(1.0, 1.5), boundary=boundary)
    flow = mk.flows.fourier_basis(1.5, length=grid.length, boundary=boundary)
    amplitudes = rng.normal(size=len(flow)) / 3
    initial, source = rng.normal(size=(2, *grid.shape))
    mean_gradient = tuple(float(side == "periodic") for side in grid.boundary[::-1])
    solver = mk.Solver(grid, flow, peclet=100, source=source, mean_gradient=mean_gradient, dt=2e-3, kernel=kernel)
    result = solver.advance(initial, amplitudes, 0.02)

    u, v = (np.tensordot(amplitudes, component, 1) for component in flow.velocity(grid))
    for axis in np.flatnonzero(np.array(grid.boundary) == "wall"):
        initial = reference_solver.mirror(initial, axis)
        source = reference_solver.mirror(source, axis)
        u = reference_solver.mirror(u, axis, 1 if axis == 0 else -1)
        v = reference_solver.mirror(v, axis, -1 if axis == 0 else 1)
    expected = reference_solver.advance(
        initial, u, v, 2e-3, 10, 100, grid.period, source=source, mean_gradient=mean_gradient
    )
    np.testing.assert_allclose(result, expected[:14, :19], rtol=0, atol=1e-12)


@pytest.mark.parametrize("options", SCHEMES)
def test_cosine_diffuses_between_walls(options):
    grid = mk.Grid((16, 24), length=(0.1, 0.3), boundary="wall")
    flow = mk.flows.fourier_basis(2, length=grid.length, boundary="wall")
    c0 = np.cos(np.pi * grid.y / 0.1) * np.cos(3 * np.pi * grid.x / 0.3)
    result = mk.Solver(grid, flow, diffusivity=1e-3, **options).advance(c0, np.zeros(len(flow)), 0.5)
    np.testing.assert_allclose(result, c0 * np.exp(-1e-3 * 2 * (np.pi / 0.1) ** 2 * 0.5), rtol=0, atol=1e-8)


@pytest.mark.parametrize("options", SCHEMES)
@pytest.mark.parametrize("speed", [0.0, 1.5])
def test_source_reaches_steady_state(options, speed):
    grid = mk.Grid(16)
    wave = np.exp(4j * np.pi * grid.x)
    flow = mk.Flow.from_modes({}, mean=(1, 0))
    solver = mk.Solver(grid, flow, diffusivity=0.1, source=wave.real + 2, decay_rate=4, **options)
    expected = (wave / (0.1 * (4 * np.pi) ** 2 + 4 + 4j * np.pi * speed)).real + 2 / 4
    np.testing.assert_allclose(solver.advance(np.zeros(grid.shape), [speed], 6), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("options", SCHEMES)
def test_decay_scales_solution_and_mean(options):
    grid = mk.Grid(32)
    c0 = mk.fields.random(grid) + 3
    solver = mk.Solver(grid, mk.flows.shifted_cells(), **options)
    decayed = solver.replace(decay_rate=20).advance(c0, [1, 0.5], 0.1)
    np.testing.assert_allclose(decayed, np.exp(-2) * solver.advance(c0, [1, 0.5], 0.1), rtol=0, atol=1e-8)


@pytest.mark.parametrize("options", SCHEMES)
def test_mean_gradient_gives_taylor_dispersion(options):
    grid = mk.Grid(12)
    solver = mk.Solver(grid, mk.flows.sine(), diffusivity=0.05, mean_gradient=(1, 0), **options)
    c = solver.advance(np.zeros(grid.shape), [2, 0], 10)
    effective_diffusivity = 0.05 - np.mean(2 * np.sin(2 * np.pi * grid.y) * c)
    assert effective_diffusivity == pytest.approx(0.05 + 2**2 / (2 * 0.05 * (2 * np.pi) ** 2), rel=1e-6)


def test_diffusivity_is_reciprocal_of_peclet():
    solver = mk.Solver(mk.Grid(8), mk.flows.sine(), diffusivity=0.25)
    assert (solver.peclet, solver.diffusivity) == (4, 0.25)
    assert solver.replace(peclet=8).diffusivity == 0.125
    assert solver.replace(diffusivity=0).peclet == np.inf


def test_replace_resamples_source():
    solver = mk.Solver(mk.Grid(8), mk.flows.sine(), source=lambda x, y: np.sin(2 * np.pi * y))
    np.testing.assert_allclose(solver.replace(grid=mk.Grid(20)).source, mk.fields.sine(mk.Grid(20)), atol=1e-14)


def test_truncated_source_warns():
    with pytest.warns(mk.AccuracyWarning, match="variance of source"):
        mk.Solver(mk.Grid(16), mk.flows.sine(), source=lambda x, y: np.sin(14 * np.pi * x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"peclet": 100, "diffusivity": 0.01}, "not both"),
        ({"diffusivity": -1}, "diffusivity must be"),
        ({"decay_rate": -1}, "decay_rate must be"),
        ({"source": np.ones((2, 8, 8))}, "source must be one field"),
        ({"source": np.full((8, 8), np.nan)}, "source must be finite"),
        ({"mean_gradient": 1.0}, "mean_gradient must be a pair"),
        ({"mean_gradient": (0, 1)}, "along y, normal to a wall"),
        ({"spectral_filter": "yes"}, "spectral_filter must be"),
        ({"scheme": "euler"}, "scheme must be one of"),
    ],
)
def test_invalid_parameter_is_named(options, message):
    boundary = "wall", "periodic"
    with pytest.raises((ValueError, TypeError), match=message):
        mk.Solver(mk.Grid(8, boundary=boundary), mk.flows.fourier_basis(1, boundary=boundary), **options)
