"""The paper's three figures, redrawn. Each title names the agent that it shows."""

import math

import numpy as np
lazy from matplotlib import colormaps, ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from mixkern.control.problem import Problem
from mixkern.experiments.paper.claims import FIRST_HALF_EPISODES, SECOND_HALF_EPISODES
from mixkern.experiments.paper.measurements import (
    INITIAL_STAGE_END,
    MIDDLE_STAGE_END,
    PECLETS,
    ReproductionData,
    TrainedMixers,
    format_peclet,
)
from mixkern.lagrangian.stagnation import stagnation_points
from mixkern.lagrangian.trajectories import material_line
from mixkern.plotting.canvas import create_figure, create_subplots
from mixkern.plotting.figures import draw_field, draw_progress, draw_protocol, draw_published
from mixkern.runs.training import build_learning_curve
from mixkern.support.typing import Array

# The episodes, and the fractions of the horizon, that the paper's figures show.
_PROTOCOL_EPISODES = (2000, 3000, 4000)
_DIFFUSIVE_EPISODES = (1, 600, 1200, 1800, 2400, 3000)
_MATERIAL_LINE_TIMES = (0, 0.1, 0.2, 0.3, 0.36, 0.46, 0.54, 0.68)

_ARROW_COUNT = 16  # on each axis
_MATERIAL_LINE_POINT_COUNT = 400  # per length of the domain
_HISTOGRAM_BIN_COUNT = 50
_STAGNATION_MARKERS = {"elliptic": ("C3o", 7), "saddle": ("C3X", 8), "degenerate": ("C1.", 2)}
_SEED_LINE_STYLES = ("-", "--", "-.")


def plot_learning(data: ReproductionData) -> Figure:
    """Return Figure 1: the basis flows, snapshots, and the improvement of Φ with training."""
    problem = data.problem
    agent = data.agents[0]
    result = agent.get_results()[0]
    figure = create_figure(14, 7)
    figure.suptitle(f"Learning to mix at Pe = ∞: the {agent.name}, seed 0")
    top, bottom = figure.subfigures(2, height_ratios=(2, 3), squeeze=False).flat
    panels = top.subplots(1, 6, sharey=True)
    for index, axes in enumerate(panels[:2]):
        _draw_velocity(axes, problem, np.eye(2)[index], f"(a) u{'₁₂'[index]}")
    time_indices = [round(fraction * problem.intervals) for fraction in (0, INITIAL_STAGE_END, MIDDLE_STAGE_END, 1)]
    snapshots = result.resolved_problem.compute_snapshots(result.protocol, save=time_indices)
    for axes, index, snapshot in zip(panels[2:], time_indices, snapshots, strict=True):
        title = f"(b) t = {result.run.times[index]:.2g}"
        image = draw_field(axes, snapshot, result.resolved_problem.grid, title, problem.initial)
        axes.label_outer()
    top.colorbar(image, ax=panels, label="c", shrink=0.7, pad=0.01)

    decay_axes, curve_axes = bottom.subplots(1, 2)
    _draw_episodes(decay_axes, agent, math.inf, FIRST_HALF_EPISODES + SECOND_HALF_EPISODES)
    decay_axes.set_title("(c) Mix-variance during training")
    draw_progress(curve_axes, build_learning_curve(agent.mixers[math.inf][0]), problem)
    curve_axes.set_title("(d) Final mix-variance")
    return figure


def plot_protocol(data: ReproductionData) -> Figure:
    """Return Figure 2a and 2b: θ(t), the constant rates, and a material line among the stagnation points."""
    problem = data.problem
    agent = data.agents[0]
    run = agent.get_results()[0].run
    theta = np.asarray(run.theta)
    figure = create_figure(13, 10.5)
    figure.suptitle(f"The trained mixer's protocol: the {agent.name}, seed 0")
    top, bottom = figure.subfigures(2, height_ratios=(1, 1.9), squeeze=False).flat
    angle_axes, rate_axes = top.subplots(1, 2)
    for number, episode in agent.replay_episodes(math.inf, 0, _PROTOCOL_EPISODES).items():
        draw_protocol(angle_axes, np.asarray(episode.run.theta), run.times, label=f"episode {number}")
    draw_protocol(angle_axes, theta, run.times, label="trained mixer", color="black", linestyle="--")
    angle_axes.set_title("(a) Protocols")
    angle_axes.legend()
    rate_axes.semilogy(data.rotation_scan.rates, data.rotation_scan.final_mix_variances, label="θ = ω t")
    rate_axes.axhline(run.mix_variance[-1], color="black", linestyle="--", label="trained mixer")
    rate_axes.set(title="(a) Constant rates", xlabel="ω", ylabel="final Φ")
    rate_axes.legend()

    height, width = problem.grid.length
    time_indices = [round(fraction * problem.intervals) for fraction in _MATERIAL_LINE_TIMES]
    lines = material_line(
        problem.flow,
        [0, width],
        [height / 2] * 2,
        run.amplitudes[: time_indices[-1]],
        run.times[: time_indices[-1] + 1],
        spacing=width / _MATERIAL_LINE_POINT_COUNT,
    )
    for axes, index in zip(bottom.subplots(2, 4, sharex=True, sharey=True).flat, time_indices, strict=True):
        title = f"(b) t = {run.times[index]:.2g}, θ = {theta[index] / np.pi:.3g} π"
        _draw_velocity(axes, problem, run.amplitudes[index], title, color="0.7")
        axes.plot(lines[index].x % width, lines[index].y % height, "C0.", markersize=1, label="material line")
        _draw_stagnation_points(axes, problem, run.amplitudes[index])
        axes.label_outer()
    bottom.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, markerscale=1.5)
    return figure


