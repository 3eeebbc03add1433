"""Known models (slides, sections 3 and 4; handbook §2): policy evaluation, policy iteration and
value iteration. Each pauses after every sweep or round, so that the caller can look at it.

  python mdp.py                       the slides' two worlds, and FrozenLake
  python mdp.py robot --sweeps 3      value iteration, with its first three sweeps
  python mdp.py robot --watch         the same in a window, at a sweep a key
  python mdp.py map FILE --slip 0.2 --step-reward -0.04 --gamma 0.9     a grid of your own

A map has a row per line: . is free, # a wall, S the start, and a number an end state with that
value. FrozenLake's letters work too.

Copy this file alone. In homework:

    import gymnasium as gym
    import mdp

    world = mdp.from_gym(gym.make("FrozenLake-v1"))  # or gridworld(), robot(), from_map(text)
    V, policy = mdp.value_iteration(world, gamma=0.99)  # policy[s, a] is the chance of a in s
    print(mdp.as_text(world, V, policy))
    wins = mdp.evaluate_policy(world, policy, gamma=1, horizon=100)[0]  # within the time limit
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

# Part 1: the lesson

Array = np.ndarray
MOVES = {"N": (-1, 0), "E": (0, 1), "S": (1, 0), "W": (0, -1)}  # as (rows, columns)

# A sweep visits the states in some order. All at once, it reads only the old values: the slides'
# "two arrays". With range(states) for the order, it reads each new value at once: "in place".
AT_ONCE = (slice(None),)


class Model(NamedTuple):
    P: Any  # P[s, a, s2] is the chance of going on to s2; what a row lacks of 1, that of ending
    R: Array  # R[s, a] is the expected reward


def grid_model() -> Model:
    """The slides' endless 5x5 grid. States are numbered row by row, from the top left."""
    P, R = np.zeros((25, 4, 25)), np.zeros((25, 4))
    jumps = {1: (21, 10), 3: (13, 5)}  # A leads to A' and pays 10; B leads to B' and pays 5
    for s in range(25):
        for a, (down, right) in enumerate(MOVES.values()):
            row, column = s // 5 + down, s % 5 + right
            if s in jumps:
                s2, r = jumps[s]
            elif 0 <= row < 5 and 0 <= column < 5:
                s2, r = 5 * row + column, 0
            else:
                s2, r = s, -1
            P[s, a, s2], R[s, a] = 1, r
    return Model(P, R)


def backup(model: Model, V: Array, gamma: float, s: Any = slice(None)) -> Array:
    """q(s, a) = R(s, a) + gamma sum P(s, a, s') V(s') (equation 3), for all states or for s."""
    return model.R[s] + gamma * (model.P[s] @ V)


def solve_bellman(model: Model, policy: Array, gamma: float) -> Array:
    """The value of policy[s, a]: V = (I - gamma P)^-1 R, with P and R averaged over its actions."""
    P = np.einsum("sa,sat->st", policy, model.P)
    R = np.einsum("sa,sa->s", policy, model.R)
    return np.linalg.solve(np.eye(len(R)) - gamma * P, R)


def evaluation_sweeps(
    model: Model, policy: Array, V: Array, gamma: float, theta: float, order: Sequence = AT_ONCE
) -> Iterator[Array]:
    """Repeat equation 2 until no value changes by over theta (slides, "policy evaluation")."""
    while True:
        old, V = V, V.copy()
        for s in order:
            V[s] = (policy[s] * backup(model, V, gamma, s)).sum(axis=-1)
        yield V
        if abs(V - old).max() <= theta:
            return


def improve(policy: Array, q: Array, V: Array) -> Array:
    """A new policy, which plays the best action under q wherever that beats V, the old value."""
    gains = q.max(axis=1) > V + 1e-11 * abs(V).max()  # or tied actions could take turns for ever
    greedy = np.eye(q.shape[1])[q.argmax(axis=1)]
    return np.where(gains[:, None], greedy, policy)


