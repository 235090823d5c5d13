"""What to train: the caller's request, completed from a preset, a parent mixer or a stored run."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixkern.control.problem import Problem
from mixkern.dqn.policy import Mixer
from mixkern.dqn.settings import ARCHITECTURE, Preset, TrainingSettings, resolve_settings
from mixkern.dqn.tasks import TrainingTarget, select_default_preset
from mixkern.runs.directory import RunDirectory
from mixkern.runs.formats import SETTINGS_FILENAME, Record
from mixkern.runs.mixers import find_mixer, load_mixer, read_training_settings
from mixkern.runs.problems import build_run_records, find_differences, find_problem_differences, read_problem
from mixkern.support.schema import check_keys
from mixkern.support.typing import PathLike
from mixkern.support.validation import validate_integer
lazy from mixkern.runs.problem_file import read_problem_file


class SettingsMismatchError(ValueError):
    """A stored run has another problem or other settings than those requested."""


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments that a caller gave. None, or a missing setting, stands for one that was omitted."""

    target: TrainingTarget | None
    preset: Preset | None
    seed: int | None
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class TrainingSpec:
    """Everything that determines a training run."""

    target: TrainingTarget
    preset: Preset
    seed: int
    settings: TrainingSettings
    start: Mixer | None = None
    is_fine_tuned: bool = False
    continued_from_episode: int | None = None  # the length of the finished run that this one extends

    @property
    def problem(self) -> Problem | None:
        """The target, unless it is a Gymnasium environment."""
        return self.target if isinstance(self.target, Problem) else None

    def build_records(self) -> dict[str, Record]:
        """Return the content of settings.json and of inputs.npz, by file name."""
        record: Record = {
            "command": "train",
            "preset": self.preset,
            "seed": self.seed,
            "training": dataclasses.asdict(self.settings),  # a setting's key is its public name
            "fine_tuned": self.is_fine_tuned,
        }
        if self.continued_from_episode is not None:
            record["continued_from_episode"] = self.continued_from_episode
        if self.problem is None:
            record["environment"] = _describe_environment(self.target)
        return build_run_records(record, self.problem)


def resolve_spec(request: TrainingRequest, start: Mixer | PathLike | None) -> TrainingSpec:
    """Complete the request for a new run. A parent mixer supplies its problem, its architecture and its preset."""
    target = request.target
    preset = request.preset
    settings = dict(request.settings)
    if start is not None:
        if not isinstance(start, Mixer):
            preset = preset or find_mixer(start).read_record(SETTINGS_FILENAME)["preset"]
            start = load_mixer(start)
        if target is None and start.problem is None:
            raise ValueError("start was trained on a Gymnasium environment; pass the environment to fine-tune on")
        target = start.problem if target is None else target
        settings = {name: getattr(start.settings, name) for name in ARCHITECTURE} | settings
    target = Problem() if target is None else target
    preset = select_default_preset(target) if preset is None else preset
    seed = 0 if request.seed is None else validate_integer("seed", request.seed, 0)
    return TrainingSpec(target, preset, seed, resolve_settings(preset, **settings), start, start is not None)


def read_spec(run: RunDirectory, request: TrainingRequest) -> TrainingSpec:
    """Return the specification of a run that `find_resumable_run` has matched with `request`."""
    record = run.read_record(SETTINGS_FILENAME)
    stored_settings = read_training_settings(run)
    settings = stored_settings.replace(**request.settings)
    target = request.target if record["problem"] is None else read_problem(run)
    if target is None:
        raise ValueError(f"out={run.path} was trained on a Gymnasium environment; pass it to mixkern.train to resume")
    return TrainingSpec(
        target,
        record["preset"],
        record["seed"],
        settings,
        is_fine_tuned=record.get("fine_tuned", False),
        continued_from_episode=stored_settings.episodes if settings.episodes > stored_settings.episodes else None,
    )


def find_resumable_run(
    directory: RunDirectory, request: TrainingRequest, *, allow_more_episodes: bool = False
) -> RunDirectory:
    """Return the pending training run or else the directory's own, whichever has the requested values.

    If neither has, raise a `SettingsMismatchError` that names each difference.
    """
    runs = [
        run
        for run in (directory.pending, directory)
        if run.contains(SETTINGS_FILENAME) and run.read_record(SETTINGS_FILENAME)["command"] == "train"
    ]
    if not runs:
        raise ValueError(f"out={directory.path} holds no training run to resume")
    is_extendable = allow_more_episodes and runs == [directory] and directory.is_finished()
    differences = {}
    for run in runs:
        differences[run] = _find_request_differences(run, request, is_extendable)
        if not differences[run]:
            return run
    raise SettingsMismatchError(
        f"{runs[0].path} holds a run with other settings: {'; '.join(differences[runs[0]])}. "
        "Restore them, or choose another out"
    )


def read_training_options(source: PathLike, preset: Preset | None = None) -> dict[str, Any]:
    """Return the keywords of `train` in a problem file, or in a run directory unless `preset` differs from its own."""
    if not Path(source).is_dir():
        return read_problem_file(source)[1]
    run = RunDirectory(source)
    record = run.read_record(SETTINGS_FILENAME)
    if run.command != "train" or preset not in {None, record["preset"]}:
        return {}
    return {"preset": record["preset"], "seed": record["seed"]} | dataclasses.asdict(read_training_settings(run))


def check_training_options(options: Mapping[str, Any]) -> None:
    """Raise `ValueError` for a name that is not preset, seed or a setting, such as another keyword of `train`."""
    check_keys(options, ["preset", "seed", *(field.name for field in dataclasses.fields(TrainingSettings))], "setting")


def _find_request_differences(run: RunDirectory, request: TrainingRequest, is_extendable: bool) -> list[str]:
    record = run.read_record(SETTINGS_FILENAME)
    stored_settings = read_training_settings(run)
    settings = stored_settings.replace(**request.settings)
    if is_extendable and settings.episodes > stored_settings.episodes:
        settings = dataclasses.replace(settings, episodes=stored_settings.episodes)
    provided = {"preset": request.preset, "seed": request.seed}
    differences = find_differences(record, {key: value for key, value in provided.items() if value is not None})
    differences += find_differences(dataclasses.asdict(stored_settings), dataclasses.asdict(settings))
    if request.target is None:
        return differences
    if isinstance(request.target, Problem) != (record["problem"] is not None):
        return [*differences, "one is a Problem and the other a Gymnasium environment"]
    if isinstance(request.target, Problem):
        return differences + find_problem_differences(run, request.target)
    return differences + find_differences(record["environment"], _describe_environment(request.target))


def _describe_environment(environment: Any) -> Record:
    """Return what identifies a single or vector environment, as far as that can be stored."""
    is_vector = hasattr(environment, "single_action_space")
    observation_space = environment.single_observation_space if is_vector else environment.observation_space
    action_space = environment.single_action_space if is_vector else environment.action_space
    return {"observation_shape": observation_space.shape, "action_space": str(action_space)}
