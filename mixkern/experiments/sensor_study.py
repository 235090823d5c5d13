"""How the performance of a feedback mixer depends on its number of point sensors."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.figure import Figure

from mixkern.control.problem import Problem
from mixkern.dqn.settings import resolve_settings
from mixkern.envs.sensors import arrange_sensor_lattice
from mixkern.experiments.comparison import (
    DEFAULT_FIELD_RADIUS,
    FIXED_PROTOCOL_LABEL,
    OPTIMIZATION_FIELD_COUNT,
    ComparisonResult,
    UnseenFieldTest,
    compute_median_interval,
)
from mixkern.experiments.report_directory import REPORT_FILENAME, format_table, open_report_directory
from mixkern.experiments.training_jobs import TrainingJob, run_training_jobs
from mixkern.io.figures import save_figure
from mixkern.plotting.canvas import create_subplots
from mixkern.support.files import write_text
from mixkern.support.parallel import resolve_worker_count
from mixkern.support.typing import PathLike
from mixkern.support.validation import validate_instance, validate_integer, validate_positive_float

DEFAULT_PECLET = 100.0
FIGURE_FILENAME = "sensors.png"
MANIFEST_FILENAME = "sensor-study.json"
_TEST_SEED = 0


class _Agent(NamedTuple):
    """One training run of the study."""

    sensor_count: int | None  # None for the spectral observation
    seed: int

    @property
    def observation_label(self) -> str:
        return "Spectral observation" if self.sensor_count is None else f"{self.sensor_count} sensors"

    @property
    def label(self) -> str:
        return f"{self.observation_label}, seed {self.seed}"

    @property
    def run_name(self) -> str:
        observation = "spectral" if self.sensor_count is None else f"sensors-{self.sensor_count}"
        return f"{observation}-seed-{self.seed}"


def run_sensor_study(
    out: PathLike,
    *,
    problem: Problem | None = None,
    sensors: Sequence[int] = (4, 16, 64),
    noise: float = 0.05,
    seeds: int = 1,
    episodes: int | None = None,
    count: int = 200,
    evaluations: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Train feedback mixers on lattices of point sensors, and test them on unseen fields.

    The references are a feedback mixer with the spectral observation, and one fixed protocol for all fields, as in
    `compare_policies`. A second call skips finished training runs and resumes unfinished ones. With more than one
    worker the runs are separate processes, so a script must call this under ``if __name__ == "__main__":``.

    Parameters
    ----------
    out : path
        Directory for ``report.md``, ``sensors.png`` and the training runs.
    problem : Problem, optional
        The problem, whose initial field is replaced. The default is the benchmark at Pe = 100.
    sensors : sequence of int, default (4, 16, 64)
        Numbers of sensors, each a square.
    noise : float, default 0.05
        Standard deviation of the white noise on the readings, relative to their rms, in training and in the test.
        The spectral mixer has this noise in the test only.
    seeds : int, default 1
        Number of training runs for each observation.
    episodes : int, optional
        Episodes of each run. The default is that of the ``feedback`` preset.
    count : int, default 200
        Number of test fields.
    evaluations : int, optional
        Evaluation budget of the search for the fixed protocol.
    workers : int, optional
        Number of cores; by default all. It does not affect the result.
    overwrite : bool, default False
        Whether to repeat the training runs and replace the report of an earlier study.
    progress : bool, default True
        Whether to show progress on a terminal.

    Returns
    -------
    pathlib.Path
        The path of the report.

    Raises
    ------
    ValueError
        If an argument is out of range, or `out` holds files that would have to be replaced.
    """
    problem = Problem(peclet=DEFAULT_PECLET) if problem is None else validate_instance("problem", problem, Problem)
    if np.ndim(sensors) != 1 or len(sensors) == 0:
        raise ValueError(f"sensors must be a nonempty list of square numbers, got {sensors!r:.60}")
    sensor_counts = sorted({len(arrange_sensor_lattice(problem.grid, sensor_count)) for sensor_count in sensors})
    settings: dict[str, Any] = {} if episodes is None else {"episodes": episodes}
    field_radius = resolve_settings("feedback", **settings).field_radius or DEFAULT_FIELD_RADIUS
    arguments = {
        "sensors": sensor_counts,
        "noise": validate_positive_float("noise", noise, allow_zero=True),
        "seeds": validate_integer("seeds", seeds),
        "episodes": episodes,
        "count": count,
        "evaluations": None if evaluations is None else validate_integer("evaluations", evaluations),
    }
    workers = resolve_worker_count(workers)
    test = UnseenFieldTest(problem, field_radius, count, _TEST_SEED, workers)
    agents = [_Agent(sensor_count, seed) for sensor_count in (*sensor_counts, None) for seed in range(seeds)]

    with open_report_directory(out, MANIFEST_FILENAME, arguments, [FIGURE_FILENAME], overwrite=overwrite) as directory:
        create_job = functools.partial(TrainingJob, problem, preset="feedback", overwrite=overwrite)
        jobs = []
        for agent in agents:
            sensor_settings = {"observation": "sensors", "sensors": agent.sensor_count, "sensor_noise": noise}
            job_settings = settings if agent.sensor_count is None else settings | sensor_settings
            jobs.append(create_job(directory.get_run_path(agent.run_name), seed=agent.seed, settings=job_settings))
        mixers = run_training_jobs(jobs, workers=workers, progress=progress)

        def write_files(output_directory: Path) -> None:
            protocols = {agent.label: test.run_mixer(mixer, noise) for agent, mixer in zip(agents, mixers, strict=True)}
            protocols[FIXED_PROTOCOL_LABEL] = test.optimize_fixed_protocol(evaluations, progress=progress)
            comparison = test.evaluate_protocols(protocols)
            save_figure(_plot_medians(comparison, agents, noise), output_directory / FIGURE_FILENAME)
            write_text(output_directory / REPORT_FILENAME, _format_report(comparison, agents, test.problem, noise))

        directory.publish(write_files)
    return directory.report_path


