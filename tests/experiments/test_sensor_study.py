import numpy as np
import pytest
from PIL import Image

import mixkern as mk
from mixkern.experiments.sensor_study import run_sensor_study


def test_sensor_study_reports_its_mixers(tmp_path):
    problem = mk.Problem(grid=24, peclet=100, intervals=4, horizon=0.16)
    options = {"sensors": [4], "noise": 0, "episodes": 8, "count": 5, "evaluations": 20, "workers": 1}
    report = run_sensor_study(tmp_path, problem=problem, progress=False, **options).read_text()
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in report.splitlines()]
    medians = {row[0]: float(row[1]) for row in rows if len(row) == 4 and ", seed 0" in row[0]}
    test_fields = mk.fields.random(problem.grid, seed=np.random.default_rng([0, 4]), count=5)
    for label, run_name in {"4 sensors": "sensors-4-seed-0", "Spectral observation": "spectral-seed-0"}.items():
        mixer = mk.load_mixer(tmp_path / "runs" / run_name)
        assert run_name.startswith(mixer.settings.observation)
        expected = np.median(mixer.rollout(problem.replace(initial=test_fields)).ratio)
        assert medians[f"{label}, seed 0"] == pytest.approx(expected, rel=6e-3)
    with Image.open(tmp_path / "sensors.png") as image:
        assert image.size == (700, 450)


@pytest.mark.parametrize("sensors", [[], [5], 16])
def test_invalid_sensor_counts_raise_before_training(tmp_path, sensors):
    with pytest.raises(ValueError, match="sensors must"):
        run_sensor_study(tmp_path / "study", sensors=sensors)
    assert not (tmp_path / "study").exists()
