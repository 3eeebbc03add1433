import numpy as np
from tools import NO_GAMMA, SIGN, check, expect

import nn
import pg_pong


def one_weight(w):
    net = nn.Sequential(nn.Linear(1, 1, bias=False))
    net.params[:] = w
    return net


@check
def test_chance_of_up():
    """Write chance_of_up: return sigmoid(z) as a float, where z is the network's one output for a
    batch that holds x alone. Slides, "Policy gradient on Pong" #1.
    """
    got = pg_pong.chance_of_up(one_weight(1), np.ones(1))
    expect("z = 1", got, 0.7311, [(0.2689, SIGN), (1, "z is returned, with no sigmoid")])
    expect("z = -1000", pg_pong.chance_of_up(one_weight(-1000), np.ones(1)), 0)


@check
def test_discount_rewards():
    """Write discount_rewards: an array of G = r + gamma G' for each step. With `restart`, a reward
    that is not 0 ends a rally, so its G' counts as 0. Slides, "Policy gradient on Pong" #2.
    """
    rewards, whole_game = [0, 0, 1, 0, -1], [0.1875, 0.375, 0.75, -0.5, -1]
    right = [0.25, 0.5, 1, -0.5, -1]
    mistakes = [(whole_game, "the sum does not restart at a point"), ([1, 1, 1, -1, -1], NO_GAMMA)]
    mistakes += [([0, 0, 1, 0, -1], "whole-number rewards give whole-number returns")]
    expect(
        "rewards (0, 0, 1, 0, -1), gamma = 0.5",
        pg_pong.discount_rewards(rewards, 0.5),
        right,
        mistakes,
    )
    got = pg_pong.discount_rewards(rewards, 0.5, restart=False)
    expect("the same with no restart", got, whole_game, [(right, "the sum restarts all the same")])


@check
def test_policy_gradient():
    """Write policy_gradient: call net(xs), pass dlogps * discounted_epr to net.backward as a
    column, and return net.grads. Slides, "Policy gradient on Pong" #3, equation (6).
    """
    arrays = np.array([[1.0], [2]]), np.array([0.5, -0.25]), np.array([1.0, -3])
    got = pg_pong.policy_gradient(one_weight(0), *arrays)
    mistakes = [([-2], SIGN), ([1], "the steps are averaged, not summed")]
    mistakes += [([0], "the rewards are left out, or net.backward is not called")]
    expect("z = w x; x = (1, 2), y - aprob = (0.5, -0.25), returns (1, -3)", got, [2], mistakes)
