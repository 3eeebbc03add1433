"""Known models (slides, sections 3 and 4; handbook §2): policy and value iteration.

  python mdp.py                       the slides' two worlds, and FrozenLake
  python mdp.py robot --sweeps 3      value iteration, with its first three sweeps
  python mdp.py map FILE --slip 0.2 --step-reward -0.04 --gamma 0.9     a grid of your own

A map has a row per line, with cells parted by blanks or commas: . is free, # a wall, S the start,
and a number an end state with that value.

Copy this file alone. In homework:

    import gymnasium as gym
    import mdp

    world = mdp.from_gym(gym.make("FrozenLake-v1"))  # or gridworld(), robot(), from_map(text)
    V, policy = mdp.value_iteration(world, gamma=0.99)  # policy[s, a] is the chance of a in s
    print(mdp.as_text(world, V, policy))
    wins = mdp.evaluate_policy(world, policy, gamma=1, horizon=100)[0]  # within the time limit
"""

from __future__ import annotations

import argparse
import bisect
import csv
import dataclasses
import inspect
import itertools
import math
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Log = Callable[..., object] | None

THETA = 1e-10  # leaves an error under theta * gamma / (1 - gamma), which is 1e-7 at gamma = .999
MAX_SWEEPS = 100_000
MAX_SOLVED = 5000  # states in a linear solve, whose matrix has states**2 entries
MOVES = {"N": (-1, 0), "E": (0, 1), "S": (1, 0), "W": (0, -1)}  # as (rows, columns)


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
        for s, a in np.argwhere(
            self.legal & ~(abs(total - 1) < 1e-6) | (self.prob < 0).any(axis=2)
        ):
            raise ValueError(
                f"the chances for state {s}, action {a} sum to {total[s, a]:g}:"
                " they must each be 0 or more, and sum to 1"
            )
        if not (abs(self.reward) < 1e100).all():
            raise ValueError("rewards must be finite numbers, under 1e100")

    @property
    def ends(self) -> Array:
        """The states in which all that is left is to stop, and collect the state's own value."""
        stops = self.done & (self.next_state == np.arange(len(self.prob))[:, None, None])
        return np.asarray((stops | (self.prob == 0)).all(axis=(1, 2)))


def backup(world: World, V: Array, gamma: float, s: Any = ...) -> Array:
    """q(s, a) = sum of p(s', r | s, a) [r + gamma V(s')], for every state or for state s alone."""
    V2 = np.where(world.done[s], 0, V[world.next_state[s]])  # nothing follows an ending
    return np.asarray((world.prob[s] * (world.reward[s] + gamma * V2)).sum(axis=-1))


def action_values(world: World, V: Array, gamma: float, s: Any = ...) -> Array:
    """q from v (equation 3). An illegal action is worth minus infinity, not 0."""
    return np.where(world.legal[s], backup(world, V, gamma, s), -np.inf)


def evaluate_policy(
    world: World,
    policy: ArrayLike,  # policy[s, a], or one action per state
    gamma: float = 0.9,
    *,
    method: str | None = None,  # "solve", "two-arrays" or "in-place"; if none, whichever suits
    theta: float = THETA,
    horizon: int | None = None,  # count only the rewards of this many steps
    log: Log = None,  # log(V) after each sweep
) -> Array:
    """The value of a policy: the solution of equation 2 (slides, "policy evaluation")."""
    check(gamma, theta, horizon)
    pi = as_policy(world, policy)
    if method is None:
        method = "two-arrays" if horizon or log or theta != THETA or len(pi) > 2000 else "solve"
    if method not in (["two-arrays"] if horizon else ["solve", "two-arrays", "in-place"]):
        raise ValueError(
            f"method must be solve, two-arrays or (with no horizon) in-place, not {method!r}"
        )
    if method == "solve":
        return solve(world, pi, gamma)
    if gamma == 1 and not horizon:
        finite_actions(chain(world, pi))

    def bellman(V: Array, s: Any) -> Any:
        return (pi[s] * backup(world, V, gamma, s)).sum(axis=-1)

    order = range(len(pi)) if method == "in-place" else None
    V, settled = sweep(world, bellman, theta, order, horizon, MAX_SWEEPS, log)
    return V if settled else solve(world, pi, gamma)


