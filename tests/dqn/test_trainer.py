import signal
import threading

import gymnasium
import numpy as np
import pytest
import torch

import mixkern as mk
from mixkern.control.actions import build_action_set, convert_actions_to_angles
from mixkern.dqn.network import QLearner
from mixkern.dqn.settings import resolve_settings
from mixkern.dqn.trainer import Trainer, TrainingDivergedError
from mixkern.support.callbacks import FunctionCallback
from tests.helpers import MINIMAL_SETTINGS, ignore_accuracy_warnings

AGENTS = {
    "spectral": {},
    "symmetric": {"symmetric": True},
    "sensors": {"observation": "sensors", "sensors": 4, "symmetric": True},
    "paper": {"preset": "paper", "thresholds": (1e-2, 1e-3), "episodes": 12},
}


def create_trainer(problem, *, preset="fast", seed=0, start=None, workers=2, **changes):
    return Trainer(problem, resolve_settings(preset, **MINIMAL_SETTINGS | changes), seed, start=start, workers=workers)


def train_mixer(problem, **options):
    trainer = create_trainer(problem, **options)
    trainer.run()
    return trainer.get_mixer()


def assert_states_equal(state, expected):
    assert {key: array.tobytes() for key, array in state.items()} == {
        key: array.tobytes() for key, array in expected.items()
    }


def assert_environment_reproduces_rollout_and_history(problem, mixer):
    env = gymnasium.make("Mixing-v0", problem=problem, **mixer.env_options)
    observation, _ = env.reset()
    actions = []
    for _ in range(problem.intervals):
        actions.append(mixer.act(observation))
        observation, *_ = env.step(actions[-1])
    action_set = build_action_set(problem)

    def simulate_actions(actions):
        parameters = action_set.convert_to_parameters(np.array(actions))
        return problem.simulate(action_set.parameterization.build_protocol(parameters))

    run = mixer.rollout()
    np.testing.assert_allclose(run.amplitudes, simulate_actions(actions).amplitudes)
    assert run.objective[-1] == pytest.approx(np.nanmin(mixer.history["score"]), rel=1e-3)
    episodes = simulate_actions(mixer.history["actions"])
    np.testing.assert_allclose(mixer.history["objective"], episodes.objective[:, -1], rtol=1e-3)
    np.testing.assert_allclose(mixer.history["mix_variance"], episodes.mix_variance[:, -1], rtol=1e-3)


def test_training_beats_greedy_search():
    problem = mk.Problem(grid=32, peclet=100, intervals=20)
    mixer = mk.train(problem, episodes=1920, progress=False)
    assert mixer.rollout().mix_variance[-1] < 0.5 * mk.optimize(problem, method="greedy").mix_variance


@pytest.mark.parametrize("agent", ["spectral", "paper"])
def test_training_depends_on_seed_but_not_on_workers(small_problem, agent):
    torch_state = (torch.get_num_threads(), torch.get_rng_state().tolist())
    trainers = [
        create_trainer(small_problem, seed=seed, workers=workers, **AGENTS[agent])
        for seed, workers in ((1, 2), (1, 1), (2, 2))
    ]
    for trainer in trainers:
        trainer.run()
    assert_states_equal(trainers[0].state_dict(), trainers[1].state_dict())
    assert trainers[0].history.tobytes() != trainers[2].history.tobytes()
    assert (torch.get_num_threads(), torch.get_rng_state().tolist()) == torch_state


@pytest.mark.parametrize("agent", AGENTS)
def test_mixer_acts_as_in_training(small_problem, agent):
    assert_environment_reproduces_rollout_and_history(small_problem, train_mixer(small_problem, **AGENTS[agent]))


@ignore_accuracy_warnings
def test_training_supports_many_flows_walls_sources_and_time_averages():
    problem = mk.Problem(
        grid=mk.Grid(24, boundary="wall"),
        initial=np.zeros((24, 24)),
        source=lambda x, y: np.cos(np.pi * x),
        enstrophy=30.0,
        objective=mk.Objective(index=1, time_average=True),
        peclet=100,
        intervals=5,
        horizon=0.2,
        dtype="float32",
    )
    assert len(problem.flow) > 2
    assert_environment_reproduces_rollout_and_history(problem, train_mixer(problem, search_grid=False))


@pytest.mark.parametrize("agent", ["spectral", "paper"])
def test_state_dict_resumes_bit_for_bit(small_problem, agent):
    uninterrupted = create_trainer(small_problem, **AGENTS[agent])
    uninterrupted.run()
    stopped = create_trainer(small_problem, **AGENTS[agent])
    stopped.run([FunctionCallback(lambda metrics: metrics.episode >= 8)])
    assert stopped.episode == 8
    resumed = create_trainer(small_problem, **AGENTS[agent])
    resumed.load_state_dict(stopped.state_dict())
    resumed.run()
    assert_states_equal(resumed.state_dict(), uninterrupted.state_dict())


