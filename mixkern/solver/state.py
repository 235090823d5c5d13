"""A batch of spectral states, with their layout and the functionals that are measured on them."""

import itertools
import math
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from typing import Any, NamedTuple

import numpy as np

from mixkern.kernels.integrator import MONITOR_TOTAL_COUNT
from mixkern.kernels.layout import ALL_SECTORS, SpectralLayout
from mixkern.kernels.quadratic_forms import QuadraticForms, compute_weighted_dot, evaluate_forms_on_batch
from mixkern.solver.functionals import MIX_VARIANCE, VARIANCE, QuadraticFunctional
from mixkern.solver.propagation import ResolutionMonitor, advance_states
from mixkern.solver.resolution import compute_truncated_fraction
from mixkern.solver.system import SpectralSystem
from mixkern.solver.tables import IntervalPlan, LayoutTables, get_tables
from mixkern.solver.threads import create_team
from mixkern.solver.time_step import IntervalSpec
from mixkern.support.parallel import map_indices, map_slices
from mixkern.support.typing import Array, ComplexArray, FloatArray, IntArray
from mixkern.support.validation import check_element_count

type Intervals = IntervalSpec | Sequence[IntervalSpec]

TRANSFORM_NS_PER_POINT = 10.0
PACKING_COST_FRACTION = 0.25  # of a transform
COPY_NS_PER_BYTE = 0.2
DURATION_TOLERANCE = 1e-12  # relative; durations from `np.linspace` differ by rounding, and should share a plan


class IntervalGroup(NamedTuple):
    """Consecutive intervals with the same plan."""

    plan: IntervalPlan
    rows: slice


