"""Checks that sampled flows satisfy the boundary conditions of their grid.

A defect at the boundary is reported only if it is much larger than the fourth differences of the interior, which
bound the error of extrapolation. Broadband and noisy data therefore pass. Samples have the shape
(flow, component, ny, nx); helper functions take one flow with the checked axis last, (component, line, n).
"""

from typing import NoReturn

import numpy as np
import scipy.fft

from mixkern.domain.boundaries import AXIS_NAMES
from mixkern.domain.grid import Grid
from mixkern.support.typing import FloatArray

MAX_JUMP_FRACTION = 0.05  # largest accepted jump of the velocity at a periodic boundary, relative to its maximum
MAX_WALL_VELOCITY_FRACTION = 0.01  # largest accepted normal velocity at a wall, relative to the maximum velocity

_MIN_POINT_COUNT = 8  # a shorter axis has too few interior differences for a comparison
_MIN_SLOPE_POINT_COUNT = 10
_STENCIL_SIZE = 4
# Weights of cubic extrapolation from the first four points, by the distance beyond the first point
_EXTRAPOLATION_WEIGHTS = {
    0.5: np.array([35, -35, 21, -5]) / 16,
    1: np.array([4, -6, 4, -1]),
    2: np.array([10, -20, 15, -4]),
}
# Multiple of the largest interior fourth difference that an extrapolated defect must exceed, by the same distance
_SIGNIFICANCE_FACTORS = {0.5: 4, 1: 8, 2: 40}

_EQUALITY_TOLERANCE = 1e-5  # relative difference up to which two lines of samples are equal
_ENDPOINT_POWER_RATIO = 100  # reduction of the high-wavenumber power that identifies a repeated endpoint
_MIN_ENDPOINT_ASYMMETRY = 5e-3  # of the lines next to equal end lines, relative to the range of the values


def check_periodicity(name: str, samples: FloatArray, grid: Grid, *, includes_slope: bool = False) -> None:
    """Raise `ValueError` for a repeated endpoint, or for a jump of the values or slopes, on a periodic axis."""
    ranges = np.ptp(samples, axis=(2, 3)).max(axis=1)
    is_uniform = ranges <= _EQUALITY_TOLERANCE**2 * np.abs(samples[:, :, 0, 0]).max(axis=1)
    for axis in _list_checked_axes(grid, "periodic"):
        lines = samples if axis == 1 else samples.swapaxes(2, 3)
        has_equal_ends = np.abs(lines[..., 0] - lines[..., -1]).max(axis=(1, 2)) <= _EQUALITY_TOLERANCE * ranges
        for index in np.flatnonzero(has_equal_ends & ~is_uniform).tolist():
            if _has_repeated_endpoint(lines[index], ranges[index]):
                axis_name = AXIS_NAMES[axis]
                raise ValueError(
                    f"{_describe_flow(name, index, len(samples))} repeats the endpoint of the periodic axis "
                    f"{axis_name}: the samples at i{axis_name} = 0 and {grid.shape[axis] - 1} are equal. Remove the "
                    f"last {('row', 'column')[axis]}, or sample with np.linspace(..., endpoint=False)"
                )
    for axis in _list_checked_axes(grid, "periodic"):
        _check_jumps(name, samples, grid, axis, includes_slope)


def check_wall_velocity(velocity: FloatArray, grid: Grid) -> None:
    """Raise `ValueError` if the normal component of `velocity` (flow, 2, ny, nx) is nonzero at a wall."""
    for axis in _list_checked_axes(grid, "wall"):
        for index, (u, v) in enumerate(velocity):
            name = _describe_flow("(u, v)", index, len(velocity))
            normal_velocity = u if axis == 1 else v.T
            tolerance = MAX_WALL_VELOCITY_FRACTION * np.abs(velocity[index]).max()
            for side, wall_values in _find_wall_defects(name, normal_velocity, axis, tolerance):
                raise_wall_velocity_error(name, np.abs(wall_values).max(), axis, side * grid.length[axis])


