"""bandits.py, mdp.py and tabular.py: python benchmarks/tables.py [CASE ...]"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from measure import ROOT, choose

sys.path.insert(0, str(ROOT))
import bandits
import mdp
import tabular

SEEDS = range(4000, 4020)
TD = [tabular.q_learning, tabular.double_q_learning, tabular.sarsa, tabular.expected_sarsa]


def timed(function, *args, repeats=1, **settings):
    """The median processor time, which a busy machine disturbs less than the clock's."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        result = function(*args, **settings)
        times.append(time.process_time() - started)
    return statistics.median(times), result


def launch(script, *flags, folder):
    """The processor time of a command; on Windows, which does not count it, the clock's."""
    command, before, started = [sys.executable, ROOT / script, *flags], os.times(), time.time()
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return sum(os.times()[2:4]) - sum(before[2:4]) or time.time() - started


def plain_loop(means, steps=1000, epsilon=0.1):
    """The slides' pseudocode, one run and one step at a time."""
    rng, rewards = np.random.default_rng(0), np.zeros((steps, len(means)))
    for run, q in enumerate(means):
        Q, N = np.zeros((2, len(q)))
        for t in range(steps):
            if rng.random() < epsilon:
                a = rng.integers(len(q))
            else:
                a = rng.choice(np.flatnonzero(Q.max() == Q))
            rewards[t, run] = r = rng.normal(q[a])
            N[a] += 1
            Q[a] += (r - Q[a]) / N[a]
    return rewards


def curves():
    """One bandit curve at the slides' size, beside a plain loop over runs."""
    means = bandits.testbed(2000, 10)
    ours, theirs = timed(bandits.epsilon_greedy, means, repeats=5)[0], timed(plain_loop, means)[0]
    print(f"epsilon-greedy: {ours:.3f} s; plain loop {theirs:.1f} s; {theirs / ours:.0f}x")
    for method in (bandits.ucb, bandits.gradient):
        print(f"{method.__name__}: {timed(method, means, repeats=3)[0]:.3f} s")
    for runs, arms in ((20_000, 10), (2000, 100)):
        seconds = timed(bandits.epsilon_greedy, bandits.testbed(runs, arms))[0]
        print(f"epsilon-greedy, {runs} runs of {arms} arms: {seconds:.2f} s")


def lake(side):
    return mdp.from_gym(gym.make("FrozenLake-v1", desc=generate_random_map(side, 0.9, seed=0)))


def dense(world):
    """P[s, a, s'] and R[s, a], with one more state that all endings lead to."""
    n, actions = world.legal.shape
    P, R = np.zeros((n + 1, actions, n + 1)), np.zeros((n + 1, actions))
    s, a, _ = np.indices(world.prob.shape)
    np.add.at(P, (s, a, np.where(world.done, n, world.next_state)), world.prob)
    P[n, :, n], R[:n] = 1, (world.prob * world.reward).sum(axis=2)
    return P, R


def planning():
    """Value iteration beside pymdptoolbox. Both start from dense arrays and do the same sweeps."""
    from mdptoolbox.mdp import ValueIteration

    def ours(P, R):
        return mdp.value_iteration(mdp.from_arrays(P, R), 0.99)[0]

    def theirs(P, R, sweeps):
        solver = ValueIteration(P, R, 0.99)
        solver.max_iter, solver.thresh = sweeps, -1  # its own rule stops with V off by a constant
        solver.run()
        return solver.V

    worlds = {"robot": mdp.robot(), "5x5 grid": mdp.gridworld(), "4x4 lake": lake(4)}
    worlds |= {"Taxi": mdp.from_gym(gym.make("Taxi-v4")), "40x40 lake": lake(40)}
    for name, world in worlds.items():
        (P, R), sweeps, repeats = dense(world), [], 15 if len(world.prob) < 100 else 3
        mdp.value_iteration(mdp.from_arrays(P, R), 0.99, log=sweeps.append)
        us, V = timed(ours, P, R, repeats=repeats)
        them, their_V = timed(theirs, P.swapaxes(0, 1).copy(), R, len(sweeps), repeats=repeats)
        np.testing.assert_allclose(V, their_V, atol=1e-8)
        times = f"{1e3 * us:.1f} ms; pymdptoolbox {1e3 * them:.1f} ms; {them / us:.1f}x"
        print(f"{name}, {len(sweeps)} sweeps: {times}")
    seconds = timed(mdp.value_iteration, lake(200), 0.99)[0]
    tracemalloc.start()
    mdp.value_iteration(lake(200), 0.99)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"200x200 lake: {seconds:.1f} s; {peak:.0f} MB allocated, with Gymnasium's own table")


