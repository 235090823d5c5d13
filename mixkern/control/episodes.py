"""A batch of runs that advance one interval at a time: the core of the environments and the planners."""

import copy
from collections.abc import Callable

import numpy as np

from mixkern.control.actions import build_action_set
from mixkern.control.problem import Problem
from mixkern.solver.resolution import warn_if_truncated
from mixkern.solver.state import SpectralBatch
from mixkern.solver.time_step import IntervalSpec
from mixkern.support.typing import Array

type Integrator = Callable[[SpectralBatch, Array, IntervalSpec, int], Array]


class EpisodeBatch:
    """n synchronized runs of one problem, on its own grid and without accuracy checks.

    The arrays below are replaced at each step and never modified, so callers may keep them.

    Parameters
    ----------
    problem : Problem
        The episodes start from its initial fields.
    fields : ndarray, shape (n, ny, nx), optional
        Other initial fields. All batches of a problem that are given fields are compatible with each other.
    workers : int, default 1
        The number of threads.

    Attributes
    ----------
    states : SpectralBatch
        The current fields.
    interval_index : int
        The number of intervals completed.
    parameters : ndarray, shape (n, *parameter_shape)
        Those of the last interval, for `parameterization`.
    mix_variance, objective, initial_mix_variance, initial_objective : ndarray, shape (n,)
        The current and initial values. A time-averaged objective is the mean so far.
    """

    interval_index: int
    objective: Array
    _instantaneous: Array  # the objective without the time average

    def __init__(self, problem: Problem, fields: Array | None = None, *, workers: int = 1) -> None:
        discretization = problem.discretization
        self.problem = problem
        self.workers = workers
        self._action_set = build_action_set(problem)
        self.parameterization = self._action_set.parameterization
        self.interval = discretization.get_interval_spec(problem.intervals)
        if fields is None:
            states = discretization.initial_states.select(np.arange(problem.member_count))
        else:
            system = problem.solver.system
            functionals = discretization.functionals
            states = SpectralBatch.from_fields(system, fields, functionals, allow_any_field=True, workers=workers)
            warn_if_truncated("initial", states.truncated_fraction)
        self._start_from(states)

    def __len__(self) -> int:
        return len(self.states)

    @property
    def amplitudes(self) -> Array:
        """The amplitudes (n, m) of the last interval."""
        return self.parameterization.compute_amplitudes(self.parameters)

    @property
    def nbytes(self) -> int:
        """The memory that the states take."""
        return self.states.nbytes

    def restart(self, states: SpectralBatch) -> EpisodeBatch:
        """Return new episodes that start from `states`, which they modify, and which must be compatible with these."""
        episodes = copy.copy(self)
        episodes._start_from(states)
        return episodes

    def select_members(self, indices: Array) -> EpisodeBatch:
        """Return a copy that holds the episodes with the given `indices`, which may repeat."""
        episodes = object.__new__(EpisodeBatch)  # copy.copy would double the cost of a planner's step
        vars(episodes).update(vars(self))
        episodes.states = self.states.select(indices, self.workers)
        for name in _MEMBER_ARRAYS:
            setattr(episodes, name, getattr(self, name)[indices])
        return episodes

    def advance(self, parameters: Array, integrate: Integrator = SpectralBatch.advance) -> None:
        """Apply `parameters` (n, k, *parameter_shape) for k intervals.

        `integrate` may replace `SpectralBatch.advance`, to record frames on the way.
        """
        amplitudes = self.parameterization.compute_amplitudes(parameters)
        values = integrate(self.states, amplitudes, self.interval, self.workers)
        objective = self.problem.objective
        instantaneous = objective.compute_instantaneous(values[..., -1])
        completed_count = self.interval_index + parameters.shape[1]
        if objective.time_average:
            trapezoid_sum = instantaneous.sum(axis=1) + (self._instantaneous - instantaneous[:, -1]) / 2
            self.objective = (self.interval_index * self.objective + trapezoid_sum) / completed_count
        else:
            self.objective = instantaneous[:, -1]
        self._instantaneous = instantaneous[:, -1]
        self.mix_variance = values[:, -1, 0]
        self.parameters = parameters[:, -1]
        self.interval_index = completed_count

    def to_fields(self) -> Array:
        """Return the current fields (n, ny, nx)."""
        return self.states.to_fields()

    def is_compatible(self, other: EpisodeBatch) -> bool:
        """Return whether `other` has the same layout of states, and would take the same steps in the same flows."""
        objective, other_objective = self.problem.objective, other.problem.objective
        return (
            self.states.is_compatible(other.states)
            and repr(self.problem) == repr(other.problem)
            and np.array_equal(np.asarray(objective.target), np.asarray(other_objective.target))
        )

    def _start_from(self, states: SpectralBatch) -> None:
        values = states.compute_values()
        self.states = states
        self.interval_index = 0
        self.parameters = self._action_set.build_initial_parameters(len(states))
        self.initial_mix_variance = values[:, 0]
        self.initial_objective = self.problem.objective.compute_instantaneous(values[:, -1])
        self.mix_variance = self.initial_mix_variance
        self.objective = self.initial_objective
        self._instantaneous = self.initial_objective


_MEMBER_ARRAYS = (
    *("parameters", "mix_variance", "objective", "_instantaneous"),
    *("initial_mix_variance", "initial_objective"),
)
