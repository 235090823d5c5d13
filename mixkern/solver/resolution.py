"""Diagnostics of truncated inputs and under-resolved solutions."""

import math

import numpy as np

from mixkern.solver.system import SpectralSystem
from mixkern.support.typing import FloatArray
from mixkern.support.warnings import emit_accuracy_warning

MAX_TRUNCATED_FRACTION = 0.01
ROUNDOFF_VARIANCE_FRACTION = 1e-24  # of the squared mean: the variance that rounding gives a uniform field

# The typical error of Φ at a resolution indicator, measured on random problems against much finer grids.
RESOLUTION_THRESHOLD = 0.3
ERROR_AT_THRESHOLD = 0.1

MIN_REFINEMENT_FACTOR = 1.25
REFINEMENT_MARGIN = 1.15
BATCHELOR_MARGIN = 1.3
GRID_SIZE_MULTIPLE = 8


def compute_truncated_fraction(field: FloatArray, retained_variance: float) -> float:
    """Return the fraction of the variance of `field` (ny, nx) that is not in `retained_variance`."""
    mean = float(field.sum()) / field.size
    deviations = field - mean
    variance = float(np.einsum("yx,yx->", deviations, deviations)) / field.size
    removed_variance = variance - retained_variance - ROUNDOFF_VARIANCE_FRACTION * mean**2
    return removed_variance / variance if removed_variance > 0 else 0.0


def warn_if_truncated(name: str, fraction: float) -> None:
    """Emit an `AccuracyWarning` if dealiasing removed more than `MAX_TRUNCATED_FRACTION` of an input's variance."""
    if fraction > MAX_TRUNCATED_FRACTION:
        emit_accuracy_warning(
            f"the grid drops {fraction:.1%} of the variance of {name}, which lies beyond 2/3 of its Nyquist limit; "
            f"use a finer grid, or smooth {name}"
        )


def estimate_relative_error(indicator: float) -> float:
    """Return the typical relative error of Φ at a resolution indicator."""
    error = ERROR_AT_THRESHOLD * indicator / RESOLUTION_THRESHOLD
    return error * (1 + error)  # the indicator is relative to the computed Φ, which includes the error


def suggest_grid_shape(system: SpectralSystem, indicator: float, strain_rate: float = math.inf) -> tuple[int, int]:
    """Return a grid shape on which a run with this resolution indicator is expected to be resolved.

    The indicator falls at least in proportion to the spacing. With diffusion, a cutoff just above the Batchelor
    wavenumber of the run's largest rms `strain_rate` is enough.
    """
    batchelor_wavenumber = math.sqrt(strain_rate * system.equation.peclet) if strain_rate else math.inf
    batchelor_factors = BATCHELOR_MARGIN * batchelor_wavenumber / system.max_wavenumbers
    factors = np.minimum(REFINEMENT_MARGIN * indicator / RESOLUTION_THRESHOLD, batchelor_factors)
    sizes = np.maximum(factors, MIN_REFINEMENT_FACTOR) * system.grid.shape
    ny, nx = (GRID_SIZE_MULTIPLE * math.ceil(size / GRID_SIZE_MULTIPLE) for size in sizes)
    return ny, nx


def warn_if_underresolved(
    system: SpectralSystem, indicators: FloatArray | float, strain_rate: float = math.inf
) -> None:
    """Emit one `AccuracyWarning` if any resolution indicator exceeds `RESOLUTION_THRESHOLD`."""
    indicators = np.asarray(indicators)
    underresolved_count = np.count_nonzero(indicators > RESOLUTION_THRESHOLD)
    if underresolved_count == 0:
        return
    indicator = float(indicators.max())
    subject = "the field is" if indicators.size == 1 else f"{underresolved_count} of {indicators.size} fields are"
    emit_accuracy_warning(
        f"{subject} under-resolved on grid={system.grid.shape}: the estimated error of mix_variance is "
        f"{estimate_relative_error(indicator):.0%}; use grid={suggest_grid_shape(system, indicator, strain_rate)}, "
        "or measure the error with mixkern.convergence"
    )
