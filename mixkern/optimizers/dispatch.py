"""The registry of optimization methods, and the function that runs one."""

import contextlib
from collections.abc import Callable, Iterable
from typing import NamedTuple, Unpack

from mixkern.control.evaluation import evaluate_protocol, select_best_protocol
from mixkern.control.problem import Problem
from mixkern.optimizers.baselines import optimize_constant_rate, optimize_greedy, optimize_random, optimize_steady
from mixkern.optimizers.context import OptimizationContext, StopRequestedError
from mixkern.optimizers.continuous import optimize_gradient
from mixkern.optimizers.discrete import optimize_discrete
from mixkern.optimizers.local_in_time import optimize_local_in_time
from mixkern.optimizers.options import Method, MethodOptions, validate_method_options
from mixkern.optimizers.results import OptimizationInterrupt, OptimizationMetrics, OptimizationResult
from mixkern.support.callbacks import Callback, CallbackList
from mixkern.support.parallel import resolve_worker_count
from mixkern.support.validation import validate_instance, validate_integer
from mixkern.support.warnings import suppress_accuracy_warnings


class MethodSpec(NamedTuple):
    """How to run a method."""

    run: Callable[..., None]  # run(context, **options) passes its protocols to context.record_protocols
    varies_level: bool = False  # whether it can use the freedom of a time-averaged constraint


METHODS: dict[Method, MethodSpec] = {
    "gradient": MethodSpec(optimize_gradient, varies_level=True),
    "search": MethodSpec(optimize_discrete),
    "steady": MethodSpec(optimize_steady),
    "constant-rate": MethodSpec(optimize_constant_rate),
    "random": MethodSpec(optimize_random),
    "greedy": MethodSpec(optimize_greedy),
    "local-in-time": MethodSpec(optimize_local_in_time),
}


def run_optimization(
    problem: Problem,
    *,
    method: Method = "gradient",
    seed: int = 0,
    evaluations: int | None = None,
    workers: int | None = None,
    callbacks: Iterable[Callback[OptimizationMetrics]] = (),
    **options: Unpack[MethodOptions],
) -> OptimizationResult:
    """Find a protocol with a low objective. `mixkern.optimize` documents the parameters.

    It emits no warning: the result's report holds them. Ctrl-C raises `OptimizationInterrupt`, which holds the best
    protocol so far.
    """
    validate_instance("problem", problem, Problem).check_controllable()
    validate_method_options(method, options)
    spec = METHODS[method]
    workers = resolve_worker_count(workers)
    callback = CallbackList(callbacks)
    with suppress_accuracy_warnings():
        # A protocol that meets the constraint in every interval also meets it on average.
        is_restricted = problem.constraint.is_time_averaged and not spec.varies_level
        context = OptimizationContext(
            problem.replace(time_averaged_constraint=False) if is_restricted else problem,
            seed=validate_integer("seed", seed, 0),
            evaluations=None if evaluations is None else validate_integer("evaluations", evaluations),
            workers=workers,
            callback=callback,
        )
    try:
        _run_method(spec, context, callback, options)
        _, report = select_best_protocol(problem, context.finalists, job_seconds=context.seconds_used, workers=workers)
    except KeyboardInterrupt:
        if not context.finalists:
            raise
        report = evaluate_protocol(problem, context.finalists[0], cost_limit=0, workers=workers)
        raise OptimizationInterrupt(context.build_result(method, report, interrupted=True)) from None
    return context.build_result(method, report, interrupted=False)


def _run_method(
    spec: MethodSpec, context: OptimizationContext, callback: Callback[OptimizationMetrics], options: MethodOptions
) -> None:
    try:
        callback.on_start(context.get_metrics())
        with suppress_accuracy_warnings(), contextlib.suppress(StopRequestedError):
            spec.run(context, **options)
    finally:
        callback.on_end()
