"""The speed and the parallel scaling of the environments on the benchmark: `python -m bench.environments`."""

import functools
import sys
import time

import gymnasium
import numpy as np
from tabulate import tabulate

from bench.timing import measure_minimum_times
from mixkern.support import parallel

OBSERVATIONS = {
    "fields": {"observation": "fields"},
    "spectral": {"observation": "spectral"},
    "sensors": {"observation": "sensors", "sensors": 16},
}
SMALL_BATCH = 16
LARGE_BATCH = 256
ROUNDS = 3


def create_episode_runner(num_envs, workers, options):
    """Return a function that resets an environment and runs an episode of random actions, and its step count."""
    if num_envs is None:
        env = gymnasium.make("mixkern:Mixing-v0", **options)
    else:
        env = gymnasium.make_vec("mixkern:Mixing-v0", num_envs, workers=workers, **options)
    step_count = env.unwrapped.problem.intervals
    actions = np.random.default_rng(0).integers(3, size=(step_count, num_envs) if num_envs else step_count)
    return functools.partial(run_episode, env, list(actions)), step_count


def run_episode(env, actions):
    """Reset `env` and apply `actions`."""
    env.reset()
    for action in actions:
        env.step(action)


def measure_serial_seconds(function):
    """Return the seconds that `function` spends outside the calls that run on several threads.

    The profiler's own overhead counts as serial time, so the result is an upper bound.
    """
    parallel_seconds = 0.0
    start_times = {}

    def profile(frame, event, _):
        nonlocal parallel_seconds
        if frame.f_code not in (parallel.map_slices.__code__, parallel.map_indices.__code__):
            return
        if event == "call" and not start_times:
            arguments = frame.f_locals
            if parallel.select_thread_count(arguments["count"], arguments["workers"], arguments["cost_ns"]) > 1:
                start_times[frame] = time.perf_counter()
        elif event == "return" and frame in start_times:
            parallel_seconds += time.perf_counter() - start_times.pop(frame)

    start_time = time.perf_counter()
    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
    return time.perf_counter() - start_time - parallel_seconds


def measure_observation(options, core_count):
    """Return the table's cells for one observation. Every time includes the reset."""
    single, step_count = create_episode_runner(None, 1, options)
    cells = [f"{1e6 * measure_minimum_times({'single': single}, ROUNDS)['single'] / step_count:.0f} µs"]
    for num_envs, workers, rounds in ((SMALL_BATCH, 2, 2 * ROUNDS), (LARGE_BATCH, core_count, 1)):
        runners = {count: create_episode_runner(num_envs, count, options)[0] for count in (1, workers)}
        seconds = measure_minimum_times(runners, rounds)
        cells += [f"{1e3 * seconds[1] / step_count:.2f} ms", f"{seconds[1] / seconds[workers]:.2f}"]
    serial_seconds = min(measure_serial_seconds(runners[workers]) for _ in range(2))
    return [*cells, f"{100 * serial_seconds / seconds[1]:.1f} %"]


def main():
    """Print a row for each observation that the command line names, or for all."""
    core_count = parallel.resolve_worker_count(None)
    rows = [[name, *measure_observation(OBSERVATIONS[name], core_count)] for name in sys.argv[1:] or OBSERVATIONS]
    header = [
        "Observation",
        "One env.step",
        f"Step of {SMALL_BATCH}",
        "Speedup, 2 workers",
        f"Step of {LARGE_BATCH}",
        f"Speedup, {core_count} workers",
        "Serial fraction",
    ]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
