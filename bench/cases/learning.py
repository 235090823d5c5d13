"""Environments, the DQN and the optimizers."""

import gymnasium
import numpy as np

import mixkern as mk

from . import BATCHES, PRECISIONS, SIZES, make_short_problem, skip_if


class Episode:
    """Fifty decisions, in the single environment for a batch of 1 and in the vector one otherwise."""

    params = (["spectral", "fields", "sensors"], SIZES, BATCHES, PRECISIONS)
    param_names = ("observation", "n", "batch", "dtype")

    def setup(self, observation, n, batch, dtype):
        skip_if(batch * n * n > 2e7)
        options = {"problem": make_short_problem(n, dtype), "observation": observation}
        if observation == "sensors":
            options["sensors"] = 16
        if batch == 1:
            self.env = gymnasium.make("Mixing-v0", **options)
        else:
            self.env = gymnasium.make_vec("Mixing-v0", batch, **options)
        self.actions = np.random.default_rng(0).integers(3, size=50 if batch == 1 else (50, batch))
        self.env.reset()
        self.env.step(self.actions[0])

    def time_episode(self, *_):
        self.env.reset()
        for action in self.actions:
            self.env.step(action)


class _SingleRun:
    number = 1
    repeat = 1
    rounds = 1
    warmup_time = 0


class ShortTraining(_SingleRun):
    """A few iterations of each agent, on two cores."""

    def time_paper(self):
        mk.train(preset="paper", episodes=16, workers=2, progress=False)

    def time_feedback(self):
        mk.train(mk.Problem(peclet=100), preset="feedback", episodes=2048, workers=2, progress=False)

    def time_gymnasium(self):
        env = gymnasium.make("Mixing-v0", peclet=100, observation="spectral", radius=5, reward="log")
        mk.train(env, episodes=128, workers=2, progress=False)


class EndToEnd(_SingleRun):
    """Complete jobs on the benchmark, on two cores. The optimizers get a tenth of their default budget."""

    def time_train(self):
        mk.train(workers=2, progress=False)

    def peakmem_train(self):
        mk.train(workers=2, progress=False)

    def time_search(self):
        mk.optimize(method="search", evaluations=2000, workers=2, progress=False)

    def time_gradient(self):
        mk.optimize(method="gradient", evaluations=2000, workers=2, progress=False)
