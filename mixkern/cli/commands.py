"""The commands that write one run or one file. Their docstrings are their --help."""

# ruff: noqa: D417 - the shared options have their help text in options.py

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from mixkern.cli.options import (
    DEFAULT_OUTPUT_OPTIONS,
    DEFAULT_PROBLEM_OPTIONS,
    Assignments,
    OutputOptions,
    ProblemOptions,
    Quiet,
    Workers,
    parse_assignments,
    parse_value,
)
from mixkern.cli.output import report_run
lazy from mixkern.control.problem import Problem
lazy from mixkern.dqn.settings import Preset
lazy from mixkern.io.animation import ANIMATION_SUFFIXES, animate
lazy from mixkern.io.export import EXPORT_SUFFIXES
lazy from mixkern.io.export import export as export_fields
lazy from mixkern.optimizers.options import Method, validate_method_options
lazy from mixkern.runs import jobs
lazy from mixkern.runs.directory import RunDirectory
lazy from mixkern.runs.mixers import find_mixer, load_mixer
lazy from mixkern.runs.problems import read_problem
lazy from mixkern.runs.training_specs import check_training_options, read_training_options
lazy from mixkern.support.files import record_input_paths
lazy from mixkern.support.validation import validate_choice


def train(
    *,
    preset: Preset | None = None,
    seed: int | None = None,
    episodes: int | None = None,
    settings: Assignments = None,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    resume: bool = False,
    device: str = "cpu",
    tensorboard: Path | None = None,
    workers: Workers = None,
    problem_options: ProblemOptions = DEFAULT_PROBLEM_OPTIONS,
    output: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
) -> int:
    """Train a DQN mixer.

    Parameters
    ----------
    preset
        The base settings; fast by default.
    seed
        The random seed; 0 by default.
    episodes
        The number of episodes, if not the preset's.
    settings
        Other training settings, as NAME=VALUE.
    start
        A mixer to fine-tune: a run directory, or the name of a pretrained mixer.
    resume
        Continue the run in --out from its last checkpoint, or a finished one to a larger --episodes.
    device
        The torch device of the network.
    tensorboard
        A directory for TensorBoard event files.
    """
    if resume and output.out is None:
        raise ValueError("--resume needs --out, the directory of the run to continue")
    with record_input_paths() as input_paths:
        options = read_training_options(problem_options.problem, preset) if problem_options.problem else {}
        problem = _resolve_training_problem(problem_options, output.out if resume else None, start)
    options |= {name: parse_value(text) for name, text in parse_assignments(settings)}
    provided = {"preset": preset, "seed": seed, "episodes": episodes}
    options |= {name: value for name, value in provided.items() if value is not None}
    check_training_options(options)
    with output.reserve_run_directory("train", () if resume else input_paths) as output_directory:
        jobs.train(
            problem,
            out=output_directory,
            start=start,
            resume=resume,
            overwrite=output.overwrite,
            device=device,
            workers=workers,
            progress=not output.quiet,
            tensorboard=tensorboard,
            **options,
        )
    return report_run("train", output_directory, quiet=output.quiet)


def optimize(
    *,
    method: Method = "gradient",
    seed: int = 0,
    evaluations: int | None = None,
    options: Assignments = None,
    workers: Workers = None,
    problem_options: ProblemOptions = DEFAULT_PROBLEM_OPTIONS,
    output: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
) -> int:
    """Find the best open-loop protocol.

    Parameters
    ----------
    method
        gradient and search are optimizers, and the others are baselines.
    seed
        The random seed.
    evaluations
        The budget of gradient and search, in forward runs.
    options
        Options of the method, as NAME=VALUE, such as max_rate=20, algorithm=cg or lookahead=3.
    """
    with record_input_paths() as input_paths:
        problem = problem_options.resolve_problem()
    keywords: dict[str, Any] = {"method": method, "seed": seed, "evaluations": evaluations, "workers": workers}
    assigned = {name: parse_value(text) for name, text in parse_assignments(options)}
    validate_method_options(method, {name: value for name, value in assigned.items() if name not in keywords})
    with output.reserve_run_directory("optimize", input_paths) as output_directory:
        jobs.optimize(
            problem, out=output_directory, overwrite=output.overwrite, progress=not output.quiet, **keywords | assigned
        )
    return report_run("optimize", output_directory, quiet=output.quiet)


