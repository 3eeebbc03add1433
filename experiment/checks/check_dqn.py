import numpy as np
from tools import NO_ENDING, NO_GAMMA, SIGN, TIME_LIMIT, Script, check, expect, shares

import dqn
import nn


def table(*Q):
    """A network that gives these values in the state (1,)."""
    net = nn.Sequential(nn.Linear(1, len(Q), bias=False))
    net.params[:] = Q
    return net


@check
def test_epsilon_greedy():
    """Write epsilon_greedy: return any action with chance epsilon, and otherwise the one with the
    largest Q. Slides, "Deep Q-Learning" #4.
    """
    rng, Q = np.random.default_rng(0), np.array([0.0, 3, 1, 2])
    got = shares([dqn.epsilon_greedy(Q, rng, 0.4) for _ in range(20_000)], 4)
    mistakes = [([0.1333, 0.6, 0.1333, 0.1333], "exploring leaves the best action out")]
    mistakes += [([0.15, 0.55, 0.15, 0.15], "epsilon is the chance of the best action")]
    expect(
        "Q = (0, 3, 1, 2), epsilon 0.4, share of each", got, [0.1, 0.7, 0.1, 0.1], mistakes, 0.02
    )


@check
def test_td_loss():
    """Write td_loss. The target is r + discount max target_net.predict(s2), and td_error is that
    less net(s) at the action a. Pass the gradient of the mean of td_error**2 / 2, which has the
    shape of net(s), to net.backward, and return that mean. Handbook §5.1.
    """

    def run(discount):
        net, ones = table(2, 1, 0), np.ones((2, 1))
        batch = ones, np.array([0, 0]), np.ones(2), ones, np.full(2, discount)
        return dqn.td_loss(net, table(0, 2, 4), batch), net.grads

    case = "twice Q = 2, a = 0, r = 1, discount 0.9, and the target's Q(s2) = (0, 2, 4)"
    mistakes = [([-0.8, 0, 0], "net values s2, and not target_net"), ([-3, 0, 0], NO_GAMMA)]
    mistakes += [([2.6, 0, 0], SIGN), ([-5.2, 0, 0], "the batch is summed, not averaged")]
    mistakes += [([-2.6, -3.6, -4.6], "the actions that were not played get a gradient too")]
    mistakes += [([0, 0, 0], "net.backward is not called")]
    expect(f"{case}: the gradient", run(0.9)[1], [-2.6, 0, 0], mistakes)
    expect("the loss", run(0.9)[0], 3.38, [(6.76, "the half is left out, or the batch is summed")])
    expect("the gradient at discount 0", run(0)[1], [1, 0, 0], [([-2.6, 0, 0], NO_ENDING)])


@check
def test_deep_q_learning():
    """Write deep_q_learning, a generator that yields after each step; count them from 1. Start with
    target_net = net.copy() and env.reset(). In a step, play a = explore(net.predict([s])[0], rng),
    and call memory.add(s, a, r, s2, discount), where discount is gamma, or 0 if the game has
    terminated; reset if it is over. If the step is at least `prefill` and a multiple of
    train_every, call loss(net, target_net, memory.sample(batch, rng)) and
    optimizer.step(net.grads). Then, if it is a multiple of target_every, copy net.params into
    target_net.params[:]. Slides, "Deep Q-Learning" #4.
    """

    def run(terminated, steps):
        env = Script([0.0], ([1.0], 1.0, False, False), ([2.0], 1.0, terminated, not terminated))
        net, memory, seen = table(0), dqn.Replay(99, [1]), []

        def loss(net, target_net, batch):
            seen.append(target_net.predict([[1.0]]).item())
            net.grads[:] = -1  # so the weight counts the updates

        def explore(Q, rng):
            expect("the Q that explore is given, from net", Q, net.predict([[env.t]])[0])
            return 0

        parts = env, net, nn.SGD(net.params, 1), memory, np.random.default_rng(0)
        settings = dict(gamma=0.9, prefill=6, train_every=4, target_every=5)
        loop = dqn.deep_q_learning(*parts, **settings, explore=explore, loss=loss)
        for _ in range(steps):
            next(loop)
        return memory, net, seen

    memory = run(False, 4)[0]
    got = np.hstack([memory.s[:4], memory.s2[:4]])
    joined = [[0, 1], [1, 0], [0, 1], [1, 0]], "s2 is stored after the reset, which joins two games"
    stale = [[0, 1], [0, 2], [0, 1], [0, 2]], "s does not move on to s2"
    expect("(s, s2) in two games of 0, 1, 2", got, [[0, 1], [1, 2]] * 2, [joined, stale])
    expect(
        "the discounts in a truncated game",
        memory.discount[:2],
        [0.9, 0.9],
        [([0.9, 0], TIME_LIMIT)],
    )
    expect(
        "those in a terminated one",
        run(True, 2)[0].discount[:2],
        [0.9, 0],
        [([0.9, 0.9], NO_ENDING)],
    )
    _, net, seen = run(True, 24)
    early = 6, "it learns before the prefill is over"
    expect(
        "the updates in 24 steps, with prefill 6 and train_every 4", net.params.item(), 5, [early]
    )
    mistakes = [([0, 0, 0, 0, 4], "the target copy is nested in the training condition")]
    mistakes += [
        ([0, 1, 2, 3, 4], "target_net is net itself"),
        ([0] * 5, "the target is never copied, or copied without [:]"),
    ]
    expect(
        "the updates that the target has at each one, with target_every 5",
        seen,
        [0, 1, 2, 2, 4],
        mistakes,
    )
