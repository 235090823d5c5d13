"""Utilities for the tests of run directories, commands and sweeps."""

import json
import signal
from pathlib import Path

import pytest

import mixkern as mk
from mixkern.runs import results
from mixkern.support.files import write_bytes
from tests.helpers import MINIMAL_SETTINGS

STORED_RUN_ROOT = Path(__file__).parent.parent / "data"


def run_training(problem, output_directory, **changes):
    return mk.train(problem, out=output_directory, **{"workers": 1, **MINIMAL_SETTINGS, **changes})


def train_until_interrupt(problem, output_directory, episode, signal_number=signal.SIGINT, **changes):
    """Send a signal to this process after the iteration that reaches `episode`."""

    def send_signal(metrics):
        if metrics.episode == episode:
            signal.raise_signal(signal_number)

    with pytest.warns(UserWarning, match=f"interrupted after {episode} of|not checked on a finer grid") as records:
        mixer = run_training(problem, output_directory, callback=send_signal, **changes)
    assert str(records[0].message).startswith("interrupted")
    return mixer


def read_result(run_directory):
    return json.loads(Path(run_directory, "result.json").read_text(), parse_constant=pytest.fail)


def read_visible_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("[!.]*") if path.is_file()}


def assert_same_training(first_directory, second_directory):
    for filename in ("history.csv", "mixer.safetensors", "protocol.csv"):
        assert (first_directory / filename).read_bytes() == (second_directory / filename).read_bytes(), filename


def replace_figures(monkeypatch):
    """Write a placeholder for each figure, since rendering takes longer than these small runs."""
    monkeypatch.setattr(results, "_plot_summary", lambda report, progress: None)
    monkeypatch.setattr(results, "save_figure", lambda figure, path: write_bytes(path, b"figure"))
