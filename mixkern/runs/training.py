"""The stages of a training run in a directory: starting, resuming, continuing and finishing.

The files show how far a run has come, so that it can be resumed after a kill at any point:

1. settings.json, inputs.npz and checkpoint.npz: training is unfinished.
2. The final weights and history, and no checkpoint: training is finished, and the result remains to be computed.
3. result.json: the run is finished. If it is a pending run, it remains to be committed.
"""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixkern.control.evaluation import ConvergedResult, evaluate_protocol
from mixkern.control.problem import Problem
from mixkern.dqn.history import TrainingMetrics
from mixkern.dqn.policy import Mixer
from mixkern.runs.callbacks import Checkpointer, HistoryLogger
from mixkern.runs.directory import RunDirectory
from mixkern.runs.formats import (
    CHECKPOINT_FILENAME,
    FIELDS_FILENAME,
    FIGURE_FILENAME,
    HISTORY_FILENAME,
    PROTOCOL_FILENAME,
    RESULT_FILENAME,
    SETTINGS_FILENAME,
    Record,
)
from mixkern.runs.history import read_history, write_history
from mixkern.runs.mixers import load_mixer, write_weights
from mixkern.runs.results import (
    evaluate_with_fallback,
    write_optional_figure,
    write_protocol_file,
    write_result,
)
from mixkern.runs.training_specs import TrainingRequest, TrainingSpec, find_resumable_run, read_spec
from mixkern.support.callbacks import Callback
from mixkern.support.files import wrap_read_errors
from mixkern.support.warnings import emit_warning
lazy from mixkern.dqn.trainer import Trainer, TrainingDivergedError
lazy from mixkern.plotting.figures import ProgressCurve, plot_learning_curve


@dataclass(frozen=True)
class TrainingRunner:
    """How a training is executed. None of these values changes its result on the CPU."""

    device: str
    workers: int
    callbacks: Sequence[Callback[TrainingMetrics]]

    def train_in_memory(self, spec: TrainingSpec) -> Mixer:
        """Train without a directory."""
        trainer = self._build_trainer(spec)
        mixer, is_interrupted = _run_trainer(trainer, self.callbacks, None)
        if is_interrupted:
            emit_warning(_describe_interruption(mixer))
        elif mixer.problem is not None and not mixer.problem.is_grid_automatic:
            with contextlib.suppress(KeyboardInterrupt):
                mixer.rollout(workers=self.workers)  # warns if the given grid is too coarse
        return mixer

    def start_training(self, directory: RunDirectory, spec: TrainingSpec, *, overwrite: bool) -> Mixer:
        """Train a new run. `directory` is not touched until every setting has been validated."""
        trainer = self._build_trainer(spec)
        records = spec.build_records()
        with directory.lock():
            directory.check_writable(records[SETTINGS_FILENAME], overwrite=overwrite)
            run = directory.start_run(records | {CHECKPOINT_FILENAME: trainer.state_dict()})
            return self._train(directory, run, trainer, spec, {})

    def resume_training(self, directory: RunDirectory, request: TrainingRequest) -> Mixer:
        """Take a run from the stage that it has reached to its end, or continue a finished one for more episodes."""
        if not directory.get_latest_run().contains(SETTINGS_FILENAME):
            raise ValueError(f"out={directory.path} holds no run to resume; check the path, or omit resume")
        with directory.lock():
            run = find_resumable_run(directory, request, allow_more_episodes=True)
            spec = read_spec(run, request)
            if run.contains(CHECKPOINT_FILENAME) and not run.is_finished():
                trainer = self._build_trainer(spec)
                state = run.read_record(CHECKPOINT_FILENAME)
                with wrap_read_errors(run.get_path(CHECKPOINT_FILENAME), "run file"):
                    trainer.load_state_dict(state)
                return self._train(directory, run, trainer, spec, {"resumed_from_episode": trainer.episode})
            if spec.continued_from_episode is not None:
                return self._continue_training(directory, spec)
            if run.is_finished():
                directory.commit_run(run)
                return load_mixer(directory.path)
            mixer = _load_trained_mixer(run, spec.settings.episodes)
            return self._finish_run(directory, run, mixer, {"episodes": len(mixer.history), "interrupted": False})

    def _continue_training(self, directory: RunDirectory, spec: TrainingSpec) -> Mixer:
        """Train on from a finished run, which is replaced only when the longer one is complete."""
        assert spec.continued_from_episode is not None
        trainer = self._build_trainer(spec)
        trainer.extend_mixer(_load_trained_mixer(directory, spec.continued_from_episode))
        run = directory.start_run(spec.build_records() | {CHECKPOINT_FILENAME: trainer.state_dict()})
        return self._train(directory, run, trainer, spec, {"resumed_from_episode": trainer.episode})

    def _train(
        self, directory: RunDirectory, run: RunDirectory, trainer: Trainer, spec: TrainingSpec, details: Record
    ) -> Mixer:
        """Train with checkpoints in `run`, which is `directory` or its pending run."""
        checkpointer = Checkpointer(run, trainer)
        callbacks = [HistoryLogger(run, trainer, spec.problem), checkpointer, *self.callbacks]
        start_time = time.perf_counter()
        try:
            mixer, is_interrupted = _run_trainer(trainer, callbacks, run)
        except TrainingDivergedError as error:
            # Resuming would diverge again.
            if run is directory:
                _replace_weights(run, trainer.get_mixer())
                error.add_note(f"the best mixer before that is in {run.path}")
            else:
                directory.discard_pending_run()
            raise
        training_seconds = time.perf_counter() - start_time

        _replace_weights(run, mixer)
        write_history(run.path / HISTORY_FILENAME, mixer.history, mixer.problem)
        is_stopped = not is_interrupted and not trainer.is_finished
        if is_stopped:
            checkpointer.write_checkpoint()
        elif not is_interrupted:
            run.delete_files(CHECKPOINT_FILENAME)

        details = details | {
            "episodes": trainer.episode,
            "interrupted": is_interrupted,
            "stopped": is_stopped,
            "seconds": {
                "training": training_seconds,
                "environment": trainer.environment_seconds,
                "checkpoints": checkpointer.seconds,
            },
        }
        return self._finish_run(directory, run, mixer, details)

    def _finish_run(self, directory: RunDirectory, run: RunDirectory, mixer: Mixer, details: Record) -> Mixer:
        """Write the result of saved weights, and commit the run unless it was interrupted."""
        report = None
        if mixer.problem is None:
            write_optional_figure(run.path / FIGURE_FILENAME, lambda: plot_learning_curve(build_learning_curve(mixer)))
            best_score = np.fmax.reduce(mixer.history["score"], initial=-np.inf)
            run.write_record(RESULT_FILENAME, {"best_score": best_score} | details)
        else:
            report = self._write_problem_result(run, mixer, mixer.problem, details)
        if not run.read_record(RESULT_FILENAME)["interrupted"]:
            directory.commit_run(run)
        else:
            message = _describe_interruption(mixer)
            if run is not directory:
                message += f" in {run.path}; it replaces the earlier run when it is resumed to its end"
            emit_warning(message)
        if report is not None:
            report.emit_warnings()
        return mixer

    def _write_problem_result(
        self, run: RunDirectory, mixer: Mixer, problem: Problem, details: Record
    ) -> ConvergedResult:
        protocol = mixer.compute_protocol(problem, workers=self.workers)
        write_protocol_file(run, problem, protocol)
        report = None
        if not details["interrupted"]:
            # The cost model's time, unlike the measured one, lets a seed repeat its result.
            job_seconds = len(mixer.history) * problem.estimate_run_seconds() / problem.member_count
            with contextlib.suppress(KeyboardInterrupt):
                report = evaluate_with_fallback(problem, protocol, job_seconds=job_seconds, workers=self.workers)
        if report is None:
            report = evaluate_protocol(problem, protocol, cost_limit=0.0, workers=self.workers)
            details = details | {"interrupted": True}
        write_result(run, report, details, build_learning_curve(mixer))
        return report

    def _build_trainer(self, spec: TrainingSpec) -> Trainer:
        return Trainer(
            spec.target, spec.settings, spec.seed, start=spec.start, device=self.device, workers=self.workers
        )


