"""What a problem minimizes: a Sobolev norm of the field or of its distance to a target."""

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from mixkern.domain.grid import FieldLike, Grid
from mixkern.domain.norms import compute_sobolev_weights
from mixkern.solver.functionals import QuadraticFunctional
from mixkern.support.typing import Array
from mixkern.support.validation import validate_bool, validate_positive_float

type ObjectiveName = Literal["mix_variance", "mix_norm", "variance"]

OBJECTIVE_FLOOR = 1e-300  # keeps logarithms and quotients of an objective finite
MAX_SOBOLEV_INDEX = 4.0  # above it, the weights underflow in float32


@dataclass(frozen=True, eq=False, repr=False)
class Objective:
    """The quantity to minimize, ``Q = Σ w(k) |c_k − target_k|²`` over the modes k ≠ 0.

    The defaults give the mix-variance Φ at the end of the run. The mean is left out, as stirring cannot change it.

    Parameters
    ----------
    index : float, default 0.5
        The Sobolev index s, from 0 to 4, in ``w(k) = (1 + length_scale² |k|²)^(−s)``. Index 0 gives the variance.
    homogeneous : bool, default False
        Use ``w(k) = |k|^(−2s)`` instead. Q then has the unit of c² times length to the power 2s.
    target : array_like, shape (ny, nx), or callable, optional
        The field to approach, on the problem's grid, or a function ``target(x, y)``.
    time_average : bool, default False
        Minimize the mean over time, by the trapezoidal rule on the ends of the intervals, instead of the final value.
    square_root : bool, default False
        Use the norm √Q instead of Q. The root is taken before the time average.

    Raises
    ------
    ValueError
        If `index` is out of range.
    """

    index: float = 0.5
    _: KW_ONLY
    homogeneous: bool = False
    target: FieldLike | None = None
    time_average: bool = False
    square_root: bool = False

    def __post_init__(self) -> None:
        index = validate_positive_float("index", self.index, allow_zero=True)
        if index > MAX_SOBOLEV_INDEX:
            raise ValueError(f"index must be from 0 to {MAX_SOBOLEV_INDEX:g}, got {index:g}")
        object.__setattr__(self, "index", index)
        for name in ("homogeneous", "time_average", "square_root"):
            object.__setattr__(self, name, validate_bool(name, getattr(self, name)))

    def __repr__(self) -> str:
        options = [f"{name}=True" for name in ("homogeneous", "time_average", "square_root") if getattr(self, name)]
        if self.target is not None:
            options.append("target=<field>")
        return f"Objective({', '.join([f'index={self.index:g}', *options])})"

    @property
    def name(self) -> ObjectiveName | None:
        """The string that `Problem` accepts for this objective, or None if there is none."""
        return None if self.target is not None or self.time_average else self._norm_name

    @property
    def is_mix_variance(self) -> bool:
        """Whether this is the default objective, the final Φ."""
        return self.name == "mix_variance"

    @property
    def label(self) -> str:
        """A short description for axes and tables."""
        if self._norm_name is not None:
            label = _LABELS[self._norm_name]
        else:
            label = f"{'Ḣ' if self.homogeneous else 'H'}^(−{self.index:g}) norm"
            label = label if self.square_root else f"squared {label}"
        if self.target is not None:
            label = f"{label} of c − target"
        return f"time-averaged {label}" if self.time_average else label

    def compute_weights(self, wavenumber_squared: Array, length_scale: float) -> Array:
        """Return w(k), given ``|k|²`` and the problem's `length_scale`. It is 0 at k = 0."""
        return compute_sobolev_weights(
            wavenumber_squared,
            self.index,
            length_scale=self._select_length_scale(length_scale),
            homogeneous=self.homogeneous,
        )

    def build_functional(self, grid: Grid, length_scale: float) -> QuadraticFunctional:
        """Return Q in the form that a solver on `grid` measures."""
        target = None if self.target is None else grid.resample(np.asarray(self.target))
        return QuadraticFunctional(self.index, self.homogeneous, self._select_length_scale(length_scale), target)

    def compute_history(self, quadratic_values: Array) -> Array:
        """Return the objective up to each time, given Q at equally spaced times along the last axis."""
        values = self.compute_instantaneous(quadratic_values)
        if not self.time_average:
            return values
        trapezoids = (values[..., :-1] + values[..., 1:]) / 2
        averages = trapezoids.cumsum(axis=-1) / np.arange(1, values.shape[-1])
        return np.concat([values[..., :1], averages], axis=-1)

    def compute_instantaneous(self, quadratic_values: Array) -> Array:
        """Return Q or √Q, without the time average."""
        return np.sqrt(quadratic_values) if self.square_root else quadratic_values

    def compute_time_weights(self, interval_count: int) -> tuple[list[int], Array]:
        """Return the time indices, from 0 to `interval_count`, whose instantaneous values count, and their weights."""
        if not self.time_average:
            return [interval_count], np.ones(1)
        weights = np.concat([[0.5], np.ones(interval_count - 1), [0.5]]) / interval_count
        return list(range(interval_count + 1)), weights

    def compute_instantaneous_derivative(self, quadratic_values: Array) -> Array:
        """Return the derivative of `compute_instantaneous`. That of the root is taken as 0 where Q is 0."""
        if not self.square_root:
            return np.ones_like(quadratic_values)
        return np.where(quadratic_values > 0, 0.5 / np.sqrt(np.maximum(quadratic_values, OBJECTIVE_FLOOR)), 0.0)

    def _select_length_scale(self, length_scale: float) -> float:
        """Return 1 for a homogeneous norm, which keeps its physical unit as `mix_norm` does."""
        return 1.0 if self.homogeneous else length_scale

    @property
    def _norm_name(self) -> ObjectiveName | None:
        """The name of the instantaneous norm, whatever the target and the time average."""
        key = self.index, self.homogeneous, self.square_root
        matches = (
            name
            for name, objective in NAMED_OBJECTIVES.items()
            if key == (objective.index, objective.homogeneous, objective.square_root)
        )
        return next(matches, None)


