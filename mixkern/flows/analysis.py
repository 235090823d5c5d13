"""Conversion of a sampled stream function, vorticity or velocity to Fourier modes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixkern.domain.boundaries import STREAMFUNCTION_PARITY, U_PARITY, V_PARITY, Parity
from mixkern.domain.grid import Grid
from mixkern.domain.modes import list_band_modes
from mixkern.domain.transforms import compute_max_bandwidth, compute_spectrum
from mixkern.flows.boundary_checks import check_periodicity, check_wall_streamfunction, check_wall_velocity
from mixkern.flows.rounding import MIN_OUTER_POWER_FRACTION, compute_power, estimate_noise, remove_noise
from mixkern.flows.wall_values import estimate_wall_values
from mixkern.support.typing import ComplexArray, FloatArray, IntArray
from mixkern.support.warnings import emit_accuracy_warning

# These fractions are ratios of rms values.
MAX_COMPRESSIBLE_FRACTION = 1e-6  # accepted without project=True, in addition to rounding error
MAX_WALL_ALIASING_FRACTION = 0.02  # the compressible part that aliasing of the extension across walls can explain
REPORTED_PROJECTION_FRACTION = 0.01  # project=True warns if it removes more
MAX_MEAN_VORTICITY_FRACTION = 0.01
MAX_NYQUIST_FRACTION = 0.1

_MIN_MISORIENTED_FRACTION = 0.05  # a smaller compressible part is not attributed to the order of the axes
_REORIENTATION_GAIN = 4  # factor by which another order of the axes must reduce the compressible part
_FLUX_ROUNDOFF = 1e-12  # relative to the largest value of ψ


class FlowSeries(NamedTuple):
    """The Fourier series of m basis flows, with the fields of `Flow`."""

    modes: IntArray
    streamfunction: ComplexArray
    mean: FloatArray
    removed_fraction: float = 0.0


class _ModeAnalyzer:
    """The modes below the Nyquist limit of a grid. A Nyquist mode has no phase, and so no derivative."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._bandwidth = compute_max_bandwidth(grid.shape, grid.boundary)
        self.modes = list_band_modes(self._bandwidth)
        self._my, self._mx = self.modes.T
        self.ky = 2 * np.pi * self._my / grid.period[0]
        self.kx = 2 * np.pi * self._mx / grid.period[1]
        self.nyquist_fractions = 2 * np.maximum(
            np.abs(self._my) / grid.period_shape[0], self._mx / grid.period_shape[1]
        )

    def compute_coefficients(self, components: FloatArray, parities: Sequence[tuple[Parity, Parity]]) -> ComplexArray:
        """Return the coefficients (c, p) of `components` (c, ny, nx)."""
        spectra = [
            compute_spectrum(component, self._bandwidth, self.grid.boundary, parity)
            for component, parity in zip(components, parities, strict=True)
        ]
        return np.array([spectrum[self._my + self._bandwidth[0], self._mx] for spectrum in spectra])

    def compute_divergence(self, velocity_hat: ComplexArray) -> ComplexArray:
        """Return the coefficients of the divergence, up to the factor i."""
        return self.kx * velocity_hat[0] + self.ky * velocity_hat[1]

    def compute_compressible_power(self, velocity_hat: ComplexArray) -> float:
        """Return the mean square of the irrotational part of a velocity."""
        return compute_power(self.compute_divergence(velocity_hat) / np.hypot(self.kx, self.ky))


def analyze_streamfunction(streamfunction: FloatArray, grid: Grid) -> FlowSeries:
    """Return the series of `streamfunction` (m, ny, nx). Different values on two walls give a mean flow."""
    check_periodicity("psi", streamfunction[:, None], grid, includes_slope=True)
    check_wall_streamfunction(streamfunction, grid)
    analyzer = _ModeAnalyzer(grid)
    coefficients = np.empty((len(streamfunction), len(analyzer.modes)), complex)
    mean = np.empty((len(streamfunction), 2))
    for index, psi in enumerate(streamfunction):
        homogeneous_psi, mean[index] = _subtract_wall_values(psi, grid)
        coefficients[index] = _analyze_scalar("psi", psi, homogeneous_psi, analyzer)
    return FlowSeries(analyzer.modes, coefficients, mean)


