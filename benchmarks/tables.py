"""bandits.py, mdp.py and tabular.py: python benchmarks/tables.py [CASE ...]"""

import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from measure import ROOT, choose

sys.path.insert(0, str(ROOT))
import bandits  # noqa: E402
import mdp  # noqa: E402
import tabular  # noqa: E402

SEEDS = range(1000, 1005)
TD = {name: tabular.METHODS[name] for name in tabular.TD_METHODS}


def timed(function, *args, repeats=1, **settings):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function(*args, **settings)
        times.append(time.perf_counter() - started)
    return statistics.median(times), result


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
        (P, R), sweeps, repeats = dense(world), [], 9 if len(world.prob) < 100 else 1
        mdp.value_iteration(mdp.from_arrays(P, R), 0.99, log=sweeps.append)
        us, V = timed(ours, P, R, repeats=repeats)
        them, their_V = timed(theirs, P.swapaxes(0, 1).copy(), R, len(sweeps), repeats=repeats)
        np.testing.assert_allclose(V, their_V, atol=1e-8)
        print(f"{name}: {1e3 * us:.1f} ms; pymdptoolbox {1e3 * them:.1f} ms; {them / us:.1f}x")
    seconds = timed(mdp.value_iteration, lake(200), 0.99)[0]
    tracemalloc.start()
    mdp.value_iteration(lake(200), 0.99)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"200x200 lake: {seconds:.1f} s; {peak:.0f} MB allocated, with Gymnasium's own table")


def control():
    """The TD control methods at their defaults, with the greedy policy scored exactly."""
    for task, limit in (("FrozenLake-v1", 100), ("Taxi-v4", 200), ("CliffWalking-v1", 200)):
        env = gym.make(task)
        world = mdp.from_gym(env)
        for name, method in TD.items():
            policies = [method(env, seed=seed).argmax(axis=1) for seed in SEEDS]
            scores = [
                world.start @ mdp.evaluate_policy(world, pi, 1, horizon=limit) for pi in policies
            ]
            print(
                f"{task}, {name}: median {np.median(scores):.3f} of",
                np.round(scores, 3),
                flush=True,
            )


class Recorder(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.actions = []

    def step(self, action):
        self.actions.append(action)
        return self.env.step(action)


def replay(env, actions):
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def loops():
    """Steps a second of each TD loop, as a share of the bare environment's on the same actions."""
    for task in ("FrozenLake-v1", "Taxi-v4"):
        for name, method in TD.items():
            env = gym.make(task)
            method(recorder := Recorder(env), episodes=1000)
            ours = timed(method, env, episodes=1000, repeats=3)[0]
            bare = timed(replay, env, recorder.actions, repeats=3)[0]
            print(f"{task}, {name}: {len(recorder.actions) / ours:,.0f} steps/s, {bare / ours:.0%}")


def scripts():
    """Each script with no argument, from launch to exit."""
    for script in ("bandits.py", "mdp.py", "tabular.py"):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, ROOT / script]
            seconds = timed(subprocess.run, command, cwd=folder, capture_output=True, check=True)[0]
        print(f"python {script}: {seconds:.1f} s")


if __name__ == "__main__":
    choose(curves, planning, control, loops, scripts)