def value_iteration(
    world: World,
    gamma: float = 0.9,
    *,
    theta: float = THETA,
    in_place: bool | Sequence[int] = False,  # True, or the order in which to visit the states
    horizon: int | None = None,  # the best within this many steps, and the policy for the first
    log: Log = None,  # log(V) after each sweep
) -> tuple[Array, Array]:
    """The optimal values and policy, by repeating equation 4 (slides, "value iteration")."""
    check(gamma, theta, horizon)
    states = range(len(world.prob))
    order = states if in_place is True else None if in_place is False else in_place
    if order is not None and (horizon or sorted(order) != list(states)):
        raise ValueError("in_place must be True or list every state once, and have no horizon")
    if gamma == 1 and not horizon:
        finite_actions(world)

    def bellman(V: Array, s: Any) -> Any:
        return action_values(world, V, gamma, s).max(axis=-1)

    if horizon:
        V = sweep(world, bellman, theta, None, horizon - 1, 0, log)[0]
        return bellman(V, ...), spread(ties(world, V, gamma))
    V, settled = sweep(
        world, bellman, theta, order, None, MAX_SWEEPS // (10 if gamma == 1 else 1), log
    )
    policy = greedy_policy(world, V, gamma)
    # With no discount, sweeps can rise for ever, or settle on values that no policy earns.
    return (V, policy) if settled and policy.any(axis=1).all() else policy_iteration(world, gamma)


def policy_iteration(world: World, gamma: float = 0.9, *, log: Log = None) -> tuple[Array, Array]:
    """Evaluate and improve in turn (slides, "policy improvement"). log(V, policy) sees a round."""
    check(gamma)
    policy = uniform_policy(world) if gamma < 1 else spread(finite_actions(world))
    while True:
        V = evaluate_policy(world, policy, gamma)
        if log:
            log(V, policy)
        q = action_values(world, V, gamma)
        # Change only where that is a real gain, or tied actions could take turns for ever.
        gains = q.max(axis=1) > V + 1e-11 * abs(V).max() + (len(V) > 2000) * 10 * THETA
        if not gains.any():
            best = greedy_policy(world, V, gamma)
            return V, np.where(best.any(axis=1, keepdims=True), best, policy)
        policy = np.where(gains[:, None], np.eye(q.shape[1])[q.argmax(axis=1)], policy)


def sweep(
    world: World,
    bellman: Callable[[Array, Any], Any],
    theta: float,
    order: Sequence[int] | None,
    horizon: int | None,
    limit: int,
    log: Log,
) -> tuple[Array, bool]:
    """Apply a Bellman operator until no value changes by over theta; say if it came to that."""
    V = np.zeros(len(world.prob))
    if horizon is None:
        V = np.where(world.ends, bellman(V, ...), 0)  # as on the slides, ends start at their value
    for _ in range(limit if horizon is None else horizon):
        old = V
        if order is None:
            V = bellman(old, ...)  # two arrays: every state at once, from the old values
        else:
            V = old.copy()
            for s in order:
                V[s] = bellman(V, s)  # in place: each new value is used at once
        if log:
            log(V)
        if horizon is None and abs(V - old).max() <= theta:
            return V, True
    return V, horizon is not None


def solve(world: World, policy: Array, gamma: float) -> Array:
    """V = (I - gamma P)^-1 R, with P and R averaged over the policy's actions."""
    n, walk = len(policy), chain(world, policy)
    if n > MAX_SOLVED:
        raise ValueError(f"{n:,} states are too many to solve for: use sweeps, and a lower gamma")
    P, R = np.zeros((n, n)), (walk.prob * walk.reward).sum(axis=(1, 2))
    np.add.at(P, (np.arange(n)[:, None, None], walk.next_state), walk.prob * ~walk.done)
    if gamma == 1:
        finite_actions(walk)
        P[idle_actions(walk, walk.legal)[:, 0]] = 0  # worth 0; looping, they make I - P singular
    return np.linalg.solve(np.eye(n) - gamma * P, R)


