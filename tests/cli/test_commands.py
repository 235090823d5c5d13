import io
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mixkern as mk
from mixkern.cli import main
from mixkern.cli.options import OutputOptions
from mixkern.control import evaluation
from mixkern.optimizers.results import OptimizationMetrics
from mixkern.support.callbacks import ProgressBar
from tests.helpers import MINIMAL_SETTINGS
from tests.runs.helpers import STORED_RUN_ROOT, read_result, read_visible_files, replace_figures

PROBLEM = "grid = 32\npeclet = 100\nhorizon = 0.4\ndecisions = 10\n"
TRAINING_TABLE = "[training]\n" + "".join(f"{name} = {value}\n" for name, value in MINIMAL_SETTINGS.items())


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    replace_figures(monkeypatch)
    Path("small.toml").write_text(PROBLEM + TRAINING_TABLE)
    Path("steady.csv").write_text("theta\n0.7853981633974483\n")


def run_command(command, output_directory=None):
    """Run a command that must succeed, and return its result.json."""
    options = [] if output_directory is None else ["--out", output_directory]
    assert main([*command.split(), *options]) == 0
    return output_directory and read_result(output_directory)


def get_error_message(command, capsys):
    capsys.readouterr()
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_run_directory_supplies_problem_and_options_override_it(small_problem):
    trained = run_command("train --problem small.toml --seed 2 --workers 1", "a")
    for repeated in (
        run_command("evaluate a", "b"),
        run_command("simulate a", "c"),
        run_command("simulate a/protocol.csv --problem a", "d"),
        run_command("train --problem a --workers 2", "e"),
    ):
        assert (repeated["theta"], repeated["mix_variance"]) == (trained["theta"], trained["mix_variance"])
    assert run_command("train --resume", "a") == trained
    expected = mk.load_mixer("a").rollout(small_problem.replace(peclet=32)).mix_variance[-1]
    assert run_command("evaluate a --peclet 32", "f")["mix_variance"] == expected
    assert run_command("evaluate a --diffusivity 0.03125", "g")["mix_variance"] == expected
    assert run_command("train --from a --episodes 1", "h")["theta"] == trained["theta"]
    run_command("train --from a --episodes 1 --peclet 32", "i")
    assert (mk.load_problem("i").grid.shape, mk.load_problem("i").peclet) == ((32, 32), 32)
    assert run_command("train --resume --episodes 48", "a")["episodes"] == 48


@pytest.mark.parametrize("source", ["--problem small.toml", "--problem a", "--peclet 10"])
def test_grid_option_overrides_every_source(source):
    run_command("simulate steady.csv --problem small.toml", "a")
    run_command(f"simulate steady.csv {source} --grid 48,40", "b")
    problem = mk.load_problem("b")
    assert (problem.grid.shape, problem.is_grid_automatic) == ((48, 40), False)


def test_other_preset_takes_only_problem_of_run_directory():
    run_command("train --problem small.toml --episodes 4", "a")
    run_command("train --problem a --preset feedback --episodes 4 --set evaluation_fields=2 replayed=4", "b")
    mixer = mk.load_mixer("b")
    assert (mixer.problem.peclet, mixer.settings.symmetric, mixer.settings.hidden > 16) == (100, True, True)


def test_optimize_writes_what_python_returns(small_problem):
    result = run_command("optimize --problem small.toml --method random --seed 1 --set samples=7", "a")
    best = mk.optimize(small_problem, method="random", seed=1, samples=7)
    assert (result["theta"], result["mix_variance"]) == (best.theta.tolist(), best.mix_variance)


def test_summary_cites_published_values_and_default_directories_are_new(capsys):
    run_command("simulate steady.csv")
    run_command("simulate steady.csv --peclet inf")
    output = capsys.readouterr()
    for text in ("Φ(1) = 1.544e-02", "3e-03 to 4e-03", "6e-03 by Mathew", "simulate-2"):
        assert text in output.out
    assert output.err == ""
    assert read_result("runs/simulate")["peclet"] == "inf"


@pytest.mark.filterwarnings("always::mixkern.AccuracyWarning")
def test_summary_gives_bounds_if_not_converged(capsys, monkeypatch):
    monkeypatch.setattr(evaluation, "MIN_COST_LIMIT_SECONDS", 0.0)
    lower, upper = run_command("simulate gradient-pe-inf --grid 24", "a")["mix_variance_bounds"]
    output = capsys.readouterr()
    assert f"Φ(1) is between {lower:.3e} and {upper:.3e} (not converged" in output.out
    assert output.err.startswith("warning: ")


def test_concurrent_commands_reserve_separate_directories():
    options = OutputOptions()
    with options.reserve_run_directory("train", ()) as first, options.reserve_run_directory("train", ()) as second:
        assert (first, second) == (Path("runs/train"), Path("runs/train-2"))
    assert not any(Path("runs").iterdir())


