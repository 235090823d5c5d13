"""Thread-parallel maps over a batch. Kernels release the GIL, so Python threads scale.

The calling thread always takes part. It posts a request for each further thread to one queue, which a persistent pool
serves, and at the end withdraws the requests that no thread has started. A call thus never waits for a busy or slow
pool, so calls can be nested. `ThreadPoolExecutor` would deadlock there, and it takes longer to dispatch.
"""

import contextlib
import contextvars
import functools
import itertools
import math
import os
import queue
import threading
from collections.abc import Callable, Iterator

lazy import loky

from mixkern.support.validation import validate_integer

MAX_WORKERS = 1024
THREAD_OVERHEAD_NS = 50_000  # serial time that each thread adds to a call: waking it, and contending for the GIL
MIN_EXTRA_SLICE_NS = 2e6
MAX_SLICES_PER_THREAD = 16


class CancelledError(BaseException):
    """Unwinds a task after another task of the same call failed, or the calling thread was interrupted."""


class _Job:
    """The state that the threads of one call share."""

    def __init__(self, task: Callable[[int], object], count: int) -> None:
        self.task: Callable[[int], object] | None = task
        self.indices = iter(range(count))
        self.errors: list[BaseException] = []
        self.parent = _current_job.get()

    def run_tasks(self) -> None:
        """Call the task on unclaimed indices until none is left or the job is cancelled."""
        _current_job.set(self)
        try:
            while (task := self.task) is not None and (index := next(self.indices, None)) is not None:
                raise_if_cancelled()
                task(index)
        except BaseException as error:
            self.errors.append(error)

    def serve_request(self, lock: threading.RLock, context: contextvars.Context) -> None:
        """Run tasks on a pool thread, unless the caller has withdrawn the request by acquiring `lock`."""
        if lock.acquire(blocking=False):
            context.run(self.run_tasks)
            lock.release()


class _ThreadPool:
    """Daemon threads that serve one queue of requests. They are started on demand."""

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        """Forget all threads and requests. A forked child inherits neither."""
        self.requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.reserving_thread_ids: set[int] = set()
        self._thread_count = 0
        self._lock = threading.Lock()

    def start_threads(self, thread_count: int) -> None:
        """Grow the pool to at least `thread_count` threads."""
        with self._lock:
            while self._thread_count < thread_count:
                threading.Thread(target=self._serve_requests, name="mixkern-worker", daemon=True).start()
                self._thread_count += 1

    def _serve_requests(self) -> None:
        while True:
            self.requests.get()()


_current_job: contextvars.ContextVar[_Job | None] = contextvars.ContextVar("current_job", default=None)
_pool = _ThreadPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset_state)


@functools.cache
def _count_usable_cores(affinity_count: int | None) -> int:
    """Apply the container's CPU quota. Reading it takes 0.2 ms, so the result is cached for each `affinity_count`."""
    return int(loky.cpu_count())


def resolve_worker_count(workers: int | None) -> int:
    """Return a validated `workers`, or for `None` the number of cores that CPU affinity and quota allow."""
    if workers is None:
        return min(_count_usable_cores(os.process_cpu_count()), MAX_WORKERS)
    if type(workers) is int and 1 <= workers <= MAX_WORKERS:  # validation is slow beside one step of an environment
        return workers
    return validate_integer("workers", workers, 1, MAX_WORKERS)


@contextlib.contextmanager
def reserve_core() -> Iterator[None]:
    """Keep the parallel calls of other threads off one core, while this thread works beside them."""
    thread_id = threading.get_ident()
    _pool.reserving_thread_ids.add(thread_id)
    try:
        yield
    finally:
        _pool.reserving_thread_ids.discard(thread_id)


def select_thread_count(count: int, workers: int | None, cost_ns: float = math.inf) -> int:
    """Return the number of threads that is fastest for `count` items of `cost_ns` each, up to `workers`."""
    thread_count = min(resolve_worker_count(workers), count)
    if thread_count > 1:
        # With n threads a call takes count · cost_ns / n + n · THREAD_OVERHEAD_NS, which is least at this n.
        thread_count = int(min(thread_count, math.sqrt(count * cost_ns / THREAD_OVERHEAD_NS)))
    if thread_count <= 1:
        return 1
    reserved_core_count = len(_pool.reserving_thread_ids - {threading.get_ident()})
    return max(1, min(thread_count, resolve_worker_count(None) - reserved_core_count))


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if an enclosing parallel call has failed or was interrupted."""
    job = _current_job.get()
    while job is not None:
        if job.errors:
            raise CancelledError
        job = job.parent


def map_indices(task: Callable[[int], object], count: int, workers: int | None, *, cost_ns: float = math.inf) -> None:
    """Call `task` on each index in `range(count)`, on up to `workers` threads that claim indices in order.

    `cost_ns` estimates the time for which one index releases the GIL. Tasks see the caller's context variables. The
    first exception, or Ctrl-C, cancels the other tasks, and is raised once they have stopped.
    """
    _run_job(task, count, select_thread_count(count, workers, cost_ns))


def map_slices(task: Callable[[slice], object], count: int, workers: int | None, *, cost_ns: float = math.inf) -> None:
    """Split `range(count)` into slices, and call `task` on each, as `map_indices` does.

    A short call has one slice for each thread. A long one has more, so that a faster thread can take a larger share.
    """
    thread_count = select_thread_count(count, workers, cost_ns)
    if thread_count == 1:
        task(slice(0, count))
        return
    slices_per_thread = min(MAX_SLICES_PER_THREAD, count * cost_ns / thread_count / MIN_EXTRA_SLICE_NS)
    slice_count = min(count, thread_count * max(1, int(slices_per_thread)))
    bounds = [count * index // slice_count for index in range(slice_count + 1)]
    slices = list(itertools.starmap(slice, itertools.pairwise(bounds)))
    _run_job(lambda index: task(slices[index]), slice_count, thread_count)


def _run_job(task: Callable[[int], object], count: int, thread_count: int) -> None:
    if thread_count == 1:
        for index in range(count):
            raise_if_cancelled()
            task(index)
        return

    job = _Job(task, count)
    locks = [threading.RLock() for _ in range(thread_count - 1)]
    _pool.start_threads(len(locks))
    try:
        for lock in locks:
            _pool.requests.put(functools.partial(job.serve_request, lock, contextvars.copy_context()))
        contextvars.copy_context().run(job.run_tasks)
        for lock in locks:
            lock.acquire()
    except BaseException as interrupt:  # a signal handler raised outside the tasks
        job.errors.append(interrupt)
        for lock in locks:
            lock.acquire()
    job.task = None  # a withdrawn request may stay queued, and must not keep the task's arrays alive
    if job.errors:
        raise job.errors[0]
