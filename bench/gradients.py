"""The cost of a gradient with 12, 48 and 196 basis flows on a 128 × 128 grid, on one core: in forward runs, and in JAX.

    python -m bench.gradients    (about a minute; needs the `peers` extra)

JAX differentiates the same RK4 steps in float64, compiled as a whole. It is timed with and without `jax.checkpoint` on
the step, and the faster counts. The two gradients are checked to agree.
"""

import functools
import os
import warnings

import numpy as np
from tabulate import tabulate

import mixkern as mk
from bench.timing import measure_minimum_times

GRID_SIZE = 128
RADII = (2, 4, 8)
PECLET = 1000.0
STEP_COUNT = 200
INTERVAL_COUNT = 20


def build_jax_gradient(grid, flow, dt, is_checkpointed):
    """Return a function from (c0, amplitudes) to the gradients of the final Φ with respect to both."""
    import jax  # after the CPU affinity is set, since it sizes its thread pool on import
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    cutoff = grid.cutoff[1]
    my, mx = np.fft.fftfreq(GRID_SIZE, 1 / GRID_SIZE)[:, None], np.arange(cutoff + 1)
    dealias_mask = np.abs(my) <= cutoff
    derivative = 2j * np.pi * np.array(np.broadcast_arrays(mx, my))
    wavenumber_squared = 4 * np.pi**2 * (mx**2 + my**2)
    factor = np.exp(-wavenumber_squared * dt / (2 * PECLET))
    weights = np.where(mx > 0, 2, 1) * (wavenumber_squared > 0) / np.sqrt(1 + wavenumber_squared) / grid.size**2
    basis = jnp.asarray(np.stack(flow.velocity(grid), axis=1))

    def analyze(field):  # the transform along y skips the columns that dealiasing removes
        return dealias_mask * jnp.fft.fft(jnp.fft.rfft(field)[:, : cutoff + 1], axis=0)

    def compute_mix_variance(c0, amplitudes, basis):
        velocity = jnp.tensordot(amplitudes, basis, 1)

        def advect(c_hat):
            gradient = jnp.fft.irfft(jnp.fft.ifft(derivative * c_hat, axis=1), GRID_SIZE)
            return -dt * analyze((velocity * gradient).sum(axis=0))

        def step(c_hat, _):
            k1 = advect(c_hat)
            k2 = advect(factor * (c_hat + k1 / 2))
            k3 = advect(factor * c_hat + k2 / 2)
            k4 = advect(factor * (factor * c_hat + k3))
            return factor * (factor * (c_hat + k1 / 6) + (k2 + k3) / 3) + k4 / 6, None

        c_hat, _ = jax.lax.scan(jax.checkpoint(step) if is_checkpointed else step, analyze(c0), length=STEP_COUNT)
        return (weights * (c_hat.real**2 + c_hat.imag**2)).sum()

    differentiate = jax.jit(jax.grad(compute_mix_variance, argnums=(0, 1)))
    return lambda c0, amplitudes: jax.block_until_ready(differentiate(c0, amplitudes, basis))


def measure_case(radius):
    """Return one row of the table."""
    rng = np.random.default_rng(radius)
    grid = mk.Grid(GRID_SIZE)
    flow = mk.flows.fourier_basis(radius)
    c0 = mk.fields.random(grid, seed=rng)
    amplitudes = rng.normal(size=len(flow)) / np.sqrt(len(flow))
    protocol = rng.normal(size=(INTERVAL_COUNT, len(flow)))
    default_solver = mk.Solver(grid, flow, peclet=PECLET)
    dt = default_solver.time_step(amplitudes)
    rk4_solver = default_solver.replace(dt=dt)
    problem = mk.Problem(grid=grid, flow=flow, initial=c0, peclet=PECLET, intervals=INTERVAL_COUNT, horizon=0.5)
    arguments = c0, amplitudes, STEP_COUNT * dt
    functions = {
        "rk4 run": functools.partial(rk4_solver.advance, *arguments),
        "rk4 gradient": functools.partial(rk4_solver.gradient, *arguments),
        "default run": functools.partial(default_solver.advance, *arguments),
        "default gradient": functools.partial(default_solver.gradient, *arguments),
        "protocol run": functools.partial(problem.simulate, amplitudes=protocol),
        "protocol gradient": functools.partial(problem.value_and_grad, amplitudes=protocol),
        "jax": functools.partial(build_jax_gradient(grid, flow, dt, is_checkpointed=False), c0, amplitudes),
        "jax checkpointed": functools.partial(build_jax_gradient(grid, flow, dt, is_checkpointed=True), c0, amplitudes),
    }
    for actual, expected in zip(functions["rk4 gradient"](), functions["jax"](), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9 * np.abs(expected).max())
    seconds = measure_minimum_times(functions, 3)
    jax_seconds = min(seconds["jax"], seconds["jax checkpointed"])
    return {
        "flows": len(flow),
        "kernel": rk4_solver.selected_kernel,
        "RK4 gradient, ms": 1e3 * seconds["rk4 gradient"],
        **{
            f"{name}, in runs": seconds[f"{name} gradient"] / seconds[f"{name} run"]
            for name in ("rk4", "default", "protocol")
        },
        **{f"JAX / {name}": jax_seconds / seconds[f"{name} gradient"] for name in ("rk4", "default")},
    }


def main():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    warnings.simplefilter("ignore", mk.AccuracyWarning)
    print(tabulate([measure_case(radius) for radius in RADII], "keys", floatfmt=".2f"))


if __name__ == "__main__":
    main()
