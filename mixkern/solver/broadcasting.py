"""Runs from fields with broadcast batch axes. Each member gets its own layout, and each warning is emitted once."""

import math

import numpy as np

from mixkern.solver.adjoint import FieldCotangent, FunctionalCotangent, compute_gradient
from mixkern.solver.amplitude_sampling import AmplitudeFunction
from mixkern.solver.integration import PiecewiseConstant, Schedule, integrate_members
from mixkern.solver.resolution import RESOLUTION_THRESHOLD, warn_if_truncated, warn_if_underresolved
from mixkern.solver.state import SpectralBatch
from mixkern.solver.system import SpectralSystem
from mixkern.solver.threads import create_team
from mixkern.solver.time_step import IntervalSpec
from mixkern.solver.unsteady import sample_intervals
from mixkern.support.parallel import map_indices
from mixkern.support.typing import FloatArray
from mixkern.support.validation import check_element_count


def evolve_fields(
    system: SpectralSystem,
    initial: FloatArray,
    amplitudes: FloatArray | AmplitudeFunction,
    times: FloatArray,
    save_indices: list[int],
    workers: int,
) -> FloatArray:
    """Implement `Solver.evolve` for validated arguments."""
    amplitude_batch_shape = () if callable(amplitudes) else amplitudes.shape[:-2]
    batch_shape = _broadcast_batch_shapes({"c0": initial.shape[:-2], "amplitudes": amplitude_batch_shape})
    check_element_count("the result", math.prod(batch_shape) * max(1, len(save_indices)) * system.grid.size)
    sampled_intervals = sample_intervals(system, amplitudes, times) if callable(amplitudes) else []
    intervals = _list_intervals(times)
    members = list(np.ndindex(batch_shape))
    frames = np.empty((*batch_shape, len(save_indices), *system.grid.shape), system.dtype)
    truncated_fractions = np.zeros(len(members))
    indicators = np.zeros(len(members))

    def integrate_run(index: int) -> None:
        member = members[index]
        schedule: Schedule = sampled_intervals
        if not callable(amplitudes):
            schedule = PiecewiseConstant(_get_member(amplitudes, 2, member)[None], intervals)
        batch = SpectralBatch.from_fields(system, _get_member(initial, 2, member)[None], functionals=())
        truncated_fractions[index] = batch.truncated_fraction
        team = create_team(workers, len(members))
        _, (indicators[index],) = integrate_members(batch, schedule, save_indices, frames[member][None], team)

    map_indices(integrate_run, len(members), workers)
    all_rows = np.concat([interval.samples for interval in sampled_intervals]) if callable(amplitudes) else amplitudes
    _emit_warnings(system, truncated_fractions, indicators, all_rows)
    return frames


def differentiate_fields(
    system: SpectralSystem,
    initial: FloatArray,
    amplitudes: FloatArray,
    times: FloatArray,
    save_indices: list[int],
    cotangents: FloatArray | None,
    workers: int,
) -> tuple[FloatArray, FloatArray]:
    """Implement `Solver.evolve_gradient` for validated arguments. Without `cotangents`, J sums Φ at the saved times."""
    shapes = {"c0": initial.shape[:-2], "amplitudes": amplitudes.shape[:-2]}
    if cotangents is not None:
        shapes["cotangent"] = cotangents.shape[:-3]
    batch_shape = _broadcast_batch_shapes(shapes)
    check_element_count("the gradient", math.prod(batch_shape) * system.grid.size)
    intervals = _list_intervals(times)
    members = list(np.ndindex(batch_shape))
    field_gradient = np.empty((*batch_shape, *system.grid.shape), system.dtype)
    amplitude_gradient = np.empty((*batch_shape, *amplitudes.shape[-2:]))
    truncated_fractions = np.zeros(len(members))
    indicators = np.zeros(len(members))

    def differentiate_run(index: int) -> None:
        member = members[index]
        weights = None if cotangents is None else _get_member(cotangents, 3, member)
        cotangent = (
            FunctionalCotangent(0, save_indices, np.ones_like)
            if weights is None
            else FieldCotangent(weights, save_indices)
        )
        batch = SpectralBatch.from_fields(system, _get_member(initial, 2, member)[None], extra_fields=weights)
        result = compute_gradient(batch, _get_member(amplitudes, 2, member), intervals, cotangent)
        field_gradient[member] = result.compute_field_gradient()
        amplitude_gradient[member] = result.amplitude_gradient
        truncated_fractions[index] = batch.truncated_fraction
        indicators[index] = result.resolution_indicator

    map_indices(differentiate_run, len(members), workers)
    _emit_warnings(system, truncated_fractions, indicators, amplitudes)
    return field_gradient, amplitude_gradient


def _emit_warnings(
    system: SpectralSystem, truncated_fractions: FloatArray, indicators: FloatArray, amplitudes: FloatArray
) -> None:
    warn_if_truncated("c0", float(truncated_fractions.max(initial=0)))
    if (indicators > RESOLUTION_THRESHOLD).any():
        strain_rates = system.step_size_selector.compute_strain_rates(amplitudes.reshape(-1, len(system.flow)))
        warn_if_underresolved(system, indicators, float(strain_rates.max()))


def _list_intervals(times: FloatArray) -> list[IntervalSpec]:
    return [IntervalSpec(duration) for duration in (times[1:] - times[:-1]).tolist()]


def _get_member(values: FloatArray, core_ndim: int, member: tuple[int, ...]) -> FloatArray:
    """Index the batch axes of `values`, which precede `core_ndim` axes, as if they were broadcast."""
    sizes = values.shape[:-core_ndim]
    indices = member[len(member) - len(sizes) :]
    return values[tuple(index if size > 1 else 0 for index, size in zip(indices, sizes, strict=True))]


def _broadcast_batch_shapes(shapes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        description = ", ".join(f"{name} has {shape}" for name, shape in shapes.items())
        raise ValueError(f"the batch axes must broadcast, but {description}") from None
