"""The constraint on the stirring: a fixed kinetic energy or enstrophy.

Changes of basis use `np.vecmat`: unlike with `@`, the rounding of a row does not depend on the rest of its batch.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from mixkern.flows.flow import Flow
from mixkern.support.typing import Array
from mixkern.support.validation import validate_choice, validate_positive_float

type ConstraintName = Literal["energy", "enstrophy"]

DEFAULT_ENERGY = 1.25
MIN_CORRELATION_EIGENVALUE = 1e-12  # below it, the basis flows count as linearly dependent


@dataclass(frozen=True, eq=False)
class Constraint:
    """The condition ``aᵀ R a = level`` on the amplitudes a of m basis flows.

    Attributes
    ----------
    name : {"energy", "enstrophy"}
        The fixed quantity: ``½⟨|u|²⟩`` or ``½⟨|∇u|²⟩``.
    level : float
        Its value.
    gram_matrix : ndarray, shape (m, m)
        R, which is positive definite.
    is_time_averaged : bool
        Whether only the mean over the intervals of a protocol is fixed, instead of the value in each interval.
    """

    name: ConstraintName
    level: float
    gram_matrix: Array
    is_time_averaged: bool = False

    @cached_property
    def orthonormal_basis(self) -> Array:
        """The symmetric matrix ``√level · R^(−½)``: a unit vector times this matrix meets the constraint."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.gram_matrix)
        return math.sqrt(self.level) * (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T

    @cached_property
    def inverse_basis(self) -> Array:
        """The inverse of `orthonormal_basis`."""
        return self.gram_matrix @ self.orthonormal_basis / self.level

    def compute_norms(self, coordinates: Array) -> Array:
        """Return the divisors that make `coordinates` (..., intervals, m), in `orthonormal_basis`, meet the constraint.

        The result broadcasts against `coordinates`.
        """
        # Dividing by the largest entry first keeps the squares within the floating-point range.
        scale = np.abs(coordinates).max(axis=self._axes, keepdims=True)
        if not scale.all():
            subject = "protocol" if self.is_time_averaged else "row"
            raise ValueError(
                f"amplitudes has a {subject} of zeros, which cannot be rescaled to {self.name}={self.level:g}; "
                "only time_averaged_constraint=True allows some intervals without flow"
            )
        return scale * np.sqrt(self.compute_inner_products(coordinates / scale, coordinates / scale))

    def compute_inner_products(self, left: Array, right: Array) -> Array:
        """Return the inner product of coordinates whose unit sphere is the constraint, with the reduced axes kept."""
        products = np.sum(left * right, axis=self._axes, keepdims=True)
        return products / left.shape[-2] if self.is_time_averaged else products

    @property
    def _axes(self) -> tuple[int, ...]:
        return (-2, -1) if self.is_time_averaged else (-1,)


def build_constraint(flow: Flow, energy: float | None, enstrophy: float | None, is_time_averaged: bool) -> Constraint:
    """Validate the constraint keywords of `Problem`, and return the constraint on the amplitudes of `flow`."""
    validate_choice("time_averaged_constraint", is_time_averaged, (False, True))
    if energy is not None and enstrophy is not None:
        raise ValueError(f"give either energy or enstrophy, got both energy={energy} and enstrophy={enstrophy}")
    if enstrophy is None:
        level = validate_positive_float("energy", DEFAULT_ENERGY if energy is None else energy)
        constraint = Constraint("energy", level, flow.energy_gram_matrix, bool(is_time_averaged))
    else:
        level = validate_positive_float("enstrophy", enstrophy)
        constraint = Constraint("enstrophy", level, flow.enstrophy_gram_matrix, bool(is_time_averaged))
    if _is_positive_definite(constraint.gram_matrix):
        return constraint
    if _is_positive_definite(flow.energy_gram_matrix):
        raise ValueError(
            f"enstrophy={level:g} cannot bound a uniform flow, whose enstrophy is 0, and the basis flows span one; "
            "fix energy instead, or remove the uniform flow from the basis"
        )
    raise ValueError(
        f"the {len(flow)} basis flows of flow must be nonzero and linearly independent; remove the redundant ones"
    )


def _is_positive_definite(gram_matrix: Array) -> bool:
    """Test the correlation matrix, so that the result does not depend on the scale of each basis flow."""
    norms = np.sqrt(gram_matrix.diagonal())
    if not norms.all():
        return False
    return bool(np.linalg.eigvalsh(gram_matrix / np.outer(norms, norms))[0] > MIN_CORRELATION_EIGENVALUE)
