"""The results of the optimizers over several seeds, and their scaling with the number of workers.

python -m bench.optimizers [CASE ...] [--seeds 0 1 2] [--workers N] [--evaluations N]

two-flows      `gradient` on the benchmark at Pe = 100, against the best known value
eight-flows    the same with the 8 flows of |m|² ≤ 2
twelve-flows   `gradient` against `local-in-time` on random fields, at fixed energy and at fixed enstrophy
benchmark      `gradient` and `search` on the benchmark at Pe = ∞ and 100
scaling        `search` and `gradient` on one worker and on `--workers`
"""

import argparse

import numpy as np

import mixkern as mk
from bench.cases import make_twelve_flow_problem
from bench.timing import measure_baseline_episode
from mixkern.support.parallel import resolve_worker_count

TWO_FLOW_BEST_VALUE = 5.85e-8
SCALING_EVALUATIONS = 4000
SCALING_REPEAT_COUNT = 2


def optimize(problem, arguments, seed, **options):
    settings = {"seed": seed, "workers": arguments.workers, "evaluations": arguments.evaluations} | options
    return mk.optimize(problem, progress=False, **settings)


def report_seeds(label, problem, arguments, **options):
    """Print and return the objective for each seed."""
    values = []
    for seed in arguments.seeds:
        best = optimize(problem, arguments, seed, **options)
        values.append(best.objective)
        print(f"{label}, seed {seed}: {best.objective:.3e}, {best.evaluations} runs, {best.seconds:.1f} s", flush=True)
    print(f"{label}: median {np.median(values):.3e}, range {min(values):.3e} to {max(values):.3e}")
    return np.array(values)


def run_two_flows(arguments):
    values = report_seeds("2 flows", mk.Problem(peclet=100), arguments)
    print(f"{np.sum(values <= 1.05 * TWO_FLOW_BEST_VALUE)} of {len(values)} are within 5 % of {TWO_FLOW_BEST_VALUE}")


def run_eight_flows(arguments):
    values = report_seeds("8 flows", mk.Problem(flow=mk.flows.fourier_basis(1.5), peclet=100), arguments)
    print(f"{np.sum(values < TWO_FLOW_BEST_VALUE)} of {len(values)} are below {TWO_FLOW_BEST_VALUE}")


def run_twelve_flows(arguments):
    episode_seconds = measure_baseline_episode()
    for seed in arguments.seeds:
        for constraint in ({"energy": 1.25}, {"enstrophy": 50.0}):
            problem = make_twelve_flow_problem(seed, **constraint)
            local = optimize(problem, arguments, seed, method="local-in-time")
            best = optimize(problem, arguments, seed)
            print(
                f"12 flows, {constraint}, seed {seed}: {best.objective:.3e} against {local.objective:.3e}, "
                f"ratio {best.objective / local.objective:.2f}, {best.seconds / episode_seconds:.1f} baseline episodes",
                flush=True,
            )


def run_benchmark(arguments):
    for peclet in (np.inf, 100):
        for method in ("gradient", "search"):
            report_seeds(f"{method}, Pe = {peclet}", mk.Problem(peclet=peclet), arguments, method=method)


def run_scaling(arguments):
    problem = mk.Problem()
    worker_counts = (1, resolve_worker_count(arguments.workers))
    for method in ("search", "gradient"):
        optimize(problem, arguments, 0, method=method, evaluations=50)
        options = {"method": method, "evaluations": arguments.evaluations or SCALING_EVALUATIONS}
        seconds = [
            [optimize(problem, arguments, 0, workers=workers, **options).seconds for workers in worker_counts]
            for _ in range(SCALING_REPEAT_COUNT)
        ]
        serial, parallel = np.min(seconds, axis=0)
        print(f"{method}: {serial:.1f} s on 1 worker, {parallel:.1f} s on {worker_counts[1]}: {serial / parallel:.2f}×")


CASES = {
    "two-flows": run_two_flows,
    "eight-flows": run_eight_flows,
    "twelve-flows": run_twelve_flows,
    "benchmark": run_benchmark,
    "scaling": run_scaling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", choices=list(CASES), help="by default, twelve-flows")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--workers", type=int)
    parser.add_argument("--evaluations", type=int)
    arguments = parser.parse_args()
    for name in arguments.cases or ["twelve-flows"]:
        CASES[name](arguments)


if __name__ == "__main__":
    main()
