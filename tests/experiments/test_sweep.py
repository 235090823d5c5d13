import contextlib
import csv
import importlib.metadata
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import distributed
import pytest

import mixkern as mk
from mixkern.cli import main
from mixkern.experiments import executors, sweep, sweep_results
from mixkern.experiments.executors import run_on_cluster, run_sequentially
from mixkern.experiments.training_jobs import TrainingJob, run_training_jobs
from mixkern.runs.callbacks import HistoryLogger
from tests.experiments.test_executors import TIMEOUT_SECONDS, wait_until
from tests.helpers import MINIMAL_SETTINGS
from tests.runs.helpers import assert_same_training, read_result, replace_figures, run_training

VARY = {name: [value] for name, value in MINIMAL_SETTINGS.items()}
SWEEP_OPTIONS = {"peclet": [50, 100], "seeds": 2, "vary": VARY}


@pytest.fixture(scope="module")
def local_sweep(small_problem, tmp_path_factory):
    """The directory and the result of a sweep in a worker process."""
    directory = tmp_path_factory.mktemp("sweep")
    return directory, mk.sweep(small_problem, out=directory, workers=1, **SWEEP_OPTIONS)


@pytest.fixture
def in_process(monkeypatch):
    replace_figures(monkeypatch)
    monkeypatch.setattr(sweep, "run_in_processes", lambda function, jobs, workers: run_sequentially(function, jobs))
    monkeypatch.setattr(sweep_results, "plot_seed_distribution", lambda groups, label: None)


@pytest.fixture
def cluster():
    """A scheduler without workers, in a thread of this process."""
    with distributed.LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as local_cluster:
        yield local_cluster


def read_rows(directory):
    with (directory / "sweep.csv").open() as file:
        return {row["run"]: row for row in csv.DictReader(file)}


def test_sweep_equals_single_runs_and_rerun_skips_them(small_problem, local_sweep):
    directory, result = local_sweep
    assert result.groups["pe=100"][1] == run_training(small_problem, None, seed=1).rollout().mix_variance[-1]
    modification_times = {path: path.stat().st_mtime_ns for path in directory.glob("*/*")}
    assert mk.sweep(small_problem, out=directory, **SWEEP_OPTIONS).rows == result.rows
    assert {path: path.stat().st_mtime_ns for path in directory.glob("*/*")} == modification_times
    with pytest.raises(ValueError, match=r"horizon was 0\.4"):
        mk.sweep(small_problem.replace(horizon=0.3), out=directory, **SWEEP_OPTIONS)
    with pytest.raises(ValueError, match="episodes was 40"):
        mk.sweep(small_problem, out=directory, seeds=1)


@pytest.mark.usefixtures("in_process")
def test_failed_run_does_not_stop_others(local_sweep, tmp_path, capsys):
    directory, result = local_sweep
    options = ["--peclet", "50", "--seeds", "1", "--set", "reward=paper,log"]
    assert main(["sweep", "--problem", str(directory / "pe=100_seed=0"), "--out", str(tmp_path), *options]) == 1
    assert "pe=50_reward=paper_seed=0 failed: ValueError: " in capsys.readouterr().out
    assert float(read_rows(tmp_path)["pe=50_reward=log_seed=0"]["mix_variance"]) == result.groups["pe=50"][0]


@pytest.mark.usefixtures("in_process")
def test_interrupted_sweep_keeps_rows_and_resumes(small_problem, local_sweep, tmp_path):
    episodes = []
    append_rows = HistoryLogger.on_iteration

    def interrupt_second_run(self, metrics):
        append_rows(self, metrics)
        episodes.append(metrics.episode)
        if len(episodes) == 15:
            signal.raise_signal(signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HistoryLogger, "on_iteration", interrupt_second_run)
        with pytest.raises(KeyboardInterrupt):
            mk.sweep(small_problem, out=tmp_path, seeds=2, vary=VARY)
    assert list(read_rows(tmp_path)) == ["pe=100_seed=0"]
    mk.sweep(small_problem, out=tmp_path, seeds=2, vary=VARY)
    assert read_result(tmp_path / "pe=100_seed=1")["resumed_from_episode"] == 16
    assert_same_training(tmp_path / "pe=100_seed=1", local_sweep[0] / "pe=100_seed=1")


