import numpy as np
import pytest

import mixkern as mk
from mixkern.control.actions import convert_actions_to_angles
from mixkern.experiments.paper.claims import Claim
from mixkern.experiments.paper.measurements import ProtocolEvaluator, find_convergence_episode, randomize_suffix
from mixkern.experiments.paper.reproduce import reproduce_paper
from tests.helpers import ignore_accuracy_warnings


def test_convergence_episode_marks_ninety_percent_of_decrease():
    final_mix_variances = np.exp(-np.minimum(np.arange(4000), 2000) / 500)
    # The first window is centered on episode 100, so the decrease spans episodes 100 to 2000.
    assert find_convergence_episode(final_mix_variances) == pytest.approx(1811, abs=2)


def test_verdict_counts_agreeing_seeds():
    claim = Claim("", "", 1, 2, None)
    verdicts = [claim.format_verdict(np.array(values)) for values in ([1, 2], [1, 3], [0, 3])]
    assert verdicts == ["**agrees** (2 of 2)", "**mixed** (1 of 2)", "**disagrees** (0 of 2)"]


def test_randomize_suffix_continues_from_prefix(rng):
    theta = np.pi / 4 * np.arange(10)
    protocols = randomize_suffix(theta, 0.3, 50, rng)
    np.testing.assert_array_equal(protocols[:, :3], np.tile(theta[:3], (50, 1)))
    assert set(np.rint(np.diff(protocols[:, 2:]) / (np.pi / 4)).flat) == {-1, 0, 1}


@ignore_accuracy_warnings
def test_sample_median_is_converged(rng):
    problem = mk.Problem(grid=12, peclet=1000, intervals=10, horizon=0.4)
    theta = convert_actions_to_angles(rng.integers(3, size=(3, 10)))
    sample = ProtocolEvaluator(1).evaluate_sample("sample", problem, theta)
    expected = problem.replace(grid=192).simulate(sample.median_result.protocol).mix_variance[-1]
    assert np.median(sample.final_mix_variances) != pytest.approx(expected, rel=0.1)
    assert sample.median == pytest.approx(expected, rel=0.1)


@ignore_accuracy_warnings
def test_reproduction_reports_its_own_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("mixkern.runs.results.save_figure", lambda *_: None)  # the summary figures of ten runs
    problem = mk.Problem(grid=48, intervals=10, horizon=0.2)
    options = {"problem": problem, "seeds": 1, "episodes": 8, "samples": 10, "workers": 1, "progress": False}
    report = reproduce_paper(tmp_path, **options)
    lines = [[cell.strip() for cell in line.strip("|").split("|")] for line in report.read_text().splitlines()]
    rows = {cells[0]: cells[1:] for cells in lines}

    def get_final_value(run_name, peclet=np.inf):
        return mk.load_mixer(tmp_path / "runs" / run_name).rollout(problem.replace(peclet=peclet)).mix_variance[-1]

    *_, paper, verdict, fast = rows["The same, for the trained mixer"]
    expected = [get_final_value("paper-pe-inf-seed-0"), get_final_value("fast-pe-inf-seed-0")]
    assert [float(paper), float(fast)] == pytest.approx(expected, rel=6e-3)
    assert verdict == "**disagrees** (0 of 1)"
    episode_values = mk.load_mixer(tmp_path / "runs" / "paper-pe-inf-seed-0").history["mix_variance"]
    expected = [get_final_value("paper-pe-inf-seed-0"), episode_values[-1], np.median(episode_values)]
    assert list(map(float, rows["Paper's agent, Pe = ∞, seed 0"])) == pytest.approx(expected, rel=6e-3)
    lowest_early = float(rows["The first half of the training stays above Mathew's 6e-3"][2])
    assert lowest_early == pytest.approx(episode_values[:3].min(), rel=6e-3)
    assert float(rows["Pe = 1000"][0]) == pytest.approx(get_final_value("fast-pe-1000-seed-0", 100), rel=6e-3)
    assert float(rows["Pe = ∞ → 100"][1]) == pytest.approx(get_final_value("fast-pe-100-seed-0-tuned", 100), rel=6e-3)
    ratio = get_final_value("paper-pe-100-seed-0") / get_final_value("paper-pe-inf-seed-0")
    assert float(rows["A mixer from Pe = 100 fails at Pe = ∞"][2]) == pytest.approx(ratio, rel=6e-3)
    assert len([*tmp_path.glob("*.png"), *tmp_path.glob("*.webp")]) == 6

    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("[!.]*.*")}
    reproduce_paper(tmp_path, **options)
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times
