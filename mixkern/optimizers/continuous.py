"""Global search over continuous protocols: random starts, horizon continuation and basin hopping.

Each stage runs until the context's progress reaches a given fraction of the budget, and minimizes a whole batch of
candidates at a time.
"""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mixkern.optimizers.context import FINALIST_COUNT, MIN_BATCH_SIZE, OptimizationContext
from mixkern.optimizers.local import LocalMinimizer, ProtocolFamily, RateLimitedFamily
from mixkern.optimizers.local_in_time import compute_local_in_time_amplitudes
from mixkern.optimizers.options import Algorithm
from mixkern.optimizers.population import Population
from mixkern.optimizers.sampling import ProtocolSampler
from mixkern.support.typing import Array

# The progress at which each stage of `optimize_gradient` ends. The final refinement takes the rest.
EXPLORATION_END = 0.3
COARSE_HOPPING_END = 0.55
REFINEMENT_END = 0.75
FINAL_HOPPING_END = 0.9

MIN_GLOBAL_SEARCH_GRADIENTS = 100  # with fewer, the budget is better spent on one descent
MIN_EXPLORATION_PASS_GRADIENTS = 2000  # a smaller pass is not worth repeating
MULTISTART_FRACTION = 0.15  # of the exploration, for random starts; horizon continuation takes the rest
CONTINUATION_STAGE_COUNT = 6
EXTENSIONS_PER_PREFIX = 6
BASIN_TOLERANCE = 4e-3  # in the log objective; unconverged copies of one minimum differ by this much
POPULATION_SIZE = 64
BASIN_HOPPING_PARENT_COUNT = 16
BASIN_HOPPING_ROUND_COUNT = 10
MAX_BATCH_SIZE = 192
EXPLORATION_ITERATIONS = 30  # gradients for each candidate
BASIN_HOPPING_ITERATIONS = 40
MIN_REFINEMENT_ITERATIONS = 25
MAX_REFINEMENT_ITERATIONS = 300


class BatchPlan(NamedTuple):
    """The size of one call of the local minimizer."""

    candidate_count: int
    iteration_count: int


def optimize_gradient(
    context: OptimizationContext, algorithm: Algorithm = "l-bfgs", max_rate: float | None = None
) -> None:
    """Explore on the coarse grid, refine the best minima on a grid that resolves them, and end on the search grid."""
    coarse = LocalMinimizer(context, context.coarse, _select_family(context, max_rate), algorithm)
    population = _start_from_local_in_time(coarse)
    if coarse.count_affordable_gradients(1.0) >= MIN_GLOBAL_SEARCH_GRADIENTS:
        population = explore_protocols(coarse, EXPLORATION_END, starts=population.protocols, record=True)
        population = run_basin_hopping(coarse, population, COARSE_HOPPING_END)

        optima = population[:FINALIST_COUNT]
        fine_values = context.record_protocols(optima.protocols)
        evaluator = context.select_refinement_evaluator(optima.log_objectives, fine_values)
        minimizer = dataclasses.replace(coarse, evaluator=evaluator)
        if minimizer.count_affordable_gradients(REFINEMENT_END) >= MIN_REFINEMENT_ITERATIONS:
            population = refine_candidates(minimizer, population, REFINEMENT_END)
            population = run_basin_hopping(minimizer, population, FINAL_HOPPING_END)
    refine_candidates(dataclasses.replace(coarse, evaluator=context.fine), population, 1.0)


def explore_protocols(
    minimizer: LocalMinimizer, end_progress: float, *, starts: Iterable[Array] = (), record: bool = False
) -> Population:
    """Return approximate local minima, best first, from `starts`, random protocols and horizon continuation.

    With `record`, the best so far is recorded after each batch.
    """
    context = minimizer.context
    sampler = ProtocolSampler(context.problem, context.rng)
    all_starts = itertools.chain(starts, (sampler.sample_protocol() for _ in itertools.count()))
    population: Population | None = None
    while population is None or minimizer.count_affordable_gradients(end_progress) >= MIN_EXPLORATION_PASS_GRADIENTS:
        gradient_count = int(MULTISTART_FRACTION * minimizer.count_affordable_gradients(end_progress))
        plan = _plan_batch(gradient_count, EXPLORATION_ITERATIONS)
        batch = np.array(list(itertools.islice(all_starts, plan.candidate_count)))
        minima = minimizer.minimize(batch, plan.iteration_count)
        population = _select_basins(minima if population is None else population.merge(minima))
        if record:
            context.record_protocols(population.protocols[:1])
        population = _select_basins(population.merge(run_continuation(minimizer, end_progress)))
        if record:
            context.record_protocols(population.protocols[:1])
    return population


