"""Figures of runs: fields, protocols, learning curves and the spread over seeds."""

from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.image import AxesImage
lazy from matplotlib.ticker import LogFormatter

from mixkern.control.benchmark import get_published_results
from mixkern.control.objectives import OBJECTIVE_FLOOR
from mixkern.control.problem import Problem
from mixkern.control.simulation import SimulationResult
from mixkern.domain.grid import Grid
from mixkern.plotting.canvas import create_subplots
from mixkern.support.typing import Array

FIELD_COLORMAP = "gray_r"  # high values are black, as in the paper
MAX_AMPLITUDE_LINES = 4  # more basis flows are drawn as an image

_SUMMARY_MARGINS = {"left": 0.09, "right": 0.94, "bottom": 0.07, "top": 0.95, "wspace": 0.4, "hspace": 0.26}


class ProgressCurve(NamedTuple):
    """The progress of a search against its cost. Each curve is a pair (cost, value)."""

    title: str
    unit: str  # of the cost
    measure: str  # the label of the value
    best: tuple[Array, Array]
    tried: tuple[Array, Array] | None = None
    best_label: str = "best so far"
    shows_mix_variance: bool = False  # whether published values of the final Φ belong on the axes


def draw_field(axes: Axes, field: Array, grid: Grid, title: str, like: Array | None = None) -> AxesImage:
    """Draw a field with y upward, over the range of `like` or else its own."""
    reference = field if like is None else like
    ly, lx = grid.length
    left = grid.x[0, 0] - lx / grid.shape[1] / 2
    bottom = grid.y[0, 0] - ly / grid.shape[0] / 2
    axes.set(title=title, xlabel="x", ylabel="y")
    extent = (left, left + lx, bottom, bottom + ly)
    image = axes.imshow(field, FIELD_COLORMAP, origin="lower", extent=extent, interpolation="hanning")
    image.set_clim(reference.min(), reference.max())
    return image


