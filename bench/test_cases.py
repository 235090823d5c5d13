"""Runs asv's timed cases under pytest-benchmark: `pytest bench`, or once each with `--benchmark-disable`."""

import inspect
import itertools

import pytest

from bench.cases import files, general, learning, solving, startup

CASES = [
    pytest.param(cls, method, values, id="-".join([cls.__name__, method.removeprefix("time_"), *map(str, values)]))
    for module in (solving, general, learning, files, startup)
    for _, cls in inspect.getmembers(module, inspect.isclass)
    for method in vars(cls)
    if method.startswith("time_")
    for values in itertools.product(*getattr(cls, "params", ()))
]


@pytest.mark.filterwarnings("ignore::mixkern.AccuracyWarning")  # the 32-point grid is there to time the overheads
@pytest.mark.parametrize(("cls", "method", "values"), CASES)
def test_case(benchmark, request, cls, method, values):
    case = cls()
    try:
        getattr(case, "setup", lambda: None)(*values)
    except NotImplementedError:
        pytest.skip("too large")
    request.addfinalizer(lambda: getattr(case, "teardown", lambda *_: None)(*values))
    if hasattr(case, "repeat"):
        benchmark.pedantic(getattr(case, method), values, rounds=case.repeat)
    else:
        benchmark(getattr(case, method), *values)
