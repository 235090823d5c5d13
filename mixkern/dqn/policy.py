"""A policy with fixed weights: `Policy` acts on batches, and `Mixer` is the trained result that users hold."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixkern.control.parameterizations import StirringProtocol
from mixkern.control.problem import Problem
from mixkern.control.search_grids import select_search_problem
from mixkern.control.simulation import SimulationResult
from mixkern.dqn.architecture import Weights
from mixkern.dqn.encoding import (
    ACTION_RANGE,
    OBSERVATION_SHAPE,
    Encoding,
    EncodingState,
    create_encoding,
    select_encoding_state,
)
from mixkern.dqn.episodes import run_episodes
from mixkern.dqn.settings import TrainingSettings
from mixkern.envs.core import BatchedMixingEnvironment
from mixkern.envs.interface import BatchedEnvironment, ObservationSpec
from mixkern.envs.symmetry import SymmetryGroup
from mixkern.support.pickling import PickledByFields
from mixkern.support.typing import Array
from mixkern.support.validation import validate_instance, validate_real_array
from mixkern.support.warnings import suppress_accuracy_warnings
lazy from mixkern.dqn.network import QNetwork, limit_torch_threads


@dataclass(frozen=True, eq=False)
class Policy:
    """A Q-network with its encoding. With `symmetries`, the network sees one canonical image of each observation."""

    network: QNetwork
    encoding: Encoding
    symmetries: SymmetryGroup | None

    def encode_observations(self, observations: Array) -> tuple[Array, Array | None]:
        """Return the records, and the `action_maps` that `map_actions` needs for them."""
        if self.symmetries is None:
            return self.encoding.encode(observations), None
        canonical_observations, action_maps = self.symmetries.canonicalize(observations)
        return self.encoding.encode(canonical_observations), action_maps

    def select_greedy_actions(self, observations: Array) -> Array:
        """Return the environment's action of largest Q for each observation."""
        records, action_maps = self.encode_observations(observations)
        return map_actions(self.network.compute_q_values(records).argmax(axis=1), action_maps)

    def run_greedy_episodes(self, environment: BatchedEnvironment, observations: Array) -> Array:
        """Run the episodes that `environment` has just started, and return the sum of rewards of each."""
        with limit_torch_threads():
            return run_episodes(environment, observations, self.select_greedy_actions).rewards.sum(axis=1)


def map_actions(actions: Array, action_maps: Array | None) -> Array:
    """Convert the network's actions, which refer to the canonical observations, to the environment's."""
    return actions if action_maps is None else action_maps[np.arange(len(actions)), actions]


def get_observation_options(settings: TrainingSettings) -> dict[str, Any]:
    """Return the keywords of ``Mixing-v0`` that give the observation of these settings."""
    if settings.observation == "sensors":
        return {"observation": "sensors", "sensors": settings.sensors, "sensor_history": settings.sensor_history}
    return {"observation": settings.observation, "radius": settings.radius}


def select_observed_problem(problem: Problem, settings: TrainingSettings) -> Problem:
    """Return the float32 problem that a policy with these settings observes, in training and in rollouts."""
    if settings.search_grid:
        return select_search_problem(problem)
    with suppress_accuracy_warnings():
        return problem.replace(grid=problem.grid, dtype="float32")


def has_fixed_initial_field(problem: Problem | None, settings: TrainingSettings) -> bool:
    """Return whether all episodes of a run start from one field."""
    return problem is not None and not problem.is_ensemble and settings.field_radius is None


