import errno
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from mixkern.kernels import jit


@pytest.fixture
def compile_kernel(tmp_path, monkeypatch):
    """Return a function that makes a new dispatcher for one kernel, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def compile_kernel():
        def get_item_size(values):
            return values.itemsize

        return jit.jit_entry_point(get_item_size)

    return compile_kernel


def call_with_both_dtypes(kernel):
    return [kernel(np.zeros(1, dtype)) for dtype in (np.float32, np.float64)]


def test_cache_serves_each_signature_whatever_the_order_of_writers(compile_kernel, tmp_path):
    compile_kernel()(np.zeros(1, np.float64))
    first_files = {path: path.read_bytes() for path in tmp_path.rglob("*.nb?")}
    for path in first_files:  # a concurrent writer does not see them
        path.unlink()
    compile_kernel()(np.zeros(1, np.float32))
    for path, content in first_files.items():
        path.write_bytes(content)

    kernel = compile_kernel()
    assert call_with_both_dtypes(kernel) == [4, 8]
    assert kernel.stats.cache_hits.total() == 2


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: b"", lambda content: content[:-100], lambda content: content[:500] + b"?" * 8 + content[508:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_corrupt_cache_entry_is_recompiled_and_replaced(compile_kernel, tmp_path, corrupt):
    compile_kernel()(np.zeros(1))
    (path,) = tmp_path.rglob("*.nb?")
    path.write_bytes(corrupt(path.read_bytes()))
    for expected_hit_count in (0, 1):
        kernel = compile_kernel()
        assert kernel(np.zeros(1)) == 8
        assert kernel.stats.cache_hits.total() == expected_hit_count


def test_kernel_runs_if_disk_is_full(compile_kernel, tmp_path, monkeypatch):
    def raise_enospc(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_enospc)
    assert call_with_both_dtypes(compile_kernel()) == [4, 8]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_kernel_runs_if_no_cache_directory_is_writable(compile_kernel, monkeypatch):
    def raise_erofs(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "makedirs", raise_erofs)
    kernel = compile_kernel()
    assert call_with_both_dtypes(kernel) == [4, 8]
    assert kernel.stats.cache_path is None


def test_disabled_jit_error_names_variable():
    result = subprocess.run(
        [sys.executable, "-c", "import mixkern as mk; mk.lagrangian.stagnation_points(mk.flows.cellular(), [1.0])"],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert "NUMBA_DISABLE_JIT" in result.stderr.splitlines()[-1]
