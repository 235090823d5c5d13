"""Random protocols, from which local minimizations start."""

import math

import numpy as np

from mixkern.control.problem import Problem
from mixkern.support.typing import Array

MAX_SEGMENT_COUNT = 6  # subintervals of a random protocol, each with its own rate of rotation
MAX_INCREMENT_SCALE = 1.0  # radians per interval; a faster rotation is aliased
SYMMETRY_BREAKING_NOISE = 0.05  # all noise scales are in radians
PERTURBATION_NOISE = 0.3
BUMP_HEIGHT = 1.0
BUMP_WIDTH_RANGE = (0.03, 0.2)  # fractions of the horizon
TIME_SHIFT_SCALE = 0.04  # a fraction of the horizon


class ProtocolSampler:
    """Draws the parameters (intervals, ...) of protocols whose direction rotates about as fast as the flow strains.

    With more than two flows, each rotation takes place in a random plane.
    """

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._rng = rng
        self._interval_count = problem.intervals
        self._parameter_shape = problem.parameterization.parameter_shape
        basis = problem.constraint.orthonormal_basis
        strain_rate = math.sqrt(2 * abs(np.trace(basis @ problem.flow.enstrophy_gram_matrix @ basis.T)) / len(basis))
        total_rotation = max(strain_rate * problem.horizon, math.pi)
        self._increment_scale = min(total_rotation / problem.intervals, MAX_INCREMENT_SCALE)

    def sample_protocol(self) -> Array:
        """Return a protocol that rotates at a random rate in each of a few subintervals."""
        boundaries = self._rng.integers(1, self._interval_count + 1, self._rng.integers(MAX_SEGMENT_COUNT))
        protocol = self.sample_first_interval()
        for interval_count in sorted([*boundaries, self._interval_count]):
            protocol = self.extend_protocol(protocol, interval_count)
        return self.add_noise(protocol)

    def add_noise(self, protocol: Array) -> Array:
        """Return `protocol` with just enough noise to break its symmetries."""
        return protocol + self._sample_noise(SYMMETRY_BREAKING_NOISE, len(protocol))

    def sample_first_interval(self) -> Array:
        """Return a protocol of one interval, with a uniformly distributed direction."""
        if not self._parameter_shape:
            return self._rng.uniform(-math.pi, math.pi, 1)
        direction = self._rng.normal(size=(1, *self._parameter_shape))
        return direction / np.linalg.norm(direction)

    def extend_protocol(self, protocol: Array, interval_count: int) -> Array:
        """Return `protocol` extended to `interval_count` intervals by a rotation at a random constant rate."""
        angles = self._rng.normal(0, self._increment_scale) * np.arange(1, interval_count - len(protocol) + 1)
        if not self._parameter_shape:
            return np.concat([protocol, protocol[-1] + angles])
        direction = protocol[-1] / np.linalg.norm(protocol[-1])
        tangent = self._rng.normal(size=self._parameter_shape)
        tangent -= (tangent @ direction) * direction
        if len(tangent) > 1:  # a single flow has no tangent, and can only be reversed
            tangent /= np.linalg.norm(tangent)
        return np.concat([protocol, np.outer(np.cos(angles), direction) + np.outer(np.sin(angles), tangent)])

    def perturb_protocol(self, protocol: Array) -> Array:
        """Return a protocol that is likely to lie in a neighboring basin of the objective."""
        times = (np.arange(len(protocol)) + 0.5) / len(protocol)
        offsets = (times - self._rng.random()) / self._rng.uniform(*BUMP_WIDTH_RANGE)
        match self._rng.choice(["bump", "suffix", "time shift", "noise"]):
            case "bump":
                return protocol + np.multiply.outer(np.exp(-(offsets**2)), self._sample_noise(BUMP_HEIGHT, 1)[0])
            case "suffix":
                prefix_length = self._rng.integers(len(protocol) // 2, len(protocol))
                return self.extend_protocol(protocol[: max(1, prefix_length)], len(protocol))
            case "time shift":
                shifted_times = times + self._rng.normal(0, TIME_SHIFT_SCALE) * np.tanh(offsets)
                continuous = protocol if self._parameter_shape else np.unwrap(protocol)
                return np.apply_along_axis(lambda values: np.interp(shifted_times, times, values), 0, continuous)
        return protocol + self._sample_noise(PERTURBATION_NOISE, len(protocol))

    def _sample_noise(self, scale: float, interval_count: int) -> Array:
        """Return Gaussian parameters whose rms norm in each interval is `scale`."""
        component_scale = scale / math.sqrt(math.prod(self._parameter_shape))
        return self._rng.normal(0, component_scale, (interval_count, *self._parameter_shape))
