"""Observations, as functions of a batch of episodes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixkern.control.actions import build_action_set
from mixkern.control.episodes import EpisodeBatch
from mixkern.control.objectives import OBJECTIVE_FLOOR
from mixkern.control.problem import Problem
from mixkern.domain.grid import Grid
from mixkern.domain.modes import list_half_plane_modes
from mixkern.domain.norms import compute_sobolev_weights
from mixkern.envs.interface import ObservationKind, ObservationSpec
from mixkern.envs.scales import (
    compute_max_speed,
    compute_reference_variance,
    compute_value_range,
    sample_orthonormal_flows,
)
from mixkern.solver.observers import FrameSampler, ModeReader, PointReader, write_combinations, write_harmonics
from mixkern.support.typing import Array
from mixkern.support.validation import check_element_count

OBSERVATION_SIZE = 83
FRAME_COUNT = 5
VELOCITY_CHANNEL_COUNT = 2
HARMONICS = np.arange(1, 5)  # four harmonics of θ separate the eight angles that discrete actions reach

# A truncated series overshoots the range of the exact solution. This margin, in widths of that range, is seven
# standard deviations of a field whose whole variance has become noise at the cutoff.
_OVERSHOOT_MARGIN = 3.0
_NOISE_MARGIN = 7.0  # in standard deviations
_ROUNDOFF_MARGIN = 1.001


@dataclass(frozen=True, eq=False)
class ObservationOptions:
    """The validated arguments that select an observation."""

    kind: ObservationKind
    radius: float
    sensor_positions: Array  # (n, 2), rows (x, y); empty for the other kinds
    sensor_history: int
    sensor_noise: float


class Observation(ABC):
    """A function of episodes that are compatible with those that it was built for.

    Attributes
    ----------
    spec : ObservationSpec
        The shape, bounds and layout.
    frame_sampler : FrameSampler or None
        The sampler of the frames that the environment must record, during each interval, in the last channels.
    """

    spec: ObservationSpec
    frame_sampler: FrameSampler | None = None

    def allocate_memory(self, generators: Sequence[np.random.Generator]) -> Array:
        """Return the array, with one row for each episode, in which `write_observations` keeps earlier values."""
        return np.empty((len(generators), 0))

    @abstractmethod
    def write_observations(self, episodes: EpisodeBatch, memory: Array, out: Array) -> None:
        """Fill `out`, of shape (count, *spec.shape), except for the frames."""


class FieldObservation(Observation):
    """The paper's observation: u, v and five frames of c over the last interval, oldest first, on 83 × 83 points."""

    def __init__(self, episodes: EpisodeBatch) -> None:
        flows = sample_orthonormal_flows(episodes.problem, OBSERVATION_SIZE)
        self._flows = flows.astype(np.float32, order="C").reshape(len(flows), -1)
        self.frame_sampler = FrameSampler(episodes.states, OBSERVATION_SIZE, FRAME_COUNT)
        bounds = np.empty((2, VELOCITY_CHANNEL_COUNT + FRAME_COUNT, OBSERVATION_SIZE, OBSERVATION_SIZE), np.float32)
        max_speed = _ROUNDOFF_MARGIN * compute_max_speed(flows)
        bounds[:, :VELOCITY_CHANNEL_COUNT] = np.reshape([-max_speed, max_speed], (2, 1, 1, 1))
        bounds[:, VELOCITY_CHANNEL_COUNT:] = _compute_scalar_bounds(episodes.problem).reshape(2, 1, 1, 1)
        self.spec = ObservationSpec("fields", bounds[0], bounds[1], field_offset=VELOCITY_CHANNEL_COUNT)

    def write_observations(self, episodes: EpisodeBatch, memory: Array, out: Array) -> None:
        """Write the velocity."""
        directions = episodes.parameterization.compute_directions(episodes.parameters)
        write_combinations(directions, self._flows, out.reshape(len(out), -1), episodes.workers)


class VectorObservation(Observation):
    """A vector that starts with the control and the time.

    The control is cos jθ and sin jθ for j = 1, ..., 4 with two flows, and otherwise the unit direction.
    """

    def __init__(self, problem: Problem) -> None:
        self.has_angle = build_action_set(problem).is_incremental
        self.time_index = 2 * len(HARMONICS) if self.has_angle else len(problem.flow)

    def _write_header(self, episodes: EpisodeBatch, out: Array) -> None:
        if self.has_angle:
            write_harmonics(episodes.parameters, len(HARMONICS), out)
        else:
            out[:, : self.time_index] = episodes.parameterization.compute_directions(episodes.parameters)
        out[:, self.time_index] = episodes.interval_index / episodes.problem.intervals

    def _allocate_bounds(self, size: int) -> Array:
        """Return (low, high), set for the header."""
        bounds = np.repeat(np.array([[-1], [1]], np.float32), size, axis=1)
        bounds[0, self.time_index] = 0
        return bounds


