import copy
import itertools
from random import Random

import numpy as np
from tools import NO_ENDING, NO_GAMMA, SIGN, TIME_LIMIT, Script, check, expect, require, sums

import tabular

STEPS = (4, 1.0), (5, -2.0), (3, 0.5), (6, 2.5)  # (s2, r), from state 3, which comes twice


def table(seed):
    """Rows of 3 actions for the states 0 to 6."""
    return dict(enumerate(np.random.default_rng(seed).normal(size=(7, 3)).round(2).tolist()))


def rows(*tables):
    return [list(Q.values()) for Q in tables]


class Actor:
    """Stands in for `act`. It gives these actions in turn, and notes the rows that it was shown."""

    def __init__(self, rng, *actions):
        self.rng, self.actions, self.shown = rng, itertools.cycle(actions), []

    def __call__(self, q, epsilon, rng):
        require(epsilon == 0.1 and rng is self.rng, "act must be given a row, epsilon and rng.")
        self.shown.append(list(q))
        return next(self.actions)


@check()
def test_returns():
    """Write returns. Return a list with the discounted return from each step on. Handbook §3."""
    mistakes = [([3, 2, 2], NO_GAMMA), ([2, 1.8, 2.62], "the list is left in reverse order")]
    mistakes += [([1, 1.8, 2], "the sum restarts at each reward, as only Pong's should")]
    mistakes += [([1, 1, 2], "returns are cut to whole numbers")]
    got = tabular.returns([1, 0, 2], 0.9)
    expect("rewards (1, 0, 2), gamma = 0.9", got, [2.62, 1.8, 2], mistakes)
    got, no_tail = tabular.returns([1, 0, 2], 0.9, 10), ([2.62, 1.8, 2], "the tail is left out")
    expect("the same with tail = 10", got, [9.91, 9.9, 11], [no_tail])
    rewards = [0.5, -2, 3, 0, 7]
    expect("five rewards", tabular.returns(rewards, 0.7, -4), sums(rewards, 0.7, -4))
    expect("the rewards afterwards", rewards, [0.5, -2, 3, 0, 7])


@check()
def test_visits():
    """Write visits. Return a list of (key, G), in any order: for every visit or, if first_visit,
    only for the first visit to each key. Slides, "Monte Carlo approaches".
    """
    keys, Gs, every = [7, 8, 7], [3.0, 2.0, 1.0], [(7, 1), (7, 3), (8, 2)]
    mistakes = [(every, "every visit counts"), ([(7, 1), (8, 2)], "the last visit is kept")]
    got = sorted(tabular.visits(keys, Gs, True))
    expect("states (7, 8, 7), returns (3, 2, 1), first visits", got, [(7, 3), (8, 2)], mistakes)
    expect("the same, every visit", sorted(tabular.visits(keys, Gs, False)), every)
    got = sorted(tabular.visits([5, 5, 6, 5, 6, 4], [1.0, 9, 3, 0, 2, 3], True))
    expect("states (5, 5, 6, 5, 6, 4), returns (1, 9, 3, 0, 2, 3)", got, [(4, 3), (5, 1), (6, 3)])


@check()
def test_q_learning_update():
    """Write q_learning_update. Change the one entry of Q, in place. Nothing comes after a game
    that has terminated. Slides, "Q-Learning"; handbook §4.3.
    """

    def after(terminated):
        Q = {0: [2.0, 0, 0], 1: [0.0, 2, 4]}
        tabular.q_learning_update(Q, 0, 0, 1.0, 1, terminated, 0.5, 0.9)
        return Q[0][0]

    mistakes = [(3.5, NO_GAMMA), (0.7, SIGN), (4.3, "the old Q is not taken off the target")]
    mistakes += [(2.4, "the mean of Q[s2] is taken, not the max")]
    expect("Q = 2, r = 1, Q[s2] = (0, 2, 4), alpha = 0.5, gamma = 0.9", after(False), 3.3, mistakes)
    expect("the same if the game has terminated", after(True), 1.5, [(3.3, NO_ENDING)])
    for terminated, right in (False, 3.29), (True, 4.55):
        Q = {4: [1.0, 9, 5], 6: [-7.0, -6, -8]}
        tabular.q_learning_update(Q, 4, 2, 3.5, 6, terminated, 0.3, 0.7)
        case = f"Q[s] = (1, 9, 5), a = 2, r = 3.5, alpha = 0.3, gamma = 0.7, {terminated=}"
        expect(case, list(Q.values()), [[1, 9, right], [-7, -6, -8]])


