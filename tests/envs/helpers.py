"""Problems and shortcuts that the tests of the environments share."""

import gymnasium

import mixkern as mk


def make_env(**options):
    return gymnasium.make("mixkern:Mixing-v0", **options)


def run_episode(env, actions, **reset_options):
    return [env.reset(seed=0, **reset_options), *(env.step(action) for action in actions)]


def make_problem(*, shape=24, length=1.0, boundary="periodic", radius=None, **keywords):
    """Return a short problem with a random initial field, and a Fourier basis if `radius` is given."""
    grid = mk.Grid(shape, length=length, boundary=boundary)
    if radius is not None:
        keywords["flow"] = mk.flows.fourier_basis(radius, length=length, boundary=boundary)
    defaults = {"initial": mk.fields.random(grid, radius=2, seed=3), "peclet": 100, "intervals": 4, "horizon": 0.08}
    return mk.Problem(grid=grid, scheme="rk4", **defaults | keywords)