def greedy_policy(world: World, V: Array, gamma: float = 0.9) -> Array:
    """Policy improvement: the best actions under V, with equal chances where they tie."""
    best = ties(world, V, gamma)
    if gamma == 1:  # waiting costs nothing then, and ties with the move that gets somewhere
        idle = idle_actions(world, best & (abs(V) < 1e-9)[:, None])
        best = idle | progress(world, best, idle.any(axis=1))
    return spread(best)


def ties(world: World, V: Array, gamma: float) -> Array:
    q = action_values(world, np.asarray(V, float), gamma)
    best = q.max(axis=1, keepdims=True)
    return np.asarray(q >= best - 1e-8 * abs(best) - 1e-14 * abs(best).max())


def uniform_policy(world: World) -> Array:
    return spread(world.legal)


def spread(actions: Array) -> Array:
    return np.asarray(actions / np.maximum(actions.sum(axis=1, keepdims=True), 1))


def as_policy(world: World, policy: ArrayLike) -> Array:
    pi = np.asarray(policy, float)
    if pi.shape == world.legal.shape[:1]:
        pi = 1.0 * (pi[:, None] == np.arange(world.legal.shape[1]))
    if pi.shape != world.legal.shape or not (pi >= 0).all():
        raise ValueError(
            f"policy must be chances of shape {world.legal.shape}, or one action per state"
        )
    for s in np.flatnonzero(
        abs((pi * world.legal).sum(axis=1) - 1) + (pi * ~world.legal).sum(axis=1) > 1e-6
    ):
        raise ValueError(f"in state {s}, the policy must give legal actions chances that sum to 1")
    return np.asfortranarray(pi)


def check(gamma: float, theta: float = THETA, horizon: int | None = None) -> None:
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be from 0 to 1, not {gamma}")
    if not 0 < theta < math.inf:
        raise ValueError(f"theta must be a number above 0, not {theta}")
    if horizon is not None and not (
        isinstance(horizon, int | np.integer) and 1 <= horizon <= 10**7
    ):
        raise ValueError(f"horizon must be a whole number from 1 to 10,000,000, not {horizon}")


# With gamma = 1, a value is finite only if the rewards stop: the episode ends, or idles at 0.


def chain(world: World, policy: Array) -> World:
    """The world with one action left: to follow the policy."""
    parts = policy[..., None] * world.prob, world.next_state, world.reward, world.done
    prob, next_state, reward, done = (x.reshape(len(policy), 1, -1) for x in parts)
    return World(prob, next_state, reward, done, np.ones((len(policy), 1), bool), world.start)


def idle_actions(world: World, allowed: Array) -> Array:
    """The allowed actions from which one can go on, or end, with no more reward."""
    idle: Any = allowed & ((world.prob * world.reward).sum(axis=2) == 0)
    while True:
        safe = (world.prob == 0) | world.done | idle.any(axis=1)[world.next_state]
        if np.array_equal(idle, idle := idle & safe.all(axis=2)):
            return np.asarray(idle)


def progress(world: World, allowed: Array, goals: Any) -> Array:
    """The allowed actions that may bring an ending, or a goal state, one step nearer."""
    chosen = np.zeros_like(allowed)
    while True:
        reached = goals | chosen.any(axis=1)
        leads_there = ((world.prob > 0) & (world.done | reached[world.next_state])).any(axis=2)
        if not (nearer := allowed & leads_there & ~reached[:, None]).any():
            return chosen
        chosen |= nearer


def finite_actions(world: World) -> Array:
    """Actions under which the rewards are sure to stop. It is an error if a state has none."""
    idle = idle_actions(world, world.legal)
    actions = idle | progress(world, world.legal, idle.any(axis=1))
    for s in np.flatnonzero(~actions.any(axis=1)):
        raise ValueError(
            f"rewards go on for ever from state {s}, so it has no finite value: use a gamma under 1"
        )
    return np.asarray(actions)


# Worlds


