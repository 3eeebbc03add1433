import numpy as np
from tools import SIGN, check, expect, shares

import bandits


@check
def test_choose():
    """Write choose: an array with an arm for each run (row of Q). With chance epsilon it is any
    arm, and otherwise argmax(Q, rng). Slides, "Multi-armed bandit".
    """
    rng, Q = np.random.default_rng(0), np.tile([0.0, 3, 1, 2], (20_000, 1))
    mistakes = [
        ([0.1333, 0.6, 0.1333, 0.1333], "exploring leaves the best arm out"),
        ([0.15, 0.55, 0.15, 0.15], "epsilon is the chance of the best arm"),
        ([0, 1, 0, 0], "it never explores, or one coin decides for all the runs"),
    ]
    got = shares(bandits.choose(Q, 0.4, rng), 4)
    expect(
        "Q = (0, 3, 1, 2), epsilon 0.4, share of each arm",
        got,
        [0.1, 0.7, 0.1, 0.1],
        mistakes,
        0.02,
    )
    got, first = shares(bandits.choose(0 * Q, 0.0, rng), 4), [1, 0, 0, 0]
    expect("four equal values", got, [0.25] * 4, [(first, "ties always go to the first arm")], 0.02)


@check
def test_update():
    """Write update: in each run, add 1 to N[run, a] and move Q[run, a] towards r, in place. The
    step size is alpha or, if that is None, 1/N. Slides, "incremental implementation".
    """
    Q, N = np.array([[9.0, 2], [4, 9]]), np.array([[0.0, 1], [3, 0]])
    bandits.update(Q, N, np.array([1, 0]), np.array([4.0, 0]))
    late = [[9, 4], [8 / 3, 9]], "N is counted after the step, not before"
    expect(
        "Q = 2 after one pull, then r = 4; Q = 4 after three, then 0", Q, [[9, 3], [3, 9]], [late]
    )
    expect("the counts N", N, [[0, 2], [4, 0]])
    Q = np.array([[5.0]])
    bandits.update(Q, np.zeros((1, 1)), np.array([0]), np.array([1.0]), alpha=0.1)
    mistakes = [(1, "1/n is used although alpha is given, which erases optimism"), (5.4, SIGN)]
    expect("Q = 5, r = 1, alpha = 0.1", Q.item(), 4.6, mistakes)


@check
def test_confidence_bound():
    """Write confidence_bound: Q + c sqrt(ln t / N) as a new array, and np.inf where N is 0. Slides,
    "confidence intervals".
    """
    got = bandits.confidence_bound(np.array([[1, 0.5]]), np.array([[8.0, 2]]), 10, c=2)
    mistakes = [([[1.7071, 1.9142]], "the log is to base 10"), ([[-0.073, -1.646]], SIGN)]
    expect("t = 10, Q = (1, 0.5), N = (8, 2), c = 2", got, [[2.073, 2.646]], mistakes, 1e-3)
    got = bandits.confidence_bound(np.zeros((1, 2)), np.array([[0.0, 1]]), 1, c=2)
    expect("t = 1, N = (0, 1)", got, [[np.inf, 0]])


@check
def test_sampled_gradient():
    """Write sampled_gradient: (r - b) (onehot(a) - pi), with a row per run. Leave pi as it is.
    Slides, "gradient algorithms".
    """
    pi = np.full((2, 4), 0.25)
    got = bandits.sampled_gradient(pi, np.array([0, 2]), np.array([3.0, 1]), 1.0)
    right = np.array([[1.5, -0.5, -0.5, -0.5], [0, 0, 0, 0]])
    mistakes = [
        (-right, SIGN),
        ([[2.25, -0.75, -0.75, -0.75], [-0.25, -0.25, 0.75, -0.25]], "the baseline is left out"),
        ([[1.5, 0, 0, 0], [0, 0, 0, 0]], "the arms that were not played do not move"),
    ]
    expect("uniform pi, b = 1; arm 0 pays 3, and arm 2 pays 1", got, right, mistakes)
    expect("pi afterwards", pi, np.full((2, 4), 0.25))
