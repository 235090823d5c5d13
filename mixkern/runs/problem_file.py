"""Problem files: a problem and its training settings, in TOML.

The dataclass fields and the catalogs below are the released keys.
"""

import dataclasses
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mixkern import fields, flows
from mixkern.control.keywords import build_default_flow, get_default_shape
from mixkern.control.objectives import Objective
from mixkern.control.problem import Problem
from mixkern.domain.boundaries import validate_boundary
from mixkern.domain.grid import Grid
from mixkern.dqn.settings import TrainingSettings, resolve_settings
from mixkern.flows import Flow
from mixkern.io.arrays import is_array_file, read_array
from mixkern.io.fields import read_field
from mixkern.support.files import read_text, wrap_read_errors
from mixkern.support.schema import check_keys, validate_dataclass
from mixkern.support.typing import Array, PathLike
from mixkern.support.validation import validate_choice, validate_integer, validate_real_array

type _Section = str | dict[str, Any]  # a table, or its short form: the name of a kind or of a file


class _CatalogEntry[T](NamedTuple):
    build: Callable[..., T]
    keys: tuple[str, ...] = ()


_FLOW_KINDS: dict[str, _CatalogEntry[Flow]] = {
    "shifted_cells": _CatalogEntry(flows.shifted_cells),
    "cellular": _CatalogEntry(flows.cellular, ("cells",)),
    "sine": _CatalogEntry(flows.sine, ("phases",)),
    "random": _CatalogEntry(flows.random, ("count", "radius", "seed")),
    "fourier_basis": _CatalogEntry(flows.fourier_basis, ("radius",)),
}
_FIELD_KINDS: dict[str, _CatalogEntry[Array]] = {
    "sine": _CatalogEntry(fields.sine, ("mode",)),
    "stripe": _CatalogEntry(fields.stripe, ("width", "edge")),
    "blob": _CatalogEntry(fields.blob, ("x", "y", "radius")),
    "random": _CatalogEntry(fields.random, ("radius", "seed", "count")),
}
_OBJECTIVE_KEYS = ("index", "homogeneous", "square_root", "time_average", "target")


@dataclass(frozen=True, kw_only=True)
class _ProblemKeys:
    """The top level of a file. `None` stands for a key that is omitted; `Grid` and `Problem` check the values."""

    grid: Any = None
    length: Any = 1.0
    boundary: Any = "periodic"
    flow: _Section | None = None
    initial: _Section | None = None
    source: _Section | None = None
    objective: _Section | None = None
    decisions: int | None = None
    intervals: int | None = None
    peclet: float | None = None
    diffusivity: float | None = None
    horizon: float | None = None
    energy: float | None = None
    enstrophy: float | None = None
    time_averaged_constraint: bool | None = None
    decay_rate: float | None = None
    mean_gradient: tuple[float, float] | None = None
    length_scale: float | None = None
    spectral_filter: bool | None = None
    scheme: str | None = None
    dt: float | None = None
    training: dict[str, Any] = dataclasses.field(default_factory=dict)


# The keys that `Problem` takes as they are.
_PLAIN_KEYS = (
    *("peclet", "diffusivity", "horizon", "energy", "enstrophy", "time_averaged_constraint", "decay_rate"),
    *("mean_gradient", "length_scale", "spectral_filter", "scheme", "dt", "intervals"),
)


def read_problem_file(path: PathLike, *, grid: int | tuple[int, int] | None = None) -> tuple[Problem, dict[str, Any]]:
    """Return a file's problem and its validated `[training]` table. An omitted key has the benchmark's value.

    `grid` overrides the file's, before any field is sampled or resampled.
    """
    with wrap_read_errors(path, "problem file") as path:
        document = tomllib.loads(read_text(path))
        if not document:
            raise ValueError("it is empty; for the benchmark, omit the file")
        if document.get("peclet") == "∞":
            document["peclet"] = "inf"
        keys = validate_dataclass(_ProblemKeys, document if grid is None else document | {"grid": grid}, "key")
        _check_training(keys.training)
        return _build_problem(keys, path.parent), keys.training


def _check_training(training: dict[str, Any]) -> None:
    setting_names = [field.name for field in dataclasses.fields(TrainingSettings)]
    check_keys(training, ["preset", "seed", *setting_names], "setting")
    validate_integer("seed", training.get("seed", 0), 0)
    settings = {key: value for key, value in training.items() if key in setting_names}
    resolve_settings(training.get("preset", "fast"), **settings)


def _build_problem(keys: _ProblemKeys, directory: Path) -> Problem:
    shape = _get_omitted_shape(keys, directory) if keys.grid is None else keys.grid
    grid = Grid(shape, length=keys.length, boundary=keys.boundary)
    options = {name: value for name in _PLAIN_KEYS if (value := getattr(keys, name)) is not None}
    if keys.decisions is not None:
        if keys.intervals is not None:
            raise ValueError("decisions and intervals are the same number; keep one of them")
        options["intervals"] = validate_integer("decisions", keys.decisions)
    for name, section in {"initial": keys.initial, "source": keys.source}.items():
        if section is not None:
            options[name] = _build_field(name, _expand_shorthand(section), grid, directory)
    if keys.objective is not None:
        options["objective"] = _build_objective(keys.objective, grid, directory)
    flow = build_default_flow(grid) if keys.flow is None else _build_flow(_expand_shorthand(keys.flow), grid, directory)
    return Problem(grid=None if keys.grid is None else grid, flow=flow, **options)


