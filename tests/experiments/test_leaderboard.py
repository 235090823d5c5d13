import pytest

import mixkern as mk
from mixkern.experiments.leaderboard import build_leaderboard
from tests.optimizers.helpers import build_problem


def test_leaderboard_ranks_methods_and_labels_horizon(small_problem):
    leaderboard = build_leaderboard(small_problem, evaluations=1500, workers=1)
    values = [small_problem.simulate(row.report.protocol).mix_variance[-1] for row in leaderboard.rows]
    assert [row.objective for row in leaderboard.rows] == pytest.approx(sorted(values))
    assert leaderboard.rows[0].name == "Gradient"
    assert "Φ(0.4)" in str(leaderboard)
    assert "Φ(1)" not in str(leaderboard)


def test_leaderboard_of_many_flows_omits_angle_methods():
    table = str(build_leaderboard(build_problem(3, objective="mix_norm"), evaluations=100, workers=1))
    assert "H⁻¹ norm, t = 0.2" in table
    assert "Local in time" in table
    assert "constant rate" not in table


def test_leaderboard_of_benchmark_includes_bundled_and_published_results():
    rows = {row.name: row for row in build_leaderboard(mk.Problem(grid=64, peclet=100), evaluations=50).rows}
    assert rows["Best known, `gradient-pe-100`"].objective == pytest.approx(5.85e-8, rel=0.01)
    assert rows["Konishi et al. 2022, target"].value == "1e-04"
    assert rows["DQN, `pe-100`"].objective < 1e-4
