from random import Random

from tools import NO_ENDING, NO_GAMMA, SIGN, TIME_LIMIT, Script, check, expect

import tabular


@check
def test_returns():
    """Write returns: a list of G = r + gamma G' for each step, where the G' after the last step is
    `tail`. Handbook §3.
    """
    mistakes = [([3, 2, 2], NO_GAMMA), ([2, 1.8, 2.62], "the list is left in reverse order")]
    mistakes += [([1, 1.8, 2], "the sum restarts at each reward, as only Pong's should")]
    mistakes += [([1, 1, 2], "returns are cut to whole numbers")]
    expect(
        "rewards (1, 0, 2), gamma = 0.9", tabular.returns([1, 0, 2], 0.9), [2.62, 1.8, 2], mistakes
    )
    got, no_tail = tabular.returns([1, 0, 2], 0.9, 10), ([2.62, 1.8, 2], "the tail is left out")
    expect("the same with tail = 10", got, [9.91, 9.9, 11], [no_tail])


@check
def test_visits():
    """Write visits: a list of (key, G). It has every pair or, if first_visit, only the first for
    each key. Slides, "Monte Carlo approaches".
    """
    keys, Gs = [7, 8, 7], [3.0, 2.0, 1.0]
    every = [(7, 1), (7, 3), (8, 2)]
    mistakes = [(every, "every visit counts"), ([(7, 1), (8, 2)], "the last visit is kept")]
    got = sorted(tabular.visits(keys, Gs, True))
    expect("states (7, 8, 7), returns (3, 2, 1), first visits", got, [(7, 3), (8, 2)], mistakes)
    expect("the same, every visit", sorted(tabular.visits(keys, Gs, False)), every)


@check
def test_q_learning_update():
    """Write q_learning_update: move Q[s][a], in place and by alpha, towards r + gamma max Q[s2], or
    towards r alone if the game has terminated. Slides, "Q-Learning"; handbook §4.3.
    """

    def after(terminated):
        Q = {0: [2.0, 0, 0], 1: [0.0, 2, 4]}
        tabular.q_learning_update(Q, 0, 0, 1.0, 1, terminated, 0.5, 0.9)
        return Q[0][0]

    mistakes = [(3.5, NO_GAMMA), (0.7, SIGN), (4.3, "the old Q is not taken off the target")]
    mistakes += [(2.4, "the mean of Q[s2] is taken, not the max")]
    expect("Q = 2, r = 1, Q[s2] = (0, 2, 4), alpha = 0.5, gamma = 0.9", after(False), 3.3, mistakes)
    expect("the same if the game has terminated", after(True), 1.5, [(3.3, NO_ENDING)])


@check
def test_sarsa_episode():
    """Write sarsa_episode: reset env and play one episode, choosing by act(Q[s], epsilon, rng).
    Move Q[s][a] towards r + gamma Q[s2][a2], where a2 is the action that is then played; or towards
    r alone if the game has terminated, but not if it was truncated. Slides, "SARSA".
    """

    def after(terminated):
        Q, env = {0: [0.0, 2, 0], 1: [0.0, 2, 4]}, Script(0, (1, 1.0, terminated, not terminated))
        tabular.sarsa_episode(env, Q, Random(0), 0.5, 0.1, 0.9, act=lambda q, epsilon, rng: 1)
        return Q[0][1]

    mistakes = [(1.5, TIME_LIMIT), (3.3, "the max is taken, as in Q-learning"), (2.5, NO_GAMMA)]
    case = "Q = 2, r = 1, Q[s2] = (0, 2, 4), a2 = 1, alpha = 0.5, gamma = 0.9, truncated"
    expect(case, after(False), 2.4, mistakes)
    expect("the same if the game has terminated", after(True), 1.5, [(2.4, NO_ENDING)])
    env, draws = Script(0, (1, 0.0, False, False), (0, 0.0, True, False)), iter(range(9))
    Q = {0: [0.0] * 9, 1: [0.0] * 9}
    tabular.sarsa_episode(env, Q, Random(0), 0.5, 0.1, 0.9, act=lambda *_: next(draws))
    again = [0, 2], "the next action is drawn again, so a2 is not the one that is played"
    expect("the actions played when act gives 0, 1, 2, ...", env.actions, [0, 1], [again])