def run_continuation(minimizer: LocalMinimizer, end_progress: float) -> Population:
    """Lengthen the horizon in stages: extend the best minima of each stage at random, and minimize over all intervals.

    The best protocol has nearly optimal prefixes, and a shorter horizon has far fewer local minima. On the benchmark
    at Pe = 100 this finds the best known basin, which random starts almost never reach.
    """
    problem = minimizer.context.problem
    sampler = ProtocolSampler(problem, minimizer.context.rng)
    stage_lengths = np.unique(np.ceil(np.linspace(0, problem.intervals, CONTINUATION_STAGE_COUNT + 1)[1:]).astype(int))
    gradient_count = minimizer.count_affordable_gradients(end_progress) * problem.intervals // stage_lengths.sum()
    plan = _plan_batch(gradient_count, EXPLORATION_ITERATIONS)
    prefixes = np.array([sampler.sample_first_interval() for _ in range(plan.candidate_count)])
    for interval_count in stage_lengths.tolist():
        parents = prefixes[np.arange(plan.candidate_count) % len(prefixes)]
        starts = np.array([sampler.extend_protocol(parent, interval_count) for parent in parents])
        stage_minimizer = dataclasses.replace(minimizer, evaluator=minimizer.evaluator.truncate(interval_count))
        minima = stage_minimizer.minimize(starts, plan.iteration_count)
        prefixes = minima.select_distinct(max(1, len(minima) // EXTENSIONS_PER_PREFIX), BASIN_TOLERANCE).protocols
    return minima


def refine_candidates(minimizer: LocalMinimizer, population: Population, end_progress: float) -> Population:
    """Continue to minimize from the first candidates of `population`, and return them, best first."""
    gradient_count = minimizer.count_affordable_gradients(end_progress)
    candidate_count = max(MIN_BATCH_SIZE, gradient_count // MAX_REFINEMENT_ITERATIONS)
    candidate_count = min(candidate_count, len(population), max(1, gradient_count // MIN_REFINEMENT_ITERATIONS))
    iteration_count = min(gradient_count // candidate_count, MAX_REFINEMENT_ITERATIONS)
    minima = _select_basins(minimizer.minimize(population.protocols[:candidate_count], iteration_count))
    minimizer.context.record_protocols(minima.protocols[:FINALIST_COUNT])
    return minima


def run_basin_hopping(minimizer: LocalMinimizer, population: Population, end_progress: float) -> Population:
    """Perturb the best candidates and minimize again, repeatedly. Returns the population, best first.

    A child can replace only its parent, so that variants of one minimum do not displace all others.
    """
    context = minimizer.context
    sampler = ProtocolSampler(context.problem, context.rng)
    round_gradient_count = max(
        minimizer.count_affordable_gradients(end_progress) // BASIN_HOPPING_ROUND_COUNT,
        MIN_BATCH_SIZE * BASIN_HOPPING_ITERATIONS,
    )
    while (gradient_count := minimizer.count_affordable_gradients(end_progress)) >= MIN_REFINEMENT_ITERATIONS:
        plan = _plan_batch(min(gradient_count, round_gradient_count), BASIN_HOPPING_ITERATIONS)
        parent_indices = np.arange(plan.candidate_count) % min(len(population), BASIN_HOPPING_PARENT_COUNT)
        starts = np.array([sampler.perturb_protocol(parent) for parent in population.protocols[parent_indices]])
        candidates = population.merge(minimizer.minimize(starts, plan.iteration_count))
        lineages = np.concat([np.arange(len(population)), parent_indices])
        order = np.argsort(candidates.log_objectives, kind="stable")
        _, first_indices = np.unique(lineages[order], return_index=True)
        population = _select_basins(candidates[order[first_indices]])
        context.record_protocols(population.protocols[:1])
    return population


def _start_from_local_in_time(minimizer: LocalMinimizer) -> Population:
    """Record the local-in-time protocol, and return a start beside it: the protocol itself can be a saddle point."""
    context = minimizer.context
    amplitudes = compute_local_in_time_amplitudes(minimizer.evaluator)
    parameters = context.problem.parameterization.compute_parameters(amplitudes[None])
    parameters = minimizer.family.to_parameters(minimizer.family.to_unconstrained(parameters))
    log_objectives = context.record_protocols(parameters)
    return Population(log_objectives, ProtocolSampler(context.problem, context.rng).add_noise(parameters[0])[None])


def _select_basins(population: Population) -> Population:
    return population.select_distinct(POPULATION_SIZE, BASIN_TOLERANCE)


def _select_family(context: OptimizationContext, max_rate: float | None) -> ProtocolFamily:
    problem = context.problem
    if max_rate is None:
        return ProtocolFamily()
    if problem.parameterization.parameter_shape:
        raise ValueError(
            f"max_rate={max_rate} limits the angle θ, which needs 2 basis flows and time_averaged_constraint=False; "
            f"got {len(problem.flow)} basis flows and time_averaged_constraint={problem.constraint.is_time_averaged}"
        )
    return RateLimitedFamily(max_rate * problem.horizon / problem.intervals)


def _plan_batch(gradient_count: int, iteration_count: int) -> BatchPlan:
    """Divide `gradient_count` among candidates, each with about `iteration_count` gradients.

    The count is a multiple of `MIN_BATCH_SIZE`, unless that would leave a candidate under half of its iterations.
    """
    candidate_count = min(gradient_count // iteration_count // MIN_BATCH_SIZE * MIN_BATCH_SIZE, MAX_BATCH_SIZE)
    if candidate_count == 0:
        candidate_count = min(max(1, 2 * gradient_count // iteration_count), MIN_BATCH_SIZE)
    return BatchPlan(candidate_count, min(gradient_count // candidate_count, 2 * iteration_count))
