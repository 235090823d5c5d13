import shutil

import numpy as np
import pytest

import mixkern as mk
from mixkern.runs.directory import RunDirectory
from mixkern.runs.formats import RUN_FILENAMES
from mixkern.runs.jobs import record_simulation
from tests.runs.helpers import STORED_RUN_ROOT, read_visible_files, run_training

pytestmark = pytest.mark.usefixtures("placeholder_figures")


@pytest.mark.parametrize("filename", RUN_FILENAMES)
@pytest.mark.parametrize("options", [{"overwrite": True}, {"resume": True}])
def test_user_file_with_name_of_run_file_is_never_replaced(small_problem, tmp_path, filename, options):
    (tmp_path / filename).write_text('{"format": 1, "user": "data"}')
    files = read_visible_files(tmp_path)
    with pytest.raises(ValueError, match=f"{filename}|no (training )?run to resume"):
        run_training(small_problem, tmp_path, **options)
    assert read_visible_files(tmp_path) == files


def test_user_history_beside_run_without_history_is_kept(small_problem, tmp_path):
    (tmp_path / "history.csv").write_text("user data")
    record_simulation(small_problem, np.zeros(3), out=tmp_path)
    record_simulation(small_problem, np.ones(3), out=tmp_path, overwrite=True)
    with pytest.raises(ValueError, match=r"history\.csv, which is not part of"):
        run_training(small_problem, tmp_path, overwrite=True)
    assert (tmp_path / "history.csv").read_text() == "user data"


def test_user_file_added_during_overwrite_is_kept_with_both_runs(small_problem, tmp_path):
    def add_user_file(metrics):
        (tmp_path / "history.csv").write_text("user data")

    record_simulation(small_problem, np.zeros(3), out=tmp_path)
    with pytest.raises(ValueError, match=r"(?s)history\.csv.*the new run is in"):
        run_training(small_problem, tmp_path, overwrite=True, callback=add_user_file)
    assert (tmp_path / "history.csv").read_text() == "user data"
    (tmp_path / "history.csv").unlink()
    assert len(mk.train(out=tmp_path, resume=True).history) == 40


def test_locked_directory_is_refused(small_problem, tmp_path):
    with RunDirectory(tmp_path).lock(), pytest.raises(ValueError, match="another process is writing"):
        mk.optimize(small_problem, method="steady", out=tmp_path)


def test_later_format_is_neither_read_nor_replaced(small_problem, tmp_path):
    run_directory = shutil.copytree(STORED_RUN_ROOT / "format-1" / "fast-finished", tmp_path / "run")
    path = run_directory / "settings.json"
    path.write_text(path.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        mk.load_mixer(run_directory)
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        run_training(small_problem, run_directory, overwrite=True)


def test_journal_cannot_name_file_outside_directory(tmp_path):
    (tmp_path / ".replacement.json").write_text('{"old": ["../notes.txt"], "new": []}')
    with pytest.raises(ValueError, match="outside"), RunDirectory(tmp_path).lock():
        pass
