"""The deep Q-learning loop.

In each iteration, the calling thread collects exploring episodes with a copy of the network. Meanwhile a second thread
draws earlier episodes from the replay buffer, computes their targets with the same weights, and fits the network to
them. The threads synchronise only between iterations, and each iteration seeds its own generators, so a run is
reproducible bit for bit with any number of workers.
"""

import enum
import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
lazy from numpy.lib import recfunctions

from mixkern.dqn.architecture import Weights, initialize_weights
from mixkern.dqn.encoding import RETURN_SCALE, EncodingState, create_encoding, select_encoding_state
from mixkern.dqn.episodes import run_episodes, split_into_batches
from mixkern.dqn.exploration import Explorer, compute_epsilon, compute_temperature
from mixkern.dqn.finalists import Finalist, FinalistList, add_prefix, select_prefix
from mixkern.dqn.fine_tuning import adapt_mixer
from mixkern.dqn.history import TrainingMetrics, allocate_history
from mixkern.dqn.network import QLearner, QNetwork, limit_torch_threads
from mixkern.dqn.policy import Mixer, Policy
from mixkern.dqn.replay import ReplayBuffer, Trajectory, check_replay_size
from mixkern.dqn.settings import TrainingSettings
from mixkern.dqn.targets import compute_lambda_returns
from mixkern.dqn.tasks import TrainingTarget, create_task
from mixkern.support.callbacks import Callback, CallbackList
from mixkern.support.parallel import reserve_core, resolve_worker_count
from mixkern.support.typing import Array
from mixkern.support.validation import validate_integer

TARGET_CHUNK_BATCHES = 4  # batches in each forward pass that computes targets


class TrainingDivergedError(ValueError):
    """The network's values are no longer finite."""


class _Stream(enum.IntEnum):
    """Independent streams of random numbers."""

    WEIGHTS = 0
    EXPLORATION = 1
    REPLAY = 2
    EVALUATION = 3
    CALIBRATION = 4


