import numba
import numpy as np
import pytest

from mixkern.kernels.team import get_team_range, run_team, wait_for_team


@numba.njit(nogil=True)
def rotate_values(team, values, rotated, round_count):
    """Rotate `values` by one entry per round. Each thread reads an entry that another has written."""
    start, stop = get_team_range(team, len(values), 4)
    for _ in range(round_count):
        for i in range(start, stop):
            rotated[i] = values[i - 1]
        wait_for_team(team)
        for i in range(start, stop):
            values[i] = rotated[i]
        wait_for_team(team)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_barrier_orders_writes_between_threads(size):
    values = np.arange(14)
    rotated = np.empty_like(values)
    run_team(lambda team: rotate_values(team, values, rotated, 33), size)
    np.testing.assert_array_equal(values, np.roll(np.arange(14), 33))


@pytest.mark.parametrize("failing_rank", [0, 1])
def test_error_in_one_thread_releases_the_others(failing_rank):
    def rotate_or_fail(team):
        if team.rank == failing_rank:
            raise ZeroDivisionError
        rotate_values(team, np.arange(14), np.arange(14), 33)

    with pytest.raises(ZeroDivisionError):
        run_team(rotate_or_fail, 2)