def draw_protocol(axes: Axes, protocol: Array, times: Array, **style: Any) -> None:
    """Draw angles (intervals,) or amplitudes (intervals, m) over time."""
    if protocol.ndim == 1:
        axes.stairs(protocol / np.pi, times, baseline=None, linewidth=1.5, **style)
        axes.set(xlabel="t", ylabel="θ / π")
    elif protocol.shape[1] <= MAX_AMPLITUDE_LINES:
        for flow_number, amplitudes in enumerate(protocol.T, 1):
            axes.stairs(amplitudes, times, baseline=None, linewidth=1.5, label=f"flow {flow_number}", **style)
        axes.set(xlabel="t", ylabel="amplitude")
        axes.legend(fontsize="small")
    else:
        limit = np.abs(protocol).max()
        flow_edges = np.arange(protocol.shape[1] + 1) + 0.5
        mesh = axes.pcolormesh(times, flow_edges, protocol.T, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set(xlabel="t", ylabel="basis flow")
        axes.figure.colorbar(mesh, label="amplitude")


def draw_published(axes: Axes, problem: Problem) -> None:
    """Mark the published values of Φ(1), if `problem` has any."""
    for result in get_published_results(problem):
        if result.lower == result.upper:
            axes.axhline(result.lower, color="C2", linestyle="--", linewidth=1, label=result.label)
        else:
            axes.axhspan(result.lower, result.upper, color="C2", alpha=0.2, linewidth=0, label=result.label)


def draw_progress(axes: Axes, progress: ProgressCurve, problem: Problem | None = None) -> None:
    """Draw a learning curve. Its scale is logarithmic for a mixing problem."""
    if progress.tried is not None:
        axes.plot(*progress.tried, ".", markersize=1.5, alpha=0.3, label=f"each {progress.unit}")
    axes.plot(*progress.best, "C1", drawstyle="steps-post", label=progress.best_label)
    if problem is not None:
        _set_logarithmic_y_axis(axes)
        if progress.shows_mix_variance:
            draw_published(axes, problem)
    axes.set(title=progress.title, xlabel=progress.unit, ylabel=progress.measure)
    axes.legend(fontsize="small", loc="best" if problem is None else "upper right", markerscale=5)


def plot_learning_curve(progress: ProgressCurve) -> Figure:
    """Return the figure of a training run on an environment other than a `Problem`."""
    figure, axes = create_subplots(1, 1, 6.0, 4.0)
    draw_progress(axes, progress)
    return figure


def plot_run_summary(problem: Problem, run: SimulationResult, progress: ProgressCurve | None = None) -> Figure:
    """Return a run's figure: the progress or else the initial field, the objective, the protocol and the final field.

    `run.field` must lie on `problem.grid`. The fields and the protocol are those of an ensemble's first member.
    """
    figure, ((first_axes, objective_axes), (protocol_axes, field_axes)) = create_subplots(2, 2, 5.0, 4.0)
    figure.set_layout_engine(None)  # a constrained layout would draw the figure twice
    figure.subplots_adjust(**_SUMMARY_MARGINS)
    member_note = ", first member" if problem.is_ensemble else ""
    initial = _get_first(problem.initial, 2)
    if progress is None or np.ptp(progress.best[0]) == 0:  # a method that builds one protocol has no curve
        figure.colorbar(draw_field(first_axes, initial, problem.grid, f"Initial field{member_note}"), label="c")
    else:
        draw_progress(first_axes, progress, problem)

    objective = np.where(run.objective > OBJECTIVE_FLOOR, run.objective, np.nan)
    objective_axes.plot(run.times, objective.T, "C0", linewidth=0.5 if problem.is_ensemble else 1.5)
    _set_logarithmic_y_axis(objective_axes)
    draw_published(objective_axes, problem)
    title = f"Objective, to {run.objective[..., -1].mean():.3g}"
    objective_axes.set(title=title, xlabel="t", ylabel=problem.objective.label)

    shows_angles = run.theta is not None and not problem.time_averaged_constraint
    protocol = _get_first(run.theta, 1) if run.theta is not None and shows_angles else _get_first(run.amplitudes, 2)
    draw_protocol(protocol_axes, protocol, run.times)
    protocol_axes.set_title(f"Protocol{member_note}" if run.amplitudes.ndim == 3 else "Protocol")

    field = _get_first(run.field, 2)
    if is_range_bounded(problem):
        field = np.clip(field, initial.min(), initial.max())  # spectral overshoot would compress the color range
    title = f"Field at t = {problem.horizon:g}{member_note}"
    figure.colorbar(draw_field(field_axes, field, problem.grid, title), label="c")
    return figure


def is_range_bounded(problem: Problem) -> bool:
    """Return whether the exact field stays within the range of its initial values."""
    return problem.source is None and not problem.decay_rate and not any(problem.mean_gradient or ())


def plot_seed_distribution(groups: dict[str, list[float]], label: str = "final Φ") -> Figure:
    """Return a plot of each group's values, with their median."""
    figure, axes = create_subplots(1, 1, 7.0, min(1.5 + 0.35 * len(groups), 100))
    for row, values in enumerate(groups.values()):
        if values:
            axes.plot(values, [row] * len(values), "C0o", alpha=0.6)
            axes.plot(np.median(values), row, "C1|", markersize=18)
    axes.set_yticks(range(len(groups)), list(groups), parse_math=False)
    axes.set(title="Each seed, and the median", xlabel=label, xscale="log", ylim=(len(groups) - 0.5, -0.5))
    return figure


def _set_logarithmic_y_axis(axes: Axes) -> None:
    """Label the ticks in plain text. The default labels build matplotlib's math parser, which is slow."""
    axes.set_yscale("log")
    axes.yaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())


def _get_first(array: Array, item_ndim: int) -> Array:
    """Return the first item along any leading batch axes."""
    return array[(0,) * (array.ndim - item_ndim)]