@check()
def test_sarsa_episode():
    """Write sarsa_episode. Play one game from env.reset, choosing each action by `act`, and update
    Q in place after each step. A game that is truncated is over, but has not ended: what would have
    come next still counts. Slides, "SARSA".
    """

    def after(end):
        Q, rng = {0: [0.0, 2, 0], 1: [0.0, 2, 4]}, Random(0)
        tabular.sarsa_episode(Script((0, (1, 1.0), end)), Q, rng, 0.5, 0.1, 0.9, Actor(rng, 1))
        return Q[0][1]

    mistakes = [(1.5, TIME_LIMIT), (3.3, "the max is taken, as in Q-learning"), (2.5, NO_GAMMA)]
    case = "Q = 2, r = 1, Q[s2] = (0, 2, 4), a2 = 1, alpha = 0.5, gamma = 0.9, truncated"
    expect(case, after("truncated"), 2.4, mistakes)
    expect("the same if the game has terminated", after("terminated"), 1.5, [(2.4, NO_ENDING)])
    for end in "terminated", "truncated":
        env, Q, right, rng = Script((3, *STEPS, end)), table(0), table(0), Random(0)
        act = Actor(rng, 2, 0, 1, 2, 1)
        tabular.sarsa_episode(env, Q, rng, 0.3, 0.1, 0.8, act)
        again = "the next action is drawn again, so a2 is not the one that is played"
        played = [step[1] for step in env.record]
        expect(
            "the actions when act gives 2, 0, 1, 2", played, [2, 0, 1, 2], [([2, 1, 1, 0], again)]
        )
        for t, (s, a, r, s2, terminated, _) in enumerate(env.record):
            expect(f"the row that act is shown for step {t + 1}", act.shown[t], right[s])
            later = 0 if terminated else right[s2][[0, 1, 2, 1][t]]
            right[s][a] = 0.7 * right[s][a] + 0.3 * (r + 0.8 * later)
        expect(f"Q after the states 3, 4, 5, 3, 6, {end}; does s move on?", rows(Q), rows(right))


@check()
def test_double_q_episode():
    """Write double_q_episode. Play one game, choosing by `act` from both tables together. At each
    step a fair coin picks the table to update. That one picks the best next action, and the other
    says what it is worth. Slides, "Double Q-Learning".
    """
    outcomes, rng = [], Random(0)
    for _ in range(1000):
        Q1, Q2 = {0: [2.0, 0, 0], 1: [0.0, 2, 4]}, {0: [2.0, 0, 0], 1: [5.0, 3, 1]}
        env = Script((0, (1, 1.0), "truncated"))
        tabular.double_q_episode(env, Q1, Q2, rng, 0.5, 0.1, 0.9, Actor(rng, 0))
        outcomes.append((round(Q1[0][0], 6), round(Q2[0][0], 6)))
    mistakes = [([(2, 3.75), (3.3, 2)], "one table both picks and values")]
    mistakes += [([(1.95, 1.5)], "both tables are updated"), ([(1.5, 2), (2, 1.5)], TIME_LIMIT)]
    case = "Q = 2, r = 1, next rows (0, 2, 4) and (5, 3, 1), alpha = 0.5, gamma = 0.9: (Q1, Q2)"
    expect(case, sorted({*outcomes}), [(1.95, 2), (2, 1.5)], mistakes)
    expect("the share of updates to Q1", outcomes.count((1.95, 2)) / 1000, 0.5, within=0.07)
    zeros = [{s: [0.0] * 3 for s in range(7)} for _ in range(2)]  # here every action ties
    tabular.double_q_episode(
        Script((3, *STEPS, "terminated")), *zeros, rng, 0.3, 0.1, 0.8, Actor(rng, 1)
    )
    for end in ["terminated", "truncated"] * 8:
        env, tables, act = Script((3, *STEPS, end)), (table(1), table(2)), Actor(rng, 2, 0, 1, 0)
        tabular.double_q_episode(env, *tables, rng, 0.3, 0.1, 0.8, act)
        expect("the actions when act gives 2, 0, 1, 0", [x[1] for x in env.record], [2, 0, 1, 0])
        possible = [[table(1), table(2)]]
        for t, (s, a, r, s2, terminated, _) in enumerate(env.record):
            both = [np.add(Q1[s], Q2[s]) / n for Q1, Q2 in possible for n in (1, 2)]
            shown = any(np.allclose(act.shown[t], row) for row in both)
            require(shown, f"At step {t + 1}, act must see the sum or the mean of both rows for s.")
            possible = [copy.deepcopy(pair) for pair in possible for _ in range(2)]
            for coin, pair in enumerate(possible):
                own, other = pair[coin % 2], pair[1 - coin % 2]
                later = 0 if terminated else other[s2][np.argmax(own[s2])]
                own[s][a] = 0.7 * own[s][a] + 0.3 * (r + 0.8 * later)
        fits = any(np.allclose(rows(*tables), rows(*pair)) for pair in possible)
        require(fits, f"No tosses of the coin give your tables after a game of four steps, {end}.")
