import pickle

import numpy as np
import pytest

import mixkern as mk
from mixkern.kernels import simd
from mixkern.solver import propagation
from mixkern.solver.functionals import MIX_VARIANCE, VARIANCE, QuadraticFunctional
from mixkern.solver.integration import integrate
from mixkern.solver.state import SpectralBatch
from mixkern.solver.time_step import IntervalSpec
from tests.helpers import KERNELS

GRID = mk.Grid((24, 30), length=(2, 3))
FLOW = mk.flows.shifted_cells(length=GRID.length)
FIELDS = mk.fields.random(GRID, count=3)
AMPLITUDES = np.random.default_rng(0).normal(size=(3, 4, 2))
INTERVALS = [IntervalSpec(0.1), IntervalSpec(0.1, 200.0)]


def create_batch(fields=FIELDS, functionals=(MIX_VARIANCE,), **options):
    return SpectralBatch.from_fields(mk.Solver(GRID, FLOW, peclet=100, **options).system, fields, functionals)


@pytest.mark.parametrize("kernel", KERNELS)
def test_functionals_match_norms_of_fields(kernel):
    target = FIELDS[0] + 5  # it occupies sectors that the sine does not
    functionals = (
        MIX_VARIANCE,
        VARIANCE,
        QuadraticFunctional(index=1, homogeneous=True, length_scale=1),
        QuadraticFunctional(index=0.7, length_scale=0.4, target=target),
    )
    batch = create_batch(mk.fields.sine(GRID)[None], functionals, kernel=kernel)
    values = batch.advance(AMPLITUDES[:1], INTERVALS[0])[0, -1]
    (c,) = batch.to_fields()
    expected = (
        mk.mix_variance(c, GRID),
        mk.variance(c),
        mk.mix_norm(c, GRID) ** 2,
        mk.mix_variance(c - target, GRID, 0.7, 0.4),
    )
    np.testing.assert_allclose(values, expected, rtol=1e-12)
    np.testing.assert_allclose(batch.compute_values()[0], expected, rtol=1e-12)


@pytest.mark.parametrize("interval", INTERVALS)
@pytest.mark.parametrize("scheme", ["rk4", "chebyshev"])
def test_fast_path_matches_monitored_driver(interval, scheme):
    batch = create_batch(scheme=scheme)
    trajectory = integrate(batch, AMPLITUDES, interval, save_indices=[4, 0, 2])
    np.testing.assert_array_equal(trajectory.fields[:, 1], batch.to_fields())
    np.testing.assert_array_equal(trajectory.values[:, 1:], batch.advance(AMPLITUDES, interval, workers=2))
    np.testing.assert_array_equal(trajectory.fields[:, 0], batch.to_fields())


@pytest.mark.parametrize("max_call_ns", [1, 3e4, 2e5])
def test_division_into_calls_does_not_change_result(max_call_ns, monkeypatch):
    expected = integrate(create_batch(), AMPLITUDES, INTERVALS[1], save_indices=[4])
    monkeypatch.setattr(propagation, "MAX_CALL_NS", max_call_ns)
    batch = create_batch()
    trajectory = integrate(batch, AMPLITUDES, INTERVALS[1], save_indices=[4])
    np.testing.assert_array_equal(trajectory.fields, expected.fields)
    np.testing.assert_allclose(trajectory.resolution_indicator, expected.resolution_indicator, rtol=1e-12)
    np.testing.assert_array_equal(batch.advance(AMPLITUDES, INTERVALS[1]), expected.values[:, 1:])


def test_select_copies_and_view_shares():
    batch = create_batch()
    selected = batch.select(np.array([2, 2, 0]), workers=2)
    batch.view(slice(2, 3)).advance(AMPLITUDES[:1], INTERVALS[1])
    np.testing.assert_allclose(selected.to_fields(), FIELDS[[2, 2, 0]], atol=1e-13)
    assert np.abs(batch.to_fields() - FIELDS).max(axis=(1, 2)).round(6).astype(bool).tolist() == [False, False, True]


def test_compatibility_depends_on_layout_and_equation():
    batch = create_batch()
    assert batch.is_compatible(create_batch(FIELDS[:1]))
    assert not batch.is_compatible(create_batch(mk.fields.sine(GRID)[None]))
    assert not batch.is_compatible(create_batch(dt=1e-3))
    assert not batch.is_compatible(create_batch(spectral_filter=True))


@pytest.mark.parametrize("kernel", KERNELS)
def test_pickled_batch_continues_bitwise(kernel):
    batch = create_batch(kernel=kernel)
    batch.advance(AMPLITUDES, INTERVALS[1])
    restored = pickle.loads(pickle.dumps(batch))
    np.testing.assert_array_equal(restored.advance(AMPLITUDES, INTERVALS[1]), batch.advance(AMPLITUDES, INTERVALS[1]))


@pytest.mark.parametrize("kernel", KERNELS)
def test_pickles_from_another_vector_width_are_safe(kernel, monkeypatch):
    """Only Python code runs at the other width, because the compiled kernels are specific to the processor."""
    expected = create_batch(kernel=kernel)
    with monkeypatch.context() as patch:
        patch.setattr(simd, "VECTOR_BYTES", 96 - simd.VECTOR_BYTES)
        batch_bytes = pickle.dumps(create_batch(kernel=kernel))
        stepper_bytes = pickle.dumps(mk.Solver(GRID, FLOW, kernel=kernel).stepper(FIELDS, 1e-3))
    result = pickle.loads(batch_bytes).advance(AMPLITUDES, INTERVALS[1])
    np.testing.assert_array_equal(result, expected.advance(AMPLITUDES, INTERVALS[1]))
    stepper, state = pickle.loads(stepper_bytes)
    with pytest.raises(ValueError, match="different vector widths"):
        stepper.step(state, [1, 0])
