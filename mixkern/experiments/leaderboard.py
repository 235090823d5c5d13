"""Every optimization method on one problem, side by side."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tabulate import tabulate

from mixkern.control.benchmark import get_published_results
from mixkern.control.evaluation import ConvergedResult, evaluate_protocol
from mixkern.control.problem import Problem
from mixkern.optimizers.dispatch import run_optimization
from mixkern.optimizers.options import Method, MethodOptions
from mixkern.optimizers.results import OptimizationMetrics
from mixkern.runs.mixers import PRETRAINED_DIRECTORY, load_mixer
from mixkern.runs.protocols import BEST_PROTOCOL_DIRECTORY, load_protocol
from mixkern.support.callbacks import ProgressBar
from mixkern.support.validation import validate_instance


class _Entry(NamedTuple):
    name: str
    method: Method
    options: MethodOptions
    needs_two_flows: bool = False


_ENTRIES = (
    _Entry("Steady flow", "steady", {}),
    _Entry("Random actions, best of 200", "random", {}),
    _Entry("Best constant rate", "constant-rate", {}, needs_two_flows=True),
    _Entry("Local in time", "local-in-time", {}),
    _Entry("Local in time, discrete actions", "local-in-time", {"discrete": True}),
    _Entry("Greedy", "greedy", {}),
    _Entry("Greedy, three decisions ahead", "greedy", {"lookahead": 3}, needs_two_flows=True),
    _Entry("Search", "search", {}),
    _Entry("Gradient", "gradient", {}),
)


class LeaderboardRow(NamedTuple):
    """One result of a leaderboard."""

    name: str
    objective: float  # the converged value, or the lower end of a published range
    value: str  # as printed: a number, or bounds
    cost: str
    report: ConvergedResult | None = None  # None for a published value


@dataclass(frozen=True, eq=False)
class Leaderboard:
    """The results of every method on one problem. Printing it gives a Markdown table.

    Attributes
    ----------
    problem : Problem
        The problem.
    rows : list of LeaderboardRow
        The results, best first. Each has a ``name``, an ``objective`` and a ``cost``. Unless it is a published value,
        its ``report`` holds the protocol and the bounds.
    """

    problem: Problem
    rows: list[LeaderboardRow]

    def __str__(self) -> str:
        objective = self.problem.objective
        horizon = f"{self.problem.horizon:g}"
        label = f"Φ({horizon})" if objective.is_mix_variance else f"{objective.label}, t = {horizon}"
        columns = {
            f"Pe = {self.problem.peclet:g}": [row.name for row in self.rows],
            label: [row.value for row in self.rows],
            f"Φ({horizon}), grid doubled": [_format_refined_value(row.report) for row in self.rows],
            "Cost": [row.cost for row in self.rows],
        }
        return tabulate(columns, "keys", "github", disable_numparse=True)


def build_leaderboard(
    problem: Problem | None = None,
    *,
    seed: int = 0,
    evaluations: int | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Leaderboard:
    """Run every method that applies to a problem, and rank the results by their converged objective.

    On the benchmark, the bundled mixers, the best known protocols and the published values are added.

    Parameters
    ----------
    problem : Problem, optional
        By default, the benchmark at Pe = ∞.
    seed : int, default 0
        The random seed of every method.
    evaluations : int, optional
        The budget of ``"gradient"`` and of ``"search"``, as in `mixkern.optimize`.
    workers : int, optional
        The number of threads, by default all cores. It does not affect the values.
    progress : bool, default True
        Show progress bars, if standard error is a terminal.

    Returns
    -------
    Leaderboard
        A result that has not converged within its cost limit is printed as bounds.
    """
    problem = Problem() if problem is None else validate_instance("problem", problem, Problem)
    rows = []
    for entry in _ENTRIES:
        if entry.needs_two_flows and len(problem.flow) != 2:
            continue
        result = run_optimization(
            problem,
            method=entry.method,
            seed=seed,
            evaluations=evaluations,
            workers=workers,
            callbacks=[ProgressBar[OptimizationMetrics]("evaluations")] if progress else [],
            **entry.options,
        )
        rows.append(_build_row(entry.name, result.report, f"{result.evaluations} runs, {result.seconds:.1f} s"))
    rows.extend(_evaluate_bundled_protocols(problem))
    for label, lower, upper in get_published_results(problem):
        value = f"{lower:.0e}" if lower == upper else f"{lower:.0e} to {upper:.0e}"
        rows.append(LeaderboardRow(label, lower, value, "published"))
    return Leaderboard(problem, sorted(rows, key=lambda row: row.objective))


def _evaluate_bundled_protocols(problem: Problem) -> Iterator[LeaderboardRow]:
    suffix = f"pe-{problem.peclet:g}"
    if not problem.is_benchmark or not (PRETRAINED_DIRECTORY / suffix).exists():
        return
    protocol = load_mixer(PRETRAINED_DIRECTORY / suffix).compute_protocol(problem)
    yield _build_row(f"DQN, `{suffix}`", evaluate_protocol(problem, protocol), "bundled")
    for path in sorted(BEST_PROTOCOL_DIRECTORY.glob(f"*-{suffix}.csv")):
        yield _build_row(f"Best known, `{path.stem}`", evaluate_protocol(problem, load_protocol(path)), "bundled")


def _build_row(name: str, report: ConvergedResult, cost: str) -> LeaderboardRow:
    lower, upper = report.objective_bounds
    value = f"{report.objective:.2e}" if report.converged else f"{lower:.2e} to {upper:.2e}"
    return LeaderboardRow(name, report.objective, value, cost, report)


def _format_refined_value(report: ConvergedResult | None) -> str:
    if report is None or math.isnan(report.refined_mix_variance):
        return ""
    return f"{report.refined_mix_variance:.2e}"
