"""Validation of the protocols that users pass as `theta` or `amplitudes`."""

import numpy as np
from numpy.typing import ArrayLike

from mixkern.control.constraints import Constraint
from mixkern.control.parameterizations import (
    AngleParameterization,
    DirectionParameterization,
    Parameterization,
    StirringProtocol,
)
from mixkern.support.typing import Array
from mixkern.support.validation import check_element_count, validate_real_array

type ProtocolLike = ArrayLike | StirringProtocol

MAX_INTERVALS = 10**6
WORKING_COPY_COUNT = 4  # arrays of the amplitudes' size that a simulation holds


def validate_parameters(
    constraint: Constraint, theta: ProtocolLike | None, amplitudes: ArrayLike | None
) -> tuple[Parameterization, Array]:
    """Return the parameterization of whichever of `theta` and `amplitudes` is given, and a copy of its parameters."""
    if (theta is None) == (amplitudes is None):
        raise TypeError("give the protocol as exactly one of theta (..., intervals) and amplitudes (..., intervals, m)")
    if isinstance(theta, StirringProtocol):
        has_angles = theta.theta is not None and not constraint.is_time_averaged
        theta, amplitudes = (theta.theta, None) if has_angles else (None, theta.amplitudes)
    flow_count = len(constraint.gram_matrix)
    if theta is not None:
        return AngleParameterization(constraint), _validate_angles(theta, flow_count)
    parameterization = DirectionParameterization(constraint)
    return parameterization, parameterization.compute_parameters(_validate_amplitudes(amplitudes, flow_count))


def validate_protocol(
    constraint: Constraint, theta: ProtocolLike | None, amplitudes: ArrayLike | None
) -> StirringProtocol:
    """Return the protocols that `theta` or `amplitudes` describe under `constraint`."""
    parameterization, parameters = validate_parameters(constraint, theta, amplitudes)
    return parameterization.build_protocol(parameters)


def _validate_angles(theta: ArrayLike, flow_count: int) -> Array:
    if flow_count != 2:
        raise ValueError(
            f"theta describes a protocol only for 2 basis flows, but flow has {flow_count}; "
            f"pass amplitudes= with the shape (..., intervals, {flow_count})"
        )
    angles = validate_real_array("theta", theta)
    if angles.ndim == 0 or not 0 < angles.shape[-1] <= MAX_INTERVALS:
        raise ValueError(
            f"theta must have the shape (..., intervals), with 1 to {MAX_INTERVALS} intervals, got {angles.shape}"
        )
    check_element_count("theta", WORKING_COPY_COUNT * flow_count * angles.size)
    return angles.copy()


def _validate_amplitudes(amplitudes: ArrayLike | None, flow_count: int) -> Array:
    rows = validate_real_array("amplitudes", amplitudes)
    if rows.ndim < 2 or rows.shape[-1] != flow_count or not 0 < rows.shape[-2] <= MAX_INTERVALS:
        raise ValueError(
            f"amplitudes must have the shape (..., intervals, {flow_count}), with a column for each basis flow and "
            f"1 to {MAX_INTERVALS} intervals, got {rows.shape}"
        )
    check_element_count("amplitudes", WORKING_COPY_COUNT * rows.size)
    return np.ascontiguousarray(rows)
