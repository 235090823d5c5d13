"""The choice between RK4 and the Chebyshev series for an interval of constant amplitudes."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from mixkern.solver.series import MAX_DEGREE, OperatorBounds, Series, design_series
from mixkern.solver.time_step import StepSizeSelector, round_up_step_count

type Scheme = Literal["rk4", "chebyshev"]

RK4_STAGE_COUNT = 4

# RK4 loses the fraction (ω dt)⁶ / 72 of a mode's variance in each step. An automatically chosen RK4 step keeps that
# loss, at half the cutoff, below a fraction of the loss to diffusion.
MAX_NUMERICAL_DAMPING_FRACTION = 0.005
MIN_CFL = 0.2  # the loss at half the cutoff is then 1e-8 per step

FREQUENCY_MARGIN = 1.01  # the series diverges outside its ellipse, and the frequency is a maximum over samples
FREQUENCY_LEVELS_PER_OCTAVE = 32  # frequencies are rounded up to these levels, so that similar amplitudes share a plan
MIN_PHASE = 0.01  # frequency · duration; it keeps the ellipse, and the gradient at zero amplitude, nondegenerate

# Limits on one step of the series.
MAX_STEP_DIFFUSION = 32.0  # dt · largest diffusion rate; the tolerance is relative to the state before it decays
MAX_STEP_NS = 1e9  # a step cannot be interrupted
MAX_STEP_MODES = 2**26  # degree · retained modes; a gradient stores every term of a step
MIN_DEGREE_LIMIT = 48
PHASE_PER_DEGREE = 0.72  # frequency · dt that a series of the largest degree covers
PHASE_PER_CUTOFF_MODE = 4.0  # the resolution monitor samples only between steps
MIN_PHASE_LIMIT = 48.0


class Stepping(NamedTuple):
    """How an interval is divided into steps."""

    dt: float
    step_count: int
    filter_rate: float = 0.0
    series: Series | None = None  # None selects RK4

    @property
    def sweep_count(self) -> int:
        """The number of operator applications in the interval."""
        return self.step_count * (RK4_STAGE_COUNT if self.series is None else self.series.degree)


@dataclass(frozen=True, eq=False)
class SchemeSelector:
    """Divides intervals into steps of `scheme`, or for `None` of the scheme with fewer operator applications."""

    scheme: Scheme | None
    step_size_selector: StepSizeSelector
    bounds: OperatorBounds  # at zero amplitude
    dtype: np.dtype[Any]
    cutoff: tuple[int, int]
    sweep_cost_ns: float
    is_forced: bool

    def select_stepping(self, duration: float, frequency: float, filter_rate: float, step_multiple: int) -> Stepping:
        """Return the steps for an interval. A series takes a multiple of `step_multiple` steps."""
        selector = self.step_size_selector
        if self.scheme == "chebyshev" and duration > 0:
            return self._select_series(duration, frequency, filter_rate, step_multiple)
        step_count = selector.compute_step_count(frequency, duration)
        is_diagonal = frequency == 0 and not self.is_forced  # the integrating factor is then exact
        if self.scheme == "rk4" or selector.dt is not None or duration == 0 or is_diagonal:
            return Stepping(duration / step_count, step_count, filter_rate)

        step_count = max(step_count, math.ceil(duration * frequency / self._compute_low_damping_cfl(frequency)))
        rk4 = Stepping(duration / step_count, step_count, filter_rate)
        if rk4.sweep_count <= duration * max(frequency, self._diffusion_rate / 2):  # less than any series needs
            return rk4
        series = self._select_series(duration, frequency, filter_rate, step_multiple)
        return series if series.sweep_count < rk4.sweep_count else rk4

    @property
    def _diffusion_rate(self) -> float:
        return self.bounds.diffusion_rate_y + self.bounds.diffusion_rate_x

    def _compute_low_damping_cfl(self, frequency: float) -> float:
        """Solve (CFL / 2)⁶ / (72 dt) = fraction · 2 · diffusion_rate / 4, for dt = CFL / frequency."""
        if frequency == 0:
            return math.inf
        fifth_power = 72 * 2**6 * MAX_NUMERICAL_DAMPING_FRACTION * self._diffusion_rate / (2 * frequency)
        return max(MIN_CFL, math.pow(fifth_power, 1 / 5))

    def _select_series(self, duration: float, frequency: float, filter_rate: float, step_multiple: int) -> Stepping:
        mode_count = (2 * self.cutoff[0] + 1) * (self.cutoff[1] + 1)
        affordable_degree = min(MAX_STEP_NS / self.sweep_cost_ns, MAX_STEP_MODES / mode_count, MAX_DEGREE)
        max_degree = max(int(affordable_degree), MIN_DEGREE_LIMIT)
        max_phase = min(PHASE_PER_DEGREE * max_degree, max(PHASE_PER_CUTOFF_MODE * max(self.cutoff), MIN_PHASE_LIMIT))
        phase = max(FREQUENCY_MARGIN * frequency * duration, MIN_PHASE)
        round_up_step_count(max(phase, duration * self._diffusion_rate) / RK4_STAGE_COUNT, duration)
        phase = 2 ** (math.ceil(FREQUENCY_LEVELS_PER_OCTAVE * math.log2(phase)) / FREQUENCY_LEVELS_PER_OCTAVE)
        count = max(phase / max_phase, duration * self._diffusion_rate / MAX_STEP_DIFFUSION)
        if self.step_size_selector.dt is not None:
            count = max(count, duration / self.step_size_selector.dt)
        bounds = self.bounds._replace(frequency=phase / duration, filter_rate=filter_rate)
        min_step_count = round_up_step_count(count, duration)
        series = design_series(bounds, duration, self.dtype, min_step_count, step_multiple, max_degree)
        return Stepping(duration / series.step_count, series.step_count, filter_rate, series)
