import numpy as np
from tools import NO_GAMMA, check, expect, require, take

import mdp

# In state 0, action 0 pays 1 and stays with chance 2/3, or else goes to state 1; action 1 pays 0
# and goes to state 1. There, action 0 pays 2 and ends, and action 1 pays 0 and stays.
P, R = np.array([[[2 / 3, 1 / 3], [0, 1]], [[0, 0], [0, 1]]]), np.array([[1.0, 0], [2, 0]])
MODEL = mdp.Model(P, R)
RNG = np.random.default_rng(0)
LARGER = mdp.Model(
    RNG.dirichlet(np.ones(4), (4, 3)), RNG.normal(size=(4, 3))
)  # 4 states, 3 actions
POLICY = RNG.dirichlet(np.ones(3), 4)


def q_of(V, s):
    return [LARGER.R[s, a] + 0.8 * sum(LARGER.P[s, a] * V) for a in range(3)]


def expect_sweeps(sweeps, value):
    """Every sweep on the larger model, from values that must fall, and from ones that must rise."""
    for order, start in (None, 9.0), ([2, 0, 3, 1], 9.0), (None, -9.0):
        first = start + np.arange(4)
        how = "with two arrays" if order is None else f"in place, in the order {order}"
        Vs, kept = take(200, sweeps(first, 0.01, order)), sweeps(first, 0.01, order)
        require(
            2 < len(Vs) < 200,
            f"It made {len(Vs)} sweeps {how}: a value that moves up or down is not settled.",
        )
        expect("the caller's V afterwards", first, start + np.arange(4))
        expect("the sweeps, when they are all kept in a list", list(kept), Vs)
        for k, (old, V) in enumerate(zip([first, *Vs], Vs, strict=False), 1):
            right = old.copy()
            for s in order or range(4):
                right[s] = value(q_of(right if order else old, s), s)
            expect(f"sweep {k} on a model of 4 states, {how}", V, right)
            settled = abs(V - old).max() <= 0.01
            require(settled or k < len(Vs), "It stops while some value, up or down, still moves.")
            require(not settled or k == len(Vs), "It goes on after all the values have settled.")


@check()
def test_backup():
    """Write backup. An action's value is its reward, plus the discounted value that is expected of
    the next state. Slides, "Coherence condition", equation 3.
    """
    V = np.array([3.0, 6])
    mistakes = [([5, 6], NO_GAMMA), ([2, 3], "only one next state counts")]
    mistakes += [([2.5, 3.0], "gamma multiplies the reward too")]
    expect("V = (3, 6), gamma = 0.5, q in state 0", mdp.backup(MODEL, V, 0.5, 0), [3, 3], mistakes)
    expect("the same, in all states", mdp.backup(MODEL, V, 0.5), [[3, 3], [2, 3]])
    V = np.array([1.0, -2, 5, 3])
    right = [q_of(V, s) for s in range(4)]
    expect("a model of 4 states and 3 actions", mdp.backup(LARGER, V, 0.8), right)
    expect("the same, state by state", [mdp.backup(LARGER, V, 0.8, s) for s in range(4)], right)


@check(test_backup)
def test_evaluation_sweeps():
    """Write evaluation_sweeps. In a sweep, each state's value becomes the mean of its actions'
    values under the policy. Yield a new array after every sweep, the last one too, and leave the
    earlier arrays as they are. For `order`, see the top of this file. Slides, "policy evaluation".
    """
    policy = np.array([[0.75, 0.25], [0.5, 0.5]])
    Vs = take(500, mdp.evaluation_sweeps(MODEL, policy, np.zeros(2), 0.5, 1e-9))
    mistakes = [([1, 2], "the best action is taken, not the policy's mean")]
    mistakes += [([0.5, 1], "all actions count alike, whatever the policy")]
    expect("the first sweep from V = 0", Vs[0], [0.75, 1], mistakes)
    expect("the last sweep, at gamma = 0.5", Vs[-1], [13 / 9, 4 / 3])
    sweeps = lambda V, *rest: mdp.evaluation_sweeps(LARGER, POLICY, V, 0.8, *rest)  # noqa: E731
    expect_sweeps(sweeps, lambda q, s: sum(POLICY[s] * q))
    exact = take(9, mdp.evaluation_sweeps(MODEL, policy, np.zeros(2), 0.0, 0.0))
    expect("the number of sweeps at gamma = 0 and theta = 0", len(exact), 2)
    one_moves = take(9, mdp.evaluation_sweeps(MODEL, policy, np.array([0.0, 1]), 0.0, 0.7))
    expect(
        "the number of sweeps if the first moves one value, by just over theta", len(one_moves), 2
    )


@check()
def test_improve():
    """Write improve. Return a new policy[s, a]. Where the best action beats the state's value V by
    more than rounding could explain (about 1e-11 of the largest value), it plays that action alone.
    Elsewhere it is the old policy. Slides, "policy improvement".
    """
    policy, q = np.array([[0.5, 0.5], [0, 1]]), np.array([[1.0, 3], [2 + 1e-14, 2]])
    tie = [[0, 1], [1, 0]], "a tie or mere rounding counts, so actions could take turns for ever"
    got, case = mdp.improve(policy, q, np.array([2.0, 2])), "q = ((1, 3), (2, 2)), V = (2, 2)"
    expect(f"{case}, and action 1 in state 1", got, [[0, 1], [0, 1]], [tie])
    expect("the old policy afterwards", policy, [[0.5, 0.5], [0, 1]])
    V = np.array([-5.0, -1, 0, -3])
    q = V[:, None] + np.array([[-1, 1e-6, -2], [-1, -2, 1e-14], [-1, 1e-14, -3], [2, 1, 3]])
    right = [[0, 1, 0], POLICY[1], POLICY[2], [0, 0, 1]]
    for unit in 1, 1e9:
        case = f"4 states whose best actions gain (1e-6, 1e-14, 1e-14, 3) times {unit:g}"
        expect(case, mdp.improve(POLICY, unit * q, unit * V), right)
    expect("all values 0", mdp.improve(POLICY, 0 * q, 0 * V), POLICY, [([[1, 0, 0]] * 4, tie[1])])


@check(test_backup)
def test_value_sweeps():
    """Write value_sweeps. It is like evaluation_sweeps, but each state's value becomes that of its
    best action. Slides, "value iteration".
    """
    Vs, mean = take(500, mdp.value_sweeps(MODEL, np.zeros(2), 0.5, 1e-9)), [0.5, 1]
    expect("the first sweep from V = 0", Vs[0], [1, 2], [(mean, "the mean is taken, not the max")])
    expect("the last sweep, at gamma = 0.5", Vs[-1], [2, 2], [([5, 2], NO_GAMMA)])
    expect_sweeps(lambda V, *rest: mdp.value_sweeps(LARGER, V, 0.8, *rest), lambda q, s: max(q))
    exact = take(9, mdp.value_sweeps(MODEL, np.zeros(2), 0.0, 0.0))
    expect("the number of sweeps at gamma = 0 and theta = 0", len(exact), 2)
    one_moves = take(9, mdp.value_sweeps(MODEL, np.array([0.0, 2]), 0.0, 0.9))
    expect(
        "the number of sweeps if the first moves one value, by just over theta", len(one_moves), 2
    )
