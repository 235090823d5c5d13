"""Training runs as repeatable tasks: a finished one is skipped, and an unfinished one is resumed."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixkern.control.problem import Problem
from mixkern.dqn.policy import Mixer
from mixkern.dqn.settings import Preset
from mixkern.experiments.executors import map_in_processes
from mixkern.runs.directory import RunDirectory
from mixkern.runs.formats import RUN_FILENAMES, SETTINGS_FILENAME
from mixkern.runs.jobs import train
from mixkern.runs.mixers import load_mixer
from mixkern.runs.training_specs import SettingsMismatchError, TrainingRequest, find_resumable_run, resolve_spec
from mixkern.support.files import write_bytes
from mixkern.support.typing import PathLike


@dataclass(frozen=True)
class TrainingJob:
    """The arguments of one call of `mixkern.train`."""

    problem: Problem
    output_directory: Path
    preset: Preset = "fast"
    seed: int = 0
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    start: Mixer | PathLike | None = None
    overwrite: bool = False
    device: str = "cpu"
    workers: int = 1


def run_training_jobs(jobs: Sequence[TrainingJob], *, workers: int, progress: bool = True) -> list[Mixer]:
    """Finish every job, starting them in order in up to `workers` processes, and return their mixers.

    With fewer unfinished jobs than `workers`, each gets several threads.
    """
    unfinished_jobs = [job for job in jobs if not is_job_finished(job)]
    thread_count = max(1, workers // max(1, len(unfinished_jobs)))
    unfinished_jobs = [dataclasses.replace(job, workers=thread_count) for job in unfinished_jobs]
    map_in_processes(run_training_job, unfinished_jobs, workers=workers, progress=progress)
    return [load_mixer(job.output_directory) for job in jobs]


def is_job_finished(job: TrainingJob) -> bool:
    """Return whether a job can be skipped. Raise `ValueError` if its settings are invalid or differ from its run's."""
    request = _build_request(job)
    directory = RunDirectory(job.output_directory)
    if job.overwrite:
        return False
    try:
        return find_resumable_run(directory, request) is directory and directory.is_finished()
    except SettingsMismatchError:
        raise
    except ValueError:
        return False  # no run, or a corrupt one, which is an error of this job alone


def run_training_job(job: TrainingJob) -> None:
    """Start or resume a job in its directory. Raise `KeyboardInterrupt` if it was interrupted."""
    directory = RunDirectory(job.output_directory)
    train(
        job.problem,
        preset=job.preset,
        seed=job.seed,
        out=job.output_directory,
        start=job.start,
        resume=not job.overwrite and directory.get_latest_run().has_run(),
        overwrite=job.overwrite,
        device=job.device,
        workers=job.workers,
        progress=False,
        **job.settings,
    )
    if not find_resumable_run(directory, _build_request(job)).is_finished():
        raise KeyboardInterrupt


def run_remote_training_job(job: TrainingJob) -> dict[str, bytes]:
    """Train in a temporary directory and return its files, so that a cluster needs no shared file system."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        run = RunDirectory(temporary_directory)
        run_training_job(dataclasses.replace(job, output_directory=run.path))
        return {filename: run.get_path(filename).read_bytes() for filename in run.list_run_files()}


def store_remote_run(job: TrainingJob, files: Mapping[str, bytes]) -> None:
    """Make the result of `run_remote_training_job` the run in the job's directory."""

    def write_files(run: RunDirectory) -> None:
        for filename in reversed(RUN_FILENAMES):
            if filename in files:
                write_bytes(run.path / filename, files[filename])

    directory = RunDirectory(job.output_directory)
    with directory.lock():
        # Without overwrite, only an unfinished run of this same job may be replaced.
        if not job.overwrite and directory.get_latest_run().has_run():
            find_resumable_run(directory, _build_request(job))
        directory.stage_run(write_files)
        directory.commit_run(directory.pending)


def _build_request(job: TrainingJob) -> TrainingRequest:
    """Return a request with every setting, so that a stored run matches only if it has the preset's values too."""
    request = TrainingRequest(job.problem, job.preset, job.seed, job.settings)
    settings = resolve_spec(request, job.start).settings
    run = RunDirectory(job.output_directory).get_latest_run()
    if run.has_run() and run.read_record(SETTINGS_FILENAME)["format"] == 1:
        return request  # the presets have changed since
    return dataclasses.replace(request, settings=dataclasses.asdict(settings))
