"""Incompressible flows as immutable values."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixkern.domain.boundaries import AXIS_NAMES, PERIODIC, Boundary, BoundaryLike, extend_to_period, validate_boundary
from mixkern.domain.grid import FieldLike, Grid, Length, validate_length, validate_points
from mixkern.domain.modes import compute_curl_factors
from mixkern.flows.analysis import FlowSeries, analyze_streamfunction, analyze_velocity, analyze_vorticity
from mixkern.flows.boundary_checks import raise_wall_velocity_error
from mixkern.support.typing import ComplexArray, FloatArray, IntArray
from mixkern.support.validation import (
    check_element_count,
    validate_bool,
    validate_float,
    validate_instance,
    validate_integer,
    validate_pair,
    validate_real_array,
)

type Components = FieldLike | Sequence[FieldLike]
type Modes = Mapping[tuple[int, int], complex]

MAX_MODE_NUMBER = 2**20

_WALL_VELOCITY_TOLERANCE = 1e-6  # relative to the rms speed
_MAX_PHASE_COUNT = 2**20  # modes × points in one matrix product


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Flow:
    """A set of m steady, incompressible basis flows u_i. A solver advects with Σ amplitude_i u_i.

    Each basis flow is a uniform part plus (∂ψ/∂y, −∂ψ/∂x), with ψ = Σ ψ_p exp(i k_p·x) + conjugate. A flow stores these
    modes, so it applies to any grid of its domain. Create one with a ``from_…`` method or with `mixkern.flows`.
    ``len(flow)`` is m.

    Attributes
    ----------
    length : (float, float)
        Sides (ly, lx) of the domain.
    modes : ndarray of int, shape (p, 2)
        Mode numbers (my, mx) on `period`, one of each pair ±m, with mx ≥ 0.
    streamfunction : ndarray of complex, shape (m, p)
        Coefficients ψ_p. They are odd across walls.
    mean : ndarray, shape (m, 2)
        Uniform part (u, v).
    boundary : (str, str)
        "periodic" or "wall" for the axes (y, x).
    removed_fraction : float
        The rms of the compressible part that `from_velocity` removed, over the rms speed; the largest of the m flows.
    """

    length: tuple[float, float]
    modes: IntArray
    streamfunction: ComplexArray
    mean: FloatArray
    boundary: tuple[Boundary, Boundary] = PERIODIC
    removed_fraction: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "boundary", validate_boundary(self.boundary))
        is_used = self.streamfunction.any(axis=0)
        arrays = {
            "modes": self.modes[is_used],
            "streamfunction": self.streamfunction[:, is_used],
            "mean": self.mean.copy(),
        }
        for name, array in arrays.items():
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def __len__(self) -> int:
        return len(self.mean)

    def __repr__(self) -> str:
        boundary = "" if self.boundary == PERIODIC else f", boundary={self.boundary}"
        return f"<Flow: {len(self)} basis flows of {2 * len(self.modes)} modes, length={self.length}{boundary}>"

    @classmethod
    def from_streamfunction(cls, psi: Components, grid: Grid, *, mean: ArrayLike = (0.0, 0.0)) -> Flow:
        """Create the flows u = ∂ψ/∂y, v = −∂ψ/∂x.

        Parameters
        ----------
        psi : array_like, shape (ny, nx) or (m, ny, nx), or callable, or list of callables
            Stream functions on `grid`, or functions of (x, y). ψ must be constant along each wall. Different constants
            on the two walls of a channel give a mean flow along it.
        grid : Grid
            Points and boundaries of the samples.
        mean : array_like, shape (2,) or (m, 2), default (0, 0)
            Uniform velocity (u, v) to add. A uniform flow has no periodic stream function.

        Raises
        ------
        ValueError
            If `psi` repeats the endpoint of a periodic axis or is not periodic, or a velocity passes through a wall.

        Warns
        -----
        AccuracyWarning
            If over 1 % of the variance of `psi` lies in the Nyquist modes.
        """
        return cls._from_series(analyze_streamfunction(_sample_component("psi", psi, grid), grid), grid, mean)

    @classmethod
    def from_vorticity(cls, omega: Components, grid: Grid, *, mean: ArrayLike = (0.0, 0.0)) -> Flow:
        """Create the flows with the vorticity ω = ∂v/∂x − ∂u/∂y = −∇²ψ, and ψ = 0 on walls.

        Parameters
        ----------
        omega : array_like, shape (ny, nx) or (m, ny, nx), or callable, or list of callables
            Vorticities on `grid`, or functions of (x, y).
        grid : Grid
            Points and boundaries of the samples.
        mean : array_like, shape (2,) or (m, 2), default (0, 0)
            Uniform velocity (u, v), which the vorticity does not determine.

        Raises
        ------
        ValueError
            If `omega` repeats the endpoint of a periodic axis or is not periodic, if its mean on a grid without walls
            is over 1 % of its rms, or if `mean` passes through a wall.

        Warns
        -----
        AccuracyWarning
            If over 1 % of the variance of `omega` lies in the Nyquist modes.
        """
        return cls._from_series(analyze_vorticity(_sample_component("omega", omega, grid), grid), grid, mean)

    @classmethod
    def from_velocity(cls, u: Components, v: Components, grid: Grid, *, project: bool = False) -> Flow:
        """Create flows from their velocity components.

        Parameters
        ----------
        u, v : array_like, shape (ny, nx) or (m, ny, nx), or callable, or list of callables
            Components along x and y on `grid`, or functions of (x, y). Rounding error is detected and removed.
        grid : Grid
            Points and boundaries of the samples.
        project : bool, default False
            Whether to keep the divergence-free part of a compressible velocity. `removed_fraction` has the rest.

        Raises
        ------
        ValueError
            If the velocity is compressible and `project` is False. Regardless of `project`: if it repeats the endpoint
            of a periodic axis, is not periodic, passes through a wall, or has reversed or transposed axes.

        Warns
        -----
        AccuracyWarning
            If `project` removes over 1 % of the rms speed, or over 1 % of the variance lies in the Nyquist modes.
        """
        u_samples = _sample_component("u", u, grid)
        v_samples = _sample_component("v", v, grid)
        if len(u_samples) != len(v_samples):
            raise ValueError(
                f"u and v must contain the same number of basis flows, not {len(u_samples)} and {len(v_samples)}"
            )
        velocity = np.stack([u_samples, v_samples], axis=1)
        return cls._from_series(analyze_velocity(velocity, grid, validate_bool("project", project)), grid, (0.0, 0.0))

    @classmethod
    def from_modes(
        cls,
        modes: Modes | Sequence[Modes],
        *,
        length: Length = 1.0,
        boundary: BoundaryLike = "periodic",
        mean: ArrayLike = (0.0, 0.0),
    ) -> Flow:
        """Create the flows with ψ = Re Σ a exp(2πi my y / ly) exp(2πi mx x / lx).

        On a wall axis, the factor is sin(π m x / length) with m ≥ 1 instead of the exponential.

        Parameters
        ----------
        modes : dict or list of dict
            ``{(my, mx): a}`` with complex coefficients, one dict for each basis flow.
        length : float or (float, float), default 1.0
            Sides (ly, lx) of the domain.
        boundary : {"periodic", "wall"} or a pair of them, default "periodic"
            Boundary condition of the axes (y, x).
        mean : array_like, shape (2,) or (m, 2), default (0, 0)
            Uniform velocity (u, v).

        Raises
        ------
        ValueError
            If a mode number on a wall axis is not positive, or `mean` passes through a wall.
        """
        mappings = list(modes) if isinstance(modes, Sequence) else [modes]
        if not mappings or not all(isinstance(mapping, Mapping) for mapping in mappings):
            raise TypeError(f"modes must be a dict {{(my, mx): coefficient}} or a list of them, not {modes!r:.60}")
        boundary = validate_boundary(boundary)
        columns: dict[tuple[int, int], ComplexArray] = {}
        for index, mapping in enumerate(mappings):
            for mode, coefficient in mapping.items():
                for half_plane_mode, term in _expand_mode(mode, coefficient, boundary):
                    columns.setdefault(half_plane_mode, np.zeros(len(mappings), complex))[index] += term
        columns.pop((0, 0), None)
        return cls(
            validate_length(length),
            np.array(list(columns), int).reshape(-1, 2),
            np.array(list(columns.values()), complex).reshape(-1, len(mappings)).T,
            _validate_mean_velocity(mean, len(mappings), boundary),
            boundary,
        )

    @classmethod
    def _from_series(cls, series: FlowSeries, grid: Grid, mean: ArrayLike) -> Flow:
        total_mean = series.mean + _validate_mean_velocity(mean, len(series.mean), grid.boundary)
        return cls(grid.length, series.modes, series.streamfunction, total_mean, grid.boundary, series.removed_fraction)

    @property
    def period(self) -> tuple[float, float]:
        """Period (y, x) of the Fourier series, which is `length` doubled on a wall axis."""
        return extend_to_period(self.length, self.boundary)

    @property
    def bandwidth(self) -> IntArray:
        """Largest mode numbers (my, mx), shape (2,)."""
        return np.abs(self.modes).max(axis=0, initial=0)

    @property
    def wavenumbers(self) -> FloatArray:
        """Wavenumbers (ky, kx) of the modes, shape (p, 2)."""
        return 2 * np.pi * self.modes / np.array(self.period)

    @property
    def energy_gram_matrix(self) -> FloatArray:
        """Matrix R = ½⟨u_i·u_j⟩, shape (m, m). Amplitudes a have the kinetic energy aᵀ R a."""
        velocity_hat = self.streamfunction * np.hypot(*self.wavenumbers.T)
        return (velocity_hat @ velocity_hat.conj().T).real + self.mean @ self.mean.T / 2

    @property
    def enstrophy_gram_matrix(self) -> FloatArray:
        """Matrix Z = ½⟨ω_i ω_j⟩ of the vorticities, shape (m, m). Amplitudes a have the enstrophy aᵀ Z a."""
        vorticity_hat = self.streamfunction * (self.wavenumbers**2).sum(axis=1)
        return (vorticity_hat @ vorticity_hat.conj().T).real

    def velocity(self, grid: Grid) -> tuple[FloatArray, FloatArray]:
        """Return the components u and v of the basis flows at the points of `grid`, each of shape (m, ny, nx)."""
        self.check_domain(grid)
        if grid.boundary != self.boundary:
            return self.evaluate_velocity(grid.x, grid.y)
        check_element_count("the velocity", 2 * len(self) * grid.size)
        curl_factors = compute_curl_factors(self.modes, self.period)
        velocity = np.array([grid.evaluate_modes(self.modes, curl_factors * row) for row in self.streamfunction])
        velocity += self.mean[:, :, None, None]
        return velocity[:, 0], velocity[:, 1]

    def evaluate_velocity(self, x: ArrayLike, y: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Return u and v of the basis flows at any points, each of shape (m, ...) for `x` and `y` of shape (...)."""
        points = validate_points(x, y)
        check_element_count("the velocity", 2 * len(self) * points.size)
        coefficients = self.streamfunction[:, None] * compute_curl_factors(self.modes, self.period)
        coordinates = np.array([points.imag.ravel(), points.real.ravel()])
        velocity = np.empty((len(self), 2, points.size))
        chunk_size = max(1, _MAX_PHASE_COUNT // max(1, len(self.modes)))
        for start in range(0, points.size, chunk_size):
            chunk = slice(start, start + chunk_size)
            phases = np.exp(1j * (self.wavenumbers @ coordinates[:, chunk]))
            velocity[..., chunk] = 2 * (coefficients @ phases).real + self.mean[..., None]
        velocity = velocity.reshape(len(self), 2, *points.shape)
        return velocity[:, 0], velocity[:, 1]

    def adapt_to_grid(self, grid: Grid) -> Flow:
        """Return this flow with the boundaries of `grid`.

        Raises
        ------
        ValueError
            If the lengths differ, the flow passes through a wall of `grid`, or `grid` lacks a wall of the flow.
        """
        self.check_domain(grid)
        if grid.boundary == self.boundary:
            return self
        for axis in range(2):
            if grid.boundary[axis] == "wall":
                self._check_normal_velocity(axis)
            elif self.boundary[axis] == "wall":
                raise ValueError(
                    f"flow has walls in {AXIS_NAMES[axis]}, but grid has boundary={grid.boundary}; "
                    f"use Grid(..., boundary={self.boundary})"
                )
        ny, nx = np.maximum(grid.shape, 4 * self.bandwidth).tolist()
        sample_grid = grid.with_shape((ny, nx))
        return Flow.from_velocity(*self.velocity(sample_grid), sample_grid, project=True)

    def truncate_to_grid(self, grid: Grid) -> Flow:
        """Return the part of the flow that a solver on `grid` retains."""
        flow = self.adapt_to_grid(grid)
        is_retained = (np.abs(flow.modes) <= grid.cutoff).all(axis=1)
        return Flow(flow.length, flow.modes[is_retained], flow.streamfunction[:, is_retained], flow.mean, flow.boundary)

    def validate_amplitudes(self, amplitudes: ArrayLike) -> FloatArray:
        """Return `amplitudes` as a finite float64 array (..., m)."""
        amplitudes = np.atleast_1d(validate_real_array("amplitudes", amplitudes))
        if amplitudes.shape[-1] != len(self):
            raise ValueError(
                f"amplitudes must have the shape (..., {len(self)}), one for each basis flow, not {amplitudes.shape}"
            )
        return amplitudes

    def check_domain(self, grid: Grid) -> None:
        """Raise `ValueError` unless `grid` has the length of this flow."""
        length = validate_instance("grid", grid, Grid).length
        if length != self.length and not np.allclose(length, self.length, rtol=1e-12, atol=0):
            raise ValueError(f"flow has length={self.length}, but grid has length={length}; use the same length")

    def _check_normal_velocity(self, axis: int) -> None:
        """Raise `ValueError` if a basis flow crosses the line on which the coordinate `axis` is zero."""
        positions = np.linspace(0, self.length[1 - axis], 4 * self.bandwidth[1 - axis] + 1)
        normal_velocity = (
            self.evaluate_velocity(positions, 0)[1] if axis == 0 else self.evaluate_velocity(0, positions)[0]
        )
        speeds = np.abs(normal_velocity).max(axis=1)
        for index in np.flatnonzero(
            speeds > _WALL_VELOCITY_TOLERANCE * np.sqrt(2 * self.energy_gram_matrix.diagonal())
        ):
            raise_wall_velocity_error(f"basis flow {index}", speeds[index], axis, 0)


def _sample_component(name: str, value: Any, grid: Grid) -> FloatArray:
    """Return one component of the basis flows as (m, ny, nx)."""
    values = validate_instance("grid", grid, Grid).validate_field(value, name)
    if values.ndim > 3 or values.size == 0:
        raise ValueError(f"{name} must have the shape (ny, nx), or (m, ny, nx) for m basis flows, not {values.shape}")
    return values.reshape(-1, *grid.shape)


def _expand_mode(
    mode: Any, coefficient: Any, boundary: tuple[Boundary, Boundary]
) -> Iterator[tuple[tuple[int, int], complex]]:
    """Yield the half-plane modes and coefficients of one item of `Flow.from_modes`."""
    mode_numbers = validate_pair(
        "a mode number", mode, lambda name, number: validate_integer(name, number, -MAX_MODE_NUMBER, MAX_MODE_NUMBER)
    )
    real, imaginary = (validate_float(f"modes[{mode}]", part(coefficient)) for part in (np.real, np.imag))
    factors: list[dict[int, complex]] = []
    for number, axis_boundary in zip(mode_numbers, boundary, strict=True):
        if axis_boundary == "wall" and number < 1:
            raise ValueError(f"the mode {mode} must have a positive mode number on each wall axis, not {number}")
        factors.append({number: -0.5j, -number: 0.5j} if axis_boundary == "wall" else {number: 1})
    for my, mx in itertools.product(*factors):
        term = complex(real, imaginary) * factors[0][my] * factors[1][mx] / 2
        yield ((my, mx), term) if (mx, my) >= (0, 0) else ((-my, -mx), term.conjugate())


def _validate_mean_velocity(mean: ArrayLike, flow_count: int, boundary: tuple[Boundary, Boundary]) -> FloatArray:
    """Return the uniform velocities as (m, 2)."""
    mean = validate_real_array("mean", mean)
    if mean.shape not in {(2,), (flow_count, 2)}:
        raise ValueError(
            f"mean must be (u, v), or one such pair for each of {flow_count} basis flows, not {mean.shape}"
        )
    for axis in range(2):
        if boundary[axis] == "wall" and mean[..., 1 - axis].any():
            raise_wall_velocity_error("mean", np.abs(mean[..., 1 - axis]).max(), axis, 0)
    return np.broadcast_to(mean, (flow_count, 2))
