"""Reproducing Konishi, Inubushi and Goto (2022): train the agents, draw the figures, and test the claims."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mixkern.control.benchmark import REWARD_THRESHOLDS
from mixkern.control.problem import Problem
from mixkern.dqn.policy import Mixer
from mixkern.dqn.settings import PRESETS, Preset
from mixkern.experiments.paper.measurements import PECLETS, ProtocolEvaluator, ReproductionData, TrainedMixers
from mixkern.experiments.paper.report import FINE_TUNING_SOURCES, IMAGE_FILENAMES, write_report
from mixkern.experiments.report_directory import open_report_directory
from mixkern.experiments.training_jobs import TrainingJob, run_training_jobs
from mixkern.support.parallel import resolve_worker_count
from mixkern.support.typing import PathLike
from mixkern.support.validation import validate_instance, validate_integer
from mixkern.support.warnings import suppress_accuracy_warnings

type _AgentKind = Literal["paper", "fast", "short", "tuned"]

MANIFEST_FILENAME = "reproduction.json"
MIN_INTERVAL_COUNT = 10  # the paper's three stages need several intervals each
MAX_DIFFUSIVE_PAPER_SEEDS = 2
SHORT_RUN_FRACTION = 0.25
_AGENT_NAMES: dict[_AgentKind, str] = {
    "paper": "paper's agent",
    "fast": "fast agent",
    "short": "fast agent, short run",
    "tuned": "fine-tuned fast agent",
}


class _Run(NamedTuple):
    """One training run of the reproduction."""

    kind: _AgentKind
    peclet: float
    seed: int

    @property
    def preset(self) -> Preset:
        return "paper" if self.kind == "paper" else "fast"

    @property
    def is_short(self) -> bool:
        return self.kind in {"short", "tuned"}

    @property
    def name(self) -> str:
        name = f"{self.preset}-pe-{self.peclet:g}-seed-{self.seed}"
        return f"{name}-{self.kind}" if self.is_short else name


def reproduce_paper(
    out: PathLike,
    *,
    quick: bool = False,
    problem: Problem | None = None,
    seeds: int = 3,
    episodes: int | None = None,
    samples: int = 200,
    device: str = "cpu",
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Train the agents, and write the paper's figures, its videos and a table of its claims.

    A second call skips finished training runs and resumes unfinished ones. With more than one worker the runs are
    separate processes, so a script must call this under ``if __name__ == "__main__":``.

    Parameters
    ----------
    out : path
        Directory for ``report.md``, its images and the training runs.
    quick : bool, default False
        Whether to leave out the paper's agent, and train only the fast one.
    problem : Problem, optional
        A problem with two basis flows, one initial field and at least 10 intervals. The default is the benchmark.
    seeds : int, default 3
        Number of runs of each agent at each Péclet number. The paper's agent has at most two at Pe = 100.
    episodes : int, optional
        Episodes of each run. The default is that of its preset.
    samples : int, default 200
        Number of runs of each randomized mixer.
    device : str, default "cpu"
        The torch device of the paper's agent. The fast agent's small network stays on the CPU.
    workers : int, optional
        Number of cores; by default all. Each simultaneous run of the paper's agent takes 2.5 GB of memory.
    overwrite : bool, default False
        Whether to repeat the training runs and replace the files of an earlier reproduction.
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
    problem = Problem() if problem is None else validate_instance("problem", problem, Problem)
    _check_problem(problem)
    workers = resolve_worker_count(workers)
    arguments = {
        "quick": quick,
        "seeds": validate_integer("seeds", seeds),
        "episodes": None if episodes is None else validate_integer("episodes", episodes),
        "samples": validate_integer("samples", samples),
    }
    with open_report_directory(out, MANIFEST_FILENAME, arguments, IMAGE_FILENAMES, overwrite=overwrite) as directory:

        def create_job(run: _Run) -> TrainingJob:
            episode_count = episodes or PRESETS[run.preset].episodes
            settings: dict[str, Any] = {
                "episodes": math.ceil(SHORT_RUN_FRACTION * episode_count) if run.is_short else episode_count
            }
            if run.kind == "paper" and not problem.is_benchmark:
                settings["thresholds"] = REWARD_THRESHOLDS[run.peclet]
            source = _Run("fast", FINE_TUNING_SOURCES[run.peclet], run.seed) if run.kind == "tuned" else None
            return TrainingJob(
                problem.replace(peclet=run.peclet),
                directory.get_run_path(run.name),
                preset=run.preset,
                seed=run.seed,
                settings=settings,
                start=None if source is None else directory.get_run_path(source.name),
                device=device if run.kind == "paper" else "cpu",
                overwrite=overwrite,
            )

        mixers: dict[_AgentKind, dict[float, list[Mixer]]] = defaultdict(lambda: defaultdict(list))
        for runs in _list_stages(seeds, quick=quick):
            stage_mixers = run_training_jobs(list(map(create_job, runs)), workers=workers, progress=progress)
            for run, mixer in zip(runs, stage_mixers, strict=True):
                mixers[run.kind][run.peclet].append(mixer)

        evaluator = ProtocolEvaluator(workers)
        agents = {kind: TrainedMixers(_AGENT_NAMES[kind], problem, mixers[kind], evaluator) for kind in mixers}
        with suppress_accuracy_warnings():  # the report has a section on accuracy
            data = ReproductionData(
                problem=problem.replace(peclet=math.inf),
                paper=agents.get("paper"),
                fast=agents["fast"],
                short=agents["short"],
                tuned=agents["tuned"],
                sample_count=samples,
                evaluator=evaluator,
            )
            directory.publish(lambda output_directory: write_report(output_directory, data))
    return directory.report_path


def _check_problem(problem: Problem) -> None:
    if len(problem.flow) != 2:
        raise ValueError(f"problem must have 2 basis flows, as in the paper, got {len(problem.flow)}")
    if problem.is_ensemble:
        raise ValueError(f"problem must have one initial field, got {problem.member_count}")
    if problem.intervals < MIN_INTERVAL_COUNT:
        raise ValueError(f"problem must have at least {MIN_INTERVAL_COUNT} intervals, got {problem.intervals}")


def _list_stages(seed_count: int, *, quick: bool) -> list[list[_Run]]:
    """Return groups of runs. The runs of a group are independent, and similar enough in cost to share the cores."""

    def list_runs(kind: _AgentKind, peclet: float, count: int = seed_count) -> list[_Run]:
        return [_Run(kind, peclet, seed) for seed in range(count)]

    full_runs = [run for peclet in PECLETS for run in list_runs("fast", peclet)]
    short_runs = [run for peclet in FINE_TUNING_SOURCES for run in list_runs("short", peclet)]
    tuned_runs = [run for peclet in FINE_TUNING_SOURCES for run in list_runs("tuned", peclet)]
    paper_runs = list_runs("paper", math.inf) + list_runs("paper", 100.0, min(seed_count, MAX_DIFFUSIVE_PAPER_SEEDS))
    stages = [full_runs, short_runs + tuned_runs]
    return stages if quick else [*stages, paper_runs]
