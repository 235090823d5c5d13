"""Problems beyond the benchmark: many flows, objectives, walls, forcing, the filter and the automatic grid."""

import gymnasium
import numpy as np

import mixkern as mk

from . import SIZES, sample_protocols, skip_if

INTERVAL_COUNT = 10


def make_problem(n, feature):
    """Return a problem with one feature, shortened above 128 points so that its cost grows slowly."""
    grid = mk.Grid(n, boundary="wall" if feature == "walls" else "periodic")
    radius = {"48 flows": 4, "196 flows": 8}.get(feature, 2)
    options = {
        "source": {"source": mk.fields.blob(grid), "decay_rate": 0.1},
        "mean gradient": {"mean_gradient": (1, 0)},
        "filter": {"spectral_filter": True},
        "enstrophy": {"enstrophy": 50, "time_averaged_constraint": True},
        "target": {"objective": mk.Objective(target=mk.fields.blob(grid), time_average=True)},
    }.get(feature, {})
    flow = mk.flows.fourier_basis(radius, boundary=grid.boundary)
    horizon = 0.5 * min(1, (128 / n) ** 3)
    initial = mk.fields.random(grid)
    return mk.Problem(
        grid=grid, flow=flow, initial=initial, peclet=1000, horizon=horizon, intervals=INTERVAL_COUNT, **options
    )


class Features:
    """Twelve flows, unless the feature is another number of them."""

    params = (
        ["12 flows", "48 flows", "196 flows", "walls", "source", "mean gradient", "filter", "enstrophy", "target"],
        SIZES,
    )
    param_names = ("feature", "n")

    def setup(self, feature, n):
        skip_if(n > 250 and feature == "196 flows")
        self.problem = make_problem(n, feature)
        self.amplitudes = np.random.default_rng(0).normal(size=(INTERVAL_COUNT, len(self.problem.flow)))
        self.env = gymnasium.make("Mixing-v0", problem=self.problem, observation="spectral")
        self.problem.value_and_grad(amplitudes=self.amplitudes)

    def time_simulate(self, *_):
        self.problem.simulate(amplitudes=self.amplitudes)

    def time_gradient(self, *_):
        self.problem.value_and_grad(amplitudes=self.amplitudes)

    def peakmem_gradient(self, *_):
        self.problem.value_and_grad(amplitudes=self.amplitudes)

    def time_episode(self, *_):
        self.env.reset()
        for action in range(INTERVAL_COUNT):
            self.env.step(action)


class LocalInTime:
    params = ([32, 250],)
    param_names = ("n",)

    def setup(self, n):
        self.problem = make_problem(n, "12 flows")

    def time_optimize(self, _):
        mk.optimize(self.problem, method="local-in-time", progress=False)


class AutomaticGrid:
    """The benchmark's flow with the grid omitted, at horizons that need no refinement and that do."""

    params = ([0.5, 1.5], [1000, np.inf])
    param_names = ("horizon", "peclet")

    def setup(self, horizon, peclet):
        self.theta = np.resize(mk.load_protocol("gradient-pe-inf"), round(50 * horizon))
        mk.Problem(peclet=peclet).simulate(sample_protocols(50))

    def time_simulate(self, horizon, peclet):
        mk.Problem(horizon=horizon, peclet=peclet).simulate(self.theta)
