import pickle

import numpy as np
import pytest

import mixkern as mk

GRID = mk.Grid(48)
INITIAL = mk.fields.random(GRID)
SOLVER = mk.Solver(GRID, mk.flows.shifted_cells(), peclet=200, dt=0.002)


def test_pickled_stepper_matches_advance():
    stepper, state = pickle.loads(pickle.dumps(SOLVER.stepper(INITIAL, 0.002)))
    expected = SOLVER.advance(INITIAL, [1, 2], 0.1)
    assert stepper.step(state, [1, 2], 50) == pytest.approx(mk.mix_variance(expected), rel=1e-12)
    np.testing.assert_array_equal(stepper.field(state), expected)


def test_filtered_stepper_requires_strain_rate():
    solver = SOLVER.replace(spectral_filter=True)
    with pytest.raises(ValueError, match="requires strain_rate"):
        solver.stepper(INITIAL, 0.002)
    stepper, state = solver.stepper(INITIAL, 0.002, strain_rate=2 * np.pi)
    stepper.step(state, [1, 0], 50)
    np.testing.assert_array_equal(stepper.field(state), solver.advance(INITIAL, [1, 0], 0.1))


def test_step_rejects_invalid_arguments():
    stepper, state = SOLVER.stepper([INITIAL] * 3, 0.002)
    with pytest.raises(ValueError, match="unstable"):
        stepper.step(state, [100, 1])
    with pytest.raises(ValueError, match=r"state must be a float64 array .* not float64 \(48, 48\)"):
        stepper.step(INITIAL, [1, 0])
    with pytest.raises(ValueError, match="state must be contiguous"):
        stepper.step(state[::2], [1, 0])
    with pytest.raises(ValueError, match=r"amplitudes must have the shape \(2,\) or \(3, 2\)"):
        stepper.step(state, np.ones((2, 2)))


def test_field_rejects_nonfinite_state():
    stepper, state = SOLVER.stepper(INITIAL, 0.001)
    state *= np.nan
    with pytest.raises(ValueError, match="state must be finite"):
        stepper.field(state)
