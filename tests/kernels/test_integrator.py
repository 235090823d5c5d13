import tracemalloc

import numba
import numpy as np
import pytest

import mixkern as mk
from mixkern import kernels
from tests import reference_solver
from tests.helpers import KERNELS, ignore_accuracy_warnings


@ignore_accuracy_warnings
@pytest.mark.parametrize("kernel", ["sectors", "stencil"])
@pytest.mark.parametrize("peclet", [np.inf, 30])
def test_skipping_empty_lines_is_independent_of_call_boundaries(kernel, peclet, rng):
    grid = mk.Grid((40, 150))
    amplitudes = reference_solver.AMPLITUDE * np.array([np.cos(0.3), np.sin(0.3)])
    solver = mk.Solver(grid, mk.flows.shifted_cells(), peclet=peclet, kernel=kernel)
    c0 = np.array([rng.normal(size=grid.shape), mk.fields.random(grid, seed=rng)])  # the first fills the buffers
    stepper, one_call = solver.stepper(c0, 2e-3)
    nonzero_count = np.count_nonzero(one_call[0])
    three_calls = one_call.copy()
    stepper.step(one_call, amplitudes, 20)
    for step_count in (1, 5, 14):
        stepper.step(three_calls, amplitudes, step_count)
    u, v = (np.tensordot(amplitudes, component, 1) for component in solver.flow.velocity(grid))
    assert np.count_nonzero(one_call[1]) < 0.8 * nonzero_count
    np.testing.assert_array_equal(three_calls, one_call)
    for field, initial in zip(stepper.field(one_call), c0, strict=True):
        np.testing.assert_allclose(field, reference_solver.advance(initial, u, v, 2e-3, 20, peclet), rtol=0, atol=1e-13)


def test_small_sector_is_not_cleared_as_roundoff():
    grid = mk.Grid(32)
    perturbation = np.cos(2 * np.pi * (grid.x + grid.y))
    solver = mk.Solver(grid, mk.flows.shifted_cells(), scheme="rk4")
    perturbed, base = solver.advance([mk.fields.sine(grid) + 1e-10 * perturbation, mk.fields.sine(grid)], [1, 0.3], 0.1)
    np.testing.assert_allclose((perturbed - base) * 1e10, solver.advance(perturbation, [1, 0.3], 0.1), atol=1e-4)


@pytest.mark.parametrize("kernel", KERNELS)
def test_pure_diffusion_is_exact(kernel):
    grid = mk.Grid((20, 27), length=(2, 3))
    c0 = mk.fields.sine(grid, (2, 3))
    solver = mk.Solver(grid, mk.flows.cellular(length=(2, 3)), peclet=50, kernel=kernel)
    np.testing.assert_allclose(solver.advance(c0, [0], 0.7), c0 * np.exp(-8 * np.pi**2 * 0.7 / 50), atol=1e-14)


@pytest.mark.parametrize("kernel", KERNELS)
def test_large_mean_is_conserved_in_float32(kernel):
    grid = mk.Grid(48)
    solver = mk.Solver(grid, mk.flows.shifted_cells(), peclet=200, dtype="float32", kernel=kernel)
    stepper, state = solver.stepper(mk.fields.blob(grid, x=0.3) + np.array([0, 1e4])[:, None, None], 2e-3)
    without_offset, with_offset = stepper.step(state, [1, 2], 200)
    assert with_offset == pytest.approx(without_offset, rel=1e-6)
    assert stepper.field(state)[1].mean(dtype=float) == pytest.approx(1e4 + mk.fields.blob(grid).mean(), rel=1e-7)


SOURCE_TERMS = {"peclet": 500, "decay_rate": 2, "source": lambda x, y: np.cos(2 * np.pi * (x + 2 * y))}


@pytest.mark.parametrize(
    ("kernel", "equation", "amplitudes"),
    [
        *((kernel, equation, [1.0, 0.5]) for kernel in KERNELS for equation in ({}, {"peclet": 500}, SOURCE_TERMS)),
        *((kernel, {"peclet": 500}, lambda t: [np.cos(9 * t), np.sin(5 * t)]) for kernel in KERNELS),
        ("stencil", SOURCE_TERMS | {"mean_gradient": (1, 0)}, lambda t: [np.cos(9 * t), np.sin(5 * t)]),
    ],
)
def test_rk4_is_fourth_order(kernel, equation, amplitudes):
    grid = mk.Grid(48)
    solvers = (
        mk.Solver(grid, mk.flows.shifted_cells(), dt=dt, kernel=kernel, **equation) for dt in (0.01, 0.005, 0.0025)
    )
    coarse, middle, fine = (solver.advance(mk.fields.random(grid), amplitudes, 0.2) for solver in solvers)
    assert np.log2(np.abs(coarse - middle).max() / np.abs(middle - fine).max()) == pytest.approx(4, abs=0.1)


def test_step_runs_in_user_compiled_code():
    @numba.njit
    def stir(plan, state, amplitudes):
        work = kernels.workspace(plan)
        for _ in range(10):
            kernels.step(plan, state, amplitudes, 2, work)
        return kernels.mix_variance(plan, state)

    grid = mk.Grid(48)
    solver = mk.Solver(grid, mk.flows.sine(), peclet=100, dt=0.005)
    stepper, state = solver.stepper(mk.fields.blob(grid), 0.005)
    expected = solver.advance(mk.fields.blob(grid), [1, 2], 0.1)
    assert stir(stepper.plan, state, np.array([1.0, 2.0])) == pytest.approx(mk.mix_variance(expected), rel=1e-12)
    np.testing.assert_allclose(stepper.field(state), expected, atol=1e-14)


def test_step_restores_subnormal_arithmetic(small_problem):
    small_problem.simulate([0.1])
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize("scheme", ["rk4", "chebyshev"])
def test_kernels_free_their_buffers(scheme):
    grid = mk.Grid(96)
    solver = mk.Solver(grid, mk.flows.shifted_cells(), peclet=100, scheme=scheme)
    c0 = mk.fields.random(grid)
    solver.advance(c0, [1, 0], 0.01)
    tracemalloc.start()
    for _ in range(50):
        solver.advance(c0, [1, 0], 0.01)
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 3 * c0.nbytes
