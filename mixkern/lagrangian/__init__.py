"""Lagrangian diagnostics: tracers, material lines, stretching and stagnation points.

``amplitudes`` and ``times`` are as in `Solver.evolve`, except that the times may decrease. For a simulation of a
problem they are ``run.amplitudes`` and ``run.times``. Positions are not wrapped along a periodic axis.
"""

from mixkern.lagrangian.stagnation import StagnationPoints, stagnation_points
from mixkern.lagrangian.trajectories import Points, back_trace, ftle, material_line, trace

__all__ = ["Points", "StagnationPoints", "back_trace", "ftle", "material_line", "stagnation_points", "trace"]
