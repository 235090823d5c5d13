"""Lists of Fourier modes, and the synthesis of values on a grid from them.

A list of modes is an integer array (p, 2) with rows (my, mx). It has one mode of each conjugate pair ±m: the one with
mx > 0, or with mx = 0 and my > 0.
"""

from typing import Any

import numpy as np
import scipy.fft

from mixkern.domain.boundaries import Boundary, Parity, extend_to_period
from mixkern.support.typing import Array, ComplexArray, FloatArray, IntArray

MAX_DIRECT_BANDWIDTH = 48  # up to this mode number, two matrix products are faster than an FFT

_RADIUS_TOLERANCE = 1e-9  # on |m|², so that radius=sqrt(2) includes (1, 1) despite rounding


def list_band_modes(bandwidth: tuple[int, int]) -> IntArray:
    """Return the modes with |my| ≤ bandwidth[0] and |mx| ≤ bandwidth[1], in row-major order."""
    is_listed = np.ones((2 * bandwidth[0] + 1, bandwidth[1] + 1), bool)
    is_listed[: bandwidth[0] + 1, 0] = False
    rows, columns = np.nonzero(is_listed)
    return np.stack([rows - bandwidth[0], columns], axis=1)


def list_half_plane_modes(radius: float, boundary: tuple[Boundary, Boundary] = ("periodic", "periodic")) -> IntArray:
    """Return the modes with at most `radius` wavelengths per side of the domain, in order of increasing wavenumber.

    On a wall axis the mode number m has m / 2 wavelengths per side.
    """
    period_ratio = extend_to_period((1, 1), boundary)
    modes = list_band_modes((int(radius * period_ratio[0]), int(radius * period_ratio[1])))
    squared_radii = ((modes / period_ratio) ** 2).sum(axis=1)
    is_inside = squared_radii <= radius**2 + _RADIUS_TOLERANCE
    return modes[is_inside][np.argsort(squared_radii[is_inside], kind="stable")]


def project_on_parity(
    modes: IntArray, coefficients: ComplexArray, boundary: tuple[Boundary, Boundary], parity: Parity
) -> ComplexArray:
    """Return the part of `coefficients` (..., p) that is even or odd across every wall.

    `modes` must contain (−my, mx) for each of its (my, mx) with mx > 0.
    """
    if "wall" not in boundary:
        return coefficients
    my, mx = modes.T
    row_count = 2 * np.abs(my).max(initial=0) + 1
    keys = mx * row_count + my
    order = np.argsort(keys)
    mirror_indices = order[np.searchsorted(keys, np.where(mx > 0, mx * row_count - my, keys), sorter=order)]
    sign = 1 if parity == "even" else -1
    for axis in np.flatnonzero(np.array(boundary) == "wall"):
        # The reflection of a mode either is in the list or is the conjugate of a mode in the list.
        is_conjugate = mx == 0 if axis == 0 else mx > 0
        mirrored = coefficients[..., mirror_indices]
        coefficients = (coefficients + sign * np.where(is_conjugate, mirrored.conj(), mirrored)) / 2
    return coefficients


def synthesize_field(modes: IntArray, coefficients: Array, shape: tuple[int, int]) -> FloatArray:
    """Return Σ a_p exp(i k_p·x) + conjugate on `shape` points of one period, exactly even for aliased modes."""
    spectrum = np.zeros((*coefficients.shape[:-1], *shape), complex)
    indices: Any = ..., modes[:, 0] % shape[0], modes[:, 1] % shape[1]
    np.add.at(spectrum, indices, coefficients)
    return 2 * scipy.fft.ifft2(spectrum, norm="forward", overwrite_x=True).real


def sum_modes_directly(modes: IntArray, coefficients: Array, y: FloatArray, x: FloatArray) -> FloatArray:
    """Return Σ a_p exp(i k_p·x) + conjugate at coordinates `y` (ny,) and `x` (nx,) in units of the period."""
    bandwidth_y, bandwidth_x = np.abs(modes).max(axis=0, initial=0)
    spectrum = np.zeros((*coefficients.shape[:-1], 2 * bandwidth_y + 1, bandwidth_x + 1), complex)
    spectrum[..., modes[:, 0] + bandwidth_y, modes[:, 1]] = 2 * coefficients
    y_phases = np.exp(2j * np.pi * np.outer(y, np.arange(-bandwidth_y, bandwidth_y + 1)))
    conjugate_x_phases = np.exp(-2j * np.pi * np.outer(x, np.arange(bandwidth_x + 1)))
    # Re(a b) is the real dot product of a and the conjugate of b.
    return (y_phases @ spectrum).view(float) @ conjugate_x_phases.view(float).T


def compute_curl_factors(modes: IntArray, period: tuple[float, float]) -> ComplexArray:
    """Return the factors (2, p) that convert coefficients of ψ to those of (u, v) = (∂ψ/∂y, −∂ψ/∂x)."""
    return 2j * np.pi * (modes / np.array(period) * np.array([1, -1])).T


def synthesize_velocity(
    modes: IntArray, streamfunction: ComplexArray, mean: FloatArray, period: tuple[float, float], shape: tuple[int, int]
) -> FloatArray:
    """Return (u, v) = mean + (∂ψ/∂y, −∂ψ/∂x) of each basis flow on `shape` points of one period, as (m, 2, ny, nx)."""
    curl_factors = compute_curl_factors(modes, period)
    velocity = np.array([synthesize_field(modes, curl_factors * row, shape) for row in streamfunction])
    return velocity + mean[:, :, None, None]
