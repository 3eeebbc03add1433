"""A known model of any size, and the ways in and out of it: arrays, Gymnasium, and a simulator."""

import bisect
import contextlib
import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from nn import Array, BadInput


class Model(NamedTuple):
    """What the lesson's loops read."""

    P: Sparse
    R: Array


@dataclasses.dataclass(eq=False)
class World:
    """The slides' p(s', r | s, a), as four arrays indexed [s, a, outcome].

    A grid's states are numbered row by row from the top left: V.reshape(cells.shape) is the map.
    """

    prob: Array
    next_state: Array
    reward: Array
    done: Array  # this outcome ends the episode
    legal: Array  # [s, a]
    start: Array  # [s]: the chance of starting there
    cells: Array | None = None  # on a grid, each cell's label
    moves: str = "NESW"  # and the direction of each action

    def __post_init__(self) -> None:
        for name in ("prob", "next_state", "reward", "done", "legal"):
            # With s as the fastest axis in memory, sums over outcomes and actions are faster.
            setattr(self, name, np.asfortranarray(getattr(self, name)))
        total = self.prob.sum(axis=2)
        wrong = (self.legal & ~(abs(total - 1) < 1e-6)) | (self.prob < 0).any(axis=2)
        if wrong.any():
            s, a = np.argwhere(wrong)[0]
            fault = f"the chances for state {s}, action {a} sum to {total[s, a]:g}"
            raise BadInput(f"{fault}: they must each be 0 or more, and sum to 1")
        if not (abs(self.reward) < 1e100).all():
            raise BadInput("rewards must be finite numbers, under 1e100")

    @property
    def ends(self) -> Array:
        """The states in which all that is left is to stop, and collect the state's own value."""
        stops = self.done & (self.next_state == np.arange(len(self.prob))[:, None, None])
        return np.asarray((stops | (self.prob == 0)).all(axis=(1, 2)))

    def model(self, illegal: float = -np.inf) -> Model:
        """The world as the lesson takes it. At minus infinity, an illegal action never wins."""
        R = np.where(self.legal, (self.prob * self.reward).sum(axis=2), illegal)
        return Model(Sparse(self.prob * ~self.done, self.next_state), R)


@dataclasses.dataclass
class Sparse:
    """Stands in for P[s, a, s2], and holds only the few s2 that can follow each (s, a)."""

    prob: Array
    next_state: Array

    def __getitem__(self, s: Any) -> Sparse:
        return Sparse(self.prob[s], self.next_state[s])

    def __matmul__(self, V: Array) -> Array:
        return np.einsum("k...,k...", self.prob.T, V.take(self.next_state.T)).T


def from_arrays(
    P: ArrayLike, R: ArrayLike, *, legal: ArrayLike | None = None, start: int = 0
) -> World:
    """A world from P[s, a, s'] and R[s, a] or R[s, a, s'] (handbook §2).

    Unless `legal[s, a]` is given, a row of zeros in P is an illegal action. A state is an end if
    it has no legal action, or if all that it can do is stay where it is for a reward of 0.
    """
    P, R = np.asarray(P, float), np.asarray(R, float)
    if P.ndim == 3 and len(P) != P.shape[1] == P.shape[2]:
        fault = f"with shapes {P.shape} and {R.shape}, P looks like pymdptoolbox's (A, S, S)"
        advice = "pass np.transpose(P, (1, 0, 2)), and R likewise if it has three axes"
        raise BadInput(f"{fault}, and must be (S, A, S): {advice}")
    if P.ndim != 3 or not P.size or len(P) != P.shape[2] or R.shape not in (P.shape, P.shape[:2]):
        wanted = "P[s, a, s'], and R[s, a] or R[s, a, s']"
        raise BadInput(f"give {wanted}, not shapes {P.shape} and {R.shape}")
    possible = P != 0
    legal = np.asarray(possible.any(axis=2) if legal is None else legal, bool)
    if legal.shape != P.shape[:2] or start not in range(len(P)):
        raise BadInput(f"legal must have shape {P.shape[:2]}, and start must be a state")
    possible[~legal] = False
    s, a, s2 = np.unravel_index(np.flatnonzero(possible), P.shape)
    r = R[s, a, s2] if R.ndim == 3 else R[s, a]
    ends = np.ones(len(P), bool)
    ends[s[(s2 != s) | (r != 0)]] = False
    return from_outcomes(s, a, [P[s, a, s2], s2, r, ends[s2]], legal, np.arange(len(P)) == start)


def from_outcomes(s: Array, a: Array, columns: Sequence[Array], legal: Array, start: Any) -> World:
    """A world from columns of chance, next state, reward and done, in order of s and then a."""
    pair = s * legal.shape[1] + a
    outcome = np.arange(len(pair)) - np.searchsorted(pair, pair)  # 0, 1, ... within each (s, a)
    table = np.zeros((4, *legal.shape, outcome.max(initial=0) + 1))
    table[:, s, a, outcome] = columns
    prob, next_state, reward, done = table
    stuck: Any = ~legal.any(axis=1)  # such a state is an end, where any action stops for nothing
    prob[stuck, :, 0], done[stuck], next_state[stuck] = 1, 1, np.flatnonzero(stuck)[:, None, None]
    legal = legal | stuck[:, None]
    return World(prob, next_state.astype(int), reward, done > 0, legal, 1.0 * start)


