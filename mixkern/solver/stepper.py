"""The low-level stepping API."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mixkern.kernels.plan import StepPlan
from mixkern.solver.functionals import MIX_VARIANCE
from mixkern.solver.propagation import advance_states
from mixkern.solver.schemes import Stepping
from mixkern.solver.state import SpectralBatch
from mixkern.solver.system import SpectralSystem
from mixkern.solver.tables import IntervalPlan, get_tables
from mixkern.solver.time_step import MAX_STEPS, check_stability
from mixkern.support.pickling import PickledByFields
from mixkern.support.typing import Array, FloatArray
from mixkern.support.validation import validate_integer, validate_real_array


@dataclass(frozen=True, eq=False, repr=False)
class Stepper(PickledByFields):
    """Takes RK4 steps of a spectral state in place, with no transform and no copy.

    `Solver.stepper` returns a stepper and its first state. A state is an array whose last axis is opaque. It can be
    copied, stacked and indexed along its batch axes. Its layout depends on the initial field and on the vector width of
    the processor, so store fields and not states; a state from another vector width raises ``ValueError``. A stepper
    does not monitor the resolution.
    """

    _system: SpectralSystem
    _active_sectors: tuple[int, ...]
    _stepping: Stepping

    def __repr__(self) -> str:
        return f"<Stepper: dt={self._stepping.dt} on {self._system.grid}>"

    @property
    def plan(self) -> StepPlan:
        """The tables to pass to `mixkern.kernels.step` from ``@njit`` code."""
        return self._interval_plan.step_plan

    def step(self, state: Array, amplitudes: ArrayLike, steps: int = 1) -> FloatArray:
        """Advance `state` in place in a steady flow.

        Parameters
        ----------
        state : ndarray, shape (..., size)
            The state that came with this stepper, or a contiguous, writable copy or stack of it.
        amplitudes : array_like, shape (m,) or (..., m)
            Coefficients of the basis flows: one row for all states, or one row for each.
        steps : int, default 1
            Number of time steps.

        Returns
        -------
        ndarray, shape (...)
            The mix-variance Φ after the last step.

        Raises
        ------
        ValueError
            If `state` has another layout, the shapes do not match, or the step is unstable for `amplitudes`.
        """
        states = self._validate_states(state)
        amplitudes = self._system.flow.validate_amplitudes(amplitudes)
        step_count = validate_integer("steps", steps, 0, MAX_STEPS)
        check_stability(self._stepping.dt, self._system.step_size_selector.compute_max_frequency(amplitudes))
        flow_count = amplitudes.shape[-1]
        if amplitudes.shape[:-1] not in {(), state.shape[:-1]}:
            raise ValueError(
                f"amplitudes must have the shape ({flow_count},) or {(*state.shape[:-1], flow_count)}, with the "
                f"batch axes of state, not {amplitudes.shape}"
            )
        rows = np.empty((len(states), 1, flow_count))
        rows[:, 0] = amplitudes.reshape(-1, flow_count)
        values = np.empty((len(states), 1, 1))
        advance_states(self._interval_plan.with_step_count(step_count), states, rows, self._empty_batch.forms, values)
        return values.reshape(state.shape[:-1])[()]

    def field(self, state: Array) -> FloatArray:
        """Transform `state` to the grid.

        Parameters
        ----------
        state : ndarray, shape (..., size)
            A state of this stepper.

        Returns
        -------
        ndarray, shape (..., ny, nx)
            The fields, with the solver's ``dtype``.

        Raises
        ------
        ValueError
            If `state` has another layout or is not finite.
        """
        states = self._validate_states(state)
        validate_real_array("state", states)
        return self._empty_batch.with_states(states).to_fields().reshape(*state.shape[:-1], *self._system.grid.shape)

    @cached_property
    def _empty_batch(self) -> SpectralBatch:
        tables = get_tables(self._system, self._active_sectors)
        return SpectralBatch(tables, tables.layout.allocate_states(0), (MIX_VARIANCE,))

    @cached_property
    def _interval_plan(self) -> IntervalPlan:
        return self._empty_batch.tables.get_stepping_plan(self._stepping)

    def _validate_states(self, state: Array) -> Array:
        layout = self._empty_batch.layout
        if not (isinstance(state, np.ndarray) and state.dtype == layout.dtype and state.shape[-1:] == (layout.size,)):
            provided = f"{state.dtype} {state.shape}" if isinstance(state, np.ndarray) else type(state).__name__
            raise ValueError(
                f"state must be a {layout.dtype} array (..., {layout.size}) from this stepper, not {provided}; states "
                "differ between steppers and between processors of different vector widths, so transfer fields instead"
            )
        if not (state.flags.c_contiguous and state.flags.writeable):
            raise ValueError(
                f"state must be contiguous and writable, but has the strides {state.strides}; pass state.copy()"
            )
        return state.reshape(-1, layout.size)
