from dataclasses import dataclass

import pytest

from mixkern.support.schema import validate_dataclass


@dataclass
class Options:
    episodes: int = 1
    thresholds: tuple[float, float] = (1.0, 0.5)
    symmetric: bool = False


def test_validate_dataclass_converts_values():
    options = validate_dataclass(Options, {"episodes": 1e3, "thresholds": [2, 1], "symmetric": True}, "setting")
    assert options == Options(1000, (2.0, 1.0), True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"episode": 3}, "unknown setting 'episode'; did you mean 'episodes'"),
        ({"episodes": 2.5}, "'episodes'.*got 2.5"),
        ({"episodes": True}, "'episodes'.*number, got True"),
        ({"thresholds": [True, 0.5]}, "'thresholds'.*number"),
    ],
)
def test_validate_dataclass_names_invalid_key(values, message):
    with pytest.raises(ValueError, match=message):
        validate_dataclass(Options, values, "setting")
