"""Any Gymnasium environment, presented as a `BatchedEnvironment`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from mixkern.envs.interface import ObservationSpec, StepResult
from mixkern.support.typing import Array
from mixkern.support.validation import validate_integer

DEFAULT_MAX_STEP_COUNT = 10_000
_SEED_LIMIT = 2**31 - 2**16  # a vector environment adds the index of each copy to the seed

type GymnasiumEnvironment = gymnasium.Env[Any, Any] | VectorEnv[Any, Any, Any]


def describe_spaces(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> ObservationSpec:
    """Return the specification of a `Box` observation, and raise `ValueError` for spaces that a DQN cannot use."""
    if not isinstance(action_space, spaces.Discrete):
        raise ValueError(f"env must have a Discrete action space, got {action_space}")
    if not isinstance(observation_space, spaces.Box):
        raise ValueError(
            f"env must have a Box observation space, got {observation_space}; "
            "gymnasium.wrappers.FlattenObservation converts most spaces"
        )
    return ObservationSpec("box", observation_space.low, observation_space.high)


class GymnasiumAdapter:
    """A `BatchedEnvironment` over a Gymnasium environment with discrete actions and box observations.

    A single environment runs one episode at a time. A vector environment, in any autoreset mode, runs one episode
    in each copy; a copy that finishes early is stepped with its first action, and those steps are discarded.

    Parameters
    ----------
    env : gymnasium.Env or gymnasium.vector.VectorEnv
        The environment. Each batch resets it with a seed drawn from the first generator.
    max_step_count : int, optional
        Length at which an episode is truncated. The default is ``env.spec.max_episode_steps``, or else 10,000.

    Attributes
    ----------
    action_start : int
        The environment's number for action 0.
    final_infos : list of dict
        The last ``info`` of each episode of the batch; empty until that episode ends.
    """

    def __init__(self, env: GymnasiumEnvironment, max_step_count: int | None = None) -> None:
        if isinstance(env, VectorEnv):
            observation_space = env.single_observation_space
            action_space = env.single_action_space
            self.max_batch_size = env.num_envs
        elif isinstance(env, gymnasium.Env):
            observation_space = env.observation_space
            action_space = env.action_space
            self.max_batch_size = 1
        else:
            raise TypeError(f"env must be a gymnasium.Env or a gymnasium.vector.VectorEnv, got {env!r:.60}")
        self.env = env
        self.observation_spec = describe_spaces(observation_space, action_space)
        assert isinstance(action_space, spaces.Discrete)
        self.action_count = int(action_space.n)
        self.action_start = int(action_space.start)
        if max_step_count is None:
            max_step_count = (env.spec and env.spec.max_episode_steps) or DEFAULT_MAX_STEP_COUNT
        self.max_step_count = validate_integer("max_step_count", max_step_count)
        self.final_infos: list[dict[str, Any]] = []
        self._step_count = 0
        self._previous: StepResult | None = None

    def reset(self, generators: Sequence[np.random.Generator]) -> Array:
        """Start one episode for each generator, and return the observations."""
        count = validate_integer("the number of episodes", len(generators), 1, self.max_batch_size)
        observations, _ = self.env.reset(seed=int(generators[0].integers(_SEED_LIMIT)))
        if not isinstance(self.env, VectorEnv):
            observations = [observations]
        observations = self._validate_observations(observations[:count])
        self.final_infos = [{} for _ in range(count)]
        self._step_count = 0
        self._previous = StepResult(observations, np.zeros(count), np.zeros(count, bool), np.zeros(count, bool))
        return observations

    def step(self, actions: Array) -> StepResult:
        """Apply one action to each episode that has not ended."""
        previous = self._previous
        if previous is None:
            raise ValueError("no episode is running; call reset() first")
        self._step_count += 1
        if isinstance(self.env, VectorEnv):
            result = self._step_vector(self.env, actions, previous)
        else:
            result = self._step_single(self.env, actions)
        if not np.isfinite(result.rewards).all():
            raise ValueError(f"env returned a reward that is not finite at step {self._step_count}: {result.rewards}")
        self._previous = None if (result.terminated | result.truncated).all() else result
        return result

    def _step_single(self, env: gymnasium.Env[Any, Any], actions: Array) -> StepResult:
        observation, reward, terminated, truncated, info = env.step(self.action_start + int(actions[0]))
        truncated = (truncated or self._step_count >= self.max_step_count) and not terminated
        if terminated or truncated:
            self.final_infos[0] = info
        return StepResult(
            self._validate_observations([observation]),
            np.array(reward, float).reshape(1),
            np.array([terminated], bool),
            np.array([truncated], bool),
        )

    def _step_vector(self, env: VectorEnv[Any, Any, Any], actions: Array, previous: StepResult) -> StepResult:
        running = np.flatnonzero(~(previous.terminated | previous.truncated))
        all_actions = np.full(env.num_envs, self.action_start)
        all_actions[running] += np.asarray(actions)[running]
        observations, rewards, terminated, truncated, infos = env.step(all_actions)
        has_ended = np.logical_or(terminated, truncated)
        is_last_step = self._step_count >= self.max_step_count

        result = StepResult(*(array.copy() for array in previous))
        result.observations[running] = self._validate_observations(observations[running])
        result.rewards[:] = 0
        result.rewards[running] = rewards[running]
        result.terminated[running] = terminated[running]
        result.truncated[running] = (has_ended[running] | is_last_step) & ~result.terminated[running]

        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        for index in running[has_ended[running] | is_last_step]:
            info = _select_info(infos, index)
            if mode is AutoresetMode.SAME_STEP and has_ended[index]:  # `observations` starts the next episode
                result.observations[index] = self._validate_observations([info["final_obs"]])[0]
                info = info.get("final_info", {})
            self.final_infos[index] = info
        if mode is AutoresetMode.DISABLED and has_ended.any():
            env.reset(options={"reset_mask": has_ended})
        return result

    def _validate_observations(self, observations: Any) -> Array:
        """Return a float32 copy, since an environment may reuse its buffer."""
        array = np.array(observations, np.float32)
        if array.shape[1:] != self.observation_spec.shape:
            raise ValueError(
                f"env returned an observation of shape {array.shape[1:]}, "
                f"but its observation space has the shape {self.observation_spec.shape}"
            )
        if not np.isfinite(array).all():
            raise ValueError("env returned an observation that is not finite in float32")
        return array


def _select_info(infos: dict[str, Any] | list[dict[str, Any]], index: int) -> dict[str, Any]:
    """Return the entries of one copy from the `infos` of a vector environment."""
    if isinstance(infos, list):  # from DictInfoToList
        return infos[index]
    info = {}
    for key, value in infos.items():
        if key.startswith("_") or (f"_{key}" in infos and not infos[f"_{key}"][index]):
            continue
        if isinstance(value, dict):
            info[key] = _select_info(value, index)
        else:
            info[key] = value[index] if np.ndim(value) else value
    return info
