import pickle

import numpy as np
import pytest

import mixkern as mk
from mixkern.control.episodes import EpisodeBatch
from mixkern.control.objectives import Objective


@pytest.mark.parametrize("flow_count", [2, 5])
@pytest.mark.parametrize("objective", ["mix_variance", Objective(index=1, time_average=True, square_root=True)])
def test_episodes_match_simulate(flow_count, objective, rng):
    flow = mk.flows.random(flow_count, radius=1.5)
    problem = mk.Problem(grid=24, flow=flow, peclet=30, horizon=0.3, intervals=6, objective=objective)
    episodes = EpisodeBatch(problem, workers=2).select_members(np.zeros(3, int))
    parameters = rng.normal(size=(3, 6, *episodes.parameterization.parameter_shape))
    run = problem.simulate(episodes.parameterization.build_protocol(parameters))
    for start, stop in ((0, 1), (1, 4), (4, 6)):
        episodes.advance(parameters[:, start:stop])
        np.testing.assert_allclose(episodes.objective, run.objective[:, stop], rtol=1e-12)
        np.testing.assert_allclose(episodes.mix_variance, run.mix_variance[:, stop], rtol=1e-12)
    np.testing.assert_allclose(episodes.amplitudes, run.amplitudes[:, -1])
    np.testing.assert_allclose(episodes.to_fields(), run.field, atol=1e-13)


def test_selected_members_are_independent_copies(small_problem):
    episodes = EpisodeBatch(small_problem)
    episodes.select_members(np.zeros(2, int)).advance(np.ones((2, 3)))
    episodes.advance(np.ones((1, 1)))
    assert episodes.interval_index == 1
    assert episodes.mix_variance[0] == pytest.approx(small_problem.simulate(np.ones(10)).mix_variance[1], rel=1e-12)


@pytest.mark.parametrize("has_own_fields", [False, True])
def test_pickled_episodes_continue_identically(small_problem, has_own_fields):
    episodes = EpisodeBatch(small_problem, mk.fields.random(small_problem.grid, count=1) if has_own_fields else None)
    episodes.advance(np.array([[0.3, 1.0]]))
    restored = pickle.loads(pickle.dumps(episodes))
    assert restored.is_compatible(episodes)
    for each in (episodes, restored):
        each.advance(np.array([[2.0]]))
    np.testing.assert_array_equal(restored.to_fields(), episodes.to_fields())
    np.testing.assert_array_equal(restored.objective, episodes.objective)


@pytest.mark.parametrize("changes", [{"peclet": 50}, {"horizon": 0.5}, {"energy": 1.0}, {"objective": "mix_norm"}])
def test_episodes_of_different_problems_are_incompatible(small_problem, changes):
    episodes = EpisodeBatch(small_problem)
    assert episodes.is_compatible(EpisodeBatch(small_problem.replace()))
    assert not episodes.is_compatible(EpisodeBatch(small_problem.replace(**changes)))
