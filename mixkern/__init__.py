"""Optimize fluid mixing: a fast spectral solver, exact gradients, search and deep Q-learning.

Names load on first use, so that importing the package loads neither numba, torch nor matplotlib.
"""

import gymnasium

from mixkern.support.warnings import AccuracyWarning
lazy import mixkern.fields as fields
lazy import mixkern.flows as flows
lazy import mixkern.lagrangian as lagrangian
lazy from mixkern.control.evaluation import ConvergedResult
lazy from mixkern.control.objectives import Objective
lazy from mixkern.control.parameterizations import StirringProtocol
lazy from mixkern.control.problem import Problem
lazy from mixkern.control.refinement import ConvergenceResult, convergence
lazy from mixkern.control.simulation import SimulationResult
lazy from mixkern.domain.grid import Grid
lazy from mixkern.domain.norms import mix_norm, mix_variance, shell_spectrum, variance
lazy from mixkern.dqn.history import TrainingMetrics
lazy from mixkern.dqn.policy import Mixer
lazy from mixkern.dqn.settings import TrainingSettings
lazy from mixkern.experiments.comparison import ComparisonResult, compare_policies
lazy from mixkern.experiments.leaderboard import Leaderboard, build_leaderboard
lazy from mixkern.experiments.paper.reproduce import reproduce_paper
lazy from mixkern.experiments.sensor_study import run_sensor_study
lazy from mixkern.experiments.sweep import sweep
lazy from mixkern.experiments.sweep_results import SweepResult
lazy from mixkern.flows import Flow
lazy from mixkern.io.animation import animate
lazy from mixkern.io.export import export
lazy from mixkern.io.fields import load_field
lazy from mixkern.optimizers.results import OptimizationMetrics, OptimizationResult
lazy from mixkern.runs.jobs import optimize, train
lazy from mixkern.runs.mixers import load_mixer
lazy from mixkern.runs.problems import load_problem
lazy from mixkern.runs.protocols import load_protocol
lazy from mixkern.solver.solver import Solver
lazy from mixkern.solver.stepper import Stepper

__all__ = [
    "AccuracyWarning",
    "ComparisonResult",
    "ConvergedResult",
    "ConvergenceResult",
    "Flow",
    "Grid",
    "Leaderboard",
    "Mixer",
    "Objective",
    "OptimizationMetrics",
    "OptimizationResult",
    "Problem",
    "SimulationResult",
    "Solver",
    "Stepper",
    "StirringProtocol",
    "SweepResult",
    "TrainingMetrics",
    "TrainingSettings",
    "animate",
    "build_leaderboard",
    "compare_policies",
    "convergence",
    "export",
    "fields",
    "flows",
    "lagrangian",
    "load_field",
    "load_mixer",
    "load_problem",
    "load_protocol",
    "mix_norm",
    "mix_variance",
    "optimize",
    "reproduce_paper",
    "run_sensor_study",
    "shell_spectrum",
    "sweep",
    "train",
    "variance",
]

gymnasium.register(
    "Mixing-v0",
    entry_point="mixkern.envs.mixing:MixingEnv",
    vector_entry_point="mixkern.envs.mixing:MixingVectorEnv",
    order_enforce=False,  # the environment checks the order itself
    disable_env_checker=True,
)
