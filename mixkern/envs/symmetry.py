"""The symmetries of the decision process, as they act on spectral and sensor observations.

A rotation, reflection or translation of the domain often permutes the orthonormalized flows, up to sign. The
transformed field then evolves as the original does, under permuted actions, and so does the field's negative.
A symmetry must also preserve the walls, the source, the mean gradient, the target field and the set of sensors.
The benchmark has 128 symmetries, and an agent that uses them has that many times fewer states to learn.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixkern.control.actions import ACTION_DIRECTIONS, build_action_set
from mixkern.control.problem import Problem
from mixkern.domain.grid import Grid
from mixkern.domain.modes import list_half_plane_modes
from mixkern.envs.observations import HARMONICS, SensorObservation, SpectralObservation, VectorObservation
from mixkern.support.typing import Array

_TOLERANCE = 1e-6  # relative; data in single precision keep their symmetries
_TRANSLATION_COUNT = 4  # on each periodic axis
_EXTRA_PROBE_COUNT = 8

# The canonical form maximizes the inner product with a fixed vector, which aligns θ first and then the lowest modes.
# Saved mixers depend on these values.
_ANGLE_WEIGHTS = (100, 40)
_MODE_WEIGHT_RATIO = 0.6
_SENSOR_PATTERN_RADIUS = 1.5


class SymmetryGroup(NamedTuple):
    """Symmetry g maps an observation x to ``signs[g] * x[source_indices[g]]``. The first is the identity."""

    source_indices: Array  # (symmetry, entry)
    signs: Array  # (symmetry, entry)
    action_maps: Array  # (symmetry, action): the action on x that corresponds to each action on its image
    canonicalization_weights: Array  # (entry, symmetry): x @ this is each image's inner product with the fixed vector

    def canonicalize(self, observations: Array) -> tuple[Array, Array]:
        """Return one image for all observations that a symmetry relates, and the rows of `action_maps` for them."""
        observations = observations[:, : len(self.canonicalization_weights)]
        alignments = np.einsum("be,es->bs", observations, self.canonicalization_weights)  # BLAS would start threads
        best = alignments.argmax(axis=1)
        images = self.signs[best] * np.take_along_axis(observations, self.source_indices[best], 1)
        return images, self.action_maps[best]


class _Isometry(NamedTuple):
    """The map p → matrix p + shift of points (y, x), in fractions of the domain. It takes c(p) to c(map(p))."""

    matrix: Array
    shift: Array

    def transform_points(self, points: Array) -> Array:
        return points @ self.matrix.T + self.shift


def find_symmetries(problem: Problem, observation: VectorObservation) -> SymmetryGroup:
    """Find the symmetries among those of a square, combined with translations by quarters of the domain."""
    spec = observation.spec
    # Transforming an observation whose entries are their own indices, from 1, gives the signed permutation.
    labels = np.arange(1.0, spec.shape[0] + 1)
    control_labels, scalar_labels, field_labels = np.split(labels, [observation.time_index, spec.field_offset])
    invariants = _Invariants(problem)
    transformed_labels = []
    action_maps = []
    for isometry in _list_isometries(problem.grid):
        basis_transform = invariants.find_basis_transform(isometry)
        if basis_transform is None:
            continue
        field = _transform_field_entries(field_labels, observation, problem.grid, isometry)
        if field is None:
            continue
        control = _transform_control_entries(control_labels, basis_transform, has_angle=observation.has_angle)
        for sign in invariants.find_field_signs(isometry):
            transformed_labels.append(np.concat([control, scalar_labels, sign * field]))
            action_maps.append(_build_action_map(problem, basis_transform))
    source_indices = np.rint(np.abs(transformed_labels)).astype(int) - 1
    signs = np.sign(transformed_labels).astype(np.float32)

    vector = _build_canonical_vector(observation, problem.grid)
    weights = np.empty(signs.shape, vector.dtype)
    np.put_along_axis(weights, source_indices, signs * vector, 1)
    return SymmetryGroup(source_indices, signs, np.array(action_maps), weights.T.copy())


class _Invariants:
    """The data of a problem that a symmetry must preserve."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._flow = problem.flow.truncate_to_grid(problem.grid)
        self._probes = np.random.default_rng(0).random((len(problem.flow) + _EXTRA_PROBE_COUNT, 2))
        self._velocity = self._evaluate_flows(self._probes).reshape(len(problem.flow), -1)
        self._pseudoinverse = np.linalg.pinv(self._velocity.T)

        cutoff_y, cutoff_x = problem.grid.cutoff
        self._modes = np.mgrid[-cutoff_y : cutoff_y + 1, : cutoff_x + 1].reshape(2, -1).T
        fields = [] if problem.source is None else [problem.source]
        if problem.objective.target is not None:
            target = np.asarray(problem.objective.target)
            fields.append(target - target.mean())
        self._spectra = [problem.grid.compute_spectrum(field).ravel() for field in fields]

    def find_basis_transform(self, isometry: _Isometry) -> Array | None:
        """Return the signed permutation (m, m) of the control directions, or None if the isometry induces none."""
        velocity = self._evaluate_flows(isometry.transform_points(self._probes) % 1) @ isometry.matrix
        velocity = velocity.reshape(self._velocity.shape)
        basis_transform = np.rint(self._pseudoinverse @ velocity.T)
        return basis_transform if _is_close(basis_transform.T @ self._velocity, velocity) else None

    def find_field_signs(self, isometry: _Isometry) -> list[int]:
        """Return the factors ±1 of the field with which the isometry preserves the forcing and the target."""
        gradient = np.array(self._problem.solver.mean_gradient[::-1])
        pairs = [(gradient @ isometry.matrix, gradient)]
        for spectrum in self._spectra:
            pairs.append((_transform_spectrum(spectrum, self._modes, self._problem.grid, isometry), spectrum))
        return [sign for sign in (1, -1) if all(_is_close(sign * image, original) for image, original in pairs)]

    def _evaluate_flows(self, points: Array) -> Array:
        """Return (v, u) of the orthonormalized flows, as (flow, point, component)."""
        y, x = (points * self._problem.grid.length).T
        u, v = self._flow.evaluate_velocity(x, y)
        return np.tensordot(self._problem.constraint.orthonormal_basis, np.stack([v, u], axis=-1), 1)