def build_learning_curve(mixer: Mixer) -> ProgressCurve:
    """Return a mixer's history as a curve to plot."""
    history = mixer.history
    episodes = np.arange(1, len(history) + 1)
    if mixer.problem is None:
        best = episodes, np.fmax.accumulate(history["score"])
        tried = episodes, history["episode_return"]
        return ProgressCurve("Learning curve", "episode", "return", best, tried, best_label="best greedy policy")
    objective = mixer.problem.objective
    is_absolute = mixer.has_fixed_initial_field
    return ProgressCurve(
        "Learning curve",
        "episode",
        f"final {objective.label}" if is_absolute else f"final / initial {objective.label}",
        best=(episodes, np.fmin.accumulate(history["score"])),
        tried=(episodes, history["objective"]) if is_absolute else None,
        best_label="best greedy policy",
        shows_mix_variance=is_absolute and objective.is_mix_variance,
    )


def _run_trainer(
    trainer: Trainer, callbacks: Sequence[Callback[TrainingMetrics]], run: RunDirectory | None
) -> tuple[Mixer, bool]:
    """Train, and return the mixer to keep and whether Ctrl-C came. Before any new episode, Ctrl-C propagates."""
    first_episode = trainer.episode
    try:
        trainer.run(callbacks)
        if run is not None:
            _replace_weights(run, trainer.get_mixer())  # the selection refines the grid, and may run out of memory
        return trainer.select_mixer(), False
    except KeyboardInterrupt:
        if trainer.episode == first_episode:
            raise
        return trainer.get_mixer(), True


def _replace_weights(run: RunDirectory, mixer: Mixer) -> None:
    """Write the weights, after deleting the results of earlier ones, which an interruption has left."""
    result_filenames = (RESULT_FILENAME, FIGURE_FILENAME, FIELDS_FILENAME, PROTOCOL_FILENAME)
    run_files = run.list_run_files()
    run.delete_files(*(filename for filename in result_filenames if filename in run_files))
    write_weights(run, mixer)


def _load_trained_mixer(run: RunDirectory, episode_count: int) -> Mixer:
    """Load the mixer of a run that has no checkpoint, after checking that its training was finished."""
    mixer = load_mixer(run.path)
    history = read_history(run.get_path(HISTORY_FILENAME), mixer.problem)
    if len(history) != episode_count:
        raise ValueError(
            f"cannot resume: {run.get_path(CHECKPOINT_FILENAME)} does not exist, and {HISTORY_FILENAME} has "
            f"{len(history)} of {episode_count} episodes; fine-tune the mixer with --from (start=) instead"
        )
    return mixer


def _describe_interruption(mixer: Mixer) -> str:
    episodes = f"{len(mixer.history)} of {mixer.settings.episodes} episodes"
    return f"interrupted after {episodes}; keeping the best mixer so far"