def _expand_shorthand(section: _Section) -> dict[str, Any]:
    if isinstance(section, str):
        return {"file" if Path(section).suffix else "kind": section}
    if not isinstance(section, dict):
        raise ValueError(f"a field must be a name, a file or a table, got {section!r:.60}")
    return section


def _get_omitted_shape(keys: _ProblemKeys, directory: Path) -> tuple[int, int]:
    initial = _expand_shorthand(keys.initial or {})
    if "file" not in initial or not is_array_file(str(initial["file"])):
        return get_default_shape(validate_boundary(keys.boundary))
    ny, nx = read_array(directory / str(initial["file"]), "initial", variable=initial.get("variable")).shape[-2:]
    return ny, nx


def _build_objective(section: _Section, grid: Grid, directory: Path) -> str | Objective:
    if isinstance(section, str):
        return section
    check_keys(section, _OBJECTIVE_KEYS, "key in [objective]")
    options = dict(section)
    if "target" in options:
        options["target"] = _build_field("target", _expand_shorthand(options["target"]), grid, directory)
    return Objective(**options)


def _build_field(name: str, table: dict[str, Any], grid: Grid, directory: Path) -> Array:
    """Return a field from a file or from the catalog, multiplied by the table's `scale`."""
    options = dict(table)
    scale = validate_real_array(f"scale in [{name}]", options.pop("scale", 1.0))
    if scale.ndim:
        raise ValueError(f"scale in [{name}] must be one number, got {table['scale']!r:.60}")
    if "file" not in options:
        return scale * _build_from_catalog(name, options, _FIELD_KINDS, ("file",), grid=grid)
    check_keys(table, ["file", "variable", "scale"], f"key in [{name}]")
    return scale * read_field(directory / str(options["file"]), name, grid, options.get("variable"))


def _build_flow(table: dict[str, Any], grid: Grid, directory: Path) -> Flow:
    def get_data_grid(array: Array) -> Grid:
        ny, nx = array.shape[-2:]
        return Grid((ny, nx), length=grid.length, boundary=grid.boundary)

    for key, quantity, build in (
        ("streamfunction", "psi", Flow.from_streamfunction),
        ("vorticity", "omega", Flow.from_vorticity),
    ):
        if key in table:
            check_keys(table, [key, "variable", "mean"], "key in [flow]")
            array = read_array(directory / str(table[key]), quantity, variable=table.get("variable"))
            return build(array, get_data_grid(array), mean=table.get("mean", (0, 0)))
    if table.keys() & {"velocity", "u", "v"}:
        u, v = _read_velocity(table, directory)
        project = validate_choice("project", table.get("project", False), (False, True))
        return Flow.from_velocity(u, v, get_data_grid(u), project=project)
    file_keys = ("streamfunction", "vorticity", "velocity", "u", "v")
    return _build_from_catalog("flow", table, _FLOW_KINDS, file_keys, length=grid.length, boundary=grid.boundary)


def _read_velocity(table: dict[str, Any], directory: Path) -> tuple[Array, Array]:
    file_keys = ["velocity"] if "velocity" in table else ["u", "v"]
    check_keys(table, [*file_keys, "variable", "project"], "key in [flow]")
    u_file, v_file = (str(table.get("velocity", table.get(name, ""))) for name in "uv")
    if not (u_file and v_file):
        raise ValueError("[flow] needs velocity, a file with the arrays u and v; or u and v, a file for each")
    variables = table.get("variable", [None, None])
    if not isinstance(variables, list) or len(variables) != 2:
        raise ValueError(f'variable in [flow] must name both components, as ["u", "v"], got {variables!r:.60}')
    is_shared = u_file == v_file
    u = read_array(directory / u_file, "u", variable=variables[0] or ("u" if is_shared else None))
    v = read_array(directory / v_file, "v", variable=variables[1] or ("v" if is_shared else None))
    return u, v


def _build_from_catalog[T](
    name: str,
    table: dict[str, Any],
    catalog: Mapping[str, _CatalogEntry[T]],
    file_keys: tuple[str, ...],
    **domain: Any,
) -> T:
    options = dict(table)
    if "kind" not in options:
        check_keys(options, ["kind", *file_keys], f"key in [{name}] without a kind:")
        raise ValueError(f"[{name}] needs one of {', '.join(['kind', *file_keys])}")
    kind = str(options.pop("kind")).strip().lower()
    check_keys([kind], catalog, f"kind of {name}")
    check_keys(options, ["kind", *catalog[kind].keys], f"key in [{name}]")
    return catalog[kind].build(**domain, **options)
