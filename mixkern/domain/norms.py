"""Measures of mixing. Each one excludes the spatial mean and preserves batch axes."""

from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike

from mixkern.domain.grid import Grid, validate_field_array
from mixkern.support.typing import Array, FloatArray
from mixkern.support.validation import validate_instance, validate_positive_float


class _PowerSpectrum(NamedTuple):
    """The variance in each mode, including its conjugate and mirror images."""

    power: FloatArray  # (..., rows, columns), zero for the mean
    wavenumber_squared: FloatArray  # (rows, columns)


def compute_sobolev_weights(
    wavenumber_squared: FloatArray, index: float = 0.5, *, length_scale: float = 1.0, homogeneous: bool = False
) -> FloatArray:
    """Return the weights w(k) of the squared Sobolev norm Σ w(k) |c_k|² of order −`index`.

    They are (1 + length_scale² k²)^−index, or (length_scale² k²)^−index if `homogeneous`, and zero at k = 0.
    """
    is_fluctuation = wavenumber_squared > 0
    scaled = length_scale**2 * wavenumber_squared
    base = np.where(is_fluctuation, scaled, 1.0) if homogeneous else 1 + scaled
    with np.errstate(over="ignore"):  # a large index gives a weight of zero
        return is_fluctuation / base**index


def resolve_length_scale(length_scale: float | None, grid: Grid) -> float:
    """Return a validated `length_scale`, or for None the longer side of the domain."""
    return max(grid.length) if length_scale is None else validate_positive_float("length_scale", length_scale)


def mix_variance(
    c: ArrayLike, grid: Grid | None = None, index: float = 0.5, length_scale: float | None = None
) -> FloatArray:
    """Compute the mix-variance Φ, the squared Sobolev norm of order −`index`.

    It is ``Σ |c_k|² / (1 + length_scale² |k|²)^index`` over k ≠ 0, where k = 2π m / period.

    Parameters
    ----------
    c : array_like, shape (..., ny, nx)
        Scalar fields.
    grid : Grid, optional
        The grid of `c`. The default is the periodic unit square, so pass it for a rectangle or for walls.
    index : float, default 0.5
        Nonnegative Sobolev index. 0 gives the variance.
    length_scale : float, optional
        Length below which variations are discounted, in the unit of ``grid.length``. The default is the longer side of
        the domain, which makes Φ independent of the unit of length.

    Returns
    -------
    float or ndarray, shape (...)
        Φ of each field, in the squared unit of `c`.
    """
    field, grid = _validate_field(c, grid)
    index = validate_positive_float("index", index, allow_zero=True)
    length_scale = resolve_length_scale(length_scale, grid)
    power, wavenumber_squared = _compute_power_spectrum(field, grid)
    weights = compute_sobolev_weights(wavenumber_squared, index, length_scale=length_scale)
    return np.einsum("...yx,yx->...", power, weights)


def mix_norm(c: ArrayLike, grid: Grid | None = None) -> FloatArray:
    """Compute the homogeneous H⁻¹ norm, ``(Σ |c_k|² / |k|²)^½`` over k ≠ 0.

    Parameters
    ----------
    c : array_like, shape (..., ny, nx)
        Scalar fields.
    grid : Grid, optional
        The grid of `c`. The default is the periodic unit square.

    Returns
    -------
    float or ndarray, shape (...)
        The norm of each field, in the unit of `c` times the unit of length.
    """
    power, wavenumber_squared = _compute_power_spectrum(*_validate_field(c, grid))
    weights = compute_sobolev_weights(wavenumber_squared, 1.0, homogeneous=True)
    return np.sqrt(np.einsum("...yx,yx->...", power, weights))


def variance(c: ArrayLike, grid: Grid | None = None) -> FloatArray:
    """Compute the spatial variance ⟨(c − ⟨c⟩)²⟩, which advection conserves.

    Parameters
    ----------
    c : array_like, shape (..., ny, nx)
        Scalar fields.
    grid : Grid, optional
        If given, the shape of `c` is checked against it.

    Returns
    -------
    float or ndarray, shape (...)
        The variance of each field.
    """
    field, _ = _validate_field(c, grid)
    return field.var(axis=(-2, -1))


def shell_spectrum(c: ArrayLike, grid: Grid | None = None) -> tuple[FloatArray, FloatArray]:
    """Compute the variance in concentric shells of wavenumber.

    Parameters
    ----------
    c : array_like, shape (..., ny, nx)
        Scalar fields.
    grid : Grid, optional
        The grid of `c`. The default is the periodic unit square.

    Returns
    -------
    wavenumbers : ndarray, shape (shell,)
        0, Δ, 2Δ, …, where Δ = 2π / ``max(grid.period)`` is the lowest wavenumber of the domain.
    variances : ndarray, shape (..., shell)
        The variance within Δ/2 of each wavenumber. Its sum is the variance of the field.
    """
    field, grid = _validate_field(c, grid)
    power, wavenumber_squared = _compute_power_spectrum(field, grid)
    shell_width = 2 * np.pi / max(grid.period)
    # The offset assigns a mode on the border of two shells to the outer one, whatever the rounding of the length.
    shell_indices = (np.sqrt(wavenumber_squared) / shell_width + (0.5 + 1e-9)).astype(int).ravel()
    shell_count = shell_indices.max() + 1
    variances = [np.bincount(shell_indices, member) for member in power.reshape(-1, shell_indices.size)]
    return shell_width * np.arange(shell_count), np.reshape(variances, (*power.shape[:-2], shell_count))


def _validate_field(c: ArrayLike, grid: Grid | None) -> tuple[FloatArray, Grid]:
    """Return the fields and their grid, which defaults to the periodic unit square."""
    if grid is not None:
        return validate_instance("grid", grid, Grid).validate_field(c, "c"), grid
    field = validate_field_array("c", c)
    return field, Grid((field.shape[-2], field.shape[-1]))


def _compute_power_spectrum(field: FloatArray, grid: Grid) -> _PowerSpectrum:
    """Return the variance in every mode of the grid, including the Nyquist modes."""
    wall_axes = [axis for axis in (-2, -1) if grid.boundary[axis] == "wall"]
    periodic_axes = [axis for axis in (-2, -1) if grid.boundary[axis] == "periodic"]
    spectrum: Array = scipy.fft.dctn(field, axes=wall_axes, norm="forward") if wall_axes else field
    if periodic_axes:
        spectrum = scipy.fft.rfftn(spectrum, axes=periodic_axes, norm="forward")
    power = spectrum.real**2 + spectrum.imag**2
    (ny, nx), (dy, dx) = grid.period_shape, grid.spacing
    row_count, column_count = power.shape[-2:]
    # On a halved axis each entry, except the mean and the Nyquist mode, represents ±m.
    if row_count < ny:
        power[..., 1 : (ny + 1) // 2, :] *= 2
    if column_count < nx:
        power[..., 1 : (nx + 1) // 2] *= 2
    power[..., 0, 0] = 0
    ky, kx = 2 * np.pi * np.fft.fftfreq(ny, dy)[:row_count], 2 * np.pi * np.fft.fftfreq(nx, dx)[:column_count]
    return _PowerSpectrum(power, ky[:, None] ** 2 + kx**2)
