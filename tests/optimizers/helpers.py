import numpy as np

import mixkern as mk
from mixkern.optimizers.dispatch import run_optimization


def optimize(problem, method, **options):
    return run_optimization(problem, method=method, **{"evaluations": 600, "workers": 1} | options)


def is_reachable(theta):
    """Return whether the three actions can produce these angles from θ = 0."""
    increments = np.diff(theta, prepend=0) / (np.pi / 4)
    return np.allclose(increments, np.clip(np.rint(increments), -1, 1))


def build_problem(flow_count, **options):
    """Return a small, resolved problem with a general initial field."""
    grid = mk.Grid(32)
    defaults = {"initial": mk.fields.random(grid, seed=1), "peclet": 50, "intervals": 4, "horizon": 0.2}
    return mk.Problem(grid=grid, flow=mk.flows.random(flow_count, radius=1.5), **defaults | options)