def policy_rounds(
    model: Model, policy: Array, gamma: float, evaluate: Callable = solve_bellman
) -> Iterator[tuple[Array, Array]]:
    """Policy iteration: evaluate and improve in turn (slides, "policy improvement")."""
    while True:
        V = evaluate(model, policy, gamma)
        yield V, policy
        old, policy = policy, improve(policy, backup(model, V, gamma), V)
        if np.array_equal(policy, old):
            return


def value_sweeps(
    model: Model, V: Array, gamma: float, theta: float, order: Sequence = AT_ONCE
) -> Iterator[Array]:
    """Repeat equation 4 until no value changes by over theta (slides, "value iteration")."""
    while True:
        old, V = V, V.copy()
        for s in order:
            V[s] = backup(model, V, gamma, s).max(axis=-1)
        yield V
        if abs(V - old).max() <= theta:
            return


def main() -> None:
    """The 5x5 grid by all three methods."""
    model, uniform, zeros = grid_model(), np.full((25, 4), 0.25), np.zeros(25)
    sweeps = list(evaluation_sweeps(model, uniform, zeros, gamma=0.9, theta=1e-4))
    print(f"the uniform policy, after {len(sweeps)} sweeps:\n{sweeps[-1].reshape(5, 5).round(2)}")
    sweeps = list(value_sweeps(model, zeros, gamma=0.9, theta=1e-4))
    print(f"value iteration, after {len(sweeps)} sweeps:\n{sweeps[-1].reshape(5, 5).round(2)}")
    rounds = list(policy_rounds(model, uniform, gamma=0.9))
    moves = np.array(list(MOVES))[rounds[-1][1].argmax(axis=1)]
    print(f"policy iteration, after {len(rounds)} rounds:\n{moves.reshape(5, 5)}")


# Part 2: the same loops on worlds of any size, with illegal actions, no discount and exact ties

import bisect
import contextlib
import copy
import csv
import dataclasses
import itertools
import math
import re
import sys

import gymnasium as gym
from numpy.typing import ArrayLike

Log = Callable[..., object] | None
MAX_SWEEPS = 100_000
MAX_SOLVED = 5000  # states in a linear solve, whose matrix has states**2 entries
TIE = 1e-12  # two values tie if they differ by less than this share of the terms that make them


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
            raise ValueError(f"{fault}: they must each be 0 or more, and sum to 1")
        if not (abs(self.reward) < 1e100).all():
            raise ValueError("rewards must be finite numbers, under 1e100")

    @property
    def ends(self) -> Array:
        """The states in which all that is left is to stop, and collect the state's own value."""
        stops = self.done & (self.next_state == np.arange(len(self.prob))[:, None, None])
        return np.asarray((stops | (self.prob == 0)).all(axis=(1, 2)))

    def model(self, illegal: float = -np.inf) -> Model:
        """The world as Part 1 takes it. At minus infinity, an illegal action is never the best."""
        R = np.where(self.legal, (self.prob * self.reward).sum(axis=2), illegal)
        return Model(Sparse(self.prob * ~self.done, self.next_state), R)


@dataclasses.dataclass
class Sparse:
    """Stands in for P[s, a, s2], and holds only the few s2 that can follow each (s, a)."""

    prob: Array
    next_state: Array

    def __getitem__(self, s: Any) -> "Sparse":
        return Sparse(self.prob[s], self.next_state[s])

    def __matmul__(self, V: Array) -> Array:
        return np.einsum("k...,k...", self.prob.T, V.take(self.next_state.T)).T


