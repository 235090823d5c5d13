"""What the command line prints: a run's summary, and warnings, in any console encoding."""

import codecs
import contextlib
import io
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy from mixkern.control.benchmark import get_published_results
lazy from mixkern.control.problem import Problem
lazy from mixkern.runs.directory import RunDirectory
lazy from mixkern.runs.formats import RESULT_FILENAME
lazy from mixkern.runs.problems import read_problem

INTERRUPTED_STATUS = 130

_ERROR_HANDLER_NAME = "mixkern.transliterate"
_TRANSLITERATIONS = str.maketrans(
    {"Φ": "Phi", "θ": "theta", "π": "pi", "∞": "inf", "×": "x", "−": "-", "⁻": "^-", "¹": "1", "²": "^2", "é": "e"}
)


@contextlib.contextmanager
def configure_console() -> Iterator[None]:
    """Print each warning on one line, and transliterate characters that the console's encoding lacks."""
    codecs.register_error(_ERROR_HANDLER_NAME, _transliterate)
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.showwarning = _print_warning
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stack.callback(stream.reconfigure, errors=stream.errors)
                stream.reconfigure(errors=_ERROR_HANDLER_NAME)
        yield


def report_run(command: str, output_directory: Path, *, quiet: bool) -> int:
    """Print the summary of the run that `command` has just written, and return the exit status."""
    directory = RunDirectory(output_directory)
    runs = [run for run in (directory.pending, directory) if run.contains(RESULT_FILENAME) and run.command == command]
    run = max(runs, key=lambda run: run.get_path(RESULT_FILENAME).stat().st_mtime_ns)
    result = run.read_record(RESULT_FILENAME)
    if not quiet:
        print(*_format_summary(read_problem(run), result), f"Wrote {run.path}", sep="\n")
    return INTERRUPTED_STATUS if result.get("interrupted") else 0


def _format_summary(problem: Problem, result: dict[str, Any]) -> list[str]:
    lines = []
    prefix = "mean " if problem.is_ensemble else ""
    if not problem.objective.is_mix_variance:
        lines.append(f"Objective, {prefix}{problem.objective.label} {_format_value(result, 'objective')}")
    value = _format_value(result, "mix_variance")
    lines.append(f"{prefix}Φ({problem.horizon:g}) {value}{_format_grid_note(problem, result)}")
    if problem.is_dimensional:
        lines.append(f"Pe = U L / diffusivity = {problem.effective_peclet:.3g}")
    for published in get_published_results(problem):
        values = dict.fromkeys(f"{value:.0e}" for value in (published.lower, published.upper))
        lines.append(f"Published: {' to '.join(values)} by {published.label}")
    return lines


def _format_value(result: dict[str, Any], key: str) -> str:
    if result["converged"] is False:
        lower, upper = map(float, result[f"{key}_bounds"])
        return f"is between {lower:.3e} and {upper:.3e}"
    return f"= {result[key]:.3e}"


def _format_grid_note(problem: Problem, result: dict[str, Any]) -> str:
    ny, nx = result["evaluation_grid"] or problem.grid.shape
    if result["converged"] is False:
        return f" (not converged on the {ny} × {nx} grid)"
    if (ny, nx) != problem.grid.shape:
        return f" (converged on a {ny} × {nx} grid)"
    if result["mix_variance_refined"] is not None:
        return f" ({result['mix_variance_refined']:.3e} on a grid twice as fine)"
    return ""


def _print_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _transliterate(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_TRANSLITERATIONS)
    return text.encode("ascii", "backslashreplace").decode(), error.end
