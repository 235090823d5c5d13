"""Each command on a problem file that uses the general features together."""

from pathlib import Path

import numpy as np
import pytest

import mixkern as mk
from mixkern.cli import main
from tests.cli.test_commands import TRAINING_TABLE, run_command
from tests.runs.helpers import replace_figures

CLOSED_CELL = """
grid = 24
length = 0.1
boundary = "wall"
diffusivity = 2e-4
horizon = 1.5
decisions = 4
enstrophy = 2.0
objective = "mix_norm"
initial = { kind = "random", radius = 1.5 }
flow = { kind = "fourier_basis", radius = 1.2 }
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    replace_figures(monkeypatch)


def test_commands_agree_on_closed_cell_with_three_flows(capsys):
    Path("cell.toml").write_text(CLOSED_CELL + TRAINING_TABLE)
    optimized = run_command("optimize --problem cell.toml --method local-in-time", "optimized")
    problem = mk.load_problem("cell.toml")
    assert optimized["theta"] is None
    assert optimized["objective"] == pytest.approx(problem.simulate(amplitudes=optimized["amplitudes"]).objective[-1])
    assert Path("optimized/protocol.csv").read_text().startswith("t,a1,a2,a3\n")
    summary = capsys.readouterr().out
    assert f"H⁻¹ norm = {optimized['objective']:.3e}" in summary
    assert f"= {optimized['effective_peclet']:.3g}\n" in summary

    simulated = run_command("simulate optimized/protocol.csv --problem cell.toml", "simulated")
    assert simulated["objective"] == pytest.approx(optimized["objective"], rel=1e-12)
    run_command("export optimized frames.npz")
    with np.load("frames.npz") as frames, np.load("optimized/fields.npz") as final:
        np.testing.assert_allclose(frames["field"][-1], final["field"], atol=1e-9)

    trained = run_command("train --problem cell.toml", "trained")
    assert run_command("evaluate trained", "evaluated")["objective"] == trained["objective"]
    assert set(mk.load_mixer("trained").history["actions"].flat) - {0, 1, 2}


def test_time_averaged_constraint_stores_amplitudes_of_two_flows():
    Path("averaged.toml").write_text("grid = 32\npeclet = 30\nhorizon = 0.2\ntime_averaged_constraint = true\n")
    Path("table.csv").write_text("a1,a2\n1,0\n0,3\n")
    first = run_command("simulate table.csv --problem averaged.toml", "first")
    second = run_command("simulate first", "second")
    np.testing.assert_allclose(second["amplitudes"], first["amplitudes"], atol=1e-14)
    assert second["amplitudes"][1][1] == pytest.approx(3 * second["amplitudes"][0][0])


def test_ensemble_has_protocol_for_each_member():
    np.save("fields.npy", mk.fields.random(mk.Grid(32), radius=2, count=3))
    Path("ensemble.toml").write_text('initial = "fields.npy"\npeclet = 30\nhorizon = 0.2\ndecisions = 4\n')
    result = run_command("evaluate pe-100 --problem ensemble.toml", "run")
    run = mk.load_mixer("pe-100").rollout(mk.load_problem("ensemble.toml"))
    assert (result["theta"], mk.load_protocol("run").tolist()) == (run.theta.tolist(), run.theta[0].tolist())
    assert result["mix_variance"] == pytest.approx(run.mix_variance[:, -1].mean())


def test_protocol_with_other_number_of_flows_is_refused(capsys):
    Path("cell.toml").write_text(CLOSED_CELL)
    Path("angles.csv").write_text("theta\n0\n1\n")
    assert main(["simulate", "angles.csv", "--problem", "cell.toml"]) == 1
    assert "amplitudes" in capsys.readouterr().err