def from_arrays(
    P: ArrayLike, R: ArrayLike, *, legal: ArrayLike | None = None, start: int = 0
) -> World:
    """A world from P[s, a, s'] and R[s, a] or R[s, a, s'] (handbook §2).

    Unless `legal[s, a]` is given, a row of zeros in P is an illegal action. A state is an end if
    it has no legal action, or if all that it can do is stay where it is for a reward of 0.
    """
    P, R = np.asarray(P, float), np.asarray(R, float)
    if P.ndim != 3 or not P.size or len(P) != P.shape[2] or R.shape not in (P.shape, P.shape[:2]):
        raise ValueError(
            f"give P[s, a, s'], and R[s, a] or R[s, a, s'], not shapes {P.shape} and {R.shape}"
        )
    possible: Any = P != 0
    legal = np.asarray(possible.any(axis=2) if legal is None else legal, bool)
    if legal.shape != P.shape[:2] or start not in range(len(P)):
        raise ValueError(f"legal must have shape {P.shape[:2]}, and start must be a state")
    possible[~legal] = False
    s, a, s2 = np.unravel_index(np.flatnonzero(possible), P.shape)
    counts = np.bincount(s * P.shape[1] + a, minlength=legal.size)
    outcome = np.arange(len(s)) - np.repeat(counts.cumsum() - counts, counts)
    prob, reward = np.zeros((2, *legal.shape, max(counts.max(), 1)))
    next_state = np.broadcast_to(np.arange(len(P))[:, None, None], prob.shape).copy()
    prob[s, a, outcome], next_state[s, a, outcome] = P[s, a, s2], s2
    reward[s, a, outcome] = R[s, a, s2] if R.ndim == 3 else R[s, a]
    stuck: Any = ~legal.any(axis=1)
    prob[stuck, :, 0] = 1
    ends: Any = ((next_state == np.arange(len(P))[:, None, None]) & (reward == 0)).all(axis=(1, 2))
    return World(
        prob,
        next_state,
        reward,
        ends[next_state],
        legal | stuck[:, None],
        1.0 * (np.arange(len(P)) == start),
    )


def from_gym(env: gym.Env) -> World:
    """The model inside FrozenLake, Taxi, CliffWalking, or any environment with a table `P`."""
    inner: Any = env.unwrapped
    if isinstance(inner, Simulator):
        return inner.world
    if not hasattr(inner, "P"):
        raise ValueError(f"{inner} does not show its model: learn it from play, with tabular.py")
    first, states, actions = (
        inner.observation_space.start,
        sorted(inner.P),
        sorted(inner.P[min(inner.P)]),
    )
    table = np.zeros(
        (len(states), len(actions), max(len(o) for s in states for o in inner.P[s].values()), 4)
    )
    for (i, s), (j, a) in itertools.product(enumerate(states), enumerate(actions)):
        table[i, j, : len(inner.P[s][a])] = inner.P[s][a]  # a next state may be listed twice
    prob, next_state, reward, done = np.moveaxis(table, 3, 0)
    start = getattr(inner, "initial_state_distrib", 1.0 * (np.arange(len(states)) == 0))
    next_state = np.where(prob > 0, next_state - first, 0).astype(int)
    world = World(prob, next_state, reward, done > 0, np.ones(prob.shape[:2], bool), start)
    if type(inner).__name__ == "FrozenLakeEnv":
        world.cells, world.moves = np.char.replace(inner.desc.astype(str), "F", "."), "WSEN"
    if type(inner).__name__ == "CliffWalkingEnv":
        world.cells = np.array([*"." * 36, "S", *"#" * 10, "G"]).reshape(4, 12)
    return world


def grid(cells: Array, slip: float) -> tuple[World, Array]:
    """A grid with no rewards yet, and which outcomes bump. The outcomes are ahead, left, right."""
    if not 0 <= slip <= 1:
        raise ValueError(f"slip must be from 0 to 1, not {slip}")
    here = np.arange(cells.size).reshape(cells.shape)
    free = np.pad(np.where(cells == "#", -1, here), 1, constant_values=-1)
    beside = np.stack(
        [np.roll(free, (-i, -j), (0, 1))[1:-1, 1:-1].ravel() for i, j in MOVES.values()], 1
    )
    target = beside[:, (np.arange(4)[:, None] + np.array([0, -1, 1])) % 4]
    next_state = np.where(target < 0, here.reshape(-1, 1, 1), target)
    prob = np.broadcast_to([1 - slip, slip / 2, slip / 2], target.shape).copy()
    start = (cells == ("S" if "S" in cells else ".")).ravel()
    legal, nothing = np.ones((cells.size, 4), bool), np.zeros(target.shape)
    return World(
        prob, next_state, nothing, nothing > 0, legal, start / start.sum(), cells
    ), target < 0


