"""The values of a stream function on two opposite walls, from its cell-centered samples.

A nonzero wall value is a jump of the odd extension, and so adds a known, slowly decaying tail to the sine transform.
Fitting that tail (Eckhoff's method) is exact for band-limited data, which polynomial extrapolation is not.
"""

import numpy as np
import scipy.fft

from mixkern.support.typing import FloatArray

_MAX_TERM_COUNT = 3  # the wall values of ψ and of its second and fourth derivatives
_MODES_PER_TERM = 4  # each term has two unknowns, so this leaves half of the tail for the residual
_SIGNIFICANT_RESIDUAL_RATIO = 30  # reduction of the squared residual that justifies further terms
_ROUNDOFF = 1e-14


def estimate_wall_values(profile: FloatArray, scale: float) -> FloatArray:
    """Return the values (2,) of a cell-centered `profile` (n,) on its walls. `scale` sets its roundoff error."""
    point_count = len(profile)
    mode_numbers = np.arange(2 * point_count // 3 + 1, point_count + 1)
    tail = scipy.fft.dst(profile)[mode_numbers - 1]

    # Sine transforms of 1, x² and x⁴ on the half-line, up to constant factors, for the first and the second wall
    cosecant = 1 / np.sin(np.pi * mode_numbers / (2 * point_count))
    tail_shapes = [cosecant, 2 * cosecant**3 - cosecant, 24 * cosecant**5 - 20 * cosecant**3 + cosecant]
    second_wall_signs = np.where(mode_numbers % 2 == 1, 1, -1)
    columns = np.array([column for shape in tail_shapes for column in (shape, second_wall_signs * shape)]).T

    wall_values: list[FloatArray] = [np.zeros(2)]
    residuals = [float(tail @ tail)]
    for term_count in range(1, int(np.clip(len(tail) // _MODES_PER_TERM, 1, _MAX_TERM_COUNT)) + 1):
        matrix = columns[:, : 2 * term_count]
        solution = np.linalg.lstsq(matrix, tail)[0]
        wall_values.append(solution[:2])
        residuals.append(float(np.sum((matrix @ solution - tail) ** 2)))
    # Each term amplifies noise, so the fewest terms that explain the tail are used.
    accepted_residual = _SIGNIFICANT_RESIDUAL_RATIO * min(residuals) + point_count * (_ROUNDOFF * scale) ** 2
    return wall_values[int(np.argmax(np.array(residuals) <= accepted_residual))]
