import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import mixkern as mk
from mixkern.kernels.advection import fft_product
from tests import reference_solver
from tests.helpers import KERNELS, REFERENCE, ignore_accuracy_warnings

pytestmark = ignore_accuracy_warnings

# Makes `simd` choose the vector width that the processor does not have. LLVM then splits or narrows the vectors.
OTHER_WIDTH_SCRIPT = """
from unittest import mock

import numba
import rocket_fft
from llvmlite import binding

has_wide_vectors = binding.get_host_cpu_features().get("avx512f", False)
with mock.patch.object(binding.FeatureMap, "flatten", lambda _: "" if has_wide_vectors else "+avx512f"):
    from mixkern.kernels import simd
assert simd.VECTOR_BYTES == (32 if has_wide_vectors else 64)

from tests.kernels.test_advection import KERNELS, check_random_cases

for kernel in KERNELS:
    check_random_cases(kernel, "float32", 2e-5, [1, 2, 4, 5, 7, 8])  # finite Pe only, which compiles one scheme
"""


def make_random_case(seed, kernel):
    """Return a grid, a flow, a broadband field, amplitudes and a Péclet number."""
    rng = np.random.default_rng(seed)
    shape = (32, 48) if seed == 0 else tuple(rng.integers(4, 70, 2).tolist())
    grid = mk.Grid(shape, length=tuple(rng.uniform(0.5, 3, 2)))
    if kernel == "sectors":
        flow = mk.flows.shifted_cells(length=grid.length)
    else:
        mean = rng.normal(size=(2, 2)) * rng.integers(2, size=2)
        psi = rng.normal(size=(2, *shape)) / 50 if seed % 2 else mk.fields.random(grid, radius=1, count=2, seed=rng) / 5
        flow = mk.Flow.from_streamfunction(psi, grid, mean=mean)
    return grid, flow, rng.normal(size=shape) + 3, rng.normal(size=2), [np.inf, 300.0, 5.0][seed % 3]


def check_random_cases(kernel, dtype, tolerance, seeds):
    for seed in seeds:
        grid, flow, c0, amplitudes, peclet = make_random_case(seed, kernel)
        dt = mk.Solver(grid, flow, scheme="rk4").time_step(amplitudes)
        c = mk.Solver(grid, flow, peclet=peclet, dt=dt, dtype=dtype, kernel=kernel).advance(c0, amplitudes, 7 * dt)
        u, v = (np.tensordot(amplitudes, component, 1) for component in flow.velocity(grid))
        expected = reference_solver.advance(c0, u, v, dt, 7, peclet, grid.length)
        assert c.dtype == dtype
        np.testing.assert_allclose(c, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-5)])
def test_broadband_fields_on_random_rectangles_match_reference(kernel, dtype, tolerance):
    check_random_cases(kernel, dtype, tolerance, range(18))


