"""The solver, the measures and the Lagrangian tools."""

import numpy as np

import mixkern as mk

from . import (
    BATCHES,
    PRECISIONS,
    SIZES,
    make_broadband_field,
    make_broadband_flow,
    make_short_problem,
    sample_protocols,
    skip_if,
)

FLOWS = {"sectors": mk.flows.cellular(), "stencil": make_broadband_flow(1), "fft": make_broadband_flow(10)}


class Advance:
    """Twenty RK4 steps of a broadband field with diffusion, on each kernel."""

    params = (list(FLOWS), SIZES, BATCHES, PRECISIONS)
    param_names = ("kernel", "n", "batch", "dtype")

    def setup(self, kernel, n, batch, dtype):
        skip_if(batch * n * n > (2e7 if kernel == "sectors" else 2e6))
        grid = mk.Grid(n)
        self.solver = mk.Solver(grid, FLOWS[kernel], peclet=1000, dt=0.05 / n, dtype=dtype, kernel=kernel)
        self.arguments = make_broadband_field(grid), np.ones((batch, 1)), 1 / n
        self.solver.advance(self.arguments[0], [1], 0)

    def time_advance(self, *_):
        self.solver.advance(*self.arguments)

    def peakmem_advance(self, *_):
        self.solver.advance(*self.arguments)


class SolverMethods:
    """The other methods of `Solver`, with its default scheme, over the time of some tens of RK4 steps."""

    params = (list(FLOWS), SIZES)
    param_names = ("kernel", "n")

    def setup(self, kernel, n):
        grid = mk.Grid(n)
        self.solver = mk.Solver(grid, FLOWS[kernel], peclet=1e4, kernel=kernel)
        self.c0 = make_broadband_field(grid)
        self.duration = 10 / n
        self.stepper, self.state = self.solver.stepper(self.c0, self.solver.time_step([1]))

    def time_advance(self, *_):
        self.solver.advance(self.c0, [1], self.duration)

    def time_evolve(self, *_):
        self.solver.evolve(self.c0, [1], np.linspace(0, self.duration, 5))

    def time_gradient(self, *_):
        self.solver.gradient(self.c0, [1], self.duration)

    def time_stepper(self, *_):
        self.stepper.step(self.state.copy(), [1], 20)


class Simulate:
    params = (SIZES, BATCHES, PRECISIONS)
    param_names = ("n", "batch", "dtype")

    def setup(self, n, batch, dtype):
        skip_if(batch * n * n > 2e7)
        self.problem = make_short_problem(n, dtype)
        self.theta = sample_protocols(batch, 50)
        self.problem.value_and_grad(self.theta[0])
        self.field = self.problem.simulate(self.theta).field

    def time_simulate(self, *_):
        self.problem.simulate(self.theta)

    def time_gradient(self, *_):
        self.problem.value_and_grad(self.theta)

    def peakmem_gradient(self, *_):
        self.problem.value_and_grad(self.theta)

    def time_mix_variance(self, *_):
        mk.mix_variance(self.field)

    def time_shell_spectrum(self, *_):
        mk.shell_spectrum(self.field)


class Lagrangian:
    """Half a horizon of the benchmark's flow."""

    params = ([32, 250],)
    param_names = ("n",)

    def setup(self, n):
        problem = mk.Problem(grid=n)
        self.grid = problem.grid
        self.flow = problem.flow
        self.initial = problem.initial
        self.schedule = problem.compute_amplitudes(sample_protocols(25)), np.linspace(0, 0.5, 26)
        mk.lagrangian.trace(self.flow, 0.1, 0.2, *self.schedule)

    def time_ftle(self, _):
        mk.lagrangian.ftle(self.flow, self.grid.x, self.grid.y, *self.schedule)

    def time_back_trace(self, _):
        mk.lagrangian.back_trace(self.flow, self.initial, self.grid, *self.schedule)

    def time_material_line(self, n):
        mk.lagrangian.material_line(self.flow, [0, 1], [0.5, 0.5], *self.schedule, spacing=1 / n)

    def time_stagnation_points(self, _):
        mk.lagrangian.stagnation_points(self.flow, [1, 0])
