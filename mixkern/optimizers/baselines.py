"""Simple protocols that an optimizer or an agent has to beat."""

import itertools
from collections.abc import Callable

import numpy as np

from mixkern.control.actions import ANGLE_INCREMENT
from mixkern.optimizers.context import MIN_BATCH_SIZE, OptimizationContext
from mixkern.optimizers.local import LocalMinimizer, SteadyFamily
from mixkern.optimizers.sampling import ProtocolSampler
from mixkern.support.typing import Array

SCAN_LEVEL_COUNT = 3
SCAN_REFINEMENT_POINTS = 11  # between the two neighbors of the best point of the previous level
STEADY_ANGLE_COUNT = 32
ROTATION_RATE_COUNT = 161
STEADY_ITERATIONS = 15  # gradients for each random start
RANDOM_BATCH_SIZE = 64
MAX_GREEDY_SEQUENCE_COUNT = 20_000  # compared at each interval


def optimize_steady(context: OptimizationContext) -> None:
    """Find the best steady flow: by a scan of the angle for two basis flows, and otherwise from random starts."""
    interval_count = context.problem.intervals
    if not context.problem.parameterization.parameter_shape:
        angles = np.linspace(0, 2 * np.pi, STEADY_ANGLE_COUNT, endpoint=False)
        _scan_family(context, lambda angles: np.outer(angles, np.ones(interval_count)), angles)
        return
    sampler = ProtocolSampler(context.problem, context.rng)
    family = SteadyFamily(interval_count)
    directions = np.array([sampler.sample_first_interval() for _ in range(MIN_BATCH_SIZE)])
    starts = family.to_parameters(directions)
    context.record_protocols(starts)
    minima = LocalMinimizer(context, context.coarse, family).minimize(starts, STEADY_ITERATIONS)
    context.record_protocols(minima.protocols)


def optimize_constant_rate(context: OptimizationContext) -> None:
    """Find the best θ = ω t, held at its midpoint value in each interval, with increments of up to ±π/4."""
    if context.problem.parameterization.parameter_shape:
        raise ValueError(
            f"method='constant-rate' needs the angle θ between 2 basis flows, but flow has {len(context.problem.flow)}"
        )
    midpoints = np.arange(context.problem.intervals) + 0.5
    increments = np.linspace(-ANGLE_INCREMENT, ANGLE_INCREMENT, ROTATION_RATE_COUNT)
    _scan_family(context, lambda increments: np.outer(increments, midpoints), increments)


def optimize_random(context: OptimizationContext, samples: int = 200) -> None:
    """Try `samples` sequences of actions, each drawn with equal probability."""
    action_set = context.fine.action_set
    for start in range(0, samples, RANDOM_BATCH_SIZE):
        shape = (min(RANDOM_BATCH_SIZE, samples - start), context.problem.intervals)
        actions = context.rng.integers(action_set.action_count, size=shape)
        context.record_protocols(action_set.convert_to_parameters(actions))


def optimize_greedy(context: OptimizationContext, lookahead: int = 1) -> None:
    """In each interval, take the first action of the sequence of `lookahead` actions with the lowest objective."""
    evaluator = context.fine
    action_set = evaluator.action_set
    interval_count = context.problem.intervals
    sequence_count = action_set.action_count ** min(lookahead, interval_count)
    if sequence_count > MAX_GREEDY_SEQUENCE_COUNT:
        raise ValueError(
            f"lookahead={lookahead} with {action_set.action_count} actions gives {sequence_count} sequences for each "
            f"interval, over the limit of {MAX_GREEDY_SEQUENCE_COUNT}; reduce lookahead, or use method='search'"
        )
    episodes = evaluator.initial_episodes
    protocol = []
    for interval_index in range(interval_count):
        depth = min(lookahead, interval_count - interval_index)
        sequences = np.array(list(itertools.product(range(action_set.action_count), repeat=depth)))
        indices = np.zeros(len(sequences), int)
        steps = list(itertools.accumulate(sequences.T, action_set.apply_actions, initial=episodes.parameters[indices]))
        plans = np.stack(steps[1:], axis=1)
        best_plan = plans[evaluator.evaluate_continuations(episodes, indices, plans).argmin()]
        episodes = evaluator.advance_candidates(episodes, indices[:1], best_plan[None, :1])
        protocol.append(best_plan[0])
    context.record_protocols(np.array([protocol]))


def _scan_family(context: OptimizationContext, build_protocols: Callable[[Array], Array], points: Array) -> None:
    """Evaluate a one-parameter family at equally spaced `points`, and then ever closer around the best one."""
    for _ in range(SCAN_LEVEL_COUNT):
        best_point = points[context.record_protocols(build_protocols(points)).argmin()]
        points = best_point + (points[1] - points[0]) * np.linspace(-1, 1, SCAN_REFINEMENT_POINTS)
