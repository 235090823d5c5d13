import collections

import numpy as np
import pytest
import xarray

import mixkern as mk
from mixkern.support.validation import validate_float, validate_integer, validate_positive_float, validate_real_array

GRID = mk.Grid(32)
FIELD = np.arange(12.0).reshape(3, 4)
MASKED_FIELD = np.ma.masked_equal(FIELD, 5)


class LazyVariable:
    """An array that is read on conversion, like a variable of netCDF4."""

    def __array__(self, dtype=None, copy=None):
        return MASKED_FIELD


@pytest.mark.parametrize(
    "value",
    [
        MASKED_FIELD,
        [MASKED_FIELD, MASKED_FIELD],
        ([FIELD], [MASKED_FIELD]),
        collections.deque([MASKED_FIELD]),
        [[1.0, np.ma.masked]],
        LazyVariable(),
    ],
)
def test_masked_values_are_rejected_in_any_container(value):
    with pytest.raises(ValueError, match="c has 1 masked values"):
        validate_real_array("c", value)


def test_masked_result_of_function_is_rejected():
    with pytest.raises(ValueError, match="masked"):
        GRID.validate_field(lambda x, y: np.ma.masked_less(x, 0.5))


def test_masked_array_without_masked_values_is_accepted():
    np.testing.assert_array_equal(validate_real_array("c", [np.ma.array(FIELD)]), FIELD[None], strict=True)


@pytest.mark.parametrize(
    "labeled",
    [
        xarray.DataArray(FIELD, dims=("y", "x")),
        xarray.DataArray(FIELD.T, dims=("X", "Y")),
        xarray.DataArray(FIELD.T, dims=("x", "z")),
        xarray.DataArray(FIELD[::-1].T, dims=("lon", "lat"), coords={"lat": [2, 1, 0], "lon": [0, 1, 2, 3]}),
        xarray.DataArray(FIELD),
        xarray.Variable(("x", "y"), FIELD.T),
    ],
)
def test_dimension_names_and_coordinates_order_the_axes(labeled):
    np.testing.assert_array_equal(validate_real_array("c", labeled), FIELD)
    np.testing.assert_array_equal(validate_real_array("c", [labeled, FIELD]), [FIELD, FIELD])


def test_labeled_batch_axis_moves_first():
    labeled = xarray.DataArray(np.dstack([FIELD, -FIELD]), dims=("y", "x", "member"))
    np.testing.assert_array_equal(validate_real_array("c", labeled), [FIELD, -FIELD])


def test_flow_constructor_applies_dimension_names():
    phase = 2 * np.pi * GRID.y
    psi = xarray.DataArray(np.sin(phase).T / (2 * np.pi), dims=("x", "y"))
    u, _ = mk.Flow.from_streamfunction(psi, GRID).velocity(GRID)
    np.testing.assert_allclose(u[0], np.cos(phase), atol=1e-12)


@pytest.mark.parametrize("validate", [validate_float, validate_positive_float, validate_integer])
@pytest.mark.parametrize(
    "value",
    [True, np.True_, "1", np.timedelta64(5, "ns"), xarray.DataArray(np.timedelta64(5, "ns")), [1], np.ma.masked],
)
def test_scalar_validators_reject_non_numbers(validate, value):
    with pytest.raises(TypeError, match="duration must be"):
        validate("duration", value)


@pytest.mark.parametrize("value", [3, np.int8(3), np.array(3), xarray.DataArray(3)])
def test_scalar_validators_accept_zero_dimensional_arrays(value):
    assert validate_integer("count", value) == validate_positive_float("duration", value) == 3


def test_solver_rejects_timedelta():
    solver = mk.Solver(GRID, mk.flows.sine(), peclet=100)
    with pytest.raises(TypeError, match="duration"):
        solver.advance(mk.fields.sine(GRID), [0, 0], np.timedelta64(10**9, "ns"))
    with pytest.raises(TypeError, match="times must contain real numbers, not timedelta64"):
        solver.evolve(mk.fields.sine(GRID), [0, 0], np.array([0, 1], "timedelta64[s]"))
