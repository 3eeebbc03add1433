import numpy as np
from tools import SIGN, check, expect, shares

import bandits


@check()
def test_choose():
    """Write choose. Each row of Q is a run, and gets one arm: with chance epsilon any arm, and
    otherwise the best, with ties broken at random. Slides, "Multi-armed bandit".
    """
    rng, Q = np.random.default_rng(0), np.tile([0.0, 3, 1, 2], (20_000, 1))
    mistakes = [
        ([0.1333, 0.6, 0.1333, 0.1333], "exploring leaves the best arm out"),
        ([0.15, 0.55, 0.15, 0.15], "epsilon is the chance of the best arm"),
        ([0, 1, 0, 0], "it never explores, or one coin decides for all the runs"),
    ]
    got, case = shares(bandits.choose(Q, 0.4, rng), 4), "Q = (0, 3, 1, 2), epsilon 0.4, each share"
    expect(case, got, [0.1, 0.7, 0.1, 0.1], mistakes, 0.02)
    got, first = shares(bandits.choose(0 * Q, 0.0, rng), 4), [1, 0, 0, 0]
    expect("four equal values", got, [0.25] * 4, [(first, "ties always go to the first arm")], 0.02)
    Q = np.array([[1.0, 5, 2], [-1, -4, -3], [0, 1, 9], [7, 1, 2]])
    expect("four different runs at epsilon 0", bandits.choose(Q, 0.0, rng), [1, 0, 2, 0])


@check()
def test_update():
    """Write update. In each run, count the pull of arm a in N, and move that arm's estimate in Q
    towards r. Change both in place. Slides, "incremental implementation".
    """
    Q, N = np.array([[9.0, 6, 7], [8, 9, 7]]), np.array([[0.0, 1, 5], [3, 0, 5]])
    bandits.update(Q, N, np.array([1, 0]), np.array([4.0, 0]))
    late = [[9, 4, 7], [16 / 3, 9, 7]], "N is counted after the step, not before"
    case = "Q = 6 after one pull, then r = 4; Q = 8 after three, then 0"
    expect(case, Q, [[9, 5, 7], [6, 9, 7]], [late])
    expect("the counts N", N, [[0, 2, 5], [4, 0, 5]])
    Q, N = np.array([[5.0]]), np.zeros((1, 1))
    bandits.update(Q, N, np.array([0]), np.array([1.0]), alpha=0.1)
    mistakes = [(1, "1/n is used although alpha is given, which erases optimism"), (5.4, SIGN)]
    expect("Q = 5, r = 1, alpha = 0.1", Q.item(), 4.6, mistakes)
    bandits.update(Q, N, np.array([0]), np.array([1.0]), alpha=0.0)
    expect("then alpha = 0: Q, and the count", [Q.item(), N.item()], [4.6, 2])


@check()
def test_confidence_bound():
    """Write confidence_bound. Return each arm's upper bound at step t, as a new array. An arm that
    has not been tried has the bound np.inf, whatever c. Slides, "confidence intervals".
    """
    Q, N = np.array([[1, 0.5]]), np.array([[8.0, 2]])
    mistakes = [([[1.7071, 1.9142]], "the log is to base 10"), ([[-0.073, -1.646]], SIGN)]
    got, case = bandits.confidence_bound(Q, N, 10, c=2), "t = 10, Q = (1, 0.5), N = (8, 2), c = 2"
    expect(case, got, [[2.073, 2.646]], mistakes, 1e-3)
    expect("Q and N afterwards", [Q, N], [[[1, 0.5]], [[8, 2]]])
    Q, N = np.array([[3.0, 0], [0, 2]]), np.array([[0.0, 1], [4, 0]])
    got = bandits.confidence_bound(Q, N, 1, c=2)
    expect("t = 1, Q = ((3, 0), (0, 2)), N = ((0, 1), (4, 0))", got, [[np.inf, 0], [0, np.inf]])
    got = bandits.confidence_bound(Q, N, 5, c=-3)
    expect("the same at t = 5, c = -3", got, [[np.inf, -3.8059], [-1.903, np.inf]], within=1e-3)


@check()
def test_sampled_gradient():
    """Write sampled_gradient. For each run (row), return the direction in which the preferences H
    move after arm a has paid r, under the baseline b. Leave pi as it is. Slides, "gradient
    algorithms".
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
    pi = np.array([[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]])
    got = bandits.sampled_gradient(pi, np.array([2, 1]), np.array([5.0, 1]), np.array([2.0, 3]))
    case = "pi = ((.5, .3, .2), (.1, .2, .7)), a = (2, 1), r = (5, 1), b = (2, 3)"
    expect(case, got, [[-1.5, -0.9, 2.4], [0.2, -1.6, 1.4]])