def simulate(
    protocol: str,
    /,
    *,
    workers: Workers = None,
    problem_options: ProblemOptions = DEFAULT_PROBLEM_OPTIONS,
    output: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
) -> int:
    """Run a given protocol.

    Parameters
    ----------
    protocol
        A run directory, a table of angles or amplitudes, or a bundled protocol such as gradient-pe-inf.
    """
    with record_input_paths() as input_paths:
        problem, table = problem_options.load_problem_and_protocol(protocol)
    with output.reserve_run_directory("simulate", input_paths) as output_directory:
        jobs.record_simulation(problem, table, out=output_directory, overwrite=output.overwrite, workers=workers)
    return report_run("simulate", output_directory, quiet=output.quiet)


def evaluate(
    mixer: str,
    /,
    *,
    workers: Workers = None,
    problem_options: ProblemOptions = DEFAULT_PROBLEM_OPTIONS,
    output: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
) -> int:
    """Run a trained mixer, on its own problem or another.

    Parameters
    ----------
    mixer
        The directory of a training run, pe-inf or pe-100.
    """
    with record_input_paths() as input_paths:
        policy = load_mixer(mixer)
        problem = problem_options.resolve_problem(policy.problem)
    with output.reserve_run_directory("evaluate", input_paths) as output_directory:
        jobs.record_evaluation(policy, problem, out=output_directory, overwrite=output.overwrite, workers=workers)
    return report_run("evaluate", output_directory, quiet=output.quiet)


def export(
    protocol: str,
    file: Path,
    /,
    *,
    colormap: str | None = None,
    size: int | None = None,
    fps: float | None = None,
    problem_options: ProblemOptions = DEFAULT_PROBLEM_OPTIONS,
    overwrite: bool = False,
    quiet: Quiet = False,
) -> None:
    """Write a run's fields over time, as data or as an animation.

    Parameters
    ----------
    protocol
        A run directory, a table of angles or amplitudes, or a bundled protocol.
    file
        The file to write: .npz or .nc (NetCDF) for data; .gif, .webp or .mp4 for an animation.
    colormap
        The name of a matplotlib colormap, for an animation.
    size
        The longer side of an animation, in pixels.
    fps
        The frames per second of an animation.
    overwrite
        Replace the file if it exists.
    """
    suffix = validate_choice(f"the suffix of {file}", file.suffix.lower(), EXPORT_SUFFIXES + ANIMATION_SUFFIXES)
    provided = {"colormap": colormap, "size": size, "fps": fps}
    style: dict[str, Any] = {name: value for name, value in provided.items() if value is not None}
    if style and suffix in EXPORT_SUFFIXES:
        raise ValueError(f"--{next(iter(style))} applies to an animation, and {file} is a data file")
    with record_input_paths() as input_paths:
        problem, table = problem_options.load_problem_and_protocol(protocol)
    if file.exists() and any(map(file.samefile, input_paths)):
        raise ValueError(f"{file} is an input of this command; choose another file")
    if file.name in RunDirectory(file.parent).list_run_files():
        raise ValueError(f"{file} is part of the run in {file.parent}; choose another file")
    write = export_fields if suffix in EXPORT_SUFFIXES else animate
    write(problem, table, file, overwrite=overwrite, **style)
    if not quiet:
        print(f"Wrote {file}")


def _resolve_training_problem(options: ProblemOptions, resumed: Path | None, start: str | None) -> Problem | None:
    """Apply the options to the problem of the resumed run or the parent mixer. Without any, `train` does the same."""
    if options == DEFAULT_PROBLEM_OPTIONS:
        return None
    if options.problem is None and resumed is not None:
        return options.resolve_problem(read_problem(RunDirectory(resumed).get_latest_run()))
    if options.problem is None and start is not None:
        return options.resolve_problem(read_problem(find_mixer(start)))
    return options.resolve_problem()
