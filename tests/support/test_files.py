import errno
import json
import math
import os

import numpy as np
import pytest

from mixkern.support import files


def test_replace_atomically_keeps_suffix_and_replaces_only_on_exit(tmp_path):
    path = tmp_path / "frames.nc"
    path.write_text("old")
    with files.replace_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert (temporary_path.suffix, path.read_text()) == (".nc", "old")
    assert {entry.name: entry.read_text() for entry in tmp_path.iterdir()} == {"frames.nc": "new"}


def test_failed_write_names_file_and_keeps_earlier_version(tmp_path, monkeypatch):
    def raise_enospc(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "table.csv"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_enospc)
    with pytest.raises(OSError, match=r"table\.csv: No space left"):
        files.write_text(path, "new")
    assert {entry.name: entry.read_text() for entry in tmp_path.iterdir()} == {"table.csv": "old"}


def test_concurrent_writers_do_not_share_temporary_file(tmp_path):
    path = tmp_path / "table.csv"
    with files.open_atomic(path) as file:
        file.write(b"outer")
        files.write_text(path, "inner and longer")
    assert path.read_text() == "outer"


@pytest.mark.parametrize("error", [SyntaxError("bad chunk"), KeyError("theta"), IndexError("short row")])
def test_wrap_read_errors_names_file(tmp_path, error):
    path = tmp_path / "field.png"
    path.touch()
    with (
        pytest.raises(ValueError, match=rf"image .*field\.png.*{error.args[0]}"),
        files.wrap_read_errors(path, "image"),
    ):
        raise error


def test_write_json_is_strict(tmp_path):
    files.write_json(tmp_path / "a.json", {"values": np.array([math.inf, math.nan, 0.1]), "shape": (2, np.int64(3))})
    record = json.loads((tmp_path / "a.json").read_text(), parse_constant=pytest.fail)
    assert record == {"values": ["inf", None, 0.1], "shape": [2, 3]}
