import numpy as np
from tools import NO_ENDING, NO_GAMMA, SIGN, TIME_LIMIT, Script, check, expect

import a3c
import nn


@check
def test_returns():
    """Write returns: go backwards from the last state's value R, by R = r + gamma R, and return an
    array with each step's R. Handbook §7.2, Algorithm S3.
    """
    mistakes = [([2.62, 1.8, 2], "the last state's value is left out"), ([13, 12, 12], NO_GAMMA)]
    mistakes += [([11, 9.9, 9.91], "the array is left in reverse order")]
    mistakes += [([9, 9, 11], "whole-number rewards give whole-number returns")]
    got = a3c.returns([1, 0, 2], 10, 0.9)
    expect("rewards (1, 0, 2), R = 10, gamma = 0.9", got, [9.91, 9.9, 11], mistakes)


@check
def test_losses():
    """Write losses, for y = [logits, V] with a row per step. Return a dict with the mean
    policy_loss and the mean value_loss, and dy: for each row, the gradient of that step's two
    losses. In the policy loss, R - V is a constant. Take log π from nn.log_softmax, which cannot
    overflow. Handbook §7.2, figure 4.
    """
    stats, dy = a3c.losses(np.array([[0.0, 0, 1]] * 2), np.array([0, 0]), np.array([3.0, 3]))
    right = np.array([[-1, 1, -2]] * 2)
    mistakes = [(-right, SIGN), (right / 2, "dy is averaged over the steps")]
    mistakes += [([[-1.5, 1.5, -2]] * 2, "the actor follows R, not the advantage R - V")]
    mistakes += [([[-1, 1, -2.6931]] * 2, "the policy loss sends a gradient into V")]
    expect("twice π = (0.5, 0.5), V = 1, a = 0, R = 3: dy", dy, right, mistakes)
    expect("the two losses", [stats.get("policy_loss"), stats.get("value_loss")], [1.3863, 2])
    with np.errstate(all="ignore"):
        stats, dy = a3c.losses(np.array([[1000.0, 0, 0]]), np.array([1]), np.array([1.0]))
    log_0 = np.inf, "you take the log of a softmax that has rounded to 0: use nn.log_softmax"
    expect(
        "logits (1000, 0), a = 1, R - V = 1: the policy loss", stats["policy_loss"], 1000, [log_0]
    )
    expect("dy there", dy, [[1, -1, -1]])


@check
def test_worker():
    """Write worker, a generator. In each round: copy optimizer.params into net.params; play
    draw(net, s, rng) for t_max steps, or until the game is over; let R be 0 if it has terminated,
    and otherwise V of the last state; get stats and dy from loss(net(states), actions, returns),
    all arrays; call net.backward(dy) and optimizer.step(net.grads); reset if the game is over; and
    yield the number of steps and the stats. Handbook §7.2, Algorithm S3.
    """

    def run(terminated):
        steps = [([2.0], 1.0, False, False), ([3.0], 0.0, False, False)]
        env = Script([1.0], *steps, ([4.0], 1.0, terminated, not terminated))
        net, seen = nn.Sequential(nn.Linear(1, 2, bias=False)), []
        net.params[:], shared = 0, np.array([0, 1], np.float32)  # in θ, V(s) = s

        def loss(y, a, R):
            seen.extend(R)
            return {}, np.array([[1.0, 0]] * len(a))

        parts = env, net, nn.SGD(shared, 1), np.random.default_rng(0)
        loop = a3c.worker(*parts, t_max=2, gamma=0.9, draw=lambda *_: 0, loss=loss)
        return [next(loop)[0] for _ in range(3)], seen[:3], shared

    lengths, R, shared = run(False)
    expect("the steps of three rounds, with t_max = 2 and games of 3", lengths, [2, 1, 2])
    mistakes = [
        ([3.43, 2.7, 1], TIME_LIMIT),
        ([1, 0, 1], "θ is not copied into net, or V is left out"),
    ]
    expect(
        "states 1 to 4, V(s) = s, rewards (1, 0, 1), truncated: R", R, [3.43, 2.7, 4.6], mistakes
    )
    expect("the same, terminated", run(True)[1], [3.43, 2.7, 1], [([3.43, 2.7, 4.6], NO_ENDING)])
    mistakes = [([0, 1], "θ is never updated"), ([-14, 1], "s2 is stored, not the s of the action")]
    expect("θ after three rounds, each gradient the sum of its states", shared, [-9, 1], mistakes)
