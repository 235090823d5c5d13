"""Separating the modes of a sampled flow from the rounding error of its samples.

Rounding spreads noise over every mode, and the cost of a time step grows with the number of modes. The precision is
inferred from the values, not from the dtype, because text files, packed integers and lists all arrive as float64.
"""

from typing import NamedTuple

import numpy as np

from mixkern.support.typing import Array, ComplexArray, FloatArray

# Size of a coefficient, relative to the rms of the samples, below which it is floating-point error
FLOAT64_FLOOR = 1e-14
FLOAT32_FLOOR = 2e-7

# Rounding error is white, so the modes above half the Nyquist limit contain at least this fraction of its power.
MIN_OUTER_POWER_FRACTION = 1 / 8

MAX_PLATEAU_AMPLITUDE = 2e-5  # relative rms up to which a flat spectrum is noise even if no rounding step is found
_MAX_PLATEAU_RATIO = 3.0  # between the median coefficients at low and at high mode numbers
_MIN_PLATEAU_SIZE = 4  # coefficients in each of those two ranges
_MAX_PLATEAU_PEAK = 6.0  # largest noise coefficient, over the median

_SAMPLE_SIZE = 256
_MIN_DIGITS = 3  # values with fewer significant digits are exact
_MIN_LEVEL_COUNT = 64  # values on fewer equally spaced levels are exact
_MAX_LEVEL_COUNT = 2**16


class NoiseLevel(NamedTuple):
    """The rounding error of one sampled basis flow."""

    floor: float  # any real or imaginary part of at most this size is noise
    power: float  # upper bound on the mean square of the remaining noise


def estimate_noise(components: FloatArray, coefficients: ComplexArray, nyquist_fractions: FloatArray) -> NoiseLevel:
    """Estimate the rounding error of `components` (c, ny, nx), whose Fourier coefficients are `coefficients` (c, p).

    `nyquist_fractions` (p,) is the larger of each mode's two mode numbers, relative to the Nyquist limit.
    """
    rms = np.sqrt(np.einsum("cyx,cyx->", components, components) / components[0].size)
    samples = [_select_sample(component) for component in components]
    has_float32 = any(sample.size > 0 and _is_representable(sample, np.float32) for sample in samples)
    floor = rms * (FLOAT32_FLOOR if has_float32 else FLOAT64_FLOOR)

    is_outer = nyquist_fractions > 0.5
    magnitudes = np.abs(coefficients)
    if not (magnitudes[:, is_outer] > FLOAT64_FLOOR * rms).any():
        return NoiseLevel(floor, 0.0)
    rounding_power = sum(map(_bound_rounding_power, components, samples, strict=True))
    power = min(rounding_power, compute_power(magnitudes[:, is_outer]) / MIN_OUTER_POWER_FRACTION)

    # A change of unit after rounding hides the step, but leaves a flat spectrum. Peaks above it are true modes.
    plateau = _find_plateau(magnitudes, nyquist_fractions, FLOAT64_FLOOR * rms)
    plateau_power = compute_power(np.minimum(magnitudes[:, is_outer], _MAX_PLATEAU_PEAK * plateau))
    if plateau_power <= MAX_PLATEAU_AMPLITUDE**2 * compute_power(coefficients):
        power = max(power, plateau_power / MIN_OUTER_POWER_FRACTION)
    return NoiseLevel(floor, power)


def remove_noise(coefficients: ComplexArray, noise: NoiseLevel) -> ComplexArray:
    """Zero the smallest real and imaginary parts of `coefficients` (p,), up to a total power of `noise.power`."""
    parts = np.ascontiguousarray(coefficients).view(float)
    is_noise = np.abs(parts) <= noise.floor
    if noise.power > 0:
        powers = 2 * parts**2
        candidates = np.sort(powers[powers <= noise.power])
        removed_count = np.searchsorted(np.cumsum(candidates), noise.power, side="right")
        # A threshold on the value treats the mirror images of a mode alike, which preserves the parity at walls.
        is_noise |= powers < (candidates[removed_count] if removed_count < len(candidates) else noise.power)
    return np.where(is_noise, 0.0, parts).view(complex)


def compute_power(coefficients: Array) -> float:
    """Return the mean square of the field Σ a_p exp(i k_p·x) + conjugate."""
    return 2 * float(np.sum(coefficients.real**2 + coefficients.imag**2))


