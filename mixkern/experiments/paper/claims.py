"""The paper's statements, each with a measurement and the range in which that agrees."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixkern.control.actions import ANGLE_INCREMENT
from mixkern.control.benchmark import KONISHI_RANGE, MATHEW_VALUE
from mixkern.control.problem import Problem
from mixkern.control.simulation import SimulationResult
from mixkern.experiments.paper.measurements import (
    INITIAL_STAGE_END,
    LATE_EPISODE_COUNT,
    MIDDLE_STAGE_END,
    PAPER_EPISODE_COUNT,
    ReproductionData,
    TrainedMixers,
    find_convergence_episode,
)
from mixkern.lagrangian.stagnation import stagnation_points
from mixkern.support.typing import Array

type Measure = Callable[[TrainedMixers], ArrayLike]  # one value for each seed

FIRST_HALF_EPISODES = (1, 800, 1600)  # those of the paper's Figure 1c
SECOND_HALF_EPISODES = (2400, 3200, 4000)


class Claim(NamedTuple):
    """A statement holds for a seed if its measurement lies from `low` to `high`."""

    statement: str
    measurement: str
    low: float
    high: float
    measure: Measure

    def format_range(self) -> str:
        """Return the range of agreement as text."""
        if self.low == self.high:
            return f"{self.low:g}"
        return f"{self.low:g} or more" if math.isinf(self.high) else f"{self.low:g} to {self.high:g}"

    def format_verdict(self, values: Array) -> str:
        """Return the verdict, with the number of seeds on which the statement holds."""
        agreeing_count = np.count_nonzero((self.low <= values) & (values <= self.high))
        verdict = {0: "disagrees", len(values): "agrees"}.get(int(agreeing_count), "mixed")
        return f"**{verdict}** ({agreeing_count} of {len(values)})"


def get_stage_slice(run: SimulationResult, start: float, stop: float) -> slice:
    """Return the intervals of a run between two fractions of its horizon."""
    interval_count = len(run.times) - 1
    return slice(round(start * interval_count), round(stop * interval_count))


def compute_log_linear_r2(run: SimulationResult) -> float:
    """Return R² of a straight line through log Φ(t) after the initial stage."""
    start = get_stage_slice(run, INITIAL_STAGE_END, 1).start
    return np.corrcoef(run.times[start:], np.log(run.mix_variance[start:]))[0, 1] ** 2


def compute_diagonal_shear_fraction(run: SimulationResult) -> float:
    """Return the fraction of the initial stage in which θ = ±π/4."""
    theta = np.asarray(run.theta)[get_stage_slice(run, 0, INITIAL_STAGE_END)]
    return float(np.isclose(np.abs(theta), ANGLE_INCREMENT).mean())


def fit_rotation_rate(run: SimulationResult) -> float:
    """Return the absolute slope of a straight line through θ(t) in the middle stage."""
    middle = get_stage_slice(run, INITIAL_STAGE_END, MIDDLE_STAGE_END)
    theta = np.asarray(run.theta)[middle]
    return abs(np.polyfit(run.times[middle], theta - theta[0], 1)[0])  # exactly zero for a constant angle


def compute_eight_point_fraction(problem: Problem, run: SimulationResult) -> float:
    """Return the fraction of the middle stage in which the stagnation points are four elliptic and four saddles."""
    amplitudes = run.amplitudes[get_stage_slice(run, INITIAL_STAGE_END, MIDDLE_STAGE_END)]
    expected = ["elliptic"] * 4 + ["saddle"] * 4
    return float(np.mean([sorted(stagnation_points(problem.flow, row).kind) == expected for row in amplitudes]))


def build_claims(data: ReproductionData) -> Sequence[Claim]:
    """Return the claims, which can be measured on either agent."""
    return [*_build_training_claims(), *_build_protocol_claims(data), *_build_diffusion_claims()]


def _build_training_claims() -> list[Claim]:
    return [
        Claim(
            "Episode 4000 ends with 3e-3 < Φ(1) < 4e-3",
            "Φ(1) of the last episode",
            *KONISHI_RANGE,
            lambda agent: agent.compute_episode_mix_variances([PAPER_EPISODE_COUNT])[:, 0],
        ),
        Claim(
            "The same, for a typical late episode",
            f"median Φ(1) of the last {LATE_EPISODE_COUNT} episodes",
            *KONISHI_RANGE,
            TrainedMixers.compute_late_medians,
        ),
        Claim(
            "The same, for the trained mixer",
            "Φ(1) of the saved policy, the best snapshot",
            *KONISHI_RANGE,
            TrainedMixers.get_final_mix_variances,
        ),
        Claim(
            "The first half of the training stays above Mathew's 6e-3",
            "lowest Φ(1) of episodes 1, 800 and 1600",
            MATHEW_VALUE,
            math.inf,
            lambda agent: agent.compute_episode_mix_variances(FIRST_HALF_EPISODES).min(axis=1),
        ),
        Claim(
            "In contrast, the second half is lower",
            "highest Φ(1) of episodes 2400, 3200 and 4000",
            0,
            MATHEW_VALUE,
            lambda agent: agent.compute_episode_mix_variances(SECOND_HALF_EPISODES).max(axis=1),
        ),
    ]


def _build_protocol_claims(data: ReproductionData) -> list[Claim]:
    def measure_each_run(measure: Callable[[SimulationResult], float]) -> Measure:
        return lambda agent: [measure(result.run) for result in agent.get_results()]

    def get_randomized_medians(agent: TrainedMixers) -> Array:
        """Return the median final Φ as (seed, randomized mixer)."""
        samples = data.randomized_samples[agent.name]
        return np.array([[sample.median for sample in seed_samples.values()] for seed_samples in samples])

    def compute_smallest_rank_ratio(agent: TrainedMixers) -> Array:
        medians = get_randomized_medians(agent)
        return (medians[:, :-1] / medians[:, 1:]).min(axis=1)

    return [
        Claim(
            "Φ decays exponentially after t = 0.3",
            "R² of a line through log Φ(t)",
            0.95,
            1,
            measure_each_run(compute_log_linear_r2),
        ),
        Claim(
            "Initial stage: θ = π/4 until t = 0.3",
            "fraction of that time at θ = ±π/4",
            0.8,
            1,
            measure_each_run(compute_diagonal_shear_fraction),
        ),
        Claim(
            "Middle stage: θ rotates at ω ≈ 16 until t = 0.7",
            "absolute slope of θ(t)",
            14,
            18,
            measure_each_run(fit_rotation_rate),
        ),
        Claim(
            "The best constant rate is ω ≈ 16",
            "best ω from 0 to 30; no agent",
            15,
            17,
            lambda _: [data.rotation_scan.best_rate],
        ),
        Claim(
            "The flow has eight stagnation points, half elliptic and half saddles",
            "fraction of the middle stage in which it has",
            1,
            1,
            measure_each_run(lambda run: compute_eight_point_fraction(data.problem, run)),
        ),
        Claim(
            "Randomised mixers rank: complete worst, then I, then II",
            "smaller ratio of successive median Φ(1)",
            1,
            math.inf,
            compute_smallest_rank_ratio,
        ),
        Claim(
            "The last stage does not matter",
            "median Φ(1) of mixer II over the trained mixer's",
            0,
            1.1,
            lambda agent: get_randomized_medians(agent)[:, -1] / agent.get_final_mix_variances(),
        ),
    ]


def _build_diffusion_claims() -> list[Claim]:
    def measure_convergence(peclet: float) -> Measure:
        return lambda agent: [find_convergence_episode(mixer.history["mix_variance"]) for mixer in agent.mixers[peclet]]

    def measure_transfer(trained_at: float, used_at: float) -> Measure:
        def compute_ratios(agent: TrainedMixers) -> Array:
            native_median = np.median(agent.get_final_mix_variances(used_at))
            return agent.get_final_mix_variances(trained_at, used_at) / native_median

        return compute_ratios

    return [
        Claim(
            "Training converges near episode 1200 at Pe = 100",
            "episode by which the training episodes have made 90 % of their decrease in log Φ(1)",
            900,
            1500,
            measure_convergence(100.0),
        ),
        Claim("Training converges near episode 3000 at Pe = ∞", "the same", 2250, 3750, measure_convergence(math.inf)),
        Claim(
            "A mixer from Pe = ∞ does as well at Pe = 100",
            "its Φ(1) over the median of the mixers trained there",
            0,
            2,
            measure_transfer(math.inf, 100.0),
        ),
        Claim("A mixer from Pe = 100 fails at Pe = ∞", "the same", 1.25, math.inf, measure_transfer(100.0, math.inf)),
    ]
