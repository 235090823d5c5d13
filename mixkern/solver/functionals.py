"""The quadratic functionals that the solver measures."""

from dataclasses import dataclass

from mixkern.domain.grid import Grid
from mixkern.domain.norms import compute_sobolev_weights, resolve_length_scale
from mixkern.support.typing import FloatArray


@dataclass(frozen=True, eq=False)
class QuadraticFunctional:
    """The sum of ``w(k) |c_k − target_k|²`` over k ≠ 0, with the weights of `compute_sobolev_weights`.

    `length_scale` defaults to the longer side of the domain. `target` is a field on the solver's grid, and is
    truncated like the scalar. Packed tables are cached for each instance.
    """

    index: float = 0.5
    homogeneous: bool = False
    length_scale: float | None = None
    target: FloatArray | None = None

    def compute_weights(self, wavenumber_squared: FloatArray, grid: Grid) -> FloatArray:
        """Return w(k)."""
        length_scale = resolve_length_scale(self.length_scale, grid)
        return compute_sobolev_weights(
            wavenumber_squared, self.index, length_scale=length_scale, homogeneous=self.homogeneous
        )


MIX_VARIANCE = QuadraticFunctional()
VARIANCE = QuadraticFunctional(index=0.0)
