"""Run directories written by released versions must open and resume."""

import shutil

import gymnasium
import numpy as np
import pytest

import mixkern as mk
from mixkern.cli import main
from mixkern.runs.formats import FORMAT_VERSION
from tests.runs.helpers import STORED_RUN_ROOT, read_result

pytestmark = pytest.mark.usefixtures("placeholder_figures")

STORED_RUNS = sorted(STORED_RUN_ROOT.glob("format-*/*"))
PROBLEM_RUNS = [path for path in STORED_RUNS if (path / "inputs.npz").exists()]
UNFINISHED_RUNS = [path for path in PROBLEM_RUNS if (path / "checkpoint.npz").exists()]


def get_run_id(path):
    return f"{path.parent.name}/{path.name}"


@pytest.mark.parametrize("run_directory", PROBLEM_RUNS, ids=get_run_id)
def test_stored_run_reproduces_its_result(run_directory):
    expected = read_result(run_directory)
    problem = mk.load_problem(run_directory)
    table = mk.load_protocol(run_directory)
    assert table.tolist() == expected["theta" if table.ndim == 1 else "amplitudes"]
    run = problem.simulate(table) if table.ndim == 1 else problem.simulate(amplitudes=table)
    tolerance = 1e-10 if problem.scheme == "rk4" else 1e-3  # otherwise the choice of time stepping is the solver's
    assert run.mix_variance[-1] == pytest.approx(expected["mix_variance"], rel=tolerance)
    assert run.objective[-1] == pytest.approx(expected.get("objective", expected["mix_variance"]), rel=tolerance)
    if (run_directory / "mixer.safetensors").exists():
        np.testing.assert_allclose(mk.load_mixer(run_directory).rollout().amplitudes, run.amplitudes, atol=1e-12)


@pytest.mark.parametrize("stored_directory", UNFINISHED_RUNS, ids=get_run_id)
def test_stored_run_resumes_from_its_checkpoint(stored_directory, tmp_path):
    run_directory = shutil.copytree(stored_directory, tmp_path / "run")
    interrupted = mk.load_mixer(run_directory)
    assert main(["train", "--resume", "--out", str(run_directory)]) == 0
    resumed = mk.load_mixer(run_directory)
    checkpoint_episode = read_result(run_directory)["resumed_from_episode"]
    assert 0 < checkpoint_episode < len(resumed.history) == interrupted.settings.episodes
    assert resumed.history[:checkpoint_episode].tobytes() == interrupted.history[:checkpoint_episode].tobytes()


def test_format_1_run_matches_problem_of_released_program_and_continues(tmp_path):
    run_directory = shutil.copytree(STORED_RUN_ROOT / "format-1" / "fast-finished", tmp_path / "run")
    assert main(["train", "--resume", "--out", str(run_directory)]) == 0
    problem = mk.Problem(grid=32, peclet=100, horizon=0.4, intervals=10)
    assert len(mk.train(problem, out=run_directory, resume=True, episodes=48).history) == 48


def test_format_1_run_keeps_length_scale_of_1():
    assert mk.load_problem(STORED_RUN_ROOT / "format-1" / "optimize-rectangle").length_scale == 1


def test_stored_environment_run_acts_and_resumes(tmp_path):
    run_directory = shutil.copytree(STORED_RUN_ROOT / "format-2" / "environment-unfinished", tmp_path / "run")
    interrupted = mk.load_mixer(run_directory)
    assert interrupted.act([0.0, 0.1, 0.0, -0.1]) in {0, 1}
    resumed = mk.train(gymnasium.make("CartPole-v1"), out=run_directory, resume=True)
    assert (len(resumed.history), resumed.history[:16].tobytes()) == (40, interrupted.history[:16].tobytes())


def test_every_format_has_stored_runs():
    assert {path.parent.name for path in STORED_RUNS} == {f"format-{index + 1}" for index in range(FORMAT_VERSION)}
