import errno
import fcntl
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from mixkern.runs import locking
from mixkern.runs.locking import lock_directory


def acquire_in_other_thread(directory):
    def acquire_and_release():
        with lock_directory(directory) as path:
            return path

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(acquire_and_release).result()


@pytest.fixture
def no_flock(monkeypatch):
    def raise_enosys(descriptor, operation):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", raise_enosys)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 1.0)


def test_held_lock_is_refused_by_name(tmp_path):
    with lock_directory(tmp_path), pytest.raises(ValueError, match=r"another process is writing.*\.lock"):
        acquire_in_other_thread(tmp_path)
    assert acquire_in_other_thread(tmp_path) == tmp_path


@pytest.mark.usefixtures("no_flock")
def test_renewed_lease_is_refused_by_name(tmp_path):
    with lock_directory(tmp_path), pytest.raises(ValueError, match=r"another process is writing.*\.lease"):
        acquire_in_other_thread(tmp_path)


@pytest.mark.usefixtures("no_flock")
def test_abandoned_lease_expires(tmp_path):
    with lock_directory(tmp_path / "held") as directory:
        abandoned_directory = shutil.copytree(directory, tmp_path / "abandoned")  # nothing renews the copy
    assert (abandoned_directory / ".lease").exists()
    assert acquire_in_other_thread(abandoned_directory) == abandoned_directory
