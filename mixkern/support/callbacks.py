"""Observers of an iterative job, such as a training run or an optimization."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Never, Protocol, override

lazy from tqdm import tqdm


class Metrics(Protocol):
    """What every job reports after an iteration."""

    @property
    def completed(self) -> int:
        """The work done so far, in the job's unit."""

    @property
    def total(self) -> int:
        """The work of the whole job."""

    @property
    def best_score(self) -> float:
        """The lowest objective so far."""


class Callback[M]:
    """An observer of a job that reports metrics of type `M`. Subclasses override the hooks that they need."""

    def on_start(self, metrics: M) -> None:
        """Handle the state before the first iteration."""

    def on_iteration(self, metrics: M) -> bool | None:
        """Handle the state after an iteration. Returning True stops the job."""
        return None

    def on_end(self) -> None:
        """Release resources. This is also called after an error or an interrupt."""


class FunctionCallback[M](Callback[M]):
    """A user's `function(metrics)`, called after each iteration."""

    def __init__(self, function: Callable[[M], bool | None]) -> None:
        if not callable(function):
            raise TypeError(f"callback must be a function of the metrics, got {function!r:.60}")
        self._function = function

    @override
    def on_iteration(self, metrics: M) -> bool | None:
        return self._function(metrics)


class CallbackList[M](Callback[M]):
    """Several callbacks, called in order. The job stops if any of them requests it."""

    def __init__(self, callbacks: Iterable[Callback[M]]) -> None:
        self._callbacks = list(callbacks)

    @override
    def on_start(self, metrics: M) -> None:
        for callback in self._callbacks:
            callback.on_start(metrics)

    @override
    def on_iteration(self, metrics: M) -> bool:
        stop_requests = [callback.on_iteration(metrics) for callback in self._callbacks]
        return any(stop_requests)

    @override
    def on_end(self) -> None:
        with contextlib.ExitStack() as stack:  # each one runs, even if another raises
            for callback in reversed(self._callbacks):
                stack.callback(callback.on_end)


class ProgressBar[M: Metrics](Callback[M]):
    """A progress bar that counts in `unit`, and shows the best score."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._bar: tqdm[Never] | None = None

    @override
    def on_start(self, metrics: M) -> None:
        self._bar = create_progress_bar(metrics.total, self._unit, completed=metrics.completed)

    @override
    def on_iteration(self, metrics: M) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"best {metrics.best_score:.3e}", refresh=False)
            self._bar.update(min(metrics.completed, metrics.total) - self._bar.n)

    @override
    def on_end(self) -> None:
        if self._bar is not None:
            self._bar.close()


def create_progress_bar(total: int, unit: str, *, completed: int = 0, is_enabled: bool = True) -> tqdm[Never]:
    """Return a progress bar, which is shown only if it is enabled and standard error is a terminal."""
    return tqdm(total=total, initial=completed, unit=f" {unit}", disable=None if is_enabled else True, mininterval=0.5)
