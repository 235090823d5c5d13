"""Adapting a trained mixer's network to the task on which it is to be fine-tuned."""

import numpy as np

from mixkern.dqn.architecture import Weights
from mixkern.dqn.encoding import ACTION_RANGE, ACTIVE_FEATURES, TIME_FREQUENCIES, EncodingState
from mixkern.dqn.policy import Mixer
from mixkern.dqn.settings import ARCHITECTURE, TrainingSettings
from mixkern.dqn.tasks import TrainingTask
from mixkern.support.validation import validate_instance


def adapt_mixer(
    start: Mixer, task: TrainingTask, settings: TrainingSettings, encoding_state: EncodingState
) -> tuple[Weights, EncodingState]:
    """Return the weights and the encoding with which `start` acts as before, given the task's own `encoding_state`.

    Entries of a spectral observation that are active only in the new task get zero weights.
    """
    validate_instance("start", start, Mixer)
    for name in ARCHITECTURE:
        expected, provided = getattr(start.settings, name), getattr(settings, name)
        if provided != expected:
            raise ValueError(f"{name} must stay {expected!r} to fine-tune this mixer, got {provided!r}")
    if (start.problem is None) != (task.problem is None):
        expected = "a Gymnasium environment" if start.problem is None else "a Problem"
        raise ValueError(f"start was trained on {expected}, and can be fine-tuned only on {expected}")
    start.check_compatibility(task.environment)

    weights = dict(start.weights)
    old_features = start.encoding_state[ACTIVE_FEATURES]
    features = np.union1d(old_features, encoding_state[ACTIVE_FEATURES])
    if task.environment.observation_spec.kind == "spectral":
        is_old_column = np.concat([np.ones(len(TIME_FREQUENCIES), bool), np.isin(features, old_features)])
        weights["0.weight"] = np.zeros((settings.hidden, len(is_old_column)), np.float32)
        weights["0.weight"][:, is_old_column] = start.weights["0.weight"]
    own_actions = {key: array for key, array in encoding_state.items() if key == ACTION_RANGE}
    return weights, start.encoding_state | own_actions | {ACTIVE_FEATURES: features}
