import itertools

import numpy as np
import pytest

import mixkern as mk
from mixkern.control.actions import build_action_set
from mixkern.optimizers.annealing import Annealer, propose_neighbors
from mixkern.optimizers.beam import run_beam_search
from mixkern.optimizers.context import OptimizationContext
from mixkern.optimizers.population import Population
from mixkern.optimizers.rounding import round_to_actions
from mixkern.support.callbacks import Callback
from tests.optimizers.helpers import build_problem, is_reachable, optimize

PROBLEMS = {
    "angle": lambda: build_problem(2, intervals=6),
    "ensemble": lambda: build_problem(2, intervals=5, initial=mk.fields.random(mk.Grid(32), count=3)),
    "directions": lambda: build_problem(3, intervals=3, objective="mix_norm"),
    "time average": lambda: build_problem(2, intervals=5, objective=mk.Objective(time_average=True)),
}


def find_best_ratio(problem):
    """Return the lowest mean ratio among all action sequences."""
    action_set = build_action_set(problem)
    actions = np.array(list(itertools.product(range(action_set.action_count), repeat=problem.intervals)))
    protocols = action_set.parameterization.build_protocol(action_set.convert_to_parameters(actions))
    return problem.simulate(protocols).ratio.reshape(len(actions), -1).mean(axis=1).min()


def create_context(problem, evaluations):
    return OptimizationContext(problem, seed=0, evaluations=evaluations, workers=1, callback=Callback())


@pytest.mark.parametrize("name", PROBLEMS)
def test_search_and_full_lookahead_match_exhaustive_enumeration(name):
    problem = PROBLEMS[name]()
    expected = find_best_ratio(problem)
    assert optimize(problem, "search").ratio == pytest.approx(expected, rel=1e-5)
    assert optimize(problem, "greedy", lookahead=6).ratio == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", PROBLEMS)
def test_beam_search_values_belong_to_its_sequences(name):
    context = create_context(PROBLEMS[name](), 30)
    beam = run_beam_search(context, context.fine, 1.0)
    assert len(beam) > 1
    np.testing.assert_allclose(context.fine.evaluate_actions(beam.protocols), beam.log_objectives, atol=1e-5)


@pytest.mark.parametrize("name", ["angle", "directions"])
def test_annealer_finds_optimum_from_steady_start(name):
    problem = PROBLEMS[name]()
    context = create_context(problem, 1000)
    actions = np.zeros((8, problem.intervals), int)
    starts = Population(context.fine.evaluate_actions(actions), actions)
    annealed = Annealer(context, context.fine).anneal(starts, 0.1, 1.0)
    np.testing.assert_allclose(context.fine.evaluate_actions(annealed.protocols), annealed.log_objectives, atol=1e-5)
    best_ratio = np.exp(annealed.log_objectives.min()) / problem.initial_objective
    assert best_ratio == pytest.approx(find_best_ratio(context.problem), rel=1e-4)


@pytest.mark.parametrize("flow_count", [2, 3])
def test_propose_neighbors_keeps_prefix_and_valid_actions(rng, flow_count):
    action_set = build_action_set(build_problem(flow_count))
    actions = rng.integers(action_set.action_count, size=(500, 12))
    first_changes = rng.integers(12, size=500)
    neighbors = propose_neighbors(action_set, actions, first_changes, rng)
    is_changed = neighbors != actions
    assert set(neighbors.ravel()) == set(range(action_set.action_count))
    assert not is_changed[np.arange(12) < first_changes[:, None]].any()
    assert is_changed.any(axis=1).mean() > 0.4


@pytest.mark.parametrize("flow_count", [2, 3])
def test_round_to_actions_inverts_conversion(rng, flow_count):
    action_set = build_action_set(build_problem(flow_count))
    actions = rng.integers(action_set.action_count, size=(20, 12))
    parameters = action_set.convert_to_parameters(actions)
    np.testing.assert_array_equal(round_to_actions(action_set, parameters + 0.05), actions)


def test_search_reaches_known_value_through_coarse_grid():
    best = optimize(mk.Problem(), "search", evaluations=500)
    assert is_reachable(best.theta)
    assert best.mix_variance < 3.0e-3
