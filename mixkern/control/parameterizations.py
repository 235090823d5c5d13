"""Protocols, and the unconstrained parameters that describe them.

In the constraint's orthonormal basis the admissible amplitudes are unit vectors. A parameterization maps parameters,
of shape (..., intervals, *parameter_shape), to these unit vectors.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from mixkern.control.constraints import Constraint
from mixkern.support.typing import Array


@dataclass(frozen=True, eq=False)
class StirringProtocol:
    """The amplitudes of the basis flows in each of the equal intervals of a run. Leading axes are a batch.

    Attributes
    ----------
    amplitudes : ndarray, shape (..., intervals, m)
        Amplitudes that meet the problem's constraint.
    theta : ndarray, shape (..., intervals), or None
        Their angles in radians, if there are two basis flows. Under a time-averaged constraint the angles alone
        need not determine the amplitudes.
    """

    amplitudes: Array
    theta: Array | None = None

    @property
    def interval_count(self) -> int:
        """The number of intervals."""
        return self.amplitudes.shape[-2]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the leading axes."""
        return self.amplitudes.shape[:-2]


@dataclass(frozen=True, eq=False)
class Parameterization(ABC):
    """A differentiable map from unconstrained parameters to amplitudes that meet `constraint`."""

    constraint: Constraint

    @property
    @abstractmethod
    def parameter_shape(self) -> tuple[int, ...]:
        """The shape of the parameters of one interval."""

    @abstractmethod
    def compute_directions(self, parameters: Array) -> Array:
        """Return the coordinates (..., intervals, m) in the constraint's orthonormal basis."""

    @abstractmethod
    def compute_parameters(self, amplitudes: Array) -> Array:
        """Return parameters whose amplitudes are `amplitudes` (..., intervals, m), up to the rescaling."""

    @abstractmethod
    def build_protocol(self, parameters: Array) -> StirringProtocol:
        """Return the protocols that `parameters` describe."""

    @abstractmethod
    def compute_tangents(self, parameters: Array) -> Array | None:
        """Return the derivative (..., intervals, m) of the amplitudes, if an interval has one parameter, or None."""

    @abstractmethod
    def apply_chain_rule(self, parameters: Array, derivatives: Array) -> Array:
        """Return the gradient in `parameters`, given the derivatives along `compute_tangents` or in the amplitudes."""

    def compute_amplitudes(self, parameters: Array) -> Array:
        """Return the amplitudes (..., intervals, m)."""
        return np.vecmat(self.compute_directions(parameters), self.constraint.orthonormal_basis)


class AngleParameterization(Parameterization):
    """The unit vectors (cos θ, sin θ), for two basis flows."""

    @property
    def parameter_shape(self) -> tuple[int, ...]:
        """An interval has one angle."""
        return ()

    def compute_directions(self, parameters: Array) -> Array:
        """Return (cos θ, sin θ)."""
        directions = np.empty((*parameters.shape, 2))
        np.cos(parameters, out=directions[..., 0])
        np.sin(parameters, out=directions[..., 1])
        return directions

    def compute_parameters(self, amplitudes: Array) -> Array:
        """Return the angles, unwrapped over the intervals."""
        coordinates = np.vecmat(amplitudes, self.constraint.inverse_basis)
        return np.unwrap(np.arctan2(coordinates[..., 1], coordinates[..., 0]))

    def build_protocol(self, parameters: Array) -> StirringProtocol:
        """Return the protocols of the angles `parameters`."""
        return StirringProtocol(self.compute_amplitudes(parameters), parameters)

    def compute_tangents(self, parameters: Array) -> Array:
        """Return the derivative of the amplitudes with respect to θ."""
        return self.compute_amplitudes(parameters + np.pi / 2)

    def apply_chain_rule(self, parameters: Array, derivatives: Array) -> Array:
        """Return `derivatives` (..., intervals, 1) without their last axis."""
        return derivatives[..., 0]


class DirectionParameterization(Parameterization):
    """Coordinates of any norm in the constraint's orthonormal basis, for any number of basis flows."""

    @property
    def parameter_shape(self) -> tuple[int, ...]:
        """An interval has one coordinate for each basis flow."""
        return (len(self.constraint.gram_matrix),)

    def compute_directions(self, parameters: Array) -> Array:
        """Return the normalized coordinates."""
        return parameters / self.constraint.compute_norms(parameters)

    def compute_parameters(self, amplitudes: Array) -> Array:
        """Return the coordinates of `amplitudes`. This map is linear."""
        return np.vecmat(amplitudes, self.constraint.inverse_basis)

    def build_protocol(self, parameters: Array) -> StirringProtocol:
        """Return the protocols of the coordinates `parameters`, with their angles if there are two basis flows."""
        amplitudes = self.compute_amplitudes(parameters)
        if self.parameter_shape != (2,):
            return StirringProtocol(amplitudes)
        return StirringProtocol(amplitudes, AngleParameterization(self.constraint).compute_parameters(amplitudes))

    def compute_tangents(self, parameters: Array) -> None:
        """Return None: the chain rule needs the gradient in all amplitudes."""

    def apply_chain_rule(self, parameters: Array, derivatives: Array) -> Array:
        """Project the gradient in the amplitudes on the tangent space of the constraint."""
        norms = self.constraint.compute_norms(parameters)
        directions = parameters / norms
        gradient = np.vecmat(derivatives, self.constraint.orthonormal_basis.T)
        return (gradient - directions * self.constraint.compute_inner_products(gradient, directions)) / norms


def build_parameterization(constraint: Constraint) -> Parameterization:
    """Return the parameterization with the fewest parameters that reaches every protocol under `constraint`."""
    if len(constraint.gram_matrix) == 2 and not constraint.is_time_averaged:
        return AngleParameterization(constraint)
    return DirectionParameterization(constraint)
