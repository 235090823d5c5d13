import errno
import os
import shutil
import signal

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import mixkern as mk
from mixkern.runs.formats import CHECKPOINT_FILENAME, FORMAT_VERSION, RUN_FILENAMES
from tests.runs.helpers import (
    STORED_RUN_ROOT,
    assert_same_training,
    read_result,
    read_visible_files,
    run_training,
    train_until_interrupt,
)

pytestmark = pytest.mark.usefixtures("placeholder_figures")

UNFINISHED_RUN = STORED_RUN_ROOT / "format-1" / "fast-unfinished"


def test_run_directory_holds_mixer_and_result(small_problem, tmp_path):
    mixer = run_training(small_problem, tmp_path)
    loaded = mk.load_mixer(tmp_path)
    assert read_visible_files(tmp_path).keys() == set(RUN_FILENAMES) - {CHECKPOINT_FILENAME}
    np.testing.assert_equal(loaded.weights, mixer.weights)
    assert (loaded.history.tobytes(), loaded.settings) == (mixer.history.tobytes(), mixer.settings)
    run = loaded.rollout()
    result = read_result(tmp_path)
    assert (result["format"], result["theta"]) == (FORMAT_VERSION, run.theta.tolist())
    assert (result["mix_variance"], result["converged"]) == (run.mix_variance[-1], True)
    finer = mk.Problem(grid=64, peclet=100, horizon=0.4, dt=1e-3).simulate(run.theta)
    assert result["mix_variance_refined"] == pytest.approx(finer.mix_variance[-1], rel=1e-4)


@pytest.mark.parametrize(
    ("episode", "checkpoint_episode", "signal_number", "changes"),
    [
        (4, 0, signal.SIGINT, {}),
        (12, 8, signal.SIGTERM, {}),
        (28, 24, signal.SIGINT, {"field_radius": 2, "evaluation_fields": 4}),
        (4, 4, signal.SIGINT, {"observation": "fields", "batch": 64, "episodes": 8, "replayed": 2}),
    ],
)
def test_resumed_run_equals_uninterrupted_run(
    small_problem, tmp_path, episode, checkpoint_episode, signal_number, changes
):
    partial = train_until_interrupt(small_problem, tmp_path / "resumed", episode, signal_number, **changes)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    np.testing.assert_equal(mk.load_mixer(tmp_path / "resumed").weights, partial.weights)
    assert read_result(tmp_path / "resumed")["interrupted"]
    mk.train(out=tmp_path / "resumed", resume=True)
    run_training(small_problem, tmp_path / "uninterrupted", **changes)
    assert read_result(tmp_path / "resumed")["resumed_from_episode"] == checkpoint_episode
    assert_same_training(tmp_path / "resumed", tmp_path / "uninterrupted")


def test_interrupt_without_directory_returns_mixer(small_problem):
    assert len(train_until_interrupt(small_problem, None, 12).history) == 12


def test_fine_tuned_run_resumes_without_parent(small_problem, tmp_path):
    parent = run_training(small_problem, None, field_radius=2, evaluation_fields=4)
    train_until_interrupt(small_problem, tmp_path / "resumed", 12, start=parent)
    run_training(small_problem, tmp_path / "resumed", resume=True)
    run_training(small_problem, tmp_path / "uninterrupted", start=parent)
    assert_same_training(tmp_path / "resumed", tmp_path / "uninterrupted")


def test_callback_sees_history_on_disk_and_stops_resumably(small_problem, tmp_path):
    row_counts = []

    def stop_at_episode_12(metrics):
        row_counts.append(len((tmp_path / "stopped" / "history.csv").read_text().splitlines()) - 1)
        return metrics.episode == 12

    assert len(run_training(small_problem, tmp_path / "stopped", callback=stop_at_episode_12).history) == 12
    assert row_counts == [4, 8, 12]
    assert read_result(tmp_path / "stopped")["stopped"]
    mk.train(out=tmp_path / "stopped", resume=True)
    run_training(small_problem, tmp_path / "uninterrupted")
    assert read_result(tmp_path / "stopped")["resumed_from_episode"] == 12
    assert_same_training(tmp_path / "stopped", tmp_path / "uninterrupted")