@pytest.mark.parametrize(("option", "is_shown"), [("", True), ("--quiet", False)])
def test_terminal_shows_progress_and_summary_unless_quiet(option, is_shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run_command(f"train --problem small.toml {option}", "a")
    output = capsys.readouterr()
    assert ("40/40" in output.err, "Wrote a" in output.out) == (is_shown, is_shown)
    assert bool(output.err + output.out) == is_shown


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_is_transliterated_for_console_encoding(encoding, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    run_command("simulate steady.csv --problem small.toml", "結果")
    run_command("train --help")
    assert b"Phi(0.4) = " in stream.buffer.getvalue()
    assert stream.errors == "strict"


def test_any_matplotlib_backend_gives_figure():
    """Jupyter exports this value to shell commands."""
    environment = os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    arguments = ["optimize", "--problem", "small.toml", "--method", "greedy", "--out", "run"]
    process = subprocess.run([sys.executable, "-m", "mixkern", *arguments], env=environment, capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    with Image.open("run/figure.png") as image:
        assert np.ptp(image) == 255


@pytest.mark.filterwarnings("always:interrupted", "ignore::mixkern.AccuracyWarning")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", ["train", "optimize --workers 1", "leaderboard --workers 1"])
def test_signal_gives_status_130_and_keeps_protocol(command, signal_number, monkeypatch):
    def send_signal(self, metrics):
        if not isinstance(metrics, OptimizationMetrics) or metrics.amplitudes is not None:
            signal.raise_signal(signal_number)

    monkeypatch.setattr(ProgressBar, "on_iteration", send_signal)
    assert main([*command.split(), "--problem", "small.toml"]) == 130
    assert len(list(Path().glob("runs/*/protocol.csv"))) == (0 if "leaderboard" in command else 1)


@pytest.mark.filterwarnings("ignore:interrupted", "ignore::mixkern.AccuracyWarning")
def test_summary_is_that_of_the_run_just_written(capsys, monkeypatch):
    def interrupt_with_protocol(self, metrics):
        if metrics.amplitudes is not None:
            raise KeyboardInterrupt

    trained = run_command("train --problem small.toml --quiet", "run")
    monkeypatch.setattr(ProgressBar, "on_iteration", interrupt_with_protocol)
    assert main(["optimize", "--problem", "small.toml", "--workers", "1", "--out", "run", "--overwrite"]) == 130
    assert capsys.readouterr().out.endswith("Wrote run/.pending-run\n")
    assert run_command("train --resume", "run") == trained
    assert capsys.readouterr().out.endswith("Wrote run\n")


def test_overwrite_with_file_size_limit_keeps_previous_run(capsys):
    run_command("train --problem small.toml", "run")
    files = read_visible_files("run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        message = get_error_message("train --problem small.toml --out run --overwrite --seed 1", capsys)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in message
    assert read_visible_files("run") == files


def test_no_command_replaces_input_or_mixer(capsys):
    run_command("train --problem small.toml", "trained")
    run_command("simulate trained", "simulated")
    Path("link").symlink_to("simulated")
    Path("nested.toml").write_text(PROBLEM + 'initial = "simulated/inputs.npz"\n')
    np.savez("field.npz", initial=mk.fields.sine(mk.Grid(32)))
    files = [read_visible_files(name) for name in ("trained", "simulated", ".")]
    for command, expected in {
        "evaluate trained --out trained": "holds the input",
        "train --from trained --out trained": "holds the input",
        "train --problem trained --out ./trained/../trained": "holds the input",
        "simulate simulated/protocol.csv --problem small.toml --out link": "holds the input",
        "optimize --problem nested.toml --out simulated": "holds the input",
        "sweep --problem trained --out .": "holds the input",
        "simulate simulated --out trained": "simulate never replaces",
        "evaluate pe-100 --problem small.toml --out trained": "evaluate never replaces",
        "train --problem small.toml --out trained --set field_radius=40": "radius",
        "export simulated field.npz --initial field.npz": "is an input",
        "export simulated trained/fields.npz": "part of the run",
    }.items():
        assert expected in get_error_message(f"{command} --overwrite", capsys)
    assert [read_visible_files(name) for name in ("trained", "simulated", ".")] == files


@pytest.mark.filterwarnings("always:.*history")
def test_corrupt_history_does_not_block_evaluation(capsys):
    trained = run_command("train --problem small.toml", "run")
    history = Path("run/history.csv")
    history.write_text(history.read_text().replace(",", ";"))
    assert run_command("evaluate run", "evaluation")["theta"] == trained["theta"]
    assert "history.csv" in capsys.readouterr().err


def test_export_passes_animation_options():
    run_command("export steady.csv run.gif --problem small.toml --size 80 --fps 10 --colormap magma")
    with Image.open("run.gif") as image:
        red, green, _ = np.asarray(image.convert("RGB")).T
        assert (image.width, image.info["duration"], (red > green).any()) == (80, 100, True)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("simulate missing.csv", "missing.csv does not exist"),
        ("simulate steady.csv --grid fine", "--grid must be"),
        ("simulate steady.csv --peclet 10 --diffusivity 0.1", "diffusivity"),
        ("simulate small.toml --initial small.toml", "small.toml"),
        ("evaluate nowhere", "holds no mixer"),
        (f"evaluate {STORED_RUN_ROOT}/format-2/environment-unfinished", "environment"),
        ("train --peclet -5", "peclet must be positive"),
        ("train --peclet nan", "peclet must be positive"),
        ("train --resume", "needs --out"),
        ("train --resume --out misspelled", "no run to resume"),
        ("train --set hidden", "NAME=VALUE"),
        ("train --set out=x", "unknown setting 'out'"),
        ("train --set episodes=true", "episodes"),
        ("train --workers 0", "workers"),
        ("train --problem small.toml --out small.toml", "is a file"),
        ("train --episode 5", "--episodes"),
        ("optimize --method magic", "magic"),
        ("optimize --set overwrite=true", "unknown option"),
        ("sweep --set hiden=1,2", "did you mean 'hidden'"),
        ("export gradient-pe-inf run.avi", "'.gif'"),
        ("export gradient-pe-inf run.npz --fps 5", "--fps applies to an animation"),
    ],
)
def test_invalid_input_gives_one_line(command, expected, capsys):
    assert expected in get_error_message(command, capsys)
