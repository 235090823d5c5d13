"""Periodic and no-flux boundaries.

An axis between two walls is one half of a periodic axis: across a wall the scalar and the tangential velocity are
even, and the stream function and the normal velocity are odd. The periodic equations preserve these parities, so the
solver needs only the doubled period.
"""

from typing import Any, Literal, get_args

from mixkern.support.validation import validate_choice, validate_pair

type Boundary = Literal["periodic", "wall"]
type BoundaryLike = Boundary | tuple[Boundary, Boundary]
type Parity = Literal["even", "odd"]

AXIS_NAMES = ("y", "x")
_BOUNDARIES = get_args(Boundary.__value__)
PERIODIC: tuple[Boundary, Boundary] = ("periodic", "periodic")

# Parities across the walls of the axes (y, x)
SCALAR_PARITY: tuple[Parity, Parity] = ("even", "even")
STREAMFUNCTION_PARITY: tuple[Parity, Parity] = ("odd", "odd")
U_PARITY: tuple[Parity, Parity] = ("even", "odd")
V_PARITY: tuple[Parity, Parity] = ("odd", "even")


def validate_boundary(boundary: Any) -> tuple[Boundary, Boundary]:
    """Return the boundaries of the axes (y, x), from a pair or from one value for both."""
    return validate_pair("boundary", boundary, lambda name, value: validate_choice(name, value, _BOUNDARIES))


def extend_to_period[T: (int, float)](extent: tuple[T, T], boundary: tuple[Boundary, Boundary]) -> tuple[T, T]:
    """Return a pair of lengths or point counts, doubled on each axis that has walls."""
    return (
        2 * extent[0] if boundary[0] == "wall" else extent[0],
        2 * extent[1] if boundary[1] == "wall" else extent[1],
    )
