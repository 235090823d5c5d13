"""Transforms between values at the grid points and half-plane spectra.

A *spectrum* with the bandwidth (Ky, Kx) is a complex array (..., 2 Ky + 1, Kx + 1). Its rows are my = −Ky, …, Ky and
its columns mx = 0, …, Kx. Mode numbers count on the period, and phases refer to the origin of the domain. A cosine or
sine transform of the cell-centered points of a wall axis gives exactly these coefficients of the even or odd extension.
"""

import numpy as np
import scipy.fft

from mixkern.domain.boundaries import SCALAR_PARITY, Boundary, Parity, extend_to_period
from mixkern.support.typing import Array, ComplexArray, FloatArray


def compute_max_bandwidth(shape: tuple[int, ...], boundary: tuple[Boundary, Boundary]) -> tuple[int, int]:
    """Return the largest mode numbers below the Nyquist limit of arrays (..., ny, nx)."""
    row_count, column_count = extend_to_period((shape[-2], shape[-1]), boundary)
    return (row_count - 1) // 2, (column_count - 1) // 2


def compute_spectrum(
    values: FloatArray,
    bandwidth: tuple[int, int],
    boundary: tuple[Boundary, Boundary],
    parity: tuple[Parity, Parity] = SCALAR_PARITY,
) -> ComplexArray:
    """Return the C-contiguous spectrum of real `values` (..., ny, nx), truncated to `bandwidth`."""
    my = np.arange(-bandwidth[0], bandwidth[0] + 1)
    columns: Array
    if boundary[1] == "periodic":
        columns = scipy.fft.rfft(values, norm="forward")[..., : bandwidth[1] + 1]
    else:
        columns = _transform_between_walls(values, np.arange(bandwidth[1] + 1), parity[1], axis=-1)
    if boundary[0] == "periodic":
        spectrum = scipy.fft.fft(columns, axis=-2, norm="forward", overwrite_x=True).take(my, axis=-2)
    else:
        spectrum = _transform_between_walls(columns, my, parity[0], axis=-2)
    return np.ascontiguousarray(spectrum, np.result_type(spectrum, np.complex64))


def _transform_between_walls(values: Array, mode_numbers: Array, parity: Parity, axis: int) -> Array:
    """Return the Fourier coefficients of the even or odd extension of `values` along `axis`."""
    if parity == "even":
        return scipy.fft.dct(values, axis=axis, norm="forward").take(np.abs(mode_numbers), axis)
    sine_coefficients = scipy.fft.dst(values, axis=axis, norm="forward").take(np.abs(mode_numbers) - 1, axis)
    factors = -1j * np.sign(mode_numbers)
    return sine_coefficients * (factors if axis == -1 else factors[:, None])


def synthesize_fields(
    spectrum: ComplexArray, shape: tuple[int, int], boundary: tuple[Boundary, Boundary]
) -> FloatArray:
    """Return the scalar fields (..., ny, nx) of a spectrum below the Nyquist limit. At walls, its even part is used."""
    bandwidth_y = spectrum.shape[-2] // 2
    column_count = spectrum.shape[-1]
    padded: Array
    if boundary[1] == "periodic":
        padded = np.zeros((*spectrum.shape[:-2], shape[0], shape[1] // 2 + 1), spectrum.dtype)
    else:
        padded = np.zeros((*spectrum.shape[:-2], shape[0], column_count), spectrum.dtype)
    columns = padded[..., :column_count]
    if boundary[0] == "periodic":
        columns[..., : bandwidth_y + 1, :] = spectrum[..., bandwidth_y:, :]
        columns[..., shape[0] - bandwidth_y :, :] = spectrum[..., :bandwidth_y, :]
        transformed = scipy.fft.ifft(columns, axis=-2, norm="forward", overwrite_x=True)
    else:
        even_part = (spectrum[..., bandwidth_y:, :] + spectrum[..., bandwidth_y::-1, :]) / 2
        transformed = scipy.fft.idct(even_part, n=shape[0], axis=-2, norm="forward", overwrite_x=True)
    if not np.may_share_memory(transformed, padded):
        columns[...] = transformed
    if boundary[1] == "periodic":
        return scipy.fft.irfft(padded, shape[1], norm="forward", overwrite_x=True)
    return scipy.fft.idct(padded.real, n=shape[1], norm="forward")
