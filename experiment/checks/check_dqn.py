import numpy as np
from tools import (
    NO_ENDING,
    NO_GAMMA,
    SIGN,
    TIME_LIMIT,
    Script,
    check,
    expect,
    network_works,
    require,
    shares,
    slopes,
    take,
)

import dqn
import nn

NN = network_works(nn)


def table(*Q):
    """A network that gives these values in the state (1,)."""
    net = nn.Sequential(nn.Linear(1, len(Q), bias=False))
    net.params[:] = Q
    return net


def network(outputs, seed):
    net = nn.mlp([2, 6, outputs], seed=seed)
    net.keep_weights_in(3 * net.params.astype(float), np.zeros(net.params.shape))
    return net


@check()
def test_epsilon_greedy():
    """Write epsilon_greedy. Return one action's number. Slides, "Deep Q-Learning" #4."""
    rng, Q = np.random.default_rng(0), np.array([0.0, 3, 1, 2])
    got = shares([dqn.epsilon_greedy(Q, rng, 0.4) for _ in range(6000)], 4)
    mistakes = [([0.1333, 0.6, 0.1333, 0.1333], "exploring leaves the best action out")]
    mistakes += [([0.15, 0.55, 0.15, 0.15], "epsilon is the chance of the best action")]
    expect("Q = (0, 3, 1, 2), epsilon 0.4, each share", got, [0.1, 0.7, 0.1, 0.1], mistakes, 0.025)
    got = [dqn.epsilon_greedy(np.array([-5.0, -3, -1]), rng, 0.0) for _ in range(50)]
    expect("Q = (-5, -3, -1), epsilon 0, each share", shares(got, 3), [0, 0, 1])