def evaluate_policy(
    world: World,
    policy: ArrayLike,  # policy[s, a], or one action per state
    gamma: float = 0.9,
    *,
    method: str | None = None,  # "solve", "two-arrays" or "in-place"; if none, whichever suits
    theta: float | None = None,  # if none, sweep until only rounding is left
    horizon: int | None = None,  # count only the rewards of this many steps
    log: Log = None,  # log(V) after each sweep
) -> Array:
    """The value of a policy."""
    check(gamma, theta, horizon)
    pi, model = as_policy(world, policy), world.model(illegal=0)
    if method not in (None, "solve", "two-arrays", "in-place"):
        raise ValueError(f"method must be solve, two-arrays or in-place, not {method!r}")
    if (method == "solve" and (horizon or theta or log)) or (method == "in-place" and horizon):
        raise ValueError("solve takes no theta or log, and a horizon needs two-arrays: use that")
    if horizon:
        sweeps = evaluation_sweeps(model, pi, np.zeros(len(pi)), gamma, theta=-1 if log else 0)
        return follow(sweeps, horizon, log)[0]
    # From 100 states up a solve uses threads, which are slow on a busy machine. Sweeps use none.
    solving_suits = len(pi) < 100 or (gamma > 0.99 and len(pi) <= 2000)
    if method == "solve" or (solving_suits and not (method or theta or log)):
        return solve(world, pi, gamma)
    if gamma == 1:
        finite_actions(chain(world, pi))
    V = np.where(world.ends, (pi * model.R).sum(axis=1), 0)
    order = range(len(pi)) if method == "in-place" else AT_ONCE
    V, settled = follow(evaluation_sweeps(model, pi, V, gamma, theta or 0, order), None, log)
    return V if settled else solve(world, pi, gamma)


def value_iteration(
    world: World,
    gamma: float = 0.9,
    *,
    theta: float | None = None,  # if none, sweep until only rounding is left
    in_place: bool | Sequence[int] = False,  # True, or the order in which to visit the states
    horizon: int | None = None,  # the best within this many steps, and the policy for the first
    log: Log = None,  # log(V) after each sweep
) -> tuple[Array, Array]:
    """The optimal values, and the policy that gives equal chances to the best actions."""
    check(gamma, theta, horizon)
    model, states = world.model(), range(len(world.prob))
    order: Sequence = AT_ONCE
    if in_place is not False:
        order = states if in_place is True else in_place
        if horizon or sorted(order) != list(states):
            raise ValueError("in_place must be True or list every state once, and have no horizon")
    if horizon:
        V = np.zeros(len(states))
        for new in itertools.islice(value_sweeps(model, V, gamma, -1 if log else 0), horizon):
            before, V = V, new
            if log:
                log(V)
        return V, spread(ties(model, before, gamma))
    if gamma == 1:
        finite_actions(world)
    V = np.where(world.ends, model.R.max(axis=1), 0)  # as on the slides, ends start at their value
    V, settled = follow(value_sweeps(model, V, gamma, theta or 0, order), None, log)
    policy = greedy_policy(world, V, gamma)
    # With no discount, sweeps can rise for ever, or settle on values that no policy earns.
    return (V, policy) if settled and policy.any(axis=1).all() else policy_iteration(world, gamma)


def policy_iteration(world: World, gamma: float = 0.9, *, log: Log = None) -> tuple[Array, Array]:
    """The same result as value_iteration's. log(V, policy) sees each round."""
    check(gamma)
    model = world.model()
    first = uniform_policy(world) if gamma < 1 else spread(finite_actions(world))
    rounds = policy_rounds(model, first, gamma, lambda _, pi, __: evaluate_policy(world, pi, gamma))
    for V, policy in rounds:
        if log:
            log(V, policy)
    # Rounds cannot tell values far below the largest from rounding. Sweeps find those afresh.
    V = np.where(abs(V) > 1e-14 * abs(V).max(), V, 0)
    V = follow(value_sweeps(model, V, gamma, theta=0), None, None)[0]
    best = greedy_policy(world, V, gamma)
    return V, np.where(best.any(axis=1, keepdims=True), best, policy)