def analyze_vorticity(vorticity: FloatArray, grid: Grid) -> FlowSeries:
    """Return the series of the flows with `vorticity` (m, ny, nx) = −∇²ψ, and ψ = 0 on walls."""
    check_periodicity("omega", vorticity[:, None], grid)
    for omega in vorticity:
        if not grid.has_walls and omega.mean() ** 2 > MAX_MEAN_VORTICITY_FRACTION**2 * np.mean(omega**2):
            raise ValueError(
                f"omega has a mean of {omega.mean():.3g}, but a periodic flow has zero mean vorticity; "
                "subtract the mean, or use Grid(boundary='wall')"
            )
    analyzer = _ModeAnalyzer(grid)
    coefficients = np.array([_analyze_scalar("omega", omega, omega, analyzer) for omega in vorticity])
    return FlowSeries(analyzer.modes, coefficients / (analyzer.kx**2 + analyzer.ky**2), np.zeros((len(vorticity), 2)))


def analyze_velocity(velocity: FloatArray, grid: Grid, project: bool) -> FlowSeries:
    """Return the series of the divergence-free part of `velocity` (m, 2, ny, nx)."""
    check_periodicity("(u, v)", velocity, grid)
    check_wall_velocity(velocity, grid)
    analyzer = _ModeAnalyzer(grid)
    wavenumbers = np.hypot(analyzer.kx, analyzer.ky)
    streamfunction = np.empty((len(velocity), len(wavenumbers)), complex)
    mean = velocity.mean(axis=(2, 3))
    removed_fraction = 0.0
    for index, components in enumerate(velocity):
        velocity_hat = analyzer.compute_coefficients(components, (U_PARITY, V_PARITY))
        _warn_if_nyquist_dominates("(u, v)", components, velocity_hat)
        noise = estimate_noise(components, velocity_hat, analyzer.nyquist_fractions)
        fraction = _check_incompressibility(components, velocity_hat, analyzer, noise.power, project)
        removed_fraction = max(removed_fraction, fraction)
        solenoidal = -1j * (analyzer.ky * velocity_hat[0] - analyzer.kx * velocity_hat[1]) / wavenumbers
        streamfunction[index] = remove_noise(solenoidal, noise) / wavenumbers
        mean[index, mean[index] ** 2 <= noise.floor**2 + noise.power] = 0
    mean[:, np.array(grid.boundary[::-1]) == "wall"] = 0  # the odd extension of a normal velocity has no mean
    if project and removed_fraction > REPORTED_PROJECTION_FRACTION:
        emit_accuracy_warning(
            f"project=True removed a compressible part of {removed_fraction:.1%} of the rms speed from (u, v)"
        )
    return FlowSeries(analyzer.modes, streamfunction, mean, removed_fraction)


def _analyze_scalar(name: str, samples: FloatArray, values: FloatArray, analyzer: _ModeAnalyzer) -> ComplexArray:
    """Return the coefficients of `values`, odd across walls, without the rounding error of the original `samples`."""
    coefficients = analyzer.compute_coefficients(values[None], [STREAMFUNCTION_PARITY])
    noise = estimate_noise(samples[None], coefficients, analyzer.nyquist_fractions)
    _warn_if_nyquist_dominates(name, values[None], coefficients, noise.floor)
    return remove_noise(coefficients[0], noise)


