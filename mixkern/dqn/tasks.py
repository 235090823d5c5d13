"""What training needs to know about its target: a `Problem`, or a Gymnasium environment."""

import math
from collections.abc import Sequence
from typing import override

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from mixkern.control.benchmark import get_reward_thresholds
from mixkern.control.evaluation import rank_protocols
from mixkern.control.objectives import OBJECTIVE_FLOOR
from mixkern.control.problem import Problem
from mixkern.control.search_grids import coarsen_problem
from mixkern.dqn.encoding import (
    ACTION_RANGE,
    ACTIVE_FEATURES,
    OBSERVATION_SHAPE,
    OFFSET,
    RETURN_SCALE,
    SCALE,
    EncodingState,
    is_image,
    measure_standardization,
)
from mixkern.dqn.episodes import run_episodes, split_into_batches
from mixkern.dqn.policy import (
    Policy,
    compute_greedy_protocol,
    get_observation_options,
    has_fixed_initial_field,
    select_observed_problem,
)
from mixkern.dqn.settings import Preset, TrainingSettings
from mixkern.envs.adapter import GymnasiumAdapter, GymnasiumEnvironment
from mixkern.envs.core import BatchedMixingEnvironment
from mixkern.envs.initial_fields import RandomFields
from mixkern.envs.interface import BatchedEnvironment
from mixkern.envs.symmetry import SymmetryGroup
from mixkern.support.typing import Array
from mixkern.support.warnings import suppress_accuracy_warnings

type TrainingTarget = Problem | GymnasiumEnvironment

CALIBRATION_EPISODES = 8  # random episodes that determine the scale of observations and returns
MAX_CALIBRATION_BYTES = 80e6  # of the observations kept from them
FINALIST_COUNT = 4


class TrainingTask:
    """The parts of a training run that depend on its target, for an environment of which only the spaces are known."""

    problem: Problem | None = None
    symmetries: SymmetryGroup | None = None
    cost_sign = -1  # turns a score into a cost, of which less is better
    finalist_count = 1  # the number of best policies that `select_finalist` compares

    def __init__(self, environment: BatchedEnvironment, settings: TrainingSettings) -> None:
        self.environment = environment
        self._settings = settings

    def build_encoding_state(self, rng: np.random.Generator) -> EncodingState:
        """Return the encoding constants of a new network."""
        environment = self.environment
        assert isinstance(environment, GymnasiumAdapter)
        standardization, largest_return = self._calibrate(rng)
        return standardization | {
            ACTIVE_FEATURES: np.arange(0),
            RETURN_SCALE: np.array(largest_return or 1.0),
            OBSERVATION_SHAPE: np.array(environment.observation_spec.shape, int),
            ACTION_RANGE: np.array([environment.action_start, environment.action_count]),
        }

    def get_environment(self, episode_index: int) -> BatchedEnvironment:
        """Return the environment for the iteration that starts with this episode."""
        return self.environment

    def record_outcomes(self, environment: BatchedEnvironment, step_actions: list[Array], history_rows: Array) -> Array:
        """Complete the history rows of the episodes that have just ended, and return their costs."""
        return -history_rows["episode_return"]

    def compute_value_scale(self, best_score: float) -> float:
        """Return the magnitude of Q for `reward_scale` = 1. Differences between actions are proportional to it."""
        return 1.0  # rewards are divided by RETURN_SCALE

    def evaluate_policy(self, policy: Policy, rng: np.random.Generator) -> float:
        """Return the score of the greedy policy."""
        generators = [rng] * self._settings.evaluation_fields
        returns = [
            policy.run_greedy_episodes(self.environment, self.environment.reset(generators[batch]))
            for batch in split_into_batches(len(generators), self.environment)
        ]
        return np.concat(returns).mean()

    def select_finalist(self, policies: Sequence[Policy]) -> int:
        """Return the index of the policy to keep. They are ordered by score, the best first."""
        return 0

    def _calibrate(self, rng: np.random.Generator) -> tuple[EncodingState, float]:
        """Run random episodes. Return the standardisation of their observations, and their largest ``|return|``."""
        samples: list[Array] = []

        def select_random_actions(observations: Array) -> Array:
            if len(samples) * observations.nbytes < MAX_CALIBRATION_BYTES:
                samples.append(observations)
            return rng.integers(self.environment.action_count, size=len(observations))

        largest_return = 0.0
        generators = [rng] * CALIBRATION_EPISODES
        for batch in split_into_batches(len(generators), self.environment):
            results = run_episodes(self.environment, self.environment.reset(generators[batch]), select_random_actions)
            returns = np.zeros(len(results.rewards))
            for rewards in results.rewards.T[::-1]:
                returns = rewards + self._settings.discount * returns
                largest_return = max(largest_return, np.abs(returns).max())
        return measure_standardization(np.concat(samples)), largest_return


