"""Replacing a directory's run files with staged ones, as one transaction.

The directory may hold a user's files, and may be the working directory, so it cannot be swapped with one rename.
Instead, a journal names the old and the new files. The old ones move to `PREVIOUS_DIRECTORY_NAME`, and the new ones
move out of `PENDING_DIRECTORY_NAME`. Renames need no free space.

- Before the journal exists, the directory holds the old run.
- If a rename fails, or Ctrl-C arrives, the renames are undone and the journal is removed.
- If the process is killed, the journal remains. `resolve_path` then finds each file of the new run, whether or not
  it has moved, and the next writer calls `recover_replacement`.
"""

import contextlib
import shutil
from pathlib import Path
from typing import NamedTuple

from mixkern.support.files import read_json, sync_directory, write_json

PENDING_DIRECTORY_NAME = ".pending-run"
PREVIOUS_DIRECTORY_NAME = ".previous-run"
JOURNAL_FILENAME = ".replacement.json"


class Journal(NamedTuple):
    """The files that move out, in reverse order, and those that move in, in order."""

    old_filenames: list[str]
    new_filenames: list[str]


def replace_files(directory: Path, journal: Journal) -> None:
    """Replace the journal's old files in `directory` with its new ones from the pending directory."""
    (directory / PREVIOUS_DIRECTORY_NAME).mkdir()
    sync_directory(directory / PENDING_DIRECTORY_NAME)
    try:
        write_json(directory / JOURNAL_FILENAME, {"old": journal.old_filenames, "new": journal.new_filenames})
        sync_directory(directory)
        _roll_forward(directory, journal)
    except BaseException:
        with contextlib.suppress(OSError):  # the journal then remains, as it does after a kill
            _roll_back(directory, journal)
        raise
    _delete_replaced_files(directory)


def recover_replacement(directory: Path) -> None:
    """Complete a replacement that a killed process left. The caller holds the directory's lock."""
    if (journal := _read_journal(directory)) is not None:
        _roll_forward(directory, journal)
        _delete_replaced_files(directory)
    remove_tree(directory / PREVIOUS_DIRECTORY_NAME)


def resolve_path(directory: Path, filename: str) -> Path:
    """Return the path of one of the current run's files, which exists only if that run has the file."""
    journal = _read_journal(directory)
    pending_path = directory / PENDING_DIRECTORY_NAME / filename
    if journal is not None and (filename not in journal.new_filenames or pending_path.exists()):
        return pending_path
    return directory / filename


def remove_tree(path: Path) -> None:
    """Remove a directory and its contents, if it exists."""
    if path.exists():
        shutil.rmtree(path)


def _read_journal(directory: Path) -> Journal | None:
    if not (directory / JOURNAL_FILENAME).exists():
        return None
    record = read_json(directory / JOURNAL_FILENAME)
    journal = Journal(record["old"], record["new"])
    if any(Path(filename).name != filename for filename in journal.old_filenames + journal.new_filenames):
        raise ValueError(f"{directory / JOURNAL_FILENAME} is corrupt: it names a file outside {directory}")
    return journal


def _roll_forward(directory: Path, journal: Journal) -> None:
    pending = directory / PENDING_DIRECTORY_NAME
    previous = directory / PREVIOUS_DIRECTORY_NAME
    for filename in reversed(journal.old_filenames):
        if not (previous / filename).exists() and (directory / filename).exists():
            (directory / filename).replace(previous / filename)
    sync_directory(previous)
    for filename in journal.new_filenames:
        if (pending / filename).exists():
            (pending / filename).replace(directory / filename)
    sync_directory(directory)


def _roll_back(directory: Path, journal: Journal) -> None:
    """Undo the renames in reverse order, so that every intermediate state can still be rolled forward."""
    pending = directory / PENDING_DIRECTORY_NAME
    previous = directory / PREVIOUS_DIRECTORY_NAME
    for filename in reversed(journal.new_filenames):
        if not (pending / filename).exists():
            (directory / filename).replace(pending / filename)
    for filename in journal.old_filenames:
        if (previous / filename).exists():
            (previous / filename).replace(directory / filename)
    sync_directory(directory)
    (directory / JOURNAL_FILENAME).unlink(missing_ok=True)
    previous.rmdir()


def _delete_replaced_files(directory: Path) -> None:
    # The journal goes first: with it, a file missing from the previous directory would count as not yet moved.
    (directory / JOURNAL_FILENAME).unlink()
    sync_directory(directory)
    for name in (PREVIOUS_DIRECTORY_NAME, PENDING_DIRECTORY_NAME):
        shutil.rmtree(directory / name, ignore_errors=True)
