"""The decision process for a batch of episodes. The trainer uses it directly, and the Gymnasium classes wrap it."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixkern.control.actions import build_action_set
from mixkern.control.episodes import EpisodeBatch
from mixkern.control.parameterizations import StirringProtocol
from mixkern.control.problem import Problem
from mixkern.envs.initial_fields import InitialFieldSampler, RandomFields
from mixkern.envs.interface import ObservationKind, StepResult
from mixkern.envs.observations import Observation, ObservationOptions, VectorObservation, build_observation
from mixkern.envs.rewards import RewardLike, build_reward
from mixkern.envs.sensors import SensorsLike, resolve_sensor_positions
from mixkern.envs.symmetry import SymmetryGroup, find_symmetries
from mixkern.solver.observers import create_batch_from_modes
from mixkern.support.parallel import resolve_worker_count
from mixkern.support.typing import Array
from mixkern.support.validation import (
    check_element_count,
    validate_choice,
    validate_instance,
    validate_integer,
    validate_positive_float,
)

type ActionKind = Literal["discrete", "continuous"]

DEFAULT_RADIUS = 12
DEFAULT_SENSOR_HISTORY = 4
MAX_RADIUS = 256
MAX_SENSOR_HISTORY = 1024
_UNIFORM_TOLERANCE = 1e-26  # of Φ, relative to the square of the mean: float64 rounding


@dataclass(frozen=True, eq=False)
class EnvironmentState:
    """The state of an environment, from `get_state`. It is opaque, and can be restored any number of times."""

    episodes: EpisodeBatch
    observation_memory: Array
    allows_any_field: bool  # False if the episodes store only the modes that the problem's own fields excite
    parameter_history: list[Array]  # for each step so far, (count, 1, *parameter_shape)

    def copy(self) -> EnvironmentState:
        """Return a state that shares no mutable data with this one."""
        episodes = self.episodes.select_members(np.arange(len(self.episodes)))
        return EnvironmentState(
            episodes, self.observation_memory.copy(), self.allows_any_field, [*self.parameter_history]
        )


class _Template(NamedTuple):
    """Episodes at their start, and the observation for all episodes that are compatible with them."""

    episodes: EpisodeBatch
    observation: Observation


class BatchedMixingEnvironment:
    """The `BatchedEnvironment` of a mixing problem. `MixingEnv` documents the parameters.

    The episodes are synchronized: they all terminate after ``problem.intervals`` steps.
    """

    max_batch_size = None

    def __init__(
        self,
        *,
        problem: Problem | None = None,
        peclet: float | None = None,
        observation: ObservationKind = "fields",
        radius: float = DEFAULT_RADIUS,
        sensors: SensorsLike | None = None,
        sensor_history: int = DEFAULT_SENSOR_HISTORY,
        sensor_noise: float = 0.0,
        actions: ActionKind = "discrete",
        reward: RewardLike = None,
        thresholds: tuple[float, float] | None = None,
        initial: InitialFieldSampler | None = None,
        workers: int = 1,
    ) -> None:
        if problem is None:
            problem = Problem(peclet=math.inf if peclet is None else peclet, dtype="float32")
        elif peclet is not None:
            problem = validate_instance("problem", problem, Problem).replace(peclet=peclet)
        self.problem = validate_instance("problem", problem, Problem)
        if initial is not None and not callable(initial):
            raise TypeError(
                f"initial must be a function that draws a field from a generator, got {type(initial).__name__}; "
                "pass a fixed field to Problem, or to reset as options={'initial': field}"
            )
        self._sample_initial_field = initial
        self._workers = resolve_worker_count(workers)
        is_continuous = validate_choice("actions", actions, ("discrete", "continuous")) == "continuous"
        self.action_set = build_action_set(problem, continuous=is_continuous)
        self._rewards = {  # by `allows_any_field`, as the templates are
            is_other: build_reward(reward, thresholds, problem, has_other_initial=is_other)
            for is_other in (False, True)
        }
        self._observation_options = _validate_observation_options(
            problem, observation, radius, sensors, sensor_history, sensor_noise
        )
        self._templates: dict[bool, _Template] = {}
        self._state: EnvironmentState | None = None

        template = self._get_template(allows_any_field=initial is not None)
        if initial is None:
            self._rewards[False].check_initial_objective(template.episodes.initial_objective)
        self.observation_spec = template.observation.spec

    def __getstate__(self) -> dict[str, Any]:
        """Omit the templates, whose tables depend on the processor."""
        return vars(self) | {"_templates": {}}

    @property
    def action_count(self) -> int:
        """The number of discrete actions, or 0 if the actions are continuous."""
        return self.action_set.action_count

    @property
    def max_step_count(self) -> int:
        """The length of every episode."""
        return self.problem.intervals

    @property
    def current_episodes(self) -> EpisodeBatch:
        """The running episodes."""
        return self._get_running_state().episodes

    @property
    def is_terminated(self) -> bool:
        """Whether the episodes have reached the horizon."""
        return self.current_episodes.interval_index == self.problem.intervals

    @functools.cached_property
    def symmetries(self) -> SymmetryGroup:
        """The symmetries of the decision process, for a spectral or sensor observation."""
        observation = self._get_template(allows_any_field=self._sample_initial_field is not None).observation
        if not isinstance(observation, VectorObservation):
            raise ValueError(f"symmetries need observation='spectral' or 'sensors', got {observation.spec.kind!r}")
        return find_symmetries(self.problem, observation)

    def reset(self, generators: Sequence[np.random.Generator]) -> Array:
        """Start one episode for each generator, and return the observations."""
        sampler = self._sample_initial_field
        if sampler is None:
            episodes = self._get_template(allows_any_field=False).episodes
            members = np.array([generator.integers(len(episodes)) for generator in generators])
            return self._start(episodes.select_members(members), generators, allows_any_field=False)
        if isinstance(sampler, RandomFields) and sampler.grid == self.problem.grid:
            episodes = self._get_template(allows_any_field=True).episodes
            states = create_batch_from_modes(episodes.states, *sampler.sample_modes(generators))
            return self._start(episodes.restart(states), generators, allows_any_field=True)
        check_element_count("the initial fields", len(generators) * self.problem.grid.size)
        return self.reset_to_fields([sampler(generator) for generator in generators], generators, "initial(rng)")

    def reset_to_members(self, members: Array | None = None, rng: np.random.Generator | None = None) -> Array:
        """Start episodes from some members of the problem's ensemble, or from all. `rng` draws any sensor noise."""
        episodes = self._get_template(allows_any_field=False).episodes
        episodes = episodes.select_members(np.arange(len(episodes)) if members is None else members)
        generators = [rng or np.random.default_rng(0)] * len(episodes)
        return self._start(episodes, generators, allows_any_field=False)

    def reset_to_fields(self, fields: Any, generators: Sequence[np.random.Generator], name: str = "initial") -> Array:
        """Start episodes from `fields` (count, ny, nx), called `name` in errors. `generators` draw any sensor noise."""
        fields = self.problem.solver.validate_initial(fields, name)
        if fields.shape[:-2] != (len(generators),):
            raise ValueError(f"{name} must give one field (ny, nx) for each episode, got the shape {fields.shape[1:]}")
        episodes = EpisodeBatch(self.problem, fields, workers=self._workers)
        is_uniform = episodes.initial_mix_variance <= _UNIFORM_TOLERANCE * fields[:, 0, 0] ** 2
        if is_uniform.any() and not self.problem.discretization.is_forced:
            raise ValueError(f"{name} has zero variance on the retained modes, in episode {is_uniform.argmax()}")
        return self._start(episodes, generators, allows_any_field=True)

    def step(self, actions: ArrayLike) -> StepResult:
        """Apply one action to each episode."""
        state = self._get_running_state()
        episodes = state.episodes
        remaining_step_count = self.problem.intervals - episodes.interval_index
        if remaining_step_count == 0:
            raise ValueError("step() was called after the end of the episode; call reset() first")
        count = len(episodes)
        actions = self.action_set.validate_actions(actions, count)
        parameters = self.action_set.apply_actions(episodes.parameters, actions)[:, None]
        observation = self._get_template(allows_any_field=state.allows_any_field).observation
        observations = np.empty((count, *self.observation_spec.shape), np.float32)
        objective_before = episodes.objective
        if observation.frame_sampler is None:
            episodes.advance(parameters)
        else:
            episodes.advance(parameters, integrate=functools.partial(observation.frame_sampler.advance, observations))
        state.parameter_history.append(parameters)
        observation.write_observations(episodes, state.observation_memory, observations)
        reward = self._rewards[state.allows_any_field]
        rewards = reward.compute_rewards(episodes.initial_objective, objective_before, episodes.objective)
        terminated = np.ones(count, bool) if remaining_step_count == 1 else np.zeros(count, bool)
        return StepResult(observations, rewards, terminated, np.zeros(count, bool))

    def get_protocol(self, member: int | None = None) -> StirringProtocol:
        """Return the protocol that one episode has run so far, or by default those of all, on a leading axis."""
        parameters = np.concat(self._get_running_state().parameter_history, axis=1)
        return self.action_set.parameterization.build_protocol(parameters if member is None else parameters[member])

    def get_state(self) -> EnvironmentState:
        """Return a copy of the present state."""
        return self._get_running_state().copy()

    def set_state(self, state: EnvironmentState, count: int) -> None:
        """Restore a copy of `state`, which must hold `count` episodes that this environment could have run."""
        if not isinstance(state, EnvironmentState):
            raise ValueError(f"state must come from get_state(), got {state!r:.60}")
        if len(state.episodes) != count:
            raise ValueError(f"state must hold {count} episodes, got {len(state.episodes)}")
        template = self._get_template(allows_any_field=state.allows_any_field)
        memory_shape = template.observation.allocate_memory([]).shape[1:]
        if not state.episodes.is_compatible(template.episodes) or state.observation_memory.shape[1:] != memory_shape:
            raise ValueError("state must come from get_state() of an environment with the same problem and sensors")
        self._state = state.copy()

    def _get_running_state(self) -> EnvironmentState:
        if self._state is None:
            raise ValueError("no episode is running; call reset() first")
        return self._state

    def _get_template(self, *, allows_any_field: bool) -> _Template:
        if allows_any_field not in self._templates:
            initial = self.problem.initial
            fields = initial.reshape(-1, *initial.shape[-2:])[:1] if allows_any_field else None
            episodes = EpisodeBatch(self.problem, fields, workers=self._workers)
            observation = build_observation(episodes, self._observation_options)
            self._templates[allows_any_field] = _Template(episodes, observation)
        return self._templates[allows_any_field]

    def _start(
        self, episodes: EpisodeBatch, generators: Sequence[np.random.Generator], *, allows_any_field: bool
    ) -> Array:
        self._rewards[allows_any_field].check_initial_objective(episodes.initial_objective)
        observation = self._get_template(allows_any_field=allows_any_field).observation
        memory = observation.allocate_memory(generators)
        observations = np.empty((len(episodes), *self.observation_spec.shape), np.float32)
        if observation.frame_sampler is not None:
            observation.frame_sampler.sample(observations, episodes.states, self._workers)
        observation.write_observations(episodes, memory, observations)
        self._state = EnvironmentState(episodes, memory, allows_any_field, [])
        return observations


def _validate_observation_options(
    problem: Problem, kind: ObservationKind, radius: float, sensors: SensorsLike | None, history: int, noise: float
) -> ObservationOptions:
    validate_choice("observation", kind, ("fields", "spectral", "sensors"))
    if not 1 <= validate_positive_float("radius", radius) <= MAX_RADIUS:
        raise ValueError(f"radius must be from 1 to {MAX_RADIUS}, got {radius}")
    history = validate_integer("sensor_history", history, 1, MAX_SENSOR_HISTORY)
    noise = validate_positive_float("sensor_noise", noise, allow_zero=True)
    if kind == "sensors":
        return ObservationOptions(kind, radius, resolve_sensor_positions(sensors, problem.grid), history, noise)
    if sensors is not None or noise:
        raise ValueError(f"sensors and sensor_noise need observation='sensors', got observation={kind!r}")
    return ObservationOptions(kind, radius, np.empty((0, 2)), history, noise)
