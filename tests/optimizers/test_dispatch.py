from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import mixkern as mk
from mixkern.optimizers.dispatch import METHODS
from mixkern.optimizers.options import OPTION_NAMES
from mixkern.optimizers.results import OptimizationInterrupt
from mixkern.support.callbacks import Callback, FunctionCallback
from tests.helpers import ignore_accuracy_warnings
from tests.optimizers.helpers import build_problem, optimize

GENERAL_PROBLEMS = {
    "one flow": (1, {}),
    "time-averaged angle": (2, {"time_averaged_constraint": True, "objective": "variance"}),
    "enstrophy": (3, {"enstrophy": 40.0, "objective": "mix_norm"}),
    "time averages": (5, {"time_averaged_constraint": True, "objective": mk.Objective(time_average=True)}),
}


class RecordingCallback(Callback):
    def __init__(self):
        self.events = []
        self.metrics = []

    def on_start(self, metrics):
        self.events.append("start")

    def on_iteration(self, metrics):
        self.events.append("iteration")
        self.metrics.append(metrics)

    def on_end(self):
        self.events.append("end")


def test_every_method_lists_its_options():
    assert METHODS.keys() == OPTION_NAMES.keys()


@pytest.mark.parametrize("method", [method for method in METHODS if method != "constant-rate"])
@pytest.mark.parametrize("name", GENERAL_PROBLEMS)
def test_result_meets_constraint_and_matches_simulation(name, method):
    flow_count, options = GENERAL_PROBLEMS[name]
    problem = build_problem(flow_count, **options)
    best = optimize(problem, method, evaluations=200)
    gram_matrix = problem.flow.enstrophy_gram_matrix if "enstrophy" in options else problem.flow.energy_gram_matrix
    levels = np.einsum("ti,ij,tj->t", best.amplitudes, gram_matrix, best.amplitudes)
    levels = levels.mean() if "time_averaged_constraint" in options else levels
    np.testing.assert_allclose(levels, options.get("enstrophy", 1.25))
    assert (best.theta is not None) == (flow_count == 2)
    assert best.objective == pytest.approx(problem.simulate(amplitudes=best.amplitudes).objective[-1], rel=1e-6)


@pytest.mark.parametrize("method", ["gradient", "search", "random"])
@pytest.mark.parametrize("flow_count", [2, 3])
def test_result_is_independent_of_workers(method, flow_count):
    problem = build_problem(flow_count, intervals=12)
    first, second = (optimize(problem, method, seed=3, workers=workers) for workers in (1, 2))
    np.testing.assert_array_equal(first.amplitudes, second.amplitudes)
    assert first.evaluations == second.evaluations <= 700


@pytest.mark.parametrize("method", ["gradient", "search"])
@pytest.mark.parametrize("intervals", [1, 2])
def test_minimal_budget_gives_protocol(method, intervals):
    best = optimize(build_problem(2, intervals=intervals), method, evaluations=1)
    assert best.theta.shape == (intervals,)
    assert best.evaluations < 80


@ignore_accuracy_warnings
def test_optimized_value_is_converged():
    """A mirrored 10 cm cell in SI units, on whose 96 grid an optimizer can exploit the truncation error."""
    grid = mk.Grid(96, length=0.2)
    x = np.pi * grid.x / 0.1
    y = np.pi * grid.y / 0.1
    flow = mk.Flow.from_streamfunction([np.sin(x) * np.sin(2 * y), np.sin(2 * x) * np.sin(y)], grid)
    initial = 0.5 + 0.5 * np.tanh(np.cos(x) / 0.15)
    problem = mk.Problem(grid=grid, flow=flow, initial=initial, peclet=1e6, horizon=60, energy=5e-5, intervals=20)
    best = optimize(problem, "gradient", seed=1)
    assert best.mix_variance == pytest.approx(mk.convergence(problem, best.theta).mix_variance[-1], rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_callback_receives_monotonic_metrics(small_problem, method):
    callback = RecordingCallback()
    best = optimize(small_problem, method, evaluations=200, callbacks=[callback])
    assert callback.events == ["start", *["iteration"] * len(callback.metrics), "end"]
    assert (np.diff([metrics.best_score for metrics in callback.metrics]) <= 0).all()
    assert (np.diff([metrics.completed for metrics in callback.metrics]) >= 0).all()
    final_value = small_problem.simulate(callback.metrics[-1].best_protocol).mix_variance[-1]
    assert final_value == pytest.approx(best.mix_variance, rel=1e-3)


@pytest.mark.parametrize("method", ["gradient", "search"])
def test_callback_returning_true_stops_optimization(small_problem, method):
    callback = FunctionCallback(lambda metrics: metrics.completed > 200)
    best = optimize(small_problem, method, evaluations=10**6 if method == "gradient" else 2000, callbacks=[callback])
    assert 200 < best.evaluations < 1500
    assert not best.interrupted


@pytest.mark.parametrize("method", ["gradient", "search"])
def test_interrupt_holds_best_protocol_so_far(small_problem, method):
    def raise_interrupt(metrics):
        if metrics.completed > 200:
            raise KeyboardInterrupt

    with pytest.raises(OptimizationInterrupt) as interrupt:
        optimize(small_problem, method, callbacks=[FunctionCallback(raise_interrupt)])
    best = interrupt.value.result
    assert best.interrupted
    assert best.mix_variance == pytest.approx(best.trace[:, 1].min(), rel=1e-3)


def test_concurrent_optimizations_leave_blas_threads_unchanged(small_problem):
    def get_thread_counts():
        return {library["filepath"]: library["num_threads"] for library in threadpool_info()}

    expected = get_thread_counts()
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(lambda count: optimize(small_problem, "gradient", evaluations=count), [100, 600]))
    assert expected.items() <= get_thread_counts().items()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("search", {"max_rate": 3}, "unknown option of search 'max_rate'"),
        ("gradient", {"algorithm": "newton"}, "algorithm.*newton"),
        ("greedy", {"lookahead": 7}, "lookahead.*7"),
        ("gradient", {"evaluations": 0}, "evaluations.*0"),
        ("gradients", {}, "method.*gradients"),
    ],
)
def test_invalid_option_is_rejected(small_problem, method, options, message):
    with pytest.raises(ValueError, match=message):
        optimize(small_problem, method, **options)
