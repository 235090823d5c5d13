"""The options that commands have in common, and the parsing of their text."""

import contextlib
import itertools
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

lazy from mixkern.control.problem import Problem
lazy from mixkern.io.fields import load_field
lazy from mixkern.runs.directory import check_inputs_preserved
lazy from mixkern.runs.locking import LOCK_FILENAME
lazy from mixkern.runs.problem_file import read_problem_file
lazy from mixkern.runs.problems import load_problem
lazy from mixkern.runs.protocols import get_protocol_peclet, load_protocol
lazy from mixkern.support.typing import Array

DEFAULT_OUTPUT_ROOT = Path("runs")

Assignments = Annotated[list[str] | None, Parameter(name="--set", consume_multiple=True)]
Quiet = Annotated[bool, Parameter(help="Print no progress bar and no summary, only warnings and errors.")]
Workers = Annotated[int | None, Parameter(help="The number of cores to use; all by default. It changes no result.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ProblemOptions:
    """The options that select and modify a problem."""

    problem: Path | None = None
    """A TOML problem file, or a run directory. The default is the problem that the input stores, or the benchmark."""
    peclet: float | None = None
    """The Péclet number; inf for no diffusion."""
    diffusivity: float | None = None
    """The diffusivity, 1 / peclet, for a problem in physical units."""
    grid: str | None = None
    """The number of grid points: N, or NY,NX."""
    initial: Path | None = None
    """An initial field: an array file or an image."""

    def resolve_problem(self, inherited_problem: Problem | None = None) -> Problem:
        """Return the problem. The options override `problem`, which replaces `inherited_problem`."""
        shape = None if self.grid is None else parse_grid(self.grid)
        changes: dict[str, Any] = {"peclet": self.peclet, "diffusivity": self.diffusivity}
        if self.problem is not None and not self.problem.is_dir():
            problem = read_problem_file(self.problem, grid=shape)[0]  # samples its fields on the new grid
        else:
            problem = load_problem(self.problem) if self.problem else inherited_problem or Problem()
            changes["grid"] = shape
        if self.initial is not None:
            changes["initial"] = load_field(self.initial, problem.grid.with_shape(shape or problem.grid.shape))
        changes = {name: value for name, value in changes.items() if value is not None}
        return problem.replace(**changes) if changes else problem

    def load_problem_and_protocol(self, source: str) -> tuple[Problem, Array]:
        """Return the problem and the protocol of a PROTOCOL argument."""
        if Path(source).is_dir():
            return self.resolve_problem(load_problem(source)), load_protocol(source)
        problem = self.resolve_problem(None if self.problem else Problem(peclet=get_protocol_peclet(source)))
        return problem, load_protocol(source, problem.horizon)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """The options of a command that writes a directory."""

    out: Path | None = None
    """The output directory. The default is under runs/."""
    overwrite: bool = False
    """Replace an earlier run there, once the new one is complete."""
    quiet: Quiet = False

    @contextlib.contextmanager
    def reserve_run_directory(self, command: str, input_paths: Iterable[Path]) -> Iterator[Path]:
        """Yield `out`, unless its run is an input; or else a new directory, which is removed if it stays empty."""
        if self.out is not None:
            check_inputs_preserved(input_paths, self.out)
            yield self.out
            return
        path = _create_unique_directory(command)
        try:
            yield path
        finally:
            if {entry.name for entry in path.iterdir()} <= {LOCK_FILENAME}:
                (path / LOCK_FILENAME).unlink(missing_ok=True)
                path.rmdir()

    def resolve_study_directory(self, command: str, input_paths: Iterable[Path]) -> Path:
        """Return the directory of a study, whose default is the same each time so that a rerun continues it."""
        path = self.out or DEFAULT_OUTPUT_ROOT / command
        if self.overwrite:
            check_inputs_preserved(input_paths, path, recursive=True)
        return path


DEFAULT_PROBLEM_OPTIONS = ProblemOptions()
DEFAULT_OUTPUT_OPTIONS = OutputOptions()


def parse_grid(text: str) -> tuple[int, int]:
    """Parse "N", "NY,NX" or "NYxNX"."""
    match = re.fullmatch(r"\s*(\d+)\s*(?:[,x×\s]\s*(\d+)\s*)?", text)
    if match is None:
        raise ValueError(f"--grid must be N or NY,NX in integers, got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def parse_assignments(assignments: list[str] | None) -> Iterator[tuple[str, str]]:
    """Split each NAME=VALUE of --set."""
    for assignment in assignments or []:
        name, separator, text = assignment.partition("=")
        if not separator:
            raise ValueError(f"--set takes NAME=VALUE, got {assignment!r}")
        yield name.replace("-", "_"), text


def parse_value(text: str) -> Any:
    """Parse a number, a boolean or a list as TOML does. Any other text is a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def parse_value_list(text: str) -> list[Any]:
    """Parse comma-separated values."""
    values = parse_value(f"[{text}]")
    return values if isinstance(values, list) else [parse_value(part) for part in text.split(",")]


def _create_unique_directory(command: str) -> Path:
    """Create runs/COMMAND, or runs/COMMAND-2 and so on. `mkdir` is atomic, so concurrent commands get their own."""
    DEFAULT_OUTPUT_ROOT.mkdir(exist_ok=True)
    path = DEFAULT_OUTPUT_ROOT / command
    suffixes = itertools.count(2)
    while True:
        try:
            path.mkdir()
        except FileExistsError:
            path = DEFAULT_OUTPUT_ROOT / f"{command}-{next(suffixes)}"
        else:
            return path
