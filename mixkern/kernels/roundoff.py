"""Clearing the rounding error in a float64 spectrum, so that empty lines and sectors are exactly zero."""

import numpy as np

from mixkern.kernels.advection.sectors import ALL_SECTORS
from mixkern.kernels.jit import jit_entry_point
from mixkern.support.typing import Array

ROUNDOFF_POWER_FRACTION = 4e-30  # of a field's power: the most that rounding and a transform account for
MIN_ROUNDOFF_MODE_COUNT = 100  # rounding error spreads over at least this many coefficients
SECTOR_COUNT = len(ALL_SECTORS)


@jit_entry_point
def clear_negligible_parts(spectra: Array) -> None:
    """Zero the smallest entries of each row of real and imaginary parts, if together they are rounding error."""
    for row in range(len(spectra)):
        parts = spectra[row]
        total_power = 0.0
        for i in range(len(parts)):
            total_power += parts[i] * parts[i]
        roundoff_power = ROUNDOFF_POWER_FRACTION * total_power
        threshold = roundoff_power / MIN_ROUNDOFF_MODE_COUNT
        negligible_power = 0.0
        for i in range(len(parts)):
            power = parts[i] * parts[i]
            negligible_power += power if power < threshold else 0.0
        if negligible_power <= roundoff_power:
            for i in range(len(parts)):
                parts[i] = 0.0 if parts[i] * parts[i] < threshold else parts[i]


@jit_entry_point
def clear_negligible_sectors(
    spectra: Array, sectors: Array, mean_index: int, is_mean_separate: bool, epsilon: float, is_active: Array
) -> None:
    """Zero each sector of each row that is below the relative precision `epsilon`, and mark the others as active.

    `sectors` gives the sector of each entry of a row. A mean that is stored separately is neither cleared nor counted.
    """
    power = np.zeros(SECTOR_COUNT)
    for row in range(len(spectra)):
        parts = spectra[row]
        mean = parts[mean_index] if is_mean_separate else 0.0
        parts[mean_index] -= mean
        total_power = 0.0
        for sector in range(SECTOR_COUNT):
            sector_power = 0.0
            for i in range(len(parts)):
                sector_power += parts[i] * parts[i] if sectors[i] == sector else 0.0
            power[sector] = sector_power
            total_power += sector_power
        threshold = (epsilon * epsilon + ROUNDOFF_POWER_FRACTION) * total_power + ROUNDOFF_POWER_FRACTION * mean * mean
        for sector in range(SECTOR_COUNT):
            if power[sector] > threshold:
                is_active[sector] = True
            else:
                for i in range(len(parts)):
                    parts[i] = 0.0 if sectors[i] == sector else parts[i]
        parts[mean_index] += mean
