"""The speed yardstick: the fastest conventional solver measured on the benchmark.

A pseudo-spectral integrating-factor RK4 on numba and rocket-fft, with preallocated buffers and
transforms pruned to the kept columns, on one thread.
"""

import numba
import numpy as np
from rocket_fft import c2c, c2r, r2c


@numba.njit(fastmath=True)
def _advection(h, velocity, derivative, scale, padded, gradient, wide):
    axes = np.arange(3)
    n, columns = h.shape
    for d in range(2):
        for i in range(n):
            for j in range(columns):
                padded[d, i, j] = derivative[d, i, j] * h[i, j]
    c2c(padded[:, :, :columns], padded[:, :, :columns], axes[1:2], False, 1.0, 1)
    c2r(padded, gradient, axes[2:], False, 1.0, 1)
    for i in range(n):
        for j in range(n):
            gradient[0, i, j] = velocity[0, i, j] * gradient[0, i, j] + velocity[1, i, j] * gradient[1, i, j]
    r2c(gradient[0], wide, axes[1:2], True, 1.0, 1)
    c2c(wide[:, :columns], wide[:, :columns], axes[:1], True, 1.0, 1)
    return scale * wide[:, :columns]


@numba.njit(fastmath=True)
def _advance(h, velocity, derivative, scale, decay, steps):
    real = decay.dtype.type
    n = len(h)
    padded = np.zeros((2, n, n // 2 + 1), h.dtype)
    work = (velocity, derivative, scale, padded, np.empty_like(velocity), np.empty_like(padded[0]))
    for _ in range(steps):
        k1 = _advection(h, *work)
        k2 = _advection(decay * (h + k1 * real(0.5)), *work)
        k3 = _advection(decay * h + k2 * real(0.5), *work)
        k4 = _advection(decay * (decay * h + k3), *work)
        h = decay * (decay * (h + k1 * real(1 / 6)) + (k2 + k3) * real(1 / 3)) + k4 * real(1 / 6)
    return h


def advance(c, u, v, dt, steps, peclet=np.inf):
    """Take steps in a steady flow on the unit square, in the precision of c."""
    n = len(c)
    cutoff = (n - 1) // 3
    real, cplx = c.dtype, np.result_type(c.dtype, np.complex64)
    mx, my = np.meshgrid(np.arange(cutoff + 1), np.fft.fftfreq(n, 1 / n).round())
    kept = np.abs(my) <= cutoff
    h = _advance(
        (np.fft.rfft2(c)[:, : cutoff + 1] * kept).astype(cplx),
        np.array([u, v], real),
        (2j * np.pi * np.array([mx, my])).astype(cplx),
        (-dt / n**2 * kept).astype(real),
        np.exp(-4 * np.pi**2 * (mx**2 + my**2) * dt / (2 * peclet)).astype(real),
        steps,
    )
    return np.fft.irfft2(h, (n, n))