NAMED_OBJECTIVES: dict[ObjectiveName, Objective] = {
    "mix_variance": Objective(),
    "mix_norm": Objective(index=1.0, homogeneous=True, square_root=True),
    "variance": Objective(index=0.0),
}
_LABELS: dict[ObjectiveName, str] = {"mix_variance": "Φ", "mix_norm": "H⁻¹ norm", "variance": "variance"}


def validate_objective(objective: ObjectiveName | Objective, grid: Grid) -> Objective:
    """Return the `Objective` for a name or an instance, with its target as a read-only array on `grid`."""
    if isinstance(objective, str) and objective in NAMED_OBJECTIVES:
        return NAMED_OBJECTIVES[objective]
    if not isinstance(objective, Objective):
        names = ", ".join(map(repr, NAMED_OBJECTIVES))
        raise ValueError(f"objective must be one of {names}, or a mixkern.Objective, got {objective!r:.60}")
    if objective.target is None:
        return objective
    target = np.array(grid.validate_field(objective.target, "target"))
    if target.ndim != 2:
        raise ValueError(f"target must be one field of shape {grid.shape}, got the shape {target.shape}")
    target.flags.writeable = False
    return dataclasses.replace(objective, target=target)


def compute_ensemble_weights(initial_objective: Array) -> Array:
    """Return the weights (e,) of the members' objectives J in the scalar that optimizers minimize.

    That is J itself for one field, and the mean of J / J(0) for an ensemble, unless a member has J(0) = 0.
    """
    values = np.ravel(initial_objective)
    if np.ndim(initial_objective) == 0 or values.min() <= OBJECTIVE_FLOOR:
        return np.full(len(values), 1 / len(values))
    return 1 / (len(values) * values)
