"""A feedback mixer against the greedy policy and a fixed protocol, on initial fields that training never drew."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.stats

from mixkern import fields
from mixkern.control.evaluation import ConvergedResult, evaluate_protocol
from mixkern.control.parameterizations import StirringProtocol
from mixkern.control.problem import Problem
from mixkern.control.search_grids import select_search_problem
from mixkern.dqn.policy import Mixer
from mixkern.envs.core import BatchedMixingEnvironment
from mixkern.envs.interface import ObservationSpec
from mixkern.envs.observations import compute_rms
from mixkern.experiments.report_directory import format_table
from mixkern.optimizers.baselines import optimize_greedy
from mixkern.optimizers.context import OptimizationContext
from mixkern.optimizers.dispatch import run_optimization
from mixkern.optimizers.results import OptimizationMetrics
from mixkern.support.callbacks import Callback, ProgressBar
from mixkern.support.parallel import map_indices, resolve_worker_count
from mixkern.support.typing import Array
from mixkern.support.validation import validate_instance, validate_integer, validate_positive_float
from mixkern.support.warnings import suppress_accuracy_warnings

DEFAULT_FIELD_RADIUS = math.sqrt(2)
FIXED_PROTOCOL_LABEL = "One protocol for the ensemble"
OPTIMIZATION_FIELD_COUNT = 32  # fields, other than the test fields, on which the fixed protocol is optimized
REFINEMENT_BUDGET_RUNS = 20  # per method, in runs of the test ensemble: enough for two runs on the doubled grid
_RANDOM_STREAM = 4  # training uses the streams 0 to 3, so it has drawn none of these fields


@dataclass(frozen=True, eq=False)
class ComparisonResult:
    """The outcome of `compare_policies`. ``str()`` gives a table of medians with 95 % bootstrap intervals.

    Attributes
    ----------
    results : dict of str to ConvergedResult
        For each method, its run on the test fields, on a grid on which the mean objective has converged.
    """

    results: dict[str, ConvergedResult]

    @property
    def ratios(self) -> dict[str, Array]:
        """For each method, the final objective divided by the initial one, on each test field."""
        return {method: result.run.ratio for method, result in self.results.items()}

    def __str__(self) -> str:
        rows = []
        for method, result in self.results.items():
            low, high = compute_median_interval(result.run.ratio)
            grid = " × ".join(map(str, result.evaluation_grid))
            if not result.converged:
                grid += f", not converged: mean objective {result.format_value()}"
            rows.append((method, f"{np.median(result.run.ratio):.3g}", f"{low:.3g} to {high:.3g}", grid))
        return format_table(("Method", "Median final / initial objective", "95 % interval", "Grid"), rows)


def compute_median_interval(values: Array) -> tuple[float, float]:
    """Return the 95 % bootstrap interval of the median."""
    low, high = scipy.stats.bootstrap((values,), np.median, method="percentile", rng=0).confidence_interval
    return float(low), float(high)


class UnseenFieldTest:
    """Random test fields for a problem, and the protocols that different methods select for them."""

    def __init__(self, problem: Problem, radius: float, count: int, seed: int, workers: int | None) -> None:
        self._seed = validate_integer("seed", seed, 0)
        self._workers = resolve_worker_count(workers)
        rng = np.random.default_rng([seed, _RANDOM_STREAM])
        self.problem, self._optimization_problem = (
            problem.replace(initial=fields.random(problem.grid, radius=radius, seed=rng, count=field_count))
            for field_count in (validate_integer("count", count, 2), OPTIMIZATION_FIELD_COUNT)
        )
        self._search_problem = select_search_problem(self.problem)

    def run_mixer(self, mixer: Mixer, noise: float) -> StirringProtocol:
        """Return the protocol that `mixer` selects for each field, from observations with relative `noise`."""
        rng = np.random.default_rng([self._seed, _RANDOM_STREAM, 1])
        has_sensors = mixer.settings.observation == "sensors"
        environment = BatchedMixingEnvironment(
            problem=self._search_problem,
            reward="log",
            sensor_noise=noise if has_sensors else 0.0,
            workers=self._workers,
            **mixer.env_options,
        )
        observations = environment.reset_to_members(rng=rng)
        while not environment.is_terminated:
            if noise and not has_sensors:
                add_observation_noise(observations, environment.observation_spec, noise, rng)
            observations = environment.step(mixer.act(observations)).observations
        return environment.get_protocol()

    def run_greedy(self) -> StirringProtocol:
        """Return the greedy protocol of each field. `run_optimization` would also refine each field's result."""
        problem = self.problem
        amplitudes = np.empty((problem.member_count, problem.intervals, len(problem.flow)))

        def optimize_member(member: int) -> None:
            member_problem = problem.replace(initial=problem.initial[member], time_averaged_constraint=False)
            context = OptimizationContext(member_problem, seed=0, evaluations=None, workers=1, callback=Callback())
            optimize_greedy(context)
            amplitudes[member] = context.finalists[0].amplitudes

        with suppress_accuracy_warnings():
            map_indices(optimize_member, problem.member_count, self._workers)
        return problem.validate_protocol(amplitudes=amplitudes)

    def optimize_fixed_protocol(self, evaluations: int | None, *, progress: bool) -> StirringProtocol:
        """Return the one protocol that ``method="search"`` finds for other fields of the same distribution."""
        with suppress_accuracy_warnings():
            result = run_optimization(
                self._optimization_problem,
                method="search",
                seed=self._seed,
                evaluations=evaluations,
                workers=self._workers,
                callbacks=[ProgressBar[OptimizationMetrics]("evaluations")] if progress else [],
            )
        return result.report.protocol

    def evaluate_protocols(self, protocols: dict[str, StirringProtocol]) -> ComparisonResult:
        """Return the converged results of each method's protocols on the test fields."""
        job_seconds = REFINEMENT_BUDGET_RUNS * self.problem.estimate_run_seconds()
        results = {
            method: evaluate_protocol(self.problem, protocol, job_seconds=job_seconds, workers=self._workers)
            for method, protocol in protocols.items()
        }
        return ComparisonResult(results)


