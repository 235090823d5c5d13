import inspect
import math
from pathlib import Path

import pytest

import mixkern as mk
from mixkern.cli import studies
from tests.cli.test_commands import PROBLEM, run_command


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small.toml").write_text(PROBLEM)


def record_calls(monkeypatch, name):
    """Replace a study with a function that checks its arguments against the signature, and records them."""
    signature = inspect.signature(getattr(mk, name))
    calls = []

    def record_call(*arguments, **keywords):
        calls.append(signature.bind(*arguments, **keywords).arguments)
        return "report.md"

    monkeypatch.setattr(studies, name, record_call)
    return calls


def test_compare_prints_what_python_returns(capsys):
    Path("tiny.toml").write_text("grid = 32\npeclet = 20\nhorizon = 0.1\ndecisions = 3\n")
    run_command("compare pe-100 --problem tiny.toml --peclet 30 --fields 3 --noise 0.2 --seed 1 --evaluations 5")
    problem = mk.load_problem("tiny.toml").replace(peclet=30)
    expected = mk.compare_policies(mk.load_mixer("pe-100"), problem, count=3, noise=0.2, seed=1, evaluations=5)
    assert capsys.readouterr().out == f"{expected}\n"


def test_leaderboard_defaults_to_both_benchmarks(monkeypatch):
    calls = record_calls(monkeypatch, "build_leaderboard")
    run_command("leaderboard --evaluations 50")
    run_command("leaderboard --problem small.toml --peclet 7")
    assert [(call["problem"].peclet, call["evaluations"]) for call in calls] == [(math.inf, 50), (100, 50), (7, None)]


def test_reproduce_passes_its_options(monkeypatch, capsys):
    calls = record_calls(monkeypatch, "reproduce_paper")
    run_command("reproduce --quick --seeds 2 --episodes 8 --workers 1 --problem small.toml --grid 40")
    (call,) = calls
    expected = {"out": Path("runs/reproduce"), "quick": True, "seeds": 2, "episodes": 8, "workers": 1}
    assert {name: call[name] for name in expected} == expected
    assert (call["problem"].grid.shape, capsys.readouterr().out) == ((40, 40), "Wrote report.md\n")


def test_sensors_passes_its_options(monkeypatch, capsys):
    calls = record_calls(monkeypatch, "run_sensor_study")
    run_command("sensors --sensors 4 9 --noise 0.1 --fields 5 --out study --quiet")
    (call,) = calls
    expected = {"out": Path("study"), "problem": None, "sensors": (4, 9), "noise": 0.1, "count": 5, "progress": False}
    assert {name: call[name] for name in expected} == expected
    assert capsys.readouterr().out == ""