def test_metrics_match_history(small_problem):
    trainer = create_trainer(small_problem, evaluate_every=2)
    reported = []
    trainer.run([FunctionCallback(reported.append)])
    first_rows = trainer.history[::4]
    assert [metrics.episode for metrics in reported] == list(range(4, 41, 4))
    for name in ("loss", "q_value", "score"):
        np.testing.assert_array_equal([getattr(metrics, name) for metrics in reported], first_rows[name])
    np.testing.assert_array_equal([metrics.best_score for metrics in reported], np.fmin.accumulate(first_rows["score"]))
    assert np.flatnonzero(np.isfinite(first_rows["score"])).tolist() == [0, 2, 4, 6, 8, 9]
    assert (first_rows["loss"] > 0).tolist() == [False] + [True] * 9  # the first iteration has nothing to replay
    log_decrease = np.log(small_problem.initial_mix_variance / trainer.history["mix_variance"])
    np.testing.assert_allclose(trainer.history["episode_return"], log_decrease, rtol=1e-4)


def test_interrupt_cancels_learner_and_keeps_mixer(small_problem, monkeypatch):
    trainer = create_trainer(small_problem)
    fit_targets = QLearner.fit_targets
    completed_calls = []

    def interrupt_then_fit(learner, *arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert learner.cancellation.wait(timeout=30)
        completed_calls.append(fit_targets(learner, *arguments))

    monkeypatch.setattr(QLearner, "fit_targets", interrupt_then_fit)
    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    assert completed_calls == []
    mixer = trainer.get_mixer()
    assert len(mixer.history) == 4
    assert mixer.rollout().objective[-1] == pytest.approx(trainer.best_score, rel=1e-4)


def test_extended_run_keeps_history_and_best_score(small_problem):
    finished = train_mixer(small_problem)
    trainer = create_trainer(small_problem, episodes=60)
    trainer.extend_mixer(finished)
    assert trainer.best_score == np.nanmin(finished.history["score"])
    trainer.run()
    assert len(trainer.history) == 60
    assert trainer.history[:40].tobytes() == finished.history.tobytes()
    with pytest.raises(ValueError, match="episodes must exceed the 40"):
        create_trainer(small_problem).extend_mixer(finished)


@ignore_accuracy_warnings
def test_fine_tuning_starts_from_mixer_with_new_active_features(small_problem):
    start = train_mixer(small_problem)
    tuned = train_mixer(small_problem, start=start, episodes=4, field_radius=2)
    assert tuned.weights["0.weight"].shape[1] > start.weights["0.weight"].shape[1]
    np.testing.assert_array_equal(tuned.rollout().theta, start.rollout().theta)
    with pytest.raises(ValueError, match="hidden must stay 16"):
        create_trainer(small_problem, start=start, hidden=32)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_divergence_is_reported(small_problem):
    with pytest.raises(TrainingDivergedError, match="lower learning_rate"):
        train_mixer(small_problem, learning_rate=1e30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed must be"),
        ({"device": "abacus"}, "device 'abacus' cannot be used"),
        ({"observation": "fields", "episodes": 10**6, "memory": 10**6}, "memory = 1000000 episodes needs 405 GB"),
    ],
)
def test_invalid_argument_is_named(small_problem, options, message):
    with pytest.raises(ValueError, match=message):
        mk.train(small_problem, progress=False, **options)


@pytest.mark.parametrize(("name", "expected"), [("pe-inf", 2.83e-3), ("pe-100", 4.45e-7)])
def test_bundled_mixer_reaches_documented_value(name, expected):
    assert mk.load_mixer(name).rollout().mix_variance[-1] == pytest.approx(expected, rel=0.01)


def test_coarse_grid_collects_early_episodes_and_full_grid_scores():
    problem = mk.Problem(grid=64, peclet=2000, intervals=10, horizon=0.6)
    mixer = train_mixer(problem, search_grid=False, coarse=True, coarse_fraction=0.5)
    expected = problem.simulate(convert_actions_to_angles(mixer.history["actions"])).mix_variance[:, -1]
    errors = np.abs(mixer.history["mix_variance"] / expected - 1)
    assert errors[20:].max() < 1e-4 < errors[:20].min()
    assert np.nanmin(mixer.history["score"]) == pytest.approx(mixer.rollout().mix_variance[-1], rel=1e-4)


@ignore_accuracy_warnings
def test_finalist_is_selected_by_converged_objective():
    problem = mk.Problem(grid=16, intervals=8, horizon=0.5)
    resolved = problem.replace(grid=128)
    settings = mk.TrainingSettings(**MINIMAL_SETTINGS | {"episodes": 80}, learning_rate=0.02)
    gains = []
    for seed in range(5):
        trainer = Trainer(problem, settings, seed)
        trainer.run()
        best_on_grid, selected = (
            resolved.simulate(mixer.compute_protocol()).objective[-1]
            for mixer in (trainer.get_mixer(), trainer.select_mixer())
        )
        gains.append(best_on_grid / selected)
    assert min(gains) > 0.99
    assert max(gains) > 1.02
