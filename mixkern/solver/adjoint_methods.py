"""The two ways to differentiate a chunk of some runs. Each records a tape forward in time, and reads it backward."""

from typing import NamedTuple, Protocol, override

import numpy as np

from mixkern.kernels.adjoint import Tape, backpropagate_intervals, count_tape_entries, record_intervals
from mixkern.kernels.integrator import MonitorState
from mixkern.kernels.plan import StepPlan
from mixkern.kernels.simd import copy_aligned
from mixkern.kernels.tangent import integrate_adjoint, integrate_tangents
from mixkern.solver.state import IntervalGroup, SpectralBatch
from mixkern.solver.tables import IntervalPlan
from mixkern.support.typing import Array, FloatArray


class Controls(NamedTuple):
    """The amplitudes (run, interval, m) of some runs, and optionally the directions along which to differentiate."""

    amplitudes: FloatArray
    directions: FloatArray | None

    def select(self, runs: slice, rows: slice = slice(None)) -> Controls:
        """Return views of some runs and intervals."""
        return Controls(self.amplitudes[runs, rows], None if self.directions is None else self.directions[runs, rows])


class AdjointMethod(Protocol):
    """Differentiates the steps of `plan` in each interval of `controls`, for states in the layout of one batch."""

    def get_tape_size(self, plan: IntervalPlan) -> int:
        """Return the number of entries of the tape that one interval of one run needs."""

    def record_tape(
        self, plan: IntervalPlan, controls: Controls, states: Array, monitor: MonitorState, buffer: Array, values: Array
    ) -> Tape:
        """Advance `states`, write their functionals to `values`, and return a tape that is stored in `buffer`."""

    def backpropagate_tape(self, plan: IntervalPlan, controls: Controls, tape: Tape, adjoints: Array) -> FloatArray:
        """Step `adjoints` backward, and return the gradient: (run, interval, m), or (run, interval, 1) if directed."""


class ReverseMethod(AdjointMethod):
    """Stores the input of every sweep. Its cost does not depend on the number of basis flows."""

    def __init__(self, batch: SpectralBatch) -> None:
        self._batch = batch

    @override
    def get_tape_size(self, plan: IntervalPlan) -> int:
        schedule = plan.step_plan.schedule
        return plan.step_count * schedule.partition_count * count_tape_entries(plan.step_plan) * schedule.partition_size

    @override
    def record_tape(
        self, plan: IntervalPlan, controls: Controls, states: Array, monitor: MonitorState, buffer: Array, values: Array
    ) -> Tape:
        step_plan = self._replace_horner_form(plan.step_plan)
        shape = *values.shape[:2], plan.step_count, step_plan.schedule.partition_count
        record_size = count_tape_entries(step_plan) * step_plan.schedule.partition_size
        tape = Tape(buffer.reshape(*shape, record_size), np.empty(shape, np.intp))
        record_intervals(step_plan, states, controls.amplitudes, self._batch.forms, monitor, tape, values)
        return tape

    @override
    def backpropagate_tape(self, plan: IntervalPlan, controls: Controls, tape: Tape, adjoints: Array) -> FloatArray:
        step_plan = self._replace_horner_form(plan.step_plan)
        flow_forcings = adjoints[:0]
        if step_plan.forcing is not None:
            flow_forcings = step_plan.forcing[1:]
            step_plan = step_plan._replace(forcing=None)
        amplitudes, directions = controls
        gradient = np.zeros(amplitudes.shape)
        multiplicity = self._batch.layout.multiplicity
        backpropagate_intervals(step_plan, adjoints, amplitudes, tape, flow_forcings, multiplicity, gradient)
        return gradient if directions is None else (gradient * directions).sum(axis=-1, keepdims=True)

    def _replace_horner_form(self, plan: StepPlan) -> StepPlan:
        """Return an equivalent plan whose stages are those of the RK4 tableau."""
        if plan.series is None and plan.integrating_factor is None:
            layout = self._batch.layout
            return plan._replace(integrating_factor=copy_aligned(np.ones(layout.size), layout.dtype))
        return plan


class TangentMethod(AdjointMethod):
    """Stores one tangent for each interval. It needs directions, and no forcing."""

    def __init__(self, batch: SpectralBatch) -> None:
        self._batch = batch

    @override
    def get_tape_size(self, plan: IntervalPlan) -> int:
        return self._batch.layout.size

    @override
    def record_tape(
        self, plan: IntervalPlan, controls: Controls, states: Array, monitor: MonitorState, buffer: Array, values: Array
    ) -> Tape:
        amplitudes, directions = controls
        assert directions is not None
        tangents = buffer.reshape(*values.shape[:2], -1)
        forms = self._batch.forms
        integrate_tangents(
            plan.step_plan, states, amplitudes, directions, plan.step_count, forms, monitor, tangents, values
        )
        return Tape(tangents, np.empty(0, np.intp))

    @override
    def backpropagate_tape(self, plan: IntervalPlan, controls: Controls, tape: Tape, adjoints: Array) -> FloatArray:
        amplitudes = controls.amplitudes
        gradient = np.zeros((*amplitudes.shape[:2], 1))
        multiplicity = self._batch.layout.multiplicity
        integrate_adjoint(plan.step_plan, adjoints, amplitudes, plan.step_count, tape.values, multiplicity, gradient)
        return gradient


def select_method(batch: SpectralBatch, groups: list[IntervalGroup], has_directions: bool) -> AdjointMethod:
    """Return the faster of the methods that apply."""
    is_unforced = all(plan.step_plan.forcing is None for plan, _ in groups)
    is_memory_bound = batch.layout.key.kernel != "fft"  # a full tape then costs more than the tangent's two sweeps
    return TangentMethod(batch) if has_directions and is_unforced and is_memory_bound else ReverseMethod(batch)
