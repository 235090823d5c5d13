"""The settings of a training run, and the presets."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict, Unpack

from numpy.typing import ArrayLike
lazy from pydantic import Field

from mixkern.support.schema import validate_dataclass
from mixkern.support.validation import validate_choice

type Preset = Literal["fast", "paper", "feedback", "gymnasium"]
type Observation = Literal["spectral", "fields", "sensors"]

# Aliases are evaluated on first use, so that the command line can import this module without pydantic.
type PositiveCount = Annotated[int, Field(ge=1, le=10**8)]
type SmallCount = Annotated[int, Field(ge=1, le=4096)]
type ThreadCount = Annotated[int, Field(ge=1, le=64)]
type ModeRadius = Annotated[float, Field(ge=1, le=256)]
type PositiveFraction = Annotated[float, Field(gt=0, le=1)]
type UnitInterval = Annotated[float, Field(ge=0, le=1)]
type NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False)]
type PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]

# The settings that determine the network, and so cannot change in fine-tuning.
ARCHITECTURE = ("observation", "radius", "sensors", "sensor_history", "symmetric", "hidden", "dueling")


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """Everything that determines a training run, besides the problem and the seed.

    Training proceeds in iterations. In each, `envs` episodes are collected while the network is fitted to `replayed`
    earlier ones. A preset replaces some of the defaults below, and keywords of `train` replace the preset's values.

    The temperatures and `trace_width` are fractions of the value scale. For a `Problem`, that is the decrease in the
    log of the objective under the best policy so far. For a Gymnasium environment it is the largest discounted return,
    in magnitude, of `envs` random episodes. Settings marked (P) apply only to a `Problem`.

    Attributes
    ----------
    observation : {"spectral", "fields", "sensors"}, default "spectral"
        (P) Observation of ``Mixing-v0``. ``"fields"`` selects the convolutional network, the others a dense one.
    radius : float, default 5.0
        (P) Largest mode number of the spectral observation.
    sensors : int or sequence of (x, y), default 16
        (P) Sensor positions, or a square number of sensors on a regular lattice.
    sensor_history : int, default 4
        (P) Number of successive readings of each sensor in an observation.
    sensor_noise : float, default 0.0
        (P) Standard deviation of the sensor noise during training, as a fraction of the rms reading.
    symmetric : bool, default False
        (P) Map observations that a symmetry of the problem relates to one input. Not available for ``"fields"``.
    hidden : int, default 128
        Number of units in each dense hidden layer.
    dueling : bool, default True
        Compute Q as a state value plus centred advantages, instead of directly.
    reward : {"log", "paper"}, default "log"
        (P) Reward of ``Mixing-v0``.
    thresholds : (float, float), optional
        (P) Values of the objective at which the ``"paper"`` reward is 0 and 1. The benchmark has defaults.
    reward_scale : float, default 1.0
        Factor on the rewards, and on the value scale.
    discount : float, default 1.0
        Discount factor γ for each step.
    episodes : int, default 6400
        Number of episodes of the run.
    envs : int, default 64
        Number of episodes collected in each iteration. For a vector environment with more copies, it and `replayed`
        grow in proportion.
    epsilon_start, epsilon_end : float, default 0.02 and 0.005
        Probability ε of a uniformly random action, before and after its linear decay.
    epsilon_decay : float, default 1.0
        Fraction of `episodes` over which ε decays.
    temperature_start, temperature_end : float, default 0.015 and 0.002
        Temperature of the softmax over Q in the first and last episode; it decays geometrically. 0 gives ε-greedy.
    field_radius : float, optional
        (P) Draw the initial field of each episode from `fields.random` with this radius.
    search_grid : bool, default False
        (P) Train and roll out on the grid that the optimisers search on: if the problem's grid is under-resolved, one
        that is filtered and up to twice as fine. Every preset sets it.
    coarse : bool, default False
        (P) Collect episodes on a coarser grid, selected as the optimisers select theirs. A policy for one initial
        field is still evaluated on the full grid.
    coarse_fraction : float, default 1.0
        (P) With `coarse`, the fraction of `episodes` after which the full grid takes over.
    memory : int, default 2048
        Capacity of the replay buffer, in episodes. The limit is 16 GB.
    replayed : int, default 512
        Number of episodes drawn from the replay buffer in each iteration.
    elite : float, default 0.15
        Fraction of `replayed` that is drawn from the 32 best episodes of the run.
    batch : int, default 256
        Number of steps in each gradient update.
    concurrent_updates : int, default 1
        Number of successive updates whose gradients are taken at the same weights, and so on separate cores.
    trace : float, default 0.8
        λ of the return. 0 gives one-step Q-learning.
    trace_width : float, default 0.01
        An action whose Q is this far below the best reduces the eligibility trace by a factor e. 0 is Watkins's rule.
    learning_rate, learning_rate_end : float, default 2e-3 and 1e-4
        Adam's learning rate in the first and last episode; it changes linearly.
    evaluate_every : int, default 1
        Number of iterations between evaluations of the greedy policy.
    evaluation_fields : int, default 128
        Number of episodes in an evaluation, with `field_radius` or on a Gymnasium environment.
    """

    # The default of a setting must reproduce the runs that were stored before it existed. Presets may differ.
    observation: Observation = "spectral"
    radius: ModeRadius = 5.0
    sensors: SmallCount | tuple[tuple[float, float], ...] = 16
    sensor_history: SmallCount = 4
    sensor_noise: NonNegativeFloat = 0.0
    symmetric: bool = False
    hidden: SmallCount = 128
    dueling: bool = True
    reward: Literal["log", "paper"] = "log"
    thresholds: tuple[PositiveFloat, PositiveFloat] | None = None
    reward_scale: PositiveFloat = 1.0
    discount: UnitInterval = 1.0

    episodes: PositiveCount = 6400
    envs: SmallCount = 64
    epsilon_start: UnitInterval = 0.02
    epsilon_end: UnitInterval = 0.005
    epsilon_decay: PositiveFraction = 1.0
    temperature_start: NonNegativeFloat = 0.015
    temperature_end: NonNegativeFloat = 0.002
    field_radius: ModeRadius | None = None
    search_grid: bool = False
    coarse: bool = False
    coarse_fraction: UnitInterval = 1.0

    memory: PositiveCount = 2048
    replayed: PositiveCount = 512
    elite: UnitInterval = 0.15
    batch: PositiveCount = 256
    concurrent_updates: ThreadCount = 1
    trace: UnitInterval = 0.8
    trace_width: NonNegativeFloat = 0.01
    learning_rate: PositiveFloat = 2e-3
    learning_rate_end: NonNegativeFloat = 1e-4

    evaluate_every: PositiveCount = 1
    evaluation_fields: SmallCount = 128

    def replace(self, **changes: Unpack[TrainingOptions]) -> TrainingSettings:
        """Return a validated copy with `changes` applied.

        Raises
        ------
        ValueError
            If a name is unknown, a value is out of range, or two settings conflict.
        """
        settings = validate_dataclass(TrainingSettings, dataclasses.asdict(self) | dict(changes), "setting")
        if settings.symmetric and settings.observation == "fields":
            raise ValueError("symmetric needs observation = 'spectral' or 'sensors', got observation = 'fields'")
        return settings


class TrainingOptions(TypedDict, total=False):
    """The fields of `TrainingSettings`, as optional keyword arguments."""

    observation: Observation
    radius: float
    sensors: int | ArrayLike
    sensor_history: int
    sensor_noise: float
    symmetric: bool
    hidden: int
    dueling: bool
    reward: Literal["log", "paper"]
    thresholds: tuple[float, float] | None
    reward_scale: float
    discount: float
    episodes: int
    envs: int
    epsilon_start: float
    epsilon_end: float
    epsilon_decay: float
    temperature_start: float
    temperature_end: float
    field_radius: float | None
    search_grid: bool
    coarse: bool
    coarse_fraction: float
    memory: int
    replayed: int
    elite: float
    batch: int
    concurrent_updates: int
    trace: float
    trace_width: float
    learning_rate: float
    learning_rate_end: float
    evaluate_every: int
    evaluation_fields: int


PRESETS: dict[Preset, TrainingSettings] = {
    "fast": TrainingSettings(
        envs=32,
        temperature_start=0.016,
        temperature_end=0.0015,
        search_grid=True,
        coarse=True,
        coarse_fraction=0.9,
        memory=512,
        replayed=128,
        elite=0.35,
        learning_rate=4e-3,
        evaluate_every=4,
    ),
    "paper": TrainingSettings(
        observation="fields",
        hidden=512,
        reward="paper",
        reward_scale=0.1,
        discount=0.99,
        episodes=4000,
        envs=4,
        epsilon_start=1.0,
        epsilon_end=0.001,
        epsilon_decay=0.5,
        temperature_start=0.0,
        temperature_end=0.0,
        search_grid=True,
        memory=800,
        replayed=16,  # replayed / batch = envs: one update for each action
        batch=4,
        concurrent_updates=4,
        trace=0.0,
        trace_width=0.0,
        elite=0.0,
        learning_rate=1.5e-4,
        learning_rate_end=0.0,
        evaluate_every=2,
    ),
    "feedback": TrainingSettings(
        radius=4.0,
        sensor_noise=0.05,
        symmetric=True,
        hidden=256,
        episodes=160_000,
        envs=256,
        temperature_start=0.01,
        temperature_end=0.002,
        field_radius=2**0.5,
        search_grid=True,
        coarse=True,
        memory=8192,
        replayed=1536,
        elite=0.0,
        batch=512,
        trace_width=0.02,
        learning_rate=1.5e-3,
        learning_rate_end=2e-5,
        evaluate_every=20,
        evaluation_fields=512,
    ),
    "gymnasium": TrainingSettings(
        discount=0.99,
        episodes=1600,
        envs=4,
        epsilon_start=0.3,
        epsilon_end=0.01,
        epsilon_decay=0.05,
        temperature_start=0.02,
        search_grid=True,
        memory=512,
        replayed=64,
        batch=128,
        trace_width=0.05,
        evaluate_every=5,
        evaluation_fields=4,
    ),
}


def resolve_settings(preset: Preset, **changes: Unpack[TrainingOptions]) -> TrainingSettings:
    """Return the settings of `preset`, validated, with `changes` applied."""
    return PRESETS[validate_choice("preset", preset, PRESETS)].replace(**changes)