class Trainer:
    """A training run, between two iterations. `train` documents the arguments, which are all validated here."""

    def __init__(
        self,
        target: TrainingTarget,
        settings: TrainingSettings,
        seed: int = 0,
        *,
        start: Mixer | None = None,
        device: str = "cpu",
        workers: int | None = None,
    ) -> None:
        self.settings = settings
        self.episode = 0
        self.environment_seconds = 0.0
        self._seed = validate_integer("seed", seed, 0)
        self._device = device
        self._workers = resolve_worker_count(workers)
        self._task = create_task(target, settings, self._workers)
        self._action_count = self._task.environment.action_count
        self._iteration_size = max(settings.envs, self._task.environment.max_batch_size or 0)

        interval_count = 0 if self._task.problem is None else self._task.problem.intervals
        self._history = allocate_history(settings.episodes, interval_count)
        encoding_state = self._task.build_encoding_state(self._create_rng(_Stream.CALIBRATION))
        if start is None:
            self._initialize_network(None, encoding_state)
        else:
            self._initialize_network(*adapt_mixer(start, self._task, settings, encoding_state))

        capacity = min(settings.memory, settings.episodes)
        check_replay_size(capacity, capacity * interval_count * self._encoding.record_dtype.itemsize)
        self._replay = ReplayBuffer(capacity, settings.elite)

    @property
    def history(self) -> Array:
        """The rows of the episodes collected so far."""
        return self._history[: self.episode]

    @property
    def best_score(self) -> float:
        """The best evaluation score so far."""
        return self._finalists.best.score

    @property
    def is_finished(self) -> bool:
        """Whether all episodes have been collected."""
        return self.episode >= self.settings.episodes

    def run(self, callbacks: Iterable[Callback[TrainingMetrics]] = ()) -> None:
        """Train until the last episode, or until a callback returns True.

        After an exception, such as `KeyboardInterrupt`, `history` and `get_mixer` are valid but `state_dict` is not.
        """
        callback = CallbackList(callbacks)
        learner_pool = ThreadPoolExecutor(1)
        self._learner.cancellation.clear()
        with limit_torch_threads():
            try:
                callback.on_start(self._build_metrics(allocate_history(1, 0)))
                while not self.is_finished:
                    history_rows = self._run_iteration(learner_pool)
                    if callback.on_iteration(self._build_metrics(history_rows)):
                        break
            finally:
                self._learner.cancellation.set()
                learner_pool.shutdown()
                callback.on_end()

    def _run_iteration(self, learner_pool: ThreadPoolExecutor) -> Array:
        """Collect episodes while the network learns from earlier ones, and return their history rows."""
        settings = self.settings
        history_rows = self._history[self.episode : self.episode + self._iteration_size]
        weights = self._learner.get_weights()
        policy = self._create_policy(weights)

        update = learner_pool.submit(self._update_network)
        if self._workers == 1:
            update.result()
        trajectories = self._collect_episodes(policy, history_rows)
        is_last_iteration = self.episode + len(history_rows) == settings.episodes
        if self.episode // self._iteration_size % settings.evaluate_every == 0 or is_last_iteration:
            history_rows["score"][0] = self._task.evaluate_policy(policy, self._create_rng(_Stream.EVALUATION))
        history_rows["loss"][0], history_rows["q_value"][0] = update.result()

        self._replay.add(trajectories)
        self._finalists.add(history_rows["score"][0].item(), weights)
        self.episode += len(history_rows)
        return history_rows

    def _collect_episodes(self, policy: Policy, history_rows: Array) -> list[Trajectory]:
        """Run one exploring episode for each history row, and fill in the rows."""
        rng = self._create_rng(_Stream.EXPLORATION, self.episode)
        environment = self._task.get_environment(self.episode)
        episode_indices = self.episode + np.arange(len(history_rows))
        history_rows["epsilon"] = epsilons = compute_epsilon(self.settings, episode_indices)
        temperatures = self._value_scale * compute_temperature(self.settings, episode_indices)

        trajectories = []
        for batch in split_into_batches(len(history_rows), environment):
            rows = history_rows[batch]
            explorer = Explorer(policy, epsilons[batch], temperatures[batch], rng)
            results = run_episodes(environment, environment.reset([rng] * len(rows)), explorer.select_actions)
            self.environment_seconds += results.environment_seconds
            rows["episode_length"] = results.lengths
            rows["episode_return"] = results.rewards.sum(axis=1)
            costs = self._task.record_outcomes(environment, explorer.environment_actions, rows)
            trajectories += explorer.build_trajectories(results, self._reward_scale, costs)
        return trajectories

    @reserve_core()
    def _update_network(self) -> tuple[float, float]:
        """Fit the network to the λ-returns of replayed episodes. Return the mean loss and the mean of max Q."""
        if not self._replay:
            return math.nan, math.nan
        settings = self.settings
        rng = self._create_rng(_Stream.REPLAY, self.episode)
        sample = self._replay.sample(settings.replayed * self._iteration_size // settings.envs, rng)
        q_values = self._learner.compute_q_values_in_chunks(sample.records, TARGET_CHUNK_BATCHES * settings.batch)
        if not np.isfinite(q_values).all():
            raise TrainingDivergedError(
                f"training diverged at episode {self.episode}; lower learning_rate = {settings.learning_rate}"
            )
        trace_width = self._value_scale * settings.trace_width
        targets = compute_lambda_returns(q_values, sample, settings.discount, settings.trace, trace_width)

        progress = self.episode / settings.episodes
        learning_rate = settings.learning_rate + progress * (settings.learning_rate_end - settings.learning_rate)
        rows = rng.permutation(np.delete(np.arange(len(targets)), sample.bootstrap_rows))
        loss = self._learner.fit_targets(
            sample.records.take(rows, axis=0), sample.actions[rows], targets[rows], settings.batch, learning_rate
        )
        return loss, q_values.max(axis=1).mean().item()

    def get_mixer(self) -> Mixer:
        """Return the mixer with the best evaluation score so far."""
        return self._create_mixer(self._finalists.best)

    def select_mixer(self) -> Mixer:
        """Return the finalist with the best converged objective. This can take seconds."""
        finalists = self._finalists.entries
        if len(finalists) == 1:
            return self.get_mixer()
        index = self._task.select_finalist([self._create_policy(finalist.weights) for finalist in finalists])
        return self._create_mixer(finalists[index])

    def state_dict(self) -> dict[str, Array]:
        """Return all that a resumed run needs. The seed and the episode count determine the random state."""
        return {
            "history": self.history,
            **add_prefix("weights/", self._learner.get_weights()),
            **add_prefix("optimiser/", self._learner.get_optimizer_state()),
            **self._encoding_state,
            **self._finalists.state_dict(),
            **self._replay.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Array]) -> None:
        """Continue from a result of `state_dict`."""
        self._initialize_network(select_prefix("weights/", state), select_encoding_state(state))
        self._learner.load_optimizer_state(select_prefix("optimiser/", state))
        self._finalists.load_state_dict(state)
        self._replay.load_state_dict(state)
        self._restore_history(state["history"])

    def extend_mixer(self, mixer: Mixer) -> None:
        """Continue a finished run from its weights and history, with an empty replay buffer and a new optimiser."""
        if len(mixer.history) >= self.settings.episodes:
            raise ValueError(
                f"episodes must exceed the {len(mixer.history)} that the run already has, got {self.settings.episodes}"
            )
        self._initialize_network(mixer.weights, mixer.encoding_state)
        self._restore_history(mixer.history)
        score = self._task.evaluate_policy(self._create_policy(mixer.weights), self._create_rng(_Stream.EVALUATION))
        self._finalists.add(score, mixer.weights)

    def _initialize_network(self, weights: Weights | None, encoding_state: EncodingState) -> None:
        """Create the encoding and the learner, with random weights if `weights` is None."""
        self._encoding_state = encoding_state
        self._encoding = create_encoding(self._task.environment.observation_spec, encoding_state)
        self._reward_scale = self.settings.reward_scale / float(encoding_state.get(RETURN_SCALE, 1.0))
        if weights is None:
            hidden_layers = self._encoding.list_hidden_layers(self.settings.hidden)
            output_count = self._action_count + 1 if self.settings.dueling else self._action_count
            weights = initialize_weights(hidden_layers, output_count, self._create_rng(_Stream.WEIGHTS))
        self._learner = QLearner(
            weights, self._action_count, self._device, self.settings.concurrent_updates, self._workers
        )
        self._finalists = FinalistList(weights, self._task.finalist_count, self._task.cost_sign)

    def _restore_history(self, history: Array) -> None:
        self.episode = len(history)
        recfunctions.assign_fields_by_name(self.history, history)

    @property
    def _value_scale(self) -> float:
        return self.settings.reward_scale * self._task.compute_value_scale(self.best_score)

    def _create_policy(self, weights: Weights) -> Policy:
        return Policy(QNetwork(weights, self._action_count, self._device), self._encoding, self._task.symmetries)

    def _create_mixer(self, finalist: Finalist) -> Mixer:
        return Mixer(
            self._task.problem, self.settings, finalist.weights, self._encoding_state, self.history, self._device
        )

    def _create_rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *keys])

    def _build_metrics(self, history_rows: Array) -> TrainingMetrics:
        return TrainingMetrics(
            episode=self.episode,
            total=self.settings.episodes,
            epsilon=history_rows["epsilon"][-1].item(),
            loss=history_rows["loss"][0].item(),
            q_value=history_rows["q_value"][0].item(),
            episode_return=history_rows["episode_return"].mean().item(),
            score=history_rows["score"][0].item(),
            best_score=self.best_score,
        )
