import numpy as np
import pytest

import mixkern as mk

CELL = mk.Grid((40, 48), length=(2, 3), boundary="wall")
CHANNEL = mk.Grid((48, 32), length=(2, 3), boundary=("wall", "periodic"))


def compute_phases(grid):
    return np.pi * grid.x / 3, np.pi * grid.y / 2


@pytest.mark.parametrize("constant", [0, 7.5])
def test_constructors_agree_in_closed_cell(constant):
    x, y = compute_phases(CELL)
    psi = np.sin(3 * x) * np.sin(y)
    u = np.pi / 2 * np.sin(3 * x) * np.cos(y)
    v = -np.pi * np.cos(3 * x) * np.sin(y)
    flows = [
        mk.Flow.from_streamfunction(psi + constant, CELL),
        mk.Flow.from_velocity(u, v, CELL),
        mk.Flow.from_vorticity(1.25 * np.pi**2 * psi, CELL),
        mk.Flow.from_modes({(1, 3): 1}, length=(2, 3), boundary="wall"),
    ]
    for flow in flows:
        assert sorted(flow.modes.tolist()) == [[-1, 3], [1, 3]]
        np.testing.assert_allclose(flow.velocity(CELL), [[u], [v]], atol=1e-12)
        assert flow.energy_gram_matrix.item() == pytest.approx(np.mean(u**2 + v**2) / 2)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_streamfunction_difference_between_walls_gives_mean_flow(is_transposed):
    x, y = compute_phases(CHANNEL)
    psi = 4 + 0.7 * CHANNEL.y + np.sin(y) * np.cos(2 * x) + np.sin(2 * y)
    if is_transposed:
        flow = mk.Flow.from_streamfunction(psi.T, mk.Grid((32, 48), length=(3, 2), boundary=("periodic", "wall")))
    else:
        flow = mk.Flow.from_streamfunction(psi, CHANNEL)
    np.testing.assert_allclose(flow.mean, [[0, -0.7] if is_transposed else [0.7, 0]], atol=1e-13)
    assert len(flow.modes) == 3


def test_poiseuille_flow_from_each_constructor():
    y = CHANNEL.y
    flows = [
        mk.Flow.from_velocity(y * (2 - y), 0 * y, CHANNEL),
        mk.Flow.from_streamfunction(y**2 - y**3 / 3, CHANNEL),
        mk.Flow.from_vorticity(2 * y - 2, CHANNEL, mean=(2 / 3, 0)),
    ]
    for flow in flows:
        np.testing.assert_allclose(flow.mean, [[2 / 3, 0]], atol=2e-4)
        np.testing.assert_allclose(flow.velocity(CHANNEL), [[y * (2 - y)], [0 * y]], atol=CHANNEL.spacing[0] / 4)


@pytest.mark.parametrize("point_count", [16, 33, 128])
def test_no_slip_flow_is_accepted_and_converges(point_count):
    grid = CELL.with_shape(point_count)
    x, y = compute_phases(grid)
    u = np.pi / 2 * np.sin(x) ** 2 * np.sin(2 * y)
    v = -np.pi / 3 * np.sin(2 * x) * np.sin(y) ** 2
    for flow in mk.Flow.from_velocity(u, v, grid), mk.Flow.from_streamfunction((np.sin(x) * np.sin(y)) ** 2 - 1, grid):
        np.testing.assert_allclose(flow.velocity(grid), [[u], [v]], atol=2 / point_count)


@pytest.mark.parametrize(
    ("create_flow", "message"),
    [
        (lambda x, y: mk.Flow.from_streamfunction(np.sin(x) * np.cos(y), CELL), "psi .* of 1.04 through .* y = 0"),
        (lambda x, y: mk.Flow.from_streamfunction([0 * x, y * np.sin(x)], CELL), "basis flow 1 .* wall at y = 2"),
        (lambda x, y: mk.Flow.from_streamfunction(y, CELL), "through the wall at x = 0"),
        (lambda x, y: mk.Flow.from_velocity(np.cos(y), 0 * x, CELL, project=True), "through the wall at x = 0"),
        (lambda x, y: mk.Flow.from_modes({}, boundary=CHANNEL.boundary, mean=(0, 2)), "of 2 through the wall at y"),
        (lambda x, y: mk.flows.sine(length=(2, 3)).adapt_to_grid(CHANNEL), "basis flow 1 .* wall at y = 0"),
    ],
)
def test_velocity_through_wall_is_rejected(create_flow, message):
    with pytest.raises(ValueError, match=message):
        create_flow(*compute_phases(CELL))


@pytest.mark.parametrize("point_count", [17, 257])
def test_samples_on_walls_are_rejected(point_count):
    profile = np.sin(np.linspace(0, np.pi, point_count))
    with pytest.raises(ValueError, match="cell-centered"):
        mk.Flow.from_streamfunction(np.outer(profile, profile), mk.Grid(point_count, boundary="wall"))


def test_periodic_shear_adapts_to_channel():
    flow = mk.Flow.from_modes({(1, 0): 1j}, length=(2, 3), mean=(0.5, 0))
    adapted = flow.adapt_to_grid(CHANNEL)
    assert adapted.boundary == CHANNEL.boundary
    assert adapted.modes.tolist() == [[2, 0]]
    np.testing.assert_allclose(adapted.evaluate_velocity(0.3, [0, 0.4]), flow.evaluate_velocity(0.3, [0, 0.4]))


def test_walled_flow_on_periodic_grid_is_rejected():
    with pytest.raises(ValueError, match="flow has walls in y"):
        mk.flows.fourier_basis(boundary="wall").adapt_to_grid(mk.Grid(16))
