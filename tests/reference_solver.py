"""The numerical method in plain NumPy: the reference implementation of every kernel.

Fields are c[iy, ix] on a periodic domain. `length` is (ly, lx).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Field = NDArray[np.float64]
Spectrum = NDArray[np.complex128]
Length = tuple[float, float]

AMPLITUDE = 2 * np.sqrt(1.25)


def points(shape: tuple[int, int], length: Length = (1.0, 1.0)) -> tuple[Field, Field]:
    """Return x and y at every grid point."""
    y, x = (np.arange(n) * side / n for n, side in zip(shape, length, strict=True))
    xs, ys = np.meshgrid(x, y)
    return xs, ys


def mix_variance(c: Field, length: Length = (1.0, 1.0), index: float = 0.5) -> float:
    """Sum over k != 0 of |c_k|^2 / (1 + |k|^2)^index, with k the angular wavenumber."""
    ky, kx = (2 * np.pi * np.fft.fftfreq(n, side / n) for n, side in zip(c.shape, length, strict=True))
    power = np.abs(np.fft.fft2(c - c.mean(), norm="forward")) ** 2
    return float((power / (1 + kx**2 + ky[:, None] ** 2) ** index).sum())


def advance(
    c: Field,
    u: Field,
    v: Field,
    dt: float,
    steps: int,
    peclet: float = np.inf,
    length: Length = (1.0, 1.0),
    *,
    source: Field | float = 0.0,
    decay_rate: float = 0.0,
    mean_gradient: tuple[float, float] = (0.0, 0.0),
    filter_rate: float = 0.0,
    amplitude: Callable[[float], float] = lambda _: 1.0,
) -> Field:
    """Integrating-factor RK4 in the flow amplitude(t) · (u, v), keeping modes |m| <= (n - 1) // 3 on each axis."""
    ny, nx = c.shape
    cutoff_y = (ny - 1) // 3
    cutoff_x = (nx - 1) // 3
    my = np.fft.fftfreq(ny, 1 / ny).round()[:, None]
    mx = np.arange(nx // 2 + 1)
    dealias_mask = (np.abs(my) <= cutoff_y) & (mx <= cutoff_x)
    ky = 2 * np.pi * my / length[0]
    kx = 2 * np.pi * mx / length[1]
    damping = (kx**2 + ky**2) / peclet + decay_rate + filter_rate * ((my / cutoff_y) ** 8 + (mx / cutoff_x) ** 8)
    factor = np.exp(-damping * dt / 2)

    def to_spectrum(field: Field) -> Spectrum:
        return dealias_mask * np.fft.rfft2(field)

    def to_field(spectrum: Spectrum) -> Field:
        return np.fft.irfft2(spectrum, (ny, nx))

    def compute_increment(spectrum: Spectrum, time: float) -> Spectrum:
        gradient_x = to_field(1j * kx * spectrum) + mean_gradient[0]
        gradient_y = to_field(1j * ky * spectrum) + mean_gradient[1]
        return dt * to_spectrum(source - amplitude(time) * (u * gradient_x + v * gradient_y))

    u = to_field(to_spectrum(u))
    v = to_field(to_spectrum(v))
    c_hat = to_spectrum(c)
    for step in range(steps):
        k1 = compute_increment(c_hat, step * dt)
        k2 = compute_increment(factor * (c_hat + k1 / 2), (step + 0.5) * dt)
        k3 = compute_increment(factor * c_hat + k2 / 2, (step + 0.5) * dt)
        k4 = compute_increment(factor * (factor * c_hat + k3), (step + 1) * dt)
        c_hat = factor * (factor * (c_hat + k1 / 6) + (k2 + k3) / 3) + k4 / 6
    return to_field(c_hat)


def mirror(values: Field, axis: int, sign: int = 1) -> Field:
    """Extend cell-centered values across a wall: evenly, or with sign = -1 oddly."""
    return np.concat([values, sign * np.flip(values, axis)], axis)


def benchmark_velocity(theta: float, n: int = 250) -> tuple[Field, Field]:
    """Return (u, v) of the benchmark flow at angle theta."""
    x, y = (2 * np.pi * p for p in points((n, n)))
    a, b = AMPLITUDE * np.array([np.cos(theta), np.sin(theta)])
    sin_cos = np.sin(x) * np.cos(y)
    cos_sin = np.cos(x) * np.sin(y)
    return b * cos_sin - a * sin_cos, a * cos_sin - b * sin_cos


def run_protocol(
    theta: ArrayLike,
    peclet: float = np.inf,
    n: int = 250,
    dt: float = 1e-3,
    initial: Field | None = None,
) -> Field:
    """Hold each angle for an equal fraction of 0 <= t <= 1, in steps of at most dt, and return the final field."""
    angles = np.asarray(theta, float)
    c = np.sin(2 * np.pi * points((n, n))[1]) if initial is None else initial
    interval = 1 / len(angles)
    steps = int(np.ceil(interval / dt - 1e-9))
    for angle in angles:
        c = advance(c, *benchmark_velocity(angle, n), interval / steps, steps, peclet)
    return c
