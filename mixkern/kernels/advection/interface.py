"""What the three advection operators have in common.

Each of `sectors`, `stencil` and `fft` defines:

- `build_discretization`, which returns a `Discretization`;
- `apply_advection`, which computes the dealiased advection L c = −u·∇c on a range of lines (a *sweep*), and passes
  each vector of it to `apply_stage_update`;
- `accumulate_velocity_gradient`, which differentiates an `InnerProduct` ⟨adjoint, L c⟩ with respect to the velocity.

A *line* holds the modes of one kx ≥ 0. The inner product sums over the whole plane, so lines kx > 0 count twice.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mixkern.kernels.jit import jit_inline
from mixkern.kernels.simd import copy_aligned, get_lane_count, lanes, load, reverse, store
from mixkern.support.typing import Array

BLOCK_BYTES = 6000  # of one array in one sweep, so that the four RK4 stages share a 32 kB first-level cache
MIN_BLOCK_SIZE = 2


class TruncatedFlow(NamedTuple):
    """The Fourier coefficients of m basis flows, and the cutoff that they are truncated to. Pairs are (y, x)."""

    cutoff: tuple[int, int]
    length: tuple[float, float]  # the period
    modes: Array  # (p, 2) integers, one of each pair ±m, with mx ≥ 0
    streamfunction: Array  # (m, p): ψ = Σ ψ_p exp(i k_p·x) + conjugate
    mean: Array  # (m, 2): the uniform velocity (u, v)

    @property
    def bandwidth(self) -> tuple[int, int]:
        """The flow's largest mode number on each axis."""
        y, x = np.abs(self.modes).max(axis=0, initial=0)
        return int(y), int(x)

    @property
    def cross_product_scale(self) -> float:
        """The factor that turns a cross product of mode numbers into one of wavenumbers."""
        return 4 * np.pi**2 / (self.length[0] * self.length[1])

    def get_mode_numbers(self) -> tuple[Array, Array]:
        """Return my and mx over the retained half-plane, broadcasting to (2 Ky + 1, Kx + 1, real or imaginary)."""
        cutoff_y, cutoff_x = self.cutoff
        return np.arange(-cutoff_y, cutoff_y + 1)[:, None, None], np.arange(cutoff_x + 1)[:, None]


class SweepSchedule(NamedTuple):
    """How the integrator traverses a state: independent partitions, each a stack of lines. Sizes count entries."""

    partition_count: int
    partition_size: int
    origin: int  # index of the first line within a partition
    line_size: int
    line_count: int
    stencil_radius: int  # lines by which a stage must lag the previous stage
    max_line_growth: int  # lines by which four sweeps can extend the nonzero part of the state
    block_size: int  # lines in one sweep
    scratch_size: int = 0  # for one thread
    thread_scratch_size: int = 0  # for each further thread of a team, which shares one scratch array
    is_collective: bool = False  # whether every thread of a team must pass all lines to one sweep


class Discretization(NamedTuple):
    """One operator, built for one `TruncatedFlow`."""

    operator: Any  # the operator's own tables; its class selects the sweep
    schedule: SweepSchedule
    basis: Array  # (m, ...): `amplitudes @ basis` is the velocity in the form that the sweep reads
    state_indices: Array  # (2 Ky + 1, Kx + 1, real or imaginary): index in the state, or −1 if known to be zero


class InnerProduct(NamedTuple):
    """The term `weight` · ⟨adjoint, L c⟩ in one partition. Lines from `line_count` on do not contribute."""

    weight: float
    adjoint: Array
    c: Array
    line_count: int


def compute_block_size(line_bytes: int) -> int:
    """Return the number of lines in one sweep."""
    return max(MIN_BLOCK_SIZE, BLOCK_BYTES // line_bytes)


class GhostLineMap(NamedTuple):
    """How the lines kx < 0 are mirrored from kx > 0, a vector at a time: c[−k] is the conjugate of c[k]."""

    target: Array  # (partition, vector)
    source: Array  # (partition, vector): index of the vector that, reversed, is the mirror image
    sign: Array  # (partition, vector, lane): ±1, and 0 in the padding


def build_ghost_map(target: Array, source: Array, sign: Array, dtype: DTypeLike) -> GhostLineMap:
    """Vectorize tables of shape (partition, entry). Within a vector, `source` must decrease where `sign` is not 0."""
    lane_count = get_lane_count(dtype)
    shape = len(sign), sign.shape[1] // lane_count, lane_count
    target, source, sign = (np.broadcast_to(table, sign.shape).reshape(shape) for table in (target, source, sign))
    source_start = (source - np.arange(lane_count)[::-1]).max(axis=2, where=sign != 0, initial=0)
    return GhostLineMap(target[..., 0].copy(), source_start, copy_aligned(sign, dtype))


@jit_inline
def fill_ghosts(values: Array, ghosts: GhostLineMap, partition: int) -> None:
    """Fill the ghost lines of one partition of a state or stage value."""
    vector_count = ghosts.target.shape[1]
    for i in range(vector_count):
        sign = load(ghosts.sign, (partition * vector_count + i) * lanes(values))
        store(values, ghosts.target[partition, i], sign * reverse(load(values, ghosts.source[partition, i])))


@jit_inline
def get_conjugate_multiplicity(kx: int) -> float:
    """Return how many lines of the whole plane the stored line `kx` represents."""
    return 2.0 if kx else 1.0
