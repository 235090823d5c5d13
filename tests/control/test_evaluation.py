import json
import tracemalloc

import numpy as np
import pytest

import mixkern as mk
from mixkern.control import bounds
from mixkern.control.evaluation import evaluate_protocol, select_best_protocol
from mixkern.control.search_grids import select_search_problem
from tests.helpers import ignore_accuracy_warnings

THETA = np.linspace(0, 9, 10)


@pytest.fixture(scope="module")
def coarse_problem():
    """A problem whose grid is far too coarse for THETA."""
    return mk.Problem(grid=24, peclet=3000, horizon=0.8, intervals=10)


@pytest.fixture(scope="module")
def reference(coarse_problem):
    return coarse_problem.replace(grid=256).simulate(THETA)


def test_adequate_grid_is_kept(small_problem):
    result = evaluate_protocol(small_problem.replace(dtype="float32"), THETA)
    assert (result.evaluation_grid, result.converged, result.warnings) == ((32, 32), True, ())
    assert result.mix_variance == small_problem.simulate(THETA).mix_variance[-1]
    assert result.refined_mix_variance == pytest.approx(small_problem.replace(grid=64).simulate(THETA).objective[-1])
    assert result.format_value() == f"{result.mix_variance:.2e}"


@ignore_accuracy_warnings
def test_coarse_grid_is_refined(coarse_problem, reference):
    expected = reference.mix_variance[-1]
    assert coarse_problem.simulate(THETA).mix_variance[-1] != pytest.approx(expected, rel=0.3)
    result = evaluate_protocol(coarse_problem, THETA, workers=2)
    assert result.converged
    assert result.mix_variance == pytest.approx(expected, rel=0.1)
    assert result.mix_variance_bounds[0] <= expected <= result.mix_variance_bounds[1]
    rerun = coarse_problem.replace(grid=result.evaluation_grid).simulate(THETA)
    np.testing.assert_allclose(result.run.mix_variance, rerun.mix_variance, rtol=1e-10)
    assert result.run.field.shape == (24, 24)
    assert json.loads(json.dumps(result.to_dict())) == evaluate_protocol(coarse_problem, THETA).to_dict()


def test_warning_states_error_and_adequate_grid(coarse_problem):
    result = evaluate_protocol(coarse_problem, THETA)
    with pytest.warns(mk.AccuracyWarning, match=rf"error of \+\d+%.*grid=\({result.evaluation_grid[0]},") as records:
        result.emit_warnings()
    assert len(records) == 1
    assert evaluate_protocol(coarse_problem.replace(grid=None), THETA).warnings == ()


@pytest.mark.parametrize("cost_limit", [0, 1e-9])
def test_cost_limit_gives_bounds(coarse_problem, reference, cost_limit):
    result = evaluate_protocol(coarse_problem, THETA, cost_limit=cost_limit)
    lower, upper = result.mix_variance_bounds
    assert not result.converged
    assert lower <= reference.mix_variance[-1] <= upper
    assert result.format_value() == f"{lower:.2e} to {upper:.2e}"
    assert len(result.warnings) == 1


def test_memory_error_in_refinement_gives_bounds(coarse_problem, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr(bounds, "evaluate_level", raise_memory_error)
    result = evaluate_protocol(coarse_problem, THETA)
    assert (result.converged, result.evaluation_grid) == (False, (24, 24))


@ignore_accuracy_warnings
def test_truncated_flow_is_not_reported_as_converged():
    flow = mk.Flow.from_modes([{(0, 1): 0.1}, {(0, 13): 0.1}])
    problem = mk.Problem(grid=16, flow=flow, peclet=100, horizon=0.05)
    result = evaluate_protocol(problem, [np.pi / 2])
    assert result.mix_variance == pytest.approx(problem.replace(grid=200).simulate([np.pi / 2]).objective[-1], rel=0.02)


@ignore_accuracy_warnings
def test_field_decayed_to_roundoff_is_converged():
    result = evaluate_protocol(mk.Problem(grid=16, peclet=0.3, intervals=2), [0.0, 1.0])
    assert (result.converged, result.finest_grid) == (True, (32, 32))


def test_distance_to_target_converges_without_diffusion():
    objective = mk.Objective(index=0, target=lambda x, y: np.sin(2 * np.pi * x))
    problem = mk.Problem(grid=32, horizon=0.6, objective=objective)
    result = evaluate_protocol(problem, THETA)
    expected = problem.replace(grid=256).simulate(THETA).objective[-1]
    assert result.converged
    assert result.objective_bounds[0] <= expected <= result.objective_bounds[1]
    assert not select_search_problem(problem).spectral_filter


def test_ensemble_reports_means_of_member_protocols(small_problem, rng):
    problem = small_problem.replace(initial=mk.fields.random(small_problem.grid, count=3), objective="mix_norm")
    theta = rng.normal(size=(3, 10))
    result = evaluate_protocol(problem, theta)
    expected = problem.simulate_per_member(theta)
    assert result.objective == pytest.approx(expected.objective[:, -1].mean())
    assert result.ratio == pytest.approx(expected.ratio.mean())
    assert result.objective_bounds[0] < result.objective < result.objective_bounds[1]


def test_refinement_of_ensemble_takes_bounded_memory(monkeypatch):
    grid = mk.Grid(48)
    problem = mk.Problem(grid=grid, initial=mk.fields.random(grid, count=200), horizon=0.01, intervals=1)
    monkeypatch.setattr(bounds, "MAX_CHUNK_POINTS", 4 * 96**2)
    evaluate_protocol(problem.replace(initial=problem.initial[0]), [0.0])  # compiles the kernels
    tracemalloc.start()
    result = evaluate_protocol(problem, [0.0])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.finest_grid == (96, 96)
    assert peak_bytes < 3.5 * problem.initial.nbytes  # the refined ensemble alone would take 4 times


@ignore_accuracy_warnings
def test_finalists_are_ranked_by_converged_value(coarse_problem, rng):
    candidates = rng.normal(0.8, 0.6, size=(12, 10)).cumsum(axis=1)
    coarse = coarse_problem.simulate(candidates).objective[:, -1]
    fine = coarse_problem.replace(grid=128).simulate(candidates).objective[:, -1]
    is_reversed = (coarse[:, None] < coarse) & (fine[:, None] > 1.15 * fine)
    misleading, better = np.argwhere(is_reversed)[0]
    index, result = select_best_protocol(coarse_problem, candidates[[misleading, better]])
    assert index == 1
    assert result.objective == pytest.approx(fine[better], rel=0.1)


def test_resolved_field_has_no_grid_noise():
    result = evaluate_protocol(mk.Problem(grid=48, horizon=0.8), THETA, cost_limit=1e-9)
    resolved = result.resolved_problem
    _, filtered = mk.shell_spectrum(resolved.discretization.simulate(result.run.amplitudes[None], [0], [10]).fields)
    _, unfiltered = mk.shell_spectrum(result.run.field)
    assert filtered[0, 0, 15:].sum() < 0.2 * unfiltered[15:].sum()
