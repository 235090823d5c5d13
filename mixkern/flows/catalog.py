"""Built-in flows. Each takes the `length` and `boundary` of its domain, as `Grid` does."""

import dataclasses

import numpy as np

from mixkern.domain.boundaries import PERIODIC, BoundaryLike, extend_to_period, validate_boundary
from mixkern.domain.grid import MIN_AXIS_POINTS, Grid, Length, validate_length
from mixkern.domain.modes import list_half_plane_modes, project_on_parity
from mixkern.flows.flow import Flow
from mixkern.support.validation import (
    check_element_count,
    create_generator,
    validate_float,
    validate_integer,
    validate_pair,
)

MAX_RANDOM_RADIUS = 2048
MAX_BASIS_RADIUS = 32  # 3208 flows on a periodic domain


def shifted_cells(*, length: Length = 1.0, boundary: BoundaryLike = "periodic") -> Flow:
    """Create the two flows of the benchmark.

    u1 = (−sin 2πx cos 2πy, cos 2πx sin 2πy), and u2 is u1 shifted by (¼, ¼).

    Parameters
    ----------
    length : float or (float, float), default 1.0
        Sides (ly, lx) of the domain. The pattern is stretched to fit, and u keeps its amplitude of 1.
    boundary : {"periodic", "wall"} or a pair of them, default "periodic"
        Walls raise `ValueError`, because u2 passes through them.
    """
    coefficient = validate_length(length)[0] / (4 * np.pi)
    modes = [{(1, 1): coefficient, (-1, 1): -coefficient}, {(1, 1): -coefficient, (-1, 1): -coefficient}]
    return _apply_boundary(Flow.from_modes(modes, length=length), boundary)


def cellular(cells: int = 1, *, length: Length = 1.0, boundary: BoundaryLike = "periodic") -> Flow:
    """Create one basis flow: u1 of `shifted_cells`, repeated along each axis.

    Parameters
    ----------
    cells : int, default 1
        Number of periods along each axis. One period has 2 × 2 vortices.
    length : float or (float, float), default 1.0
        Sides (ly, lx) of the domain.
    boundary : {"periodic", "wall"} or a pair of them, default "periodic"
        Boundary condition of the axes (y, x). The velocity is the same for each.
    """
    cells = validate_integer("cells", cells)
    coefficient = validate_length(length)[0] / (4 * np.pi * cells)
    flow = Flow.from_modes({(cells, cells): coefficient, (-cells, cells): -coefficient}, length=length)
    return _apply_boundary(flow, boundary)


def sine(
    phases: tuple[float, float] = (0.0, 0.0), *, length: Length = 1.0, boundary: BoundaryLike = "periodic"
) -> Flow:
    """Create the two shears of the alternating sine flow.

    They are (sin(2πy / ly + phases[0]), 0) and (0, sin(2πx / lx + phases[1])).

    Parameters
    ----------
    phases : (float, float), default (0, 0)
        Phases in radians.
    length : float or (float, float), default 1.0
        Sides (ly, lx) of the domain.
    boundary : {"periodic", "wall"} or a pair of them, default "periodic"
        Walls raise `ValueError`, because one of the shears passes through them.
    """
    ly, lx = validate_length(length)
    first, second = (complex(np.exp(1j * phase)) for phase in validate_pair("phases", phases, validate_float))
    modes = [{(1, 0): -ly * first / (2 * np.pi)}, {(0, 1): lx * second / (2 * np.pi)}]
    return _apply_boundary(Flow.from_modes(modes, length=length), boundary)


def random(
    count: int = 2, *, radius: float = 2.0, seed: int = 0, length: Length = 1.0, boundary: BoundaryLike = "periodic"
) -> Flow:
    """Create flows of unit rms speed, with Gaussian velocity coefficients of equal variance.

    Parameters
    ----------
    count : int, default 2
        Number of basis flows.
    radius : float, default 2.0
        From 1 to 2048. Selects the modes, as in `fourier_basis`.
    seed : int, default 0
        Seed of the random generator.
    length : float or (float, float), default 1.0
        Sides (ly, lx) of the domain.
    boundary : {"periodic", "wall"} or a pair of them, default "periodic"
        Boundary condition of the axes (y, x).
    """
    length = validate_length(length)
    boundary = validate_boundary(boundary)
    modes = list_half_plane_modes(_validate_radius(radius, MAX_RANDOM_RADIUS), boundary)
    check_element_count("count", 2 * validate_integer("count", count) * len(modes))
    speeds = create_generator(seed).normal(size=(count, 2 * len(modes))).view(complex)
    speeds = project_on_parity(modes, speeds, boundary, "odd")
    speeds /= np.sqrt(2) * np.linalg.norm(speeds, axis=1, keepdims=True)
    wavenumbers = np.hypot(*(2 * np.pi * modes / np.array(extend_to_period(length, boundary))).T)
    return Flow(length, modes, speeds / wavenumbers, np.zeros((count, 2)), boundary)


def fourier_basis(radius: float = 2.0, *, length: Length = 1.0, boundary: BoundaryLike = "periodic") -> Flow:
    """Create orthogonal flows of unit rms speed, whose stream functions are the cosine and the sine of each mode.

    The flows are ordered by increasing ``|m|``. On a wall axis the stream function has the factor sin(π j x / length)
    for j ≥ 1, which counts as the mode number j / 2.

    Parameters
    ----------
    radius : float, default 2.0
        From 1 to 32. The modes have ``0 < |m| ≤ radius`` wavelengths per side. The default gives 12 flows on a periodic
        domain and 8 in a closed one.
    length : float or (float, float), default 1.0
        Sides (ly, lx) of the domain.
    boundary : {"periodic", "wall"} or a pair of them, default "periodic"
        Boundary condition of the axes (y, x).
    """
    boundary = validate_boundary(boundary)
    is_wall = np.array(boundary) == "wall"
    terms = []
    for mode in list_half_plane_modes(_validate_radius(radius, MAX_BASIS_RADIUS), boundary):
        if is_wall.any() and (mode[0] < 0 or (mode[is_wall] == 0).any()):
            continue  # a mirror image of another mode, or a sine that vanishes
        phases = (1, -1j) if mode[~is_wall].any() else (1,)
        terms += [{(int(mode[0]), int(mode[1])): phase} for phase in phases]
    flow = Flow.from_modes(terms, length=length, boundary=boundary)
    rms_speeds = np.sqrt(2) * np.linalg.norm(flow.streamfunction * np.hypot(*flow.wavenumbers.T), axis=1)
    return dataclasses.replace(flow, streamfunction=flow.streamfunction / rms_speeds[:, None])


def _validate_radius(radius: float, maximum: int) -> float:
    if not 1 <= validate_float("radius", radius) <= maximum:
        raise ValueError(f"radius must be from 1 to {maximum}, not {radius}")
    return float(radius)


def _apply_boundary(flow: Flow, boundary: BoundaryLike) -> Flow:
    """Return a periodic flow with walls added, or raise `ValueError` if it passes through them."""
    if validate_boundary(boundary) == PERIODIC:
        return flow
    return flow.adapt_to_grid(Grid(MIN_AXIS_POINTS, length=flow.length, boundary=boundary))
