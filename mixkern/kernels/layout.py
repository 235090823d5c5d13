"""The map between truncated spectra and the states of one advection operator.

A *spectrum* is a complex array (..., 2 Ky + 1, Kx + 1) of the retained Fourier coefficients, with rows my = −Ky, …, Ky.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from mixkern.kernels.advection import fft, sectors, stencil
from mixkern.kernels.advection.interface import TruncatedFlow
from mixkern.kernels.advection.selection import KernelName
from mixkern.kernels.roundoff import clear_negligible_parts, clear_negligible_sectors
from mixkern.kernels.simd import allocate_aligned, get_lane_count
from mixkern.support.typing import Array

ALL_SECTORS = sectors.ALL_SECTORS
MIN_TRAILER_SIZE = 16  # entries of a state after the operator's partitions


class LayoutKey(NamedTuple):
    """The choices that, with the flow, determine a layout."""

    kernel: KernelName
    dtype: np.dtype[Any]
    active_sectors: tuple[int, ...]
    conserves_mean: bool


def _view_parts(spectra: Array) -> Array:
    """Return C-contiguous spectra as rows of real and imaginary parts, without a copy."""
    return spectra.reshape(-1, spectra.shape[-2] * spectra.shape[-1], copy=False).view(spectra.real.dtype)


def clear_roundoff(spectra: Array) -> None:
    """Zero the coefficients of complex128 spectra that are rounding error."""
    clear_negligible_parts(_view_parts(spectra))


class SectorClassifier:
    """Finds the symmetry sectors that spectra occupy."""

    def __init__(self, flow: TruncatedFlow, dtype: np.dtype[Any], conserves_mean: bool) -> None:
        self._conserves_mean = conserves_mean
        sector_indices = sectors.get_sector_indices(flow)
        self._sector_indices = sector_indices.astype(np.int8).ravel()
        self._mean_index = int(np.ravel_multi_index((flow.cutoff[0], 0, 0), sector_indices.shape))
        self._epsilon = float(np.finfo(dtype).eps)

    def find_active_sectors(self, spectra: Array) -> set[int]:
        """Zero each sector of each complex128 spectrum that holds only rounding error, and return the other sectors."""
        is_active = np.zeros(len(ALL_SECTORS), bool)
        clear_negligible_sectors(
            _view_parts(spectra), self._sector_indices, self._mean_index, self._conserves_mean, self._epsilon, is_active
        )
        return set(itertools.compress(ALL_SECTORS, is_active))


class SpectralLayout:
    """The index of each mode in the state of one operator. A state is a flat real array; leading axes are a batch.

    The operator's partitions are followed by a trailer, whose last entry is always zero. A conserved mean is stored in
    the trailer, where it cannot affect the rounding of other modes. A state is an odd number of vectors long, so its
    size differs between processors with different vector widths.
    """

    def __init__(self, flow: TruncatedFlow, key: LayoutKey) -> None:
        self.truncated_flow = flow
        self.key = key
        self.dtype = key.dtype
        if key.kernel == "sectors":
            discretization = sectors.build_discretization(flow, key.dtype, key.active_sectors)
        else:
            discretization = (stencil if key.kernel == "stencil" else fft).build_discretization(flow, key.dtype)
        self.operator = discretization.operator
        self.schedule = discretization.schedule
        self.basis = np.ascontiguousarray(discretization.basis.reshape(len(flow.mean), -1), key.dtype)

        trailer_start = self.schedule.partition_count * self.schedule.partition_size
        lane_count = get_lane_count(key.dtype)
        self.size = (math.ceil((trailer_start + MIN_TRAILER_SIZE) / lane_count) | 1) * lane_count
        self.state_indices = discretization.state_indices.copy()
        self._zero_index = flow.cutoff[0], 0, 1  # the imaginary part of the mean
        self.state_indices[self._zero_index] = -1
        if key.conserves_mean:
            self.state_indices[flow.cutoff[0], 0, 0] = trailer_start
        is_stored = self.state_indices >= 0
        self._spectrum_indices = np.full(self.size, np.ravel_multi_index(self._zero_index, is_stored.shape))
        self._spectrum_indices[self.state_indices[is_stored]] = np.flatnonzero(is_stored)

        _, mx = flow.get_mode_numbers()
        self.conjugate_multiplicity = np.where(mx > 0, 2.0, 1.0)  # a mode with mx > 0 also represents its conjugate
        self.multiplicity = self.build_quadratic_weights(np.ones((1, 1)))  # ⟨a b⟩ = Σ multiplicity · a · b

    def pack_multiplier(self, values: Array) -> Array:
        """Lay out a real function of the retained modes, (2 Ky + 1, Kx + 1), like a state with zeros as padding."""
        parts = np.empty(self.state_indices.shape, self.dtype)
        parts[..., 0] = parts[..., 1] = values
        parts[self._zero_index] = 0
        return parts.take(self._spectrum_indices, out=self.allocate_states(), mode="clip")

    def build_quadratic_weights(self, values: Array) -> Array:
        """Return the w for which Σ w · state² is the sum of `values · |c_k|²` over the whole plane."""
        return self.pack_multiplier(self.conjugate_multiplicity[:, 0] * values)

    def allocate_states(self, *batch_shape: int) -> Array:
        """Return aligned states of the zero field."""
        return allocate_aligned(math.prod(batch_shape) * self.size, self.dtype).reshape(*batch_shape, self.size)

    def pack(self, spectra: Array, out: Array | None = None) -> Array:
        """Return the states of spectra of real fields, in `out` if it is given."""
        out = self.allocate_states(*spectra.shape[:-2]) if out is None else out
        parts = _view_parts(np.ascontiguousarray(spectra)).astype(self.dtype, copy=False)
        parts.take(self._spectrum_indices, -1, out.reshape(-1, self.size, copy=False), "clip")
        return out

    def unpack(self, states: Array) -> Array:
        """Return the spectra of states, in their precision."""
        return states.take(self.state_indices, -1).view(np.result_type(self.dtype, np.complex64))[..., 0]

    def count_nonzero_lines(self, states: Array) -> int:
        """Return the number of lines, in any partition, beyond which all of `states` (n, size) are zero."""
        schedule = self.schedule
        offsets = np.flatnonzero(states.any(axis=0)) % schedule.partition_size - schedule.origin
        return int(offsets.max(initial=-1)) // schedule.line_size + 1

    def get_mode_indices(self, modes: Array) -> Array:
        """Return the indices (p, real or imaginary) of modes (my, mx ≥ 0); −1, the zero entry, if not stored."""
        my, mx = modes.T
        cutoff_y, cutoff_x = self.truncated_flow.cutoff
        indices = self.state_indices[np.clip(my + cutoff_y, 0, 2 * cutoff_y), np.minimum(mx, cutoff_x)]
        is_retained = (np.abs(my) <= cutoff_y) & (mx <= cutoff_x)
        return np.where(is_retained[:, None], indices, -1)