def check_wall_streamfunction(streamfunction: FloatArray, grid: Grid) -> None:
    """Raise `ValueError` if `streamfunction` (flow, ny, nx) varies along a wall."""
    for axis in _list_checked_axes(grid, "wall"):
        for index, psi in enumerate(streamfunction):
            name = _describe_flow("psi", index, len(streamfunction))
            lines = psi if axis == 1 else psi.T
            # The odd extension converts a variation along the wall to a jump, and so to a spurious tangential velocity.
            tolerance = MAX_JUMP_FRACTION * _compute_max_slope(psi, grid) * grid.spacing[axis]
            for side, wall_values in _find_wall_defects(name, lines - lines.mean(axis=0), axis, tolerance):
                speed = np.abs(np.diff(wall_values)).max() / grid.spacing[1 - axis]
                raise_wall_velocity_error(name, speed, axis, side * grid.length[axis])


def raise_wall_velocity_error(name: str, speed: float, axis: int, position: float) -> NoReturn:
    """Raise the `ValueError` for a normal velocity of `speed` at the wall where the coordinate `axis` is `position`."""
    raise ValueError(
        f"{name} has a velocity of {speed:.3g} through the wall at {AXIS_NAMES[axis]} = {position:g}; "
        "the normal velocity must be zero, and so the stream function constant, along each wall"
    )


def _describe_flow(name: str, index: int, flow_count: int) -> str:
    return name if flow_count == 1 else f"{name} of basis flow {index}"


def _list_checked_axes(grid: Grid, boundary: str) -> list[int]:
    return [axis for axis in range(2) if grid.boundary[axis] == boundary and grid.shape[axis] >= _MIN_POINT_COUNT]


def _compute_max_slope(values: FloatArray, grid: Grid) -> float:
    return max(np.abs(np.diff(values, axis=axis)).max() / grid.spacing[axis] for axis in (-2, -1))


def _compute_max_difference(lines: FloatArray) -> FloatArray:
    """Return the largest fourth difference along the last axis, over the last three axes."""
    return np.abs(np.diff(lines, _STENCIL_SIZE)).max(axis=(-3, -2, -1))


def _has_repeated_endpoint(lines: FloatArray, value_range: float) -> bool:
    """Distinguish a repeated endpoint from other equal end lines, such as those of a cell-centered cosine."""
    if np.ptp(lines[..., [0, 1, -2, -1]], axis=-1).max() == 0:
        return False
    power = _compute_high_wavenumber_power(lines)
    if power <= (_EQUALITY_TOLERANCE**2 * value_range) ** 2:
        return False
    power_without_endpoint = _compute_high_wavenumber_power(lines[..., :-1])
    if power > _ENDPOINT_POWER_RATIO * power_without_endpoint:
        return True
    # Broadband data are not smooth in either case, but valid data have equal end lines only if they are symmetric.
    asymmetry = min(np.abs(lines[..., i] - lines[..., j]).max() for i, j in ((1, -2), (0, 1), (-2, -1)))
    return bool(
        asymmetry > _MIN_ENDPOINT_ASYMMETRY * value_range and _ENDPOINT_POWER_RATIO * power > power_without_endpoint
    )