@check(NN)
def test_td_loss():
    """Write td_loss. Each transition's target is its reward, plus its discount times the best that
    target_net sees in s2. Return the loss, and give its gradient for net's outputs to net.backward.
    Handbook §5.1.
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

    rng, net, target_net = np.random.default_rng(0), network(3, 0), network(3, 1)
    s, s2, r = *rng.normal(size=(2, 5, 2)), rng.normal(size=5)
    a, discount = np.array([2, 0, 1, 1, 2]), np.array([0.9, 0, 0.8, 0.9, 0.5])

    def loss(best=max):
        Q, Q2 = net.predict(s), target_net.predict(s2)
        return sum((r[i] + discount[i] * best(Q2[i]) - Q[i, a[i]]) ** 2 / 10 for i in range(5))

    one_max = loss(lambda _: target_net.predict(s2).max()), "one max is taken over the whole batch"
    got = dqn.td_loss(net, target_net, (s.copy(), a.copy(), r.copy(), s2.copy(), discount.copy()))
    expect("the loss of five different transitions", got, loss(), [one_max])
    expect("its gradient, against finite differences", net.grads, slopes(loss, net.params))


@check(NN)
def test_deep_q_learning():
    """Write deep_q_learning, which yields after every step. Count the steps from 1. A step plays
    what `explore` makes of net's Q-values, and remembers the transition with its discount: gamma,
    or 0 after an ending. From step `prefill` on, each multiple of train_every learns from a batch,
    by `loss` and the optimizer. After that, each multiple of target_every copies net's weights to
    the target network. Slides, "Deep Q-Learning" #4.
    """
    first = [1.0], ([2.0], 0.5), ([3.0], -1.0), "truncated"
    second = [4.0], ([5.0], 2.0), ([6.0], 3.0), ([7.0], 4.0), "terminated"
    env, net, rng = Script(first, second), table(1, 0, 0), np.random.default_rng(0)
    added, updates, chosen = [], [], []

    class Memory:
        def add(self, s, a, r, s2, discount):
            added.append([*s, a, r, *s2, discount])

        def sample(self, size, rng):
            require(size == 3 and hasattr(rng, "integers"), "memory.sample needs batch and rng.")
            return "the batch", len(added)

    def explore(Q, generator):
        require(generator is rng, "explore must be given Q and rng.")
        expect("the Q that explore is given, from net, for s", Q, net.predict([env.s])[0])
        chosen.append(len(chosen) % 3)
        return chosen[-1]

    def loss(learner, target_net, batch):
        require(learner is net and "the batch" in batch, "loss needs net, target_net and a batch.")
        updates.append((batch[1], target_net.predict([[1.0]])[0, 0] - 1))
        net.grads[:] = -1, 0, 0  # so the first weight counts the updates

    parts = env, net, nn.SGD(net.params, 1), Memory(), rng
    settings = dict(gamma=0.9, prefill=8, train_every=4, batch=3, target_every=5)
    take(29, dqn.deep_q_learning(*parts, **settings, explore=explore, loss=loss))
    expect("the steps played by the 29th yield", len(env.record), 29)
    expect("the actions, which explore chose", [step[1] for step in env.record], chosen[:29])
    got, right = np.array(added), np.array([[*s, a, r, *s2] for s, a, r, s2, *_ in env.record])
    joined = [2, 4, 5, 6, 1], "s2 is stored after the reset, which joins two games"
    expect("the first five s2 in the memory", got[:5, 3], [2, 3, 5, 6, 7], [joined])
    expect("each (s, a, r, s2) in the memory", got[:, :4], right)
    mistakes = [([0.9, 0, 0.9, 0.9, 0], TIME_LIMIT), ([0.9] * 5, NO_ENDING)]
    expect(
        "the discounts of a truncated game, then of a terminated one",
        got[:5, 4],
        [0.9] * 4 + [0],
        mistakes,
    )
    early = [4, 8, 12, 16, 20, 24, 28], "it learns before the prefill is over"
    steps, known = zip(*updates, strict=True) if updates else ([], [])
    expect("the steps that learn, with prefill 8 and train_every 4", steps, early[0][1:], [early])
    expect("the optimizer's steps", net.params, [7, 0, 0])
    mistakes = [([0, 0, 0, 0, 4, 4], "the target copy is nested in the training condition")]
    mistakes += [([0, 1, 2, 3, 4, 5], "target_net is net itself")]
    mistakes += [([0] * 6, "the target is never copied, or copied without [:]")]
    case = "the updates that the target network has had at each one, with target_every 5"
    expect(case, known, [0, 1, 2, 2, 4, 5], mistakes)
    added.clear()
    updates.clear()
    parts = Script(first), net, nn.SGD(net.params, 0), Memory(), rng
    take(
        14,
        dqn.deep_q_learning(*parts, **settings | {"prefill": 9}, explore=lambda *_: 0, loss=loss),
    )
    expect("the steps that learn, of 14, with prefill 9", [step for step, _ in updates], [12])


@check(NN)
def test_doubletarget_predict():
    """Write DoubleTarget.predict. For each row of s2, self.net picks the best action. The result
    is what self.target_net gives for it. Each action has self.quantiles outputs side by side, whose
    mean is its value; that is one output, except in QR-DQN. Slides, "Double / Dual Q-Learning".
    """
    got = dqn.DoubleTarget(table(0, 2, 4), table(5, 3, 1)).predict(np.ones((1, 1)))
    mistakes = [([[5]], "target_net picks too"), ([[4]], "net values the action too")]
    mistakes += [([[0]], "the two networks have swapped their jobs"), ([1], "an axis is missing")]
    expect("net gives (0, 2, 4), and target_net (5, 3, 1)", got, [[1]], mistakes)
    s2 = np.random.default_rng(0).normal(size=(30, 2))
    for k in 1, 4:
        net, target_net = network(3 * k, 0), network(3 * k, 1)
        pairs = zip(net.predict(s2), target_net.predict(s2), strict=True)
        best = [(np.argmax([sum(y[a * k :][:k]) for a in range(3)]), z) for y, z in pairs]
        got = dqn.DoubleTarget(net, target_net, k).predict(s2)
        expect(f"30 states, with {k} outputs an action", got, [z[a * k :][:k] for a, z in best])