def _format_report(comparison: ComparisonResult, agents: Sequence[_Agent], problem: Problem, noise: float) -> str:
    medians = {label: np.median(ratios) for label, ratios in comparison.ratios.items()}
    rows = [(agent.label, f"{medians[agent.label] / medians[FIXED_PROTOCOL_LABEL]:.3g}") for agent in agents]
    sections = [
        "# Feedback from point sensors",
        f"Made by `mixkern sensors` at Pe = {problem.peclet:g}, on {problem.member_count} fields that training never "
        f"drew, with {100 * noise:g} % noise on every observation. The fixed protocol is the result of `search` on "
        f"{OPTIMIZATION_FIELD_COUNT} other fields. Intervals are over the fields.",
        f"![The median against the number of sensors]({FIGURE_FILENAME})",
        str(comparison),
        format_table(("Mixer", "Median over the fixed protocol's"), rows),
    ]
    return "\n\n".join(sections) + "\n"


def _plot_medians(comparison: ComparisonResult, agents: Sequence[_Agent], noise: float) -> Figure:
    ratios = comparison.ratios
    figure, axes = create_subplots(1, 1, 7.0, 4.5)

    def draw_reference(method: str, label: str, color: str) -> None:
        axes.axhline(np.median(ratios[method]), color=color, linestyle="--", label=label)
        axes.axhspan(*compute_median_interval(ratios[method]), color=color, alpha=0.15, linewidth=0)

    draw_reference(FIXED_PROTOCOL_LABEL, "Best fixed protocol", "C3")
    sensor_counts = sorted({agent.sensor_count for agent in agents if agent.sensor_count is not None})
    for seed in sorted({agent.seed for agent in agents}):
        draw_reference(_Agent(None, seed).label, "" if seed else "Feedback, spectral observation", "C2")
        samples = [ratios[_Agent(sensor_count, seed).label] for sensor_count in sensor_counts]
        medians = np.median(samples, axis=1)
        errors = np.abs(np.transpose([compute_median_interval(sample) for sample in samples]) - medians)
        label = "" if seed else "Feedback, point sensors"
        axes.errorbar(sensor_counts, medians, errors, color="C0", marker="o", capsize=3, label=label)
    axes.set(xscale="log", yscale="log", xlabel="number of sensors", ylabel="median final / initial objective")
    axes.set_xticks(sensor_counts, map(str, sensor_counts))
    axes.set_xticks([], minor=True)
    axes.set_title(f"Unseen initial fields, {100 * noise:g} % noise, with 95 % intervals")
    axes.legend()
    return figure
