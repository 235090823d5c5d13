"""The public jobs, which add progress bars, interruption and run directories to the algorithms."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Unpack

from mixkern.control.evaluation import ConvergedResult
from mixkern.control.parameterizations import StirringProtocol
from mixkern.control.problem import Problem
from mixkern.support.callbacks import Callback, FunctionCallback, ProgressBar
from mixkern.support.files import record_input_paths
from mixkern.support.parallel import resolve_worker_count
from mixkern.support.signals import interrupt_on_sigterm
from mixkern.support.typing import Array, PathLike
from mixkern.support.validation import validate_bool, validate_instance
from mixkern.support.warnings import emit_warning
lazy from mixkern.dqn.history import TrainingMetrics
lazy from mixkern.dqn.policy import Mixer
lazy from mixkern.dqn.settings import Preset, TrainingOptions
lazy from mixkern.dqn.tasks import TrainingTarget
lazy from mixkern.optimizers.dispatch import run_optimization
lazy from mixkern.optimizers.options import Method, MethodOptions, validate_method_options
lazy from mixkern.optimizers.results import OptimizationInterrupt, OptimizationMetrics, OptimizationResult
lazy from mixkern.plotting.figures import ProgressCurve
lazy from mixkern.runs.callbacks import ProtocolSaver, TensorBoardLogger
lazy from mixkern.runs.directory import RunDirectory, check_inputs_preserved
lazy from mixkern.runs.formats import SETTINGS_FILENAME, Record
lazy from mixkern.runs.problems import build_run_records
lazy from mixkern.runs.results import (
    evaluate_with_fallback,
    write_protocol_file,
    write_result,
)
lazy from mixkern.runs.training import TrainingRunner
lazy from mixkern.runs.training_specs import TrainingRequest, resolve_spec


def train(
    problem: TrainingTarget | None = None,
    *,
    preset: Preset | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    start: Mixer | PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "cpu",
    workers: int | None = None,
    progress: bool = True,
    callback: Callable[[TrainingMetrics], bool | None] | None = None,
    tensorboard: PathLike | None = None,
    **settings: Unpack[TrainingOptions],
) -> Mixer:
    """Train a deep Q-network, and return the best greedy policy of the run.

    Ctrl-C or SIGTERM ends the run with a warning, and returns the best policy so far.

    Parameters
    ----------
    problem : Problem or gymnasium.Env or gymnasium.vector.VectorEnv, optional
        What to train on. An environment needs ``Discrete`` actions and ``Box`` observations. The default is the
        problem of `start`, or else the benchmark.
    preset : {"fast", "paper", "feedback", "gymnasium"}, optional
        The base settings. The default is that of a `start` directory, or else ``"fast"`` for a problem and
        ``"gymnasium"`` for an environment.
    seed : int, default 0
        The seed of every random stream. It gives the same run on the same kind of processor.
    out : str or path, optional
        The run directory, for the checkpoints, the history, the mixer and the result. By default nothing is written.
    start : Mixer or str or path, optional
        A mixer to fine-tune, its run directory, or the name of a pretrained one. It fixes the network architecture.
    resume : bool, default False
        Continue the run in `out` from its last checkpoint, bit for bit. Omitted arguments take their stored values,
        and given ones must equal them. A finished run is loaded, or continued if ``episodes`` is now larger.
    overwrite : bool, default False
        Replace the run in `out`, once the new one is complete.
    device : str, default "cpu"
        The torch device of the network.
    workers : int, optional
        The number of threads; by default one for each core. It does not affect the result.
    progress : bool, default True
        Show a progress bar, if standard error is a terminal.
    callback : callable, optional
        Called as ``callback(metrics)`` with a `TrainingMetrics` after each iteration. Returning True stops the run,
        which can then be resumed.
    tensorboard : str or path, optional
        A directory for TensorBoard event files. It needs the extra ``mixkern[tensorboard]``.
    **settings
        Fields of `TrainingSettings` that override the preset, such as ``episodes=3200``.

    Returns
    -------
    Mixer
        The policy, with the history of the whole run.

    Raises
    ------
    ValueError
        If a setting or a space is invalid; if training diverges; if `out` is locked, holds a run and `overwrite` is
        false, or holds a user's file under the name of a run file; or if `resume` finds no run or other settings.
    OSError
        If a file cannot be written. An earlier run and the last checkpoint are unchanged.

    Warns
    -----
    AccuracyWarning
        If a given grid is too coarse for the mixer's protocol, or the stored result is not converged.

    Examples
    --------
    >>> mixer = mk.train(mk.Problem(grid=48, peclet=100), episodes=320, out="runs/small")
    >>> mixer = mk.train(out="runs/small", resume=True, episodes=640)
    """
    validate_bool("overwrite", overwrite)
    if validate_bool("resume", resume) and (out is None or overwrite):
        raise ValueError(f"resume=True needs out and excludes overwrite, got out={out} and overwrite={overwrite}")
    callbacks = _build_callbacks("episodes", progress, callback)
    if tensorboard is not None:
        callbacks.insert(0, TensorBoardLogger(tensorboard))
    runner = TrainingRunner(device, resolve_worker_count(workers), callbacks)
    request = TrainingRequest(problem, preset, seed, settings)
    with interrupt_on_sigterm():
        if resume and out is not None:
            return runner.resume_training(RunDirectory(out), request)
        with record_input_paths() as input_paths:
            spec = resolve_spec(request, start)
        if out is None:
            return runner.train_in_memory(spec)
        check_inputs_preserved(input_paths, out)
        return runner.start_training(RunDirectory(out), spec, overwrite=overwrite)


def optimize(
    problem: Problem | None = None,
    *,
    method: Method = "gradient",
    seed: int = 0,
    evaluations: int | None = None,
    workers: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = True,
    callback: Callable[[OptimizationMetrics], bool | None] | None = None,
    **options: Unpack[MethodOptions],
) -> OptimizationResult:
    """Find an open-loop protocol that minimizes a problem's objective.

    An ensemble minimizes the mean ratio of the objective to its initial value. Ctrl-C or SIGTERM ends the
    optimization with a warning, and returns the best protocol so far.

    Parameters
    ----------
    problem : Problem, optional
        The default is the benchmark.
    method : str, default "gradient"
        ``"gradient"`` optimizes continuous controls with exact gradients, and ``"search"`` optimizes sequences of
        discrete actions. The baselines are ``"local-in-time"``, ``"steady"``, ``"constant-rate"``, ``"random"`` and
        ``"greedy"``.
    seed : int, default 0
        The seed of every random stream.
    evaluations : int, optional
        The budget of ``"gradient"`` and ``"search"``, in forward runs of the problem. The default depends on the cost
        of a run. The baselines have a fixed cost, and ignore it.
    workers : int, optional
        The number of threads; by default one for each core. It does not affect the result.
    out : str or path, optional
        The run directory, for the protocol and the result. By default nothing is written.
    overwrite : bool, default False
        Replace the run in `out`, once the new one is complete.
    progress : bool, default True
        Show a progress bar, if standard error is a terminal.
    callback : callable, optional
        Called as ``callback(metrics)`` with an `OptimizationMetrics` as the work proceeds. Returning True stops it.
    **options
        The options of `method`, which `MethodOptions` lists.

    Returns
    -------
    OptimizationResult
        The best protocol and its converged value.

    Raises
    ------
    ValueError
        If an option is invalid, or if `out` is locked, holds a run and `overwrite` is false, or holds a user's file
        under the name of a run file.
    OSError
        If a file cannot be written. An earlier run is unchanged.

    Warns
    -----
    AccuracyWarning
        If a given grid is too coarse for the protocol, or the result is not converged.

    Examples
    --------
    >>> best = mk.optimize(mk.Problem(grid=48, peclet=100), evaluations=500, out="runs/best")
    """
    problem = Problem() if problem is None else validate_instance("problem", problem, Problem)
    validate_method_options(method, options)
    callbacks = _build_callbacks("evaluations", progress, callback)
    settings = {"command": "optimize", "method": method, "seed": seed, "evaluations": evaluations, **options}
    with interrupt_on_sigterm(), contextlib.ExitStack() as stack:
        writer = None
        if out is not None:
            writer = stack.enter_context(_open_writer(out, settings, problem, validate_bool("overwrite", overwrite)))
            callbacks.insert(0, ProtocolSaver(writer.write_protocol))
        try:
            best = run_optimization(
                problem,
                method=method,
                seed=seed,
                evaluations=evaluations,
                workers=workers,
                callbacks=callbacks,
                **options,
            )
        except OptimizationInterrupt as interrupt:
            best = interrupt.result
        if writer is not None:
            details = {"evaluations": best.evaluations, "seconds": best.seconds, "interrupted": best.interrupted}
            writer.write_protocol(best.report.protocol)
            writer.finish_run(best.report, details, _build_progress_curve(problem, best))
    if best.interrupted:
        location = "" if out is None else f" in {RunDirectory(out).get_latest_run().path}"
        emit_warning(f"interrupted; keeping the best protocol so far{location}")
    best.report.emit_warnings()
    return best


def record_simulation(
    problem: Problem, table: Array, *, out: PathLike, overwrite: bool = False, workers: int | None = None
) -> ConvergedResult:
    """Run angles (intervals,) or amplitudes (intervals, m), and write the converged result to a run directory."""
    protocol = problem.validate_protocol(table) if table.ndim == 1 else problem.validate_protocol(amplitudes=table)
    return _record_protocol("simulate", problem, protocol, out, overwrite, workers)


def record_evaluation(
    mixer: Mixer, problem: Problem, *, out: PathLike, overwrite: bool = False, workers: int | None = None
) -> ConvergedResult:
    """Run a mixer's greedy policy on a problem, and write the converged result to a run directory."""
    protocol = mixer.compute_protocol(problem, workers=resolve_worker_count(workers))
    return _record_protocol("evaluate", problem, protocol, out, overwrite, workers)


