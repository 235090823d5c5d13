import numpy as np
import pytest

import mixkern as mk

GRID = mk.Grid(32)
X = 2 * np.pi * GRID.x
Y = 2 * np.pi * GRID.y


def format_as_text(values, number_format):
    return np.char.mod(number_format, values).astype(float)


def pack_to_16_bits(values, dtype="float64"):
    scale = max(np.ptp(values), 1e-3) / 65533
    offset = values.mean()
    return np.rint((values - offset) / scale).astype(dtype) * np.dtype(dtype).type(scale) + np.dtype(dtype).type(offset)


ROUNDINGS = {
    "%g": lambda values: format_as_text(values, "%g"),
    "%.4e": lambda values: format_as_text(values, "%.4e"),
    "%.3f": lambda values: format_as_text(values, "%.3f"),
    "%.8f": lambda values: format_as_text(values, "%.8f"),
    "%g as float32": lambda values: format_as_text(values, "%g").astype("f4"),
    "int16": pack_to_16_bits,
    "int16 as float32": lambda values: pack_to_16_bits(values, "float32"),
    "float16": lambda values: values.astype("f2"),
    "float32 list": lambda values: values.astype("f4").tolist(),
    "big-endian float32": lambda values: values.astype(">f4"),
}
FLOWS = {
    "random": mk.flows.random(1, radius=3, seed=1),
    "cellular": mk.flows.cellular(),
    "shear": mk.Flow.from_modes({(1, 0): 0.1 + 0.1j}),
    "broadband": mk.flows.random(1, radius=14, seed=2),
    "closed": mk.flows.random(1, radius=2, seed=3, boundary="wall"),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("flow_name", FLOWS)
def test_rounded_velocity_keeps_its_modes(rounding, flow_name):
    flow = FLOWS[flow_name]
    grid = mk.Grid(32, boundary=flow.boundary)
    u, v = (ROUNDINGS[rounding](component[0]) for component in flow.velocity(grid))
    recovered = mk.Flow.from_velocity(u, v, grid)
    assert sorted(recovered.modes.tolist()) == sorted(flow.modes.tolist())
    assert not recovered.mean.any()
    np.testing.assert_allclose(recovered.velocity(grid), flow.velocity(grid), atol=5e-3)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_rounded_streamfunction_keeps_its_modes(rounding):
    assert len(mk.Flow.from_streamfunction([ROUNDINGS[rounding](np.sin(X) * np.sin(Y))], GRID).modes) == 2


@pytest.mark.parametrize("rounding", ["%g", "int16", "big-endian float32"])
def test_rounded_velocity_keeps_its_modes_after_unit_conversion(rounding):
    flow = FLOWS["random"]
    u, v = (0.0254 / 60 * ROUNDINGS[rounding](component[0]).astype(float) for component in flow.velocity(GRID))
    assert len(mk.Flow.from_velocity(u, v, GRID).modes) == len(flow.modes)


@pytest.mark.parametrize(
    ("rounding", "amplitude"), [(None, 1e-12), ("float32 list", 1e-6), ("%g", 3e-6), ("int16", 5e-5)]
)
def test_small_mode_above_rounding_step_is_retained(rounding, amplitude):
    psi = np.sin(X + 0.3) * np.sin(Y + 0.2) + amplitude * np.cos(9 * X + 2 * Y)
    flow = mk.Flow.from_streamfunction(ROUNDINGS.get(rounding, np.asarray)(psi), GRID)
    assert flow.modes.tolist() == [[-1, 1], [1, 1], [2, 9]]
    assert 2 * flow.streamfunction[0, 2] == pytest.approx(amplitude, rel=0.05, abs=0)


def test_steep_spectrum_is_retained():
    white = mk.flows.random(1, radius=15)
    psi = GRID.evaluate_modes(white.modes, white.streamfunction * np.hypot(*white.modes.T) ** -6)
    assert len(mk.Flow.from_streamfunction(psi, GRID).modes) == len(white.modes)


def test_divergence_above_rounding_error_is_rejected():
    u = format_as_text(np.sin(Y) + 1e-4 * np.sin(X), "%g")
    with pytest.raises(ValueError, match="incompressible"):
        mk.Flow.from_velocity(u, 0 * X, GRID)
