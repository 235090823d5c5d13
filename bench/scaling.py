"""The speed on several workers, as a multiple of the speed on one.

python -m bench.scaling [WORKERS ...]    (two workers by default; about seven minutes)
"""

import functools
import sys
import warnings

import gymnasium
import numpy as np
from tabulate import tabulate

import mixkern as mk
from bench.cases import make_broadband_field, make_broadband_flow
from bench.timing import measure_minimum_times

SAMPLE_SECONDS = 1.0  # on a virtual machine, the first calls after a core was idle are slower


def build_simulate(workers):
    problem = mk.Problem()
    protocols = np.pi / 4 * np.random.default_rng(0).integers(-1, 2, (256, 50)).cumsum(axis=1)
    return lambda: problem.simulate(protocols, workers=workers)


def build_episode(workers, num_envs, observation):
    envs = gymnasium.make_vec("Mixing-v0", num_envs, observation=observation, workers=workers)
    actions = np.random.default_rng(0).integers(3, size=(50, num_envs))
    return lambda: [envs.reset(), *(envs.step(action)[1] for action in actions)]


def build_large_field(workers, flow, duration):
    grid = mk.Grid(1024)
    solver = mk.Solver(grid, flow, peclet=1e6)
    c0 = make_broadband_field(grid)
    return lambda: solver.advance(c0, [1], duration, workers=workers)


def build_optimization(workers, method):
    optimize = functools.partial(mk.optimize, method=method, workers=workers, progress=False)
    optimize(evaluations=100)  # loads the kernels
    return optimize


CASES = {  # the builder, its arguments after `workers`, and the number of rounds after the warm-up
    "`simulate`, 256 protocols": (build_simulate, (), 2),
    "16 environments, spectral": (build_episode, (16, "spectral"), 5),
    "256 environments, spectral": (build_episode, (256, "spectral"), 3),
    "256 environments, fields": (build_episode, (256, "fields"), 2),
    "One 1024 × 1024 field, cellular flow": (build_large_field, (mk.flows.cellular(), 0.3), 3),
    "One 1024 × 1024 field, 8 modes": (build_large_field, (make_broadband_flow(1), 0.05), 3),
    "One 1024 × 1024 field, modes up to 12": (build_large_field, (make_broadband_flow(12), 0.01), 3),
    "`search`": (build_optimization, ("search",), 0),
    "`gradient`": (build_optimization, ("gradient",), 0),
}


def main(worker_counts):
    warnings.simplefilter("ignore", mk.AccuracyWarning)
    rows = []
    for name, (build, arguments, rounds) in CASES.items():
        functions = {count: build(count, *arguments) for count in (1, *worker_counts)}
        times = measure_minimum_times(functions, rounds, SAMPLE_SECONDS)
        rows.append((name, times[1], *(times[1] / times[count] for count in worker_counts)))
    headers = "Case", "Seconds on one", *(f"{count} workers" for count in worker_counts)
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [2])
