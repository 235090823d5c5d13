"""Callbacks that write to disk while a job runs."""

import dataclasses
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, override

lazy from tensorboard.summary import Writer

from mixkern.control.parameterizations import StirringProtocol
from mixkern.control.problem import Problem
from mixkern.runs.directory import RunDirectory
from mixkern.runs.formats import CHECKPOINT_FILENAME, HISTORY_FILENAME
from mixkern.support.callbacks import Callback
from mixkern.support.typing import PathLike
lazy from mixkern.dqn.history import TrainingMetrics
lazy from mixkern.dqn.trainer import Trainer
lazy from mixkern.optimizers.results import OptimizationMetrics
lazy from mixkern.runs.history import format_history_rows, write_history

MAX_CHECKPOINT_FRACTION = 0.2  # of a run's episodes, between two checkpoints
MAX_CHECKPOINT_SECONDS = 600
PROTOCOL_SAVE_SECONDS = 10


class Checkpointer(Callback["TrainingMetrics"]):
    """Writes the trainer's state often enough to meet both limits above. `seconds` is the time that this took."""

    def __init__(self, run: RunDirectory, trainer: Trainer) -> None:
        self._run = run
        self._trainer = trainer
        self._saved_episode = trainer.episode
        self._saved_time = time.perf_counter()
        self.seconds = 0.0

    @override
    def on_iteration(self, metrics: TrainingMetrics) -> None:
        unsaved_after_next_iteration = metrics.episode + self._trainer.settings.envs - self._saved_episode
        is_due = (
            unsaved_after_next_iteration > MAX_CHECKPOINT_FRACTION * metrics.total
            or time.perf_counter() - self._saved_time > MAX_CHECKPOINT_SECONDS
        )
        if is_due and metrics.episode < metrics.total:
            self.write_checkpoint()

    def write_checkpoint(self) -> None:
        """Write a checkpoint now, between two iterations."""
        start_time = time.perf_counter()
        self._run.write_record(CHECKPOINT_FILENAME, self._trainer.state_dict())
        self._saved_episode = self._trainer.episode
        self._saved_time = time.perf_counter()
        self.seconds += self._saved_time - start_time


class HistoryLogger(Callback["TrainingMetrics"]):
    """Appends each iteration's episodes to history.csv. A resumed run first drops the rows after its checkpoint."""

    def __init__(self, run: RunDirectory, trainer: Trainer, problem: Problem | None) -> None:
        self._path = run.path / HISTORY_FILENAME
        self._trainer = trainer
        self._problem = problem
        self._row_count = 0

    @override
    def on_start(self, metrics: TrainingMetrics) -> None:
        write_history(self._path, self._trainer.history, self._problem)
        self._row_count = len(self._trainer.history)

    @override
    def on_iteration(self, metrics: TrainingMetrics) -> None:
        history = self._trainer.history
        try:
            with self._path.open("a", encoding="utf-8", newline="") as file:
                file.write(format_history_rows(history, self._row_count, self._problem))
        except PermissionError:
            return  # on Windows, a spreadsheet has the file open; a later iteration appends these rows
        self._row_count = len(history)


class TensorBoardLogger(Callback["TrainingMetrics"]):
    """Writes each measured float of the metrics to an event file in `log_directory`, with the episode as the step."""

    def __init__(self, log_directory: PathLike) -> None:
        try:
            self._create_writer = Writer
        except ImportError:
            raise ValueError(f"tensorboard={log_directory} needs the extra mixkern[tensorboard]") from None
        self._log_directory = Path(log_directory)
        self._writer: Any = None

    @override
    def on_start(self, metrics: TrainingMetrics) -> None:
        self._writer = self._create_writer(str(self._log_directory))

    @override
    def on_iteration(self, metrics: TrainingMetrics) -> None:
        for name, value in dataclasses.asdict(metrics).items():
            if isinstance(value, float) and math.isfinite(value):
                self._writer.add_scalar(name, value, metrics.episode)
        self._writer.flush()

    @override
    def on_end(self) -> None:
        if self._writer is not None:
            self._writer.close()


class ProtocolSaver(Callback["OptimizationMetrics"]):
    """Passes an optimizer's best protocol to `save`: every `PROTOCOL_SAVE_SECONDS` if it improves, and at the end."""

    def __init__(self, save: Callable[[StirringProtocol], None]) -> None:
        self._save = save
        self._saved_time = time.perf_counter()
        self._best_score = math.inf
        self._unsaved_protocol: StirringProtocol | None = None

    @override
    def on_iteration(self, metrics: OptimizationMetrics) -> None:
        if metrics.best_score != self._best_score:
            self._best_score = metrics.best_score
            self._unsaved_protocol = metrics.best_protocol
        if time.perf_counter() - self._saved_time > PROTOCOL_SAVE_SECONDS:
            self._save_protocol()

    @override
    def on_end(self) -> None:
        self._save_protocol()

    def _save_protocol(self) -> None:
        if self._unsaved_protocol is not None:
            self._save(self._unsaved_protocol)
            self._unsaved_protocol = None
            self._saved_time = time.perf_counter()
