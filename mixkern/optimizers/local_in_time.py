"""The local-in-time strategy of Lin, Thiffeault and Doering (2011), within the problem's basis flows.

With u = Σ z_i u_i over the orthonormalized flows, the equation is ∂c/∂t = Σ z_i f_i + (terms without z), where
f_i = −u_i·(∇c + mean_gradient). For Q = ⟨c − target, W (c − target)⟩ and φ = W (c − target), stirring contributes

    dQ/dt = 2 Σ z_i ⟨φ, f_i⟩,    d²Q/dt² = 2 Σ z_i z_j (⟨f_i, W f_j⟩ + ⟨u_i·∇φ, f_j⟩).

The strategy takes the unit vector z that minimizes the first of these that does not vanish.
"""

import math
from typing import NamedTuple

import numpy as np

from mixkern.control.actions import ActionSet
from mixkern.control.parameterizations import Parameterization
from mixkern.control.problem import Problem
from mixkern.domain.grid import Grid
from mixkern.domain.modes import synthesize_velocity
from mixkern.optimizers.context import OptimizationContext
from mixkern.optimizers.evaluator import ObjectiveEvaluator
from mixkern.support.typing import Array
from mixkern.support.validation import check_element_count

VANISHING_FRACTION = 1e-5  # of a derivative's Cauchy-Schwarz bound; float32 rounding lies below it


class Derivative(NamedTuple):
    """A time derivative of the objective, as a linear (m,) or quadratic (m, m) form in z, and a bound on its size."""

    form: Array
    bound: float


def optimize_local_in_time(context: OptimizationContext, discrete: bool = False) -> None:
    """Follow the strategy on the search grid."""
    amplitudes = compute_local_in_time_amplitudes(context.fine, discrete=discrete)
    context.record_protocols(context.problem.parameterization.compute_parameters(amplitudes[None]))


def compute_local_in_time_amplitudes(evaluator: ObjectiveEvaluator, *, discrete: bool = False) -> Array:
    """Return the flows (intervals, m), or with `discrete` those of the actions, that lower the objective fastest."""
    derivatives = ObjectiveDerivatives(evaluator.problem)
    action_set = evaluator.action_set
    episodes = evaluator.initial_episodes
    amplitudes = []
    for _ in range(evaluator.problem.intervals):
        form = derivatives.compute_leading_form(episodes.to_fields())
        if discrete:
            parameters = _select_action(action_set, form, episodes.parameters[0])
        else:
            parameters = _select_flow(action_set.parameterization, form)
        episodes = evaluator.advance_candidates(episodes, np.zeros(1, int), parameters[None, None])
        amplitudes.append(episodes.amplitudes[0])
    return np.array(amplitudes)


def _select_flow(parameterization: Parameterization, form: Array) -> Array:
    """Return the parameters of the unit vector that minimizes `form`."""
    direction = -form / np.linalg.norm(form) if form.ndim == 1 else np.linalg.eigh(form).eigenvectors[:, 0]
    return parameterization.compute_parameters(direction[None] @ parameterization.constraint.orthonormal_basis)[0]


def _select_action(action_set: ActionSet, form: Array, previous_parameters: Array) -> Array:
    """Return the parameters after the action that minimizes `form`."""
    actions = np.arange(action_set.action_count)
    choices = action_set.apply_actions(np.array([previous_parameters] * len(actions)), actions)
    directions = action_set.parameterization.compute_directions(choices)
    values = directions @ form if form.ndim == 1 else np.vecdot(directions @ form, directions)
    return choices[values.argmin()]


