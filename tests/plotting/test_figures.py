import numpy as np
import pytest

import mixkern as mk
from mixkern.plotting.figures import plot_run_summary, plot_seed_distribution


def test_summary_of_walled_problem_shows_physical_domain_and_amplitudes(rng):
    grid = mk.Grid((16, 24), length=(0.2, 0.3), boundary="wall")
    problem = mk.Problem(grid=grid, diffusivity=1e-2, horizon=0.02, objective="mix_norm")
    run = problem.simulate(amplitudes=rng.normal(size=(3, len(problem.flow))))
    initial_axes, objective_axes, protocol_axes, field_axes, *_ = plot_run_summary(problem, run).axes
    for axes in (initial_axes, field_axes):
        assert axes.images[0].get_extent() == pytest.approx([0, 0.3, 0, 0.2])
    np.testing.assert_array_equal(objective_axes.lines[0].get_ydata(), run.objective)
    np.testing.assert_array_equal(protocol_axes.collections[0].get_array(), run.amplitudes.T)


def test_group_name_is_drawn_as_plain_text():
    (label,) = plot_seed_distribution({r"name=$\bad$": [1.0, 2.0]}).axes[0].get_yticklabels()
    assert not label.get_parse_math()
