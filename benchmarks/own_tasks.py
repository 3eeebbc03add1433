"""Tasks of the kinds that students write, in units of their own. No preset knows them.

PYTHONPATH=benchmarks python dqn.py --env own_tasks:Boiler-v0
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Boiler(gym.Env):
    """Keep a tank near 340 K while its tap runs at random. The reward is a cost, in joules."""

    observation_space, action_space = spaces.Box(273, 400, (1,)), spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.kelvin = 300.0
        return np.array([self.kelvin], np.float32), {}

    def step(self, action):
        self.kelvin = np.clip(self.kelvin + 3 * action - self.np_random.uniform(0, 6), 273, 400)
        cost = 2e4 * action + 5e3 * abs(self.kelvin - 340)
        return np.array([self.kelvin], np.float32), -cost, False, False, {}


class Worm(gym.Env):
    """Snake on one 7x10 board of small integers: 1 is the body, 2 the head and 3 the food."""

    observation_space, action_space = spaces.Box(0, 3, (7, 10), np.int64), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cells, self.food = [(3, 3), (3, 4)], None
        return self.show(), {}

    def show(self):
        board = np.zeros((7, 10), np.int64)
        board[tuple(np.transpose(self.cells))] = 1
        board[self.cells[-1]] = 2
        if self.food is None:
            self.food = tuple(self.np_random.choice(np.argwhere(board == 0)).tolist())
        board[self.food] = 3
        return board

    def step(self, action):
        y, x = self.cells[-1]
        head = [(y - 1, x), (y, x + 1), (y + 1, x), (y, x - 1)][action]
        if head in self.cells[1:] or not (0 <= head[0] < 7 and 0 <= head[1] < 10):
            return self.show(), -10.0, True, False, {}
        if head == self.food:
            self.cells, self.food = [*self.cells, head], None
            return self.show(), 10.0, len(self.cells) == 69, False, {}
        self.cells = [*self.cells[1:], head]
        return self.show(), 0.0, False, False, {}


class ThreeInARow(gym.Env):
    """Drop discs into a 4x5 rack against a random player. A full column is not a legal move."""

    observation_space, action_space = spaces.MultiBinary((2, 4, 5)), spaces.Discrete(5)
    LINES = np.array(
        [
            [5 * (y + i * dy) + x + i * dx for i in range(3)]
            for y, x in np.ndindex(4, 5)
            for dy, dx in ((0, 1), (1, 0), (1, 1), (1, -1))
            if y + 2 * dy < 4 and 0 <= x + 2 * dx < 5
        ]
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rack, self.heights = np.zeros((2, 4, 5), np.int8), np.zeros(5, int)
        self.drop(1, self.np_random.integers(5))
        return self.rack, {"action_mask": self.heights < 4}

    def drop(self, player, column):
        self.rack[player, self.heights[column], column] = 1
        self.heights[column] += 1
        return float(self.rack[player].take(self.LINES).all(axis=1).any())

    def step(self, action):
        r = self.drop(0, action)
        if not r and self.heights.min() < 4:
            r = -self.drop(1, self.np_random.choice(np.flatnonzero(self.heights < 4)))
        mask = self.heights < 4
        return self.rack, r, bool(r) or not mask.any(), False, {"action_mask": mask}


def odd_cartpole():
    """CartPole with each number in other units. The best score is 0.5."""
    env = gym.make("CartPole-v1", disable_env_checker=True).unwrapped
    units, space = np.array([1e6, 1e-4, 1e-8, 3e2], np.float32), spaces.Box(-np.inf, np.inf, (4,))
    env = gym.wrappers.TransformObservation(env, lambda s: s * units, space)
    return gym.wrappers.TransformReward(env, lambda r: r / 1000)


gym.register("Boiler-v0", Boiler, max_episode_steps=100)
gym.register("Worm-v0", Worm, max_episode_steps=500)
gym.register("ThreeInARow-v0", ThreeInARow)
gym.register("OddCartPole-v0", odd_cartpole, max_episode_steps=500)
