"""What a training run reports: metrics after each iteration, and a history row for each episode."""

from dataclasses import dataclass

import numpy as np

from mixkern.support.typing import Array
from mixkern.support.validation import check_element_count

_FLOAT_COLUMNS = ("epsilon", "mix_variance", "objective", "episode_return", "score", "loss", "q_value")


@dataclass(frozen=True)
class TrainingMetrics:
    """The state of a training run after an iteration, as passed to `callback`. A value that was not measured is NaN.

    Attributes
    ----------
    episode : int
        Number of episodes collected so far.
    total : int
        Number of episodes of the whole run.
    epsilon : float
        Probability of a uniformly random action in the latest episode.
    loss : float
        Mean squared error between Q and its targets over this iteration's updates. The first iteration has none.
    q_value : float
        Mean of the largest Q value over the replayed observations, in units of the scaled reward.
    episode_return : float
        Mean sum of rewards of this iteration's episodes, which include exploration.
    score : float
        Score of the greedy policy, if it was evaluated in this iteration. For a `Problem` it is the final objective,
        divided by the initial one if there are several initial fields; lower is better. For a Gymnasium environment
        it is the mean sum of rewards; higher is better.
    best_score : float
        Best `score` so far; infinite before the first evaluation.
    """

    episode: int
    total: int
    epsilon: float
    loss: float
    q_value: float
    episode_return: float
    score: float
    best_score: float

    @property
    def completed(self) -> int:
        """The same as `episode`, under the name that the metrics of every job share."""
        return self.episode


def allocate_history(episode_count: int, interval_count: int) -> Array:
    """Return a structured array with a row for each episode, and NaN in its float columns. `Mixer` lists them."""
    check_element_count("the history of episodes", episode_count * (len(_FLOAT_COLUMNS) + interval_count // 4))
    columns = [(name, float) for name in _FLOAT_COLUMNS]
    history = np.zeros(
        episode_count, [*columns, ("episode_length", np.int64), ("actions", np.int16, (interval_count,))]
    )
    for name in _FLOAT_COLUMNS:
        history[name] = np.nan
    return history
