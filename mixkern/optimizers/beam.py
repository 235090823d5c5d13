"""Beam search over action sequences."""

import numpy as np

from mixkern.optimizers.context import OptimizationContext
from mixkern.optimizers.evaluator import MAX_BATCH_BYTES, ObjectiveEvaluator
from mixkern.optimizers.population import Population

SYMMETRY_TOLERANCE = 5e-7  # in the log objective: mirror images of a prefix differ only by float32 rounding
MAX_RESULT_COUNT = 1000


def run_beam_search(context: OptimizationContext, evaluator: ObjectiveEvaluator, end_progress: float) -> Population:
    """Extend the best prefixes by every action, one interval at a time, and return whole action sequences.

    The beam is as wide as the memory and the budget up to `end_progress` allow.
    """
    action_set = evaluator.action_set
    action_count = action_set.action_count
    episodes = evaluator.initial_episodes
    child_count = min(
        context.get_remaining_seconds(end_progress) / evaluator.run_seconds, MAX_BATCH_BYTES / episodes.nbytes
    )
    width = max(1, int(child_count / action_count))

    parameters = action_set.build_initial_parameters(1)
    survivors = np.zeros(1, int)
    survivor_history = []
    for _ in range(evaluator.problem.intervals):
        parents = survivors.repeat(action_count)
        parameters = action_set.apply_actions(parameters[parents], np.tile(np.arange(action_count), len(survivors)))
        episodes = evaluator.advance_candidates(episodes, parents, parameters[:, None])
        scores = evaluator.score_candidates(episodes)
        order = np.argsort(scores)
        survivors = order[np.diff(scores[order], prepend=-np.inf) > SYMMETRY_TOLERANCE][:width]
        survivor_history.append(survivors)
        context.report_progress()

    # Child i of a generation is action i % action_count after survivor i // action_count of the previous one.
    ranks = np.arange(min(len(survivors), MAX_RESULT_COUNT))
    actions = np.empty((len(ranks), len(survivor_history)), int)
    for interval_index in reversed(range(len(survivor_history))):
        ranks, actions[:, interval_index] = np.divmod(survivor_history[interval_index][ranks], action_count)
    return Population(scores[survivors[:MAX_RESULT_COUNT]], actions)