class SpectralObservation(VectorObservation):
    """The header, log10(Φ / Φ(0)), and the lowest modes, scaled so that the square of each entry is its fraction of Φ.

    Attributes
    ----------
    modes : ndarray, shape (p, 2)
        The observed modes (my, mx), numbered on the grid's period.
    is_observed : ndarray of bool, shape (2 p,)
        Which of their real and imaginary parts are entries. Walls make some imaginary parts zero.
    """

    def __init__(self, episodes: EpisodeBatch, radius: float) -> None:
        problem = episodes.problem
        super().__init__(problem)
        self.modes, self.is_observed, multiplicity = _list_independent_modes(problem.grid, radius)
        wavenumber_squared = ((2 * np.pi * self.modes / np.array(problem.grid.period)) ** 2).sum(axis=1)
        weights = multiplicity * compute_sobolev_weights(wavenumber_squared, length_scale=problem.length_scale)
        self._reader = ModeReader(episodes.states, self.modes, np.sqrt(weights), self.is_observed)
        self._zero_substitute = compute_reference_variance(problem) if problem.discretization.is_forced else None

        field_offset = self.time_index + 2
        bounds = self._allocate_bounds(field_offset + len(self._reader.is_stored))
        bounds[:, field_offset - 1] = self._reader.log_ratio_range
        bounds[:, field_offset:] *= _ROUNDOFF_MARGIN
        active_features = np.flatnonzero(np.concat([np.ones(field_offset, bool), self._reader.is_stored]))
        self.spec = ObservationSpec("spectral", bounds[0], bounds[1], self.time_index, field_offset, active_features)

    def write_observations(self, episodes: EpisodeBatch, memory: Array, out: Array) -> None:
        """Write the whole vector."""
        self._write_header(episodes, out)
        references = episodes.initial_mix_variance
        if self._zero_substitute is not None:
            references = np.where(references > OBJECTIVE_FLOOR, references, self._zero_substitute)
        self._reader.read_modes(episodes.states, episodes.mix_variance, references, out, episodes.workers)


class SensorObservation(VectorObservation):
    """The header, and the values of c at fixed points after each of the last intervals, oldest first.

    The memory has one row of readings for each time. Until its time, a row holds the normal deviates of its noise,
    so a restored state repeats its observations.
    """

    def __init__(self, episodes: EpisodeBatch, positions: Array, history_length: int, noise: float) -> None:
        super().__init__(episodes.problem)
        self.positions = positions
        self._noise = noise
        self._reader = PointReader(episodes.states, positions)
        self._time_count = episodes.problem.intervals + 1
        self._lags = np.arange(1 - history_length, 1)

        field_offset = self.time_index + 1
        size = field_offset + history_length * len(positions)
        bounds = self._allocate_bounds(size)
        scalar_bounds = _compute_scalar_bounds(episodes.problem)
        noise_margin = _NOISE_MARGIN * noise * np.abs(scalar_bounds).max()
        bounds[:, field_offset:] = (scalar_bounds + np.array([-noise_margin, noise_margin]))[:, None]
        self.spec = ObservationSpec(
            "sensors", bounds[0], bounds[1], self.time_index, field_offset, np.arange(size), history_length
        )

    def allocate_memory(self, generators: Sequence[np.random.Generator]) -> Array:
        """Return the readings (count, intervals + 1, n), filled with normal deviates if there is noise."""
        shape = (len(generators), self._time_count, len(self.positions))
        check_element_count("the sensor readings", int(np.prod(shape)))
        memory = np.zeros(shape, np.float32)
        if self._noise:
            for generator, deviates in zip(generators, memory, strict=True):
                generator.standard_normal(dtype=np.float32, out=deviates)
        return memory

    def write_observations(self, episodes: EpisodeBatch, memory: Array, out: Array) -> None:
        """Record the present readings, and write the whole vector."""
        self._write_header(episodes, out)
        readings = self._reader.read_points(episodes.states, episodes.workers)
        if self._noise:
            readings += self._noise * compute_rms(readings) * memory[:, episodes.interval_index]
        memory[:, episodes.interval_index] = readings
        time_indices = np.maximum(episodes.interval_index + self._lags, 0)
        out[:, self.spec.field_offset :] = memory.take(time_indices, axis=1).reshape(len(out), -1)


def build_observation(episodes: EpisodeBatch, options: ObservationOptions) -> Observation:
    """Return the observation that `options` selects, for episodes that are compatible with `episodes`."""
    match options.kind:
        case "fields":
            return FieldObservation(episodes)
        case "spectral":
            return SpectralObservation(episodes, options.radius)
        case "sensors":
            return SensorObservation(episodes, options.sensor_positions, options.sensor_history, options.sensor_noise)


def compute_rms(readings: Array) -> Array:
    """Return the root mean square over all axes but the first, with those axes kept. Noise is relative to it."""
    return np.sqrt(np.mean(readings**2, axis=tuple(range(1, readings.ndim)), keepdims=True))


def _compute_scalar_bounds(problem: Problem) -> Array:
    """Return (low, high) for point values of the discrete solution."""
    value_range = compute_value_range(problem)
    margin = _OVERSHOOT_MARGIN * value_range.width
    return np.array([value_range.low - margin, value_range.high + margin])


def _list_independent_modes(grid: Grid, radius: float) -> tuple[Array, Array, Array]:
    """Return the modes of up to `radius` wavelengths per side that determine all others.

    The other results are the mask of real and imaginary parts that can be nonzero, and the number of modes of the
    whole plane that each one represents.
    """
    modes = list_half_plane_modes(radius, grid.boundary)
    if not grid.has_walls:
        return modes, np.ones(2 * len(modes), bool), np.full(len(modes), 2.0)
    modes = modes[modes[:, 0] >= 0]
    is_wall = np.array(grid.boundary) == "wall"
    is_complex = ((modes > 0) & ~is_wall).any(axis=1)
    is_observed = np.column_stack([np.ones_like(is_complex), is_complex]).ravel()
    return modes, is_observed, np.where(modes.all(axis=1), 4.0, 2.0)