def from_gym(env: gym.Env) -> World:
    """The model inside FrozenLake, Taxi, CliffWalking, or any environment with a table `P`."""
    inner: Any = env.unwrapped
    if not isinstance(inner, Simulator) and not hasattr(inner, "P"):
        raise BadInput(f"{inner} does not show its model: learn it from play, with tabular.py")
    if cause := beyond_model(env):
        raise BadInput(f"the table P leaves out {cause}: drop that, or learn with tabular.py")
    if isinstance(inner, Simulator):
        return inner.world
    states, actions = inner.observation_space, inner.action_space
    rows = (
        (s - states.start, a - actions.start, p, s2 - states.start, r, done)
        for s, choices in entries(inner.P)
        for a, outcomes in entries(choices)
        for p, s2, r, done in outcomes  # a next state may be listed twice
    )
    table = np.fromiter(rows, (float, 6)).T
    s, a, s2 = table[[0, 1, 3]].astype(int)
    if not (np.isin([s, s2], range(states.n)).all() and np.isin(a, range(actions.n)).all()):
        raise BadInput(f"P must name only states in {states} and actions in {actions}")
    legal = np.zeros((states.n, actions.n), bool)
    legal[s, a] = True
    start = getattr(inner, "initial_state_distrib", np.arange(states.n) == 0)
    world = from_outcomes(s, a, list(table[2:]), legal, np.asarray(start))
    if type(inner).__name__ == "FrozenLakeEnv":
        world.cells, world.moves = np.char.replace(inner.desc.astype(str), "F", "."), "WSEN"
    if type(inner).__name__ == "CliffWalkingEnv":
        world.cells = np.array([*"." * 36, "S", *"#" * 10, "G"]).reshape(4, 12)
    return world


def entries(table: Any) -> list[tuple[int, Any]]:
    return sorted(table.items()) if isinstance(table, dict) else list(enumerate(table))


def beyond_model(env: Any) -> str:
    """What changes an environment's steps behind the back of its table P, if anything does."""
    harmless = "gymnasium.wrappers.common", "gymnasium.wrappers.rendering"  # limits and records
    while isinstance(env, gym.Wrapper):
        step = type(env).step
        if step is not gym.Wrapper.step and step.__module__ not in harmless:
            return f"the wrapper {type(env).__name__}"
        env = env.env
    if getattr(env, "fickle_passenger", False):  # too rare for a little play to be sure to show it
        return "the fickle passenger"
    if hasattr(env, "P") and not env.step.__module__.startswith("gymnasium."):
        with contextlib.suppress(TypeError):  # the old Gym interface cannot be played
            return unlisted_step(copy.copy(env))
    return ""


def unlisted_step(env: Any) -> str:
    """A step that P does not list, if there is one in 5,000 of random play."""
    env.render_mode, rng = None, np.random.default_rng(0)
    s = env.reset(seed=0)[0]
    for _ in range(5000):
        choices, over = [choice for choice in entries(env.P[s]) if choice[1]], True
        if choices:
            a, outcomes = choices[rng.integers(len(choices))]
            s2, r, done, cut, _ = env.step(a)
            listed = [x for p, there, x, ends in outcomes if p and (there, ends) == (s2, done)]
            if not any(math.isclose(x, r, rel_tol=1e-6) for x in listed):
                return f"a step seen in play (action {a}, from state {s} to {s2}, reward {r})"
            over = done or cut
        s = env.reset()[0] if over else s2
    return ""


def add_constant(world: World, c: float) -> World:
    """The same world, with c more reward for every move (slides, gridworld exercise 2)."""
    return dataclasses.replace(world, reward=world.reward + c * ~world.ends[:, None, None])


class Simulator(gym.Env):
    """Any world as a Gymnasium environment. One that has no endings is cut after 100 steps.

    info["action_mask"] marks the legal actions. Gymnasium lets an agent send any action, so an
    illegal one is played as a legal one, chosen at random.
    """

    def __init__(self, world: World, max_steps: int | None = None) -> None:
        self.world, self.max_steps = world, max_steps or (math.inf if world.done.any() else 100)
        self.observation_space = gym.spaces.Discrete(world.legal.shape[0])
        self.action_space = gym.spaces.Discrete(world.legal.shape[1])
        self.starts, self.masks = world.start.cumsum().tolist(), list(world.legal.astype(np.int8))
        self.outcomes: dict[tuple[int, int], tuple[list, list]] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.draw = self.np_random.random
        self.s = bisect.bisect(self.starts, self.draw() * self.starts[-1])
        self.t, self.score = 0, 0.0
        return self.s, {"action_mask": self.masks[self.s].copy()}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        world, pair = self.world, (self.s, int(action))
        if pair not in self.outcomes:  # as lists, which for one entry at a time are faster
            if action not in range(world.legal.shape[1]):
                raise BadInput(f"action must be in {self.action_space}, not {action}")
            if not world.legal[pair]:
                return self.step(self.np_random.choice(np.flatnonzero(world.legal[self.s])))
            columns = (x[pair].tolist() for x in (world.next_state, world.reward, world.done))
            total = world.prob[pair].cumsum()
            self.outcomes[pair] = (total / total[-1]).tolist(), list(zip(*columns, strict=True))
        edges, outcomes = self.outcomes[pair]
        self.s, r, done = outcomes[bisect.bisect(edges, self.draw())]
        self.t += 1
        self.score += r
        return self.s, r, done, self.t >= self.max_steps, {"action_mask": self.masks[self.s].copy()}
