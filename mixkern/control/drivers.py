"""Simulations and gradients of a batch of protocols, with the resolution check that the grid calls for."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from mixkern.control.automatic_grid import refine_underresolved_runs
from mixkern.control.bounds import Level
from mixkern.control.discretization import DiscretizedProblem
from mixkern.control.parameterizations import Parameterization, StirringProtocol
from mixkern.control.simulation import RunLayout, SimulationResult, build_simulation_result, combine_runs
from mixkern.solver.resolution import warn_if_underresolved
from mixkern.support.typing import Array

type ResolutionCheck = Literal["refine", "warn", "none"]

_ONLY_MEMBER = np.zeros(1, int)  # the ensemble of a refined run


def simulate_protocols(
    problem: DiscretizedProblem, protocol: StirringProtocol, layout: RunLayout, check: ResolutionCheck, workers: int
) -> SimulationResult:
    """Return the histories and the final fields of the runs in `layout`."""
    amplitudes = layout.select_protocols(protocol.amplitudes)
    runs = problem.simulate(amplitudes, layout.member_indices, [protocol.interval_count], workers)
    grid_shapes = np.full((len(amplitudes), 2), problem.solver.grid.shape)
    for run, level in _check_resolution(problem, amplitudes, layout, runs.resolution_indicator, check, workers).items():
        grid_shapes[run] = level.problem.solver.grid.shape
        for values, refined_values in zip(runs, level.runs, strict=True):
            values[run] = refined_values[0]
    return build_simulation_result(protocol, problem.horizon, layout, runs, grid_shapes)


def compute_snapshots(
    problem: DiscretizedProblem,
    protocol: StirringProtocol,
    time_indices: Sequence[int],
    check: ResolutionCheck,
    workers: int,
) -> Array:
    """Return the fields of every member under every protocol at `time_indices`, on the grid of `problem`."""
    layout = combine_runs(protocol.batch_shape, problem.ensemble_shape)
    amplitudes = layout.select_protocols(protocol.amplitudes)
    runs = problem.simulate(amplitudes, layout.member_indices, time_indices, workers)
    for run, level in _check_resolution(problem, amplitudes, layout, runs.resolution_indicator, check, workers).items():
        (fields,) = level.problem.simulate(amplitudes[[run]], _ONLY_MEMBER, time_indices, workers).fields
        for index, field in enumerate(fields):
            runs.fields[run, index] = problem.solver.grid.resample(field)
    return layout.restore_batch_axes(runs.fields)


def differentiate_protocols(
    problem: DiscretizedProblem,
    parameterization: Parameterization,
    parameters: Array,
    check: ResolutionCheck,
    workers: int,
) -> tuple[Array, Array]:
    """Return the objective of every member under every protocol, and its gradient in `parameters`."""
    amplitudes = parameterization.compute_amplitudes(parameters)
    batch_shape = amplitudes.shape[:-2]
    layout = combine_runs(batch_shape, problem.ensemble_shape)
    amplitudes = layout.select_protocols(amplitudes)
    tangents = parameterization.compute_tangents(parameters)
    tangents = None if tangents is None else layout.select_protocols(tangents)
    results = problem.differentiate(amplitudes, tangents, layout.member_indices, workers, is_monitored=check != "none")
    levels = _check_resolution(problem, amplitudes, layout, results.resolution_indicator, check, workers)
    for run, level in levels.items():
        run_tangents = None if tangents is None else tangents[[run]]
        refined = level.problem.differentiate(
            amplitudes[[run]], run_tangents, _ONLY_MEMBER, workers, is_monitored=False
        )
        results.objective[run] = refined.objective[0]
        results.derivatives[run] = refined.derivatives[0]
    if problem.ensemble_shape:
        parameters = np.expand_dims(parameters, len(batch_shape))
    gradient = parameterization.apply_chain_rule(parameters, layout.restore_batch_axes(results.derivatives))
    return layout.restore_batch_axes(results.objective)[()], gradient


def _check_resolution(
    problem: DiscretizedProblem,
    amplitudes: Array,
    layout: RunLayout,
    indicators: Array,
    check: ResolutionCheck,
    workers: int,
) -> dict[int, Level]:
    """Return the finer level that replaces each under-resolved run. Unless `check` is "refine", there is none."""
    if check == "refine":
        return refine_underresolved_runs(problem, amplitudes, layout.member_indices, indicators, workers)
    if check == "warn":
        warn_if_underresolved(problem.solver.system, indicators, problem.max_strain_rate)
    return {}
