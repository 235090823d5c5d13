"""Access to selected modes and point values of a `SpectralBatch`, without a transform of the whole field.

Each reader serves the batches that are compatible with the one that it was built for. Its tables depend on the
processor, so it is rebuilt rather than pickled.
"""

import functools

import numpy as np

from mixkern.kernels.observations import (
    LOG_RATIO_RANGE,
    build_point_table,
    combine_rows,
    evaluate_harmonics,
    evaluate_points,
    gather_normalized,
)
from mixkern.kernels.sampling import build_grid_sampler, integrate_with_sampling, sample_states
from mixkern.solver.propagation import split_into_calls
from mixkern.solver.state import SpectralBatch, require_kernel_array
from mixkern.solver.tables import IntervalPlan
from mixkern.solver.time_step import IntervalSpec
from mixkern.support.parallel import map_indices, map_slices, raise_if_cancelled
from mixkern.support.typing import Array, BoolArray, ComplexArray, FloatArray, IntArray

# Estimates that select the number of threads.
_GATHER_NS_PER_ENTRY = 2.0
_POINT_SUM_NS_PER_TERM = 0.1
_FRAME_NS_PER_POINT = 1.0
_COMBINATION_NS_PER_ENTRY = 0.5


class ModeReader:
    """Reads the real and imaginary parts of `modes` (p, 2) that `is_selected` (2 p,) marks, times `factors` (p,).

    Attributes
    ----------
    is_stored : ndarray of bool
        For each entry, whether the layout stores it. The others are always zero.
    log_ratio_range : (float, float)
        The interval to which `read_modes` clips its logarithm.
    """

    log_ratio_range = LOG_RATIO_RANGE

    def __init__(self, batch: SpectralBatch, modes: IntArray, factors: FloatArray, is_selected: BoolArray) -> None:
        indices = batch.layout.get_mode_indices(modes).ravel()[is_selected]
        self.is_stored = indices >= 0
        self._indices = (indices % batch.layout.size).astype(np.uint32)  # the last entry of a state is zero
        self._factors = np.repeat(factors, 2)[is_selected]

    def read_modes(
        self, batch: SpectralBatch, squared_norms: FloatArray, references: FloatArray, out: Array, workers: int
    ) -> None:
        """End each member's row of `out` with log10(squared norm / reference), and its entries divided by its norm."""

        def read(members: slice) -> None:
            states = batch.states[members]
            gather_normalized(
                states, self._indices, self._factors, squared_norms[members], references[members], out[members]
            )

        map_slices(read, len(out), workers, cost_ns=_GATHER_NS_PER_ENTRY * len(self._indices))


class PointReader:
    """Evaluates the Fourier sum at `positions` (p, 2), with rows (x, y)."""

    def __init__(self, batch: SpectralBatch, positions: FloatArray) -> None:
        layout = batch.layout
        phases = 2 * np.pi * positions[:, ::-1] / batch.system.grid.period
        self._table = build_point_table(layout.state_indices, layout.size, phases, layout.dtype)
        entry_cost = _GATHER_NS_PER_ENTRY + _POINT_SUM_NS_PER_TERM * len(self._table.x_waves)
        self._cost_ns = entry_cost * layout.state_indices.size

    def read_points(self, batch: SpectralBatch, workers: int) -> FloatArray:
        """Return the values (n, p)."""
        values = np.empty((len(batch), len(self._table.x_indices)))

        def read(members: slice) -> None:
            evaluate_points(self._table, batch.states[members], values[members])

        map_slices(read, len(values), workers, cost_ns=self._cost_ns)
        return values


