import fcntl
import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import BrokenExecutor
from pathlib import Path

import pytest

from mixkern.experiments.executors import map_in_processes, run_in_processes

TIMEOUT_SECONDS = 120


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def compute_reciprocal(value):
    if value is None:
        os.kill(os.getpid(), signal.SIGKILL)
    if value < 0:
        warnings.warn(f"value={value} is negative", stacklevel=1)
    return 1 / value


def hold_lock(path):
    """Hold a lock on `path` until the process ends. Return at once if `path` is None."""
    if path is not None:
        with Path(path).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            print("locked", file=file, flush=True)
            time.sleep(2 * TIMEOUT_SECONDS)


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize("workers", [1, 2])
def test_map_in_processes_keeps_order_and_forwards_warnings(workers):
    with pytest.warns(UserWarning, match="value=-4 is negative"):
        assert map_in_processes(compute_reciprocal, [2, -4, 1], workers=workers) == [0.5, -0.25, 1]


def test_map_in_processes_raises_task_error():
    with pytest.raises(ZeroDivisionError):
        map_in_processes(compute_reciprocal, [2, 0], workers=1)


def test_killed_worker_fails_only_its_own_task():
    outcomes = run_in_processes(compute_reciprocal, [None, 0, 2], workers=1)
    killed, failed, succeeded = (outcome.value for outcome in outcomes)
    assert isinstance(killed, BrokenExecutor)
    assert isinstance(failed, ZeroDivisionError)
    assert succeeded == 0.5


def test_closing_executor_ends_running_workers(tmp_path):
    path = tmp_path / "lock"
    path.touch()
    outcomes = run_in_processes(hold_lock, [path, None], workers=2)
    assert next(outcomes).task_index == 1
    wait_until(path.read_text)
    outcomes.close()
    wait_until(lambda: not is_locked(path))


def test_workers_exit_when_parent_is_killed(tmp_path):
    path = tmp_path / "lock"
    path.touch()
    code = f"from {__name__} import *; list(run_in_processes(hold_lock, [{str(path)!r}], workers=1))"
    repository = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", code], cwd=repository, stderr=subprocess.DEVNULL) as parent:
        try:
            wait_until(path.read_text)
            assert is_locked(path)
        finally:
            parent.kill()
    wait_until(lambda: not is_locked(path))