def follow(sweeps: Iterator[Array], count: int | None, log: Log) -> tuple[Array, bool]:
    """Take `count` sweeps, or else go on until they settle. Gives V, and whether they did."""
    V, seen = np.zeros(0), set()
    for k, new in enumerate(itertools.islice(sweeps, count or MAX_SWEEPS), 1):
        old, V = V, new
        if log:
            log(V)
        if k % 32 == 0 and not count:
            if (abs(V - old) <= 4e-16 * abs(V)).all():  # each value is judged at its own scale
                return V, True
            if hash(V.tobytes()) in seen:  # they go round in a circle, if only by rounding
                return V, abs(V - old).max() <= TIE * abs(V).max()
            seen.add(hash(V.tobytes()))
    return V, k < MAX_SWEEPS


def solve(world: World, policy: Array, gamma: float) -> Array:
    n, walk = len(policy), chain(world, policy)
    if n > MAX_SOLVED:
        raise ValueError(f"{n:,} states are too many to solve for: use sweeps, and a lower gamma")
    P, R = np.zeros((n, 1, n)), walk.model().R
    np.add.at(P[:, 0], (np.arange(n)[:, None, None], walk.next_state), walk.prob * ~walk.done)
    if gamma == 1:
        finite_actions(walk)
        P[idle_actions(walk, walk.legal)] = 0  # worth 0; looping, they make I - P singular
    return solve_bellman(Model(P, R), np.ones((n, 1)), gamma)


def action_values(world: World, V: ArrayLike, gamma: float, s: Any = slice(None)) -> Array:
    """q from v. An illegal action is worth minus infinity, not 0."""
    return backup(world.model(), np.asarray(V, float), gamma, s)


def greedy_policy(world: World, V: ArrayLike, gamma: float = 0.9) -> Array:
    """The best actions under V, with equal chances, except for ties that could go round for ever.

    Waiting ties with getting somewhere if gamma is 1, or if the gain is too far off for floats.
    """
    V = np.asarray(V, float)
    model = world.model()
    best = ties(model, V, gamma)
    if gamma == 1:
        idle = idle_actions(world, best & (V == 0)[:, None])
        return spread(idle | progress(world, best, idle.any(axis=1)))
    if (best.sum(axis=1) == 1)[~world.ends].all():
        return spread(best)
    flat = (np.isclose(model.P @ V, V[:, None], rtol=1000 * TIE, atol=0) | ~best).all(axis=1)
    chosen = progress(world, best, np.zeros(len(V), bool), flat)
    endless: Any = ~chosen.any(axis=1)
    if endless.any():  # with no ending to head for, head for the states that are worth most
        top = endless & np.isclose(V, V[endless].max(), rtol=TIE, atol=0)
        chosen |= progress(world, best & endless[:, None], top, flat)
    chosen[~leads_to(model, best, V != 0)] = False  # with nothing at stake ahead, ties are real
    return spread(np.where(chosen.any(axis=1, keepdims=True), chosen, best))


def leads_to(model: Model, allowed: Array, goals: Array) -> Array:
    """The states from which the allowed actions may get to a goal."""
    while True:
        more = goals | (allowed & (model.P @ (1.0 * goals) > 0)).any(axis=1)
        if np.array_equal(more, goals):
            return goals
        goals = more


def ties(model: Model, V: Array, gamma: float) -> Array:
    """The actions that rounding cannot tell from the best."""
    q = backup(model, V, gamma)
    terms = backup(Model(model.P, abs(np.nan_to_num(model.R, neginf=0))), abs(V), gamma)
    return q + TIE * terms >= (q - TIE * terms).max(axis=1, keepdims=True)


def progress(world: World, allowed: Array, goals: Any, flat: Any = np.False_) -> Array:
    """Of the allowed actions, a set among which every choice gets to an ending or to a goal.

    A state keeps them all unless they could loop, or it is `flat`: its values show no way.
    """
    P, ending = world.model().P, (world.prob * world.done).sum(axis=2)
    moves = world.done | (world.next_state != np.arange(len(allowed))[:, None, None])
    left = allowed & ~goals[:, None] & (moves & (world.prob > 0)).any(axis=2)
    chosen, reached = np.zeros_like(left), goals.copy()
    while True:
        chance = left * (ending + P @ (1.0 * reached))  # of getting to where the way on is known
        if not chance.any():
            return chosen
        joining = chance.any(axis=1) & ((chance > 0) == left).all(axis=1) & ~flat
        if not joining.any():  # then the nearest states keep only their likeliest ways on
            joining = chance.any(axis=1)
            left[joining] = (chance >= (1 - TIE) * chance.max(axis=1, keepdims=True))[joining]
        chosen[joining] = left[joining]
        left[joining], reached[joining] = False, True