class FrameSampler:
    """Writes `frame_count` frames to the last channels of float32 arrays (n, channel, size, size).

    The points are those of a grid of `size` on the same domain. With walls, `size` must be odd.
    """

    def __init__(self, batch: SpectralBatch, size: int, frame_count: int) -> None:
        is_wall_y, is_wall_x = (boundary == "wall" for boundary in batch.system.grid.boundary)
        self._sampler = build_grid_sampler(batch.layout.state_indices, size, (is_wall_y, is_wall_x), batch.layout.dtype)
        self._frame_count = frame_count
        self._frame_cost_ns = _FRAME_NS_PER_POINT * size**2 + _GATHER_NS_PER_ENTRY * len(self._sampler.terms)

    def sample(self, frames: Array, batch: SpectralBatch, workers: int) -> None:
        """Write the present field to every frame."""

        def sample_members(members: slice) -> None:
            sample_states(self._sampler, batch.states[members], self._frame_count, frames[members])

        map_slices(sample_members, len(batch), workers, cost_ns=2 * self._frame_cost_ns)

    def advance(
        self, frames: Array, batch: SpectralBatch, amplitudes: FloatArray, interval: IntervalSpec, workers: int
    ) -> FloatArray:
        """Do what `SpectralBatch.advance` does for one interval, with frames that are evenly spaced over it.

        Frames fall on whole steps, so that observing a run does not change its steps.
        """
        rows = require_kernel_array(amplitudes[:, 0])
        values = np.empty((len(batch), len(batch.functionals)))

        def integrate(plan: IntervalPlan, members: slice) -> None:
            raise_if_cancelled()
            step_counts = _partition_steps(plan.step_count, self._frame_count)
            states = batch.states[members]
            integrate_with_sampling(
                plan.step_plan,
                states,
                rows[members],
                step_counts,
                self._sampler,
                frames[members],
                batch.forms,
                values[members],
            )

        def integrate_member(member: int) -> None:
            (group,) = batch.plan_intervals(amplitudes[member], interval, self._frame_count)
            integrate(group.plan, slice(member, member + 1))

        if not batch.is_plan_shared(interval):
            map_indices(integrate_member, len(batch), workers)
            return values[:, None]
        plan = batch.get_plan(interval, self._frame_count)
        cost_ns = plan.cost + self._frame_count * self._frame_cost_ns

        def integrate_slice(members: slice) -> None:
            for chunk in split_into_calls(members.stop - members.start, cost_ns, plan, None):
                integrate(plan, slice(members.start + chunk.start, members.start + chunk.stop))

        map_slices(integrate_slice, len(batch), workers, cost_ns=cost_ns)
        return values[:, None]


def write_harmonics(angles: FloatArray, harmonic_count: int, out: Array) -> None:
    """Start each row of `out` with cos jθ and sin jθ of its angle, for j = 1, ..., `harmonic_count`."""
    evaluate_harmonics(angles, harmonic_count, out)


def write_combinations(coefficients: FloatArray, rows: Array, out: Array, workers: int) -> None:
    """Start each row of `out` with its `coefficients` (n, m) times `rows` (m, p)."""

    def combine(members: slice) -> None:
        combine_rows(coefficients[members], rows, out[members])

    map_slices(combine, len(out), workers, cost_ns=_COMBINATION_NS_PER_ENTRY * rows.shape[1])


def create_batch_from_modes(template: SpectralBatch, modes: IntArray, coefficients: ComplexArray) -> SpectralBatch:
    """Return the fields Σ coefficients (n, p) exp(i k·x) + conjugate, in a layout that allows any field."""
    is_on_axis = modes[:, 1] == 0  # the layout stores both modes of these conjugate pairs
    modes = np.concat([modes, -modes[is_on_axis]])
    parts = np.concat([coefficients, coefficients[:, is_on_axis].conj()], axis=1).view(float)
    indices = template.layout.get_mode_indices(modes).ravel()
    states = template.layout.allocate_states(len(coefficients))
    states[:, indices[indices >= 0]] = parts[:, indices >= 0]
    return template.with_states(states)


@functools.lru_cache
def _partition_steps(step_count: int, partition_count: int) -> IntArray:
    return np.diff(np.rint(np.arange(partition_count + 1) * (step_count / partition_count))).astype(int)
