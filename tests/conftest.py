import signal

import numpy as np
import pytest

import mixkern as mk


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def small_problem():
    """A resolved problem that is quick to simulate."""
    return mk.Problem(grid=32, peclet=100, intervals=10, horizon=0.4)


@pytest.fixture(autouse=True, scope="session")
def _enable_keyboard_interrupt():
    """A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C need it."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)
