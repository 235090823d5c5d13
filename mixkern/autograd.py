"""The solver and the problem as differentiable torch operations.

Importing this module imports torch. The operations run on the CPU whatever the device of their inputs, and have first
derivatives only: a second derivative raises `RuntimeError`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike

from mixkern.control.problem import Problem
from mixkern.solver.solver import Solver
from mixkern.support.typing import Array
from mixkern.support.validation import validate_instance
from mixkern.support.warnings import suppress_accuracy_warnings

type TensorLike = torch.Tensor | ArrayLike
type Pullback = Callable[[Array], Sequence[Array]]  # from the output's cotangent to the gradient of each input


def advance(
    solver: Solver, c0: TensorLike, amplitudes: TensorLike, duration: float, *, workers: int = 1
) -> torch.Tensor:
    """Return `Solver.advance`, differentiable with respect to `c0` and `amplitudes`.

    Parameters
    ----------
    solver : Solver
        The equation and its grid.
    c0 : Tensor, shape (..., ny, nx)
        The initial field.
    amplitudes : Tensor, shape (..., m)
        The batch axes broadcast against those of `c0`.
    duration : float
        The integration time. It is not differentiated.
    workers : int, default 1
        The number of threads.

    Returns
    -------
    Tensor, shape (..., ny, nx)
        The final field, with the solver's dtype, on the device of `c0`.
    """
    validate_instance("solver", solver, Solver)

    def evaluate(field: Array, row: Array) -> tuple[Array, Pullback]:
        final = solver.advance(field, row, duration, workers=workers)
        return final, lambda cotangent: solver.gradient(field, row, duration, cotangent, workers=workers)

    return _apply_operation(evaluate, c0, amplitudes)


def evolve(
    solver: Solver,
    c0: TensorLike,
    amplitudes: TensorLike,
    times: ArrayLike,
    *,
    save: Sequence[int] | None = None,
    workers: int = 1,
) -> torch.Tensor:
    """Return `Solver.evolve`, differentiable with respect to `c0` and `amplitudes`.

    The backward pass is one adjoint run for the whole protocol, whose cost does not depend on m.

    Parameters
    ----------
    solver : Solver
        The equation and its grid.
    c0 : Tensor, shape (..., ny, nx)
        The initial field.
    amplitudes : Tensor, shape (..., len(times) − 1, m) or (m,)
        A row for each interval, or a steady flow. The batch axes broadcast against those of `c0`.
    times : array_like
        Increasing times, of which the first is that of `c0`. They are not differentiated.
    save : sequence of int, optional
        The indices of the times to return. The default is all.
    workers : int, default 1
        The number of threads.

    Returns
    -------
    Tensor, shape (..., saved time, ny, nx)
        The fields, with the solver's dtype, on the device of `c0`.
    """
    validate_instance("solver", solver, Solver)
    time_array = _copy_to_array(_convert_to_tensor(times))
    indices = None if save is None else list(save)

    def evaluate(field: Array, rows: Array) -> tuple[Array, Pullback]:
        frames = solver.evolve(field, rows, time_array, save=indices, workers=workers)
        return frames, lambda cotangent: solver.evolve_gradient(
            field, rows, time_array, cotangent, save=indices, workers=workers
        )

    return _apply_operation(evaluate, c0, amplitudes)


def evaluate_objective(
    problem: Problem, theta: TensorLike | None = None, *, amplitudes: TensorLike | None = None, workers: int = 1
) -> torch.Tensor:
    """Return the objective of `problem`, differentiable with respect to the protocols.

    Parameters
    ----------
    problem : Problem
        Its `objective` is evaluated.
    theta : Tensor, shape (..., intervals), optional
        Angles in radians, for two basis flows.
    amplitudes : Tensor, shape (..., intervals, m), optional
        The alternative to `theta`, as for `Problem.value_and_grad`.
    workers : int, default 1
        The number of threads.

    Returns
    -------
    Tensor, shape (...), or (..., e) for an ensemble
        With the dtype and the device of the protocols. Integer protocols give float64.
    """
    validate_instance("problem", problem, Problem)
    if (theta is None) == (amplitudes is None):
        raise TypeError("give the protocol as exactly one of theta (..., intervals) and amplitudes (..., intervals, m)")
    protocols = _convert_to_tensor(amplitudes if theta is None else theta)

    def evaluate(array: Array) -> tuple[Array, Pullback]:
        keywords = {"amplitudes" if theta is None else "theta": array}
        value, gradient = problem.value_and_grad(**keywords, workers=workers)
        protocol_axes = tuple(range(np.ndim(value), gradient.ndim))

        def pull_back(cotangent: Array) -> tuple[Array]:
            weighted = np.expand_dims(cotangent, protocol_axes) * gradient
            return (weighted.sum(axis=np.ndim(value) - 1) if problem.is_ensemble else weighted,)

        return value, pull_back

    return _apply_operation(evaluate, protocols).to(protocols.dtype)


def final_mix_variance(
    problem: Problem, theta: TensorLike | None = None, *, amplitudes: TensorLike | None = None, workers: int = 1
) -> torch.Tensor:
    """Like `evaluate_objective`, but return the final Φ whatever the objective of `problem` is."""
    if not validate_instance("problem", problem, Problem).objective.is_mix_variance:
        with suppress_accuracy_warnings():
            problem = problem.replace(objective="mix_variance")
    return evaluate_objective(problem, theta, amplitudes=amplitudes, workers=workers)


def _apply_operation(evaluate: Callable[..., tuple[Array, Pullback]], *inputs: TensorLike) -> torch.Tensor:
    return _ArrayOperation.apply(evaluate, *map(_convert_to_tensor, inputs))


def _convert_to_tensor(value: Any) -> torch.Tensor:
    """Return a tensor that is not of an integer type. Python floats keep their double precision."""
    tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
    return tensor if tensor.is_floating_point() or tensor.is_complex() else tensor.to(torch.float64)


def _copy_to_array(tensor: torch.Tensor) -> Array:
    """Return a copy, which later changes to `tensor` do not reach. NumPy has no bfloat16, hence the conversion."""
    return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float64), copy=True).numpy()


class _ArrayOperation(torch.autograd.Function):
    """An operation on NumPy arrays that returns its result and its pullback."""

    @staticmethod
    def forward(context: Any, evaluate: Callable[..., tuple[Array, Pullback]], *inputs: torch.Tensor) -> torch.Tensor:
        result, context.pull_back = evaluate(*map(_copy_to_array, inputs))
        context.save_for_backward(*inputs)
        return torch.as_tensor(result, device=inputs[0].device)

    @staticmethod
    def backward(context: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs = context.saved_tensors
        with suppress_accuracy_warnings():  # the forward pass has emitted them
            arrays = context.pull_back(_copy_to_array(cotangent))
        gradients = [
            torch.as_tensor(array).sum_to_size(tensor.shape).to(tensor)
            for array, tensor in zip(arrays, inputs, strict=True)
        ]
        return None, *(_FirstDerivative.apply(gradient, cotangent, *inputs) for gradient in gradients)


class _FirstDerivative(torch.autograd.Function):
    """The identity on a gradient, which ties it to what it depends on so that differentiating it raises.

    torch's `once_differentiable` raises only if the cotangent requires a gradient, and so returns a Hessian of zeros.
    """

    @staticmethod
    def forward(context: Any, gradient: torch.Tensor, *dependencies: torch.Tensor) -> torch.Tensor:
        return gradient.view_as(gradient)

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor) -> NoReturn:
        raise RuntimeError(
            "mixkern.autograd has first derivatives only; for a Hessian, take finite differences of the gradient"
        )
