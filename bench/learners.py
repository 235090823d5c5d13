"""Speed and results of the DQN. The comparisons with Stable-Baselines3 need the extra `peers`.

python -m bench.learners command      `mixkern train` as a whole command, in baseline episodes
python -m bench.learners paper        seconds per episode of the paper preset
python -m bench.learners wrapper      time to Φ(1) <= 1e-4 at Pe = 100 through a Gymnasium wrapper, beside SB3
python -m bench.learners benchmark    time to Φ(1) <= 4e-3 on the benchmark, beside SB3
python -m bench.learners flows        a DQN with 12 flows, beside local-in-time with the same actions

Each takes up to two minutes, except `benchmark`, which takes three. Further arguments replace the seeds.
"""

import functools
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from tabulate import tabulate
lazy import torch
lazy from stable_baselines3 import DQN
lazy from stable_baselines3.common.env_util import make_vec_env

import mixkern as mk
from bench.cases import make_twelve_flow_problem
from bench.timing import measure_baseline_episode

SEEDS = (101, 102, 103, 104, 105)  # not used to tune the presets
TIMEOUT_SECONDS = 45
EPISODE_LENGTH = 50
PAPER_EPISODES = 64


class OpaqueWrapper(gymnasium.Wrapper):
    """`Mixing-v0` behind a wrapper, so that a learner can use only its spaces, `reset` and `step`."""

    def __init__(self, peclet):
        super().__init__(gymnasium.make("Mixing-v0", peclet=peclet, observation="spectral", radius=5, reward="log"))


def print_table(rows, title, seeds):
    """Print rows of a label and one value for each seed, with their medians."""
    header = (title, *(f"seed {seed}" for seed in seeds), "median")
    print(tabulate([(*row, np.median(row[1:])) for row in rows], header, "github", floatfmt=".3g"))


def run_train_command(*arguments):
    """Return the wall time of `mixkern train` and the Φ(1) that it reports."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "mixkern", "train", "--out", f"{directory}/run", *arguments]
        start_time = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - start_time
        return seconds, json.loads(Path(directory, "run", "result.json").read_text())["mix_variance"]


def report_command(seeds):
    run_train_command("--set", "episodes=64")  # fills the numba cache
    columns = []
    for seed in seeds:
        seconds, mix_variance = run_train_command("--seed", str(seed))
        columns.append((1e3 * mix_variance, seconds, seconds / measure_baseline_episode()))
    print_table(zip(("1000 Φ(1)", "seconds", "baseline episodes"), *columns, strict=True), "mixkern train", seeds)


def time_paper_training(seed, episode_count):
    start_time = time.perf_counter()
    mk.train(preset="paper", seed=seed, episodes=episode_count, progress=False)
    return time.perf_counter() - start_time


def report_paper(seeds):
    """The difference between two run lengths removes the set-up."""
    seeds = seeds[:3]
    time_paper_training(0, 8)
    seconds = [time_paper_training(seed, 8 + PAPER_EPISODES) - time_paper_training(seed, 8) for seed in seeds]
    print_table([("seconds per episode", *np.divide(seconds, PAPER_EPISODES))], "paper preset", seeds)


def run_greedy_episode(env, select_action):
    """Return the final Φ of one episode."""
    observation, _ = env.reset()
    for _ in range(EPISODE_LENGTH):
        observation, *_, info = env.step(select_action(observation))
    return info["mix_variance"]


def train_on_wrapper(peclet, goal, seed, deadline):
    env = OpaqueWrapper(peclet)
    goal_return = math.log(env.reset()[1]["mix_variance"] / goal)
    mixer = mk.train(
        env,
        seed=seed,
        progress=False,
        callback=lambda metrics: metrics.best_score >= goal_return or time.perf_counter() > deadline,
    )
    return run_greedy_episode(env, mixer.act)


def train_on_problem(peclet, goal, seed, deadline):
    mixer = mk.train(
        mk.Problem(peclet=peclet),
        seed=seed,
        progress=False,
        callback=lambda metrics: metrics.best_score <= goal or time.perf_counter() > deadline,
    )
    return mixer.rollout().mix_variance[-1]


def train_sb3(peclet, goal, seed, deadline):
    """The same observations, reward and network width, with 3-step returns and an evaluation every 32 episodes."""
    torch.set_num_threads(1)  # faster than two for a network of this size
    evaluation_env = OpaqueWrapper(peclet)
    model = DQN(
        "MlpPolicy",
        make_vec_env(functools.partial(OpaqueWrapper, peclet), 16),
        learning_rate=1e-3,
        batch_size=256,
        gamma=1.0,
        n_steps=3,
        buffer_size=100_000,
        train_freq=1,
        target_update_interval=800,
        learning_starts=1600,
        policy_kwargs={"net_arch": [128, 128]},
        seed=seed,
        device="cpu",
    )
    model.exploration_schedule = lambda _: float(np.interp(model.num_timesteps, [0, 100_000], [0.5, 0.02]))
    while True:
        model.learn(32 * EPISODE_LENGTH, reset_num_timesteps=False)
        mix_variance = run_greedy_episode(evaluation_env, lambda state: model.predict(state, deterministic=True)[0])
        if mix_variance <= goal or time.perf_counter() > deadline:
            return mix_variance


def time_to_goal(train, peclet, goal, seed):
    """Return the seconds until the greedy policy reaches `goal`, or infinity after the timeout."""
    start_time = time.perf_counter()
    mix_variance = train(peclet, goal, seed, start_time + TIMEOUT_SECONDS)
    return time.perf_counter() - start_time if mix_variance <= goal else math.inf


def report_comparison(train, peclet, goal, seeds):
    learners = {"mixkern": train, "Stable-Baselines3": train_sb3}
    for learner in learners.values():
        time_to_goal(learner, peclet, 0.05, 0)  # imports and compiles
    columns = [[time_to_goal(learner, peclet, goal, seed) for learner in learners.values()] for seed in seeds]
    print_table(zip(learners, *columns, strict=True), f"Seconds to Φ(1) <= {goal}", seeds)


def report_flows(seeds):
    columns = []
    for seed in seeds[:3]:
        problem = make_twelve_flow_problem(seed)
        mixer = mk.train(problem, seed=seed, progress=False)
        local = mk.optimize(problem, method="local-in-time", discrete=True, progress=False)
        columns.append((mixer.rollout().objective[-1], problem.simulate(amplitudes=local.amplitudes).objective[-1]))
    print_table(zip(("DQN", "local-in-time"), *columns, strict=True), "Final H⁻¹ norm", seeds[:3])


REPORTS = {
    "command": report_command,
    "paper": report_paper,
    "wrapper": functools.partial(report_comparison, train_on_wrapper, 100, 1e-4),
    "benchmark": functools.partial(report_comparison, train_on_problem, math.inf, 4e-3),
    "flows": report_flows,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in REPORTS:
        sys.exit(__doc__)
    REPORTS[sys.argv[1]]([int(seed) for seed in sys.argv[2:]] or SEEDS)