class ObjectiveDerivatives:
    """The time derivatives of a problem's objective under stirring, computed on one period of the domain."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._grid = Grid(problem.grid.period_shape, length=problem.grid.period)
        flow = problem.flow.truncate_to_grid(problem.grid)
        check_element_count("the velocities of the basis flows", 2 * len(flow) * self._grid.size)
        basis = problem.constraint.orthonormal_basis
        self._velocities = synthesize_velocity(
            flow.modes, basis @ flow.streamfunction, basis @ flow.mean, flow.period, self._grid.shape
        )
        self._velocity_norm = math.sqrt(np.square(self._velocities).sum(axis=(1, 2, 3)).max())
        y_cutoff, x_cutoff = self._grid.cutoff
        y_wavenumbers = 2 * np.pi / self._grid.length[0] * np.arange(-y_cutoff, y_cutoff + 1)
        x_wavenumbers = 2 * np.pi / self._grid.length[1] * np.arange(x_cutoff + 1)
        self._wavenumbers = np.array(np.meshgrid(x_wavenumbers, y_wavenumbers))
        self._wavenumber_squared = (self._wavenumbers**2).sum(axis=0)
        self._weights = problem.objective.compute_weights(self._wavenumber_squared, problem.length_scale)
        target = problem.objective.target
        self._target = 0 if target is None else problem.grid.compute_spectrum(np.asarray(target, float))

    def compute_leading_form(self, fields: Array) -> Array:
        """Return the first derivative that does not vanish for `fields` (e, ny, nx), as a form (m,) or (m, m).

        Stirring alone conserves the variance, and lowers it only through diffusion. So where both derivatives vanish,
        those of ``−|∇c|²`` take their place. Where all vanish, every direction is equally good.
        """
        spectra = self._problem.grid.compute_spectrum(fields.astype(float))
        coefficients = self._compute_member_coefficients(spectra) if len(spectra) > 1 else np.ones(1)
        for weights in (self._weights, -self._wavenumber_squared):
            for differentiate in (self._compute_first_derivative, self._compute_second_derivative):
                derivatives = [differentiate(spectrum, weights) for spectrum in spectra]
                form = np.tensordot(coefficients, [derivative.form for derivative in derivatives], axes=1)
                bound = coefficients @ [derivative.bound for derivative in derivatives]
                if np.abs(form).max() > VANISHING_FRACTION * bound:
                    return form
        return np.zeros((len(self._velocities),) * 2)

    def _compute_member_coefficients(self, spectra: Array) -> Array:
        """Return the derivative of the ensemble's objective with respect to each member's Q."""
        errors = spectra - self._target
        values = (self._synthesize(errors) * self._synthesize(self._weights * errors)).mean(axis=(-2, -1))
        return self._problem.ensemble_weights * self._problem.objective.compute_instantaneous_derivative(values)

    def _compute_first_derivative(self, spectrum: Array, weights: Array) -> Derivative:
        potential = self._synthesize(weights * (spectrum - self._target))
        forcing = -potential * self._compute_total_gradient(spectrum)
        bound = self._velocity_norm * math.sqrt(np.square(forcing).sum())
        return Derivative(np.einsum("idyx,dyx->i", self._velocities, forcing), bound)

    def _compute_second_derivative(self, spectrum: Array, weights: Array) -> Derivative:
        tendency_spectra = self._grid.compute_spectrum(-self._apply_advection(self._compute_total_gradient(spectrum)))
        tendencies = self._synthesize(tendency_spectra)
        weighted = self._synthesize(weights * tendency_spectra)
        advected = self._apply_advection(self._compute_gradient(weights * (spectrum - self._target)))
        form = np.einsum("iyx,jyx->ij", weighted + advected, tendencies)
        return Derivative((form + form.T) / 2, _compute_bound(weighted, tendencies))

    def _compute_total_gradient(self, spectrum: Array) -> Array:
        return self._compute_gradient(spectrum) + np.reshape(self._problem.mean_gradient or (0.0, 0.0), (2, 1, 1))

    def _compute_gradient(self, spectrum: Array) -> Array:
        return self._synthesize(1j * self._wavenumbers * spectrum)

    def _apply_advection(self, gradient: Array) -> Array:
        return np.einsum("idyx,dyx->iyx", self._velocities, gradient)

    def _synthesize(self, spectra: Array) -> Array:
        return self._grid.synthesize_fields(spectra)


def _compute_bound(left: Array, right: Array) -> float:
    """Return the largest product of the norms of a field in `left` and one in `right`."""
    return float(np.linalg.norm(left, axis=(-2, -1)).max() * np.linalg.norm(right, axis=(-2, -1)).max())
