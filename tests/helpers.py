"""Constants and marks that several test modules share."""

import json
from pathlib import Path

import numpy as np
import pytest

REFERENCE = json.loads((Path(__file__).parent / "reference.json").read_text())
STAIRCASE = np.pi / 4 * np.array(REFERENCE["staircase"]["theta_over_quarter_pi"])
KERNELS = ["sectors", "stencil", "fft"]
MINIMAL_SETTINGS = {"episodes": 40, "envs": 4, "replayed": 8, "memory": 12, "hidden": 16, "batch": 32}

ignore_accuracy_warnings = pytest.mark.filterwarnings("ignore::mixkern.AccuracyWarning")