def uniform_policy(world: World) -> Array:
    return spread(world.legal)


def spread(actions: Array) -> Array:
    return actions / np.maximum(actions.sum(axis=1, keepdims=True), 1)


def as_policy(world: World, policy: ArrayLike) -> Array:
    pi, shape = np.asarray(policy, float), world.legal.shape
    if pi.shape == shape[:1]:
        pi = 1.0 * (pi[:, None] == np.arange(shape[1]))
    if pi.shape != shape or not (pi >= 0).all():
        raise ValueError(f"policy must be chances of shape {shape}, or one action per state")
    error = abs((pi * world.legal).sum(axis=1) - 1) + (pi * ~world.legal).sum(axis=1)
    if error.max() > 1e-6:
        s = (error > 1e-6).argmax()
        raise ValueError(f"in state {s}, the policy must give legal actions chances that sum to 1")
    return np.asfortranarray(pi)


def check(gamma: float, theta: float | None = None, horizon: int | None = None) -> None:
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be from 0 to 1, not {gamma}")
    if theta is not None and (horizon or not 0 < theta < math.inf):
        raise ValueError(f"theta must be a number above 0, with no horizon, not {theta}")
    whole = isinstance(horizon, int | np.integer)
    if horizon is not None and not (whole and 1 <= horizon <= 10**7):
        raise ValueError(f"horizon must be a whole number from 1 to 10,000,000, not {horizon}")


# With gamma = 1, a value is finite only if the rewards stop: the episode ends, or idles at 0.


def chain(world: World, policy: Array) -> World:
    """The world with one action left: to follow the policy."""
    parts = policy[..., None] * world.prob, world.next_state, world.reward, world.done
    prob, next_state, reward, done = (x.reshape(len(policy), 1, -1) for x in parts)
    return World(prob, next_state, reward, done, np.ones((len(policy), 1), bool), world.start)


def idle_actions(world: World, allowed: Array) -> Array:
    """The allowed actions from which one can go on, or end, with no more reward."""
    P, R = world.model()
    idle = allowed & (R == 0)
    while True:
        leaves = idle & (P @ (1.0 - idle.any(axis=1)) > 0)
        if not leaves.any():
            return idle
        idle &= ~leaves


def finite_actions(world: World) -> Array:
    """Actions under which the rewards are sure to stop. It is an error if a state has none."""
    idle = idle_actions(world, world.legal)
    actions = idle | progress(world, world.legal, idle.any(axis=1))
    if not actions.any(axis=1).all():
        fault = f"rewards go on for ever from state {actions.any(axis=1).argmin()}"
        raise ValueError(f"{fault}, so it has no finite value: use a gamma under 1")
    return actions


# Worlds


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
        raise ValueError(f"{fault}, and must be (S, A, S): {advice}")
    if P.ndim != 3 or not P.size or len(P) != P.shape[2] or R.shape not in (P.shape, P.shape[:2]):
        wanted = "P[s, a, s'], and R[s, a] or R[s, a, s']"
        raise ValueError(f"give {wanted}, not shapes {P.shape} and {R.shape}")
    possible = P != 0
    legal = np.asarray(possible.any(axis=2) if legal is None else legal, bool)
    if legal.shape != P.shape[:2] or start not in range(len(P)):
        raise ValueError(f"legal must have shape {P.shape[:2]}, and start must be a state")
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
        raise ValueError(f"{inner} does not show its model: learn it from play, with tabular.py")
    if cause := beyond_model(env):
        raise ValueError(f"the table P leaves out {cause}: drop that, or learn with tabular.py")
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
        raise ValueError(f"P must name only states in {states} and actions in {actions}")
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


