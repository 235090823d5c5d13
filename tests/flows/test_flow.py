import numpy as np
import pytest
import scipy.interpolate

import mixkern as mk
from tests import reference_solver

GRID = mk.Grid((21, 32), length=(2.0, 3.0))
X = 2 * np.pi * GRID.x / 3
Y = 2 * np.pi * GRID.y / 2


def test_constructors_agree():
    psi = np.sin(X + 2 * Y)
    u = 2 * np.pi * np.cos(X + 2 * Y) + 0.5
    v = -2 * np.pi / 3 * np.cos(X + 2 * Y)
    wavenumber_squared = (2 * np.pi) ** 2 + (2 * np.pi / 3) ** 2
    flows = [
        mk.Flow.from_velocity(u, v, GRID),
        mk.Flow.from_streamfunction(psi, GRID, mean=(0.5, 0)),
        mk.Flow.from_streamfunction([lambda x, y: np.sin(2 * np.pi * (x / 3 + y))], GRID, mean=(0.5, 0)),
        mk.Flow.from_vorticity(wavenumber_squared * psi, GRID, mean=(0.5, 0)),
        mk.Flow.from_modes({(2, 1): -1j}, length=(2, 3), mean=(0.5, 0)),
        mk.Flow.from_modes({(-2, -1): 1j}, length=(2, 3), mean=(0.5, 0)),
    ]
    for flow in flows:
        assert flow.modes.tolist() == [[2, 1]]
        np.testing.assert_allclose(flow.velocity(GRID), [[u], [v]], atol=1e-13)
        np.testing.assert_allclose(flow.evaluate_velocity(GRID.x, GRID.y), [[u], [v]], atol=1e-13)
        assert flow.energy_gram_matrix.item() == pytest.approx(np.mean(u**2 + v**2) / 2)
        assert flow.enstrophy_gram_matrix.item() == pytest.approx(wavenumber_squared**2 / 4)


@pytest.mark.parametrize("boundary", ["periodic", "wall"])
def test_enstrophy_gram_matrix_matches_finite_differences(boundary):
    grid = mk.Grid((12, 15), length=(2, 3), boundary=boundary)
    flow = mk.flows.random(3, length=(2, 3), boundary=boundary)
    step = 1e-5
    gradients = [
        np.subtract(flow.evaluate_velocity(grid.x + dx, grid.y + dy), flow.evaluate_velocity(grid.x - dx, grid.y - dy))
        for dx, dy in step / 2 * np.eye(2)
    ]
    expected = np.einsum("dciyx,dcjyx->ij", gradients, gradients) / (2 * grid.size * step**2)
    np.testing.assert_allclose(flow.enstrophy_gram_matrix, expected, rtol=1e-7)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sampled_benchmark_flow_selects_sector_kernel(dtype):
    grid = mk.Grid(250)
    u, v = np.array(reference_solver.benchmark_velocity(0.3), dtype)
    assert mk.Solver(grid, mk.Flow.from_velocity(u, v, grid)).selected_kernel == "sectors"


def test_compressible_velocity_is_rejected_with_its_divergence():
    with pytest.raises(ValueError, match=f"rms of {2 * np.pi / 3 / np.sqrt(2):.3g}.*project=True"):
        mk.Flow.from_velocity(np.sin(X) + np.sin(Y), 0 * X, GRID)


def test_projection_reports_removed_fraction():
    with pytest.warns(mk.AccuracyWarning, match="60.0%"):
        flow = mk.Flow.from_velocity(3 * np.sin(X) + 4 * np.sin(Y), 0 * X, GRID, project=True)
    np.testing.assert_allclose(flow.velocity(GRID), [[4 * np.sin(Y)], [0 * X]], atol=1e-14)
    assert flow.removed_fraction == pytest.approx(0.6)


def test_nyquist_mode_warns():
    with pytest.warns(mk.AccuracyWarning, match="Nyquist"):
        mk.Flow.from_streamfunction(np.cos(16 * X), GRID)


def test_periodic_vorticity_with_mean_is_rejected():
    with pytest.raises(ValueError, match=r"omega has a mean of 0\.5"):
        mk.Flow.from_vorticity(0.5 + np.sin(X), GRID)


def test_project_must_be_boolean():
    with pytest.raises(TypeError, match="project must be True or False"):
        mk.Flow.from_velocity(np.sin(Y), 0 * X, GRID, project="false")


def test_advection_through_velocity_snapshots_matches_closed_form():
    times = np.array([0, 0.25, 0.5])
    u = np.multiply.outer([0, 1, 0.5], np.sin(Y))
    weights = scipy.interpolate.make_interp_spline(times, np.eye(3), k=1)
    frames = mk.Solver(GRID, mk.Flow.from_velocity(u, 0 * u, GRID)).evolve(np.cos(X), weights, times)
    displacement = np.trapezoid(u, times, axis=0)
    np.testing.assert_allclose(frames[-1], np.cos(X - 2 * np.pi / 3 * displacement), atol=1e-5)
