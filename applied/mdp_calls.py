"""mdp.py's loops on worlds of any size, with illegal actions, no discount and exact ties."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from applied.checks import MANY, check, within
from applied.maps import as_text, from_map, gridworld, robot
from applied.ties import TIE, chain, finite_actions, greedy_policy, idle_actions, spread, ties
from applied.worlds import Simulator, World, add_constant, from_arrays, from_gym
from nn import Array, BadInput

# fmt: off
__all__ = [
    "Simulator", "World", "action_values", "add_constant", "as_text", "evaluate_policy",
    "from_arrays", "from_gym", "from_map", "greedy_policy", "gridworld", "policy_iteration",
    "robot", "uniform_policy", "value_iteration",
]
# fmt: on

type Log = Callable[..., object] | None
MAX_SWEEPS = 100_000
MAX_SOLVED = 5000  # states in a linear solve, whose matrix has states**2 entries


def evaluate_policy(
    world: World,
    policy: ArrayLike,  # policy[s, a], or one action per state
    gamma: float = 0.9,
    *,
    method: str | None = None,  # "solve", "two-arrays" or "in-place"; if none, whichever suits
    theta: float | None = None,  # if none, sweep until only rounding is left
    horizon: int | None = None,  # count only the rewards of this many steps
    log: Log = None,  # log(V) after each sweep
    lesson: Any = None,
) -> Array:
    """The value of a policy."""
    check_stopping(gamma, theta, horizon)
    pi, model = as_policy(world, policy), world.model(illegal=0)
    if method not in (None, "solve", "two-arrays", "in-place"):
        raise BadInput(f"method must be solve, two-arrays or in-place, not {method!r}")
    if (method == "solve" and (horizon or theta or log)) or (method == "in-place" and horizon):
        raise BadInput("solve takes no theta or log, and a horizon needs two-arrays: use that")
    if horizon:
        sweeps = lesson.evaluation_sweeps(
            model, pi, np.zeros(len(pi)), gamma, theta=-1 if log else 0
        )
        return follow(sweeps, horizon, log)[0]
    # From 100 states up a solve uses threads, which are slow on a busy machine. Sweeps use none.
    solving_suits = len(pi) < 100 or (gamma > 0.99 and len(pi) <= 2000)
    if method == "solve" or (solving_suits and not (method or theta or log)):
        return solve(world, pi, gamma, lesson)
    if gamma == 1:
        finite_actions(chain(world, pi))
    V = np.where(world.ends, (pi * model.R).sum(axis=1), 0)
    order = range(len(pi)) if method == "in-place" else None
    V, settled = follow(lesson.evaluation_sweeps(model, pi, V, gamma, theta or 0, order), None, log)
    return V if settled else solve(world, pi, gamma, lesson)


def value_iteration(
    world: World,
    gamma: float = 0.9,
    *,
    theta: float | None = None,  # if none, sweep until only rounding is left
    in_place: bool | Sequence[int] = False,  # True, or the order in which to visit the states
    horizon: int | None = None,  # the best within this many steps, and the policy for the first
    log: Log = None,  # log(V) after each sweep
    lesson: Any = None,
) -> tuple[Array, Array]:
    """The optimal values, and the policy that gives equal chances to the best actions."""
    check_stopping(gamma, theta, horizon)
    model, states = world.model(), range(len(world.prob))
    order = None
    if in_place is not False:
        order = states if in_place is True else in_place
        if horizon or sorted(order) != list(states):
            raise BadInput("in_place must be True or list every state once, and have no horizon")
    if horizon:
        V = np.zeros(len(states))
        for new in itertools.islice(
            lesson.value_sweeps(model, V, gamma, -1 if log else 0), horizon
        ):
            before, V = V, new
            if log:
                log(V)
        return V, spread(ties(model, before, gamma, lesson))
    if gamma == 1:
        finite_actions(world)
    V = np.where(world.ends, model.R.max(axis=1), 0)  # as on the slides, ends start at their value
    V, settled = follow(lesson.value_sweeps(model, V, gamma, theta or 0, order), None, log)
    policy = greedy_policy(world, V, gamma, lesson=lesson)
    # With no discount, sweeps can rise for ever, or settle on values that no policy earns.
    if settled and policy.any(axis=1).all():
        return V, policy
    return policy_iteration(world, gamma, lesson=lesson)


def policy_iteration(
    world: World, gamma: float = 0.9, *, log: Log = None, lesson: Any = None
) -> tuple[Array, Array]:
    """The same result as value_iteration's. log(V, policy) sees each round."""
    check(gamma=gamma)
    model = world.model()
    first = uniform_policy(world) if gamma < 1 else spread(finite_actions(world))

    def evaluate(model: Any, policy: Array, gamma: float) -> Array:
        return evaluate_policy(world, policy, gamma, lesson=lesson)

    for V, policy in lesson.policy_rounds(model, first, gamma, evaluate):
        if log:
            log(V, policy)
    # Rounds cannot tell values far below the largest from rounding. Sweeps find those afresh.
    V = np.where(abs(V) > 1e-14 * abs(V).max(), V, 0)
    V = follow(lesson.value_sweeps(model, V, gamma, theta=0), None, None)[0]
    best = greedy_policy(world, V, gamma, lesson=lesson)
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


def solve(world: World, policy: Array, gamma: float, lesson: Any) -> Array:
    n, walk = len(policy), chain(world, policy)
    if n > MAX_SOLVED:
        raise BadInput(f"{n:,} states are too many to solve for: use sweeps, and a lower gamma")
    P, R = np.zeros((n, 1, n)), walk.model().R
    np.add.at(P[:, 0], (np.arange(n)[:, None, None], walk.next_state), walk.prob * ~walk.done)
    if gamma == 1:
        finite_actions(walk)
        P[idle_actions(walk, walk.legal)] = 0  # worth 0; looping, they make I - P singular
    return lesson.solve_bellman(lesson.Model(P, R), np.ones((n, 1)), gamma)


def action_values(
    world: World, V: ArrayLike, gamma: float, s: Any = None, *, lesson: Any = None
) -> Array:
    """q from v. An illegal action is worth minus infinity, not 0."""
    return lesson.backup(world.model(), np.asarray(V, float), gamma, s)


def uniform_policy(world: World) -> Array:
    return spread(world.legal)


def as_policy(world: World, policy: ArrayLike) -> Array:
    pi, shape = np.asarray(policy, float), world.legal.shape
    if pi.shape == shape[:1]:
        pi = 1.0 * (pi[:, None] == np.arange(shape[1]))
    if pi.shape != shape or not (pi >= 0).all():
        raise BadInput(f"policy must be chances of shape {shape}, or one action per state")
    error = abs((pi * world.legal).sum(axis=1) - 1) + (pi * ~world.legal).sum(axis=1)
    if error.max() > 1e-6:
        s = (error > 1e-6).argmax()
        raise BadInput(f"in state {s}, the policy must give legal actions chances that sum to 1")
    return np.asfortranarray(pi)


def check_stopping(gamma: float, theta: float | None, horizon: int | None) -> None:
    check(gamma=gamma, horizon=horizon)
    if theta is not None:
        within("theta", theta, 1e-300, MANY)
        if horizon:
            raise BadInput("theta has no effect with a horizon: leave it out")
