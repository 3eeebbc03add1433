import numpy as np
from tools import SIGN, check, expect

import nn


def linear():
    layer = nn.Linear(2, 2)
    layer.W, layer.dW, layer.db = np.array([[1.0, 2], [3, 4]]), np.ones((2, 2)), np.ones(2)
    return layer


@check
def test_linear_backward():
    """Write Linear.backward: return dx, the loss's gradient for x, where y = x W + b and each row
    is an example. Handbook §5.1, on backpropagation.
    """
    got = linear().backward(np.zeros((1, 2)), np.array([[1.0, 10]]))
    expect(
        "W = ((1, 2), (3, 4)), dy = (1, 10)", got, [[21, 43]], [([[31, 42]], "W is not transposed")]
    )


@check
def test_linear_weight_gradients():
    """Write Linear.weight_gradients: write the gradients for W and (if self.bias) for b, summed
    over the rows, into self.dW[:] and self.db[:]. Handbook §5.1, on backpropagation.
    """
    layer, right = linear(), np.array([[1, 20], [2, 0]])
    dW, db = layer.dW, layer.db
    layer.weight_gradients(np.array([[1.0, 2], [2, 0]]), np.array([[1.0, 0], [0, 10]]))
    mistakes = [(right.T, "dW is transposed"), (right / 2, "the rows are averaged, not summed")]
    mistakes += [
        (np.ones((2, 2)), "self.dW is replaced: write into self.dW[:], which net.grads sees")
    ]
    mistakes += [(right + 1, "it adds to the old gradient")]
    expect("x = ((1, 2), (2, 0)), dy = ((1, 0), (0, 10)): dW", dW, right, mistakes)
    expect("db", db, [1, 10], [([0.5, 5], "the rows are averaged, not summed")])


@check
def test_relu_backward():
    """Write ReLU.backward: return dx, given the output y = max(x, 0). Handbook §5.1, figure 1."""
    got = nn.ReLU().backward(np.array([[0.0, 2, 3]]), np.array([[5.0, -1, 4]]))
    mistakes = [([[5, 0, 4]], "the sign of dy is tested, not that of y")]
    mistakes += [([[0, -2, 12]], "dy is multiplied by y, not by its slope")]
    expect("y = (0, 2, 3), dy = (5, -1, 4)", got, [[0, -1, 4]], mistakes)


@check
def test_rmsprop_step():
    """Write RMSProp.step: move self.params down, in place, by self.lr times the gradient over
    self.root_mean_square(grads). Slides, "Policy gradient on Pong".
    """
    params = np.array([1.0, 1])
    nn.RMSProp(params, lr=0.1).step(np.array([100, -0.01]))
    mistakes = [([1.1, 0.9], SIGN), ([-9, 1.001], "the gradient is not divided, as in SGD")]
    mistakes += [([1, 1], "self.params is replaced: use -=, so that the network sees it")]
    expect("params (1, 1), gradient (100, -0.01), lr = 0.1", params, [0.9, 1.1], mistakes)
