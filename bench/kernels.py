"""The advection kernels against each other and against their cost model, a refit of it, and growth with the grid.

python -m bench.kernels    (about a minute)
"""

import functools
import itertools
import timeit
import tracemalloc
from typing import NamedTuple

import numpy as np
import scipy.optimize
from tabulate import tabulate

import mixkern as mk
from bench.cases import make_broadband_field, make_broadband_flow
from mixkern.kernels.advection.selection import UNIT_COSTS_NS, count_work

GRID_SIZES = (32, 64, 128, 250, 512)
RADII = (1.5, 2, 3, 4, 5, 6, 8, 12, 20, 60)
MAX_STENCIL_RADIUS = 8
ROUND_COUNT = 12
SAMPLE_NS = 1e6


class Case(NamedTuple):
    grid_size: int
    dtype: str
    radius: float


def create_solver(grid_size, flow, dtype="float64", kernel=None):
    grid = mk.Grid(grid_size)
    return mk.Solver(grid, flow.truncate_to_grid(grid), peclet=1e7, dtype=dtype, kernel=kernel)


def bind_steps(solver, step_count):
    """Return a function that takes `step_count` RK4 steps of a broadband field, in which no line can be skipped."""
    stepper, state = solver.stepper(make_broadband_field(solver.grid), 0.01 / solver.grid.shape[0])
    work = mk.kernels.workspace(stepper.plan)
    return functools.partial(mk.kernels.step, stepper.plan, state, np.ones(len(solver.flow)), step_count, work)


def measure_step_times(solvers):
    """Return the minimum nanoseconds of a step of each solver in a dict, over interleaved rounds."""
    step_counts = {key: 1 + int(SAMPLE_NS / solver.system.estimate_step_cost()) for key, solver in solvers.items()}
    functions = {key: bind_steps(solver, step_counts[key]) for key, solver in solvers.items()}
    samples = [[min(timeit.repeat(run, number=1, repeat=2)) for run in functions.values()] for _ in range(ROUND_COUNT)]
    return {key: 1e9 * seconds / step_counts[key] for key, seconds in zip(solvers, np.min(samples, 0), strict=True)}


def compare_kernels():
    solvers = {
        (case, kernel): create_solver(case.grid_size, mk.flows.random(1, radius=case.radius), case.dtype, kernel)
        for case in itertools.starmap(Case, itertools.product(GRID_SIZES, ("float64", "float32"), RADII))
        for kernel in ("stencil", "fft")
        if 3 * case.radius < case.grid_size and (kernel == "fft" or case.radius <= MAX_STENCIL_RADIUS)
    }
    times = measure_step_times(solvers)
    rows = []
    for (case, kernel), solver in solvers.items():
        if kernel == "stencil":
            selected = solver.replace(kernel=None).selected_kernel
            step_times = times[case, "stencil"], times[case, "fft"]
            slowdown = times[case, selected] / min(step_times)
            rows.append((*case[:2], len(solver.flow.modes), *np.divide(step_times, 1e3), selected, slowdown))
    print(tabulate(rows, ("n", "dtype", "mode pairs", "stencil µs", "fft µs", "selected", "/ fastest"), floatfmt=".2f"))
    ratios = [solver.system.estimate_step_cost() / times[key] for key, solver in solvers.items()]
    print(
        f"\nModel / measured: {min(ratios):.2f} to {max(ratios):.2f}. Worst choice: {max(row[-1] for row in rows):.2f}"
    )
    fit_unit_costs(solvers, times)


def fit_unit_costs(solvers, times):
    """Print the nonnegative unit costs that minimize the squared relative error."""
    work = [count_work(solver.system.truncated_flow, solver.dtype)[solver.kernel] for solver in solvers.values()]
    units = [unit for unit in UNIT_COSTS_NS if any(unit in counts for counts in work)]
    matrix = np.array([[counts.get(unit, 0) for unit in units] for counts in work]) / np.c_[list(times.values())]
    costs, _ = scipy.optimize.nnls(matrix, np.ones(len(matrix)))
    rows = [(unit, UNIT_COSTS_NS[unit], cost) for unit, cost in zip(units, costs, strict=True)]
    print(tabulate(rows, ("unit", "ns in the model", "ns fitted"), floatfmt=".3g"), end="\n\n")


def measure_growth():
    rows = []
    flows = {"sectors": mk.flows.cellular(), "stencil": make_broadband_flow(1), "fft": make_broadband_flow(12)}
    for (kernel, flow), grid_size in itertools.product(flows.items(), (250, 1000, 2500)):
        bind_steps(create_solver(48, flow, kernel=kernel), 1)()  # compiles
        step_count = 3 + 10**7 // grid_size**2
        tracemalloc.start()
        run = bind_steps(create_solver(grid_size, flow, kernel=kernel), step_count)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = min(timeit.repeat(run, number=1, repeat=3))
        rows.append((kernel, grid_size, 1e9 * seconds / step_count / grid_size**2, peak_bytes / grid_size**2))
    print(tabulate(rows, ("kernel", "n", "ns per step and point", "peak bytes per point"), floatfmt=".2f"))


if __name__ == "__main__":
    compare_kernels()
    measure_growth()
