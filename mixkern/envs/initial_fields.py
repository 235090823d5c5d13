"""Random initial fields."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mixkern import fields
from mixkern.domain.grid import Grid
from mixkern.support.typing import Array

type InitialFieldSampler = Callable[[np.random.Generator], ArrayLike]


@dataclass(frozen=True)
class RandomFields:
    """The `InitialFieldSampler` of `mixkern.fields.random`.

    An environment builds the spectral states of these fields from their few modes, without a transform on its grid.
    """

    grid: Grid
    radius: float

    def __post_init__(self) -> None:
        self.sample_modes([np.random.default_rng(0)])  # validates radius against the grid

    def __call__(self, rng: np.random.Generator) -> Array:
        """Return one field."""
        return fields.random(self.grid, radius=self.radius, seed=rng)

    def sample_modes(self, generators: Sequence[np.random.Generator]) -> tuple[Array, Array]:
        """Return the modes (p, 2) and the coefficients (count, p) of one field for each generator."""
        draws = [
            fields.draw_random_modes(self.grid, self.radius, generator, len(list(repeats)))
            for generator, repeats in itertools.groupby(generators)
        ]
        return draws[0][0], np.concat([coefficients for _, coefficients in draws])