def _find_plateau(magnitudes: FloatArray, nyquist_fractions: FloatArray, floor: float) -> float:
    """Return the median of the `magnitudes` above `floor` if it is independent of the mode number, or else 0."""
    medians = []
    for lower, upper in ((0.25, 0.5), (0.75, 1.0)):
        ring = magnitudes[:, (lower < nyquist_fractions) & (nyquist_fractions <= upper)]
        if np.count_nonzero(ring > floor) < _MIN_PLATEAU_SIZE:
            return 0.0
        medians.append(np.median(ring[ring > floor]))
    return float(max(medians)) if max(medians) <= _MAX_PLATEAU_RATIO * min(medians) else 0.0


def _select_sample(values: FloatArray) -> FloatArray:
    """Return up to `_SAMPLE_SIZE` nonzero values, at a stride that is incommensurate with the grid."""
    golden_ratio = (1 + 5**0.5) / 2
    indices = (np.arange(_SAMPLE_SIZE) * golden_ratio % 1 * values.size).astype(int)
    sample = values.flat[indices]
    if np.count_nonzero(sample) < _SAMPLE_SIZE // 4:  # a flow of small support
        sample = values[values != 0]
        sample = sample[:: 1 + len(sample) // _SAMPLE_SIZE]
    return sample[sample != 0]


def _is_representable(sample: FloatArray, dtype: type[np.floating]) -> bool:
    with np.errstate(over="ignore"):
        return bool((sample.astype(dtype) == sample).all())


def _bound_rounding_power(values: FloatArray, sample: FloatArray) -> float:
    """Return the mean square of half the rounding step of `values`, or 0 if they have full precision."""
    sample = sample[np.abs(sample) > 1e-290]  # a power of ten below this underflows
    if sample.size == 0:
        return 0.0
    is_float32 = _is_representable(sample, np.float32)
    precision = float(np.finfo(np.float32).eps if is_float32 else 8 * np.finfo(np.float64).eps)
    magnitudes = np.abs(values)
    largest_decade = _compute_decades(magnitudes.max(keepdims=True)).item()
    uniform_step = max(
        largest_decade * _find_decimal_step(sample / largest_decade, precision),  # a format such as %.4f
        _find_packing_step(sample, float(values.min()), float(values.max()), precision),
    )
    powers: list[float | np.floating] = [uniform_step**2]
    relative_step = _find_decimal_step(sample / _compute_decades(np.abs(sample)), precision)  # %g or %.4e
    if relative_step > 0:
        powers.append(relative_step**2 * np.sum(_compute_decades(magnitudes[magnitudes > 0]) ** 2) / values.size)
    if _is_representable(sample, np.float16):
        powers.append(float(np.finfo(np.float16).eps) ** 2 * np.mean(values**2))
    return float(max(powers)) / 4


def _compute_decades(magnitudes: FloatArray) -> FloatArray:
    """Return the largest power of ten that does not exceed each magnitude."""
    return 10.0 ** np.floor(np.log10(magnitudes))


def _find_decimal_step(mantissas: FloatArray, precision: float) -> float:
    """Return the largest power of ten of which all `mantissas` (below 10) are multiples, or 0 if there is none."""
    for digit_count in range(1, int(-np.log10(precision)) + 1):
        scaled = mantissas * 10.0 ** (digit_count - 1)
        if (np.abs(scaled - np.rint(scaled)) <= precision * np.abs(scaled)).all():
            return 10.0 ** (1 - digit_count) if digit_count >= _MIN_DIGITS else 0.0
    return 0.0


def _find_packing_step(sample: FloatArray, minimum: float, maximum: float, precision: float) -> float:
    """Return the scale of values of the form offset + scale × integer, or 0 if there is none."""
    if minimum == maximum:
        return 0.0
    tolerance = 2 * precision * max(-minimum, maximum) / (maximum - minimum)
    level_counts = np.arange(1.0, min(_MAX_LEVEL_COUNT, 0.1 / tolerance) + 1)
    for position in (sample - minimum) / (maximum - minimum):
        levels = position * level_counts
        level_counts = level_counts[np.abs(levels - np.rint(levels)) <= tolerance * level_counts]
        if level_counts.size == 0:
            return 0.0
    return (maximum - minimum) / level_counts[0] if level_counts[0] >= _MIN_LEVEL_COUNT else 0.0
