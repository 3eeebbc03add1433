"""How good a table is on a task: exactly, if the task has a model, and otherwise by playing."""

import bisect
import itertools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

import mdp
from mdp import Array

GAMES = 300  # for a score with no model


class Judge:
    """Scores a greedy policy, random play and, given a model, the best policy."""

    def __init__(self, env: Any, evaluate: Any) -> None:
        self.env, self.evaluate = env, evaluate
        self.limit = (env.spec and env.spec.max_episode_steps) or 200
        self.world: Any = None
        if isinstance(env, mdp.Simulator):
            self.world, self.limit = env.world, env.max_steps
        elif is_toy(env):
            self.world = mdp.from_gym(env)

    def greedy(self, Q: Array) -> float:
        if not self.world:
            return float(self.evaluate(self.env, Q, episodes=GAMES).mean())
        return self.exactly(Q.argmax(axis=1))

    def random(self) -> float:
        if not self.world:
            return float(self.evaluate(self.env, episodes=GAMES).mean())
        return self.exactly(mdp.uniform_policy(self.world))

    def verdict(self, Q: Array, gamma: float) -> str:
        """For a score that is no higher than random play's, which may only have taken longer."""
        ours, random = (self.evaluate(self.env, x, gamma=gamma).mean() for x in (Q, 0.0))
        if ours > random:
            return (
                f"but its rewards come sooner: discounted, {ours:.3g} to random play's {random:.3g}"
            )
        return 'that is no better than random play: see "If it does not learn" in docs/tables.md'

    def best(self) -> float:
        return float(self.world.start @ mdp.value_iteration(self.world, 1, horizon=self.limit)[0])

    def exactly(self, policy: Array) -> float:
        V = mdp.evaluate_policy(self.world, policy, 1, horizon=self.limit)
        return float(self.world.start @ V)


def is_toy(env: gym.Env) -> bool:
    """Whether this is one of Gymnasium's own tasks that its table P describes in full."""
    known = type(env.unwrapped) in (CliffWalkingEnv, FrozenLakeEnv, TaxiEnv)
    return known and not mdp.beyond_model(env)


class QuickToy(gym.Env):
    """Plays such a task from its table. A seed gives the very same games, several times faster."""

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_steps = env.spec.max_episode_steps
        self.starts = env.unwrapped.initial_state_distrib.cumsum().tolist()
        P = env.unwrapped.P
        self.table = [[by_chance(P[s][a]) for a in sorted(P[s])] for s in sorted(P)]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        if seed is not None:
            self.draws = draws(seed)
        self.s, self.t = bisect.bisect(self.starts, next(self.draws)), 0
        return self.s, {}

    def step(self, a: int) -> tuple[int, float, bool, bool, dict]:
        edges, outcomes = self.table[self.s][a]
        self.s, r, terminated = outcomes[bisect.bisect(edges, next(self.draws))]
        self.t += 1
        return self.s, r, terminated, self.t == self.max_steps, {}


def by_chance(outcomes: list[tuple]) -> tuple[list[float], list[tuple[int, float, bool]]]:
    edges = list(itertools.accumulate(p for p, *_ in outcomes[:-1]))
    return edges, [(int(s2), r, terminated) for _, s2, r, terminated in outcomes]


def draws(seed: int) -> Iterator[float]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.random(4096).tolist()
