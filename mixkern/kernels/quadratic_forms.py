"""Weighted sums of squares of a state, accumulated in double precision."""

from typing import NamedTuple

import numpy as np

from mixkern.kernels.jit import jit_entry_point, jit_internal
from mixkern.support.typing import Array


class QuadraticForms(NamedTuple):
    """f functionals Σ weights · (state − target)² + offset, laid out like a state."""

    weights: Array  # (f, size)
    targets: Array  # (f, size), or (0, size) if all are zero
    offsets: Array  # (f,): the contribution of target modes that the state does not store


@jit_entry_point
def compute_weighted_dot(weights: Array, left: Array, right: Array) -> float:
    """Return Σ weights · left · right."""
    total = 0.0
    for i in range(len(weights)):
        total += np.float64(weights[i] * left[i]) * right[i]
    return total


@jit_internal
def _compute_weighted_distance(weights: Array, state: Array, target: Array) -> float:
    total = 0.0
    for i in range(len(weights)):
        difference = state[i] - target[i]
        total += np.float64(weights[i] * difference) * difference
    return total


@jit_internal
def evaluate_forms(forms: QuadraticForms, state: Array, out: Array) -> None:
    """Write the f values of one state to `out`."""
    for index in range(len(forms.weights)):
        if len(forms.targets):
            distance = _compute_weighted_distance(forms.weights[index], state, forms.targets[index])
            out[index] = distance + forms.offsets[index]
        else:
            out[index] = compute_weighted_dot(forms.weights[index], state, state)


@jit_entry_point
def evaluate_forms_on_batch(forms: QuadraticForms, states: Array, out: Array) -> None:
    """Write the values of `states[member]` to `out[member]`."""
    for member in range(len(states)):
        evaluate_forms(forms, states[member], out[member])
