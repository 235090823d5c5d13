"""mixkern beside the baseline and exponax, on the benchmark and on general flows. Needs the extra `peers`, and Linux.

python -m bench.peers    (about two minutes; prints a table, and draws docs/speed.png)
"""

import os
import warnings
from pathlib import Path

import numpy as np
from tabulate import tabulate
lazy import exponax
lazy import jax

import mixkern as mk
from bench import baseline
from bench.ratios import FLOW_BANDWIDTHS, STEP_COUNT, sample_general_problem
from bench.timing import BASELINE_EPISODE_STEPS, measure_minimum_times, sample_benchmark
from mixkern.io.figures import save_figure
from mixkern.plotting.canvas import create_subplots

SOLVER_LABELS = {"mixkern": "mixkern", "baseline": "numba + FFT baseline", "exponax": "exponax (JAX)"}
THETA = 0.3


def build_exponax_run(c0, u, v, dt, step_count, peclet=np.inf):
    """Return a function that takes the steps by ETDRK4, compiled whole and kept in Fourier space."""
    jax.config.update("jax_enable_x64", True)

    class Advection(exponax.nonlin_fun.BaseNonlinearFun):
        derivative: jax.Array

        def __init__(self, derivative):
            super().__init__(2, 250, dealiasing_fraction=84.5 / 125)  # keeps |m| ≤ 83
            self.derivative = derivative

        def __call__(self, c_hat):
            gradient = self.ifft(self.derivative * c_hat)
            return -self.fft(v * gradient[:1] + u * gradient[1:])

    class Stepper(exponax.BaseStepper):
        def _build_linear_operator(self, derivative):
            return (derivative**2).sum(axis=0, keepdims=True) / peclet

        def _build_nonlinear_fun(self, derivative):
            return Advection(derivative)

    stepper = exponax.RepeatedStepper(Stepper(2, 1.0, 250, dt, num_channels=1, order=4), step_count)
    run = jax.jit(lambda c: stepper(c))
    return lambda: np.asarray(run(c0[None]))[0]


def measure_step_times(run_mixkern, arguments, step_count, tolerance):
    """Return each solver's seconds per baseline step, after checking their relative L² difference."""
    functions = {
        "mixkern": run_mixkern,
        "baseline": lambda: baseline.advance(*arguments),
        "exponax": build_exponax_run(*arguments),
    }
    expected = run_mixkern()
    for name, run in functions.items():
        assert np.linalg.norm(run() - expected) <= tolerance * np.linalg.norm(expected), name
    return {name: seconds / step_count for name, seconds in measure_minimum_times(functions, rounds=2).items()}


def measure_benchmark():
    problem = mk.Problem()
    arguments = *sample_benchmark(THETA), 1e-3, BASELINE_EPISODE_STEPS
    return measure_step_times(lambda: problem.simulate([THETA] * 50).field, arguments, BASELINE_EPISODE_STEPS, 1e-9)


def measure_general_flow(bandwidth):
    case = sample_general_problem(bandwidth)
    return measure_step_times(case.run, case.get_baseline_arguments(), STEP_COUNT, 0.1)  # RK4 damps the outer modes


def draw_chart(times):
    figure, axes = create_subplots(1, 1, 7.5, 3.6)
    for offset, (name, label) in zip((-0.27, 0, 0.27), SOLVER_LABELS.items(), strict=True):
        microseconds = [1e6 * case[name] for case in times.values()]
        bars = axes.barh(np.arange(len(times)) + offset, microseconds, 0.26, label=label)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize="small")
    axes.set_yticks(range(len(times)), list(times))
    axes.set(xscale="log", xlim=(1, 1e4), ylim=(len(times) - 0.5, -0.5))
    axes.set_xlabel("µs per RK4 step's time, at 250 × 250 in float64, on one core")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    save_figure(figure, Path(__file__).parent.parent / "docs" / "speed.png")


def main():
    warnings.simplefilter("ignore", mk.AccuracyWarning)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before JAX starts its threads
    times = {"The benchmark": measure_benchmark()}
    times |= {f"A flow of {name}": measure_general_flow(bandwidth) for name, bandwidth in FLOW_BANDWIDTHS.items()}
    rows = [(name, *(1e6 * seconds for seconds in case.values())) for name, case in times.items()]
    print(tabulate(rows, ("µs per baseline step", *SOLVER_LABELS.values()), "github", floatfmt=".1f"))
    draw_chart(times)


if __name__ == "__main__":
    main()
