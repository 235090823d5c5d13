"""RK4 in a flow whose amplitudes are a function of time."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from mixkern.kernels.integrator import MonitorState, integrate_unsteady
from mixkern.kernels.plan import StepPlan
from mixkern.kernels.quadratic_forms import compute_weighted_dot
from mixkern.solver.amplitude_sampling import AmplitudeFunction, subdivide_steps
from mixkern.solver.propagation import DISABLED_MONITORS, ResolutionMonitor, split_into_calls
from mixkern.solver.schemes import Stepping
from mixkern.solver.system import SpectralSystem
from mixkern.solver.tables import LayoutTables
from mixkern.solver.threads import ThreadTeam
from mixkern.support.parallel import raise_if_cancelled
from mixkern.support.typing import Array, FloatArray

MAX_VARIANCE_LOSS = 0.005  # the fraction of the variance that RK4 may remove from resolved modes in a whole run
MAX_SUBDIVISION = 8
LOSS_MEASUREMENT_COUNT = 16  # in a run; each costs one step
MIN_STEPS_PER_MEASUREMENT = 32


class SampledInterval(NamedTuple):
    """The amplitudes of one interval, at every half step."""

    samples: FloatArray  # (2 step_count + 1, m)
    stepping: Stepping
    run_step_count: int  # the steps of the whole run


def sample_intervals(system: SpectralSystem, function: AmplitudeFunction, times: FloatArray) -> list[SampledInterval]:
    """Evaluate `function` between consecutive `times`."""
    if system.scheme == "chebyshev":
        raise ValueError("scheme='chebyshev' requires piecewise-constant amplitudes, not a function; use scheme=None")
    selector = system.step_size_selector
    bounds = list(itertools.pairwise(times.tolist()))
    all_samples = [selector.sample_amplitudes(function, start, stop, times[-1] - times[0]) for start, stop in bounds]
    run_step_count = sum(len(samples) // 2 for samples in all_samples)
    intervals = []
    for samples, (start, stop) in zip(all_samples, bounds, strict=True):
        step_count = len(samples) // 2
        filter_rate = system.select_filter_rate(selector.compute_rms_strain_rate(samples))
        stepping = Stepping((stop - start) / step_count, step_count, filter_rate)
        intervals.append(SampledInterval(samples, stepping, run_step_count))
    return intervals


def advance_unsteady(
    tables: LayoutTables, state: Array, interval: SampledInterval, monitor: ResolutionMonitor, team: ThreadTeam | None
) -> None:
    """Advance one state in place. Without a given `dt`, steps are subdivided where they would damp resolved modes."""
    stepping = interval.stepping
    chunk_size = max(MIN_STEPS_PER_MEASUREMENT, interval.run_step_count // LOSS_MEASUREMENT_COUNT)
    for first in range(0, stepping.step_count, chunk_size):
        samples = interval.samples[2 * first : 2 * (first + chunk_size) + 1]
        strain_rate = tables.system.step_size_selector.compute_rms_strain_rate(samples)
        factor = 1
        if tables.system.dt is None:
            loss = interval.run_step_count * _measure_variance_loss(tables, state, samples, stepping.dt, strain_rate)
            # The loss in a fixed time is proportional to dt⁵.
            factor = math.ceil(min(math.pow(loss / MAX_VARIANCE_LOSS, 1 / 5), MAX_SUBDIVISION)) or 1
        if factor > 1:
            samples = subdivide_steps(samples, factor)
        plan = tables.get_stepping_plan(Stepping(stepping.dt / factor, 1, stepping.filter_rate), allow_horner=False)
        monitor_state = monitor.get_kernel_state(plan, np.array([[strain_rate]]))
        for steps in split_into_calls(len(samples) // 2, plan.cost, plan, team):
            raise_if_cancelled()
            call = functools.partial(_call_kernel, state, samples[2 * steps.start : 2 * steps.stop + 1])
            if team is None:
                call(plan.step_plan, monitor_state)
            else:
                team.run_kernel(call, plan, monitor_state, (steps.stop - steps.start) * plan.cost)


def _call_kernel(state: Array, samples: FloatArray, plan: StepPlan, monitor_state: MonitorState) -> None:
    integrate_unsteady(plan, state, samples, monitor_state)


def _measure_variance_loss(
    tables: LayoutTables, state: Array, samples: FloatArray, dt: float, strain_rate: float
) -> float:
    """Return the fraction of the variance that one step of advection, at the largest sample, removes.

    Exact advection conserves variance. Modes near the cutoff are left to the resolution monitor, if there is strain.
    """
    cutoff_weights, variance_weights, *_ = tables.get_monitor_forms().weights
    variance = compute_weighted_dot(variance_weights, state, state)
    if not 0 < variance < math.inf:
        return 0.0
    resolved = tables.layout.allocate_states()
    np.copyto(resolved, state, where=cutoff_weights == 0 if strain_rate else True)
    initial_variance = compute_weighted_dot(variance_weights, resolved, resolved)

    plan = tables.get_stepping_plan(Stepping(0.0, 1), allow_horner=False).step_plan._replace(dt=dt)  # no damping
    if plan.forcing is not None:
        plan = plan._replace(forcing=tables.layout.allocate_states(1))
    energies = np.vecdot(samples @ tables.system.flow.energy_gram_matrix, samples)
    integrate_unsteady(plan, resolved, np.tile(samples[energies.argmax()], (3, 1)), DISABLED_MONITORS[state.dtype])
    loss = (initial_variance - compute_weighted_dot(variance_weights, resolved, resolved)) / variance
    return loss if loss > np.finfo(state.dtype).eps else 0.0
