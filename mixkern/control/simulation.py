"""The result of a simulation, and the arrangement of protocols and ensemble members into runs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixkern.control.discretization import Runs
from mixkern.control.parameterizations import StirringProtocol
from mixkern.support.typing import Array
from mixkern.support.validation import check_element_count


@dataclass(frozen=True, eq=False)
class SimulationResult:
    """The result of `Problem.simulate`.

    Below, ``...`` stands for the batch axes of the protocols. In all attributes but the first three, the member axis
    of an ensemble follows them.

    Attributes
    ----------
    theta : ndarray, shape (..., intervals), or None
        The angles in radians, if there are two basis flows.
    amplitudes : ndarray, shape (..., intervals, m)
        The amplitudes that were applied, after rescaling to the constraint.
    times : ndarray, shape (intervals + 1,)
        The ends of the intervals, from 0 to the horizon.
    mix_variance : ndarray, shape (..., intervals + 1)
        Φ at `times`.
    objective : ndarray, shape (..., intervals + 1)
        The objective at `times`. A time-averaged one is the mean up to each time, so the last entry is always the
        value that optimizers minimize.
    field : ndarray, shape (..., ny, nx)
        The final field on the problem's grid. After a run on a finer grid, it lacks the modes beyond this one.
    evaluation_grid : ndarray of int, shape (..., 2)
        The (ny, nx) of the grid of each run. It differs from the problem's only if `grid` was omitted.
    resolution_indicator : ndarray, shape (...)
        A measure of the variance that reached the cutoff. Above 0.3, the error of Φ is likely to exceed 10 %.
    """

    theta: Array | None
    amplitudes: Array
    times: Array
    mix_variance: Array
    objective: Array
    field: Array
    evaluation_grid: Array
    resolution_indicator: Array

    @property
    def ratio(self) -> Array:
        """The final objective over its initial value, which by default is Φ(end) / Φ(0). NaN where that is 0."""
        initial = self.objective[..., 0]
        return self.objective[..., -1] / np.where(initial > 0, initial, np.nan)

    @property
    def protocol(self) -> StirringProtocol:
        """`amplitudes` and `theta` as one value."""
        return StirringProtocol(self.amplitudes, self.theta)


class RunLayout(NamedTuple):
    """Which protocol and which member each run has, and the batch axes in which the runs are returned."""

    batch_shape: tuple[int, ...]
    protocol_indices: Array
    member_indices: Array

    def select_protocols(self, values: Array) -> Array:
        """Return `values` (..., intervals, m), which has an entry for each protocol, with one for each run."""
        check_element_count("the batch of protocols", len(self.protocol_indices) * math.prod(values.shape[-2:]))
        return values.reshape(-1, *values.shape[-2:]).take(self.protocol_indices, 0)

    def restore_batch_axes(self, values: Array) -> Array:
        """Return `values` with the batch axes in place of the run axis."""
        return values.reshape((*self.batch_shape, *values.shape[1:]))


def combine_runs(protocol_shape: tuple[int, ...], ensemble_shape: tuple[int, ...]) -> RunLayout:
    """Return the layout in which every protocol is applied to every member."""
    batch_shape = (*protocol_shape, *ensemble_shape)
    check_element_count("the batch of protocols", math.prod(batch_shape))
    return RunLayout(batch_shape, *np.divmod(np.arange(math.prod(batch_shape)), math.prod(ensemble_shape)))


def pair_runs(protocol_shape: tuple[int, ...], ensemble_shape: tuple[int, ...]) -> RunLayout:
    """Return the layout in which each member has its own protocol."""
    if protocol_shape != ensemble_shape:
        raise ValueError(
            f"theta or amplitudes must have one protocol for each initial field, so the batch shape {ensemble_shape}, "
            f"got {protocol_shape}"
        )
    indices = np.arange(math.prod(ensemble_shape))
    return RunLayout(ensemble_shape, indices, indices)


def build_simulation_result(
    protocol: StirringProtocol, horizon: float, layout: RunLayout, runs: Runs, grid_shapes: Array
) -> SimulationResult:
    """Return `runs`, which hold their final fields and were made on `grid_shapes` (run, 2), with batch axes."""
    return SimulationResult(
        theta=protocol.theta,
        amplitudes=protocol.amplitudes,
        times=np.arange(protocol.interval_count + 1.0) / protocol.interval_count * horizon,
        mix_variance=layout.restore_batch_axes(runs.mix_variance),
        objective=layout.restore_batch_axes(runs.objective),
        field=layout.restore_batch_axes(runs.fields[:, -1]),
        evaluation_grid=layout.restore_batch_axes(grid_shapes),
        resolution_indicator=layout.restore_batch_axes(runs.resolution_indicator),
    )
