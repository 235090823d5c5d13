"""Running independent tasks in this process, in local worker processes, or on a Dask cluster.

Each executor yields a `TaskOutcome` as each task ends, so that one failure does not stop the others. Closing the
generator ends the tasks that are still running.
"""

import contextlib
import importlib.metadata
import multiprocessing
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from typing import NamedTuple

lazy import distributed

from mixkern.support.callbacks import create_progress_bar
from mixkern.support.signals import interrupt_on_sigterm

CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 10


class TaskOutcome[R](NamedTuple):
    """What the task at `task_index` returned or raised, and the warnings that it emitted."""

    task_index: int
    value: R | BaseException
    warnings: tuple[Warning, ...] = ()


def map_in_processes[T, R](
    function: Callable[[T], R], tasks: Sequence[T], *, workers: int, progress: bool = False
) -> list[R]:
    """Return ``[function(task) for task in tasks]``, computed by `workers` processes, or by this one if it is 1.

    The tasks' warnings are emitted here. If tasks fail, the first one's error is raised after all have ended.
    """
    if min(workers, len(tasks)) <= 1:
        outcomes = run_sequentially(function, tasks)
    else:
        outcomes = run_in_processes(function, tasks, workers=workers)
    ended = []
    progress_bar = create_progress_bar(len(tasks), "tasks", is_enabled=progress)
    with interrupt_on_sigterm(), contextlib.closing(outcomes), progress_bar:
        for outcome in outcomes:
            ended.append(outcome)
            progress_bar.update()
    values = []
    for outcome in sorted(ended, key=lambda outcome: outcome.task_index):
        for warning in outcome.warnings:
            warnings.warn(warning, stacklevel=2)
        if isinstance(outcome.value, BaseException):
            raise outcome.value
        values.append(outcome.value)
    return values


def run_sequentially[T, R](function: Callable[[T], R], tasks: Sequence[T]) -> Generator[TaskOutcome[R]]:
    """Run the tasks in order, in this process."""
    for task_index, task in enumerate(tasks):
        try:
            outcome = _run_task(function, task_index, task)
        except Exception as error:
            outcome = TaskOutcome(task_index, error)
        yield outcome


def run_in_processes[T, R](
    function: Callable[[T], R], tasks: Sequence[T], *, workers: int
) -> Generator[TaskOutcome[R]]:
    """Run the tasks in `workers` spawned processes, which never outlive this one.

    Each process has its own pool: in a shared pool, one killed process would fail every pending task.
    """
    queued = deque(enumerate(tasks))
    running: dict[Future[TaskOutcome[R]], tuple[int, ProcessPoolExecutor]] = {}
    pools: list[ProcessPoolExecutor] = []
    idle_pools: list[ProcessPoolExecutor] = []
    try:
        while queued or running:
            while queued and len(running) < workers:
                if not idle_pools:
                    pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialize_worker))
                    idle_pools.append(pools[-1])
                pool = idle_pools.pop()
                task_index, task = queued[0]
                with contextlib.suppress(BrokenExecutor):  # its process has died, so the next pool takes the task
                    running[pool.submit(_run_task, function, task_index, task)] = task_index, pool
                    queued.popleft()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                task_index, pool = running.pop(future)
                idle_pools.append(pool)
                error = future.exception()
                yield future.result() if error is None else TaskOutcome(task_index, error)
    finally:
        for pool in pools:
            pool.kill_workers()
        wait(running)  # a killed worker's future fails once it has exited, and so released its locks


def run_on_cluster[T, R](
    function: Callable[[T], R], tasks: Sequence[T], *, scheduler: str
) -> Generator[TaskOutcome[R]]:
    """Run the tasks on the workers of the Dask scheduler at the address `scheduler`."""
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError:
        raise ValueError(f"scheduler={scheduler} needs Dask; install the extra mixkern[cluster]") from None
    except OSError as error:
        raise ValueError(
            f"cannot connect to scheduler={scheduler} within {CONNECT_TIMEOUT_SECONDS} s; "
            "start one with `dask scheduler`"
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            # Not an error: workers that were submitted to a batch queue may start hours later.
            warnings.warn(
                f"scheduler={scheduler} has no workers after {WORKER_TIMEOUT_SECONDS} s; waiting for `dask worker`",
                stacklevel=2,
            )
        version = _get_version()
        task_indices = {
            client.submit(_run_remote_task, version, function, task_index, task, pure=False): task_index
            for task_index, task in enumerate(tasks)
        }
        for future in distributed.as_completed(task_indices, loop=client.loop):
            task_index = task_indices.pop(future)
            try:
                outcome = future.result()
            except Exception as error:
                outcome = TaskOutcome(task_index, error)
            yield outcome


def _run_task[T, R](function: Callable[[T], R], task_index: int, task: T) -> TaskOutcome[R]:
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("default", UserWarning)
        value = function(task)
    emitted = tuple(record.message for record in records if isinstance(record.message, Warning))
    return TaskOutcome(task_index, value, emitted)


def _run_remote_task[T, R](client_version: str, function: Callable[[T], R], task_index: int, task: T) -> TaskOutcome[R]:
    """Run a task after comparing versions. Dask compares only its own, and workers may join at any time."""
    if (worker_version := _get_version()) != client_version:
        raise ValueError(f"the worker has mixkern {worker_version} and the client {client_version}; install the same")
    return _run_task(function, task_index, task)


def _get_version() -> str:
    return importlib.metadata.version("mixkern")


def _initialize_worker() -> None:
    """Leave Ctrl-C to the parent, and exit when the parent does, even if it was killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
