"""The measurements on which both the figures and the claims rest."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixkern.control.actions import ACTION_DIRECTIONS, convert_actions_to_angles
from mixkern.control.evaluation import ConvergedResult, evaluate_protocol
from mixkern.control.problem import Problem
from mixkern.dqn.policy import Mixer
from mixkern.support.parallel import map_indices
from mixkern.support.typing import Array

PECLETS = (100.0, 1000.0, 10_000.0, math.inf)
PAPER_EPISODE_COUNT = 4000
LATE_EPISODE_COUNT = 100
INITIAL_STAGE_END = 0.3  # as fractions of the horizon
MIDDLE_STAGE_END = 0.7
COMPLETELY_RANDOMIZED = "Completely randomised"
RANDOMIZATION_STARTS = {
    COMPLETELY_RANDOMIZED: 0.0,
    "Partially randomised I": INITIAL_STAGE_END,
    "Partially randomised II": MIDDLE_STAGE_END,
}
CONVERGED_FRACTION = 0.9  # of the decrease in log Φ over a training run
SMOOTHING_FRACTION = 0.05  # of the episodes, in the running median
_ROTATION_RATES = np.linspace(0, 30, 121)
_ROTATION_INTERVAL_COUNT = 500
_ROTATION_FINALIST_COUNT = 3


class ProtocolSample(NamedTuple):
    """Protocols, their final Φ on the problem's grid, and the converged value of the median."""

    theta: Array
    final_mix_variances: Array
    median: float
    median_result: ConvergedResult  # of the protocol just above the median, if their number is even


class RotationScan(NamedTuple):
    """The protocols θ = ω t."""

    rates: Array
    final_mix_variances: Array  # on the problem's grid
    best_rate: float  # by the converged values


def format_peclet(peclet: float) -> str:
    """Return a Péclet number as text."""
    return "∞" if math.isinf(peclet) else f"{peclet:g}"


