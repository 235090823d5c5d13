"""Regression targets of the Q-network."""

import numpy as np

from mixkern.dqn.replay import TrajectoryBatch
from mixkern.support.typing import Array


def compute_lambda_returns(
    q_values: Array, trajectories: TrajectoryBatch, discount: float, trace: float, trace_width: float
) -> Array:
    """Return the λ-return of each row of `trajectories`, given the `q_values` of shape (row, action).

    With V = max Q, the return is ``G[t] = r[t] + discount * (V[t+1] + c[t+1] * (G[t+1] - Q[t+1, a[t+1]]))``. The trace
    coefficient is ``c = trace * exp((Q[a] - V) / trace_width)``. A `trace_width` of 0 gives Watkins's Q(λ), and a
    `trace` of 0 gives one-step Q-learning. A terminated episode ends with G = r; a truncated one bootstraps from V of
    its final observation.
    """
    state_values = q_values.max(axis=1)
    action_values = q_values[np.arange(len(q_values)), trajectories.actions]
    if trace_width:
        trace_coefficients = trace * np.exp((action_values - state_values) / trace_width)
    else:
        trace_coefficients = trace * (action_values == state_values).astype(np.float32)
    trace_coefficients[trajectories.bootstrap_rows] = 0

    returns = trajectories.rewards.copy()
    ends = trajectories.lengths.cumsum()
    for offset in range(1, trajectories.lengths.max()):
        rows = ends[trajectories.lengths > offset] - offset
        correction = trace_coefficients[rows] * (returns[rows] - action_values[rows])
        returns[rows - 1] += discount * (state_values[rows] + correction)
    return returns
