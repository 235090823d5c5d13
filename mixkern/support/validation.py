"""Validation at the public boundary. Every message names the parameter, its value and the expected value."""

import itertools
import math
import numbers
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mixkern.support.typing import FloatArray

MAX_ELEMENT_COUNT = 2**30  # in any one input or result: 8 GB in double precision

X_DIMENSION_NAMES = frozenset({"x", "ix", "nx", "xc", "lon", "longitude"})
Y_DIMENSION_NAMES = frozenset({"y", "iy", "ny", "yc", "lat", "latitude"})

_MAX_NESTING_DEPTH = 64  # NumPy's limit on the number of axes
_PLAIN_TYPES = frozenset({bool, int, float, np.float32, np.float64, np.ndarray})  # these have no mask and no labels


def validate_real_array(name: str, value: Any) -> FloatArray:
    """Return `value` as a finite float64 array, without a copy where possible.

    Masks and dimension names are honored at any depth of nested sequences: a masked element is an error, and a
    labeled array, such as an ``xarray.DataArray``, is reordered to (..., y, x) with increasing coordinates.
    """
    value = _strip_metadata(name, value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array, with rows of equal length") from error
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real, not complex; pass its .real to discard the imaginary part")
    if array.dtype.kind in "mM":
        raise TypeError(f"{name} must contain real numbers, not {array.dtype}; divide a timedelta by the unit of time")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must contain real numbers, not {value!r:.60}")
    check_element_count(name, array.size)
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(f"{name} must be finite, but contains {array[index]} at index {index}; replace that value")
    return array.astype(np.float64, copy=False)


def _strip_metadata(name: str, value: Any, depth: int = 0) -> Any:
    """Apply the masks and dimension names that `np.asarray` would discard."""
    if type(value) in _PLAIN_TYPES or isinstance(value, str | bytes | range | memoryview):
        return value
    if isinstance(value, Sequence):
        if depth == _MAX_NESTING_DEPTH or _is_plain_sequence(value):
            return value
        return [_strip_metadata(name, element, depth + 1) for element in value]
    if not hasattr(value, "__array__"):
        return value
    if hasattr(value, "dims"):
        value = _order_labeled_axes(value)
    array = np.asanyarray(value)
    if np.ma.is_masked(array):
        raise ValueError(
            f"{name} has {np.ma.count_masked(array)} masked values; replace them, for example with .filled(0)"
        )
    return array


def _is_plain_sequence(sequence: Sequence[Any]) -> bool:
    """Return whether a sequence, or a list of lists, has only plain elements. This avoids a call for each element."""
    element_types = set(map(type, sequence))
    if element_types <= {list, tuple}:
        element_types = set(map(type, itertools.chain.from_iterable(sequence)))
    return element_types <= _PLAIN_TYPES


def _order_labeled_axes(array: Any) -> Any:
    """Transpose a labeled array to (..., y, x), and reverse those axes if their coordinates decrease."""
    dimensions = list(array.dims)
    if len(dimensions) < 2:
        return array
    y_names = [dimension for dimension in dimensions if str(dimension).lower() in Y_DIMENSION_NAMES]
    x_names = [dimension for dimension in dimensions if str(dimension).lower() in X_DIMENSION_NAMES]
    if len(x_names) != 1:
        return array
    if len(y_names) != 1:  # a section such as (x, z): the other trailing axis is the vertical one
        y_names = [dimension for dimension in dimensions[-2:] if dimension not in x_names]
        if len(y_names) != 1:
            return array
    array = array.transpose(..., *y_names, *x_names)
    coordinates = getattr(array, "coords", {})
    for dimension in y_names + x_names:
        if dimension in coordinates and coordinates[dimension].dtype.kind in "iuf":
            array = array.isel({dimension: slice(None, None, -1 if _is_decreasing(coordinates[dimension]) else 1)})
    return array


def _is_decreasing(coordinates: Any) -> bool:
    values = np.asarray(coordinates)
    return bool((values[1:] < values[:-1]).all())


def _validate_scalar(name: str, value: Any, number_type: type, description: str) -> Any:
    """Return a number of `number_type`, which may arrive as a zero-dimensional array."""
    if type(value) is int or (type(value) is float and number_type is numbers.Real):
        return value
    scalar = np.asanyarray(value)[()] if getattr(value, "ndim", None) == 0 else value
    if isinstance(scalar, bool | np.timedelta64) or not isinstance(scalar, number_type):  # both are Integral
        raise TypeError(f"{name} must be {description}, not {value!r:.60}")
    return scalar


def validate_float(name: str, value: Any) -> float:
    """Return a finite number of either sign as a float."""
    number = float(_validate_scalar(name, value, numbers.Real, "a number"))
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {number}")
    return number


def validate_positive_float(name: str, value: Any, *, allow_zero: bool = False, allow_infinite: bool = False) -> float:
    """Return a positive number as a float."""
    number = float(_validate_scalar(name, value, numbers.Real, "a number"))
    has_valid_sign = number >= 0 if allow_zero else number > 0
    if not has_valid_sign or (math.isinf(number) and not allow_infinite):
        expected_sign = "zero or positive" if allow_zero else "positive"
        expected_range = ", or inf" if allow_infinite else " and finite"
        raise ValueError(f"{name} must be {expected_sign}{expected_range}, not {value}")
    return number


def validate_integer(name: str, value: Any, minimum: float = 1, maximum: float = math.inf) -> int:
    """Return an integer from `minimum` to `maximum`, inclusive."""
    integer = int(_validate_scalar(name, value, numbers.Integral, "an integer"))
    if not minimum <= integer <= maximum:
        expected = f"at least {minimum}" if math.isinf(maximum) else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be {expected}, not {integer}")
    return integer


def validate_bool(name: str, value: Any) -> bool:
    """Return True or False. Other values are rejected, because the string "false" is truthy."""
    if not isinstance(value, bool | np.bool):
        raise TypeError(f"{name} must be True or False, not {value!r:.60}")
    return bool(value)


def validate_choice[T](name: str, value: T, options: Collection[Any]) -> T:
    """Return `value` if it is one of `options`."""
    if getattr(value, "ndim", 0) > 0 or value not in list(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r:.60}")
    return value


def validate_instance[T](name: str, value: Any, expected_type: type[T]) -> T:
    """Return `value` if it is an instance of `expected_type`, a public class of this package."""
    if not isinstance(value, expected_type):
        raise TypeError(f"{name} must be a mixkern.{expected_type.__name__}, not {value!r:.60}")
    return value


def validate_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return float32 or float64, from any spelling that NumPy accepts."""
    for supported_dtype in map(np.dtype, ("float64", "float32")):
        try:
            if supported_dtype == dtype:
                return supported_dtype
        except TypeError:
            break
    raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r:.60}")


def validate_pair[T](name: str, value: Any, validate_element: Callable[[str, Any], T]) -> tuple[T, T]:
    """Return (y, x) from a pair, or from one value for both axes."""
    is_sequence = isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0
    elements = tuple(value) if is_sequence else (value, value)
    if len(elements) != 2:
        raise ValueError(f"{name} must be one value or a pair (y, x), not {value!r:.60}")
    return validate_element(name, elements[0]), validate_element(name, elements[1])


def create_generator(seed: int | np.random.Generator) -> np.random.Generator:
    """Return a generator for a nonnegative integer `seed`, or `seed` itself if it is a generator."""
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(validate_integer("seed", seed, 0))


def check_element_count(name: str, element_count: int) -> None:
    """Raise `ValueError` before an array of over `MAX_ELEMENT_COUNT` elements is allocated."""
    if element_count > MAX_ELEMENT_COUNT:
        raise ValueError(
            f"{name} needs {element_count:.3g} numbers in memory, over the limit of 2**30; split it into batches"
        )