def test_tensorboard_events_hold_losses(small_problem, tmp_path):
    history = run_training(small_problem, None, tensorboard=tmp_path).history
    (event_file,) = tmp_path.iterdir()
    losses = {
        event.step: np.frombuffer(value.tensor.tensor_content, np.float32).sum() + sum(value.tensor.float_val)
        for event in EventFileLoader(str(event_file)).Load()
        for value in event.summary.value
        if value.tag == "loss"
    }
    assert list(losses) == list(range(8, 41, 4))
    np.testing.assert_allclose(list(losses.values()), history["loss"][4::4], rtol=1e-6)


def test_finished_run_continues_for_more_episodes(small_problem, tmp_path):
    first = run_training(small_problem, tmp_path / "continued")
    shutil.copytree(tmp_path / "continued", tmp_path / "interrupted")
    continued = mk.train(out=tmp_path / "continued", resume=True, episodes=80)
    assert (len(continued.history), continued.history[:40].tobytes()) == (80, first.history.tobytes())
    assert np.nanmin(continued.history["score"]) <= np.nanmin(first.history["score"])

    finished_files = read_visible_files(tmp_path / "interrupted")
    train_until_interrupt(small_problem, tmp_path / "interrupted", 60, resume=True, episodes=80)
    assert read_visible_files(tmp_path / "interrupted") == finished_files
    mk.train(out=tmp_path / "interrupted", resume=True)
    assert_same_training(tmp_path / "interrupted", tmp_path / "continued")
    with pytest.raises(ValueError, match="episodes was 80, not 40"):
        mk.train(out=tmp_path / "continued", resume=True, episodes=40)


def test_environment_run_saves_loads_and_resumes(tmp_path):
    environment = gymnasium.make("CartPole-v1")
    mixer = run_training(environment, tmp_path / "uninterrupted")
    loaded = mk.load_mixer(tmp_path / "uninterrupted")
    observations = np.random.default_rng(0).normal(0, 0.1, (50, 4))
    assert loaded.problem is None
    assert loaded.act(observations).tolist() == mixer.act(observations).tolist()
    assert loaded.history.tobytes() == mixer.history.tobytes()
    assert read_result(tmp_path / "uninterrupted")["best_score"] == np.nanmax(mixer.history["score"])

    train_until_interrupt(environment, tmp_path / "resumed", 12)
    with pytest.raises(ValueError, match=r"pass it to mixkern\.train"):
        mk.train(out=tmp_path / "resumed", resume=True)
    with pytest.raises(ValueError, match=r"observation_shape was \[4\], not \(2,\)"):
        mk.train(gymnasium.make("MountainCar-v0"), out=tmp_path / "resumed", resume=True)
    assert mk.train(environment, out=tmp_path / "resumed", resume=True).history.tobytes() == mixer.history.tobytes()
    for load in (mk.load_problem, mk.load_protocol):
        with pytest.raises(ValueError, match="Gymnasium environment"):
            load(tmp_path / "resumed")


def test_resume_names_every_changed_setting(small_problem, tmp_path):
    train_until_interrupt(small_problem, tmp_path, 12)
    other = small_problem.replace(peclet=50, initial=mk.fields.random(small_problem.grid))
    expected = r"seed was 0, not 1; hidden was 16, not 8; peclet was 100.0, not 50.0; initial differs"
    with pytest.raises(ValueError, match=expected):
        run_training(other, tmp_path, resume=True, seed=1, hidden=8)


def test_resume_refuses_directory_without_run(tmp_path):
    with pytest.raises(ValueError, match="holds no run to resume"):
        mk.train(out=tmp_path / "misspelled", resume=True)
    assert not any(tmp_path.iterdir())


def test_overwrite_needs_request_and_complete_new_run(small_problem, tmp_path):
    run_training(small_problem, tmp_path)
    (tmp_path / "notes.txt").write_text("user data")
    files = read_visible_files(tmp_path)
    with pytest.raises(ValueError, match="already holds a run"):
        run_training(small_problem, tmp_path, seed=1)
    with pytest.raises(ValueError, match="thresholds"):
        run_training(small_problem, tmp_path, overwrite=True, reward="paper")
    with pytest.raises(ValueError, match="radius"):
        run_training(small_problem, tmp_path, overwrite=True, field_radius=40)
    with pytest.raises(ValueError, match="holds the input"):
        run_training(small_problem, tmp_path, overwrite=True, start=tmp_path)
    with pytest.raises(ValueError, match="diverged"):
        run_training(small_problem, tmp_path, overwrite=True, learning_rate=1e30)
    mk.train(out=tmp_path, resume=True)
    train_until_interrupt(small_problem, tmp_path, 12, overwrite=True, seed=1)
    assert read_visible_files(tmp_path) == files

    mk.train(out=tmp_path, resume=True)
    assert read_result(tmp_path)["resumed_from_episode"] == 8
    assert (tmp_path / "mixer.safetensors").read_bytes() != files["mixer.safetensors"]
    assert {path.name for path in tmp_path.iterdir()} == {*files, ".lock"}