class SpectralBatch:
    """The states (n, size) of n fields of one system. A member's evolution does not depend on the other members.

    Create one with `from_fields`. It pickles as spectra, so it can move between processors of different vector widths.
    """

    def __init__(self, tables: LayoutTables, states: Array, functionals: tuple[QuadraticFunctional, ...]) -> None:
        self.tables = tables
        self.states = states
        self.functionals = functionals
        self.forms: QuadraticForms = tables.get_forms(functionals)
        self.truncated_fraction = 0.0  # the largest fraction of a field's variance that `from_fields` removed

    @classmethod
    def from_fields(
        cls,
        system: SpectralSystem,
        fields: FloatArray,
        functionals: Sequence[QuadraticFunctional] = (MIX_VARIANCE,),
        *,
        allow_any_field: bool = False,
        extra_fields: FloatArray | None = None,
        workers: int = 1,
    ) -> SpectralBatch:
        """Transform validated fields (n, ny, nx).

        The layout stores the symmetry sectors of `fields` and `extra_fields`, or with `allow_any_field` all sectors.
        """
        transform_cost = TRANSFORM_NS_PER_POINT * system.grid.size
        spectra: dict[int, ComplexArray] = {}
        sectors = set(ALL_SECTORS if allow_any_field or system.selected_kernel != "sectors" else ())
        if extra_fields is not None:
            sectors |= system.find_active_sectors(system.compute_spectra(extra_fields))

        def transform(member: int) -> None:
            spectra[member] = system.compute_spectra(fields[member])
            if not allow_any_field:
                sectors.update(system.find_active_sectors(spectra[member]))

        map_indices(transform, len(fields), workers, cost_ns=transform_cost)
        tables = get_tables(system, sectors)
        batch = cls(tables, tables.layout.allocate_states(len(fields)), tuple(functionals))
        variance_weights = tables.get_forms((VARIANCE,)).weights[0]
        fractions = [0.0]

        def pack(member: int) -> None:
            state = tables.layout.pack(spectra.pop(member), out=batch.states[member])
            retained_variance = compute_weighted_dot(variance_weights, state, state)
            fractions.append(compute_truncated_fraction(fields[member], retained_variance))

        map_indices(pack, len(fields), workers, cost_ns=PACKING_COST_FRACTION * transform_cost)
        batch.truncated_fraction = max(fractions)
        return batch

    def __len__(self) -> int:
        return len(self.states)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.system, self.layout.key.active_sectors, self.layout.unpack(self.states), self.functionals
        return _restore_batch, arguments, {"truncated_fraction": self.truncated_fraction}

    @property
    def system(self) -> SpectralSystem:
        """The system that the states belong to."""
        return self.tables.system

    @property
    def layout(self) -> SpectralLayout:
        """The layout of the states."""
        return self.tables.layout

    @property
    def nbytes(self) -> int:
        """The memory of the states."""
        return self.states.nbytes

    @property
    def active_fraction(self) -> float:
        """The fraction of the symmetry sectors that is stored."""
        return self.tables.active_fraction

    @property
    def step_cost(self) -> float:
        """The estimated nanoseconds of one RK4 step of one member."""
        return self.system.estimate_step_cost(self.active_fraction)

    def with_states(self, states: Array) -> SpectralBatch:
        """Return a batch of other states (n, size) in this layout, without copying them."""
        batch = object.__new__(SpectralBatch)
        batch.__dict__ = self.__dict__ | {"states": states}
        return batch

    def view(self, members: slice) -> SpectralBatch:
        """Return consecutive members, sharing memory with this batch."""
        return self.with_states(self.states[members])

    def select(self, indices: IntArray | Sequence[int], workers: int = 1) -> SpectralBatch:
        """Return a copy of the members at nonnegative `indices`, which may repeat."""
        check_element_count("the batch of states", len(indices) * self.layout.size)
        states = self.layout.allocate_states(len(indices))
        if workers == 1:
            self.states.take(indices, 0, states, "clip")
        else:
            map_slices(
                lambda members: self.states.take(indices[members], 0, states[members], "clip"),
                len(indices),
                workers,
                cost_ns=COPY_NS_PER_BYTE * self.layout.multiplicity.nbytes,
            )
        return self.with_states(states)

    def is_compatible(self, other: SpectralBatch) -> bool:
        """Return whether both batches have the same layout and take the same steps."""
        return self.layout.key == other.layout.key and self.system.is_equal(other.system)

    def to_fields(self) -> FloatArray:
        """Return the fields (n, ny, nx), in the system's precision."""
        return self.system.grid.synthesize_fields(self.layout.unpack(self.states))

    def compute_values(self) -> FloatArray:
        """Return the functionals of each member, as (n, f)."""
        values = np.empty((len(self.states), len(self.functionals)))
        evaluate_forms_on_batch(self.forms, self.states, values)
        return values

    def compute_cotangent(self, state: Array, functional_index: int) -> Array:
        """Return the state g with which a functional changes by Σ multiplicity · g · d`state`."""
        if len(self.forms.targets):
            state = state - self.forms.targets[functional_index]
        multiplicity = np.maximum(self.layout.multiplicity, 1)  # it is 0 in the padding
        cotangent: Array = 2 * (self.forms.weights[functional_index] / multiplicity) * state
        return cotangent

    def create_monitor(self) -> ResolutionMonitor:
        """Return a resolution monitor for one run of each member."""
        return ResolutionMonitor(self.tables, np.zeros((len(self), MONITOR_TOTAL_COUNT)))

    def get_plan(self, interval: IntervalSpec, step_multiple: int = 1) -> IntervalPlan:
        """Return the plan for an interval with a `max_frequency`; a series takes a multiple of `step_multiple`."""
        return self.tables.get_plan(interval, step_multiple)

    def plan_intervals(
        self, amplitudes: FloatArray, intervals: Intervals, step_multiple: int = 1
    ) -> list[IntervalGroup]:
        """Return the plans for one member's `amplitudes` (interval, m), given one spec or one for each interval."""
        if isinstance(intervals, IntervalSpec):
            if self.is_plan_shared(intervals):
                return [IntervalGroup(self.get_plan(intervals, step_multiple), slice(0, len(amplitudes)))]
            intervals = [intervals] * len(amplitudes)
        system = self.system
        frequencies = system.step_size_selector.compute_frequencies(amplitudes).tolist()
        strain_rates = [0.0] * len(amplitudes)  # only the filter depends on them
        if system.equation.spectral_filter:
            strain_rates = system.step_size_selector.compute_strain_rates(amplitudes).tolist()
        steppings = []
        duration = math.nan
        for interval, frequency, strain_rate in zip(intervals, frequencies, strain_rates, strict=True):
            if not math.isclose(interval.duration, duration, rel_tol=DURATION_TOLERANCE):
                duration = interval.duration
            complete = IntervalSpec(
                duration,
                frequency if interval.max_frequency is None else interval.max_frequency,
                strain_rate if interval.strain_rate is None else interval.strain_rate,
            )
            steppings.append(system.select_stepping(complete, step_multiple))
        groups = []
        first = 0
        for stepping, repeats in itertools.groupby(steppings):
            rows = slice(first, first + len(list(repeats)))
            groups.append(IntervalGroup(self.tables.get_stepping_plan(stepping), rows))
            first = rows.stop
        return groups

    def advance(self, amplitudes: FloatArray, interval: IntervalSpec, workers: int = 1) -> FloatArray:
        """Advance in place through `amplitudes` (n, interval, m), unmonitored, and return values (n, interval, f)."""
        amplitudes = require_kernel_array(amplitudes)
        states = self.states
        values = np.empty((*amplitudes.shape[:2], len(self.functionals)))
        if not self.is_plan_shared(interval):

            def advance_member(member: int) -> None:
                members = slice(member, member + 1)
                for plan, rows in self.plan_intervals(amplitudes[member], interval):
                    advance_states(plan, states[members], amplitudes[members, rows], self.forms, values[members, rows])

            map_indices(advance_member, len(states), workers)
            return values

        plan = self.tables.get_plan(interval)
        if workers == 1:
            advance_states(plan, states, amplitudes, self.forms, values)
        elif len(states) == 1:
            advance_states(plan, states, amplitudes, self.forms, values, team=create_team(workers, 1))
        else:
            map_slices(
                lambda members: advance_states(plan, states[members], amplitudes[members], self.forms, values[members]),
                len(states),
                workers,
                cost_ns=plan.cost * amplitudes.shape[1],
            )
        return values

    def is_plan_shared(self, interval: IntervalSpec) -> bool:
        """Return whether `interval` determines one plan for all amplitudes."""
        return interval.max_frequency is not None and (
            interval.strain_rate is not None or not self.tables.system.equation.spectral_filter
        )


def split_at_times(rows: slice, time_indices: AbstractSet[int]) -> list[int]:
    """Return the two ends of the intervals `rows`, and the `time_indices` between them, in increasing order."""
    return [rows.start, *filter(time_indices.__contains__, range(rows.start + 1, rows.stop)), rows.stop]


def require_kernel_array(values: FloatArray) -> FloatArray:
    """Return `values` as writable, C-contiguous float64. Any other array would compile a new specialization."""
    if values.flags.carray and values.dtype == np.float64:
        return values
    return np.array(values, np.float64, order="C")


def _restore_batch(
    system: SpectralSystem,
    sectors: tuple[int, ...],
    spectra: ComplexArray,
    functionals: tuple[QuadraticFunctional, ...],
) -> SpectralBatch:
    tables = get_tables(system, sectors)
    return SpectralBatch(tables, tables.layout.pack(spectra), functionals)