def plot_randomized_mixers(data: ReproductionData) -> Figure:
    """Return Figure 2c and 2d: the randomized mixers, and the final fields."""
    agent = data.agents[0]
    trained = agent.get_results()[0]
    samples = data.randomized_samples[agent.name][0]
    figure = create_figure(14, 5)
    figure.suptitle(f"Randomised mixers, {data.sample_count} runs each: the {agent.name}, seed 0")
    left, right = figure.subfigures(1, 2, width_ratios=(2, 3), squeeze=False).flat
    all_values = np.concat([[trained.mix_variance], *(sample.final_mix_variances for sample in samples.values())])
    bins = np.geomspace(0.9 * all_values.min(), 1.1 * all_values.max(), _HISTOGRAM_BIN_COUNT)
    for axes, (name, sample) in zip(left.subplots(len(samples), sharex=True), samples.items(), strict=True):
        axes.hist(sample.final_mix_variances, bins.tolist())
        axes.axvline(trained.mix_variance, color="black", linestyle="--", label="trained mixer")
        axes.set(title=f"(c) {name}", xscale="log", ylabel="runs")
    axes.set_xlabel("final Φ")
    axes.xaxis.set(
        major_locator=ticker.LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=ticker.NullFormatter()
    )
    axes.legend()

    results = {"(d) Trained mixer": trained, "(d) Random mixer of median Φ": data.median_random_result}
    panels = right.subplots(1, 2, sharey=True)
    for axes, (title, result) in zip(panels, results.items(), strict=True):
        field = result.resolved_problem.simulate(result.protocol).field
        image = draw_field(axes, field, result.resolved_problem.grid, title, data.problem.initial)
        axes.label_outer()
    right.colorbar(image, ax=panels, label="c", shrink=0.7)
    return figure


def plot_diffusion(data: ReproductionData) -> Figure:
    """Return Figure 3: transfer between Pe = 100 and ∞, and training at each Péclet number."""
    figure, panels = create_subplots(len(data.agents) + 1, 2, 6.5, 3.7)
    for agent, row in zip(data.agents, panels[:-1], strict=True):
        for axes, used_at in zip(row, (math.inf, 100.0), strict=True):
            _draw_transfer(axes, agent, used_at)
    training_axes, episode_axes = panels[-1]
    for index, peclet in enumerate(PECLETS):
        for seed, mixer in enumerate(data.fast.mixers[peclet]):
            label = "" if seed else f"Pe = {format_peclet(peclet)}"
            training_axes.semilogy(*build_learning_curve(mixer).best, f"C{index}", linewidth=1, label=label)
    training_axes.set(title="Training: the fast agent, each seed", xlabel="episode", ylabel="best final Φ so far")
    training_axes.legend(fontsize="small", ncols=len(PECLETS))
    _draw_episodes(episode_axes, data.agents[0], 100.0, _DIFFUSIVE_EPISODES)
    episode_axes.set_title(f"Training at Pe = 100: the {data.agents[0].name}, seed 0")
    return figure


def _draw_velocity(axes: Axes, problem: Problem, amplitudes: Array, title: str, color: str = "black") -> None:
    grid = problem.grid.with_shape(_ARROW_COUNT)
    u, v = (np.tensordot(amplitudes, component, 1) for component in problem.flow.velocity(grid))
    axes.quiver(grid.x, grid.y, u, v, pivot="middle", color=color)
    axes.set(title=title, xlabel="x", ylabel="y", xlim=(0, grid.length[1]), ylim=(0, grid.length[0]), aspect="equal")


def _draw_stagnation_points(axes: Axes, problem: Problem, amplitudes: Array) -> None:
    points = stagnation_points(problem.flow, amplitudes)
    for kind, (style, size) in _STAGNATION_MARKERS.items():
        x, y = (coordinates[points.kind == kind] for coordinates in (points.x, points.y))
        axes.plot(x, y, style, markersize=size, clip_on=False, in_layout=False, label=kind)


def _draw_episodes(axes: Axes, agent: TrainedMixers, peclet: float, episodes: tuple[int, ...]) -> None:
    results = agent.replay_episodes(peclet, 0, episodes)
    for shade, (number, result) in zip(np.linspace(0.9, 0, len(results)), results.items(), strict=True):
        color = colormaps["viridis"](shade)
        axes.semilogy(result.run.times, result.run.mix_variance, color=color, label=f"episode {number}")
    draw_published(axes, result.problem)
    axes.set(xlabel="t", ylabel="Φ")
    axes.legend(fontsize="small", loc="lower left")


def _draw_transfer(axes: Axes, agent: TrainedMixers, used_at: float) -> None:
    for trained_at, color in ((math.inf, "C0"), (100.0, "C3")):
        for seed, result in enumerate(agent.get_results(trained_at, used_at)):
            label = f"trained at Pe = {format_peclet(trained_at)}, seed {seed}"
            style = _SEED_LINE_STYLES[seed % len(_SEED_LINE_STYLES)]
            axes.semilogy(result.run.times, result.run.mix_variance, color, linestyle=style, label=label)
    axes.set(title=f"Used at Pe = {format_peclet(used_at)}: the {agent.name}", xlabel="t", ylabel="Φ")
    axes.legend(fontsize="small", loc="lower left")
