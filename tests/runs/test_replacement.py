"""A failure or a kill at any change to the file system leaves the old run or the new one, complete."""

import contextlib
import errno
import functools
import itertools
import json
import os
import random
import shutil

import pytest

import mixkern as mk
from mixkern.experiments import sweep, sweep_results
from mixkern.experiments.executors import run_sequentially
from mixkern.runs.directory import RunDirectory
from tests.runs.helpers import read_visible_files, run_training

pytestmark = [
    pytest.mark.usefixtures("placeholder_figures"),
    pytest.mark.filterwarnings("ignore:.*(was not written|interrupted|not checked)"),
]

PROBLEM = mk.Problem(grid=16, peclet=10, intervals=3, horizon=0.1)
SETTINGS = {"episodes": 8, "envs": 4, "replayed": 2, "hidden": 4}
OPERATIONS = ("fsync", "replace", "unlink", "mkdir", "rmdir")
FAULTS = ("one error", "persistent errors", "interrupt")


def run_train(output_directory, peclet, overwrite):
    run_training(PROBLEM.replace(peclet=peclet), output_directory / "pe=10_seed=0", overwrite=overwrite, **SETTINGS)


def run_optimize(output_directory, peclet, overwrite):
    run_directory = output_directory / "pe=10_seed=0"
    mk.optimize(PROBLEM.replace(peclet=peclet), method="greedy", workers=1, out=run_directory, overwrite=overwrite)


def run_sweep(output_directory, peclet, overwrite):
    vary = {name: [value] for name, value in SETTINGS.items()}
    mk.sweep(PROBLEM.replace(peclet=peclet), out=output_directory, seeds=1, vary=vary, overwrite=overwrite)


@pytest.fixture(autouse=True)
def in_process_sweeps(monkeypatch):
    monkeypatch.setattr(sweep, "run_in_processes", lambda function, jobs, workers: run_sequentially(function, jobs))
    monkeypatch.setattr(sweep_results, "plot_seed_distribution", lambda groups, label: None)


@contextlib.contextmanager
def intercept_operations(before_operation):
    """Call `before_operation(index)` before each change to the file system, except for the changes that it makes."""
    indices = itertools.count()
    is_active = False

    def call_operation(name, operation, *arguments, **keywords):
        nonlocal is_active
        if not is_active:
            is_active = True
            try:
                before_operation(next(indices))
            finally:
                is_active = False
        return None if name == "fsync" else operation(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        for name in OPERATIONS:
            patch.setattr(os, name, functools.partial(call_operation, name, getattr(os, name)))
        yield


def normalize_files(files):
    """Remove what may differ between two complete copies of a run: the timings, and the optional figure."""
    files = {filename: content for filename, content in files.items() if filename != "figure.png"}
    if "result.json" in files:
        result = json.loads(files["result.json"])
        files["result.json"] = result["mix_variance"], result["theta"], result["interrupted"]
    return files


def read_directly(output_directory):
    return normalize_files(read_visible_files(output_directory / "pe=10_seed=0"))


def read_through_mixkern(output_directory):
    run = RunDirectory(output_directory / "pe=10_seed=0")
    files = {filename: run.get_path(filename).read_bytes() for filename in run.list_run_files()}
    return normalize_files(files | {"notes.txt": (run.path / "notes.txt").read_bytes()})


def read_after_recovery(output_directory):
    with RunDirectory(output_directory / "pe=10_seed=0").lock():
        return read_directly(output_directory)


@pytest.fixture
def old_directory(tmp_path):
    """A finished training run, from which every file of a new run differs."""
    run_train(tmp_path / "old", 20, overwrite=False)
    (tmp_path / "old" / "pe=10_seed=0" / "notes.txt").write_text("user data")
    return tmp_path / "old"


@pytest.mark.parametrize("run_command", [run_train, run_optimize, run_sweep])
def test_failure_at_each_write_leaves_one_complete_run(run_command, old_directory, tmp_path):
    indices = []
    new_directory = shutil.copytree(old_directory, tmp_path / "new")
    with intercept_operations(indices.append):
        run_command(new_directory, 10, overwrite=True)
    complete_runs = [read_directly(old_directory), read_directly(new_directory)]
    rng = random.Random(0)
    outcomes = set()
    for failing_index in indices:
        fault = rng.choice(FAULTS)

        def raise_fault(index, fault=fault, failing_index=failing_index):
            if index == failing_index and fault == "interrupt":
                raise KeyboardInterrupt
            if index == failing_index or (index > failing_index and fault == "persistent errors"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        directory = shutil.copytree(old_directory, tmp_path / str(failing_index))
        with contextlib.suppress(OSError, KeyboardInterrupt), intercept_operations(raise_fault):
            run_command(directory, 10, overwrite=True)
        files = read_through_mixkern(directory)
        assert files in complete_runs, (fault, failing_index)
        if fault != "persistent errors":  # which also prevent the renames from being undone
            assert read_directly(directory) == files, (fault, failing_index)
        assert read_after_recovery(directory) == files, (fault, failing_index)
        outcomes.add(complete_runs.index(files))
    assert outcomes == {0, 1}


def record_kill_states(run_command, directory, overwrite):
    """Run a command, and return a copy of each state in which a kill could leave `directory`."""
    copies = []
    states = set()

    def copy_directory(index):
        state = frozenset((path, path.stat().st_size) for path in directory.rglob("*"))
        if state not in states:
            states.add(state)
            copies.append(shutil.copytree(directory, directory.with_name(f"killed-{index}")))

    with intercept_operations(copy_directory):
        run_command(directory, 10, overwrite)
    return copies


@pytest.mark.parametrize("run_command", [run_train, run_optimize, run_sweep])
def test_kill_at_each_write_leaves_one_complete_run(run_command, old_directory, tmp_path):
    new_directory = shutil.copytree(old_directory, tmp_path / "new")
    killed_directories = record_kill_states(run_command, new_directory, overwrite=True)
    complete_runs = [read_directly(old_directory), read_directly(new_directory)]
    outcomes = []
    for directory in killed_directories:
        files = read_through_mixkern(directory)
        outcomes.append(complete_runs.index(files))
        visible_files = read_directly(directory)
        assert visible_files in complete_runs or "result.json" not in visible_files
        assert read_after_recovery(directory) == files
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}


@pytest.mark.parametrize("overwrite", [False, True])
def test_training_resumes_after_kill_at_each_write(overwrite, old_directory, tmp_path):
    new_directory = tmp_path / "new"
    if overwrite:
        shutil.copytree(old_directory, new_directory)
    else:
        new_directory.mkdir()
    killed_directories = record_kill_states(run_train, new_directory, overwrite)
    resumed_count = 0
    for directory in killed_directories:
        run = RunDirectory(directory / "pe=10_seed=0").get_latest_run()
        if run.has_run() and run.read_record("settings.json")["problem"]["peclet"] == 10:
            mk.train(out=directory / "pe=10_seed=0", resume=True, workers=1)
            resumed_count += 1
        else:
            run_train(directory, 10, overwrite)
        assert read_directly(directory) == read_directly(new_directory), directory.name
    assert resumed_count > len(killed_directories) / 2
