import signal

import numpy as np
import pytest

import mixkern as mk
from mixkern.runs import callbacks, results
from mixkern.runs.jobs import record_simulation
from tests.runs.helpers import read_result, read_visible_files, run_training

pytestmark = pytest.mark.usefixtures("placeholder_figures")


def optimize_until_signal(problem, output_directory, signal_number, **options):
    def send_signal(metrics):
        if metrics.amplitudes is not None:
            signal.raise_signal(signal_number)

    with pytest.warns(UserWarning, match="interrupted; keeping the best protocol") as records:
        best = mk.optimize(problem, evaluations=300, workers=1, out=output_directory, callback=send_signal, **options)
    return best, str(records[0].message)


def test_optimize_stores_what_it_returns(small_problem, tmp_path):
    best = mk.optimize(small_problem, method="greedy", out=tmp_path)
    result = read_result(tmp_path)
    assert mk.load_protocol(tmp_path).tolist() == result["theta"] == best.theta.tolist()
    assert result["mix_variance"] == best.mix_variance == small_problem.simulate(best.theta).mix_variance[-1]
    lower, upper = result["mix_variance_bounds"]
    assert lower <= best.mix_variance <= upper
    assert (result["converged"], result["evaluation_grid"], result["warnings"]) == (True, [32, 32], [])


@pytest.mark.filterwarnings("ignore::mixkern.AccuracyWarning")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_best_protocol(small_problem, tmp_path, signal_number):
    best, _ = optimize_until_signal(small_problem, tmp_path, signal_number)
    assert best.interrupted
    assert read_result(tmp_path)["interrupted"]
    assert mk.load_protocol(tmp_path).tolist() == best.theta.tolist()


@pytest.mark.filterwarnings("ignore::mixkern.AccuracyWarning")
def test_interrupted_overwrite_keeps_both_runs(small_problem, tmp_path):
    mk.optimize(small_problem, method="steady", out=tmp_path)
    files = read_visible_files(tmp_path)
    best, message = optimize_until_signal(small_problem, tmp_path, signal.SIGINT, overwrite=True)
    assert read_visible_files(tmp_path) == files
    assert mk.load_protocol(message.rpartition(" in ")[2]).tolist() == best.theta.tolist()


def test_protocol_is_on_disk_during_optimization(small_problem, tmp_path, monkeypatch):
    def compare_with_disk(metrics):
        if metrics.amplitudes is None:
            return False
        np.testing.assert_allclose(small_problem.compute_amplitudes(mk.load_protocol(tmp_path)), metrics.amplitudes)
        return True

    monkeypatch.setattr(callbacks, "PROTOCOL_SAVE_SECONDS", 0)
    best = mk.optimize(small_problem, evaluations=3000, workers=1, out=tmp_path, callback=compare_with_disk)
    assert best.evaluations < 3000
    assert not read_result(tmp_path)["interrupted"]


def test_failed_refinement_is_warning_after_weights_and_protocol_are_saved(small_problem, tmp_path, monkeypatch):
    evaluate_protocol = results.evaluate_protocol

    def fail_to_refine(problem, protocol, **options):
        if options.get("cost_limit") != 0:
            raise MemoryError(sorted(read_visible_files(tmp_path)))
        return evaluate_protocol(problem, protocol, **options)

    monkeypatch.setattr(results, "evaluate_protocol", fail_to_refine)
    with pytest.warns(mk.AccuracyWarning) as records:
        mixer = run_training(small_problem, tmp_path)
    assert "'mixer.safetensors', 'protocol.csv'" in str(records[-1].message)
    assert read_result(tmp_path)["mix_variance"] == mixer.rollout().mix_variance[-1]
    assert "MemoryError" in read_result(tmp_path)["warnings"][-1]


def test_failed_figure_is_warning_and_removes_earlier_figure(small_problem, tmp_path, monkeypatch):
    def raise_error(report, progress):
        raise RuntimeError("no fonts")

    record_simulation(small_problem, np.zeros(3), out=tmp_path)
    monkeypatch.setattr(results, "_plot_summary", raise_error)
    with pytest.warns(UserWarning, match=r"figure\.png was not written: RuntimeError: no fonts"):
        record_simulation(small_problem, np.ones(3), out=tmp_path, overwrite=True)
    assert read_result(tmp_path)["theta"] == [1, 1, 1]
    assert not (tmp_path / "figure.png").exists()


def test_coarse_given_grid_reports_converged_value(tmp_path):
    theta = 16 * (np.arange(10) + 0.5) / 20
    with pytest.warns(mk.AccuracyWarning) as records:
        record_simulation(mk.Problem(grid=16, peclet=3000, horizon=0.5), theta, out=tmp_path)
    result = read_result(tmp_path)
    expected = mk.Problem(grid=256, peclet=3000, horizon=0.5).simulate(theta).mix_variance[-1]
    assert result["mix_variance"] == pytest.approx(expected, rel=0.1)
    assert result["evaluation_grid"][0] > 16
    assert [str(record.message) for record in records] == result["warnings"]