def test_other_vector_width_matches_reference(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", OTHER_WIDTH_SCRIPT],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("shape", "radius"), [((4, 9), 1), ((11, 7), 2), ((61, 70), 16), ((75, 139), 18)])
@pytest.mark.parametrize("is_convolved", [False, True])
def test_both_fft_products_match_reference_in_several_blocks(shape, radius, is_convolved, rng, monkeypatch):
    monkeypatch.setattr(fft_product, "uses_convolution", lambda _: is_convolved)
    monkeypatch.setattr(fft_product, "FFT_BLOCK_BYTES", 10_000)
    grid = mk.Grid(shape)
    c0 = rng.normal(size=shape)
    flow = mk.flows.random(1, radius=radius)
    dt = mk.Solver(grid, flow, scheme="rk4").time_step([1])
    stepper, state = mk.Solver(grid, flow, peclet=300, kernel="fft").stepper(c0, dt)
    stepper.step(state, [1], 5)
    (u,), (v,) = flow.truncate_to_grid(grid).velocity(grid)
    assert (stepper.plan.operator.product.nx == 0) == is_convolved
    np.testing.assert_allclose(stepper.field(state), reference_solver.advance(c0, u, v, dt, 5, 300), rtol=0, atol=1e-12)


def test_fft_kernel_skips_empty_lines_after_broadband_member(rng):
    grid = mk.Grid((24, 200))
    flow = mk.flows.random(1, radius=3)
    c0 = np.array([rng.normal(size=grid.shape), mk.fields.random(grid, radius=2)])  # the first fills the scratch
    stepper, states = mk.Solver(grid, flow, peclet=100, kernel="fft").stepper(c0, 2e-4)
    stepper.step(states, [1], 8)
    (u,), (v,) = flow.velocity(grid)
    assert np.count_nonzero(states[1]) < 0.8 * np.count_nonzero(states[0])
    expected = reference_solver.advance(c0[1], u, v, 2e-4, 8, 100)
    np.testing.assert_allclose(stepper.field(states[1]), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("n", [31, 32, 34, 36])
@pytest.mark.parametrize("is_imaginary", [False, True])
@pytest.mark.parametrize("parity", [0, 1])
def test_single_sector_matches_reference(n, is_imaginary, parity, rng):
    spectrum = np.fft.fft2(rng.normal(size=(n, n)))
    spectrum = 1j * spectrum.imag if is_imaginary else spectrum.real
    mode_numbers = np.fft.fftfreq(n, 1 / n).round()
    c0 = np.fft.ifft2(spectrum * ((mode_numbers + mode_numbers[:, None]) % 2 == parity)).real
    solver = mk.Solver(mk.Grid(n), mk.flows.shifted_cells(), dt=0.005)
    stepper, _ = solver.stepper(c0, 0.005)
    assert stepper.plan.schedule.partition_count == 1
    expected = reference_solver.advance(c0, *reference_solver.benchmark_velocity(0.3, n), 0.005, 10)
    amplitudes = reference_solver.AMPLITUDE * np.array([np.cos(0.3), np.sin(0.3)])
    np.testing.assert_allclose(solver.advance(c0, amplitudes, 0.05), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("kernel", ["stencil", "fft"])
def test_uniform_flow_translates_asymmetric_field(kernel):
    def evaluate_field(x, y):
        return np.exp(2 * np.cos(2 * np.pi * x) + np.sin(2 * np.pi * y) + 0.3 * np.sin(4 * np.pi * x))

    grid = mk.Grid((48, 64))
    flow = mk.Flow.from_velocity(np.ones(grid.shape), np.full(grid.shape, 2), grid)
    c = mk.Solver(grid, flow, dt=2e-4, kernel=kernel).advance(evaluate_field, [1], 0.15)
    np.testing.assert_allclose(c, evaluate_field(grid.x - 0.15, grid.y - 0.3), atol=1e-7)


@pytest.mark.parametrize("kernel", KERNELS)
def test_steady_shear_matches_bessel_series(kernel):
    # Along the shear, c = Im exp(iY + iz sin(X − Y)), whose coefficient on mode (n, 1 − n) is J_n(z).
    grid = mk.Grid(96)
    orders = np.arange(-60, 61)
    amplitudes = np.full(2, reference_solver.AMPLITUDE / np.sqrt(2))
    weights = 1 / np.sqrt(1 + 4 * np.pi**2 * (orders**2 + (1 - orders) ** 2))
    solver = mk.Solver(grid, mk.flows.shifted_cells(), dt=1e-3, kernel=kernel)
    for time, stored_value in REFERENCE["exact"]["steady_quarter_pi_by_time"].items():
        expected = weights @ scipy.special.jv(orders, 2 * np.pi * amplitudes[0] * float(time)) ** 2 / 2
        assert expected == pytest.approx(stored_value, rel=1e-12)
        c = solver.advance(mk.fields.sine(grid), amplitudes, float(time))
        assert mk.mix_variance(c) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("flow", "expected_kernel"),
    [(mk.flows.cellular(), "sectors"), (mk.flows.fourier_basis(2), "stencil"), (mk.flows.random(radius=12), "fft")],
)
def test_cost_model_selects_kernel_by_flow(flow, expected_kernel):
    assert mk.Solver(mk.Grid(250), flow).selected_kernel == expected_kernel
