"""The RK4 step size: its selection and its stability check."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixkern.domain.modes import synthesize_velocity
from mixkern.flows.flow import Flow
from mixkern.solver.amplitude_sampling import AmplitudeFunction, AmplitudeSampler, find_unresolved_steps
from mixkern.support.parallel import raise_if_cancelled
from mixkern.support.typing import FloatArray
from mixkern.support.validation import validate_real_array

type Amplitudes = ArrayLike | AmplitudeFunction

DEFAULT_CFL = 1.65  # dt · max_frequency; it gives the paper's dt = 0.001 on the benchmark
RK4_STABILITY_LIMIT = 2 * math.sqrt(2)  # the extent of the stability region on the imaginary axis
MAX_DIFFUSION_NUMBER = 0.25  # dt (k_flow + k_domain)² / Pe
MAX_FORCING_NUMBER = 0.1  # dt times the damping rate of the forced modes
MAX_STEPS = 10**8

# Diffusion may shorten the advective step by this factor, or to this many steps. If it requires more, it damps the
# field before the flow moves it.
MAX_DIFFUSIVE_REFINEMENT = 100
MAX_DIFFUSIVE_STEP_COUNT = 400

POINTS_PER_WAVELENGTH = 32  # at which the velocity's maximum is sampled
FREQUENCY_BLOCK_SIZE = 2**15  # numbers in a temporary array, which should stay in cache
FREQUENCY_BLOCK_ROWS = 32

# Sampling of amplitudes(t).
INITIAL_STEP_COUNT = 13
STEP_COUNT_MARGIN = 1.02  # finer samples usually reveal a slightly larger maximum
MIN_STEPS_PER_PROBE = 0.85  # with fewer, an unresolved step is refined; with more, it may be integrated instead
MAX_UNRESOLVED_FRACTION = 0.1  # of the steps
MAX_REFINED_STEP_COUNT = 2**19


class IntervalSpec(NamedTuple):
    """The duration of an interval of constant amplitudes, and optional bounds that hold for all its amplitudes.

    With `max_frequency`, all amplitudes share one plan, so results are smooth in them. `strain_rate` sets the strength
    of the spectral filter. `None` takes either from each row of amplitudes.
    """

    duration: float
    max_frequency: float | None = None
    strain_rate: float | None = None


class StepSizeSelector:
    """The RK4 step for a flow: a given upper bound `dt`, which is checked, or else a stable and accurate one.

    Both depend on the *frequency* max(|u| kx + |v| ky) at the largest `wavenumbers` (ky, kx), which bounds the
    advection frequency of any mode. The maximum is taken over at most `shape` points on the flow's period.
    `forcing_rate` is the typical rate at which diffusion and decay damp the forced modes.
    """

    def __init__(
        self,
        flow: Flow,
        wavenumbers: FloatArray,
        shape: ArrayLike,
        peclet: float = math.inf,
        dt: float | None = None,
        forcing_rate: float = 0.0,
    ) -> None:
        self.dt = dt
        ky, kx = wavenumbers
        ny, nx = np.clip(POINTS_PER_WAVELENGTH * np.array(flow.bandwidth), 1, np.asarray(shape))
        u, v = synthesize_velocity(flow.modes, flow.streamfunction, flow.mean, flow.period, (ny, nx)).swapaxes(0, 1)
        self._frequencies = np.stack([kx * u + ky * v, kx * u - ky * v], axis=1).reshape(len(flow), -1)
        self._strain_gram_matrix = 2 * flow.enstrophy_gram_matrix

        # The integrating factor is exact for diffusion alone. Its error comes from modes that the flow couples and
        # that decay at different rates within a step. The largest rms wavenumber of a basis flow sets that difference.
        wavenumber_squared = (flow.wavenumbers**2).sum(axis=1)
        energy = np.abs(flow.streamfunction) ** 2 * wavenumber_squared
        total_energy = np.maximum(energy.sum(axis=1), np.finfo(float).tiny)
        flow_wavenumber = np.sqrt(energy @ wavenumber_squared / total_energy).max()
        domain_wavenumber = 2 * np.pi / min(flow.period)
        self._diffusive_dt = float(MAX_DIFFUSION_NUMBER * peclet / (flow_wavenumber + domain_wavenumber) ** 2)
        self._forcing_dt = MAX_FORCING_NUMBER / forcing_rate if forcing_rate else math.inf

    def compute_frequencies(self, rows: FloatArray) -> FloatArray:
        """Return the frequency of each row of amplitudes (n, m)."""
        if len(rows) * self._frequencies.shape[1] <= FREQUENCY_BLOCK_SIZE:
            return np.abs(rows @ self._frequencies).max(axis=1)
        frequencies = np.zeros(len(rows))
        point_count = FREQUENCY_BLOCK_SIZE // min(len(rows), FREQUENCY_BLOCK_ROWS)
        for first_row in range(0, len(rows), FREQUENCY_BLOCK_ROWS):
            raise_if_cancelled()
            block_rows = slice(first_row, first_row + FREQUENCY_BLOCK_ROWS)
            for first_point in range(0, self._frequencies.shape[1], point_count):
                block = rows[block_rows] @ self._frequencies[:, first_point : first_point + point_count]
                np.maximum(frequencies[block_rows], np.abs(block, out=block).max(axis=1), out=frequencies[block_rows])
        return frequencies

    def compute_max_frequency(self, amplitudes: FloatArray) -> float:
        """Return the largest frequency among amplitudes (..., m)."""
        return max(self.compute_frequencies(amplitudes.reshape(-1, len(self._frequencies))).tolist(), default=0.0)

    def compute_max_frequency_on_sphere(self, axes: FloatArray) -> float:
        """Return the largest frequency of the amplitudes `z @ axes`, over all unit vectors z."""
        return float(np.hypot.reduce(axes @ self._frequencies, axis=0, initial=0).max())

    def compute_strain_rates(self, rows: FloatArray) -> FloatArray:
        """Return the rms of ``|∇u|`` over space for each row of amplitudes (..., m)."""
        return np.sqrt(np.abs(np.vecdot(rows @ self._strain_gram_matrix, rows)))

    def compute_rms_strain_rate(self, amplitudes: FloatArray) -> float:
        """Return the rms of ``|∇u|`` over space and over the rows of amplitudes (..., m)."""
        return math.sqrt(np.mean(self.compute_strain_rates(amplitudes.reshape(-1, len(self._frequencies))) ** 2))

    def compute_max_dt(self, frequency: float, duration: float = 0.0) -> float:
        """Return the upper bound on the step, which is infinite if advection is zero and the diagonal is exact."""
        if self.dt is not None:
            return self.dt
        advective_dt = DEFAULT_CFL / frequency if frequency else math.inf
        shortest_dt = advective_dt / MAX_DIFFUSIVE_REFINEMENT
        if duration:
            shortest_dt = min(shortest_dt, duration / MAX_DIFFUSIVE_STEP_COUNT)
        return min(advective_dt, max(self._diffusive_dt, shortest_dt), self._forcing_dt)

    def compute_step_count(self, frequency: float, duration: float) -> int:
        """Return the number of equal steps for an interval."""
        count = duration / self.compute_max_dt(frequency, duration) if frequency < math.inf else math.inf
        step_count = round_up_step_count(count, duration)
        check_stability(duration / step_count, frequency)
        return step_count

    def sample_amplitudes(
        self, function: AmplitudeFunction, start: float, stop: float, run_duration: float | None = None
    ) -> FloatArray:
        """Return `function` at every half step from `start` to `stop`, as (2 step_count + 1, m).

        Without a given `dt`, the steps are shortened until they suit the largest amplitudes and resolve every feature
        longer than 1/500 of `run_duration`, which defaults to the interval's duration.
        """
        duration = stop - start
        sampler = AmplitudeSampler(function, len(self._frequencies), start, stop)
        samples = sampler.sample_half_steps(
            INITIAL_STEP_COUNT if self.dt is None else self.compute_step_count(0, duration)
        )
        required_count = self.compute_step_count(self.compute_max_frequency(samples), duration)
        if self.dt is not None:
            return samples
        probe_positions, probes = sampler.sample_probes(duration / run_duration if run_duration else 1.0)
        while True:
            if required_count > len(samples) // 2:
                samples = sampler.sample_half_steps(math.ceil(STEP_COUNT_MARGIN * required_count))
            step_count = len(samples) // 2
            is_unresolved = find_unresolved_steps(samples, probe_positions, probes)
            can_integrate = (
                step_count >= MIN_STEPS_PER_PROBE * len(probes) and is_unresolved.mean() <= MAX_UNRESOLVED_FRACTION
            )
            if is_unresolved.any() and not can_integrate:
                if step_count > MAX_REFINED_STEP_COUNT:
                    raise ValueError(
                        f"amplitudes(t) is not resolved by {step_count} steps from t = {start:g} to {stop:g}; it must "
                        "be a piecewise smooth function of t. Give dt, or pass piecewise-constant amplitudes to evolve"
                    )
                samples = sampler.sample_half_steps(2 * step_count + 1)
                continue
            sampler.correct_steps(samples, is_unresolved)
            required_count = self.compute_step_count(self.compute_max_frequency(samples), duration)
            if required_count <= step_count:
                return samples


def round_up_step_count(count: float, duration: float) -> int:
    """Return `count` rounded up to at least 1, ignoring rounding error. `duration` is for the error message."""
    if not count <= MAX_STEPS:
        raise ValueError(
            f"duration {duration:g} needs {count:.3g} steps, over the limit of {MAX_STEPS:.0e}; "
            "check duration, dt and the size of the amplitudes"
        )
    return max(1, math.ceil(count - 1e-9))


def validate_schedule(
    flow: Flow, amplitudes: Amplitudes, times: ArrayLike
) -> tuple[FloatArray | AmplitudeFunction, FloatArray]:
    """Return validated amplitudes, as a function of time or as (..., interval, m), and validated times."""
    times = validate_real_array("times", times)
    if times.ndim != 1 or len(times) < 2 or (np.diff(times) <= 0).any():
        raise ValueError(
            "times must be a list of two or more increasing times, beginning with the start, "
            f"not {np.array2string(times, threshold=8)}"
        )
    if callable(amplitudes):
        return amplitudes, times
    rows = flow.validate_amplitudes(amplitudes)
    interval_count = len(times) - 1
    if rows.ndim == 1:
        return np.tile(rows, (interval_count, 1)), times
    if rows.shape[-2] != interval_count:
        raise ValueError(
            f"amplitudes must have one row for each of {interval_count} intervals, not the shape {rows.shape}"
        )
    return rows, times


def check_stability(dt: float, frequency: float) -> None:
    """Raise `ValueError` if RK4 can diverge at this step and frequency."""
    if dt * frequency > RK4_STABILITY_LIMIT:
        raise ValueError(
            f"dt = {dt:.3g} is unstable for this flow and grid; use dt = {DEFAULT_CFL / frequency:.2g}, or dt=None"
        )
