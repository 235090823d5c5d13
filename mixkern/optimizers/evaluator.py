"""The objective of a batch of protocols on one grid."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mixkern.control.actions import build_action_set
from mixkern.control.episodes import EpisodeBatch
from mixkern.control.objectives import OBJECTIVE_FLOOR
from mixkern.control.problem import Problem
from mixkern.support.typing import Array

GRADIENT_COST_IN_RUNS = 4
RUN_OVERHEAD_SECONDS = 20e-6  # for one member of a large batch, outside its time steps
MAX_BATCH_BYTES = 250e6  # of the fields or spectral states that are held at a time


class ObjectiveEvaluator:
    """The logarithm of a problem's objective, on its grid as it stands. An ensemble is reduced to one value.

    Every method takes a batch of protocols, and reports its cost to `record_cost`, in seconds by the cost model.
    """

    def __init__(self, problem: Problem, workers: int, record_cost: Callable[[float], None]) -> None:
        self.problem = problem
        self.workers = workers
        self.action_set = build_action_set(problem)
        self.run_seconds = problem.estimate_run_seconds() + problem.member_count * RUN_OVERHEAD_SECONDS
        self.gradient_seconds = GRADIENT_COST_IN_RUNS * self.run_seconds
        self._record_cost = record_cost

    def truncate(self, interval_count: int) -> ObjectiveEvaluator:
        """Return the evaluator of the first `interval_count` intervals."""
        if interval_count == self.problem.intervals:
            return self
        horizon = self.problem.horizon * interval_count / self.problem.intervals
        problem = self.problem.replace(horizon=horizon, intervals=interval_count)
        return ObjectiveEvaluator(problem, self.workers, self._record_cost)

    def evaluate_protocols(self, parameters: Array) -> Array:
        """Return the log objectives (count,) of `parameters` (count, intervals, ...)."""
        field_bytes = self.problem.member_count * self.problem.grid.size * self.problem.dtype.itemsize
        objectives = []
        for batch in _split_batch(len(parameters), field_bytes):
            protocols = self.problem.parameterization.build_protocol(parameters[batch])
            objectives.append(self.problem.simulate(protocols, workers=self.workers).objective[..., -1])
        self._record_cost(len(parameters) * self.run_seconds)
        return np.log(self._reduce_ensemble(np.concat(objectives)))

    def compute_gradients(self, parameters: Array) -> tuple[Array, Array]:
        """Return the log objectives (count,) of `parameters`, and their gradients, in the shape of `parameters`."""
        member_objectives, member_gradients = self.problem.compute_gradient(parameters, workers=self.workers)
        self._record_cost(len(parameters) * self.gradient_seconds)
        objectives = self._reduce_ensemble(member_objectives)
        member_gradients = member_gradients.reshape(len(parameters), self.problem.member_count, -1)
        gradients = np.einsum("e,cep->cp", self.problem.ensemble_weights, member_gradients) / objectives[:, None]
        return np.log(objectives), gradients.reshape(parameters.shape)

    # Planners run protocols in parts. In their `EpisodeBatch`, each candidate's ensemble fills consecutive members.

    @cached_property
    def initial_episodes(self) -> EpisodeBatch:
        """One candidate at t = 0."""
        return EpisodeBatch(self.problem, workers=self.workers)

    def advance_candidates(self, episodes: EpisodeBatch, indices: Array, parameters: Array) -> EpisodeBatch:
        """Return copies of the candidates `indices`, advanced through `parameters` (len(indices), k, ...)."""
        member_count = self.problem.member_count
        advanced = episodes.select_members((indices[:, None] * member_count + np.arange(member_count)).ravel())
        advanced.advance(parameters.repeat(member_count, axis=0))
        self._record_cost(len(indices) * self.run_seconds * parameters.shape[1] / self.problem.intervals)
        return advanced

    def score_candidates(self, episodes: EpisodeBatch) -> Array:
        """Return the log objective of each candidate at the current time."""
        return np.log(self._reduce_ensemble(episodes.objective))

    def evaluate_continuations(self, episodes: EpisodeBatch, indices: Array, parameters: Array) -> Array:
        """Return the log objectives after `advance_candidates`, in bounded memory."""
        scores = np.empty(len(indices))
        for batch in _split_batch(len(indices), self.initial_episodes.nbytes):
            scores[batch] = self.score_candidates(self.advance_candidates(episodes, indices[batch], parameters[batch]))
        return scores

    def evaluate_actions(self, actions: Array) -> Array:
        """Return the log objectives of the action sequences `actions` (count, intervals)."""
        parameters = self.action_set.convert_to_parameters(actions)
        return self.evaluate_continuations(self.initial_episodes, np.zeros(len(actions), int), parameters)

    def _reduce_ensemble(self, objectives: Array) -> Array:
        member_objectives = objectives.reshape(-1, self.problem.member_count)
        return np.maximum(np.einsum("ce,e->c", member_objectives, self.problem.ensemble_weights), OBJECTIVE_FLOOR)


def _split_batch(count: int, item_bytes: int) -> list[slice]:
    size = max(1, int(MAX_BATCH_BYTES / item_bytes))
    return [slice(start, start + size) for start in range(0, count, size)]