def gridworld() -> World:
    """The slides' 5x5 grid, where A pays 10 and leads to A', and B 5 and to B'."""
    world = from_arrays(*grid_model())
    world.cells = np.full((5, 5), ".", "U2")
    world.cells.flat[[1, 21, 3, 13]] = "A", "A'", "B", "B'"
    world.start = (world.cells == ".").ravel() / 21
    return world


def robot(slip: float = 0.2, step_reward: float = 0.0, *, pay_on_entry: bool = False) -> World:
    """The slides' 3x4 world. Its ends are worth +1 and -1; or, if entering them pays, 0."""
    text = ". . . +1 \n . # . -1 \n S . . ."
    return from_map(text, slip=slip, step_reward=step_reward, pay_on_entry=pay_on_entry)


def from_map(
    text: str, slip: float = 0.0, step_reward: float = 0.0, *, pay_on_entry: bool = False
) -> World:
    """A grid of your own. Slip is split between the two sides, and every move pays step_reward."""
    if not 0 <= slip <= 1:
        raise ValueError(f"slip must be from 0 to 1, not {slip}")
    cells = read_map(text)
    labels, next_state = cells.ravel(), neighbours(cells)
    ends = ~np.isin(labels, [".", "S"])  # walls too, which are never entered
    value = np.array([float(LETTERS.get(label, label)) for label in labels])
    prob = np.tile([1.0 - slip, slip / 2, slip / 2], (cells.size, 4, 1))
    reward, done = np.full(prob.shape, float(step_reward)), np.zeros(prob.shape, bool)
    if pay_on_entry:
        reward, done, value = reward + value[next_state], ends[next_state], 0 * value
    next_state[ends], done[ends] = np.flatnonzero(ends)[:, None, None], True
    reward[ends] = value[ends, None, None]
    start, legal = labels == ("S" if "S" in labels else "."), np.ones((cells.size, 4), bool)
    return World(prob, next_state, reward, done, legal, start / start.sum(), cells)


def neighbours(cells: Array) -> Array:
    """Where each move leads if it goes ahead, slips left or slips right: [s, a, outcome]."""
    here = np.arange(cells.size).reshape(cells.shape)
    free = np.pad(np.where(cells == "#", -1, here), 1, constant_values=-1)
    shifted = [np.roll(free, (-down, -right), (0, 1)) for down, right in MOVES.values()]
    beside = np.stack([grid[1:-1, 1:-1].ravel() for grid in shifted], axis=1)
    target = beside[:, (np.arange(4)[:, None] + np.array([0, -1, 1])) % 4]
    return np.where(target < 0, here.reshape(-1, 1, 1), target)  # a bump leaves one in place


LETTERS = {".": 0, "#": 0, "S": 0, "H": 0, "G": 1}  # and what each is worth as an end


def read_map(text: str) -> Array:
    """The cells of a map, as it is typed in Notepad or saved by a spreadsheet."""
    rows: dict[int, list[str]] = {}
    for number, line in enumerate(text.lstrip("\ufeff").replace("\u2212", "-").splitlines(), 1):
        row = split_row(line, number)
        if any(row) and (rows or not is_title(row)):
            rows[number] = row
    used = [i for row in rows.values() for i, cell in enumerate(row) if cell] or [0]
    columns = range(min(used), max(used) + 1)  # a spreadsheet may add empty ones on either side
    for (number, row), i in itertools.product(rows.items(), columns):
        cell = row[i] if i < len(row) else ""
        if not is_cell(cell):
            fault = f"unknown cell {cell!r}" if cell else "a cell is missing"
            advice = "write . # S F H G or a number, parted by blanks, in rows of one length"
            raise ValueError(f"line {number}, column {i + 1}: {fault}; {advice}")
    cells = np.array([row[columns.start : columns.stop] for row in rows.values()], str)
    numbers = [float(cell) for cell in cells.flat if cell not in LETTERS]
    filler = max(numbers, key=numbers.count) if numbers and "." not in cells else None
    if filler == 0 or (filler is not None and len(numbers) > 2 and numbers.count(filler) > 1):
        fault = f"the map has no free cell, since every number, {filler:g} too, is an ending"
        raise ValueError(f"{fault}: write . for a free cell, and # for a wall")
    if not np.isin(cells, [".", "S"]).any():
        raise ValueError("the map has no free cell: write rows such as S . . +1")
    return cells


