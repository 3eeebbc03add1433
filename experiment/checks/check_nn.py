import numpy as np
from tools import SIGN, check, expect, slopes

import nn


def with_weights(layer, rng):
    layer.W, layer.dW = rng.normal(size=layer.W.shape), np.ones(layer.W.shape)
    if layer.bias:
        layer.b, layer.db = rng.normal(size=layer.b.shape), np.ones(layer.b.shape)
    return layer


@check()
def test_linear_backward():
    """Write Linear.backward. Return dx: the gradient of the loss for x, by the chain rule from dy.
    Each row is an example. Handbook §5.1, on backpropagation.
    """
    layer, rng = nn.Linear(2, 2), np.random.default_rng(0)
    layer.W = np.array([[1.0, 2], [3, 4]])
    got, case = layer.backward(np.zeros((1, 2)), np.array([[1.0, 10]])), "W = ((1, 2), (3, 4))"
    expect(f"{case}, dy = (1, 10)", got, [[21, 43]], [([[31, 42]], "W is not transposed")])
    layer, x, dy = (
        with_weights(nn.Linear(3, 2), rng),
        rng.normal(size=(4, 3)),
        rng.normal(size=(4, 2)),
    )
    right = slopes(lambda: np.sum(layer.forward(x)[0] * dy), x)
    expect(
        "4 examples, 3 inputs, 2 outputs, against finite differences", layer.backward(x, dy), right
    )


@check()
def test_linear_weight_gradients():
    """Write Linear.weight_gradients. Find the gradients of the loss for W and, if the layer has
    one, for b, summed over the examples. The arrays self.dW and self.db belong to the network, so
    overwrite their contents. Handbook §5.1, on backpropagation.
    """
    rng = np.random.default_rng(0)
    layer, right = with_weights(nn.Linear(2, 2), rng), np.array([[1, 20], [2, 0]])
    dW, db = layer.dW, layer.db
    layer.weight_gradients(np.array([[1.0, 2], [2, 0]]), np.array([[1.0, 0], [0, 10]]))
    mistakes = [(right.T, "dW is transposed"), (right / 2, "the rows are averaged, not summed")]
    mistakes += [(np.ones((2, 2)), "self.dW is replaced: write into self.dW[:]")]
    mistakes += [(right + 1, "it adds to the old gradient")]
    expect("x = ((1, 2), (2, 0)), dy = ((1, 0), (0, 10)): dW", dW, right, mistakes)
    expect("db", db, [1, 10], [([0.5, 5], "the rows are averaged, not summed")])
    x, dy = rng.normal(size=(4, 3)), rng.normal(size=(4, 2))
    for bias, names in (True, "Wb"), (False, "W"):
        layer = with_weights(nn.Linear(3, 2, bias), rng)
        layer.weight_gradients(x, dy)
        for name in names:
            right = slopes(lambda f=layer.forward: np.sum(f(x)[0] * dy), getattr(layer, name))
            expect(
                f"d{name} with {bias=}, by finite differences", getattr(layer, f"d{name}"), right
            )


@check()
def test_relu_backward():
    """Write ReLU.backward. Return dx, given dy and the output y. Handbook §5.1, figure 1."""
    got = nn.ReLU().backward(np.array([[0.0, 2, 3]]), np.array([[5.0, -1, 4]]))
    mistakes = [([[5, 0, 4]], "the sign of dy is tested, not that of y")]
    mistakes += [([[0, -2, 12]], "dy is multiplied by y, not by its slope")]
    expect("y = (0, 2, 3), dy = (5, -1, 4)", got, [[0, -1, 4]], mistakes)
    got = nn.ReLU().backward(np.array([[0.01, 0], [0, 0.5]]), np.array([[2.0, -3], [7, 8]]))
    expect("y = ((0.01, 0), (0, 0.5)), dy = ((2, -3), (7, 8))", got, [[2, 0], [0, 8]])


@check(test_linear_backward)
def test_conv2d_backward():
    """Write Conv2d.backward. Return dx, in the shape of x. Each output pixel came from one patch,
    through the Linear layer, so it sends a gradient back to that patch. The rows of W run over a
    patch's rows, then its columns, then its channels. Plain loops are fine. Handbook §6.
    """
    layer, rng = nn.Conv2d(1, 1, kernel=2), np.random.default_rng(0)
    layer.W = np.array([[1.0], [2], [3], [4]])
    cache, dy = layer.forward(np.zeros((1, 2, 3, 1)))[1], np.reshape([1.0, 10], (1, 1, 2, 1))
    lost = "patches overwrite each other where they overlap"
    mistakes = [([[1, 10, 20], [3, 30, 40]], lost), ([[1, 2, 20], [3, 4, 40]], lost)]
    mistakes += [([[4, 43, 30], [2, 21, 10]], "the kernel is flipped")]
    got, case = layer.backward(cache, dy), "a 2x3 image, the kernel ((1, 2), (3, 4)), dy = (1, 10)"
    expect(case, np.squeeze(got), [[1, 12, 20], [3, 34, 40]], mistakes)
    cases = (7, 19, 8, 5, 3, 2), (7, 7, 10, 5, 4, 2), (2, 10, 9, 8, 4, 2), (3, 9, 8, 5, 2, 4)
    for batch, height, width, outputs, kernel, stride in *cases, (1, 8, 11, 5, 4, 2):
        layer = with_weights(nn.Conv2d(6, outputs, kernel, stride), rng)
        x = rng.normal(size=(batch, height, width, 6))
        y, cache = layer.forward(x)
        dy = rng.normal(size=y.shape)
        got = layer.backward(cache, dy.copy())
        expect(f"the shape of dx for {x.shape} and {layer}", np.shape(got), x.shape)
        for direction in rng.normal(size=(3, *x.shape)):  # the layer is linear, so this is exact
            change = np.sum((layer.forward(x + direction)[0] - y) * dy)
            expect(
                f"{layer} on {x.shape}: the loss's change by dx", np.sum(got * direction), change
            )


@check()
def test_rmsprop_step():
    """Write RMSProp.step. Take one step down the gradient, in place, with each weight's step
    divided by what `root_mean_square` gives for it. Slides, "Policy gradient on Pong".
    """
    params = np.array([1.0, 1])
    optimizer = nn.RMSProp(params, lr=0.1)
    optimizer.step(np.array([100, -0.01]))
    mistakes = [([1.1, 0.9], SIGN), ([-9, 1.001], "the gradient is not divided, as in SGD")]
    mistakes += [([1, 1], "self.params is replaced: use -=, so that the network sees it")]
    expect("params (1, 1), gradient (100, -0.01), lr = 0.1", params, [0.9, 1.1], mistakes)
    optimizer.step(np.array([200, 0.0]))
    expect("and then the gradient (200, 0)", params, [0.77370, 1.1])
