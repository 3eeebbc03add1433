"""Changes to the size of a step."""

import numpy as np

import nn
from applied.checks import MANY, within
from nn import Array


class Accumulate(nn.SGD):
    """Sum `count` gradients, and only then let the optimizer take a step."""

    def __init__(self, optimizer: nn.SGD, count: int) -> None:
        self.optimizer, self.params, self.count = optimizer, optimizer.params, count
        self.total, self.calls = np.zeros_like(self.params), 0

    def step(self, grads: Array) -> None:
        self.total += grads
        self.calls += 1
        if self.calls % self.count == 0:
            self.optimizer.step(self.total)
            self.total[:] = 0


def clip_gradient(grads: Array, max_norm: float) -> float:
    """Shorten `grads` in place to a length of at most max_norm. Return the length that it had."""
    within("max_norm", max_norm, 0, MANY)
    norm = float(np.linalg.norm(grads))
    if norm > max_norm:
        grads *= max_norm / norm
    return norm
