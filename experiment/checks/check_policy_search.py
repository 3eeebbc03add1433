import numpy as np
from tools import NO_ENDING, NO_GAMMA, SIGN, TIME_LIMIT, Script, check, expect

import nn
import policy_search


@check
def test_returns():
    """Write returns: an array of G = r + gamma G' for each step, where the G' after the last step
    is `tail`. Handbook §3.
    """
    mistakes = [
        ([1, 1, 1], NO_GAMMA),
        ([0, 0, 1], "whole-number rewards give whole-number returns"),
    ]
    got = policy_search.returns(np.array([0, 0, 1]), 0.9)
    expect("rewards (0, 0, 1), gamma = 0.9", got, [0.81, 0.9, 1], mistakes)
    got, no_tail = policy_search.returns(np.array([1, 0, 2]), 0.9, 10), [2.62, 1.8, 2]
    expect(
        "rewards (1, 0, 2), tail = 10", got, [9.91, 9.9, 11], [(no_tail, "the tail is left out")]
    )


@check
def test_grad_log_pi():
    """Write grad_log_pi: onehot(a) - π, with a row per step, where π = nn.softmax(logits). Slides,
    "gradient algorithms".
    """
    got = policy_search.grad_log_pi(np.log([[1.0, 3], [1, 1]]), np.array([0, 1]))
    right = np.array([[0.75, -0.75], [-0.5, 0.5]])
    mistakes = [(-right, SIGN), (right.clip(0), "the actions that were not played do not move")]
    expect("π = (0.25, 0.75) and a = 0; π = (0.5, 0.5) and a = 1", got, right, mistakes)


@check
def test_one_step_actor_critic():
    """Write one_step_actor_critic, a generator that yields after each step. Take y = net([s]), and
    play a = nn.sample(y[0, :-1], rng). The td_error is r + gamma value(net, s2, terminated) - V(s).
    Pass ascent(y, a, td_error, gamma**t) to net.backward, with a and td_error as arrays of one, and
    step the optimizer with -net.grads. Reset when a game is over. Slides, "Actor-Critic: suite".
    """

    def run(*steps, lr=0.0):
        net, env = nn.Sequential(nn.Linear(1, 3, bias=False)), Script([1.0], *steps)
        net.params[:] = 0, 0, 1  # π = (0.5, 0.5), and V(s) = s
        parts = env, net, nn.SGD(net.params, lr), np.random.default_rng(0)
        loop = policy_search.one_step_actor_critic(*parts, gamma=0.9)
        for _ in steps:
            next(loop)
        return net, env.actions[-1]

    net, a = run(([2.0], 1.0, False, True), lr=1)
    mistakes = [(0, TIME_LIMIT), (2, NO_GAMMA), (-1.8, SIGN)]
    expect(
        "V = 1, r = 1, V' = 2, gamma = 0.9, truncated: the step of V",
        net.params[2] - 1,
        1.8,
        mistakes,
    )
    expect("the step of the played action's logit", net.params[a], 0.9)
    net, _ = run(([2.0], 3.0, True, False), lr=1)
    expect("V = 1, r = 3, terminated: the step of V", net.params[2] - 1, 2, [(3.8, NO_ENDING)])
    net, a = run(([1.0], 0.0, False, False), ([2.0], 1.0, False, True))
    late = 0.9, "the actor's step is not weighed by gamma**t"
    expect("the first case at t = 1: the gradient for that logit", net.grads[a], 0.81, [late])
