import itertools

import numpy as np
from tools import NO_GAMMA, check, expect

import mdp

# In state 0, action 0 pays 1 and stays with chance 2/3, or else goes to state 1; action 1 pays 0
# and goes to state 1. There, action 0 pays 2 and ends, and action 1 pays 0 and stays.
MODEL = mdp.Model(
    np.array([[[2 / 3, 1 / 3], [0, 1]], [[0, 0], [0, 1]]]), np.array([[1.0, 0], [2, 0]])
)


def at_most(count, sweeps):
    return [np.array(V) for V in itertools.islice(sweeps, count)]


def expect_care(sweeps_from, last):
    """Values may fall as well as rise, and the caller's array is not ours to change."""
    V = np.array([9.0, 9])
    first, *_, final = 2 * at_most(500, sweeps_from(V))
    early = first, "the stopping test has no abs, so values that fall count as settled"
    expect("the last sweep from V = (9, 9)", final, last, [early])
    expect("the caller's V afterwards", V, [9, 9])


@check
def test_backup():
    """Write backup: q = R + gamma P V, from model.R[s] and model.P[s], where s is one state or a
    slice of them. Slides, "Coherence condition", equation 3.
    """
    V = np.array([3.0, 6])
    mistakes = [([5, 6], NO_GAMMA), ([2, 3], "only one next state counts")]
    mistakes += [([2.5, 3.0], "gamma multiplies the reward too")]
    expect("V = (3, 6), gamma = 0.5, q in state 0", mdp.backup(MODEL, V, 0.5, 0), [3, 3], mistakes)
    expect("the same, in all states", mdp.backup(MODEL, V, 0.5), [[3, 3], [2, 3]])


@check
def test_evaluation_sweeps():
    """Write evaluation_sweeps, a generator. Each sweep works on a new copy of V, so that earlier
    ones stay as they are. For each s in `order`, set V[s] to the sum of backup(model, V, gamma, s)
    weighted by policy[s] (s may be a slice, so use axis=-1); and yield V. Stop after a sweep that
    changes no value by over theta. Slides, "policy evaluation".
    """
    policy = np.array([[0.75, 0.25], [0.5, 0.5]])
    Vs = at_most(500, mdp.evaluation_sweeps(MODEL, policy, np.zeros(2), 0.5, 1e-9))
    mistakes = [([1, 2], "the best action is taken, not the policy's mean")]
    mistakes += [([0.5, 1], "all actions count alike, whatever the policy")]
    expect("the first sweep from V = 0", Vs[0], [0.75, 1], mistakes)
    expect("the last sweep, at gamma = 0.5", Vs[-1], [13 / 9, 4 / 3])
    expect("whether it stops", len(Vs) < 500, True)
    expect_care(lambda V: mdp.evaluation_sweeps(MODEL, policy, V, 0.5, 1e-9), [13 / 9, 4 / 3])


@check
def test_improve():
    """Write improve: a new policy[s, a]; leave the old one as it is. Where the best q[s] beats V[s]
    by over 1e-11 times the largest abs(V), it plays that action alone; elsewhere it is the old one.
    Slides, "policy improvement".
    """
    policy, q = np.array([[0.5, 0.5], [0, 1]]), np.array([[1.0, 3], [2 + 1e-14, 2]])
    tie = (
        [[0, 1], [1, 0]],
        "a tie or mere rounding changes the policy, so tied actions could take turns for ever",
    )
    got = mdp.improve(policy, q, np.array([2.0, 2]))
    expect(
        "q = ((1, 3), (2, 2)), V = (2, 2), and action 1 in state 1", got, [[0, 1], [0, 1]], [tie]
    )
    expect("the old policy afterwards", policy, [[0.5, 0.5], [0, 1]])


@check
def test_value_sweeps():
    """Write value_sweeps, a generator like evaluation_sweeps, in which V[s] becomes the largest of
    backup(model, V, gamma, s). Slides, "value iteration".
    """
    Vs = at_most(500, mdp.value_sweeps(MODEL, np.zeros(2), 0.5, 1e-9))
    expect(
        "the first sweep from V = 0", Vs[0], [1, 2], [([0.5, 1], "the mean is taken, not the max")]
    )
    expect("the last sweep, at gamma = 0.5", Vs[-1], [2, 2], [([5, 2], NO_GAMMA)])
    expect("whether it stops", len(Vs) < 500, True)
    expect_care(lambda V: mdp.value_sweeps(MODEL, V, 0.5, 1e-9), [2, 2])
    V = next(mdp.value_sweeps(MODEL, np.zeros(2), 0.5, 1e-9, order=[1, 0]))
    old = [1, 2], "a new value is not used until the next sweep"
    expect("the first sweep in place, in the order 1, 0", V, [4 / 3, 2], [old])
