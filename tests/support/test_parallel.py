import contextvars
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import loky
import pytest

from mixkern.support import parallel
from mixkern.support.parallel import map_indices, map_slices, raise_if_cancelled, reserve_core, select_thread_count

TIMEOUT = 20  # seconds


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(parallel, "_count_usable_cores", lambda _: 4)


def run_concurrently(task, thread_count=2):
    """Call `task` once on each of `thread_count` threads."""
    barrier = threading.Barrier(thread_count, timeout=TIMEOUT)

    def run_after_barrier(index):
        barrier.wait()
        task(index)

    map_indices(run_after_barrier, thread_count, thread_count)


def poll_until_cancelled(outcomes):
    deadline = time.monotonic() + TIMEOUT
    try:
        while time.monotonic() < deadline:
            raise_if_cancelled()
            time.sleep(0.001)
        outcomes.append("timed out")
    except parallel.CancelledError:
        outcomes.append("cancelled")
        raise


@pytest.mark.parametrize("count", [0, 1, 3, 50])
@pytest.mark.parametrize("workers", [1, 2, 7, None])
def test_maps_visit_each_index_once(four_cores, count, workers):
    from_indices, from_slices = [], []
    map_indices(from_indices.append, count, workers)
    map_slices(lambda index_slice: from_slices.extend(range(count)[index_slice]), count, workers)
    assert sorted(from_indices) == sorted(from_slices) == list(range(count))


@pytest.mark.parametrize(
    ("count", "workers", "cost_ns", "expected"),
    [(100, 3, 1e9, 3), (2, 16, 1e9, 2), (100, 16, 1e9, 4), (16, 16, 1e3, 1), (16, 16, 3e4, 3), (0, 16, 1e9, 1)],
)
def test_thread_count_is_limited_by_workers_count_cores_and_cost(four_cores, count, workers, cost_ns, expected):
    assert select_thread_count(count, workers, cost_ns) == expected


@pytest.mark.parametrize(("cost_ns", "expected"), [(2e4, 2), (1.3e5, 6), (1e9, 32)])
def test_only_long_calls_have_more_slices_than_threads(four_cores, cost_ns, expected):
    slices = []
    map_slices(slices.append, 100, 2, cost_ns=cost_ns)
    assert len(slices) == expected


def test_reserved_core_is_withheld_from_other_threads_only(four_cores):
    with ThreadPoolExecutor(1) as other_thread:
        with reserve_core():
            assert select_thread_count(100, 4) == 4
            assert other_thread.submit(select_thread_count, 100, 4).result() == 3
        assert other_thread.submit(select_thread_count, 100, 4).result() == 4


def test_default_worker_count_respects_cpu_quota(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1000)
    monkeypatch.setattr(loky, "cpu_count", lambda: 3)
    assert parallel.resolve_worker_count(None) == 3


def test_threads_persist_between_calls(four_cores):
    run_concurrently(lambda _: None, 4)
    existing_threads = set(threading.enumerate())
    used_threads = set()
    run_concurrently(lambda _: used_threads.add(threading.current_thread()), 4)
    assert len(used_threads) == 4
    assert used_threads <= existing_threads


def test_nested_maps_complete_while_pool_is_busy(four_cores):
    pairs = []
    run_concurrently(lambda outer: map_indices(lambda inner: pairs.append((outer, inner)), 5, 4), 4)
    assert sorted(pairs) == [(outer, inner) for outer in range(4) for inner in range(5)]


def test_tasks_see_context_variables(four_cores):
    variable = contextvars.ContextVar("variable")
    variable.set("caller")
    values = []
    run_concurrently(lambda _: values.append(variable.get(None)))
    assert values == ["caller", "caller"]


@pytest.mark.parametrize("is_caller_failing", [True, False])
def test_error_cancels_nested_tasks_and_is_reraised(four_cores, is_caller_failing):
    caller = threading.current_thread()
    is_polling = threading.Event()
    outcomes = []

    def poll(_):
        is_polling.set()
        poll_until_cancelled(outcomes)

    def fail_or_poll(_):
        if (threading.current_thread() is caller) == is_caller_failing:
            is_polling.wait(TIMEOUT)
            raise ZeroDivisionError
        map_indices(poll, 100, 2)

    with pytest.raises(ZeroDivisionError):
        run_concurrently(fail_or_poll)
    assert outcomes in (["cancelled"], ["cancelled", "cancelled"])
    raise_if_cancelled()


def test_interrupt_of_waiting_caller_cancels_workers(four_cores):
    outcomes = []

    def interrupt_caller(_):
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            poll_until_cancelled(outcomes)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_concurrently(interrupt_caller)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert outcomes == ["cancelled"]


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_forked_child_starts_its_own_threads(four_cores):
    run_concurrently(lambda _: None)
    child = multiprocessing.get_context("fork").Process(target=run_concurrently, args=(lambda _: None,))
    child.start()
    child.join(2 * TIMEOUT)
    assert child.exitcode == 0
