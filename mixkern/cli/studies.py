"""The commands that compare several runs or methods. Their docstrings are their --help."""

# ruff: noqa: D417 - the shared options have their help text in options.py

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mixkern.cli.options import (
    DEFAULT_OUTPUT_OPTIONS,
    DEFAULT_PROBLEM_OPTIONS,
    Assignments,
    OutputOptions,
    ProblemOptions,
    Workers,
    parse_assignments,
    parse_value_list,
)
lazy from mixkern.control.benchmark import REWARD_THRESHOLDS
lazy from mixkern.dqn.settings import Preset
lazy from mixkern.experiments.comparison import compare_policies
lazy from mixkern.experiments.leaderboard import build_leaderboard
lazy from mixkern.experiments.paper.reproduce import reproduce_paper
lazy from mixkern.experiments.sensor_study import run_sensor_study
lazy from mixkern.experiments.sweep import sweep as run_sweep
lazy from mixkern.runs.mixers import load_mixer
lazy from mixkern.runs.training_specs import read_training_options
lazy from mixkern.support.files import record_input_paths

Floats = Annotated[list[float] | None, Parameter(consume_multiple=True)]
NoProgress = Annotated[bool, Parameter(help="Print no progress bar.")]


def sweep(
    *,
    peclet: Floats = None,
    diffusivity: Floats = None,
    seeds: int = 3,
    preset: Preset | None = None,
    episodes: int | None = None,
    settings: Assignments = None,
    scheduler: str | None = None,
    workers: Workers = None,
    problem: Path | None = None,
    grid: str | None = None,
    initial: Path | None = None,
    output: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
) -> int:
    """Train over seeds, Péclet numbers and settings. A rerun skips finished runs and resumes the others.

    Parameters
    ----------
    peclet
        One or more Péclet numbers.
    diffusivity
        One or more diffusivities, instead of Péclet numbers.
    seeds
        The number of seeds, counting from 0.
    preset
        The base settings; fast by default.
    episodes
        The number of episodes of each run, if not the preset's.
    settings
        Settings to vary, as NAME=VALUE,VALUE.
    scheduler
        The address of a Dask scheduler. The default is local processes.
    problem
        A TOML problem file, or a run directory.
    grid
        The number of grid points: N, or NY,NX.
    initial
        An initial field: an array file or an image.
    """
    with record_input_paths() as input_paths:
        fixed_options = {} if problem is None else read_training_options(problem, preset)
        base_problem = ProblemOptions(problem=problem, grid=grid, initial=initial).resolve_problem()
    if episodes is not None:
        fixed_options["episodes"] = episodes
    vary = {name: [value] for name, value in fixed_options.items() if name not in {"seed", "preset"}}
    vary |= {name: parse_value_list(text) for name, text in parse_assignments(settings)}
    output_directory = output.resolve_study_directory("sweep", input_paths)
    result = run_sweep(
        base_problem,
        out=output_directory,
        peclet=peclet,
        diffusivity=diffusivity,
        seeds=seeds,
        vary=vary,
        preset=preset or fixed_options.get("preset", "fast"),
        scheduler=scheduler,
        workers=workers,
        overwrite=output.overwrite,
        progress=not output.quiet,
    )
    has_failure = any(row["error"] for row in result.rows)
    if has_failure or not output.quiet:
        print(f"{result}\nWrote {output_directory}")
    return 1 if has_failure else 0


def compare(
    mixer: str,
    /,
    *,
    fields: int = 200,
    noise: float = 0.05,
    seed: int = 0,
    evaluations: int | None = None,
    workers: Workers = None,
    problem: Path | None = None,
    peclet: float | None = None,
    diffusivity: float | None = None,
    grid: str | None = None,
    quiet: NoProgress = False,
) -> None:
    """Test a mixer on unseen random fields, beside greedy and the best fixed protocol.

    Parameters
    ----------
    mixer
        The directory of a training run, pe-inf or pe-100.
    fields
        The number of fields.
    noise
        The sensor noise, relative to the rms reading.
    seed
        The random seed.
    evaluations
        The budget of the search for the fixed protocol, in forward runs.
    problem
        A TOML problem file or a run directory, if not the mixer's problem.
    peclet
        The Péclet number; inf for no diffusion.
    diffusivity
        The diffusivity, 1 / peclet.
    grid
        The number of grid points: N, or NY,NX.
    """
    policy = load_mixer(mixer)
    problem_options = ProblemOptions(problem=problem, peclet=peclet, diffusivity=diffusivity, grid=grid)
    comparison = compare_policies(
        policy,
        problem_options.resolve_problem(policy.problem),
        count=fields,
        noise=noise,
        seed=seed,
        evaluations=evaluations,
        workers=workers,
        progress=not quiet,
    )
    print(comparison)


