"""The stored format of a run directory: its file names, its version, and the migrations from earlier versions.

Each file records its own version, and is migrated in memory when it is read. A stored key never changes its meaning:
a change needs a new `FORMAT_VERSION`, an entry in `_MIGRATIONS`, and a stored run under tests/data.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mixkern.dqn.history import allocate_history
from mixkern.support.typing import Array

type Record = dict[str, Any]

FORMAT_VERSION = 2

SETTINGS_FILENAME = "settings.json"
INPUTS_FILENAME = "inputs.npz"
CHECKPOINT_FILENAME = "checkpoint.npz"
WEIGHTS_FILENAME = "mixer.safetensors"
HISTORY_FILENAME = "history.csv"
PROTOCOL_FILENAME = "protocol.csv"
FIELDS_FILENAME = "fields.npz"
FIGURE_FILENAME = "figure.png"
RESULT_FILENAME = "result.json"

# In the order of writing: settings.json identifies a run, and result.json marks it as complete.
RUN_FILENAMES = (
    SETTINGS_FILENAME,
    INPUTS_FILENAME,
    CHECKPOINT_FILENAME,
    WEIGHTS_FILENAME,
    HISTORY_FILENAME,
    PROTOCOL_FILENAME,
    FIELDS_FILENAME,
    FIGURE_FILENAME,
    RESULT_FILENAME,
)
_TRAINING_FILENAMES = (CHECKPOINT_FILENAME, WEIGHTS_FILENAME, HISTORY_FILENAME)
_PROBLEM_FILENAMES = (INPUTS_FILENAME, PROTOCOL_FILENAME, FIELDS_FILENAME)

COMMANDS = ("train", "optimize", "simulate", "evaluate")

# The columns of history.csv after `episode`, and the field of `Mixer.history` that each one holds.
HISTORY_FIELD_BY_COLUMN = {
    "epsilon": "epsilon",
    "mix_variance": "mix_variance",
    "frozen": "score",
    "actions": "actions",
    "objective": "objective",
    "episode_return": "episode_return",
    "episode_length": "episode_length",
    "loss": "loss",
    "q_value": "q_value",
}

# Keys of the problem that format 1 had no choice about, so that a resumed run cannot be required to match them.
FORMAT_1_IMPLICIT_KEYS = ("automatic_grid", "scheme")


def list_filenames(settings: Mapping[str, Any]) -> list[str]:
    """Return the files that a run with these settings writes. Any other file in its directory is the user's."""
    excluded: set[str] = set()
    if settings["command"] != "train":
        excluded.update(_TRAINING_FILENAMES)
    if settings["problem"] is None:
        excluded.update(_PROBLEM_FILENAMES)
    return [filename for filename in RUN_FILENAMES if filename not in excluded]


def build_history(columns: Mapping[str, Array]) -> Array:
    """Return the structured array of `Mixer.history`, given its columns under their stored names."""
    history = allocate_history(*columns["actions"].shape)
    for column, field in HISTORY_FIELD_BY_COLUMN.items():
        history[field] = columns[column]
    return history


def validate_version(version: Any) -> int:
    """Return a stored format version, or raise `ValueError` if this release cannot read it."""
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(f"it has format {version}, and this release reads 1 to {FORMAT_VERSION}; upgrade mixkern")
    return int(version)


def migrate_record(filename: str, record: Record) -> Record:
    """Return a file's content in the current format. Its "format" entry keeps the stored version."""
    for version in range(validate_version(record["format"]), FORMAT_VERSION):
        if (migrate := _MIGRATIONS[version].get(filename)) is not None:
            record = migrate(record)
    return record


def _migrate_settings_from_1(settings: Record) -> Record:
    """Format 1 had a periodic grid, a fixed energy, RK4, and Φ with a length scale of 1."""
    return settings | {
        "problem": settings["problem"]
        | {
            "boundary": ["periodic", "periodic"],
            "automatic_grid": False,
            "diffusivity": None,
            "enstrophy": None,
            "time_averaged_constraint": False,
            "objective": {"index": 0.5, "homogeneous": False, "time_average": False, "square_root": False},
            "length_scale": 1.0,
            "decay_rate": 0.0,
            "mean_gradient": [0.0, 0.0],
            "spectral_filter": False,
            "scheme": "rk4",
        }
    }


def _migrate_result_from_1(result: Record) -> Record:
    """Format 1 did not test convergence."""
    unknown = dict.fromkeys(("converged", "evaluation_grid", "mix_variance_bounds", "objective_bounds"))
    return result | unknown | {"objective": result["mix_variance"], "warnings": []}


def _migrate_history_from_1(columns: Record) -> Record:
    """Format 1 had no objective but Φ, episodes of one length, and no loss."""
    episode_count, interval_count = columns["actions"].shape
    unknown = dict.fromkeys(("episode_return", "loss", "q_value"), np.full(episode_count, np.nan))
    known = {"objective": columns["mix_variance"], "episode_length": np.full(episode_count, interval_count)}
    return columns | unknown | known


def _migrate_checkpoint_from_1(state: Record) -> Record:
    """Format 1 stored the replay buffer as (episode, interval, ...) arrays, and format 2 concatenates the episodes."""
    history: Array = state["history"]
    columns = _migrate_history_from_1({name: history[name] for name in history.dtype.names or ()})
    migrated = state | {"history": build_history(columns), "replay/added": np.array(len(history))}
    for group in ("replay", "elite"):
        episode_count, interval_count = state[f"{group}/actions"].shape
        for name in ("records", "actions", "rewards"):
            values = state[f"{group}/{name}"]
            migrated[f"{group}/{name}"] = values.reshape(episode_count * interval_count, *values.shape[2:])
        migrated[f"{group}/lengths"] = np.full(episode_count, interval_count)
        migrated[f"{group}/truncated"] = np.zeros(episode_count, bool)
    return migrated


# For each version, the function that converts each changed file to the next version.
_MIGRATIONS: dict[int, dict[str, Callable[[Record], Record]]] = {
    1: {
        SETTINGS_FILENAME: _migrate_settings_from_1,
        RESULT_FILENAME: _migrate_result_from_1,
        HISTORY_FILENAME: _migrate_history_from_1,
        CHECKPOINT_FILENAME: _migrate_checkpoint_from_1,
    },
}
