import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from mixkern.optimizers.minimizer import minimize_batch

ALGORITHMS = ["l-bfgs", "cg"]


def evaluate_rosenbrock(points):
    return np.array([rosen(point) for point in points]), np.array([rosen_der(point) for point in points])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_minimize_batch_solves_ill_conditioned_quadratic(rng, algorithm):
    curvatures = np.geomspace(1, 300, 12)
    minimum = rng.normal(size=12)

    def evaluate(points):
        return (points - minimum) ** 2 @ curvatures / 2, curvatures * (points - minimum)

    values, points = minimize_batch(evaluate, rng.normal(size=(8, 12)), 200, algorithm)
    assert values.max() < 1e-3
    np.testing.assert_allclose(points, np.tile(minimum, (8, 1)), atol=0.03)


def test_minimize_batch_follows_rosenbrock_valley(rng):
    _, points = minimize_batch(evaluate_rosenbrock, rng.normal(size=(16, 2)), 100)
    np.testing.assert_allclose(points, 1, atol=0.02)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_minimize_batch_rows_are_independent(rng, algorithm):
    starts = rng.normal(size=(5, 4))
    _, points = minimize_batch(evaluate_rosenbrock, starts, 60, algorithm)
    for start, point in zip(starts, points, strict=True):
        np.testing.assert_array_equal(minimize_batch(evaluate_rosenbrock, start[None], 60, algorithm)[1][0], point)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_minimize_batch_respects_evaluation_limit_and_returns_lowest_value(rng, algorithm):
    evaluated = []

    def evaluate(points):
        evaluated.append(evaluate_rosenbrock(points)[0])
        return evaluate_rosenbrock(points)

    values, points = minimize_batch(evaluate, rng.normal(size=(3, 6)), 7, algorithm)
    assert len(evaluated) == 7
    np.testing.assert_array_equal(values, np.min(evaluated, axis=0))
    np.testing.assert_array_equal(values, evaluate_rosenbrock(points)[0])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_minimize_batch_stays_at_stationary_start(algorithm):
    _, points = minimize_batch(evaluate_rosenbrock, np.ones((2, 3)), 50, algorithm)
    np.testing.assert_array_equal(points, 1)