def leaderboard(
    *,
    seed: int = 0,
    evaluations: int | None = None,
    workers: Workers = None,
    problem_options: ProblemOptions = DEFAULT_PROBLEM_OPTIONS,
    quiet: NoProgress = False,
) -> None:
    """Print every method's result as Markdown: for the benchmark at Pe = inf and 100, or for one problem.

    Parameters
    ----------
    seed
        The random seed.
    evaluations
        The budget of gradient and search, in forward runs.
    """
    cases = [problem_options]
    if problem_options == DEFAULT_PROBLEM_OPTIONS:
        cases = [ProblemOptions(peclet=peclet) for peclet in REWARD_THRESHOLDS]
    for case in cases:
        table = build_leaderboard(
            case.resolve_problem(), seed=seed, evaluations=evaluations, workers=workers, progress=not quiet
        )
        print(table, end="\n\n", flush=True)


def reproduce(
    *,
    quick: bool = False,
    seeds: int = 3,
    episodes: int | None = None,
    device: str = "cpu",
    workers: Workers = None,
    problem: Path | None = None,
    grid: str | None = None,
    output: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
) -> None:
    """Reproduce the paper's figures and test its claims. A rerun skips finished runs and resumes the others.

    Parameters
    ----------
    quick
        Train only the fast agent.
    seeds
        The number of seeds.
    episodes
        The number of episodes of each run, for a trial.
    device
        The torch device of the networks.
    problem
        A TOML problem file, for a trial.
    grid
        The number of grid points, for a trial: N, or NY,NX.
    """
    with record_input_paths() as input_paths:
        base_problem = ProblemOptions(problem=problem, grid=grid).resolve_problem()
    report_path = reproduce_paper(
        output.resolve_study_directory("reproduce", input_paths),
        quick=quick,
        problem=base_problem,
        seeds=seeds,
        episodes=episodes,
        device=device,
        workers=workers,
        overwrite=output.overwrite,
        progress=not output.quiet,
    )
    if not output.quiet:
        print(f"Wrote {report_path}")


def sensors(
    *,
    counts: Annotated[tuple[int, ...], Parameter(name="--sensors", consume_multiple=True)] = (4, 16, 64),
    noise: float = 0.05,
    seeds: int = 1,
    episodes: int | None = None,
    fields: int = 200,
    evaluations: int | None = None,
    workers: Workers = None,
    problem: Path | None = None,
    output: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
) -> None:
    """Train feedback mixers on a few point sensors, and compare them on unseen fields.

    Parameters
    ----------
    counts
        The numbers of sensors, each a square.
    noise
        The sensor noise, relative to the rms reading.
    seeds
        The number of seeds.
    episodes
        The number of episodes of each run, for a trial.
    fields
        The number of unseen fields.
    evaluations
        The budget of the search for the fixed protocol, in forward runs.
    problem
        A TOML problem file or a run directory. The default is the benchmark at Pe = 100.
    """
    with record_input_paths() as input_paths:
        base_problem = None if problem is None else ProblemOptions(problem=problem).resolve_problem()
    report_path = run_sensor_study(
        output.resolve_study_directory("sensors", input_paths),
        problem=base_problem,
        sensors=counts,
        noise=noise,
        seeds=seeds,
        episodes=episodes,
        count=fields,
        evaluations=evaluations,
        workers=workers,
        overwrite=output.overwrite,
        progress=not output.quiet,
    )
    if not output.quiet:
        print(f"Wrote {report_path}")
