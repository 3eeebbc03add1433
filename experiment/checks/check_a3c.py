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
    slopes,
    sums,
    take,
)

import a3c
import nn

NN = network_works(nn)


@check()
def test_returns():
    """Write returns. Return an array with the discounted return from each step on, where R is the
    value of the state after the last step. Handbook §7.2, Algorithm S3.
    """
    mistakes = [([2.62, 1.8, 2], "the last state's value is left out"), ([13, 12, 12], NO_GAMMA)]
    mistakes += [([11, 9.9, 9.91], "the array is left in reverse order"), ([9, 9, 11], WHOLE)]
    got = a3c.returns([1, 0, 2], 10, 0.9)
    expect("rewards (1, 0, 2), R = 10, gamma = 0.9", got, [9.91, 9.9, 11], mistakes)
    rewards = [0.5, -2, 3, 0, 7]
    expect("five rewards", a3c.returns(rewards, -4, 0.7), sums([0.5, -2, 3, 0, 7], 0.7, -4))


@check(NN)
def test_losses():
    """Write losses. Each row of y is one step's logits, and then its V. Return a dict with the mean
    "policy_loss" and the mean "value_loss", and dy: for each row, the gradient of that step's two
    losses. The policy loss does not train V. The policy gives log π(a) and its gradient: see
    nn.Softmax. Handbook §7.2, figure 4.
    """
    stats, dy = a3c.losses(np.array([[0.0, 0, 1]] * 2), np.array([0, 0]), np.array([3.0, 3]))
    right = np.array([[-1, 1, -2]] * 2)
    mistakes = [(-right, SIGN), (right / 2, "dy is averaged over the steps")]
    mistakes += [([[-1.5, 1.5, -2]] * 2, "the actor follows R, not the advantage R - V")]
    mistakes += [([[-1, 1, -2.6931]] * 2, "the policy loss sends a gradient into V")]
    expect("twice π = (0.5, 0.5), V = 1, a = 0, R = 3: dy", dy, right, mistakes)
    expect("the two losses", [stats["policy_loss"], stats["value_loss"]], [1.3863, 2])
    stats, dy = a3c.losses(np.array([[1000.0, 0, 0]]), np.array([1]), np.array([1.0]))
    log_0 = np.inf, "you take the log of a softmax that has rounded to 0"
    expect(
        "logits (1000, 0), a = 1, R - V = 1: its policy loss", stats["policy_loss"], 1000, [log_0]
    )

    rng, a = np.random.default_rng(0), np.array([2, 0, 1, 1, 2])
    y, R = rng.normal(size=(5, 4)), rng.normal(size=5)
    advantage = R - y[:, 3]

    def totals():
        log_pi = nn.log_softmax(y[:, :3])[range(5), a]
        return np.array([-sum(log_pi * advantage), sum((R - y[:, 3]) ** 2) / 2])

    right, right_dy = totals() / 5, slopes(lambda: totals().sum(), y)
    stats, dy = a3c.losses(y, a, R)
    expect("the losses of five different steps", [stats["policy_loss"], stats["value_loss"]], right)
    expect("dy there, against finite differences", dy, right_dy)


@check(NN, test_returns)
def test_worker():
    """Write worker. A round takes the shared weights, optimizer.params, into net. It plays
    actions from `draw` for t_max steps, or until the game is over. It works out each step's return,
    from the last state's value unless the game has terminated. It hands net's outputs, the actions
    and the returns to `loss`, as arrays, and applies that gradient to the shared weights. Then it
    yields its number of steps, and the dict from `loss`. Handbook §7.2, Algorithm S3.
    """
    first = [1.0], ([2.0], 1.0), ([3.0], 0.0), ([4.0], 1.0), "truncated"
    second = [5.0], ([6.0], 2.0), ([7.0], -1.0), ([8.0], 3.0), "terminated"
    env, rng, seen = Script(first, second), np.random.default_rng(0), []
    net, shared = nn.Sequential(nn.Linear(1, 3, bias=False)), np.array([0, 0, 1], np.float32)
    net.params[:] = 0  # but in θ, V(s) = s

    def draw(network, s, generator):
        require(network is net and generator is rng, "draw must be given net, s and rng.")
        expect("the state that draw is given", s, env.s)
        expect("net's weights, which should be a copy of θ", net.params, shared)
        return len(env.record) % 2

    def loss(y, a, R):
        require(isinstance(a, np.ndarray), "loss takes the actions as an array.")
        seen.append((np.array(y)[:, 2], a, R))
        return {"round": len(seen)}, np.array([[1.0, 0, 0]] * len(a))

    loop = a3c.worker(env, net, nn.SGD(shared, 1), rng, t_max=2, gamma=0.9, draw=draw, loss=loss)
    lengths, stats = zip(*take(5, loop), strict=True)
    expect("the steps of five rounds, with t_max = 2 and games of 3", lengths, [2, 1, 2, 1, 2])
    require(stats == tuple({"round": k} for k in range(1, 6)), "It must yield the dict from loss.")
    V, a, R = map(np.concatenate, zip(*seen, strict=True))
    late = [2, 3, 4, 6, 7, 8, 2, 3], "s2 is stored, not the state in which the action was played"
    expect("V of the states that loss gets, where V(s) = s", V, [1, 2, 3, 5, 6, 7, 1, 2], [late])
    expect(
        "the actions that loss gets, and those played",
        [a, [x[1] for x in env.record]],
        [[0, 1] * 4] * 2,
    )
    mistakes = [([3.43, 2.7, 1], TIME_LIMIT), ([1, 0, 1], "the last state's value is left out")]
    expect("states 1 to 4, rewards (1, 0, 1), truncated: R", R[:3], [3.43, 2.7, 4.6], mistakes)
    mistakes = [([6.77, 5.3, 10.2], NO_ENDING)]
    expect("states 5 to 8, rewards (2, -1, 3), terminated: R", R[3:6], [6.77, 5.3, 3], mistakes)
    never = [0, 0, 1], "θ is never updated"
    expect(
        "θ at the end, where each gradient is the sum of its states", shared, [-27, 0, 1], [never]
    )
