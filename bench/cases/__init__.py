"""The benchmark cases, in asv's form. `bench/test_cases.py` runs the same ones under pytest-benchmark."""

import numpy as np

import mixkern as mk

SIZES = [32, 250, 1024]
BATCHES = [1, 256]
PRECISIONS = ["float64", "float32"]


def sample_protocols(*shape):
    """Return seeded protocols of random actions."""
    return np.pi / 4 * np.random.default_rng(0).integers(-1, 2, shape).cumsum(axis=-1)


def make_short_problem(n, dtype="float64", **options):
    """Return the benchmark on n points, shortened above 250 so that it never takes over 1000 steps."""
    return mk.Problem(grid=n, dtype=dtype, horizon=min(1, (250 / n) ** 2), **options)


def make_twelve_flow_problem(seed, **constraint):
    """Return the standard study: 12 Fourier flows stir a random field, and the objective is the H⁻¹ norm."""
    grid = mk.Grid(64)
    return mk.Problem(
        grid=grid,
        flow=mk.flows.fourier_basis(2),
        initial=mk.fields.random(grid, seed=seed),
        peclet=1000,
        intervals=20,
        objective="mix_norm",
        **constraint,
    )


def make_broadband_flow(bandwidth, seed=0):
    """Return one random flow of unit rms speed on every mode with |mx|, |my| ≤ bandwidth."""
    rng = np.random.default_rng(seed)
    modes = [(my, mx) for my in range(-bandwidth, bandwidth + 1) for mx in range(bandwidth + 1) if (mx, my) > (0, 0)]
    psi = {mode: complex(*rng.normal(size=2)) / np.hypot(*mode) ** 2 for mode in modes}
    speed = np.sqrt(2 * mk.Flow.from_modes(psi).energy_gram_matrix.item())
    return mk.Flow.from_modes({mode: value / speed for mode, value in psi.items()})


def make_broadband_field(grid):
    """Return a field that reaches the cutoff, so that no line of its spectrum can be skipped."""
    return mk.fields.random(grid, radius=min(grid.cutoff))


def skip_if(too_large):
    """Skip a combination of parameters, in the way that asv understands."""
    if too_large:
        raise NotImplementedError
