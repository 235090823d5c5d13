"""Simulated annealing over action sequences, with all Markov chains advancing together.

A sweep visits the segments of the horizon in order. At each, every chain proposes neighbors whose first change lies
in that segment. They all continue from the chains' states at its start, so one batched call evaluates them, and no
unchanged prefix is run again.
"""

import itertools

import numpy as np

from mixkern.control.actions import ACTION_DIRECTIONS, ActionSet
from mixkern.control.episodes import EpisodeBatch
from mixkern.optimizers.context import OptimizationContext
from mixkern.optimizers.evaluator import ObjectiveEvaluator
from mixkern.optimizers.population import Population
from mixkern.support.typing import Array

SEGMENT_COUNT = 12
COOLING_FACTOR = 0.25  # the final temperature of a call, relative to the initial one
BATCH_SECONDS = 0.05  # the cost of the proposals of one step, by the cost model
PROPOSAL_COUNT_RANGE = (96, 1024)  # in one step, over all chains
PROPOSAL_SECONDS = 2e-6  # counted for every proposal, so that a call ends even when all neighbors are cached
MAX_CACHE_SIZE = 200_000

SUBINTERVAL_PROBABILITY = 0.6  # of a proposal that changes the flow of a subinterval
SINGLE_ACTION_PROBABILITY = 0.1  # of one that changes a single action; the rest move an action
MEAN_SUBINTERVAL_LENGTH = 3.5
MEAN_MOVE_DISTANCE = 10.5


def propose_neighbors(action_set: ActionSet, actions: Array, first_changes: Array, rng: np.random.Generator) -> Array:
    """Return a neighbor of each row of `actions` (count, intervals), unchanged before its index in `first_changes`.

    A row whose proposal is not a sequence of valid actions is returned as it is.
    """
    count, interval_count = actions.shape
    indices = np.arange(interval_count)
    starts = first_changes[:, None]
    move_kinds = rng.random((count, 1))
    is_subinterval = move_kinds < SUBINTERVAL_PROBABILITY
    is_moved = move_kinds >= SUBINTERVAL_PROBABILITY + SINGLE_ACTION_PROBABILITY
    signs = rng.choice([-1, 1], (count, 1))
    stops = starts + np.where(is_subinterval, rng.geometric(1 / MEAN_SUBINTERVAL_LENGTH, (count, 1)), 1)

    if action_set.is_incremental:
        # Undoing the increment at the end of a subinterval leaves the later angles unchanged.
        increments = ACTION_DIRECTIONS[actions] + signs * (indices == starts)
        increments -= signs * (is_subinterval & (indices == stops))
        is_valid = np.abs(increments).max(axis=1, keepdims=True) <= 1
        changed = np.where(is_valid, increments % len(ACTION_DIRECTIONS), actions)
    else:
        is_inside = (starts <= indices) & (indices < stops)
        changed = np.where(is_inside, rng.integers(action_set.action_count, size=(count, 1)), actions)

    # Moving an action from one end of a window to the other rotates the window.
    lengths = np.minimum(1 + rng.geometric(1 / MEAN_MOVE_DISTANCE, (count, 1)), interval_count - starts)
    offsets = indices - starts
    sources = np.where((offsets >= 0) & (offsets < lengths), starts + (offsets + signs) % lengths, indices)
    return np.where(is_moved, np.take_along_axis(actions, sources, axis=1), changed)