@pytest.mark.usefixtures("in_process")
def test_narrower_sweep_keeps_earlier_rows_of_either_format(small_problem, tmp_path):
    header = "run,group,peclet,seed,mix_variance,mix_variance_refined,error"
    (tmp_path / "sweep.csv").write_text(f"{header}\npe=7_seed=0,pe=7,7.0,0,0.25,0.25,\n")
    mk.sweep(small_problem, out=tmp_path, diffusivity=[0.02, 0.01], seeds=1, vary=VARY)
    rows = read_rows(tmp_path)
    assert len(mk.sweep(small_problem, out=tmp_path, diffusivity=[0.02], seeds=1, vary=VARY).rows) == 1
    assert read_rows(tmp_path) == rows
    assert [row["peclet"] for row in rows.values()] == ["7.0", "50.0", "100.0"]
    assert rows["pe=7_seed=0"]["objective"] == "0.25"


@pytest.mark.usefixtures("in_process")
def test_sweep_forwards_warnings(tmp_path):
    problem = mk.Problem(grid=16, peclet=3000, horizon=0.5, intervals=10)
    with pytest.warns(mk.AccuracyWarning, match=r"pe=3000_seed=0: grid=\(16, 16\) is too coarse"):
        mk.sweep(problem, out=tmp_path, seeds=1, vary=VARY)
    assert "too coarse" in read_rows(tmp_path)["pe=3000_seed=0"]["warnings"]


@pytest.mark.parametrize("filename", ["sweep.csv", "sweep.png"])
def test_user_file_is_never_replaced(small_problem, tmp_path, filename):
    (tmp_path / filename).write_text("user data\n")
    with pytest.raises(ValueError, match=f"{filename}, which is not from a mixkern sweep"):
        mk.sweep(small_problem, out=tmp_path, overwrite=True, **SWEEP_OPTIONS)
    assert (tmp_path / filename).read_text() == "user data\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"vary": {"reward": "log"}}, "must be a list"),
        ({"peclet": []}, "must be a list"),
        ({"peclet": [1], "diffusivity": [1]}, "not both"),
        ({"seeds": 10_001}, "over the limit"),
    ],
)
def test_invalid_sweep_is_refused(small_problem, tmp_path, options, expected):
    with pytest.raises(ValueError, match=expected):
        mk.sweep(small_problem, out=tmp_path, **options)


@pytest.mark.usefixtures("in_process")
def test_run_training_jobs_returns_mixers_in_order(small_problem, local_sweep, tmp_path):
    finished_directory = local_sweep[0] / "pe=100_seed=1"
    jobs = [
        TrainingJob(small_problem, tmp_path, settings=MINIMAL_SETTINGS),
        TrainingJob(small_problem, finished_directory, seed=1, settings=MINIMAL_SETTINGS),
    ]
    mixers = run_training_jobs(jobs, workers=2)
    assert [mixer.rollout().mix_variance[-1] for mixer in mixers] == local_sweep[1].groups["pe=100"]


@contextlib.contextmanager
def start_worker_process(address, directory):
    options = ["--nthreads", "1", "--no-nanny", "--host", "127.0.0.1", "--no-dashboard"]
    options += ["--dashboard-address", "127.0.0.1:0", "--local-directory", str(directory)]
    command = [sys.executable, "-m", "dask", "worker", address, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.usefixtures("in_process")
def test_cluster_that_loses_worker_gives_local_results(small_problem, local_sweep, cluster, tmp_path):
    address = cluster.scheduler_address

    def replace_busy_worker(process):
        try:
            wait_until(lambda: any(worker.processing for worker in list(cluster.scheduler.workers.values())))
            process.kill()
        finally:
            cluster.scale(1)

    with start_worker_process(address, tmp_path) as killed_worker, ThreadPoolExecutor(1) as pool:
        cluster.wait_for_workers(1, TIMEOUT_SECONDS)
        replacement = pool.submit(replace_busy_worker, killed_worker)
        result = mk.sweep(small_problem, out=tmp_path / "sweep", scheduler=address, **SWEEP_OPTIONS)
        replacement.result()
        assert killed_worker.wait() == -signal.SIGKILL
    assert result.rows == local_sweep[1].rows
    for row in result.rows:
        assert_same_training(tmp_path / "sweep" / row["run"], local_sweep[0] / row["run"])


def test_cluster_without_workers_warns(cluster, monkeypatch):
    monkeypatch.setattr(executors, "WORKER_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(UserWarning, match="has no workers"), warnings.catch_warnings(action="error"):
        next(run_on_cluster(abs, [-1], scheduler=cluster.scheduler_address))


def test_cluster_worker_with_other_version_is_refused(cluster, monkeypatch):
    versions = iter(["0.0.1", importlib.metadata.version("mixkern")])
    monkeypatch.setattr(executors, "_get_version", lambda: next(versions))
    cluster.scale(1)
    (outcome,) = run_on_cluster(abs, [-1], scheduler=cluster.scheduler_address)
    assert "the client 0.0.1" in str(outcome.value)
