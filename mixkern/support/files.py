"""Atomic writes, and reads whose errors name the file."""

import contextlib
import contextvars
import json
import math
import os
import secrets
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
lazy from bs4.dammit import UnicodeDammit

from mixkern.support.typing import Array, PathLike
from mixkern.support.validation import check_element_count

MAX_TEXT_BYTES = 10**8
TEMPORARY_PREFIX = ".mixkern-partial-"
_MAX_ELEMENT_BYTES = 16  # complex128

_input_paths = contextvars.ContextVar[set[Path] | None]("input_paths", default=None)


@contextlib.contextmanager
def record_input_paths() -> Iterator[set[Path]]:
    """Collect the paths that pass through `require_file`, so that the caller can avoid overwriting them."""
    paths: set[Path] = set()
    with _input_paths.set(paths):
        yield paths


def require_file(path: PathLike, description: str) -> Path:
    """Return `path` as a `Path`, or raise `ValueError` if it is not an existing file."""
    path = Path(path)
    if not path.is_file():
        cause = "is a directory, not a file" if path.is_dir() else "does not exist"
        raise ValueError(f"{description} {path} {cause}; check the path")
    if (paths := _input_paths.get()) is not None:
        paths.add(path)
    return path


@contextlib.contextmanager
def wrap_read_errors(path: PathLike, description: str) -> Iterator[Path]:
    """Convert any exception that a parser raises on the file at `path` to a `ValueError` that names the file."""
    path = require_file(path, description)
    try:
        yield path
    except MemoryError, Warning:
        raise
    except KeyError as error:
        raise ValueError(f"{description} {path} is corrupt: the key {error} is missing") from error
    except Exception as error:
        raise ValueError(f"{description} {path}: {error}") from error


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, which replaces `path` once it is complete on disk."""
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{secrets.token_hex(4)}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(f"could not write {path}: {error.strerror or error}; any earlier version is unchanged") from error
    finally:
        with contextlib.suppress(OSError):  # must not mask the error above
            temporary_path.unlink()


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a binary file that replaces `path` once it is complete on disk."""
    with replace_atomically(path) as temporary_path, temporary_path.open("w+b") as file:
        yield file


def sync_directory(path: Path) -> None:
    """Flush a directory's entries, so that earlier renames survive a power failure before later ones do."""
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot sync a directory
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_text(path: Path) -> str:
    """Decode a text file in UTF-8, UTF-16 or Windows-1252."""
    if (byte_count := path.stat().st_size) > MAX_TEXT_BYTES:
        raise ValueError(f"its size, {byte_count} bytes, is over the limit of 100 MB for a text file")
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def write_bytes(path: Path, content: bytes) -> None:
    """Write bytes atomically."""
    with open_atomic(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    """Write text atomically, as UTF-8."""
    write_bytes(path, text.encode())


def to_json_value(value: Any) -> Any:
    """Convert arrays and tuples to lists, infinity to "inf" and NaN to None, as strict JSON requires."""
    match value:
        case np.ndarray() | np.generic():
            return to_json_value(value.tolist())
        case Mapping():
            return {key: to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [to_json_value(item) for item in value]
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
    return value


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    """Write strict JSON atomically."""
    write_text(path, json.dumps(to_json_value(record), indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object."""
    with wrap_read_errors(path, "file"):
        record = json.loads(path.read_bytes())
        if not isinstance(record, dict):
            raise TypeError(f"expected a JSON object, got {record!r:.60}")
    return record


def read_npz(path: Path) -> dict[str, Array]:
    """Read every array of an .npz file, which verifies each one's CRC."""
    with zipfile.ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
    check_element_count("the file", byte_count // _MAX_ELEMENT_BYTES)
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def write_npz(path: Path, arrays: Mapping[str, Any], *, compress: bool = False) -> None:
    """Write arrays atomically, as an .npz file."""
    save = np.savez_compressed if compress else np.savez
    with open_atomic(path) as file:
        save(file, allow_pickle=False, **arrays)
