import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mixkern as mk
from mixkern.solver import propagation

GRID = mk.Grid(48)
INITIAL = mk.fields.random(GRID)
SOLVER = mk.Solver(GRID, mk.flows.shifted_cells(), peclet=200)


def test_advance_is_independent_of_batch_and_workers():
    fields = np.array([INITIAL, mk.fields.sine(GRID)])[:, None]
    amplitudes = np.array([[1, 0], [0.1, 0.2], [3, -2]])
    batch = SOLVER.advance(fields, amplitudes, 0.2, workers=2)
    assert batch.shape == (2, 3, 48, 48)
    for i, j in np.ndindex(2, 3):
        np.testing.assert_array_equal(batch[i, j], SOLVER.advance(fields[i, 0], amplitudes[j], 0.2))


def test_advance_accepts_empty_batch():
    assert SOLVER.advance(INITIAL, np.empty((0, 2)), 0.1).shape == (0, 48, 48)


@pytest.mark.parametrize("amplitudes", [[1, 2], lambda t: [1, 2]])
def test_advance_accepts_zero_duration(amplitudes):
    np.testing.assert_allclose(SOLVER.advance(INITIAL, amplitudes, 0), INITIAL, atol=1e-14)


def test_advance_accepts_read_only_strided_integer_input():
    c0 = np.broadcast_to(np.rint(1e6 * INITIAL[:1]).astype(int), (48, 48)).T
    expected = SOLVER.advance(c0.astype(float).copy(), [1, 0], 0.1)
    np.testing.assert_array_equal(SOLVER.advance(c0, np.eye(2)[:, 0], 0.1), expected)


def test_evolve_matches_successive_advances():
    amplitudes = [[1, 0], [0, 2], [1, 1]]
    times = [0.5, 0.6, 0.75, 0.8]
    frames = SOLVER.evolve(INITIAL, amplitudes, times)
    c = INITIAL
    for frame, row, duration in zip(frames[1:], amplitudes, np.diff(times), strict=True):
        c = SOLVER.advance(c, row, duration)
        np.testing.assert_allclose(frame, c, atol=1e-13)
    np.testing.assert_array_equal(SOLVER.evolve(INITIAL, amplitudes, times, save=[-1, 0, 3]), frames[[-1, 0, 3]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SOLVER.advance(INITIAL * np.nan, [1, 0], 1), "c0 must be finite"),
        (lambda: SOLVER.advance(INITIAL + 0j, [1, 0], 1), "c0 must be real"),
        (lambda: SOLVER.advance(INITIAL[1:], [1, 0], 1), "c0 must have the grid's shape"),
        (lambda: SOLVER.advance(INITIAL * 1e200, [1, 0], 1), "rescale"),
        (lambda: SOLVER.advance(INITIAL, [1, 0, 0], 1), "amplitudes must have the shape"),
        (lambda: SOLVER.advance(INITIAL, [1e30, 0], 1), "steps, over the limit"),
        (lambda: SOLVER.advance(INITIAL, lambda t: [t], 1), r"amplitudes\(t\) must return shape \(2,\)"),
        (lambda: SOLVER.advance([INITIAL] * 2, [[1, 0]] * 3, 1), "must broadcast"),
        (lambda: SOLVER.advance(INITIAL, np.ones((10**6, 2)), 1), "over the limit"),
        (lambda: SOLVER.advance(INITIAL, [1, 0], -1), "duration must be zero or positive"),
        (lambda: SOLVER.advance(INITIAL, [1, 0], 1, workers=0), "workers must be"),
        (lambda: SOLVER.evolve(INITIAL, [1, 0], [0, 1, 1]), "increasing"),
        (lambda: mk.Solver(GRID, SOLVER.flow, peclet=-1), "peclet must be positive"),
        (lambda: mk.Solver(GRID, SOLVER.flow, dtype="float16"), "dtype must be"),
        (lambda: mk.Solver(GRID, mk.flows.sine(), kernel="sectors"), "kernel"),
        (lambda: mk.Solver(mk.Grid(48, length=2), SOLVER.flow), "same length"),
    ],
)
def test_invalid_argument_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("amplitudes", [[1, 2], lambda t: [1, 2]])
def test_long_call_checks_for_cancellation_between_short_kernel_calls(amplitudes, monkeypatch):
    """The run has 10,000 steps, which would otherwise be one call."""
    checks = iter(range(2))

    def interrupt_at_third_check():
        if next(checks, None) is None:
            raise KeyboardInterrupt

    monkeypatch.setattr(propagation, "MAX_CALL_NS", 1e6)
    monkeypatch.setattr("mixkern.solver.propagation.raise_if_cancelled", interrupt_at_third_check)
    monkeypatch.setattr("mixkern.solver.unsteady.raise_if_cancelled", interrupt_at_third_check)
    grid = mk.Grid(600)
    solver = mk.Solver(grid, SOLVER.flow, peclet=1e6, dt=2e-4)
    with pytest.raises(KeyboardInterrupt):
        solver.advance(mk.fields.random(grid), amplitudes, 2)


def test_solver_is_immutable_picklable_and_thread_safe():
    expected = SOLVER.advance(INITIAL, [1, 2], 0.2)
    restored = pickle.loads(pickle.dumps(SOLVER))
    with ThreadPoolExecutor(4) as pool:
        for c in pool.map(lambda _: restored.advance(INITIAL, [1, 2], 0.2), range(16)):
            np.testing.assert_array_equal(c, expected)
    with pytest.raises(AttributeError):
        SOLVER.peclet = 1


def advance_on_two_workers(solver):
    return solver.advance([INITIAL] * 2, [1, 2], 0.2, workers=2)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_solver_runs_in_forked_and_spawned_processes(method):
    expected = advance_on_two_workers(SOLVER)
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(advance_on_two_workers, [SOLVER]).get(120), expected)
