"""Time and memory at a usual size, and at ten times that: python benchmarks/scale.py (1 minute)"""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from measure import ROOT, launch


class Pick(gym.Env):
    """Pick the marked cell of a board. Each cell is an action, and a taken one is not legal."""

    def __init__(self, side):
        self.observation_space = spaces.Box(0, 2, (side, side), np.int8)
        self.action_space, self.side = spaces.Discrete(side**2), side

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cells = (self.np_random.random(self.side**2) < 0.5).astype(np.int8)
        self.cells[self.np_random.integers(self.side**2)] = 2
        return self.cells.reshape(self.side, -1), {"action_mask": self.cells != 1}

    def step(self, action):
        found, self.cells[action] = self.cells[action] == 2, 1
        info = {"action_mask": self.cells != 1}
        return self.cells.reshape(self.side, -1), float(found), found, False, info


class Steer(gym.Env):
    """Bring a point to the origin, with a continuous action for each of its coordinates."""

    def __init__(self, size):
        self.observation_space = spaces.Box(-5, 5, (size,))
        self.action_space = spaces.Box(-1, 1, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-5, 5, self.action_space.shape)
        return self.x, {}

    def step(self, action):
        self.x = (self.x + action).clip(-5, 5)
        return self.x, -abs(self.x).mean(), False, False, {}


for side in 6, 19:
    gym.register(f"Pick{side}-v0", Pick, max_episode_steps=20, kwargs={"side": side})
for size in 4, 40:
    gym.register(f"Steer{size}-v0", Steer, max_episode_steps=50, kwargs={"size": size})

PPO = "policy_search.py --method ppo"
JOBS = {  # a command with a gap, and what fills it at each size
    "PPO's steps": (PPO + " --env scale:Steer4-v0 --steps {}", 20_000, 200_000),
    "PPO's batch": (PPO + " --env scale:Steer4-v0 --steps 3e4 --batch {}", 600, 6000),
    "PPO's continuous actions": (PPO + " --env scale:Steer{}-v0 --steps 3e4", 4, 40),
    "a board's side, with masks, by PPO": (PPO + " --env scale:Pick{}-v0 --steps 1e4", 6, 19),
    "the same by dqn.py": ("dqn.py --env scale:Pick{}-v0 --steps 6000", 6, 19),
    "the same by a3c.py": ("a3c.py --env scale:Pick{}-v0 --steps 2e4", 6, 19),
    "games that decide on stopping": ("dqn.py --stop-games {}", 20, 200),
}

if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(ROOT / "benchmarks")
    print("| What grows | From, to | Seconds | Peak MB |\n|---|---|---|---|")
    for name, (command, small, large) in JOBS.items():
        a, b = (launch(*command.format(size).split()) for size in (small, large))
        cost = f"{a.seconds:.1f}, {b.seconds:.1f} | {a.megabytes:.0f}, {b.megabytes:.0f}"
        print(f"| {name} | {small:,}, {large:,} | {cost} |", flush=True)