def _compute_high_wavenumber_power(lines: FloatArray) -> float:
    """Return the mean power above 2/3 of the Nyquist limit of the last axis."""
    coefficients = scipy.fft.rfft(lines, norm="forward")[..., lines.shape[-1] // 3 + 1 :]
    return float(np.mean(np.sum(np.abs(coefficients) ** 2, axis=-1)))


def _check_jumps(name: str, samples: FloatArray, grid: Grid, axis: int, includes_slope: bool) -> None:
    """Raise `ValueError` if the values, or optionally the slopes, are discontinuous across the ends of `axis`."""
    lines = samples if axis == 1 else samples.swapaxes(2, 3)
    strip_width = _STENCIL_SIZE + 2
    has_slope_check = includes_slope and grid.shape[axis] >= _MIN_SLOPE_POINT_COUNT
    for order in range(2 if has_slope_check else 1):
        start = np.diff(lines[..., :strip_width], order)
        end = np.diff(lines[..., -strip_width:], order)[..., ::-1]
        distance = order + 1
        jumps = _compute_jumps(start, end, distance)
        # The differences next to the boundary clear almost all valid data, without a pass over the interior.
        thresholds = _SIGNIFICANCE_FACTORS[distance] * np.maximum(*map(_compute_max_difference, (start, end)))
        for index in np.flatnonzero(jumps > thresholds).tolist():
            magnitude = np.abs(samples[index]).max()
            scale = _compute_max_slope(samples[index], grid) * grid.spacing[axis] if includes_slope else magnitude
            if jumps[index] <= MAX_JUMP_FRACTION * scale + _EQUALITY_TOLERANCE**2 * magnitude:
                continue
            if jumps[index] > _SIGNIFICANCE_FACTORS[distance] * _compute_max_difference(np.diff(lines[index], order)):
                axis_name = AXIS_NAMES[axis]
                raise ValueError(
                    f"{_describe_flow(name, index, len(samples))} is not periodic in {axis_name}: its "
                    f"{('value', 'derivative')[order]} jumps by {jumps[index] / grid.spacing[axis] ** order:.3g} "
                    f"between {axis_name} = {grid.length[axis]:g} and 0. Check the length of the grid, use "
                    "Grid(boundary='wall') for a closed domain, or pass a uniform flow as mean"
                )


def _compute_jumps(start: FloatArray, end: FloatArray, distance: int) -> FloatArray:
    """Return the largest jump of each flow between two sides whose first points are `distance` apart.

    Each side is extrapolated to the first point of the other. A kink between these points is not a jump: the two
    errors then have opposite signs, or one of them is zero.
    """
    weights = _EXTRAPOLATION_WEIGHTS[distance]
    error_at_start = end[..., :_STENCIL_SIZE] @ weights - start[..., 0]
    error_at_end = end[..., 0] - start[..., :_STENCIL_SIZE] @ weights
    jumps = np.minimum(np.abs(error_at_start), np.abs(error_at_end))
    return jumps.max(axis=(1, 2), where=np.sign(error_at_start) == np.sign(error_at_end), initial=0)


def _find_wall_defects(name: str, lines: FloatArray, axis: int, tolerance: float) -> list[tuple[int, FloatArray]]:
    """Return (side, extrapolated values) for each wall at which `lines` (line, n) do not vanish. Side 0 is at 0."""
    sides = [lines[:, :_STENCIL_SIZE], lines[:, ::-1][:, :_STENCIL_SIZE]]
    if all(_vanishes_at_first_point(strip, tolerance) for strip in sides):
        raise ValueError(
            f"{name} is sampled on the walls of the axis {AXIS_NAMES[axis]}, but a wall axis has cell-centered points, "
            "(j + 0.5) * length / n; interpolate to grid.x and grid.y"
        )
    defects = []
    for side, strip in enumerate(sides):
        wall_values = strip @ _EXTRAPOLATION_WEIGHTS[0.5]
        defect = np.abs(wall_values).max()
        if defect > tolerance and defect > _SIGNIFICANCE_FACTORS[0.5] * _compute_max_difference(lines[None]):
            defects.append((side, wall_values))
    return defects


def _vanishes_at_first_point(strip: FloatArray, tolerance: float) -> bool:
    """Return whether values grow like a low power of the distance from the first point, instead of from the wall."""
    first, second, third, _ = np.abs(strip).max(axis=0)
    max_growth = 2**3  # that of a cubic
    return bool(second > tolerance / 100 and first <= _EQUALITY_TOLERANCE * second and third <= max_growth * second)