def _subtract_wall_values(psi: FloatArray, grid: Grid) -> tuple[FloatArray, FloatArray]:
    """Split `psi` into a part that vanishes on the walls, and the mean velocity (u, v) along a channel."""
    mean = np.zeros(2)
    wall_axes = [axis for axis in range(2) if grid.boundary[axis] == "wall"]
    if not wall_axes:
        return psi, mean
    scale = np.abs(psi).max()
    wall_values = np.array([estimate_wall_values(psi.mean(axis=1 - axis), scale) for axis in wall_axes])
    difference = wall_values[0, 1] - wall_values[0, 0]
    if len(wall_axes) == 2 or abs(difference) <= _FLUX_ROUNDOFF * scale:
        return psi - wall_values.mean(), mean
    axis = wall_axes[0]
    slope = difference / grid.length[axis]
    mean[axis] = slope if axis == 0 else -slope  # u = ∂ψ/∂y and v = −∂ψ/∂x
    return psi - wall_values[0, 0] - slope * (grid.y, grid.x)[axis], mean


def _warn_if_nyquist_dominates(
    name: str, components: FloatArray, coefficients: ComplexArray, floor: float = 0.0
) -> None:
    variance = components.var(axis=(1, 2)).sum()
    roundoff_power = (100 * floor) ** 2 + 1e-24 * np.sum(components[:, 0, 0] ** 2)
    if variance - compute_power(coefficients) > MAX_NYQUIST_FRACTION**2 * variance + roundoff_power:
        emit_accuracy_warning(
            f"{1 - compute_power(coefficients) / variance:.1%} of the variance of {name} lies in the Nyquist modes, "
            "which are discarded; sample it on a finer grid"
        )


def _check_incompressibility(
    components: FloatArray, velocity_hat: ComplexArray, analyzer: _ModeAnalyzer, noise_power: float, project: bool
) -> float:
    """Return the rms of the compressible part over the rms speed, or raise `ValueError` if it is not acceptable."""
    total_power = float(np.sum(components**2)) / analyzer.grid.size
    compressible_power = analyzer.compute_compressible_power(velocity_hat)
    fraction = float(np.sqrt(compressible_power / total_power)) if total_power > 0 else 0.0
    accepted_power = MAX_COMPRESSIBLE_FRACTION**2 * total_power + noise_power
    if analyzer.grid.has_walls:  # the extension of a smooth flow can have kinks at the walls, and these are aliased
        aliased_power = compute_power(velocity_hat[:, analyzer.nyquist_fractions > 0.5]) / MIN_OUTER_POWER_FRACTION
        accepted_power += min(aliased_power, MAX_WALL_ALIASING_FRACTION**2 * total_power)
    if compressible_power <= accepted_power:
        return fraction
    cause = None
    if compressible_power > _MIN_MISORIENTED_FRACTION**2 * compute_power(velocity_hat):
        cause = _diagnose_orientation(components, analyzer, compressible_power)
    if project and cause is None:
        return fraction
    divergence_rms = np.sqrt(compute_power(analyzer.compute_divergence(velocity_hat)))
    advice = cause or "check the axis order [iy, ix] and the length of the grid, or pass project=True to remove it"
    raise ValueError(
        f"u and v must be incompressible, but their divergence has an rms of {divergence_rms:.3g}, "
        f"from a compressible part of {100 * fraction:.3g} % of the rms speed; {advice}"
    )


def _diagnose_orientation(components: FloatArray, analyzer: _ModeAnalyzer, compressible_power: float) -> str | None:
    """Return a description of the reordering that makes the velocity divergence-free, if there is one."""
    u, v = components
    # Reversing an axis has the same effect on the divergence as negating a component.
    alternatives = [("the rows or the columns are reversed, or v is negated", (u, -v))]
    if u.shape == u.T.shape:
        alternatives.append(("the arrays are transposed, or u and v are exchanged", (u.T, v.T)))
        alternatives.append(("the arrays are transposed and their rows reversed", (u.T, -v.T)))
    alternatives.append(("u and v are exchanged", (v, u)))
    for description, alternative in alternatives:
        velocity_hat = analyzer.compute_coefficients(np.array(alternative), (U_PARITY, V_PARITY))
        if _REORIENTATION_GAIN**2 * analyzer.compute_compressible_power(velocity_hat) < compressible_power:
            return (
                f"the velocity is divergence-free if {description}. The axis order must be [iy, ix], and y must "
                "increase with the row index"
            )
    return None
