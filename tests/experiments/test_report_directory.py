import pytest

from mixkern.experiments.report_directory import open_report_directory


def publish_report(path, text, *, seeds=1, overwrite=False):
    def write_files(output_directory):
        (output_directory / "figure.png").write_text(text)
        if text == "failure":
            raise OSError
        (output_directory / "report.md").write_text(text)

    with open_report_directory(path, "study.json", {"seeds": seeds}, ["figure.png"], overwrite=overwrite) as directory:
        directory.publish(write_files)


def read_report(path):
    return [(path / name).read_text() for name in ("figure.png", "report.md")]


@pytest.mark.parametrize("overwrite", [False, True])
def test_foreign_file_is_never_replaced(tmp_path, overwrite):
    (tmp_path / "figure.png").write_text("mine")
    with pytest.raises(ValueError, match=r"contains figure\.png but no study\.json"):
        publish_report(tmp_path, "new", overwrite=overwrite)
    assert (tmp_path / "figure.png").read_text() == "mine"


def test_other_arguments_need_overwrite(tmp_path):
    publish_report(tmp_path, "old")
    with pytest.raises(ValueError, match="report for seeds=1, got seeds=2"):
        publish_report(tmp_path, "new", seeds=2)
    assert read_report(tmp_path) == ["old", "old"]
    publish_report(tmp_path, "new", seeds=2, overwrite=True)
    assert read_report(tmp_path) == ["new", "new"]


def test_second_call_writes_only_missing_files(tmp_path):
    publish_report(tmp_path, "old")
    (tmp_path / "report.md").unlink()
    publish_report(tmp_path, "new")
    assert read_report(tmp_path) == ["old", "new"]


def test_failed_overwrite_keeps_report(tmp_path):
    publish_report(tmp_path, "old")
    with pytest.raises(OSError):  # noqa: PT011
        publish_report(tmp_path, "failure", overwrite=True)
    assert read_report(tmp_path) == ["old", "old"]
    assert not list(tmp_path.glob(".report-*"))
