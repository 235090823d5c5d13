import dataclasses
import re

import pytest

from mixkern.dqn.settings import PRESETS, TrainingOptions, TrainingSettings, resolve_settings

SETTING_NAMES = [field.name for field in dataclasses.fields(TrainingSettings)]


def test_options_and_docstring_list_every_setting():
    assert list(TrainingOptions.__annotations__) == SETTING_NAMES
    documented = re.findall(r"^(\w[\w, ]*) : ", TrainingSettings.__doc__, re.MULTILINE)
    assert ", ".join(documented).split(", ") == SETTING_NAMES


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_passes_validation_unchanged(preset):
    assert resolve_settings(preset) == PRESETS[preset]


def test_paper_preset_has_published_settings():
    paper = PRESETS["paper"]
    assert (paper.discount, paper.episodes, paper.epsilon_start, paper.epsilon_end) == (0.99, 4000, 1, 0.001)
    assert paper.replayed / paper.batch == paper.envs  # one update for each action


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("fast", {"episods": 3}, "did you mean 'episodes'"),
        ("fast", {"episodes": 0}, "'episodes'.*greater than"),
        ("fast", {"episodes": True}, "'episodes'.*number, got True"),
        ("fast", {"epsilon_decay": 0}, "'epsilon_decay'.*greater than 0"),
        ("slow", {}, "preset must be one of"),
        ("paper", {"symmetric": True}, "symmetric needs observation = 'spectral'"),
    ],
)
def test_invalid_setting_is_named(preset, changes, message):
    with pytest.raises(ValueError, match=message):
        resolve_settings(preset, **changes)