class Annealer:
    """Anneals action sequences on the grid of `evaluator`, with a cache of their log objectives."""

    def __init__(self, context: OptimizationContext, evaluator: ObjectiveEvaluator) -> None:
        self._context = context
        self._evaluator = evaluator
        self._cache: dict[bytes, float] = {}
        self._proposal_count = int(np.clip(BATCH_SECONDS / evaluator.run_seconds, *PROPOSAL_COUNT_RANGE))
        interval_count = evaluator.problem.intervals
        boundaries = np.linspace(0, interval_count, min(SEGMENT_COUNT, interval_count) + 1).astype(int)
        self._segments = list(itertools.starmap(range, itertools.pairwise(boundaries.tolist())))

    def anneal(self, starts: Population, initial_temperature: float, end_progress: float) -> Population:
        """Run a chain from each of `starts` up to `end_progress`, and return the best sequence of each.

        The temperature is in units of the log objective, and falls geometrically by `COOLING_FACTOR`.
        """
        context = self._context
        chain_indices = np.arange(len(starts))
        current = starts[chain_indices]
        best = starts[chain_indices]
        total_seconds = context.get_remaining_seconds(end_progress)
        for segment in itertools.cycle(self._segments):
            remaining_seconds = context.get_remaining_seconds(end_progress)
            if remaining_seconds == 0:
                break
            if segment.start == 0:
                checkpoints = self._evaluator.initial_episodes.select_members(
                    np.tile(np.arange(context.problem.member_count), len(starts))
                )
            temperature = initial_temperature * COOLING_FACTOR ** (1 - remaining_seconds / total_seconds)
            proposal_count = min(self._proposal_count, int(remaining_seconds / self._evaluator.run_seconds))
            current = self._step(current, checkpoints, segment, temperature, max(1, proposal_count // len(starts)))
            is_improved = current.log_objectives < best.log_objectives
            best.log_objectives[is_improved] = current.log_objectives[is_improved]
            best.protocols[is_improved] = current.protocols[is_improved]
            parameters = self._evaluator.action_set.convert_to_parameters(current.protocols)
            checkpoints = self._evaluator.advance_candidates(checkpoints, chain_indices, parameters[:, segment])
            context.report_progress()
        return best

    def _step(
        self, current: Population, checkpoints: EpisodeBatch, segment: range, temperature: float, neighbor_count: int
    ) -> Population:
        """Return each chain's next sequence: its current one or a neighbor, drawn with Boltzmann weights."""
        rng = self._context.rng
        chain_indices = np.arange(len(current)).repeat(neighbor_count)
        parents = current.protocols[chain_indices]
        first_changes = rng.integers(segment.start, segment.stop, len(parents))
        neighbors = propose_neighbors(self._evaluator.action_set, parents, first_changes, rng)
        self._context.record_cost(len(neighbors) * PROPOSAL_SECONDS)

        is_changed = (neighbors != parents).any(axis=1)
        values = np.full(len(neighbors), np.inf)
        values[is_changed] = self._evaluate(
            neighbors[is_changed], checkpoints, chain_indices[is_changed], segment.start
        )

        candidates = current.merge(Population(values, neighbors))
        choices = np.column_stack(
            [np.arange(len(current)), len(current) + np.arange(len(neighbors)).reshape(len(current), -1)]
        )
        # Gumbel-max trick: the argmin of the perturbed values follows the Boltzmann distribution.
        perturbed = candidates.log_objectives[choices] - temperature * rng.gumbel(size=choices.shape)
        return candidates[choices[np.arange(len(current)), perturbed.argmin(axis=1)]]

    def _evaluate(self, actions: Array, checkpoints: EpisodeBatch, chain_indices: Array, start: int) -> Array:
        """Return the log objectives of `actions`, running each uncached sequence once from interval `start`."""
        if len(self._cache) > MAX_CACHE_SIZE:
            self._cache.clear()
        compact = actions.astype(np.min_scalar_type(self._evaluator.action_set.action_count))
        keys = compact.view(f"V{compact.shape[1] * compact.itemsize}").ravel().tolist()
        uncached = {key: row for row, key in enumerate(keys) if key not in self._cache}
        rows = np.fromiter(uncached.values(), int)
        parameters = self._evaluator.action_set.convert_to_parameters(actions[rows])[:, start:]
        values = self._evaluator.evaluate_continuations(checkpoints, chain_indices[rows], parameters)
        self._cache.update(zip(uncached, values.tolist(), strict=True))
        return np.array([self._cache[key] for key in keys])
