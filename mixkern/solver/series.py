"""The coefficients of the Chebyshev series for exp(dt A), with A = advection − damping.

The numerical range of A lies in an ellipse z = center + capacity · w + eccentricity / w, for ``|w| = 1``. The Faber
polynomials of an ellipse are scaled Chebyshev polynomials, and the Faber coefficients of a function are its Fourier
coefficients on the ellipse. Without damping the ellipse is a segment of the imaginary axis, and they are Bessel
functions. `kernels.chebyshev` sums the series.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from mixkern.solver.equation import FILTER_ORDER
from mixkern.support.typing import ComplexArray, FloatArray

MAX_DEGREE = 256
QUADRATURE_POINT_COUNT = 4 * MAX_DEGREE


class SeriesAccuracy(NamedTuple):
    """The accuracy of one step, relative to the norm of the state."""

    tolerance: float  # the largest neglected coefficient
    max_growth_exponent: float  # dt times the ellipse's right end; cancellation amplifies rounding by its exponential


ACCURACY = {np.dtype(np.float64): SeriesAccuracy(1e-9, 8.0), np.dtype(np.float32): SeriesAccuracy(2e-7, 2.0)}

# The candidates that `design_series` compares.
_STEP_COUNT_FACTORS = np.array([1, 1.1, 1.25, 1.5, 2, 4, 16])
_GROWTH_FRACTIONS = np.array([1, 1 / 2, 1 / 4, 1 / 16, 1 / 64, 1 / 1024])[:, None, None]
_LEFT_MARGINS = np.array([0.3, 1])[:, None]  # relative to the right margin
_WIDTH_FACTORS = np.array([1, 1.05, 1.15, 1.3, 1.6, 2.2, 3])
_LOG_RADII = np.geomspace(0.05, 8, 20)
_WAVENUMBER_FRACTIONS = np.linspace(0, 1, 25)[1:]


class OperatorBounds(NamedTuple):
    """Rates at the cutoff, which bound the numerical range of A, and the uniform decay rate."""

    frequency: float
    diffusion_rate_y: float
    diffusion_rate_x: float
    filter_rate: float
    decay_rate: float


@dataclass(frozen=True, eq=False)
class Series:
    """The steps of one interval, and the recurrence of each for S = (A + decay_rate − center) / capacity."""

    step_count: int
    center: float
    capacity: float
    beta: float
    coefficients: FloatArray
    forcing_coefficients: FloatArray

    @property
    def degree(self) -> int:
        """The number of operator applications in one step."""
        return len(self.coefficients) - 1


class _Ellipses(NamedTuple):
    """Arrays of equal shape, in units of 1 / dt."""

    center: Any
    capacity: Any
    eccentricity: Any


@functools.lru_cache(maxsize=1024)
def design_series(
    bounds: OperatorBounds,
    duration: float,
    dtype: np.dtype[Any],
    min_step_count: int,
    step_multiple: int,
    max_degree: int,
) -> Series:
    """Return the series with the fewest operator applications over `duration`.

    Its number of steps is at least `min_step_count` and a multiple of `step_multiple`.
    """
    accuracy = ACCURACY[dtype]
    step_counts = np.unique(step_multiple * np.ceil(min_step_count * _STEP_COUNT_FACTORS / step_multiple))
    ellipses = _list_ellipses(bounds, duration / step_counts, accuracy.max_growth_exponent)
    degrees = _bound_degrees(ellipses, accuracy.tolerance)
    costs = np.where(degrees <= max_degree, step_counts[:, None] * degrees, np.inf)
    if np.isinf(costs.min()):
        return design_series(bounds, duration, dtype, int(step_counts[-1]), step_multiple, max_degree)
    best = np.unravel_index(costs.argmin(), costs.shape)
    center, capacity, eccentricity = (float(parameter[best]) for parameter in ellipses)
    step_count = int(step_counts[best[0]])
    dt = duration / step_count

    circle = np.exp(2j * np.pi / QUADRATURE_POINT_COUNT * np.arange(QUADRATURE_POINT_COUNT))
    exponents = center + capacity * circle + eccentricity / circle
    coefficients = _compute_faber_coefficients(np.exp(exponents))[: math.ceil(degrees[best]) + 1]
    degree = max(1, int(np.flatnonzero(np.abs(coefficients) > accuracy.tolerance)[-1]))
    exponents -= bounds.decay_rate * dt
    response = np.divide(np.expm1(exponents), exponents, out=np.ones_like(exponents), where=exponents != 0)
    beta = -eccentricity / capacity
    return Series(
        step_count=step_count,
        center=center / dt,
        capacity=capacity / dt,
        beta=beta,
        coefficients=_convert_to_second_kind(math.exp(-bounds.decay_rate * dt) * coefficients[: degree + 1], beta),
        forcing_coefficients=_convert_to_second_kind(dt * _compute_faber_coefficients(response)[: degree + 1], beta),
    )


def _list_ellipses(bounds: OperatorBounds, dts: FloatArray, max_growth_exponent: float) -> _Ellipses:
    """Return ellipses (dt, candidate) that contain the numerical range of dt A.

    A mode at a fraction s of the cutoff has a frequency of at most s times the largest. The range therefore lies
    between the curve of the least damped modes and the most damped corner of the spectrum.
    """
    s = _WAVENUMBER_FRACTIONS
    min_damping = min(bounds.diffusion_rate_y, bounds.diffusion_rate_x) * s**2 + bounds.filter_rate * s**FILTER_ORDER
    max_damping = bounds.diffusion_rate_y + bounds.diffusion_rate_x + 2 * bounds.filter_rate
    real_parts = -dts[:, None, None] * np.append(min_damping, max_damping)
    imaginary_parts = dts[:, None, None] * bounds.frequency * np.append(s, 1)

    right_ends = max_growth_exponent * _GROWTH_FRACTIONS
    real_axes = (dts[:, None, None, None] * max_damping + (1 + _LEFT_MARGINS) * right_ends) / 2 * _WIDTH_FACTORS
    centers = (right_ends - real_axes).reshape(len(dts), -1)
    real_axes = real_axes.reshape(centers.shape)
    offsets = (real_parts - centers[..., None]) / real_axes[..., None]
    imaginary_axes = (imaginary_parts / np.sqrt(1 - offsets**2)).max(axis=-1)
    return _Ellipses(centers, (real_axes + imaginary_axes) / 2, (real_axes - imaginary_axes) / 2)


def _bound_degrees(ellipses: _Ellipses, tolerance: float) -> FloatArray:
    """Return the degree beyond which Cauchy's estimate puts the coefficients of exp below `tolerance`."""
    center, capacity, eccentricity = (parameter[..., None] for parameter in ellipses)
    radii = np.exp(_LOG_RADII)
    log_maxima = center + capacity * radii + eccentricity / radii
    degrees: FloatArray = ((log_maxima - math.log(tolerance)) / _LOG_RADII).min(axis=-1)
    return degrees


def _compute_faber_coefficients(boundary_values: ComplexArray) -> FloatArray:
    coefficients: FloatArray = scipy.fft.fft(boundary_values, norm="forward").real
    return coefficients


def _convert_to_second_kind(coefficients: FloatArray, beta: float) -> FloatArray:
    """Rewrite a Faber series in the polynomials P[j + 1] = S P[j] + beta P[j − 1], with P[0] = 1 and P[1] = S.

    The Faber polynomials are P[j] + beta P[j − 2]. In this basis Clenshaw's recurrence needs no special last step.
    """
    converted = coefficients.copy()
    converted[:-2] += beta * coefficients[2:]
    return converted