class ProblemTask(TrainingTask):
    """Training on the native batched environment of a `Problem`."""

    problem: Problem
    environment: BatchedMixingEnvironment
    cost_sign = 1

    def __init__(self, problem: Problem, settings: TrainingSettings, workers: int) -> None:
        problem.check_controllable()
        self.problem = problem
        self._settings = settings
        self._workers = workers
        self._has_fixed_initial_field = has_fixed_initial_field(problem, settings)
        # The benchmark's own grid gives its reported value, and drawn fields have no single protocol to refine.
        if not problem.is_benchmark and settings.field_radius is None:
            self.finalist_count = FINALIST_COUNT

        search_problem = select_observed_problem(problem, settings)
        self.environment = self._coarse_environment = self._create_environment(search_problem)
        if settings.coarse:
            self._coarse_environment = self._create_environment(coarsen_problem(search_problem))
        self.symmetries = self.environment.symmetries if settings.symmetric else None

    @override
    def build_encoding_state(self, rng: np.random.Generator) -> EncodingState:
        spec = self.environment.observation_spec
        # The canonical image of an observation may fill entries that the field itself leaves empty.
        state = {ACTIVE_FEATURES: np.arange(spec.shape[0]) if self._settings.symmetric else spec.active_features}
        if spec.kind == "fields":
            standardization, _ = self._calibrate(rng)
            return state | standardization
        if spec.kind == "sensors" and self._settings.field_radius is None:  # drawn fields are already standardised
            initial = self.problem.initial
            return state | {OFFSET: np.array(initial.mean(), "f4"), SCALE: np.array(initial.std() or 1, "f4")}
        return state

    @override
    def get_environment(self, episode_index: int) -> BatchedMixingEnvironment:
        is_coarse = episode_index < self._settings.coarse_fraction * self._settings.episodes
        return self._coarse_environment if is_coarse else self.environment

    @override
    def record_outcomes(self, environment: BatchedEnvironment, step_actions: list[Array], history_rows: Array) -> Array:
        assert isinstance(environment, BatchedMixingEnvironment)
        history_rows["actions"] = np.stack(step_actions, axis=1)
        history_rows["mix_variance"] = environment.current_episodes.mix_variance
        history_rows["objective"] = environment.current_episodes.objective
        return _compute_objective_ratios(environment)

    @override
    def compute_value_scale(self, best_score: float) -> float:
        initial_score = self.environment.problem.initial_objective.item() if self._has_fixed_initial_field else 1.0
        return math.log(max(math.e, initial_score / max(best_score, OBJECTIVE_FLOOR)))

    @override
    def evaluate_policy(self, policy: Policy, rng: np.random.Generator) -> float:
        if self._settings.field_radius is not None:
            # The geometric mean, which a few hard fields cannot dominate. Too many are drawn for the full grid.
            environment = self._coarse_environment
            policy.run_greedy_episodes(environment, environment.reset([rng] * self._settings.evaluation_fields))
            return np.exp(np.log(np.maximum(_compute_objective_ratios(environment), OBJECTIVE_FLOOR)).mean())
        policy.run_greedy_episodes(self.environment, self.environment.reset_to_members(rng=rng))
        return float(self.environment.current_episodes.objective @ self.environment.problem.ensemble_weights)

    @override
    def select_finalist(self, policies: Sequence[Policy]) -> int:
        """Rank by the converged objective, so that a policy cannot profit from the errors of the training grid."""
        protocols = [compute_greedy_protocol(policy, self.environment) for policy in policies]
        return rank_protocols(self.problem, protocols, workers=self._workers)

    def _create_environment(self, problem: Problem) -> BatchedMixingEnvironment:
        settings = self._settings
        options = get_observation_options(settings)
        if settings.observation == "sensors":
            options["sensor_noise"] = settings.sensor_noise
        if settings.field_radius is not None:
            options["initial"] = RandomFields(problem.grid, settings.field_radius)
        thresholds = settings.thresholds
        if thresholds is None and settings.reward == "paper" and settings.field_radius is None:
            thresholds = get_reward_thresholds(self.problem)  # a coarser copy is no longer the benchmark
        with suppress_accuracy_warnings():
            return BatchedMixingEnvironment(
                problem=problem, reward=settings.reward, thresholds=thresholds, workers=self._workers, **options
            )


def create_task(target: TrainingTarget, settings: TrainingSettings, workers: int) -> TrainingTask:
    """Return the task for a `Problem` or a Gymnasium environment."""
    if isinstance(target, Problem):
        return ProblemTask(target, settings, workers)
    if settings.symmetric or settings.field_radius is not None:
        raise ValueError(
            "symmetric and field_radius apply only to a Problem, not to a Gymnasium environment; "
            f"got symmetric = {settings.symmetric} and field_radius = {settings.field_radius}"
        )
    return TrainingTask(_adapt_environment(target), settings)


def select_default_preset(target: TrainingTarget) -> Preset:
    """Return "fast" for a `Problem`; for a Gymnasium environment, "paper" if it gives images, else "gymnasium"."""
    if isinstance(target, Problem):
        return "fast"
    return "paper" if is_image(_adapt_environment(target).observation_spec.shape) else "gymnasium"


def _adapt_environment(target: object) -> GymnasiumAdapter:
    if not isinstance(target, gymnasium.Env | VectorEnv):
        raise TypeError(f"problem must be a mixkern.Problem or a Gymnasium environment, got {target!r:.60}")
    return GymnasiumAdapter(target)


def _compute_objective_ratios(environment: BatchedMixingEnvironment) -> Array:
    """Return each final objective divided by the initial one, unless that is zero, as it can be with a source."""
    episodes = environment.current_episodes
    return episodes.objective / np.where(episodes.initial_objective > 0, episodes.initial_objective, 1)