class ProtocolEvaluator:
    """Converged results of protocols, cached under labels that describe them."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.results: dict[str, ConvergedResult] = {}

    def evaluate_protocols(self, problem: Problem, protocols: Mapping[str, Array]) -> list[ConvergedResult]:
        """Return the result of each θ in `protocols`."""
        labels = [label for label in protocols if label not in self.results]

        def evaluate(index: int) -> None:
            self.results[labels[index]] = evaluate_protocol(problem, protocols[labels[index]], workers=self.workers)

        map_indices(evaluate, len(labels), self.workers)
        return [self.results[label] for label in protocols]

    def compute_final_mix_variances(self, problem: Problem, theta: Array) -> Array:
        """Return the final Φ of protocols (count, intervals) on the problem's grid, which serves to rank them."""
        return problem.replace(grid=problem.grid).simulate(theta, workers=self.workers).mix_variance[:, -1]

    def evaluate_sample(self, label: str, problem: Problem, theta: Array) -> ProtocolSample:
        """Rank protocols (count, intervals) on the problem's grid, and refine the one or two at the median."""
        final_mix_variances = self.compute_final_mix_variances(problem, theta)
        middle = np.argsort(final_mix_variances)[(len(theta) - 1) // 2 : len(theta) // 2 + 1]
        results = self.evaluate_protocols(problem, {f"{label}, sample {index}": theta[index] for index in middle})
        median = float(np.mean([result.mix_variance for result in results]))
        return ProtocolSample(theta, final_mix_variances, median, results[-1])


class TrainedMixers:
    """One kind of agent: its mixers by the Péclet number of their training, one for each seed."""

    def __init__(
        self, name: str, problem: Problem, mixers: Mapping[float, Sequence[Mixer]], evaluator: ProtocolEvaluator
    ) -> None:
        self.name = name
        self.mixers = mixers
        self._problem = problem
        self._evaluator = evaluator
        self._results: dict[tuple[float, float], list[ConvergedResult]] = {}

    def get_results(self, trained_at: float = math.inf, used_at: float | None = None) -> list[ConvergedResult]:
        """Return the result of each seed's saved policy at the Péclet number `used_at`, by default its own."""
        used_at = used_at or trained_at
        if (trained_at, used_at) not in self._results:
            problem = self._problem.replace(peclet=used_at)
            protocols = {
                f"{self._describe_run(trained_at, seed)}, at Pe = {format_peclet(used_at)}": get_angles(mixer, problem)
                for seed, mixer in enumerate(self.mixers[trained_at])
            }
            self._results[trained_at, used_at] = self._evaluator.evaluate_protocols(problem, protocols)
        return self._results[trained_at, used_at]

    def get_final_mix_variances(self, trained_at: float = math.inf, used_at: float | None = None) -> Array:
        """Return the final Φ of `get_results`."""
        return np.array([result.mix_variance for result in self.get_results(trained_at, used_at)])

    def replay_episodes(self, peclet: float, seed: int, episodes: Sequence[int]) -> dict[int, ConvergedResult]:
        """Replay training episodes. They are numbered as in the paper's run, and scaled to the length of this one."""
        history = self.mixers[peclet][seed].history
        scale = len(history) / PAPER_EPISODE_COUNT
        numbers = sorted({1 if episode == 1 else max(1, round(scale * episode)) for episode in episodes})
        angles = convert_actions_to_angles(history["actions"][np.array(numbers) - 1])
        labels = [f"{self._describe_run(peclet, seed)}, episode {number}" for number in numbers]
        protocols = dict(zip(labels, angles, strict=True))
        results = self._evaluator.evaluate_protocols(self._problem.replace(peclet=peclet), protocols)
        return dict(zip(numbers, results, strict=True))

    def compute_episode_mix_variances(self, episodes: Sequence[int], peclet: float = math.inf) -> Array:
        """Return the final Φ of `replay_episodes`, as (seed, episode)."""
        replays = (self.replay_episodes(peclet, seed, episodes) for seed in range(len(self.mixers[peclet])))
        return np.array([[result.mix_variance for result in replay.values()] for replay in replays])

    def compute_late_medians(self, peclet: float = math.inf) -> Array:
        """Return each seed's median final Φ over its last training episodes."""
        problem = self._problem.replace(peclet=peclet)
        medians = []
        for seed, mixer in enumerate(self.mixers[peclet]):
            theta = convert_actions_to_angles(mixer.history["actions"][-LATE_EPISODE_COUNT:])
            label = f"{self._describe_run(peclet, seed)}, last episodes"
            medians.append(self._evaluator.evaluate_sample(label, problem, theta).median)
        return np.array(medians)

    def _describe_run(self, peclet: float, seed: int) -> str:
        return f"{self.name} from Pe = {format_peclet(peclet)}, seed {seed}"


def get_angles(mixer: Mixer, problem: Problem) -> Array:
    """Return the angles that `mixer` selects for a problem with two flows."""
    return np.asarray(mixer.compute_protocol(problem).theta)


def find_convergence_episode(final_mix_variances: Array) -> int:
    """Return the episode by which a running median of log Φ has made 90 % of its decrease over the run."""
    window = max(1, round(SMOOTHING_FRACTION * len(final_mix_variances)))
    smoothed = np.median(np.lib.stride_tricks.sliding_window_view(np.log(final_mix_variances), window), axis=1)
    threshold = smoothed[0] - CONVERGED_FRACTION * (smoothed[0] - smoothed.min())
    return int(np.argmax(smoothed <= threshold)) + window // 2 + 1


@dataclass(frozen=True, eq=False)
class ReproductionData:
    """The trained agents, and the experiments at Pe = ∞."""

    problem: Problem
    paper: TrainedMixers | None
    fast: TrainedMixers
    short: TrainedMixers  # the fast agent with fewer episodes
    tuned: TrainedMixers  # the same, starting from the fast agent of the other Péclet number
    sample_count: int
    evaluator: ProtocolEvaluator

    @property
    def agents(self) -> list[TrainedMixers]:
        """The agents whose claims are measured. The figures show the first."""
        return [self.fast] if self.paper is None else [self.paper, self.fast]

    @functools.cached_property
    def rotation_scan(self) -> RotationScan:
        """The protocols θ = ω t, held at their midpoint values over short intervals."""
        midpoints = (np.arange(_ROTATION_INTERVAL_COUNT) + 0.5) * self.problem.horizon / _ROTATION_INTERVAL_COUNT
        theta = np.outer(_ROTATION_RATES, midpoints)
        final_mix_variances = self.evaluator.compute_final_mix_variances(self.problem, theta)
        finalists = np.argsort(final_mix_variances)[:_ROTATION_FINALIST_COUNT]
        protocols = {f"θ = {_ROTATION_RATES[index]:g} t": theta[index] for index in finalists}
        values = [result.mix_variance for result in self.evaluator.evaluate_protocols(self.problem, protocols)]
        return RotationScan(_ROTATION_RATES, final_mix_variances, _ROTATION_RATES[finalists[np.argmin(values)]])

    @functools.cached_property
    def randomized_samples(self) -> dict[str, list[dict[str, ProtocolSample]]]:
        """For each agent, seed and randomized mixer: the trained protocol, continued with random actions."""
        rng = np.random.default_rng(0)
        samples: dict[str, list[dict[str, ProtocolSample]]] = {}
        for agent in self.agents:
            samples[agent.name] = []
            for seed, result in enumerate(agent.get_results()):
                samples[agent.name].append({})
                for name, start in RANDOMIZATION_STARTS.items():
                    theta = randomize_suffix(np.asarray(result.run.theta), start, self.sample_count, rng)
                    label = f"{name}, {agent.name}, seed {seed}"
                    samples[agent.name][seed][name] = self.evaluator.evaluate_sample(label, self.problem, theta)
        return samples

    @property
    def median_random_result(self) -> ConvergedResult:
        """The result of the completely random protocol whose final Φ is the median."""
        return self.randomized_samples[self.agents[0].name][0][COMPLETELY_RANDOMIZED].median_result


def randomize_suffix(theta: Array, start: float, count: int, rng: np.random.Generator) -> Array:
    """Return `count` protocols that follow `theta` for the fraction `start` of its length, and then act randomly."""
    prefix = theta[: round(start * len(theta))]
    actions = rng.integers(len(ACTION_DIRECTIONS), size=(count, len(theta) - len(prefix)))
    last_angle = prefix[-1] if len(prefix) else 0.0
    return np.hstack([np.tile(prefix, (count, 1)), last_angle + convert_actions_to_angles(actions)])
