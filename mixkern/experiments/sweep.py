"""Training over seeds, Péclet numbers and settings, on local processes or a Dask cluster."""

import contextlib
import itertools
import math
import re
import warnings
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mixkern.control.problem import Problem
from mixkern.dqn.settings import Preset
from mixkern.experiments.executors import TaskOutcome, run_in_processes, run_on_cluster
from mixkern.experiments.sweep_results import (
    COLUMNS,
    Row,
    SweepResult,
    read_result_columns,
    read_summary,
    write_summary,
)
from mixkern.experiments.training_jobs import (
    TrainingJob,
    is_job_finished,
    run_remote_training_job,
    run_training_job,
    store_remote_run,
)
from mixkern.runs.directory import RunDirectory
from mixkern.runs.locking import lock_directory
from mixkern.support.callbacks import create_progress_bar
from mixkern.support.parallel import resolve_worker_count
from mixkern.support.signals import interrupt_on_sigterm
from mixkern.support.typing import PathLike
from mixkern.support.validation import validate_bool, validate_instance, validate_integer

MAX_RUN_COUNT = 10_000


class SweepJob(NamedTuple):
    """One run of a sweep. `group` names every value that distinguishes it, except the seed."""

    group: str
    training: TrainingJob

    @property
    def name(self) -> str:
        """The name of its run directory."""
        return self.training.output_directory.name