def control():
    """The TD control methods at their defaults, with the greedy policy scored exactly."""
    tasks = ("FrozenLake-v1", 100, {}), ("Taxi-v4", 200, {})
    for task, limit, settings in (*tasks, ("CliffWalking-v1", 200, {"epsilon": 0.1})):
        world = mdp.from_gym(gym.make(task))
        env = mdp.Simulator(world, gym.spec(task).max_episode_steps)
        for method in TD:
            tables = [method(env, mask=False, seed=seed, **settings) for seed in SEEDS]
            values = [mdp.evaluate_policy(world, Q.argmax(1), 1, horizon=limit) for Q in tables]
            scores = np.round(np.array(values) @ world.start, 3)
            print(
                f"{task}, {method.__name__}: median {np.median(scores)} of {np.sort(scores)}",
                flush=True,
            )


def windy_grid():
    """Sutton and Barto's example 6.5. The shortest way takes 15 steps."""
    P, wind = np.zeros((70, 4, 70)), [0, 0, 0, 1, 1, 1, 2, 2, 1, 0]
    for row, column, a in np.ndindex(7, 10, 4):
        down, right = list(mdp.MOVES.values())[a]
        s2 = 10 * np.clip(row + down - wind[column], 0, 6) + np.clip(column + right, 0, 9)
        P[10 * row + column, a, s2] = 1
    P[37] = 0  # the goal
    return mdp.Simulator(mdp.from_arrays(P, np.full((70, 4), -1.0), start=30), 1000)


def hard():
    """The table methods at their defaults, on the tasks that they find hardest (5 minutes)."""
    car = tabular.Bins(gym.make("MountainCar-v0"), 20)
    cliff = mdp.Simulator(mdp.from_gym(gym.make("CliffWalking-v1")), 1000)
    for name, env, method, seeds, games in (
        ("the cliff", cliff, tabular.double_q_learning, SEEDS, 1),
        ("the windy grid", windy_grid(), tabular.sarsa, SEEDS, 1),
        ("MountainCar in 20 bins", car, tabular.expected_sarsa, SEEDS[:5], 100),
    ):
        tables = [method(env, seed=seed) for seed in seeds]
        scores = [tabular.evaluate(env, Q, episodes=games).mean() for Q in tables]
        print(f"{name}, {method.__name__}: {np.sort(scores).round()}", flush=True)


def scripts():
    """Each script with no argument, from launch to exit."""
    for script in ("bandits.py", "mdp.py", "tabular.py"):
        with tempfile.TemporaryDirectory() as folder:
            print(f"python {script}: {launch(script, folder=folder):.1f} s")


def gifs():
    """--gif on the cliff, and on an open map of 5 and of 50 cells a side."""
    commands = [["tabular.py", "cliff"]]
    with tempfile.TemporaryDirectory() as folder:
        for side in (5, 50):
            rows = ["S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G"]
            Path(folder, f"{side}.txt").write_text("\n".join(rows))
            commands += [[script, "map", f"{side}.txt"] for script in ("mdp.py", "tabular.py")]
        for command in commands:
            seconds = launch(*command, "--gif", "a.gif", folder=folder)
            size = Path(folder, "a.gif").stat().st_size / 1e6
            print(f"python {' '.join(command)} --gif: {seconds:.1f} s, {size:.1f} MB", flush=True)


if __name__ == "__main__":
    choose(curves, planning, control, hard, scripts, gifs)
