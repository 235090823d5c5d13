"""Interleaved timing, so that a change in the machine's load affects every function alike."""

import time

import numpy as np

from bench import baseline

MIN_SAMPLE_SECONDS = 0.2  # about as long as 100 steps of the baseline
BASELINE_EPISODE_STEPS = 1000


def measure_minimum_times(functions, rounds=9, sample_seconds=MIN_SAMPLE_SECONDS):
    """Return the minimum seconds per call of each function in a dict, after one round of warm-up.

    With `rounds` = 0, that round is the measurement.

    A short function is repeated to fill a sample. A single call could fit between bursts of load that a longer
    function cannot avoid.
    """
    samples = {name: [] for name in functions}
    for _ in range(rounds + 1):
        for name, function in functions.items():
            start_time = time.perf_counter()
            call_count = 0
            while (seconds := time.perf_counter() - start_time) < sample_seconds:
                function()
                call_count += 1
            samples[name].append(seconds / call_count)
    return {name: min(seconds[1:] or seconds) for name, seconds in samples.items()}


def sample_benchmark(theta):
    """Return c, u and v of the benchmark at t = 0, on its grid."""
    x, y = np.meshgrid(*[2 * np.pi * np.arange(250) / 250] * 2)
    first, second = 2 * np.sqrt(1.25) * np.array([np.cos(theta), np.sin(theta)])
    sin_cos = np.sin(x) * np.cos(y)
    cos_sin = np.cos(x) * np.sin(y)
    return np.sin(y), second * cos_sin - first * sin_cos, first * cos_sin - second * sin_cos


def baseline_steps(dtype, step_count):
    """Return a function that takes `step_count` steps of the baseline on the benchmark."""
    c, u, v = sample_benchmark(0.3)
    c = c.astype(dtype)
    return lambda: baseline.advance(c, u, v, 1e-3, step_count)


def measure_baseline_episode():
    """Return the seconds of a baseline episode: 1000 steps in float64."""
    step_count = 100
    seconds = measure_minimum_times({"baseline": baseline_steps("float64", step_count)}, rounds=5)["baseline"]
    return seconds * BASELINE_EPISODE_STEPS / step_count
