import numpy as np
import pytest

import mixkern as mk
from tests import reference_solver

LENGTH = (2.0, 3.0)
BOUNDARIES = ["periodic", "wall", ("wall", "periodic"), ("periodic", "wall")]


def test_shifted_cells_matches_benchmark_velocity():
    u, v = mk.flows.shifted_cells().velocity(mk.Grid(16))
    for index, theta in enumerate((0, np.pi / 2)):
        actual = reference_solver.AMPLITUDE * np.array([u[index], v[index]])
        np.testing.assert_allclose(actual, reference_solver.benchmark_velocity(theta, 16), atol=1e-14)


def test_sine_applies_phases():
    grid = mk.Grid((21, 32), length=LENGTH)
    u, v = mk.flows.sine((0.3, 1.1), length=LENGTH).velocity(grid)
    zero = np.zeros(grid.shape)
    np.testing.assert_allclose(u, [np.sin(np.pi * grid.y + 0.3), zero], atol=1e-14)
    np.testing.assert_allclose(v, [zero, np.sin(2 * np.pi * grid.x / 3 + 1.1)], atol=1e-14)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_cellular_velocity_is_independent_of_boundary(boundary):
    grid = mk.Grid((12, 15), boundary=boundary)
    flow = mk.flows.cellular(2, boundary=boundary)
    x, y = 4 * np.pi * np.array([grid.x, grid.y])
    np.testing.assert_allclose(flow.velocity(grid), [[-np.sin(x) * np.cos(y)], [np.cos(x) * np.sin(y)]], atol=1e-14)
    assert len(flow.modes) == 2


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_random_is_seeded_with_unit_speed(boundary):
    grid = mk.Grid((21, 32), length=LENGTH, boundary=boundary)
    first, same, other = (
        np.array(mk.flows.random(3, seed=seed, length=LENGTH, boundary=boundary).velocity(grid)) for seed in (1, 1, 2)
    )
    np.testing.assert_allclose(np.mean(first**2, axis=(2, 3)).sum(axis=0), 1)
    np.testing.assert_array_equal(first, same)
    assert not np.allclose(first, other)


@pytest.mark.parametrize(
    ("radius", "boundary", "expected_count"),
    [
        (2, "periodic", 12),
        (2**0.5, "periodic", 8),
        (4, "periodic", 48),
        (2, "wall", 8),
        (2, ("wall", "periodic"), 10),
        (2, ("periodic", "wall"), 10),
    ],
)
def test_fourier_basis_is_orthonormal(radius, boundary, expected_count):
    flow = mk.flows.fourier_basis(radius, length=LENGTH, boundary=boundary)
    velocity = np.array(flow.velocity(mk.Grid(24, length=LENGTH, boundary=boundary)))
    gram_matrix = np.einsum("ciyx,cjyx->ij", velocity, velocity) / 24**2
    np.testing.assert_allclose(gram_matrix, np.eye(expected_count), atol=1e-14)


@pytest.mark.parametrize("create_flow", [mk.flows.random, mk.flows.fourier_basis])
@pytest.mark.parametrize("boundary", BOUNDARIES[1:])
def test_catalog_flows_have_no_normal_velocity_at_walls(create_flow, boundary):
    flow = create_flow(radius=3, length=LENGTH, boundary=boundary)
    positions = np.linspace(0, 2, 7)[:, None]
    if flow.boundary[0] == "wall":
        np.testing.assert_allclose(flow.evaluate_velocity(positions, [0, 2])[1], 0, atol=1e-13)
    if flow.boundary[1] == "wall":
        np.testing.assert_allclose(flow.evaluate_velocity([0, 3], positions)[0], 0, atol=1e-13)


@pytest.mark.parametrize("create_flow", [mk.flows.sine, mk.flows.shifted_cells])
def test_catalog_flow_through_wall_is_rejected(create_flow):
    with pytest.raises(ValueError, match="basis flow 1 has a velocity of 1 through the wall at y = 0"):
        create_flow(boundary=("wall", "periodic"))


@pytest.mark.parametrize("radius", [0.5, 1e4])
def test_fourier_basis_rejects_radius_out_of_range(radius):
    with pytest.raises(ValueError, match="radius must be from 1 to 32"):
        mk.flows.fourier_basis(radius)
