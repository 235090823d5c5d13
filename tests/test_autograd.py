import numpy as np
import pytest
import torch

import mixkern as mk
from mixkern import autograd
from tests.helpers import ignore_accuracy_warnings

GRID = mk.Grid((8, 9))


@pytest.fixture(scope="module")
def solver():
    return mk.Solver(GRID, mk.flows.sine(), peclet=50, dt=0.02)


def draw_tensor(rng, *shape):
    return torch.tensor(rng.normal(size=shape), requires_grad=True)


@ignore_accuracy_warnings
def test_advance_passes_gradcheck(solver, rng):
    inputs = draw_tensor(rng, 8, 9), draw_tensor(rng, 2, 2)
    assert torch.autograd.gradcheck(lambda c0, rows: autograd.advance(solver, c0, rows, 0.1), inputs, fast_mode=True)


@ignore_accuracy_warnings
@pytest.mark.parametrize(("shape", "save"), [((3, 2), None), ((2, 1, 3, 2), [-1, 0, 1, 1]), ((2,), [2])])
def test_evolve_passes_gradcheck(solver, shape, save, rng):
    def evolve(c0, amplitudes):
        return autograd.evolve(solver, c0, amplitudes, [0.0, 0.05, 0.08, 0.2], save=save)

    assert torch.autograd.gradcheck(evolve, (draw_tensor(rng, 2, 8, 9), draw_tensor(rng, *shape)), fast_mode=True)


@ignore_accuracy_warnings
@pytest.mark.parametrize("member_count", [None, 3])
def test_objective_passes_gradcheck(member_count, rng):
    problem = mk.Problem(
        grid=GRID, initial=mk.fields.random(GRID, count=member_count), objective="mix_norm", horizon=0.2
    )
    theta = draw_tensor(rng, 2, 4)
    assert torch.autograd.gradcheck(lambda theta: autograd.final_mix_variance(problem, theta), theta, atol=1e-8)
    amplitudes = draw_tensor(rng, 3, 2)
    assert torch.autograd.gradcheck(lambda rows: autograd.evaluate_objective(problem, amplitudes=rows), amplitudes)
    expected = problem.simulate(theta.detach().numpy())
    np.testing.assert_allclose(autograd.final_mix_variance(problem, theta).detach(), expected.mix_variance[..., -1])
    np.testing.assert_allclose(autograd.evaluate_objective(problem, theta).detach(), expected.objective[..., -1])


@ignore_accuracy_warnings
@pytest.mark.parametrize("operation", ["advance", "evolve", "final_mix_variance"])
def test_hessian_raises(operation, solver, small_problem):
    c0 = mk.fields.random(GRID)
    functions = {
        "advance": lambda row: autograd.advance(solver, c0, row, 0.1)[0, 0],
        "evolve": lambda row: autograd.evolve(solver, c0, row, [0, 0.1]).square().sum(),
        "final_mix_variance": lambda theta: autograd.final_mix_variance(small_problem, theta),
    }
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.functional.hessian(functions[operation], torch.ones(2, dtype=torch.float64))


def test_first_derivative_allows_create_graph(small_problem):
    theta = torch.ones(3, dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(autograd.final_mix_variance(small_problem, theta), theta, create_graph=True)
    np.testing.assert_array_equal(gradient.detach(), small_problem.value_and_grad(np.ones(3))[1])


@pytest.mark.parametrize(
    ("dtype", "expected_dtype", "tolerance"),
    [(torch.int64, torch.float64, 1e-12), (torch.float32, torch.float32, 1e-6), (torch.bfloat16, torch.bfloat16, 1e-2)],
)
def test_value_has_floating_dtype(dtype, expected_dtype, tolerance, small_problem):
    value = autograd.final_mix_variance(small_problem, torch.arange(5).to(dtype))
    assert value.dtype == expected_dtype
    assert value.item() == pytest.approx(small_problem.simulate(np.arange(5)).mix_variance[-1], rel=tolerance)


def test_accuracy_warning_is_emitted_once(solver):
    amplitudes = torch.tensor([3.0, 3.0], requires_grad=True)
    with pytest.warns(mk.AccuracyWarning) as records:
        autograd.advance(solver, mk.fields.sine(GRID), amplitudes, 0.5).square().sum().backward()
    assert len(records) == 1
