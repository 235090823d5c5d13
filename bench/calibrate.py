"""Reported results and their bounds against much finer grids, on 60 seeded random problems.

python -m bench.calibrate [SEED] [--cost-limit SECONDS] [--cache FILE]    (a few minutes)

Every other protocol is optimized on its problem's own unfiltered grid, so that it exploits that grid. The reference
has twice the points of the finest grid that the result used, on each axis. It is the geometric mean of a filtered and
an unfiltered run, in float32. With --cache, an interrupted run resumes.
"""

import argparse
import json
import math
import warnings
from pathlib import Path

import numpy as np
import scipy.optimize
from tabulate import tabulate

import mixkern as mk
from mixkern.control.bounds import TOLERANCE
from mixkern.control.evaluation import evaluate_protocol

PROBLEM_COUNT = 60
INTERVAL_COUNT = 20
GRADIENT_COUNT = 25  # for an optimized protocol
PECLET_NUMBERS = (1e2, 3e2, 1e3, 3e3, 1e4, 3e4, 1e5, math.inf, math.inf, math.inf)
GRID_SIZES = (32, 48, 64)  # points on each axis of the period
REFERENCE_FACTOR = 2
COST_LIMIT_SECONDS = 1.0  # a reference costs 8 times its result, so the usual 30 s would take over an hour


def draw_problem(rng):
    """Return a float32 problem on a coarse grid, and its description."""
    seed = int(rng.integers(10**6))
    flows = {
        "shifted_cells": mk.flows.shifted_cells(),
        "sine": mk.flows.sine(tuple(rng.uniform(0, 2 * np.pi, 2))),
        "random": mk.flows.random(3, radius=1.5, seed=seed),
        "fourier_basis": mk.flows.fourier_basis(1),
        "walls": mk.flows.fourier_basis(1.2, boundary="wall"),
    }
    flow_name = str(rng.choice(list(flows), p=[0.4, 0.15, 0.15, 0.15, 0.15]))
    flow = flows[flow_name]
    size = int(rng.choice(GRID_SIZES))
    grid = mk.Grid(size // 2 if flow_name == "walls" else size, boundary=flow.boundary)
    fields = {
        "mode": None,
        "blob": mk.fields.blob(grid, x=rng.uniform(0.3, 0.7), y=rng.uniform(0.3, 0.7), radius=0.15),
        "stripe": mk.fields.stripe(grid, edge=0.08),
        "random": mk.fields.random(grid, radius=2, seed=seed),
    }
    field_name = str(rng.choice(list(fields)))
    keywords = {"peclet": float(rng.choice(PECLET_NUMBERS)), "horizon": round(rng.uniform(0.5, 3), 2)}
    problem = mk.Problem(
        grid=grid, flow=flow, initial=fields[field_name], intervals=INTERVAL_COUNT, dtype="float32", **keywords
    )
    return problem, {"flow": flow_name, "initial": field_name, "grid": grid.shape[0], **keywords}


def draw_protocol(problem, rng, is_optimized):
    """Return a random walk of the parameters, or the result of L-BFGS from one."""
    parameterization = problem.parameterization
    shape = (problem.intervals, *parameterization.parameter_shape)
    parameters = rng.normal(size=shape)
    if shape == (problem.intervals,):
        parameters = (0.5 * parameters + rng.uniform(0, 0.8) * problem.horizon).cumsum()
    else:
        parameters = parameters[::2].repeat(2, axis=0)

    def compute_log_objective(flat_parameters):
        value, gradient = problem.compute_gradient(flat_parameters.reshape(shape))
        return math.log(value), gradient.ravel() / value

    if is_optimized:
        options = {"maxfun": GRADIENT_COUNT}
        result = scipy.optimize.minimize(
            compute_log_objective, parameters.ravel(), jac=True, method="L-BFGS-B", options=options
        )
        parameters = result.x.reshape(shape)
    return parameterization.build_protocol(parameters)


def measure_case(seed, index, cost_limit):
    """Return the reported result and the reference of one problem."""
    rng = np.random.default_rng([seed, index])
    problem, record = draw_problem(rng)
    is_optimized = index % 2 == 1
    protocol = draw_protocol(problem, rng, is_optimized)
    result = evaluate_protocol(problem, protocol, cost_limit=cost_limit)
    reference_grid = tuple(REFERENCE_FACTOR * size for size in result.finest_grid)
    references = [
        float(problem.replace(grid=reference_grid, spectral_filter=is_filtered).simulate(protocol).mix_variance[-1])
        for is_filtered in (True, False)
    ]
    record |= {
        "key": [seed, index, cost_limit],
        "is_optimized": is_optimized,
        "own_value": float(problem.simulate(protocol).mix_variance[-1]),
        "reference": math.sqrt(math.prod(references)),
        "reference_pair": references,
        "reference_grid": reference_grid[0],
        **result.to_dict(),
    }
    if result.converged:  # otherwise, this would take the full cost limit
        record["automatic_value"] = float(problem.replace(grid=None).simulate(protocol).mix_variance[-1])
    return record


def summarize_records(label, records):
    """Return one row of the table."""

    def compute_errors(key, selected):
        return [abs(record[key] / record["reference"] - 1) for record in selected]

    converged = [record for record in records if record["converged"]]
    bounded = [
        record
        for record in records
        if record["mix_variance_bounds"][0] <= record["reference"] <= record["mix_variance_bounds"][1]
    ]
    return (
        label,
        len(records),
        sum(error > TOLERANCE for error in compute_errors("own_value", records)),
        len(converged),
        f"{max(compute_errors('mix_variance', converged), default=math.nan):.1%}",
        f"{max(compute_errors('automatic_value', converged), default=math.nan):.1%}",
        len(bounded),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seed", type=int, nargs="?", default=1)
    parser.add_argument("--cost-limit", type=float, default=COST_LIMIT_SECONDS, help="seconds for each result")
    parser.add_argument("--cache", type=Path, help="a file with one line of JSON for each finished problem")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mk.AccuracyWarning)
    lines = arguments.cache.read_text().splitlines() if arguments.cache and arguments.cache.exists() else []
    cached = {tuple(record["key"]): record for record in map(json.loads, lines)}
    records = []
    for index in range(PROBLEM_COUNT):
        key = arguments.seed, index, arguments.cost_limit
        records.append(cached.get(key) or measure_case(*key))
        if arguments.cache and key not in cached:
            with arguments.cache.open("a") as file:
                print(json.dumps(records[-1]), file=file)
    groups = {
        "Finite Pe": [record for record in records if math.isfinite(record["peclet"])],
        "Pe = ∞": [record for record in records if math.isinf(record["peclet"])],
        "Random protocols": [record for record in records if not record["is_optimized"]],
        "Optimized protocols": [record for record in records if record["is_optimized"]],
        "All": records,
    }
    headers = (
        *("Problems", "Count", "Own grid over 10 % off", "Marked converged", "Their largest error"),
        *("The same, `simulate` without `grid`", "Bounds contain the reference"),
    )
    print(tabulate([summarize_records(*group) for group in groups.items()], headers, "github"))


if __name__ == "__main__":
    main()