def gridworld() -> World:
    """The slides' endless 5x5 grid, where A pays 10 and leads to A', and B 5 and to B'."""
    cells = np.full((5, 5), ".", "U2")
    cells.flat[[1, 21, 3, 13]] = "A", "A'", "B", "B'"
    world, bumps = grid(cells, slip=0)
    world.reward[bumps] = -1
    world.next_state[1], world.reward[1] = 21, 10
    world.next_state[3], world.reward[3] = 13, 5
    return world


def robot(slip: float = 0.2, step_reward: float = 0.0, *, pay_on_entry: bool = False) -> World:
    """The slides' 3x4 world. Its ends are worth +1 and -1; or, if entering them pays, 0."""
    text = ". . . +1 \n . # . -1 \n S . . ."
    return from_map(text, slip=slip, step_reward=step_reward, pay_on_entry=pay_on_entry)


def from_map(
    text: str, slip: float = 0.0, step_reward: float = 0.0, *, pay_on_entry: bool = False
) -> World:
    """A grid of your own. Slip is split between the two sides, and every move pays step_reward."""
    if not abs(step_reward) < 1e100:
        raise ValueError(f"step_reward must be a finite number, not {step_reward}")
    cells = read_map(text)
    world, labels = grid(cells, slip)[0], cells.ravel()
    ends = ~np.isin(labels, [".", "S"])  # walls too, which are never entered
    value = np.where(ends & (labels != "#"), labels, "0").astype(float)
    world.reward[:] = step_reward
    if pay_on_entry:
        world.reward += value[world.next_state]
        world.done[:], value = ends[world.next_state], 0 * value
    world.next_state[ends], world.done[ends] = np.flatnonzero(ends)[:, None, None], True
    world.reward[ends] = value[ends, None, None]
    return world


def read_map(text: str) -> Array:
    """The cells of a map, as it is typed in Notepad or saved by a spreadsheet."""
    rows: dict[int, list[str]] = {}
    for number, line in enumerate(text.lstrip("\ufeff").replace("\u2212", "-").splitlines(), 1):
        if (row := split_row(line, number)) and any(row) and (rows or not is_title(row)):
            rows[number] = row
    used = [i for row in rows.values() for i, cell in enumerate(row) if cell] or [0]
    columns = range(min(used), max(used) + 1)  # a spreadsheet may add empty ones on either side
    for (number, row), i in itertools.product(rows.items(), columns):
        if not is_cell(cell := row[i] if i < len(row) else ""):
            fault = f"unknown cell {cell!r}" if cell else "a cell is missing"
            advice = "write . # S or a number, parted by blanks or commas, in rows of one length"
            raise ValueError(f"line {number}, column {i + 1}: {fault}; {advice}")
    cells = np.array([row[columns.start : columns.stop] for row in rows.values()], str)
    if not np.isin(cells, [".", "S"]).any():
        raise ValueError("the map has no free cell: write rows such as S . . +1")
    return cells


def split_row(line: str, number: int) -> list[str]:
    if exported := ";" in line or "\t" in line:  # then 0,5 is a decimal, though 1,000 may not be
        line = re.sub(r"(?<=\d),(?=\d)(?!\d{3}\b)", ".", line)
    doubt = re.search(r"[^\s;]*\d,\d[^\s;]*", line)
    if doubt and (exported or re.search(r"[^,\s] +[^,\s]", line)):
        raise ValueError(f"line {number}: is {doubt[0]} one cell or two? Write 0.5, 1000 or 0 5")
    fields = next(csv.reader([line.replace(";", ",")], skipinitialspace=True), [])
    cells = [cell.strip('"') for field in fields for cell in field.split() or [""]]
    return ["S" if cell == "s" else cell for cell in cells]


def is_title(row: list[str]) -> bool:
    words = sum(bool(re.search(r"[^\W\d]{2}", cell)) for cell in row)
    return words >= max(sum(map(is_cell, row)), 1) and "." not in row and "S" not in row


