"""The benchmark of Konishi, Inubushi and Goto (2022), doi:10.1038/s41598-022-18037-7, and its published results."""

import math
import weakref
from typing import NamedTuple, Protocol

import numpy as np

from mixkern import fields, flows
from mixkern.control.constraints import DEFAULT_ENERGY
from mixkern.control.discretization import DiscretizedProblem
from mixkern.flows.flow import Flow

BENCHMARK_GRID_SIZE = 250
BENCHMARK_FLOW = flows.shifted_cells()
KONISHI_RANGE = (3e-3, 4e-3)  # Φ(1) of the trained mixer at Pe = ∞
MATHEW_VALUE = 6e-3  # Φ(1) of Mathew et al. (2007) at Pe = ∞, as the paper quotes it
REWARD_THRESHOLDS = {math.inf: (1e-2, 4e-3), 100.0: (5e-3, 1e-4)}  # the reward's (threshold, target) by Péclet number
MATCH_TOLERANCE = 1e-6  # admits the benchmark's flow and initial field after rounding to float32

# Comparing the initial field is too slow to repeat for every run with an omitted grid.
_paper_setup_cache = weakref.WeakKeyDictionary[DiscretizedProblem, bool]()


class PublishedResult(NamedTuple):
    """A published value of Φ(1), or a range of values."""

    label: str
    lower: float
    upper: float


class _BenchmarkCandidate(Protocol):
    @property
    def is_benchmark(self) -> bool: ...

    @property
    def peclet(self) -> float: ...


def matches_benchmark(problem: DiscretizedProblem) -> bool:
    """Return whether `problem` is the paper's, at any Péclet number and with any numerical settings."""
    solver = problem.solver
    grid = solver.grid
    return (
        grid.length == (1.0, 1.0)
        and not grid.has_walls
        and problem.length_scale == 1
        and problem.horizon == 1
        and (problem.constraint.name, problem.constraint.level) == ("energy", DEFAULT_ENERGY)
        and problem.objective.is_mix_variance
        and not problem.is_forced
        and solver.decay_rate == 0
        and problem.initial.ndim == 2
        and _is_same_flow(solver.flow, BENCHMARK_FLOW)
        and np.abs(problem.initial - fields.sine(grid.with_shape((grid.shape[0], 4)))[:, :1]).max() < MATCH_TOLERANCE
    )


def is_paper_setup(problem: DiscretizedProblem) -> bool:
    """Return whether `problem` is the benchmark on its own unfiltered grid, where its errors are known to be small."""
    if problem not in _paper_setup_cache:
        _paper_setup_cache[problem] = (
            problem.solver.grid.shape == (BENCHMARK_GRID_SIZE, BENCHMARK_GRID_SIZE)
            and not problem.solver.spectral_filter
            and not problem.constraint.is_time_averaged
            and matches_benchmark(problem)
        )
    return _paper_setup_cache[problem]


def get_published_results(problem: _BenchmarkCandidate) -> tuple[PublishedResult, ...]:
    """Return the published values of Φ(1) that apply to `problem`. There are none except on the benchmark."""
    thresholds = get_reward_thresholds(problem)
    if thresholds is None:
        return ()
    if math.isinf(problem.peclet):
        return (
            PublishedResult("Konishi et al. 2022, DQN", *KONISHI_RANGE),
            PublishedResult("Mathew et al. 2007", MATHEW_VALUE, MATHEW_VALUE),
        )
    _, target = thresholds
    return (PublishedResult("Konishi et al. 2022, target", target, target),)


def get_reward_thresholds(problem: _BenchmarkCandidate) -> tuple[float, float] | None:
    """Return the (threshold, target) of the paper's reward, or None if the paper has none for `problem`."""
    return REWARD_THRESHOLDS.get(problem.peclet) if problem.is_benchmark else None


def _is_same_flow(flow: Flow, expected: Flow) -> bool:
    if flow.streamfunction.shape != expected.streamfunction.shape or flow.mean.any():
        return False
    order, expected_order = (np.lexsort(each.modes.T) for each in (flow, expected))
    difference = flow.streamfunction[:, order] - expected.streamfunction[:, expected_order]
    has_same_modes = np.array_equal(flow.modes[order], expected.modes[expected_order])
    return has_same_modes and bool(np.abs(difference).max() < MATCH_TOLERANCE)
