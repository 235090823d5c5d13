"""Several threads in one kernel call, for a field that is too large for one core.

Each thread of a team calls the same kernel on the same arrays, works on its own range, and meets the others at
barriers. These are too frequent to return to Python, so they spin on an atomic counter and yield the processor.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from mixkern.kernels.jit import intrinsic, jit_inline
from mixkern.support.typing import Array

ARRIVAL_COUNT, IS_ABORTED = range(2)  # indices in `Team.counters`


class Team(NamedTuple):
    """One thread's view of its team."""

    rank: int
    size: int
    counters: Array  # shared; never accessed if `size` is 1


def run_team(task: Callable[[Team], object], size: int) -> None:
    """Call `task` on `size` concurrent threads. After an exception, barriers no longer block and results are invalid.

    The threads are new, because a shared pool cannot guarantee that all of them run at once.
    """
    counters = np.zeros(2, np.int64)
    if size == 1:
        task(Team(0, 1, counters))
        return

    def run_member(rank: int) -> None:
        try:
            task(Team(rank, size, counters))
        except BaseException:
            counters[IS_ABORTED] = 1
            raise

    with ThreadPoolExecutor(size) as pool:
        try:
            list(pool.map(run_member, range(size)))
        finally:
            counters[IS_ABORTED] = 1


def _get_counter_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic
def _increment_atomically(_: Any, counters: Any, index: Any) -> Any:
    """Add 1 to `counters[index]`, and return the previous value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_counter_pointer(context, builder, signature, args)
        return builder.atomic_rmw("add", pointer, ir.IntType(64)(1), "seq_cst")

    return types.int64(counters, types.intp), emit


@intrinsic
def _load_atomically(_: Any, counters: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_counter_pointer(context, builder, signature, args)
        return builder.load_atomic(pointer, "seq_cst", align=8)

    return types.int64(counters, types.intp), emit


@intrinsic
def _yield_processor(_: Any) -> Any:
    def emit(_: Any, builder: Any, *__: Any) -> None:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.IntType(32), []), name), [])

    return types.void(), emit


@jit_inline
def wait_for_team(team: Team) -> None:
    """Block until every thread has made the same number of calls. Their earlier writes are then visible."""
    if team.size > 1:
        target = (_increment_atomically(team.counters, ARRIVAL_COUNT) // team.size + 1) * team.size
        while _load_atomically(team.counters, ARRIVAL_COUNT) < target:
            if _load_atomically(team.counters, IS_ABORTED):
                break
            _yield_processor()


@jit_inline
def get_team_range(team: Team, count: int, multiple: int) -> tuple[int, int]:
    """Return the start and stop of this thread's part of `range(count)`. The start is a multiple of `multiple`."""
    group_count = (count + multiple - 1) // multiple
    start = group_count * team.rank // team.size * multiple
    stop = group_count * (team.rank + 1) // team.size * multiple
    return start, min(stop, count)