@dataclass(frozen=True, eq=False, repr=False)
class Mixer(PickledByFields):
    """The greedy policy of a trained Q-network, as returned by `train` and `load_mixer`.

    Attributes
    ----------
    problem : Problem or None
        The problem that it was trained on; None for a Gymnasium environment.
    settings : TrainingSettings
        The settings of its training run.
    weights : dict of ndarray
        ``"0.weight"``, ``"0.bias"``, ``"1.weight"``, … in the order of the layers.
    encoding_state : dict of ndarray
        Constants of the conversion from observations to the network's input.
    history : structured ndarray, shape (episodes,)
        For each training episode: ``epsilon``, ``episode_return`` and ``episode_length``; for a `Problem` also the
        final ``mix_variance`` and ``objective`` on the training grid, and the ``actions``. The first episode of each
        iteration holds its ``score``, ``loss`` and ``q_value``, as in `TrainingMetrics`. Other entries are NaN.
    device : str
        The torch device on which it acts.
    """

    problem: Problem | None
    settings: TrainingSettings
    weights: Weights
    encoding_state: EncodingState
    history: Array
    device: str = "cpu"

    @classmethod
    def from_state_dict(
        cls, problem: Problem | None, settings: TrainingSettings, state: dict[str, Array], history: Array
    ) -> Mixer:
        """Rebuild a mixer from a result of `state_dict`."""
        encoding_state = select_encoding_state(state)
        weights = {key: array for key, array in state.items() if key not in encoding_state}
        return cls(problem, settings, weights, encoding_state, history)

    def state_dict(self) -> dict[str, Array]:
        """Return the weights and the encoding state, under their keys in a weights file."""
        return self.weights | self.encoding_state

    @property
    def env_options(self) -> dict[str, Any]:
        """The keywords that make ``Mixing-v0`` give this mixer's observations. Empty if `problem` is None."""
        return {} if self.problem is None else get_observation_options(self.settings)

    @property
    def has_fixed_initial_field(self) -> bool:
        """Whether it was trained on one initial field, so that its score is the final objective and not a ratio."""
        return has_fixed_initial_field(self.problem, self.settings)

    def act(self, observation: ArrayLike) -> Any:
        """Return the greedy action.

        Parameters
        ----------
        observation : array_like, shape (batch axes..., observation axes...)
            One observation or a batch, from the environment that the mixer was trained on, or from ``Mixing-v0`` made
            with `env_options`. A spectral observation may have a larger radius than the mixer's.

        Returns
        -------
        int, or ndarray of int with the batch's shape

        Raises
        ------
        ValueError
            If `observation` has another shape, or is not finite.
        """
        observations = validate_real_array("observation", observation).astype(np.float32)
        spec = self._observation_spec
        if spec.kind == "spectral" and observations.ndim in {1, 2}:
            observations = observations[..., : spec.shape[0]]
        batch_shape = observations.shape[: max(0, observations.ndim - len(spec.shape))]
        if observations.shape != batch_shape + spec.shape:
            hint = "" if self.problem is None else f"; make the environment with {self.env_options}"
            raise ValueError(f"observation must have the shape {spec.shape}, got {np.shape(observation)}{hint}")
        with limit_torch_threads():
            action_indices = self._policy.select_greedy_actions(observations.reshape(-1, *spec.shape))
        actions = self._action_range.start + action_indices
        return actions.reshape(batch_shape) if batch_shape else actions.item()

    def rollout(self, problem: Problem | None = None, *, workers: int = 1) -> SimulationResult:
        """Simulate a problem under the mixer's control.

        Parameters
        ----------
        problem : Problem, optional
            The default is the mixer's own. Each member of an ensemble gets its own protocol.
        workers : int, default 1
            Number of threads over the ensemble. It does not affect the result.

        Returns
        -------
        SimulationResult
            The protocol of `compute_protocol`, simulated in the problem's precision.

        Raises
        ------
        ValueError
            If `problem` has another number of basis flows, or the mixer was trained on a Gymnasium environment.
        """
        problem = self._resolve_problem(problem)
        return problem.simulate_per_member(self.compute_protocol(problem, workers=workers), workers=workers)

    def compute_protocol(self, problem: Problem | None = None, *, workers: int = 1) -> StirringProtocol:
        """Return the protocol that the mixer selects, with a leading axis for an ensemble.

        The mixer observes a float32 simulation without sensor noise, on the grid that training uses. The parameters
        and errors are those of `rollout`.
        """
        problem = self._resolve_problem(problem)
        environment = self._create_environment(select_observed_problem(problem, self.settings), workers)
        self.check_compatibility(environment)
        return compute_greedy_protocol(self._policy, environment)

    def check_compatibility(self, environment: BatchedEnvironment) -> None:
        """Raise `ValueError` unless `environment` has this mixer's observation shape and number of actions."""
        provided = (environment.observation_spec.shape, environment.action_count)
        expected = (self._observation_spec.shape, len(self._action_range))
        if provided != expected:
            raise ValueError(
                f"problem has observations of shape {provided[0]} and {provided[1]} actions, but the mixer was "
                f"trained with observations of shape {expected[0]} and {expected[1]} actions"
            )

    def _resolve_problem(self, problem: Problem | None) -> Problem:
        if self.problem is None:
            raise ValueError("this mixer was trained on a Gymnasium environment; step that with mixer.act(observation)")
        return self.problem if problem is None else validate_instance("problem", problem, Problem)

    def _create_environment(self, problem: Problem, workers: int = 1) -> BatchedMixingEnvironment:
        with suppress_accuracy_warnings():
            return BatchedMixingEnvironment(problem=problem, reward="log", workers=workers, **self.env_options)

    @functools.cached_property
    def _environment(self) -> BatchedMixingEnvironment:
        """An environment of the mixer's own problem, which describes its observations, actions and symmetries."""
        return self._create_environment(self._resolve_problem(None))

    @functools.cached_property
    def _observation_spec(self) -> ObservationSpec:
        if self.problem is not None:
            return self._environment.observation_spec
        bounds = np.full(self.encoding_state[OBSERVATION_SHAPE], np.inf)
        return ObservationSpec("box", -bounds, bounds)

    @functools.cached_property
    def _action_range(self) -> range:
        if self.problem is not None:
            return range(self._environment.action_count)
        start, count = self.encoding_state[ACTION_RANGE].tolist()
        return range(start, start + count)

    @functools.cached_property
    def _policy(self) -> Policy:
        return Policy(
            QNetwork(self.weights, len(self._action_range), self.device),
            create_encoding(self._observation_spec, self.encoding_state),
            self._environment.symmetries if self.settings.symmetric else None,
        )


def compute_greedy_protocol(policy: Policy, environment: BatchedMixingEnvironment) -> StirringProtocol:
    """Return the protocol that `policy` selects for the environment's problem, one for each member of an ensemble."""
    policy.run_greedy_episodes(environment, environment.reset_to_members(rng=np.random.default_rng(0)))
    return environment.get_protocol(None if environment.problem.is_ensemble else 0)
