"""``Mixing-v0``: the single and the vector environment for Gymnasium."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from mixkern.control.problem import Problem
from mixkern.envs.core import (
    DEFAULT_RADIUS,
    DEFAULT_SENSOR_HISTORY,
    ActionKind,
    BatchedMixingEnvironment,
    EnvironmentState,
)
from mixkern.envs.initial_fields import InitialFieldSampler
from mixkern.envs.interface import ObservationKind
from mixkern.envs.rendering import render_field
from mixkern.envs.rewards import RewardLike
from mixkern.envs.scales import ValueRange
from mixkern.envs.sensors import SensorsLike
from mixkern.support.schema import check_keys
from mixkern.support.typing import Array
from mixkern.support.validation import check_element_count, validate_choice, validate_integer

_METADATA = {"render_modes": ["rgb_array"], "render_fps": 10}


class _MixingEnvBase:
    """The code that the two environments share."""

    def __init__(self, environment: BatchedMixingEnvironment, episode_count: int, render_mode: str | None) -> None:
        self.render_mode = validate_choice("render_mode", render_mode, ("rgb_array", None))
        self.problem = environment.problem
        self._environment = environment
        self._episode_count = episode_count
        self._initial_range: ValueRange | None = None  # of the fields given to `reset`

    def get_state(self) -> EnvironmentState:
        """Return a copy of the present state, which `set_state` restores.

        Returns
        -------
        EnvironmentState
            An opaque value. It does not include the random generator that later resets use.
        """
        return self._environment.get_state()

    def set_state(self, state: EnvironmentState) -> None:
        """Restore a state.

        Parameters
        ----------
        state : EnvironmentState
            A result of `get_state`, from this environment or one made with the same arguments.

        Raises
        ------
        ValueError
            If `state` belongs to another problem, other sensors, or another number of environments.
        """
        self._environment.set_state(state, self._episode_count)

    def _build_spaces(self) -> tuple[spaces.Box, spaces.Space[Any]]:
        spec = self._environment.observation_spec
        action_set = self._environment.action_set
        observation_space = spaces.Box(spec.low, spec.high)
        if action_set.is_continuous:
            return observation_space, spaces.Box(-1.0, 1.0, action_set.action_shape)
        return observation_space, spaces.Discrete(action_set.action_count)

    def _start_episodes(self, generators: Sequence[np.random.Generator], initial: Any = None) -> Array:
        if initial is None:
            self._initial_range = None
            return self._environment.reset(generators)
        grid = self.problem.grid
        fields = grid.validate_field(initial, "initial")
        if fields.shape[:-2] not in {(), (self._episode_count,)}:
            raise ValueError(
                f"initial must be one field (ny, nx), or one for each of {self._episode_count} environments, "
                f"got the shape {fields.shape}"
            )
        observations = self._environment.reset_to_fields(
            np.broadcast_to(fields, (self._episode_count, *grid.shape)), generators
        )
        self._initial_range = ValueRange.from_values(fields)
        return observations

    def _get_batch_info(self) -> dict[str, Array]:
        episodes = self._environment.current_episodes
        info = {"mix_variance": episodes.mix_variance, "objective": episodes.objective}
        if self._environment.action_set.is_incremental:
            info["theta"] = episodes.parameters
        else:
            info["amplitudes"] = episodes.amplitudes
        return info

    def _render_frames(self) -> list[Array]:
        problem = self.problem
        initial_range = self._initial_range or ValueRange.from_values(problem.initial)
        frames = []
        for field in self._environment.current_episodes.to_fields():
            value_range = initial_range
            if problem.discretization.is_forced:
                value_range = ValueRange.from_values(np.append(field, initial_range))
            frames.append(render_field(field, problem.grid, value_range))
        return frames


class MixingEnv(_MixingEnvBase, gymnasium.Env[Array, Any]):
    """Select the stirring flow for each interval of a mixing problem. The defaults are the paper's decision process.

    **Actions.** With two basis flows, ``Discrete(3)`` adds 0, +π/4 or −π/4 to the angle θ, and a continuous action in
    ``Box(-1, 1, (1,))`` adds that multiple of π/4. With m other than two, ``Discrete(2 m)`` selects orthonormalized
    flow i by action 2i and its negative by 2i + 1, and a continuous action in ``Box(-1, 1, (m,))`` is a direction;
    the zero vector keeps the previous one. The flow meets the problem's constraint, and runs for
    ``horizon / intervals``.

    **Observations** are float32. The vectors start with the control, which is cos jθ and sin jθ for j = 1 to 4 or
    the unit direction, and then t / horizon.

    - ``"fields"``: (7, 83, 83), with u, v and five frames of c over the last interval, oldest first.
    - ``"spectral"``: the control, the time, log10(Φ / Φ(0)), and the Fourier modes within `radius`, scaled so that
      the square of each entry is its fraction of Φ.
    - ``"sensors"``: the control, the time, and the values of c at `sensors` after each of the last
      `sensor_history` intervals, oldest first.

    **Start.** θ = 0, or flow 0. The field is ``options["initial"]`` of `reset`, or else ``initial(rng)``, or else the
    problem's initial field or a random member of its ensemble.

    **End.** An episode terminates after ``problem.intervals`` steps, and is never truncated.

    **Info.** ``mix_variance``, ``objective``, and ``theta`` for two flows or else ``amplitudes``. They are values on
    the problem's grid, without a check of the resolution.

    Parameters
    ----------
    problem : Problem, optional
        The problem, run in its own precision. The default is the benchmark in float32.
    peclet : float, optional
        Replaces the problem's Péclet number.
    observation : {"fields", "spectral", "sensors"}, default "fields"
        The type of observation.
    radius : float, default 12
        The largest number of wavelengths per side in the spectral observation, from 1 to 256.
    sensors : array_like of shape (n, 2), or int, optional
        Up to 4096 positions (x, y) in the domain, or a square number of sensors on a regular lattice.
    sensor_history : int, default 4
        Number of successive sets of readings in the sensor observation.
    sensor_noise : float, default 0
        Standard deviation of the white noise on each reading, relative to the rms of the readings at that time.
    actions : {"discrete", "continuous"}, default "discrete"
        The type of action.
    reward : {"paper", "log"} or callable, optional
        ``"paper"`` is piecewise linear in the objective: −1 at its initial value, and 0 and +1 at the two
        `thresholds`. ``"log"`` is log(objective before / objective after). A callable receives those two numbers.
        The default is ``"paper"`` if `thresholds` is given, or for an episode from the benchmark's initial field at
        Pe = ∞ or 100, and otherwise ``"log"``.
    thresholds : (float, float), optional
        The threshold and the target of the paper's reward. The benchmark has defaults at Pe = ∞ and 100.
    initial : callable, optional
        ``initial(rng)`` returns the field (ny, nx) of each episode.
    render_mode : {"rgb_array", None}, default None
        ``"rgb_array"`` renders an image whose longer side has 512 pixels.
    workers : int, default 1
        Number of threads. It does not affect the result.

    Raises
    ------
    ValueError
        If an argument is out of range or does not fit the problem.
    """

    metadata = _METADATA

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
        render_mode: str | None = None,
        workers: int = 1,
    ) -> None:
        environment = BatchedMixingEnvironment(
            problem=problem,
            peclet=peclet,
            observation=observation,
            radius=radius,
            sensors=sensors,
            sensor_history=sensor_history,
            sensor_noise=sensor_noise,
            actions=actions,
            reward=reward,
            thresholds=thresholds,
            initial=initial,
            workers=workers,
        )
        super().__init__(environment, 1, render_mode)
        self.observation_space, self.action_space = self._build_spaces()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start an episode, and return the observation and the info.

        ``options`` may hold ``"initial"``: a field (ny, nx), or a function of (x, y). Any other key raises
        `ValueError`.
        """
        options = options or {}
        check_keys(options, ("initial",), "reset option")
        super().reset(seed=seed)
        return self._start_episodes([self.np_random], options.get("initial"))[0], self._get_info()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply an action, and return the observation, the reward, terminated, truncated and the info."""
        result = self._environment.step(action)
        return result.observations[0], result.rewards.item(), result.terminated.item(), False, self._get_info()

    def render(self) -> Any:
        """Return the field as a uint8 image (height, width, 3), with high values black and y upward."""
        return self._render_frames()[0] if self.render_mode else None

    def _get_info(self) -> dict[str, Any]:
        info = self._get_batch_info()
        return {key: values.item() if values.ndim == 1 else values[0].copy() for key, values in info.items()}


class MixingVectorEnv(_MixingEnvBase, VectorEnv[Array, Array, Array]):
    """Copies of `MixingEnv`, stepped in one call on `workers` threads.

    All episodes end together. The step after that resets them and ignores its actions, which is Gymnasium's
    next-step autoreset mode. `MixingEnv` specifies the decision process and the other parameters.

    Parameters
    ----------
    num_envs : int, default 1
        Number of copies.
    """

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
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
        render_mode: str | None = None,
        workers: int = 1,
    ) -> None:
        self.num_envs = validate_integer("num_envs", num_envs)
        environment = BatchedMixingEnvironment(
            problem=problem,
            peclet=peclet,
            observation=observation,
            radius=radius,
            sensors=sensors,
            sensor_history=sensor_history,
            sensor_noise=sensor_noise,
            actions=actions,
            reward=reward,
            thresholds=thresholds,
            initial=initial,
            workers=workers,
        )
        super().__init__(environment, num_envs, render_mode)
        self.single_observation_space, self.single_action_space = self._build_spaces()
        # A batched Box holds four arrays of the observations' size: two bounds, and two masks of boundedness.
        check_element_count("num_envs", 4 * num_envs * self.single_observation_space.low.size)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._generators = [seeding.np_random()[0] for _ in range(num_envs)]

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start all episodes, and return the observations and the infos.

        ``options`` may hold ``"initial"``: one field for all copies, or (num_envs, ny, nx). It applies to these
        episodes, not to those after an autoreset. ``"reset_mask"`` must be all true. Any other key raises
        `ValueError`.
        """
        options = options or {}
        check_keys(options, ("initial", "reset_mask"), "reset option")
        if not np.all(options.get("reset_mask", True)):
            raise ValueError(
                f"reset_mask must be all true, because the episodes are synchronized, got {options['reset_mask']!r:.60}"
            )
        if seed is not None:
            seeds = (
                [int(seed) + index for index in range(self.num_envs)] if isinstance(seed, int | np.integer) else seed
            )
            if np.shape(seeds) != (self.num_envs,):
                raise ValueError(f"seed must be an int or a list of {self.num_envs} ints, got {seed!r:.60}")
            super().reset(seed=seeds[0])
            self._generators = [seeding.np_random(member_seed)[0] for member_seed in seeds]
        return self._start_episodes(self._generators, options.get("initial")), self._get_info()

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Apply one action to each copy, and return the observations, rewards, terminated, truncated and infos."""
        if not self._environment.is_terminated:
            return *self._environment.step(actions), self._get_info()
        observations = self._start_episodes(self._generators)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        return observations, np.zeros(self.num_envs), terminated, truncated, self._get_info()

    def render(self) -> Any:
        """Return one uint8 image (height, width, 3) for each copy."""
        return tuple(self._render_frames()) if self.render_mode else None

    def _get_info(self) -> dict[str, Any]:
        info = {key: values.copy() for key, values in self._get_batch_info().items()}
        masks = np.ones((len(info), self.num_envs), bool)
        return info | {f"_{key}": mask for key, mask in zip(info, masks, strict=True)}
