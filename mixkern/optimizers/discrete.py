"""Search over action sequences: beam search and rounded continuous optima give the starts for simulated annealing."""

import numpy as np

from mixkern.optimizers.annealing import Annealer, propose_neighbors
from mixkern.optimizers.beam import run_beam_search
from mixkern.optimizers.context import FINALIST_COUNT, OptimizationContext
from mixkern.optimizers.continuous import explore_protocols
from mixkern.optimizers.local import LocalMinimizer, ProtocolFamily
from mixkern.optimizers.population import Population
from mixkern.optimizers.rounding import compute_rate_penalty, round_to_actions
from mixkern.support.typing import Array

# The progress at which each stage ends. The narrow beam gives an early result.
NARROW_BEAM_END = 0.005
WIDE_BEAM_END = 0.3
RELAXATION_END = 0.45
ROUNDING_END = 0.48
COARSE_ANNEALING_END = 0.74

POPULATION_SIZE = 16
COARSE_CHAIN_COUNTS = (16, 16, 16, 8, 4, 4)  # in each cycle of heating and cooling
FINAL_CHAIN_COUNTS = (4, 4, 4, 2, 2, 2)
COARSE_TEMPERATURE = 0.15  # relative to the median change to a neighbor; any hotter, and a chain loses its start
FINAL_TEMPERATURE = 0.1
TEMPERATURE_SAMPLE_COUNT = 100
TEMPERATURE_BUDGET_FRACTION = 0.05
MIN_SIGNIFICANT_CHANGE = 1e-5  # in the log objective; smaller ones are rounding
MAX_ROUNDING_COUNT = 1000  # of each continuous optimum
MAX_DITHER = 0.2  # radians of noise added before rounding


def optimize_discrete(context: OptimizationContext) -> None:
    """Gather starts on the coarse grid, anneal ever fewer of them, and finish on a grid that resolves them."""
    narrow_beam = run_beam_search(context, context.coarse, NARROW_BEAM_END)
    _record_actions(context, narrow_beam.protocols[:1])
    population = narrow_beam.merge(run_beam_search(context, context.coarse, WIDE_BEAM_END))
    population = population.select_distinct(POPULATION_SIZE // 2)
    _record_actions(context, population.protocols[:1])
    population = population.merge(_round_continuous_optima(context)).select_distinct(POPULATION_SIZE)

    change_scale = _estimate_change_scale(context, population[:1])
    annealer = Annealer(context, context.coarse)
    temperature = COARSE_TEMPERATURE * change_scale
    population = _run_cycles(context, annealer, population, COARSE_CHAIN_COUNTS, temperature, COARSE_ANNEALING_END)

    fine_values = _record_actions(context, population.protocols)
    if context.select_refinement_evaluator(population.log_objectives, fine_values) is context.fine:
        annealer = Annealer(context, context.fine)
        population = Population(fine_values, population.protocols).select_distinct(POPULATION_SIZE)
    _run_cycles(context, annealer, population, FINAL_CHAIN_COUNTS, FINAL_TEMPERATURE * change_scale, 1.0)


def _run_cycles(
    context: OptimizationContext,
    annealer: Annealer,
    population: Population,
    chain_counts: tuple[int, ...],
    temperature: float,
    end_progress: float,
) -> Population:
    """Anneal the best candidates once for each of `chain_counts`, in equal parts of the budget."""
    cycle_ends = np.linspace(context.progress, end_progress, len(chain_counts) + 1)[1:]
    for chain_count, cycle_end in zip(chain_counts, cycle_ends, strict=True):
        annealed = annealer.anneal(population[:chain_count], temperature, cycle_end)
        population = annealed.merge(population[chain_count:]).select_distinct(POPULATION_SIZE)
        _record_actions(context, population.protocols[:FINALIST_COUNT])
    return population


def _record_actions(context: OptimizationContext, actions: Array) -> Array:
    return context.record_protocols(context.fine.action_set.convert_to_parameters(actions))


def _estimate_change_scale(context: OptimizationContext, candidate: Population) -> float:
    """Return the median change of the log objective from one candidate to its neighbors, but at most 1."""
    sample_count = min(TEMPERATURE_SAMPLE_COUNT, int(TEMPERATURE_BUDGET_FRACTION * context.budget))
    first_changes = context.rng.integers(context.problem.intervals, size=sample_count)
    parents = candidate.protocols.repeat(sample_count, axis=0)
    neighbors = propose_neighbors(context.coarse.action_set, parents, first_changes, context.rng)
    changes = np.abs(context.coarse.evaluate_actions(neighbors) - candidate.log_objectives)
    changes = changes[changes > MIN_SIGNIFICANT_CHANGE]
    return min(1.0, float(np.median(changes))) if len(changes) else 1.0


def _round_continuous_optima(context: OptimizationContext) -> Population:
    """Find continuous optima that the actions can follow, and return the best of many roundings of each."""
    evaluator = context.coarse
    penalty = compute_rate_penalty if evaluator.action_set.is_incremental else None
    minimizer = LocalMinimizer(context, evaluator, ProtocolFamily(), penalty=penalty)
    optima = explore_protocols(minimizer, RELAXATION_END).protocols[: POPULATION_SIZE // 2]

    run_count = context.get_remaining_seconds(ROUNDING_END) / evaluator.run_seconds
    rounding_count = int(np.clip(run_count / len(optima), 1, MAX_ROUNDING_COUNT))
    dithers = np.linspace(0, MAX_DITHER, rounding_count)
    rounded = Population(np.empty(0), np.empty((0, context.problem.intervals), int))
    for optimum in optima:
        noise = np.einsum("r,r...->r...", dithers, context.rng.normal(size=(rounding_count, *optimum.shape)))
        actions = round_to_actions(evaluator.action_set, optimum + noise)
        rounded = rounded.merge(Population(evaluator.evaluate_actions(actions), actions).select_distinct(1))
    return rounded