def _record_protocol(
    command: str, problem: Problem, protocol: StirringProtocol, out: PathLike, overwrite: bool, workers: int | None
) -> ConvergedResult:
    worker_count = resolve_worker_count(workers)
    with interrupt_on_sigterm(), _open_writer(out, {"command": command}, problem, overwrite) as writer:
        # The protocol can be computed again, so nothing is written until it is known to run.
        report = evaluate_with_fallback(problem, protocol, workers=worker_count)
        writer.write_protocol(protocol)
        writer.finish_run(report, {})
    report.emit_warnings()
    return report


class _ProtocolRunWriter:
    """Writes the run of one protocol. The run starts at the first write, so a job that fails earlier leaves none."""

    def __init__(self, directory: RunDirectory, records: dict[str, Record], problem: Problem) -> None:
        self._directory = directory
        self._records = records
        self._problem = problem

    def write_protocol(self, protocol: StirringProtocol) -> None:
        write_protocol_file(self._run, self._problem, protocol)

    def finish_run(self, report: ConvergedResult, details: Record, progress: ProgressCurve | None = None) -> None:
        write_result(self._run, report, details, progress)
        if not details.get("interrupted"):
            self._directory.commit_run(self._run)

    @functools.cached_property
    def _run(self) -> RunDirectory:
        return self._directory.start_run(self._records)


@contextlib.contextmanager
def _open_writer(out: PathLike, settings: Record, problem: Problem, overwrite: bool) -> Iterator[_ProtocolRunWriter]:
    directory = RunDirectory(out)
    records = build_run_records(settings, problem)
    with directory.lock():
        directory.check_writable(records[SETTINGS_FILENAME], overwrite=overwrite)
        yield _ProtocolRunWriter(directory, records, problem)


def _build_callbacks[M: (TrainingMetrics, OptimizationMetrics)](
    unit: str, progress: bool, function: Callable[[M], bool | None] | None
) -> list[Callback[M]]:
    callbacks: list[Callback[M]] = [ProgressBar(unit)] if progress else []
    if function is not None:
        callbacks.append(FunctionCallback(function))
    return callbacks


def _build_progress_curve(problem: Problem, best: OptimizationResult) -> ProgressCurve:
    label = problem.objective.label
    return ProgressCurve(
        f"Progress of {best.method}",
        "evaluation",
        f"final / initial {label}" if problem.is_ensemble else f"final {label}",
        best=(best.trace[:, 0], best.trace[:, 1]),
        shows_mix_variance=problem.objective.is_mix_variance and not problem.is_ensemble,
    )
