"""Spreading the steps of one large field over threads. The result does not depend on their number."""

import time
from collections.abc import Callable

import numpy as np

from mixkern.kernels.integrator import MonitorState
from mixkern.kernels.plan import StepPlan
from mixkern.kernels.simd import allocate_aligned
from mixkern.kernels.team import Team, run_team
from mixkern.solver.tables import IntervalPlan
from mixkern.support.parallel import resolve_worker_count

MAX_CALL_NS = 2e8  # Python handles Ctrl-C only between kernel calls
FIRST_TEAM_CALL_NS = 1e7
CALL_GROWTH_FACTOR = 4
MIN_TRAVERSAL_NS_PER_THREAD = 10_000  # a traversal has three barriers
MIN_CALL_NS_PER_THREAD = 500_000  # a call starts new threads

# Threads that share their cores with other work wait a time slice at each barrier, which is slower than one thread.
# The team is then halved, and restored after a multiple of that call's duration.
MIN_CPU_FRACTION = 0.6
RETRY_DELAY_FACTOR = 20


class ThreadTeam:
    """Runs the kernel calls of one run on up to `max_size` threads, while each thread has a core to itself."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._size = max_size
        self._retry_time = 0.0
        self._max_call_ns = FIRST_TEAM_CALL_NS

    def get_max_call_cost(self, plan: IntervalPlan) -> float:
        """Return the longest that the next call should be. Calls start short, in case the cores are busy."""
        if self._size < self._max_size and time.perf_counter() > self._retry_time:
            self._size = self._max_size
            self._max_call_ns = FIRST_TEAM_CALL_NS
        return self._max_call_ns if self._select_size(plan, MAX_CALL_NS) > 1 else MAX_CALL_NS

    def _select_size(self, plan: IntervalPlan, call_cost: float) -> int:
        """Return the number of threads for a call that takes `call_cost` nanoseconds on one."""
        size = min(self._size, plan.traversal_cost / MIN_TRAVERSAL_NS_PER_THREAD, call_cost / MIN_CALL_NS_PER_THREAD)
        return max(1, int(size))

    def run_kernel(
        self, call: Callable[[StepPlan, MonitorState], None], interval: IntervalPlan, monitor: MonitorState, cost: float
    ) -> None:
        """Make a call of `cost` nanoseconds on as many threads as it pays for, each with its own view of the plan."""
        plan = interval.step_plan
        size = self._select_size(interval, cost)
        if size == 1:
            call(plan, monitor)
            return
        # Every thread runs the monitor, so that all take the same steps between samples.
        monitors = [monitor, *(monitor._replace(totals=monitor.totals.copy()) for _ in range(1, size))]
        schedule = plan.schedule
        scratch_size = schedule.scratch_size + (size - 1) * schedule.thread_scratch_size
        buffer = allocate_aligned(3 * schedule.partition_size + scratch_size, plan.basis.dtype)
        cpu_times = np.zeros(size)
        wall_times = np.zeros(size)

        def run_thread(team: Team) -> None:
            operator = plan.operator._replace(team=team) if schedule.is_collective else plan.operator
            cpu_start = time.thread_time()
            wall_start = time.perf_counter()
            call(plan._replace(operator=operator, team=team, team_buffer=buffer), monitors[team.rank])
            cpu_times[team.rank] = time.thread_time() - cpu_start
            wall_times[team.rank] = time.perf_counter() - wall_start

        run_team(run_thread, size)
        if cpu_times.sum() < MIN_CPU_FRACTION * wall_times.sum():
            self._size = size // 2
            self._retry_time = time.perf_counter() + RETRY_DELAY_FACTOR * wall_times.max()
        self._max_call_ns = min(CALL_GROWTH_FACTOR * self._max_call_ns, MAX_CALL_NS)


def create_team(workers: int, run_count: int) -> ThreadTeam | None:
    """Return the team of one of `run_count` concurrent runs, or `None` if there are no workers to spare."""
    size = resolve_worker_count(workers) // max(run_count, 1)
    return ThreadTeam(min(size, resolve_worker_count(None) // max(run_count, 1))) if size > 1 else None
