import numpy as np
import pytest

import mixkern as mk
from tests.helpers import ignore_accuracy_warnings

GRID = mk.Grid(32)
BOUNDARIES = ["periodic", "wall", ("wall", "periodic"), ("periodic", "wall")]


@pytest.mark.parametrize("point_count", [17, 32, 65])
@pytest.mark.parametrize("function", [np.sin, np.cos])
def test_repeated_endpoint_is_rejected(point_count, function):
    x, y = np.meshgrid(*[np.linspace(0, 2 * np.pi, point_count)] * 2)
    grid = mk.Grid(point_count, length=2 * np.pi)
    for constructor in mk.Flow.from_streamfunction, mk.Flow.from_vorticity:
        with pytest.raises(ValueError, match="endpoint"):
            constructor(function(x) * function(y), grid)
    with pytest.raises(ValueError, match="endpoint of the periodic axis y"):
        mk.Flow.from_velocity(np.round(function(y), 5), 0 * x, grid, project=True)


@pytest.mark.parametrize("radius", [3, 15])
def test_repeated_endpoint_of_random_velocity_is_rejected(radius):
    u, v = np.pad(mk.flows.random(2, radius=radius).velocity(GRID), [(0, 0), (0, 0), (0, 0), (0, 1)], mode="wrap")
    with pytest.raises(ValueError, match="endpoint of the periodic axis x"):
        mk.Flow.from_velocity(u, v, mk.Grid((32, 33)))


@pytest.mark.parametrize(
    ("psi", "message"),
    [
        (lambda x, y: y, "not periodic in y: its value jumps by 1 "),
        (lambda x, y: np.sin(2.1 * np.pi * x), "not periodic in x"),
        (lambda x, y: np.sin(x) * np.sin(y), "not periodic"),
        (lambda x, y: np.sin(np.pi * x) * np.sin(np.pi * y), "derivative jumps.*boundary='wall'"),
        (lambda x, y: np.sin(np.pi * (y + 1 / 64)), "derivative jumps"),
    ],
)
def test_nonperiodic_streamfunction_is_rejected(psi, message):
    with pytest.raises(ValueError, match=message):
        mk.Flow.from_streamfunction(psi, GRID)


def test_nonperiodic_velocity_is_rejected():
    with pytest.raises(ValueError, match="not periodic in y"):
        mk.Flow.from_velocity(lambda x, y: y, lambda x, y: 0, GRID, project=True)


@pytest.mark.parametrize("project", [False, True])
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (np.flipud, "rows or the columns are reversed"),
        (np.fliplr, "rows or the columns are reversed"),
        (np.transpose, "transposed, or"),
        (np.rot90, "transposed and their rows reversed"),
    ],
)
def test_misordered_axes_are_named(transform, message, project):
    (u,), (v,) = mk.flows.random(1, radius=3).velocity(GRID)
    with pytest.raises(ValueError, match=message):
        mk.Flow.from_velocity(transform(u), transform(v), GRID, project=project)


def test_projection_of_cellular_flow_with_reversed_rows_is_rejected():
    (u,), (v,) = mk.flows.cellular().velocity(GRID)
    with pytest.raises(ValueError, match="row"):
        mk.Flow.from_velocity(u[::-1], v[::-1], GRID, project=True)


@ignore_accuracy_warnings
@pytest.mark.parametrize("point_count", [8, 9, 16, 31, 64])
def test_valid_periodic_profiles_are_accepted(point_count):
    grid = mk.Grid(point_count)
    for offset in (0, 0.5):
        x = grid.x + offset / point_count
        y = grid.y + offset / point_count
        profiles = [np.cos(2 * np.pi * mode * y) for mode in range(point_count // 2)]
        profiles += [np.cos(2 * np.pi * x) * np.cos(4 * np.pi * y), np.tanh(20 * np.sin(2 * np.pi * y))]
        profiles += [np.abs(y - 0.5), np.where(y < 0.5, 1.0, -1.0), np.exp(-((x - 0.5) ** 2 + (y - 0.4) ** 2) / 0.01)]
        profiles += [mk.fields.blob(grid, x=0, y=-offset / point_count, radius=radius) for radius in (0.01, 0.03, 0.1)]
        assert len(mk.Flow.from_streamfunction(profiles, grid)) == len(profiles)
        poiseuille = mk.Flow.from_velocity(y * (1 - y), 0 * x, grid)
        assert poiseuille.mean[0, 0] == pytest.approx(1 / 6, rel=0.02)


@ignore_accuracy_warnings
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_valid_random_flows_are_recovered(boundary, rng):
    for _ in range(40):
        shape = rng.integers(8, 40, 2)
        grid = mk.Grid(shape, length=10 ** rng.uniform(-3, 3) * rng.uniform(1, 3, 2), boundary=boundary)
        radius = rng.uniform(1, (shape.min() - 1) // 2)
        white = mk.flows.random(2, radius=radius, seed=rng, length=grid.length, boundary=boundary)
        coefficients = white.streamfunction * np.hypot(*white.modes.T) ** -rng.uniform(0, 3)
        flow = mk.Flow(grid.length, white.modes, coefficients, white.mean, white.boundary)
        expected = flow.velocity(grid)
        psi = grid.evaluate_modes(flow.modes, coefficients)
        omega = grid.evaluate_modes(flow.modes, coefficients * np.sum(flow.wavenumbers**2, axis=1))
        recovered_flows = [
            mk.Flow.from_velocity(*expected, grid),
            mk.Flow.from_streamfunction(psi, grid),
            mk.Flow.from_vorticity(omega, grid),
        ]
        for recovered in recovered_flows:
            np.testing.assert_allclose(recovered.velocity(grid), expected, atol=1e-10)