def split_row(line: str, number: int) -> list[str]:
    exported = ";" in line or "\t" in line
    if exported:  # then 0,5 is a decimal, though 1,000 may not be
        line = re.sub(r"(?<=\d),(?=\d)(?!\d{3}\b)", ".", line)
    doubt = re.search(r"[^\s;]*\d,\d[^\s;]*", line)
    if doubt and (exported or re.search(r"[^,\s] +[^,\s]", line)):
        raise ValueError(f"line {number}: is {doubt[0]} one cell or two? Write 0.5, 1000 or 0 5")
    fields = next(csv.reader([line.replace(";", ",")], skipinitialspace=True), [])
    cells = [cell.strip("\"'") for field in fields for cell in field.split() or [""]]
    words = [cell for cell in cells if cell]
    # A row with no blanks has a cell per sign. In it, 10 or 0.5 could be one cell or several.
    if len(words) == 1 and re.fullmatch(r"(?i)([.#SFHG]|[+-]?\d(?!\.?\d))+", words[0]):
        cells = re.findall(r"[+-]?.", words[0])
    cells = [cell.upper() if cell in ("s", "f", "h", "g") else cell for cell in cells]
    return ["." if cell == "F" else cell for cell in cells]


def is_title(row: list[str]) -> bool:
    words = [cell for cell in row if re.search(r"[^\W\d]{2}", cell)]
    words = [word for word in words if 2 * len(re.findall("[.#SFHG]", word)) < len(word)]  # no SFXF
    return len(words) >= max(sum(map(is_cell, row)), 1) and "." not in row and "S" not in row


def is_cell(text: str) -> bool:
    return text in LETTERS or bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?", text))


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
        self.starts, self.masks = world.start.cumsum().tolist(), world.legal.astype(np.int8)
        self.outcomes: dict[tuple[int, int], tuple[list, list]] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.draw = self.np_random.random
        self.s, self.t = bisect.bisect(self.starts, self.draw() * self.starts[-1]), 0
        return self.s, {"action_mask": self.masks[self.s].copy()}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        world, pair = self.world, (self.s, int(action))
        if pair not in self.outcomes:  # as lists, which for one entry at a time are faster
            if action not in range(world.legal.shape[1]):
                raise ValueError(f"action must be in {self.action_space}, not {action}")
            if not world.legal[pair]:
                return self.step(self.np_random.choice(np.flatnonzero(world.legal[self.s])))
            columns = (x[pair].tolist() for x in (world.next_state, world.reward, world.done))
            total = world.prob[pair].cumsum()
            self.outcomes[pair] = (total / total[-1]).tolist(), list(zip(*columns, strict=True))
        edges, outcomes = self.outcomes[pair]
        self.s, r, done = outcomes[bisect.bisect(edges, self.draw())]
        self.t += 1
        return self.s, r, done, self.t >= self.max_steps, {"action_mask": self.masks[self.s].copy()}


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


def layout(world: World) -> tuple[Array, Array]:
    """A grid's labels, and the states in which the agent has a move to make."""
    if world.cells is None:
        raise ValueError("this world is not a grid: print V and policy themselves")
    return world.cells, ~world.ends & ~np.isin(world.cells.ravel(), ["#", "G"])


if __name__ == "__main__":
    try:
        from experiment.demos import command
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/ and environments.py beside this file")
        main()
    else:
        command("mdp", globals())
