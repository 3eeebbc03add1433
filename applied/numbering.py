"""A task as a table needs it: numbered states, legal actions only, and bins for real numbers."""

import bisect
import itertools
import math
from collections import defaultdict
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import environments
from applied.checks import check
from applied.games import Checked
from nn import BadInput

# With no known time limit, a policy can walk for ever. Once an episode has been cut at the usual
# limit, which leaves room for an environment that keeps its own time, the rest are cut here.
CUT = 1000


class Numbered:
    """Where some actions are illegal, the state is (s, legal), and action i stands for legal[i]."""

    def __init__(self, env: Any, seed: int, mask: bool | None, per_action: bool) -> None:
        space = env.action_space
        if not isinstance(space, spaces.Discrete):
            advice = "use environments.NumberedActions(env)"
            if isinstance(space, spaces.Box):
                advice = "use gym.wrappers.DiscretizeAction(env, 5)"
            raise BadInput(f"a table needs Discrete actions, not {space}: {advice}")
        self.first_action, self.actions = int(space.start), tuple(range(space.n))
        if isinstance(env.observation_space, spaces.Dict):
            env = environments.Flattened(env)
        if isinstance(env.observation_space, spaces.MultiBinary):
            env = gym.wrappers.FlattenObservation(env)
        self.lows, self.sizes = counters(env.observation_space)
        if math.prod(self.sizes) * len(self.actions) > 20_000_000:
            advice = "use fewer bins or a smaller observation, or else dqn.py"
            raise BadInput(f"the table would have over 20,000,000 entries: {advice}")
        self.checked, self.seed, self.per_action = Checked(env, obey=mask), seed, per_action
        self.checked.is_array = False  # `number` looks at each observation, and only once
        if getattr(env.unwrapped, "max_steps", None) not in (None, math.inf):  # as Simulator has
            self.checked.limit = math.inf
        limited = any(type(x) is gym.wrappers.TimeLimit for x in environments.wrappers(env))
        self.endless, self.needs_mask = not limited, bool(mask)
        self.episode, self.legal = 0, self.actions
        self.numbers: dict[Any, int] = {}
        self.ever_legal: dict[int, set[int]] = defaultdict(set)

    score = property(lambda self: self.checked.score)

    def reset(self) -> tuple[Any, dict]:
        self.episode, self.terminated = self.episode + 1, False
        observation, info = self.checked.reset(seed=self.seed if self.episode == 1 else None)
        if self.needs_mask and self.checked.mask is None:
            raise BadInput("this environment gives no action_mask: leave mask out")
        return self.observe(observation), info

    def step(self, i: int) -> tuple[Any, float, bool, bool, dict]:
        self.a, checked = self.legal[i], self.checked
        observation, self.r, self.terminated, truncated, info = checked.step(
            self.first_action + self.a
        )
        if truncated and self.endless and checked.t >= checked.limit:
            checked.limit = CUT
        return self.observe(observation), self.r, self.terminated, truncated, info

    def observe(self, observation: Any) -> Any:
        key, mask = observation, self.checked.mask
        if type(key) is not int and type(key) is not tuple:
            key = tuple(np.ravel(key).tolist())
        if key not in self.numbers:
            self.numbers[key] = self.number(observation)
        self.s, self.legal = self.numbers[key], self.actions
        if self.terminated:
            return self.s
        if mask is not None:
            self.legal = tuple(itertools.compress(self.actions, mask.tolist()))
        if self.per_action and (mask is not None or self.s in self.ever_legal):
            self.ever_legal[self.s].update(self.legal)
        return (self.s, self.legal) if self.per_action and self.legal != self.actions else self.s

    def number(self, observation: Any) -> int:
        values = np.ravel(observation)
        if len(values) == len(self.sizes):
            index = values - self.lows
            if ((index >= 0) & (index < self.sizes) & (index == index.round())).all():
                return int(np.ravel_multi_index(tuple(index.astype(int)), self.sizes))
        remedy = f"it is outside {self.checked.observation_space}"
        raise self.checked.fault(f"the observation {observation}", remedy)


class Bins(gym.ObservationWrapper):
    """Cuts each number of a Box into equal bins, so that a table can hold it.

    Where the Box has no bound, the bins cover 98% of random play, and the outer two take the rest.
    """

    def __init__(self, env: Any, bins: int) -> None:
        super().__init__(env)
        box = env.observation_space
        if not isinstance(box, spaces.Box):
            raise BadInput(f"bins are for a Box of numbers, not {box}: leave them out")
        check(bins=bins)
        game, observations, rewards = Checked(env), [], list[float]()
        game.reset(seed=0)  # a fixed seed keeps the bins the same
        game.action_space.seed(1)
        for _ in range(5000):
            observation, r, *_ = game.step(environments.random_action(game, game.mask))
            observations.append(observation.ravel())
            rewards.append(r)
            if game.over:
                game.reset()
        self.mean_reward: float = float(np.mean(rewards))
        bounds = np.array([box.low.ravel(), box.high.ravel()], float)
        unbounded = abs(bounds) > 1e18  # the largest float or integer often stands for infinity
        bounds[unbounded] = np.quantile(observations, [0.01, 0.99], axis=0)[unbounded]
        self.edges: list[list[float]] = np.linspace(*bounds, bins + 1)[1:-1].T.tolist()
        self.observation_space = spaces.MultiDiscrete([bins] * len(self.edges))

    def observation(self, observation: Any) -> Any:
        values = np.ravel(observation).tolist()
        if not math.isfinite(sum(values)):
            return observation  # left for the learner to refuse, since it knows the step
        return tuple(map(bisect.bisect, self.edges, values, strict=False))


def first_value(env: Any, gamma: float) -> float:
    """Where Q starts: at 0, or on bins at what random play would earn if it never ended.

    Bins blur states, and from too low a start they keep to the first action that pays.
    """
    if isinstance(env, Bins):
        return max(env.mean_reward, 0) / max(1 - gamma, 1 / CUT)
    return first_value(env.env, gamma) if isinstance(env, gym.Wrapper) else 0.0


def counters(space: gym.Space) -> tuple[list[int], tuple[int, ...]]:
    """The lowest value of each whole number in an observation, and how many values it has."""
    if isinstance(space, spaces.Tuple) and all(isinstance(x, spaces.Discrete) for x in space):
        space = spaces.MultiDiscrete([x.n for x in space], start=[x.start for x in space])
    if isinstance(space, spaces.Discrete):
        return [int(space.start)], (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.ravel().tolist(), tuple(space.nvec.ravel().tolist())
    if isinstance(space, spaces.Box) and space.dtype.kind in "iub":
        sizes = space.high.astype(float) - space.low + 1
        return space.low.astype(int).ravel().tolist(), tuple(map(int, sizes.flat))
    advice = "cut it into bins with --bins 10 or tabular.Bins(env, 10), or use dqn.py"
    if not isinstance(space, spaces.Box):
        advice = "wrap it in gym.wrappers.FlattenObservation(env), or use dqn.py"
    raise BadInput(f"a table needs whole numbers, not this {type(space).__name__}: {advice}")
