"""Exclusive write access to a directory, across processes and hosts."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from mixkern.support.typing import PathLike

LOCK_FILENAME = ".lock"
LEASE_FILENAME = ".lease"
LEASE_SECONDS = 20.0
_FLOCK_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def lock_directory(output_directory: PathLike) -> Iterator[Path]:
    """Create a directory and hold its lock, or raise `ValueError` if another process holds it.

    The lock ends with the process. Where the file system lacks `flock`, it is a lease that its holder renews, and
    that expires `LEASE_SECONDS` after the holder's death.
    """
    path = Path(output_directory)
    if path.exists() and not path.is_dir():
        raise ValueError(f"out={path} is a file; name a directory")
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = _acquire_lock(path)
    except filelock.Timeout as error:
        raise ValueError(
            f"another process is writing out={path} and holds {error.lock_file}; wait for it, or choose another out"
        ) from None
    with lock:
        yield path


def _acquire_lock(directory: Path) -> contextlib.AbstractContextManager[object]:
    try:
        return filelock.FileLock(directory / LOCK_FILENAME, fallback_to_soft=False).acquire(blocking=False)
    except OSError as error:
        if error.errno not in _FLOCK_UNSUPPORTED_ERRNOS:
            raise
    lease = filelock.SoftFileLease(directory / LEASE_FILENAME, lease_duration=LEASE_SECONDS)
    return lease.acquire(timeout=1.5 * LEASE_SECONDS)
