"""What an optimization reports while it runs, and what it returns."""

from dataclasses import dataclass

from mixkern.control.evaluation import ConvergedResult
from mixkern.control.parameterizations import StirringProtocol
from mixkern.support.typing import Array


@dataclass(frozen=True, eq=False)
class OptimizationMetrics:
    """The state of an optimization, as passed to a callback.

    Attributes
    ----------
    completed : int
        The evaluations used so far, in forward runs on the search grid.
    total : int
        The evaluation budget.
    best_score : float
        The lowest objective so far, in float32 on the search grid. For an ensemble it is the mean ratio to the
        initial value. It is infinite before the first iteration.
    seconds : float
        The wall-clock time since the start.
    best_protocol : StirringProtocol or None
        The protocol that has `best_score`, with the attributes ``amplitudes`` and ``theta``. It is None before the
        first iteration.
    """

    completed: int
    total: int
    best_score: float
    seconds: float
    best_protocol: StirringProtocol | None

    @property
    def amplitudes(self) -> Array | None:
        """The amplitudes (intervals, m) of `best_protocol`."""
        return None if self.best_protocol is None else self.best_protocol.amplitudes


@dataclass(frozen=True, eq=False)
class OptimizationResult:
    """The best protocol that an optimization found.

    Its values are computed in float64 on a grid that resolves it. For an ensemble they are means over the members.

    Attributes
    ----------
    method : str
        The name of the method.
    report : ConvergedResult
        The evaluation of the protocol: its grid, its bounds, and whether it converged.
    evaluations : int
        The work of the search, in forward runs on the search grid.
    seconds : float
        The wall-clock time, including the final evaluation.
    trace : ndarray, shape (n, 2)
        The evaluations used and the best score on the search grid, at each improvement and at the end.
    interrupted : bool
        Whether Ctrl-C ended the optimization. The values then come from the problem's own grid.
    """

    method: str
    report: ConvergedResult
    evaluations: int
    seconds: float
    trace: Array
    interrupted: bool

    @property
    def amplitudes(self) -> Array:
        """The amplitudes of the basis flows, of shape (intervals, m). They meet the constraint."""
        return self.report.protocol.amplitudes

    @property
    def theta(self) -> Array | None:
        """The angles in radians, of shape (intervals,), or None unless there are two basis flows."""
        return self.report.protocol.theta

    @property
    def objective(self) -> float:
        """The value of the problem's objective."""
        return self.report.objective

    @property
    def mix_variance(self) -> float:
        """The final mix-variance Φ."""
        return self.report.mix_variance

    @property
    def ratio(self) -> float:
        """The objective divided by its initial value."""
        return self.report.ratio

    @property
    def converged(self) -> bool:
        """Whether the values are within 10 % of those on an infinitely fine grid. If not, `report` has bounds."""
        return self.report.converged


class OptimizationInterrupt(KeyboardInterrupt):
    """Ctrl-C during an optimization. `result` holds the best protocol so far."""

    def __init__(self, result: OptimizationResult) -> None:
        super().__init__(result)
        self.result = result