def sweep(
    problem: Problem | None = None,
    *,
    out: PathLike,
    peclet: Sequence[float] | None = None,
    diffusivity: Sequence[float] | None = None,
    seeds: int = 3,
    vary: Mapping[str, Sequence[Any]] | None = None,
    preset: Preset = "fast",
    scheduler: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> SweepResult:
    """Train a mixer for each seed, Péclet number and combination of settings.

    Each run takes one core. Finished runs in `out` are skipped, unfinished local ones are resumed, and a failed one
    does not stop the others. Local workers are spawned, so call this under ``if __name__ == "__main__":``.

    Parameters
    ----------
    problem : Problem, optional
        The default is the benchmark.
    out : str or path
        The directory for sweep.csv, sweep.png and a run directory for each run.
    peclet, diffusivity : sequence of float, optional
        The values to train at; give at most one of the two. The default is the problem's own value.
    seeds : int, default 3
        The number of seeds, counting from 0.
    vary : dict of str to sequence, optional
        The values of each training setting. A setting with one value is fixed.
    preset : {"fast", "paper", "feedback"}, default "fast"
        The base settings.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then train. It needs the extra ``mixkern[cluster]``.
    workers : int, optional
        The number of local processes; by default one for each core.
    overwrite : bool, default False
        Train every run again. Each replaces its earlier run once it is complete.
    progress : bool, default True
        Show a progress bar, if standard error is a terminal.

    Returns
    -------
    SweepResult
        A row for each requested run. sweep.csv also keeps the rows of earlier sweeps in `out`.

    Raises
    ------
    ValueError
        If a setting is invalid; if there are over 10,000 runs; if a run in `out` has other settings and `overwrite`
        is false; if sweep.csv or sweep.png is a user's file; or if `scheduler` cannot be reached.

    Warns
    -----
    UserWarning
        Each warning of a run, in its own category and with the run's name.
    """
    problem = Problem() if problem is None else validate_instance("problem", problem, Problem)
    worker_count = resolve_worker_count(workers)
    template = TrainingJob(problem, Path(out), preset, overwrite=validate_bool("overwrite", overwrite))
    jobs = _build_jobs(template, _build_problems(problem, peclet, diffusivity), validate_integer("seeds", seeds), vary)
    run_warnings = []
    with interrupt_on_sigterm(), lock_directory(out) as directory:
        rows = read_summary(directory)
        unfinished_jobs = []
        for job in jobs:
            if is_job_finished(job.training):
                rows[job.name] = _build_row(job, None)
            else:
                unfinished_jobs.append(job)
        outcomes = _run_jobs([job.training for job in unfinished_jobs], scheduler, worker_count)
        progress_bar = create_progress_bar(len(unfinished_jobs), "runs", is_enabled=progress)
        try:
            with contextlib.closing(outcomes), progress_bar:
                for outcome in outcomes:
                    job = unfinished_jobs[outcome.task_index]
                    rows[job.name] = _build_row(job, outcome.value)
                    run_warnings += [(job.name, warning) for warning in outcome.warnings]
                    progress_bar.update()
        finally:
            # Earlier rows first, then this sweep's in the order of its jobs, however the runs finished.
            ordered_rows = [rows.pop(job.name) for job in jobs if job.name in rows]
            if ordered_rows:
                write_summary(directory, SweepResult([*rows.values(), *ordered_rows], problem.objective.label))
    for name, warning in run_warnings:
        warnings.warn(f"{name}: {warning}", type(warning), stacklevel=2)
    return SweepResult(ordered_rows, problem.objective.label)


def _build_problems(
    problem: Problem, peclet: Sequence[float] | None, diffusivity: Sequence[float] | None
) -> dict[str, Problem]:
    """Return the problem at each value, by its label."""
    if peclet is not None and diffusivity is not None:
        raise ValueError(f"give peclet or diffusivity, not both; got {peclet} and {diffusivity}")
    if diffusivity is not None:
        problems = [problem.replace(diffusivity=value) for value in _validate_values("diffusivity", diffusivity)]
        return {f"diffusivity={case.diffusivity:.12g}": case for case in problems}
    problems = [problem]
    if peclet is not None:
        problems = [problem.replace(peclet=value) for value in _validate_values("peclet", peclet)]
    return {f"pe={case.peclet:.12g}": case for case in problems}


def _build_jobs(
    template: TrainingJob, problems: dict[str, Problem], seed_count: int, vary: Mapping[str, Sequence[Any]] | None
) -> list[SweepJob]:
    values_by_name = {name: _validate_values(f"vary[{name!r}]", values) for name, values in (vary or {}).items()}
    run_count = seed_count * len(problems) * math.prod(map(len, values_by_name.values()))
    if run_count > MAX_RUN_COUNT:
        raise ValueError(f"seeds, peclet and vary give {run_count} runs, over the limit of {MAX_RUN_COUNT}")
    jobs = {}
    for problem_label, values in itertools.product(problems, itertools.product(*values_by_name.values())):
        settings = dict(zip(values_by_name, values, strict=True))
        labels = [f"{name}={value}" for name, value in settings.items() if len(values_by_name[name]) > 1]
        group = " ".join([problem_label, *labels])
        for seed in range(seed_count):
            run_directory = template.output_directory / re.sub(r"[^\w=.-]", "_", f"{group} seed={seed}")
            training = TrainingJob(
                problems[problem_label], run_directory, template.preset, seed, settings, overwrite=template.overwrite
            )
            jobs[run_directory] = SweepJob(group, training)
    return list(jobs.values())


def _validate_values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise ValueError(f"{name} must be a list of one or more values, got {values!r:.60}")
    return listed


def _run_jobs(jobs: list[TrainingJob], scheduler: str | None, worker_count: int) -> Generator[TaskOutcome[None]]:
    """Yield each job's outcome once its files are in its run directory."""
    if not scheduler or not jobs:
        yield from run_in_processes(run_training_job, jobs, workers=worker_count)
        return
    with contextlib.closing(run_on_cluster(run_remote_training_job, jobs, scheduler=scheduler)) as outcomes:
        for task_index, value, task_warnings in outcomes:
            error = value if isinstance(value, BaseException) else _store_run(jobs[task_index], value)
            yield TaskOutcome(task_index, error, task_warnings)


def _store_run(job: TrainingJob, files: dict[str, bytes]) -> Exception | None:
    try:
        store_remote_run(job, files)
    except (ValueError, OSError) as error:
        return error
    return None


def _build_row(job: SweepJob, error: BaseException | None) -> Row:
    training = job.training
    row = dict.fromkeys(COLUMNS) | {
        "run": job.name,
        "group": job.group,
        "peclet": training.problem.peclet,
        "seed": training.seed,
    }
    if error is not None:
        return row | {"error": f"{type(error).__name__}: {error}"}
    return row | {"error": ""} | read_result_columns(RunDirectory(training.output_directory))
