"""`RunDirectory`: the one class that reads, writes and replaces the files of a run."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mixkern.runs.formats import (
    COMMANDS,
    FORMAT_VERSION,
    INPUTS_FILENAME,
    RESULT_FILENAME,
    SETTINGS_FILENAME,
    Record,
    list_filenames,
    migrate_record,
)
from mixkern.runs.locking import lock_directory
from mixkern.runs.replacement import (
    PENDING_DIRECTORY_NAME,
    Journal,
    recover_replacement,
    remove_tree,
    replace_files,
    resolve_path,
)
from mixkern.support.files import (
    TEMPORARY_PREFIX,
    read_json,
    read_npz,
    sync_directory,
    wrap_read_errors,
    write_json,
    write_npz,
)
from mixkern.support.typing import PathLike


class RunDirectory:
    """A directory that holds at most one run, beside any files of the user's.

    A new run in an empty directory is written in place. One that replaces another is written to `pending`, itself a
    run directory, until `commit_run`. Every method that writes needs `lock`; reading does not.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    @property
    def pending(self) -> RunDirectory:
        """The location of a run that replaces this one when it is complete."""
        return RunDirectory(self.path / PENDING_DIRECTORY_NAME)

    @property
    def command(self) -> str | None:
        """The command that wrote the run, or None if there is no readable run."""
        return self.read_record(SETTINGS_FILENAME)["command"] if self.has_run() else None

    def get_path(self, filename: str) -> Path:
        """Return the path of one of the run's files."""
        return resolve_path(self.path, filename)

    def contains(self, filename: str) -> bool:
        """Return whether one of the run's files exists."""
        return self.get_path(filename).is_file()

    def has_run(self) -> bool:
        """Return whether settings.json exists and was written by mixkern."""
        try:
            settings = read_json(self.get_path(SETTINGS_FILENAME))
        except ValueError:
            return False
        return settings.keys() >= {"format", "problem"} and settings.get("command") in COMMANDS

    def is_finished(self) -> bool:
        """Return whether the run has a readable result, and was neither interrupted nor stopped by a callback."""
        try:
            result = self.read_record(RESULT_FILENAME)
        except ValueError:
            return False
        return not result.get("interrupted") and not result.get("stopped")

    def list_run_files(self) -> list[str]:
        """Return the names of the existing files that mixkern wrote."""
        filenames = list_filenames(self.read_record(SETTINGS_FILENAME)) if self.has_run() else []
        return [filename for filename in filenames if self.contains(filename)]

    def get_latest_run(self) -> RunDirectory:
        """Return the pending run if there is one, and otherwise this one."""
        return self.pending if self.pending.has_run() else self

    def read_record(self, filename: str) -> Record:
        """Read a JSON or .npz file of the run, in the current format."""
        path = self.get_path(filename)
        record = read_json(path) if path.suffix == ".json" else None
        with wrap_read_errors(path, "run file"):
            return migrate_record(filename, read_npz(path) if record is None else record)

    def write_record(self, filename: str, record: Mapping[str, Any]) -> None:
        """Write a JSON or .npz file of the run, with the format version."""
        path = self.path / filename
        versioned = {"format": FORMAT_VERSION, **record}
        if path.suffix == ".json":
            write_json(path, versioned)
        else:
            write_npz(path, versioned, compress=filename == INPUTS_FILENAME)

    def delete_files(self, *filenames: str) -> None:
        """Delete files of the run, once those that were written before are on disk."""
        sync_directory(self.path)
        for filename in filenames:
            (self.path / filename).unlink(missing_ok=True)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Create and lock the directory, and clean up after a writer that was killed."""
        with lock_directory(self.path):
            recover_replacement(self.path)
            for path in self.path.glob(f"{TEMPORARY_PREFIX}*"):
                path.unlink(missing_ok=True)
            yield

    def check_writable(self, settings: Mapping[str, Any], *, overwrite: bool) -> None:
        """Raise `ValueError` unless a run with these settings may be written here."""
        run_files = self.list_run_files()
        for filename in list_filenames(settings):
            if (self.path / filename).exists(follow_symlinks=False) and filename not in run_files:
                raise ValueError(
                    f"out={self.path} already holds {filename}, which is not part of a readable mixkern run and is "
                    "never overwritten; move it, or choose another out"
                )
        command = settings["command"]
        stored_commands = {self.command, self.pending.command} - {None}
        if command in {"simulate", "evaluate"} and "train" in stored_commands:
            raise ValueError(
                f"out={self.path} holds a training run, which {command} never replaces; choose another out"
            )
        if stored_commands and not overwrite:
            raise ValueError(
                f"out={self.path} already holds a run; choose another out, or pass --overwrite (overwrite=True)"
            )

    def start_run(self, records: Mapping[str, Mapping[str, Any]]) -> RunDirectory:
        """Write the first files of a new run, all or none, and return the directory that takes its other files."""

        def write_records(run: RunDirectory) -> None:
            for filename in sorted(records, key=lambda filename: filename == SETTINGS_FILENAME):
                run.write_record(filename, records[filename])

        self.stage_run(write_records)
        if self.has_run():
            return self.pending
        self.commit_run(self.pending)
        return self

    def stage_run(self, write_files: Callable[[RunDirectory], None]) -> None:
        """Replace the pending run with the files of `write_files`, which must write settings.json last."""
        self.discard_pending_run()
        try:
            self.pending.path.mkdir()
            write_files(self.pending)
        except BaseException:
            with contextlib.suppress(OSError):
                self.discard_pending_run()
            raise

    def commit_run(self, run: RunDirectory) -> None:
        """Make `run`, a result of `start_run`, the run of this directory."""
        if run is self:
            return
        try:
            self.check_writable(run.read_record(SETTINGS_FILENAME), overwrite=True)  # the user may have added files
            replace_files(self.path, Journal(self.list_run_files(), run.list_run_files()))
        except (ValueError, OSError) as error:
            error.add_note(f"the new run is in {run.path}")
            raise

    def discard_pending_run(self) -> None:
        """Delete the pending run, starting with the file that identifies it."""
        (self.pending.path / SETTINGS_FILENAME).unlink(missing_ok=True)
        remove_tree(self.pending.path)


def check_inputs_preserved(input_paths: Iterable[Path], output_directory: PathLike, *, recursive: bool = False) -> None:
    """Raise `ValueError` if an input is a file of the run in `output_directory`, or if `recursive`, of one below it."""
    output_path = Path(output_directory).resolve()
    for input_path in sorted(input_paths):
        path = input_path.resolve()
        if recursive:
            is_replaced = path.is_relative_to(output_path)
        else:
            is_replaced = path.parent in {output_path, output_path / PENDING_DIRECTORY_NAME}
        if is_replaced and path.name in RunDirectory(path.parent).list_run_files():
            raise ValueError(
                f"out={output_directory} holds the input {input_path}, which the new run would replace; "
                "choose another out"
            )
