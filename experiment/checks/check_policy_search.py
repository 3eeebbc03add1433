import numpy as np
from tools import (
    NO_ENDING,
    NO_GAMMA,
    SIGN,
    TIME_LIMIT,
    WHOLE,
    Script,
    check,
    expect,
    network_works,
    require,
    shares,
    slopes,
    sums,
    take,
)

import nn
import policy_search

NN = network_works(nn)


@check()
def test_returns():
    """Write returns. Return an array with the discounted return from each step on. Handbook §3."""
    got, mistakes = policy_search.returns(np.array([0, 0, 1]), 0.9), [([1, 1, 1], NO_GAMMA)]
    expect("rewards (0, 0, 1), gamma = 0.9", got, [0.81, 0.9, 1], [*mistakes, ([0, 0, 1], WHOLE)])
    got, no_tail = policy_search.returns(np.array([1, 0, 2]), 0.9, 10), [2.62, 1.8, 2]
    expect(
        "rewards (1, 0, 2), tail = 10", got, [9.91, 9.9, 11], [(no_tail, "the tail is left out")]
    )
    r = np.array([0.5, -2, 3, 0, 7])
    expect("five rewards", policy_search.returns(r, 0.7, -4), sums([0.5, -2, 3, 0, 7], 0.7, -4))
    expect("the rewards afterwards", r, [0.5, -2, 3, 0, 7])


@check(NN)
def test_grad_log_pi():
    """Write grad_log_pi. π is the softmax of a row of logits, and a has each row's action. Slides,
    "gradient algorithms".
    """
    got = policy_search.grad_log_pi(np.log([[1.0, 3], [1, 1]]), np.array([0, 1]))
    right = np.array([[0.75, -0.75], [-0.5, 0.5]])
    mistakes = [(-right, SIGN), (right.clip(0), "the actions that were not played do not move")]
    expect("π = (0.25, 0.75) and a = 0; π = (0.5, 0.5) and a = 1", got, right, mistakes)
    logits, a = np.random.default_rng(0).normal(size=(4, 3)), np.array([2, 0, 2, 1])
    right = slopes(lambda: nn.log_softmax(logits)[range(4), a].sum(), logits)
    expect(
        "4 steps and 3 actions, by finite differences", policy_search.grad_log_pi(logits, a), right
    )
    expect(
        "logits (1000, 0), a = 1", policy_search.grad_log_pi(np.array([[1e3, 0]]), a[3:]), [[-1, 1]]
    )


@check(NN, test_grad_log_pi)
def test_one_step_actor_critic():
    """Write one_step_actor_critic, which yields after every step. A step draws an action from π,
    and finds its TD error δ. Then one step of the optimizer, which goes downhill, moves V(s) by δ,
    and log π(a) by δ gamma**t, where t counts from 0 in each game. `value` and `ascent` can help.
    Slides, "Actor-Critic: suite", exercise 2.
    """

    def run(steps, weights, lr, *games):
        net, env = nn.Sequential(nn.Linear(1, len(weights), bias=False)), Script(*games)
        net.params[:] = weights  # the outputs are these, times s
        parts = env, net, nn.SGD(net.params, lr), np.random.default_rng(0)
        take(steps, policy_search.one_step_actor_critic(*parts, gamma=0.9))
        require(len(env.record) == steps, "It must yield once for each step.")
        return net.params, env.record

    w, record = run(1, (0, 0, 1), 1, ([1.0], ([2.0], 1.0), "truncated"))
    mistakes = [(0, TIME_LIMIT), (2, NO_GAMMA), (-1.8, SIGN)]
    expect("V = 1, r = 1, V' = 2, gamma = 0.9, truncated: the step of V", w[2] - 1, 1.8, mistakes)
    expect("the step of the played action's logit, at π = (0.5, 0.5)", w[record[0][1]], 0.9)
    w, _ = run(1, (0, 0, 1), 1, ([1.0], ([2.0], 3.0), "terminated"))
    expect("V = 1, r = 3, terminated: the step of V", w[2] - 1, 2, [(3.8, NO_ENDING)])
    _, record = run(400, (2, 0, 1, 9), 0, ([1.0], ([-1.0], 0.0), ([1.0], 0.0), "terminated"))
    for first, right in (0, [0.665, 0.09, 0.245]), (1, [0.09, 0.665, 0.245]):
        played = shares([step[1] for step in record[first::2]], 3)
        expect(f"each action's share at step {first + 1} of a game", played, right, within=0.13)

    first = [1.0], ([2.0], 0.5), ([-1.0], -1.0), ([0.5], 2.0), "truncated"
    second = [-2.0], ([1.5], 2.0), ([3.0], -3.0), "terminated"
    got, record = run(9, (0.3, -0.2, 0.1, 0.7), 0.1, first, second)
    w, t = np.array([0.3, -0.2, 0.1, 0.7]), 0
    for (s,), a, r, (s2,), terminated, truncated in record:
        delta = r + (0 if terminated else 0.9 * w[3] * s2) - w[3] * s
        w += 0.1 * delta * s * np.append(0.9**t * (np.eye(3)[a] - nn.softmax(w[:3] * s)), 1)
        t = 0 if terminated or truncated else t + 1
    expect("the weights after nine steps of four games; do s and t move on, and restart?", got, w)
