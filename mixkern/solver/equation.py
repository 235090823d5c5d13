"""The terms of the equation other than advection."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mixkern.domain.grid import Grid
from mixkern.flows.flow import Flow
from mixkern.support.typing import FloatArray
from mixkern.support.validation import validate_positive_float, validate_real_array

FILTER_STRENGTH = 12.0  # the filter's decay rate at the cutoff, over the rms strain rate
FILTER_ORDER = 8
FILTER_LEVELS_PER_OCTAVE = 4


@dataclass(frozen=True, eq=False)
class Equation:
    """The validated parameters of ∂c/∂t + u·∇c = ∇²c / peclet + source − decay_rate c − u·mean_gradient."""

    peclet: float = math.inf
    spectral_filter: bool = False
    decay_rate: float = 0.0
    source: FloatArray | None = None  # (ny, nx)
    mean_gradient: tuple[float, float] = (0.0, 0.0)  # (gx, gy)

    @property
    def is_forced(self) -> bool:
        """Whether the equation has a term that does not depend on c."""
        return self.source is not None or any(self.mean_gradient)

    @property
    def conserves_mean(self) -> bool:
        """Whether the mean of c is constant."""
        return not self.is_forced and self.decay_rate == 0

    @property
    def is_damped(self) -> bool:
        """Whether there is diffusion, decay or a filter."""
        return self.decay_rate > 0 or math.isfinite(self.peclet) or self.spectral_filter

    def is_equal(self, other: Equation) -> bool:
        """Return whether all parameters are equal."""
        return all(np.array_equal(value, vars(other)[name]) for name, value in vars(self).items())

    def compute_forcing_fields(self, grid: Grid, flow: Flow) -> FloatArray:
        """Return the source, followed by −u_i·mean_gradient for each basis flow if there is a mean gradient."""
        fields = np.zeros((1, *grid.shape)) if self.source is None else self.source[None]
        if not any(self.mean_gradient):
            return fields
        u, v = flow.velocity(grid)
        return np.concat([fields, -self.mean_gradient[0] * u - self.mean_gradient[1] * v])


def compute_filter_rate(strain_rate: float) -> float:
    """Return the filter's decay rate at the cutoff.

    It is piecewise constant in `strain_rate`, so it does not contribute to gradients with respect to the amplitudes.
    """
    if strain_rate == 0:
        return 0.0
    level = round(FILTER_LEVELS_PER_OCTAVE * math.log2(FILTER_STRENGTH * strain_rate))
    return float(2 ** (level / FILTER_LEVELS_PER_OCTAVE))


def compute_filter_profile(cutoff: tuple[int, int]) -> FloatArray:
    """Return the filter's decay rate of each retained mode, relative to its rate at the cutoff of one axis."""
    cutoff_y, cutoff_x = cutoff
    profile_y = (np.arange(-cutoff_y, cutoff_y + 1) / cutoff_y) ** FILTER_ORDER
    profile_x = (np.arange(cutoff_x + 1) / cutoff_x) ** FILTER_ORDER
    return profile_y[:, None] + profile_x


def resolve_diffusion(peclet: float | None, diffusivity: float | None) -> tuple[float, float]:
    """Return the validated `peclet` and `diffusivity`, which are reciprocal, from at most one of them."""
    if diffusivity is None:
        peclet = math.inf if peclet is None else validate_positive_float("peclet", peclet, allow_infinite=True)
        return peclet, 1 / peclet
    if peclet is not None:
        raise ValueError(
            f"give peclet or diffusivity = 1 / peclet, not both; got peclet={peclet} and diffusivity={diffusivity}"
        )
    diffusivity = validate_positive_float("diffusivity", diffusivity, allow_zero=True)
    return (1 / diffusivity if diffusivity else math.inf), diffusivity


def validate_mean_gradient(mean_gradient: ArrayLike | None, grid: Grid) -> tuple[float, float]:
    """Return (gx, gy), which must be parallel to any wall."""
    values = validate_real_array("mean_gradient", (0, 0) if mean_gradient is None else mean_gradient)
    if values.shape != (2,):
        raise ValueError(f"mean_gradient must be a pair (gx, gy), not an array of shape {values.shape}")
    gx, gy = values.tolist()
    for axis, component, boundary in zip("yx", (gy, gx), grid.boundary, strict=True):
        if component and boundary == "wall":
            raise ValueError(
                f"mean_gradient={gx, gy} has a component along {axis}, normal to a wall, which contradicts the "
                f"no-flux condition; set g{axis} to 0, or add the linear profile to the initial field"
            )
    return gx, gy
