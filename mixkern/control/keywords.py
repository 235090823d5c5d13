"""Validation of the keywords of `Problem`, and their defaults."""

from typing import Literal, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from mixkern import fields, flows
from mixkern.control.benchmark import BENCHMARK_FLOW, BENCHMARK_GRID_SIZE, matches_benchmark
from mixkern.control.constraints import build_constraint
from mixkern.control.discretization import DiscretizedProblem
from mixkern.control.objectives import Objective, ObjectiveName, validate_objective
from mixkern.domain.boundaries import Boundary
from mixkern.domain.grid import FieldLike, Grid, validate_field_array
from mixkern.domain.norms import resolve_length_scale
from mixkern.flows.flow import Flow
from mixkern.solver.resolution import warn_if_truncated
from mixkern.solver.solver import Solver
from mixkern.support.validation import validate_instance, validate_positive_float

MIN_RELATIVE_VARIATION = 1e-13  # below this fraction of its mean, the variation of a field is rounding error


class ProblemKeywords(TypedDict, total=False):
    """The keywords of `Problem`, which documents them."""

    grid: Grid | int | tuple[int, int] | None
    flow: Flow | None
    initial: FieldLike | None
    peclet: float | None
    diffusivity: float | None
    horizon: float
    intervals: int
    energy: float | None
    enstrophy: float | None
    time_averaged_constraint: bool
    objective: ObjectiveName | Objective
    length_scale: float | None
    source: FieldLike | None
    decay_rate: float
    mean_gradient: tuple[float, float] | None
    spectral_filter: bool
    scheme: Literal["rk4", "chebyshev"] | None
    dt: float | None
    dtype: DTypeLike


def discretize_problem(keywords: ProblemKeywords) -> DiscretizedProblem:
    """Validate a complete set of `keywords`, except `intervals`, and return the problem on its grid."""
    grid = _resolve_grid(keywords)
    solver = Solver(
        grid,
        build_default_flow(grid) if keywords["flow"] is None else keywords["flow"],
        peclet=keywords["peclet"],
        diffusivity=keywords["diffusivity"],
        source=keywords["source"],
        decay_rate=keywords["decay_rate"],
        mean_gradient=keywords["mean_gradient"],
        spectral_filter=keywords["spectral_filter"],
        scheme=keywords["scheme"],
        dt=keywords["dt"],
        dtype=keywords["dtype"],
    )
    initial = _build_default_initial(grid) if keywords["initial"] is None else keywords["initial"]
    initial = np.array(solver.validate_initial(initial, "initial"))
    if initial.ndim > 3 or not initial.size:
        raise ValueError(f"initial must be one field (ny, nx) or an ensemble (e, ny, nx), got {initial.shape}")
    initial.flags.writeable = False
    problem = DiscretizedProblem(
        solver=solver,
        initial=initial,
        horizon=validate_positive_float("horizon", keywords["horizon"]),
        constraint=build_constraint(
            solver.flow, keywords["energy"], keywords["enstrophy"], keywords["time_averaged_constraint"]
        ),
        objective=validate_objective(keywords["objective"], grid),
        length_scale=resolve_length_scale(keywords["length_scale"], grid),
    )
    if keywords["scheme"] is None and matches_benchmark(problem):
        problem = problem.replace_solver(scheme="rk4")
    _check_initial_variation(problem)
    warn_if_truncated("initial", problem.initial_states.truncated_fraction)
    return problem


def _resolve_grid(keywords: ProblemKeywords) -> Grid:
    """Return the given grid, or one on the flow's domain. Without a shape, that of the first array is used."""
    shape = keywords["grid"]
    if isinstance(shape, Grid):
        return shape
    flow = BENCHMARK_FLOW if keywords["flow"] is None else validate_instance("flow", keywords["flow"], Flow)
    if shape is None:
        shape = _find_array_shape(keywords) or get_default_shape(flow.boundary)
    return Grid(shape, length=flow.length, boundary=flow.boundary)


def _find_array_shape(keywords: ProblemKeywords) -> tuple[int, int] | None:
    objective = keywords["objective"]
    target = objective.target if isinstance(objective, Objective) else None
    for name, value in {"initial": keywords["initial"], "source": keywords["source"], "target": target}.items():
        if value is not None and not np.isscalar(value) and not _has_functions(value):
            ny, nx = validate_field_array(name, value).shape[-2:]
            return ny, nx
    return None


def _has_functions(value: FieldLike) -> bool:
    return callable(value) or (isinstance(value, list | tuple) and any(map(callable, value)))


def get_default_shape(boundary: tuple[Boundary, Boundary]) -> tuple[int, int]:
    """Return the shape of an omitted grid. A wall axis has half the points, as the solver doubles it."""
    ny, nx = (BENCHMARK_GRID_SIZE // 2 if each == "wall" else BENCHMARK_GRID_SIZE for each in boundary)
    return ny, nx


def build_default_flow(grid: Grid) -> Flow:
    """Return the benchmark's flows or, as they cross any wall, the lowest Fourier modes of a walled domain."""
    if grid.has_walls:
        return flows.fourier_basis(length=grid.length, boundary=grid.boundary)
    return flows.shifted_cells(length=grid.length)


def _build_default_initial(grid: Grid) -> FieldLike:
    """Return the lowest mode in y. Between walls that is a cosine, as a sine would have a flux through them."""
    if grid.boundary[0] == "wall":
        return np.cos(np.pi * grid.y / grid.length[0])
    return fields.sine(grid)


def _check_initial_variation(problem: DiscretizedProblem) -> None:
    if problem.is_forced:
        return
    roundoff = (MIN_RELATIVE_VARIATION * problem.initial_fields.mean(axis=(1, 2))) ** 2
    if (problem.initial_values[:, 0] <= roundoff).any():
        raise ValueError(
            f"initial has zero variance on the modes that grid={problem.solver.grid.shape} retains; "
            "give a nonuniform field, or a source or mean_gradient"
        )