def test_diverged_run_keeps_best_mixer(small_problem, tmp_path):
    with pytest.raises(ValueError, match=r"(?s)diverged.*best mixer before that"):
        run_training(small_problem, tmp_path, learning_rate=1e30)
    mixer = mk.load_mixer(tmp_path)
    assert mixer.rollout().mix_variance[-1] == pytest.approx(np.nanmin(mixer.history["score"]), rel=1e-3)


def test_full_disk_keeps_last_checkpoint(small_problem, tmp_path, monkeypatch):
    def raise_enospc(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(metrics):
        monkeypatch.setattr(os, "fsync", raise_enospc)

    train_until_interrupt(small_problem, tmp_path, 12)
    checkpoint = (tmp_path / CHECKPOINT_FILENAME).read_bytes()
    with pytest.raises(OSError, match=r"checkpoint.npz: No space left"):
        mk.train(out=tmp_path, resume=True, callback=fill_disk)
    assert (tmp_path / CHECKPOINT_FILENAME).read_bytes() == checkpoint


def corrupt_file(path, corruption):
    content = path.read_bytes()
    middle = len(content) // 2
    corrupted = {
        "truncated": content[:middle],
        "empty": b"",
        "overwritten": content[:middle] + b"\0\xff" * 150 + content[middle + 300 :],
    }
    path.write_bytes(corrupted[corruption])


@pytest.mark.parametrize("corruption", ["truncated", "empty", "overwritten"])
@pytest.mark.parametrize("filename", ["checkpoint.npz", "settings.json", "inputs.npz"])
def test_resume_names_corrupt_file_and_changes_nothing(tmp_path, filename, corruption):
    run_directory = shutil.copytree(UNFINISHED_RUN, tmp_path / "run")
    corrupt_file(run_directory / filename, corruption)
    files = read_visible_files(run_directory)
    with pytest.raises(ValueError, match=filename):
        mk.train(out=run_directory, resume=True)
    assert read_visible_files(run_directory) == files


@pytest.mark.parametrize("corruption", ["truncated", "empty", "overwritten"])
@pytest.mark.parametrize("filename", ["mixer.safetensors", "settings.json", "inputs.npz"])
def test_load_mixer_names_corrupt_file(tmp_path, filename, corruption):
    run_directory = shutil.copytree(UNFINISHED_RUN, tmp_path / "run")
    corrupt_file(run_directory / filename, corruption)
    with pytest.raises(ValueError, match=filename):
        mk.load_mixer(run_directory)


def test_resume_ignores_corrupt_files_that_it_rewrites(tmp_path):
    run_directory = shutil.copytree(UNFINISHED_RUN, tmp_path / "run")
    for filename in ("mixer.safetensors", "history.csv", "result.json", "fields.npz", "protocol.csv"):
        corrupt_file(run_directory / filename, "truncated")
    mk.train(out=run_directory, resume=True)
    assert len(mk.load_mixer(run_directory).history) == read_result(run_directory)["episodes"] == 40


def test_resume_recomputes_missing_result_but_not_missing_training(small_problem, tmp_path):
    run_training(small_problem, tmp_path / "finished")
    expected = read_result(tmp_path / "finished")["mix_variance"]
    (tmp_path / "finished" / "result.json").unlink()
    mk.train(out=tmp_path / "finished", resume=True)
    assert read_result(tmp_path / "finished")["mix_variance"] == expected

    train_until_interrupt(small_problem, tmp_path / "unfinished", 12)
    (tmp_path / "unfinished" / CHECKPOINT_FILENAME).unlink()
    with pytest.raises(ValueError, match="has 12 of 40 episodes"):
        mk.train(out=tmp_path / "unfinished", resume=True)
