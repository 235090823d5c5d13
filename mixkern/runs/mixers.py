"""Saving and loading trained mixers, and the settings that they were trained with."""

import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from mixkern.dqn.policy import Mixer
from mixkern.dqn.settings import TrainingSettings
from mixkern.runs.directory import RunDirectory
from mixkern.runs.formats import (
    CHECKPOINT_FILENAME,
    FORMAT_VERSION,
    HISTORY_FILENAME,
    SETTINGS_FILENAME,
    WEIGHTS_FILENAME,
    validate_version,
)
from mixkern.runs.history import allocate_empty_history, read_history
from mixkern.runs.problems import read_problem
from mixkern.support.files import wrap_read_errors, write_bytes
from mixkern.support.typing import Array, PathLike
from mixkern.support.warnings import emit_warning

PRETRAINED_DIRECTORY = Path(__file__).parent.parent / "data" / "mixers"


def load_mixer(mixer: PathLike) -> Mixer:
    """Load the mixer of a training run, or a pretrained one.

    Parameters
    ----------
    mixer : str or path
        The run directory, or the name of a pretrained mixer: ``"pe-inf"`` or ``"pe-100"``.

    Returns
    -------
    Mixer
        The policy, with its problem, settings and history. Its problem is None if it was trained on a Gymnasium
        environment.

    Raises
    ------
    ValueError
        If the weights, the settings or the problem are missing or corrupt, or come from a later release.

    Warns
    -----
    UserWarning
        If history.csv is corrupt. The mixer then has an empty history.
    """
    run = find_mixer(mixer)
    problem = None if run.read_record(SETTINGS_FILENAME)["problem"] is None else read_problem(run)
    settings = read_training_settings(run)
    history = allocate_empty_history(problem)
    if run.contains(HISTORY_FILENAME):
        try:
            history = read_history(run.get_path(HISTORY_FILENAME), problem)
        except ValueError as error:
            emit_warning(f"{error}; the mixer is loaded without its history")
    with wrap_read_errors(run.get_path(WEIGHTS_FILENAME), "run file") as path:
        tensors = safetensors.numpy.load_file(path)
        version, checksum = tensors.pop("check")
        if checksum != _compute_checksum(tensors):
            raise ValueError("it is corrupt: its checksum does not match")
        validate_version(version)
        return Mixer.from_state_dict(problem, settings, tensors, history)


def find_mixer(mixer: PathLike) -> RunDirectory:
    """Return the directory of a trained or pretrained mixer."""
    run = RunDirectory(mixer)
    if run.contains(WEIGHTS_FILENAME):
        return run
    pretrained_names = sorted(path.name for path in PRETRAINED_DIRECTORY.glob("*"))
    if isinstance(mixer, str) and mixer in pretrained_names:
        return RunDirectory(PRETRAINED_DIRECTORY / mixer)
    if run.contains(CHECKPOINT_FILENAME):
        remedy = "finish its training with --resume"
    else:
        remedy = f"name the directory of a training run, or one of {pretrained_names}"
    raise ValueError(f"mixer {mixer} holds no {WEIGHTS_FILENAME}; {remedy}")


def write_weights(run: RunDirectory, mixer: Mixer) -> None:
    """Write a mixer's tensors, with the format version and a checksum."""
    tensors = mixer.state_dict()
    check = np.array([FORMAT_VERSION, _compute_checksum(tensors)])
    write_bytes(run.path / WEIGHTS_FILENAME, safetensors.numpy.save(tensors | {"check": check}))


def read_training_settings(run: RunDirectory) -> TrainingSettings:
    """Return a run's settings. One that is newer than the run has its default, which is the earlier behavior."""
    record = run.read_record(SETTINGS_FILENAME)
    with wrap_read_errors(run.get_path(SETTINGS_FILENAME), "run file"):
        return TrainingSettings().replace(**record["training"])


def _compute_checksum(tensors: dict[str, Array]) -> int:
    return zlib.crc32(b"".join(tensors[name].tobytes() for name in sorted(tensors)))
