"""The output directory of a study: a Markdown report, its figures, and a manifest of the study's arguments."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from mixkern.runs.locking import lock_directory
from mixkern.support.files import read_json, to_json_value, write_json
from mixkern.support.typing import PathLike

REPORT_FILENAME = "report.md"


@dataclass(frozen=True)
class ReportDirectory:
    """A locked directory. A file in it is replaced only with `overwrite`, and only if an earlier report wrote it."""

    path: Path
    manifest_filename: str
    arguments: Mapping[str, Any]
    filenames: Sequence[str]
    overwrite: bool

    @property
    def report_path(self) -> Path:
        """The path of the Markdown page."""
        return self.path / REPORT_FILENAME

    def get_run_path(self, name: str) -> Path:
        """Return the directory of one of the study's training runs."""
        return self.path / "runs" / name

    def check_existing_files(self) -> None:
        """Raise `ValueError` if the report would have to replace a file that it may not."""
        existing_files = ", ".join(name for name in self.filenames if (self.path / name).exists())
        if not existing_files:
            return
        manifest_path = self.path / self.manifest_filename
        if not manifest_path.exists():
            raise ValueError(
                f"out={self.path} contains {existing_files} but no {self.manifest_filename}; "
                "move these files, or choose another directory"
            )
        if self.overwrite:
            return
        manifest = read_json(manifest_path)
        for name, value in to_json_value(dict(self.arguments)).items():
            if manifest.get(name) != value:
                raise ValueError(
                    f"out={self.path} contains a report for {name}={manifest.get(name)}, got {name}={value}; "
                    f"delete {existing_files} to reuse the training runs, or pass overwrite to repeat them"
                )

    def publish(self, write_files: Callable[[Path], None]) -> None:
        """Have `write_files` fill a temporary directory, then move the files in. A complete report is left as it is."""
        if not self._list_pending_files():
            return
        with tempfile.TemporaryDirectory(prefix=".report-", dir=self.path) as temporary_directory:
            write_files(Path(temporary_directory))
            write_json(self.path / self.manifest_filename, self.arguments)
            for name in self._list_pending_files():
                Path(temporary_directory, name).replace(self.path / name)

    def _list_pending_files(self) -> list[str]:
        return [name for name in self.filenames if self.overwrite or not (self.path / name).exists()]


@contextlib.contextmanager
def open_report_directory(
    out: PathLike, manifest_filename: str, arguments: Mapping[str, Any], filenames: Sequence[str], *, overwrite: bool
) -> Iterator[ReportDirectory]:
    """Lock `out`, and check that the report and `filenames` can be written there."""
    with lock_directory(out) as path:
        directory = ReportDirectory(path, manifest_filename, arguments, [*filenames, REPORT_FILENAME], overwrite)
        directory.check_existing_files()
        yield directory


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table."""
    return tabulate(rows, header, "github", disable_numparse=True)
