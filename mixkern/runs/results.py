"""Writing what a run achieved: the protocol first, then the fields and the figure, and result.json last."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

lazy from matplotlib.figure import Figure

from mixkern.control.evaluation import ConvergedResult, evaluate_protocol
from mixkern.control.parameterizations import StirringProtocol
from mixkern.control.problem import Problem
from mixkern.io.export import get_coordinates
from mixkern.io.protocols import write_protocol
from mixkern.runs.directory import RunDirectory
from mixkern.runs.formats import FIELDS_FILENAME, FIGURE_FILENAME, PROTOCOL_FILENAME, RESULT_FILENAME, Record
from mixkern.support.warnings import emit_warning, suppress_accuracy_warnings
lazy from mixkern.io.figures import save_figure
lazy from mixkern.plotting.figures import ProgressCurve, plot_run_summary


def write_protocol_file(run: RunDirectory, problem: Problem, protocol: StirringProtocol) -> None:
    """Write protocol.csv: the angles if they determine the protocol, else the amplitudes. It has the first member's."""
    amplitudes = protocol.amplitudes
    if protocol.theta is None or problem.time_averaged_constraint:
        table = amplitudes.reshape(-1, *amplitudes.shape[-2:])[0]
    else:
        table = protocol.theta.reshape(-1, protocol.theta.shape[-1])[0]
    write_protocol(run.path / PROTOCOL_FILENAME, table, problem.horizon)


def evaluate_with_fallback(
    problem: Problem, protocol: StirringProtocol, *, job_seconds: float = 0.0, workers: int = 1
) -> ConvergedResult:
    """Return the converged result. If refinement fails, warn and return the result on the problem's own grid."""
    try:
        return evaluate_protocol(problem, protocol, job_seconds=job_seconds, workers=workers)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    report = evaluate_protocol(problem, protocol, cost_limit=0.0, workers=workers)
    message = f"the check on finer grids failed ({cause}), so the result is that of grid={problem.grid.shape}"
    return dataclasses.replace(report, warnings=(*report.warnings, message))


def write_result(
    run: RunDirectory, report: ConvergedResult, details: Record, progress: ProgressCurve | None = None
) -> None:
    """Write fields.npz, figure.png and result.json. `details` are the job's own entries of result.json."""
    problem = report.problem
    run.write_record(FIELDS_FILENAME, get_coordinates(problem, report.run) | {"field": report.run.field})
    write_optional_figure(run.path / FIGURE_FILENAME, lambda: _plot_summary(report, progress))
    record = report.to_dict() | {"peclet": problem.peclet}
    if problem.is_dimensional:
        record["effective_peclet"] = problem.effective_peclet
    protocol = {"theta": report.protocol.theta, "amplitudes": report.protocol.amplitudes}
    run.write_record(RESULT_FILENAME, record | details | protocol)


def write_optional_figure(path: Path, plot: Callable[[], Figure]) -> None:
    """Plot and save a figure. A failure is only a warning."""
    try:
        save_figure(plot(), path)
    except Exception as error:
        emit_warning(f"{path} was not written: {type(error).__name__}: {error}")


def _plot_summary(report: ConvergedResult, progress: ProgressCurve | None) -> Figure:
    """Plot the reported history beside the resolved field of the first member."""
    problem = report.resolved_problem
    amplitudes = report.protocol.amplitudes
    with suppress_accuracy_warnings():
        field = problem.simulate(amplitudes=amplitudes.reshape(-1, *amplitudes.shape[-2:])[0]).field
    return plot_run_summary(problem, dataclasses.replace(report.run, field=field), progress)
