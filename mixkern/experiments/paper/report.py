"""The reproduction's report: one Markdown page, with its figures and animations beside it."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mixkern.experiments.paper import figures
from mixkern.experiments.paper.claims import build_claims
from mixkern.experiments.paper.measurements import (
    LATE_EPISODE_COUNT,
    PAPER_EPISODE_COUNT,
    PECLETS,
    ReproductionData,
    format_peclet,
)
from mixkern.experiments.report_directory import REPORT_FILENAME, format_table
from mixkern.io.animation import animate
from mixkern.io.figures import save_figure
from mixkern.support.files import write_text

FIGURES = {
    "figure-1.png": ("Figure 1: learning", figures.plot_learning),
    "figure-2ab.png": ("Figure 2a and 2b: the protocol and a material line", figures.plot_protocol),
    "figure-2cd.png": ("Figure 2c and 2d: randomised mixers", figures.plot_randomized_mixers),
    "figure-3.png": ("Figure 3: diffusion and transfer", figures.plot_diffusion),
}
TRAINED_ANIMATION_FILENAME = "trained.webp"
RANDOM_ANIMATION_FILENAME = "random.webp"
IMAGE_FILENAMES = (*FIGURES, TRAINED_ANIMATION_FILENAME, RANDOM_ANIMATION_FILENAME)
# The Péclet numbers of the paper's agent, each mapped to the one from which the fast agent is fine-tuned to it.
FINE_TUNING_SOURCES = {math.inf: 100.0, 100.0: math.inf}


def write_report(output_directory: Path, data: ReproductionData) -> None:
    """Write the figures, the animations and the page."""
    problem = data.problem
    shown_agent = data.agents[0]
    for filename, (_, plot) in FIGURES.items():
        save_figure(plot(data), output_directory / filename)
    animate(problem, shown_agent.get_results()[0].protocol, output_directory / TRAINED_ANIMATION_FILENAME)
    animate(problem, data.median_random_result.protocol, output_directory / RANDOM_ANIMATION_FILENAME)
    grid = " × ".join(map(str, problem.grid.shape))
    case = "the benchmark" if problem.is_benchmark else "a problem that is not the benchmark"
    sections = [
        "# Konishi, Inubushi and Goto (2022), reproduced",
        f"Made by `mixkern reproduce` on {case}, at {grid}. A trained mixer is the saved policy of its run: the best "
        "of the snapshots that were evaluated. Cells give the median over seeds, and their range.",
        "## Claims",
        "Verdicts rest on the paper's agent, and count the seeds on which the statement holds. The fast agent observes "
        "the time and has another reward, so it tests the problem rather than the paper. It also plays all but its "
        "last episodes on a coarser grid, where Φ can read high, and that delays its measured convergence. Episode "
        f"numbers in the measurements are scaled from the paper's {PAPER_EPISODE_COUNT} to the length of each run.",
        _format_claims(data),
        "## Final Φ of each run",
        _format_runs(data),
        *(f"## {title}\n\n![{title}]({filename})" for filename, (title, _) in FIGURES.items()),
        "## Videos",
        f"[The trained mixer]({TRAINED_ANIMATION_FILENAME}), of the {shown_agent.name}, and "
        f"[a random mixer of median Φ]({RANDOM_ANIMATION_FILENAME}).",
        "## Beyond the paper: transfer",
        "Final Φ of the fast agent's saved policies.",
        _format_transfer(data),
        "## Beyond the paper: fine-tuning",
        "Final Φ of the fast agent. A short run has a quarter of the episodes.",
        _format_fine_tuning(data),
        "## Accuracy",
        _format_accuracy(data),
    ]
    write_text(output_directory / REPORT_FILENAME, "\n\n".join(sections) + "\n")


def format_median_range(values: ArrayLike) -> str:
    """Return the median over seeds as text, with the range if there are several values."""
    low, median, high = map(_format_number, np.percentile(np.asarray(values), [0, 50, 100]))
    return median if low == high else f"{median} ({low} to {high})"


def _format_number(value: float) -> str:
    if 0 < value < 0.01:
        return f"{value:.2e}"
    return f"{value:.3g}" if value < 1000 else f"{value:.0f}"


def _format_claims(data: ReproductionData) -> str:
    rows = []
    for claim in build_claims(data):
        paper_cells = ["not run", "none in quick mode"]
        if data.paper is not None:
            values = np.asarray(claim.measure(data.paper))
            paper_cells = [format_median_range(values), claim.format_verdict(values)]
        fast_cell = format_median_range(claim.measure(data.fast))
        rows.append([claim.statement, claim.measurement, claim.format_range(), *paper_cells, fast_cell])
    return format_table(
        ["The paper says", "We measure", "It holds for", "Paper's agent", "Verdict", "Fast agent"], rows
    )


def _format_runs(data: ReproductionData) -> str:
    rows = []
    for agent in data.agents:
        for peclet in FINE_TUNING_SOURCES:
            columns = [
                agent.get_final_mix_variances(peclet),
                agent.compute_episode_mix_variances([PAPER_EPISODE_COUNT], peclet)[:, 0],
                agent.compute_late_medians(peclet),
            ]
            for seed, values in enumerate(np.transpose(columns)):
                label = f"{agent.name.capitalize()}, Pe = {format_peclet(peclet)}, seed {seed}"
                rows.append([label, *map(_format_number, values)])
    return format_table(["Run", "Saved policy", "Last episode", f"Median of the last {LATE_EPISODE_COUNT}"], rows)


def _format_transfer(data: ReproductionData) -> str:
    rows = []
    for trained_at in PECLETS:
        cells = [format_median_range(data.fast.get_final_mix_variances(trained_at, used_at)) for used_at in PECLETS]
        rows.append([f"Pe = {format_peclet(trained_at)}", *cells])
    return format_table(["Trained at", *(f"Used at Pe = {format_peclet(used_at)}" for used_at in PECLETS)], rows)


def _format_fine_tuning(data: ReproductionData) -> str:
    rows = []
    for target, source in FINE_TUNING_SOURCES.items():
        columns = [data.fast.get_final_mix_variances(source, target)]
        columns += [agent.get_final_mix_variances(target) for agent in (data.tuned, data.short, data.fast)]
        rows.append([f"Pe = {format_peclet(source)} → {format_peclet(target)}", *map(format_median_range, columns)])
    header = ["Transfer", "Unchanged", "Fine-tuned, short run", "Random weights, short run", "Random weights, full run"]
    return format_table(header, rows)


def _format_accuracy(data: ReproductionData) -> str:
    results = data.evaluator.results
    finest_grid = " × ".join(map(str, max(result.evaluation_grid for result in results.values())))
    rows = [(label, result.format_value()) for label, result in sorted(results.items()) if not result.converged]
    summary = (
        f"The tables rest on {len(results)} protocols, each refined until its Φ is within 10 % of the converged value, "
        f"on grids up to {finest_grid}. Learning curves, histograms and the scan of ω are not refined."
    )
    if not rows:
        return summary
    return f"{summary} These reached the cost limit first:\n\n{format_table(['Protocol', 'Final Φ'], rows)}"
