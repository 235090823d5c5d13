"""Each interface against the baseline, in one run, at 250 × 250 on one core, with new random inputs.

python -m bench.ratios    (about two minutes)
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np
from tabulate import tabulate

import mixkern as mk
from bench import baseline
from bench.cases import make_broadband_flow
from bench.timing import BASELINE_EPISODE_STEPS, baseline_steps, measure_minimum_times

STEP_COUNT = 100  # of the baseline and of `advance`, in one call
BASELINE_CFL = 1.65  # that of the benchmark's dt = 0.001
GRID = mk.Grid(250)
FLOW_BANDWIDTHS = {"8 modes": 1, "modes up to 12": 12, "full bandwidth": 83}

rng = np.random.default_rng()


class Case(NamedTuple):
    dtype: str  # of the baseline to compare with
    step_count: int  # that the baseline needs for the same job
    run: Callable


class GeneralProblem(NamedTuple):
    """A steady flow over the time of `STEP_COUNT` steps of the baseline, for a solver with default settings."""

    solver: mk.Solver
    c0: np.ndarray
    u: np.ndarray
    v: np.ndarray
    dt: float  # of the baseline

    def run(self):
        return self.solver.advance(self.c0, [1], STEP_COUNT * self.dt)

    def get_baseline_arguments(self, refinement=1):
        return self.c0, self.u, self.v, self.dt / refinement, STEP_COUNT * refinement, self.solver.peclet


def build_simulate_case(dtype="float64", **options):
    """Random actions fill the spectrum early. Independent angles stretch less, so more of it would be skipped."""
    problem = mk.Problem(dtype=dtype, **options)
    theta = np.pi / 4 * rng.integers(-1, 2, 50).cumsum()
    return Case(dtype, BASELINE_EPISODE_STEPS, lambda: problem.simulate(theta))


def build_rk4_case(bandwidth):
    dt = 2e-4
    solver = mk.Solver(GRID, make_broadband_flow(bandwidth, rng.integers(1000)), peclet=1000, dt=dt)
    c0 = mk.fields.random(GRID, radius=83, seed=rng)
    return Case("float64", STEP_COUNT, lambda: solver.advance(c0, [1], STEP_COUNT * dt))


def sample_general_problem(bandwidth):
    flow = make_broadband_flow(bandwidth, rng.integers(1000))
    (u,), (v,) = flow.velocity(GRID)
    dt = BASELINE_CFL / (2 * np.pi * GRID.cutoff[0] * (np.abs(u) + np.abs(v)).max())
    return GeneralProblem(mk.Solver(GRID, flow, peclet=1e4), mk.fields.random(GRID, radius=83, seed=rng), u, v, dt)


def build_episode_case(observation):
    env = gymnasium.make("Mixing-v0", observation=observation)
    actions = rng.integers(3, size=50)
    return Case("float32", BASELINE_EPISODE_STEPS, lambda: [env.reset(), *(env.step(action)[1] for action in actions)])


def print_errors(general_problems):
    rows = []
    for name, problem in general_problems.items():
        expected = baseline.advance(*problem.get_baseline_arguments(refinement=8))
        fields = problem.run(), baseline.advance(*problem.get_baseline_arguments())
        rows.append((name, *(np.linalg.norm(field - expected) / np.linalg.norm(expected) for field in fields)))
    print(tabulate(rows, ("Relative L² error", "mixkern, default", "The baseline"), "github", floatfmt=".1e"))


def main():
    warnings.simplefilter("ignore", mk.AccuracyWarning)
    general_problems = {name: sample_general_problem(bandwidth) for name, bandwidth in FLOW_BANDWIDTHS.items()}
    general_field = mk.fields.random(GRID, radius=5, seed=rng)
    cases = {
        "`simulate`, float64": build_simulate_case(),
        "`simulate`, float32": build_simulate_case("float32"),
        "`simulate`, Pe = 100": build_simulate_case(peclet=100),
        "`simulate`, a general initial field": build_simulate_case(grid=GRID, initial=general_field, scheme="rk4"),
        **{f"`advance`, default, {name}": Case("float64", STEP_COUNT, p.run) for name, p in general_problems.items()},
        **{f"`advance`, given dt, {name}": build_rk4_case(bandwidth) for name, bandwidth in FLOW_BANDWIDTHS.items()},
        "`env.step`, spectral observations": build_episode_case("spectral"),
        "`env.step`, field observations": build_episode_case("fields"),
    }
    problem = mk.Problem()
    protocols = rng.uniform(-np.pi, np.pi, (32, 50))
    functions = {dtype: baseline_steps(dtype, STEP_COUNT) for dtype in ("float64", "float32")}
    functions |= {"gradient": lambda: problem.value_and_grad(protocols[0])}
    functions |= {workers: lambda workers=workers: problem.simulate(protocols, workers=workers) for workers in (1, 2)}
    times = measure_minimum_times(functions | {name: case.run for name, case in cases.items()}, rounds=15)

    rows = [
        (f"The baseline, {dtype}", f"{times[dtype] / STEP_COUNT * 1e6:.0f}", "") for dtype in ("float64", "float32")
    ]
    for name, case in cases.items():
        step_seconds = times[name] / case.step_count
        rows.append((name, f"{step_seconds * 1e6:.4g}", f"{times[case.dtype] / STEP_COUNT / step_seconds:.3g}×"))
    headers = "Interface", "µs per baseline step", "Against the baseline"
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n")
    print_errors(general_problems)
    print(f"\nA gradient costs {times['gradient'] / times['`simulate`, float64']:.2f} forward runs.")
    print(f"A batch on two workers is {times[1] / times[2]:.2f} times as fast as on one.")


if __name__ == "__main__":
    main()