def add_observation_noise(observations: Array, spec: ObservationSpec, noise: float, rng: np.random.Generator) -> None:
    """Add white noise, relative to their rms, to the modes or frames, and the same relative error to Φ."""
    readings = observations[:, spec.field_offset :]
    readings += noise * compute_rms(readings) * rng.standard_normal(readings.shape)
    if spec.kind == "spectral":
        observations[:, spec.field_offset - 1] += noise / np.log(10) * rng.standard_normal(len(observations))


def compare_policies(
    mixer: Mixer,
    problem: Problem | None = None,
    *,
    count: int = 200,
    noise: float = 0.05,
    seed: int = 0,
    evaluations: int | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> ComparisonResult:
    """Compare a mixer, with and without noise, with the greedy policy and a fixed protocol on unseen fields.

    The fields are drawn as in training, or with the modes ``|m|² ≤ 2`` for a mixer trained on given fields. The fixed
    protocol is the result of ``method="search"`` on 32 other such fields.

    Parameters
    ----------
    mixer : Mixer
        A mixer that was trained on a `Problem`.
    problem : Problem, optional
        The problem, whose initial field is replaced. The default is the mixer's own.
    count : int, default 200
        Number of test fields, at least 2.
    noise : float, default 0.05
        Standard deviation of the white noise on the sensors, modes or frames, relative to their rms.
    seed : int, default 0
        Seed of the fields, the noise and the search.
    evaluations : int, optional
        Evaluation budget of the search.
    workers : int, optional
        Number of threads; by default all cores. It does not affect the result.
    progress : bool, default True
        Whether to show the search's progress on a terminal.

    Returns
    -------
    ComparisonResult

    Raises
    ------
    ValueError
        If the mixer was trained on a Gymnasium environment, or does not fit `problem`.

    Warns
    -----
    AccuracyWarning
        If a result has not converged within the cost limit.
    """
    if validate_instance("mixer", mixer, Mixer).problem is None:
        raise ValueError("mixer must be trained on a Problem, got one trained on a Gymnasium environment")
    problem = validate_instance("problem", mixer.problem if problem is None else problem, Problem)
    noise = validate_positive_float("noise", noise, allow_zero=True)
    if evaluations is not None:
        validate_integer("evaluations", evaluations)
    test = UnseenFieldTest(problem, mixer.settings.field_radius or DEFAULT_FIELD_RADIUS, count, seed, workers)
    comparison = test.evaluate_protocols(
        {
            "Mixer": test.run_mixer(mixer, 0.0),
            f"Mixer, {100 * noise:g} % sensor noise": test.run_mixer(mixer, noise),
            "Greedy": test.run_greedy(),
            FIXED_PROTOCOL_LABEL: test.optimize_fixed_protocol(evaluations, progress=progress),
        }
    )
    for result in comparison.results.values():
        if not result.converged:
            result.emit_warnings()
    return comparison
