"""The cost of a source and of walls, at 250 × 250 on one core.

python -m bench.terms    (under a minute)
"""

import functools
import warnings

import numpy as np
from tabulate import tabulate

import mixkern as mk
from bench.cases import make_broadband_field, make_broadband_flow
from bench.timing import measure_minimum_times

GRID = mk.Grid(250)
ROUND_COUNT = 5
FLOWS = {  # each with a duration
    "Cellular flow": (mk.flows.cellular(), 0.3),
    "8 modes": (make_broadband_flow(1), 0.05),
    "Modes up to 12": (make_broadband_flow(12), 0.01),
}
OPTIONS = {
    "RK4, Pe = ∞": {"scheme": "rk4"},
    "RK4, Pe = 1e4": {"scheme": "rk4", "peclet": 1e4},
    "Series, Pe = 1e4": {"scheme": "chebyshev", "peclet": 1e4},
}


def measure_ratio(function, reference):
    times = measure_minimum_times({"function": function, "reference": reference}, ROUND_COUNT)
    return times["function"] / times["reference"]


def measure_source_cost(flow, duration, options):
    c0 = make_broadband_field(GRID)
    solvers = (mk.Solver(GRID, flow, source=source, **options) for source in (c0.T, None))
    return measure_ratio(*(functools.partial(solver.advance, c0, [1], duration) for solver in solvers))


def measure_wall_cost():
    """Compare a closed cell with the periodic problem of its mirror images."""
    grid = mk.Grid(125, boundary="wall")
    flow = mk.flows.fourier_basis(1.2, boundary="wall")
    c0 = mk.fields.random(grid, radius=30)
    walled = mk.Solver(grid, flow, peclet=1e4)
    periodic_flow = mk.Flow(grid.period, flow.modes, flow.streamfunction, flow.mean)
    periodic = mk.Solver(mk.Grid(grid.period_shape, length=grid.period), periodic_flow, peclet=1e4)
    mirrored_c0 = np.pad(c0, (0, 125), "symmetric")
    amplitudes = np.ones(len(flow))
    return measure_ratio(
        lambda: walled.advance(c0, amplitudes, 0.1), lambda: periodic.advance(mirrored_c0, amplitudes, 0.1)
    )


def main():
    warnings.simplefilter("ignore", mk.AccuracyWarning)
    rows = [
        (name, *(measure_source_cost(*case, options) for options in OPTIONS.values())) for name, case in FLOWS.items()
    ]
    print(tabulate(rows, ("Time with a source over time without", *OPTIONS), "github", floatfmt=".2f"))
    print(f"\nWalls take {measure_wall_cost():.2f} of the time of the periodic problem on the doubled grid.")


if __name__ == "__main__":
    main()
