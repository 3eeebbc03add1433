import numpy as np
from tools import NO_GAMMA, SIGN, WHOLE, check, expect, network_works, slopes, sums

import nn
import pg_pong

NN = network_works(nn)


def weights(*w):
    net = nn.Sequential(nn.Flatten(), nn.Linear(len(w), 1, bias=False))
    net.params[:] = w
    return net


@check(NN)
def test_chance_of_up():
    """Write chance_of_up. Return the chance of going up, as a float, for the one observation x. The
    network takes a batch, and gives the logit z. Slides, "Policy gradient on Pong" #1.
    """
    got = pg_pong.chance_of_up(weights(1), np.ones(1))
    expect("z = 1", got, 0.7311, [(0.2689, SIGN), (1, "z is returned, with no sigmoid")])
    got = pg_pong.chance_of_up(weights(1, 2, 3, 4), np.array([[1, 0], [-1, 0]]))
    expect("a 2x2 observation, for which z = -2", got, 0.1192)
    got = [pg_pong.chance_of_up(weights(z), np.ones(1)) for z in (-1000, 1000)]
    expect("z = -1000 and z = 1000", got, [0, 1])


@check()
def test_discount_rewards():
    """Write discount_rewards. Return an array with the discounted return from each step on. With
    `restart`, a reward that is not 0 ends a rally, and nothing after it counts for that rally.
    Slides, "Policy gradient on Pong" #2.
    """
    rewards, whole_game = [0, 0, 1, 0, -1], [0.1875, 0.375, 0.75, -0.5, -1]
    right, case = [0.25, 0.5, 1, -0.5, -1], "rewards (0, 0, 1, 0, -1), gamma = 0.5"
    mistakes = [(whole_game, "the sum does not restart at a point"), ([1, 1, 1, -1, -1], NO_GAMMA)]
    expect(case, pg_pong.discount_rewards(rewards, 0.5), right, [*mistakes, (rewards, WHOLE)])
    got = pg_pong.discount_rewards(rewards, 0.5, restart=False)
    expect("the same with no restart", got, whole_game, [(right, "the sum restarts all the same")])
    rallies = [0, -1.0], [2.0], [0, 0, 1.0], [0, 0]
    rewards = [r for rally in rallies for r in rally]
    right = [G for rally in rallies for G in sums(rally, 0.9)]
    expect(f"rewards {rewards}, gamma = 0.9", pg_pong.discount_rewards(rewards, 0.9), right)
    expect(
        "the same with no restart",
        pg_pong.discount_rewards(rewards, 0.9, False),
        sums(rewards, 0.9),
    )


@check(NN)
def test_policy_gradient():
    """Write policy_gradient. For each step, dlogps is the slope of the played action's log chance
    for z. Weigh it by that step's reward, send it back through the network, and return the gradient
    for all the weights. Slides, "Policy gradient on Pong" #3, equation (6).
    """
    arrays = np.array([[1.0], [2]]), np.array([0.5, -0.25]), np.array([1.0, -3])
    got = pg_pong.policy_gradient(weights(0), *arrays)
    mistakes = [([-2], SIGN), ([1], "the steps are averaged, not summed")]
    mistakes += [([0], "the rewards are left out, or net.backward is not called")]
    expect("z = w x; x = (1, 2), y - aprob = (0.5, -0.25), returns (1, -3)", got, [2], mistakes)
    rng, net = np.random.default_rng(0), nn.mlp([3, 4, 1])
    net.keep_weights_in(net.params.astype(float), np.zeros(net.params.shape))
    xs, dlogps, rewards = rng.normal(size=(5, 3)), *rng.normal(size=(2, 5))
    right = slopes(lambda: np.sum(net.predict(xs)[:, 0] * dlogps * rewards), net.params)
    expect(
        "five steps, by finite differences",
        pg_pong.policy_gradient(net, xs, dlogps, rewards),
        right,
    )
