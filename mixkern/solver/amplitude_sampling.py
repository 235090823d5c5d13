"""Sampling a function `amplitudes(t)` at the stage times of equal RK4 steps.

Equally spaced samples can miss a short pulse, or alias a periodic signal to a constant. They are therefore compared
with *probes*: further samples at irregular times.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mixkern.support.parallel import raise_if_cancelled
from mixkern.support.typing import BoolArray, FloatArray
from mixkern.support.validation import check_element_count, validate_real_array

type AmplitudeFunction = Callable[[float], ArrayLike]

PROBE_COUNT = 1024  # over a whole run; no gap between probes exceeds 2 / PROBE_COUNT of it
MIN_PROBE_COUNT = 8  # in one interval
MAX_RELATIVE_SECOND_DIFFERENCE = 0.005  # over half steps, relative to the largest amplitude
MAX_RELATIVE_PROBE_ERROR = MAX_RELATIVE_SECOND_DIFFERENCE / 4  # twice what that second difference accounts for
QUADRATURE_POINT_COUNT = 256  # in a step that contains a discontinuity
EVALUATION_CHUNK_SIZE = 2**14  # calls between checks for cancellation
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class AmplitudeSampler:
    """Evaluates and validates `amplitudes(t)` on one interval."""

    def __init__(self, function: AmplitudeFunction, flow_count: int, start: float, stop: float) -> None:
        self._function = function
        self._flow_count = flow_count
        self._start = start
        self._stop = stop

    def sample_half_steps(self, step_count: int) -> FloatArray:
        """Return the amplitudes at every half step, as (2 step_count + 1, m)."""
        check_element_count("sampling amplitudes(t)", 2 * step_count * self._flow_count)
        return self._evaluate(np.linspace(self._start, self._stop, 2 * step_count + 1))

    def sample_probes(self, run_fraction: float) -> tuple[FloatArray, FloatArray]:
        """Return probe positions in (0, 1) and their amplitudes, for an interval that is `run_fraction` of the run."""
        indices = np.arange(max(MIN_PROBE_COUNT, math.ceil(PROBE_COUNT * run_fraction)))
        positions = (indices + (0.5 + _GOLDEN_RATIO * indices**2) % 1) / len(indices)
        return positions, self._evaluate(self._start + (self._stop - self._start) * positions)

    def correct_steps(self, samples: FloatArray, is_unresolved: BoolArray) -> None:
        """Change the middle sample of each unresolved step so that Simpson's rule gives the step's true integral."""
        dt = (self._stop - self._start) / len(is_unresolved)
        positions = (np.arange(QUADRATURE_POINT_COUNT) + 0.5) / QUADRATURE_POINT_COUNT
        for step in np.flatnonzero(is_unresolved):
            mean = self._evaluate(self._start + dt * (step + positions)).mean(axis=0)
            samples[2 * step + 1] = (6 * mean - samples[2 * step] - samples[2 * step + 2]) / 4

    def _evaluate(self, times: FloatArray) -> FloatArray:
        samples = np.empty((len(times), self._flow_count))
        for first in range(0, len(times), EVALUATION_CHUNK_SIZE):
            raise_if_cancelled()
            chunk = slice(first, first + EVALUATION_CHUNK_SIZE)
            # Each result is copied, because the function may return the same array on every call.
            rows = [np.array(self._function(time), subok=True) for time in times[chunk].tolist()]
            values = validate_real_array("amplitudes(t)", rows)
            if values.shape[1:] != (self._flow_count,):
                raise ValueError(
                    f"amplitudes(t) must return shape ({self._flow_count},), one number for each basis flow, "
                    f"not {values.shape[1:]}"
                )
            samples[chunk] = values
        return samples


def find_unresolved_steps(samples: FloatArray, probe_positions: FloatArray, probes: FloatArray) -> BoolArray:
    """Return whether each step has too large a second difference, or a probe that its samples do not predict."""
    scale = max(np.abs(samples).max(), np.abs(probes).max())
    is_curved = np.abs(np.diff(samples, 2, axis=0)).max(axis=1) > MAX_RELATIVE_SECOND_DIFFERENCE * scale
    is_curved = np.pad(is_curved, 1)
    is_unresolved: BoolArray = is_curved[:-1:2] | is_curved[1::2] | is_curved[2::2]

    fractions, indices = np.modf(probe_positions * (len(samples) - 1))
    indices = indices.astype(int)
    interpolated = samples[indices] + fractions[:, None] * (samples[indices + 1] - samples[indices])
    is_missed = np.abs(probes - interpolated).max(axis=1) > MAX_RELATIVE_PROBE_ERROR * scale
    is_unresolved[indices[is_missed] // 2] = True
    return is_unresolved


def subdivide_steps(samples: FloatArray, factor: int) -> FloatArray:
    """Return the samples for steps `factor` times shorter, from the parabola through the three samples of each step."""
    s = np.arange(2 * factor)[:, None] / (2 * factor)
    start = samples[:-1:2, None]
    middle = samples[1::2, None]
    end = samples[2::2, None]
    interpolated = (1 - s) * (1 - 2 * s) * start + 4 * s * (1 - s) * middle + s * (2 * s - 1) * end
    return np.concat([interpolated.reshape(-1, samples.shape[1]), samples[-1:]])