def _is_close(actual: Array, expected: Array) -> bool:
    return bool(np.abs(actual - expected).max() <= _TOLERANCE * np.abs(expected).max())


def _list_isometries(grid: Grid) -> Iterator[_Isometry]:
    """Yield the isometries that map the domain, its walls and its retained modes to themselves, the identity first."""
    is_square = all(first == second for first, second in (grid.length, grid.cutoff, grid.boundary))
    translations = np.arange(_TRANSLATION_COUNT) / _TRANSLATION_COUNT
    for axis_order in ([0, 1], [1, 0]) if is_square else ([0, 1],):
        for signs in itertools.product((1, -1), repeat=2):
            matrix = np.diag(signs)[axis_order]
            shifts = [
                translations if boundary == "periodic" else [float(row.sum() < 0)]
                for row, boundary in zip(matrix, grid.boundary, strict=True)
            ]
            for shift in itertools.product(*shifts):
                yield _Isometry(matrix, np.array(shift))


def _transform_control_entries(entries: Array, basis_transform: Array, *, has_angle: bool) -> Array:
    if not has_angle:
        return basis_transform @ entries
    orientation = round(np.linalg.det(basis_transform))
    rotation = complex(*basis_transform[:, 0])
    return (rotation**HARMONICS * (entries[::2] + orientation * 1j * entries[1::2])).view(float)


def _build_action_map(problem: Problem, basis_transform: Array) -> Array:
    action_set = build_action_set(problem)
    if action_set.is_incremental:
        orientation = round(np.linalg.det(basis_transform))
        return np.equal.outer(orientation * ACTION_DIRECTIONS, ACTION_DIRECTIONS).argmax(axis=1)
    directions = action_set.convert_to_parameters(np.arange(action_set.action_count))
    return (directions @ basis_transform @ directions.T).argmax(axis=1)


def _transform_field_entries(
    entries: Array, observation: VectorObservation, grid: Grid, isometry: _Isometry
) -> Array | None:
    """Return the entries for the transformed field, or None if the observation does not determine them."""
    if isinstance(observation, SpectralObservation):
        parts = np.zeros(len(observation.is_observed))
        parts[observation.is_observed] = entries
        spectrum = _transform_spectrum(parts.view(complex), observation.modes, grid, isometry)
        return spectrum.view(float)[observation.is_observed]
    assert isinstance(observation, SensorObservation)
    points = observation.positions[:, ::-1] / grid.length
    images = isometry.transform_points(points)
    if _is_close(images, points):  # also holds for repeated positions
        return entries
    offsets = images[:, None] - points
    offsets -= np.rint(offsets) * (np.array(grid.boundary) == "periodic")
    is_match = (np.abs(offsets) <= _TOLERANCE).all(axis=-1)
    if not (is_match.sum(axis=1) == 1).all():
        return None
    return entries.reshape(-1, len(points))[:, is_match.argmax(axis=1)].ravel()


def _transform_spectrum(spectrum: Array, modes: Array, grid: Grid, isometry: _Isometry) -> Array:
    """Return the coefficients of the transformed field on `modes`, which must determine all others."""
    plane = np.zeros(2 * np.abs(modes).max(axis=0) + 1, complex)
    for reflection in itertools.product(*((1, -1) if boundary == "wall" else (1,) for boundary in grid.boundary)):
        plane[*(modes * reflection).T] = spectrum
        plane[*(-modes * reflection).T] = spectrum.conj()
    source_modes = modes @ isometry.matrix.T
    shift = isometry.shift * grid.length / grid.period
    return plane[*source_modes.T] * np.exp(2j * np.pi * source_modes @ shift)


def _build_canonical_vector(observation: VectorObservation, grid: Grid) -> Array:
    spec = observation.spec
    vector = np.zeros(spec.shape)
    if observation.has_angle:
        vector[: len(_ANGLE_WEIGHTS)] = _ANGLE_WEIGHTS
    if not isinstance(observation, SensorObservation):
        vector[spec.field_offset :] = _MODE_WEIGHT_RATIO ** np.arange(len(vector) - spec.field_offset)
        return vector.astype(np.float32)
    # The same weights on the lowest modes, as the newest readings estimate them. The readings decay by orders of
    # magnitude, so their sum with the angle's term needs double precision.
    points = observation.positions[:, ::-1] / grid.period
    waves = np.exp(-2j * np.pi * points @ list_half_plane_modes(_SENSOR_PATTERN_RADIUS).T).view(float)
    vector[-len(points) :] = waves @ _MODE_WEIGHT_RATIO ** np.arange(waves.shape[1]) / len(points)
    return vector