def is_cell(text: str) -> bool:
    return bool(re.fullmatch(r"[.#S]|[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", text))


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
        self.metadata = {"render_modes": [], "illegal_actions": not world.legal.all()}
        total = world.prob.cumsum(axis=2)
        self.below = total / np.maximum(total[..., -1:], 1e-300)
        self.masks = world.legal.astype(np.int8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.s, self.t = int(self.np_random.choice(len(self.masks), p=self.world.start)), 0
        return self.s, {"action_mask": self.masks[self.s].copy()}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        world, s = self.world, self.s
        if not 0 <= action < world.legal.shape[1]:
            raise ValueError(f"action must be in {self.action_space}, not {action}")
        a = (
            action
            if world.legal[s, action]
            else self.np_random.choice(np.flatnonzero(world.legal[s]))
        )
        outcome = s, a, bisect.bisect(self.below[s, a].tolist(), self.np_random.random())
        self.s, self.t = world.next_state.item(outcome), self.t + 1
        info = {"action_mask": self.masks[self.s].copy()}
        return (
            self.s,
            world.reward.item(outcome),
            world.done.item(outcome),
            self.t >= self.max_steps,
            info,
        )


# Showing results

ARROWS = dict(zip("NESW", "^>v<", strict=True))  # plain ASCII, which every console can print


def as_text(world: World, V: Array, policy: Array | None = None, digits: int = 3) -> str:
    """A grid's values, and beside them its policy, with every tied arrow."""
    cells, stands_in = layout(world)
    values = np.where(stands_in | world.ends, [f"{v:z.{digits}f}" for v in V], cells.ravel())
    tables = [np.where(cells.ravel() == "#", "#", values)]
    if policy is not None:
        arrows = ["".join(ARROWS[m] for m in "WNSE" if pi[world.moves.index(m)]) for pi in policy]
        marked = np.char.add(np.char.strip(cells.ravel(), "."), arrows)
        tables.append(np.where(stands_in, marked, cells.ravel()))
    blocks = [np.char.rjust(table, max(map(len, table))).reshape(cells.shape) for table in tables]
    lines = ["   |   ".join(map("  ".join, rows)) for rows in zip(*blocks, strict=True)]
    return "  " + "\n  ".join(lines)


def draw(axes: Any, world: World, V: Array, policy: Array | None = None, digits: int = 2) -> None:
    """A grid's values and arrows, on matplotlib axes."""
    cells, stands_in = layout(world)
    values = np.ma.masked_where(cells == "#", V.reshape(cells.shape))
    image = axes.imshow(values, "Blues", vmin=V.min(), vmax=V.max() + 0.9 * np.ptp(V))  # pale
    axes.set(facecolor="dimgrey", xticks=[], yticks=[])
    if max(cells.shape) > 16:
        axes.figure.colorbar(image, label="value")
    else:
        size = min(10, 64 / max(cells.shape))
        for (y, x), value in np.ma.ndenumerate(values):
            axes.text(x, y + 0.38, f"{value:z.{digits}f}", ha="center", va="center", size=size)
            if cells[y, x] != ".":
                axes.text(x - 0.45, y - 0.45, cells[y, x], va="top", size=size, weight="bold")
    if policy is not None:
        s, a = np.nonzero(policy * stands_in[:, None])
        dy, dx = np.array([MOVES[move] for move in world.moves])[a].T
        style = {"angles": "xy", "scale_units": "xy", "scale": 3.5, "units": "xy", "width": 0.03}
        axes.quiver(s % cells.shape[1], s // cells.shape[1] - 0.08, dx, dy, **style)


def layout(world: World) -> tuple[Array, Array]:
    """A grid's labels, and the states in which the agent has a move to make."""
    if world.cells is None:
        raise ValueError("this world is not a grid: print V and policy themselves")
    return world.cells, ~world.ends & ~np.isin(world.cells.ravel(), ["#", "G"])


# The demos. Each returns the panels of its figure, and its parameters are its flags.

Panel = tuple[str, World, Array, Array | None]


def show(title: str, world: World, V: Array, policy: Array | None = None, digits: int = 3) -> Panel:
    print(f"{title}:\n{as_text(world, V, policy, digits)}")
    return title, world, V, policy


def demo_grid(gamma: float = 0.9) -> list[Panel]:
    """The 5x5 grid under the uniform and the optimal policy, with Bellman's equation checked."""
    world = gridworld()
    V = evaluate_policy(world, uniform_policy(world), gamma)
    panels = [show("uniform policy", world, V, digits=2)]
    for s, q in enumerate(action_values(world, V, gamma)[:3]):
        print(f"  v(1,{s + 1}) = ({' + '.join(f'{x:.4f}' for x in q)}) / 4 = {q.mean():.4f}")
    V, policy = value_iteration(world, gamma)
    panels.append(show("optimal policy", world, V, policy, digits=2))
    terms = ", ".join(f"{x:.4f}" for x in action_values(world, V, gamma, 0))
    print(f"  v*(1,1) = max({terms}) = {V[0]:.4f}")
    print(f"  v*(A) = {V[1]:.4f}")
    return panels


def demo_sweeps(gamma: float = 0.9, theta: float = 1e-4) -> list[Panel]:
    """On the 5x5 grid: two arrays against in place, and each round of policy iteration."""
    world = gridworld()
    uniform, best = uniform_policy(world), policy_iteration(world, gamma)[0]
    for method in ("two-arrays", "in-place"):
        Vs: list[Array] = []
        evaluate_policy(world, uniform, gamma, method=method, theta=theta, log=Vs.append)
        print(f"{method}: policy evaluation takes {len(Vs)} sweeps")
        Vs.clear()
        value_iteration(world, gamma, theta=theta, in_place=method == "in-place", log=Vs.append)
        errors = ", ".join(f"{abs(V - best).max():.2f}" for V in Vs[:6])
        print(f"{method}: value iteration takes {len(Vs)} sweeps, with errors {errors}, ...")
    rounds: list[tuple[Array, Array]] = []
    policy_iteration(world, gamma, log=lambda V, policy: rounds.append((V, policy)))
    return [show(f"round {k}", world, V, policy, 2) for k, (V, policy) in enumerate(rounds, 1)]


def demo_constant(gamma: float = 0.9, constant: float = 1.0) -> list[Panel]:
    """Add a constant to every reward: an endless world keeps its policy, one with ends may not."""
    return [
        show(f"{name}, rewards {c:+g}", world, *value_iteration(add_constant(world, c), gamma), 2)
        for name, world in (("grid", gridworld()), ("robot", robot()))
        for c in (0, constant)
    ]


def demo_robot(
    gamma: float = 0.9,
    slip: float = 0.2,
    step_reward: float = 0.0,
    sweeps: int = 0,
    in_place: bool = False,
) -> list[Panel]:
    """The 3x4 robot under both conventions for its ends; in place, it sweeps from bottom left."""
    if sweeps < 0:
        raise ValueError(f"--sweeps must be 0 or more, not {sweeps}")
    world, paid = robot(slip, step_reward), robot(slip, step_reward, pay_on_entry=True)
    history: list[Array] = []
    order = np.arange(12).reshape(3, 4)[::-1].ravel().tolist() if in_place else False
    V, policy = value_iteration(world, gamma, in_place=order, log=history.append)
    panels = [
        show(f"sweep {k}", world, early, digits=4) for k, early in enumerate(history[:sweeps], 1)
    ]
    panels.append(show("an end is worth its reward", world, V, policy, 4))
    return [
        *panels,
        show("an end is worth 0, and entering pays", paid, *value_iteration(paid, gamma), 4),
    ]


def demo_gym(
    env: str = "FrozenLake-v1", gamma: float = 0.99, slippery: bool | None = None
) -> list[Panel]:
    """Solve FrozenLake-v1, Taxi-v4 or CliffWalking-v1 from its own model."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the error says it all
            game = gym.make(env) if slippery is None else gym.make(env, is_slippery=slippery)
    except (gym.error.Error, ImportError, TypeError) as error:
        raise ValueError(f"cannot make {env}: {str(error).split(' was raised')[0]}") from error
    world, limit = from_gym(game), (game.spec and game.spec.max_episode_steps) or 1000
    V, policy = value_iteration(world, gamma)
    panels = [] if world.cells is None else [show(env, world, V, policy, 4)]
    if len(V) <= 16:
        print(f"  q*, for the actions {', '.join(world.moves)}:")
        for s, q in enumerate(action_values(world, V, gamma)):
            print(f"  {s:4}", *(f"{x:z7.4f}" for x in q))
    score = world.start @ evaluate_policy(world, policy, 1, horizon=limit)
    best = world.start @ value_iteration(world, 1, horizon=limit)[0]
    print(f"  v*(start) = {world.start @ V:.5f}")
    print(f"  mean score within {limit} steps: {score:.4f}; no policy beats {best:.4f}")
    return panels


def demo_map(
    file: Path | None = None, gamma: float = 0.9, slip: float = 0.0, step_reward: float = 0.0
) -> list[Panel]:
    """A grid of your own, from FILE."""
    if file is None:
        raise ValueError("name the map's file, as in: python mdp.py map FILE")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8")
        raise ValueError(
            f"cannot read {file} ({reason}): give a text file saved as UTF-8"
        ) from error
    world = from_map(text, slip, step_reward)
    return [
        show(f"slip {slip:g}, step reward {step_reward:g}", world, *value_iteration(world, gamma))
    ]


def save_figure(path: Path, title: str, panels: Sequence[Panel]) -> None:
    from matplotlib.figure import Figure

    panels = panels if len(panels) <= 12 else [*panels[:10], *panels[-2:]]
    rows, columns = math.ceil(len(panels) / 2), min(len(panels), 2)
    side = 4.6 if columns > 1 else 7
    figure = Figure(figsize=(side * columns, 0.92 * side * rows), layout="constrained")
    figure.suptitle(title)
    for i, (name, world, V, policy) in enumerate(panels, 1):
        draw(figure.add_subplot(rows, columns, i, title=name), world, V, policy)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, bbox_inches="tight")
    print(f"figure: {path}\n")


def main() -> None:
    demos = {name[5:]: demo for name, demo in globals().items() if name.startswith("demo_")}
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS,
        description=__doc__.split("\n\nCopy")[0].replace("§", "section "),
        epilog="demos:\n"
        + "\n".join(f"  {name:<10}{demo.__doc__}" for name, demo in demos.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.error = lambda message: sys.exit(f"error: {message}")  # type: ignore[method-assign]
    add = parser.add_argument
    add("demo", nargs="?", choices=demos, metavar="DEMO", help="if none: grid, robot and gym")
    add("file", nargs="?", type=Path, metavar="FILE", help="map: the text file")
    add("--gamma", type=float, metavar="X", help="the discount (0.9; gym 0.99)")
    add("--slip", type=float, metavar="X", help="chance of going sideways (robot 0.2; map 0)")
    add("--step-reward", type=float, metavar="X", help="robot, map: paid on every move (0)")
    add("--sweeps", type=int, metavar="N", help="robot: show this many early sweeps")
    add("--in-place", action="store_const", const=True, help="robot: sweep in place")
    add("--theta", type=float, metavar="X", help="sweeps: the stopping threshold (1e-4)")
    add("--constant", type=float, metavar="X", help="constant: what to add (1)")
    add("--env", metavar="ID", help="gym: the environment (FrozenLake-v1)")
    add("--slippery", action=argparse.BooleanOptionalAction, help="gym: is_slippery")
    add("--out", type=Path, default=Path("figures"), metavar="DIR", help="(figures)")
    flags = {name: x for name, x in vars(parser.parse_intermixed_args()).items() if x is not None}
    names = [flags.pop("demo")] if "demo" in flags else ["grid", "robot", "gym"]
    out = flags.pop("out")
    for name, flag in itertools.product(names, flags):
        if flag not in inspect.signature(demos[name]).parameters:
            shown = "a FILE" if flag == "file" else "--" + flag.replace("_", "-")
            parser.error(f"the {name} demo does not use {shown}: name a demo that does (--help)")
    try:
        for name in names:
            gamma = flags.get("gamma", inspect.signature(demos[name]).parameters["gamma"].default)
            if panels := demos[name](**flags):
                save_figure(out / f"mdp-{name}.png", f"values, with gamma = {gamma:g}", panels)
    except ValueError as error:
        parser.error(str(error))
    except OSError as error:
        parser.error(f"cannot write to {out} ({error.strerror}): choose another --out")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
