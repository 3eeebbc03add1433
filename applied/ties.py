"""Which actions are best: exact ties, and ties among which a policy could go round for ever."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from applied.worlds import Model, World
from nn import Array, BadInput

TIE = 1e-12  # two values tie if they differ by less than this share of the terms that make them


def greedy_policy(world: World, V: ArrayLike, gamma: float = 0.9, *, lesson: Any = None) -> Array:
    """The best actions under V, with equal chances, except for ties that could go round for ever.

    Waiting ties with getting somewhere if gamma is 1, or if the gain is too far off for floats.
    """
    V = np.asarray(V, float)
    model = world.model()
    best = ties(model, V, gamma, lesson)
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


def ties(model: Model, V: Array, gamma: float, lesson: Any) -> Array:
    """The actions that rounding cannot tell from the best."""
    q = lesson.backup(model, V, gamma)
    terms = lesson.backup(Model(model.P, abs(np.nan_to_num(model.R, neginf=0))), abs(V), gamma)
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


def spread(actions: Array) -> Array:
    return actions / np.maximum(actions.sum(axis=1, keepdims=True), 1)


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
        raise BadInput(f"{fault}, so it has no finite value: use a gamma under 1")
    return actions
