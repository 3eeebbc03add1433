"""Neural networks in NumPy: layers with hand-written backward passes, RMSProp, a gradient check.
In a backward pass, `dy` is the gradient of the loss with respect to y, and has the shape of y.

  python nn.py      check every backward pass, and fit a curve

Copy this file alone. In homework:

    import numpy as np
    import nn

    x = np.linspace(-3, 3, 100).reshape(100, 1)  # a batch: one row per example
    net = nn.mlp([1, 32, 32, 1], seed=0)
    optimizer = nn.RMSProp(net.params, lr=3e-3)
    for _ in range(500):
        error = net(x) - np.sin(x)
        net.backward(error / len(x))  # the gradient of the loss mean(error**2) / 2
        optimizer.step(net.grads)
"""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

# Part 1: the lesson


class Layer:
    """One step of a network. For a layer of your own, write `forward` and `backward`.

    If it learns, give it an array `W` (and `b`), and write `weight_gradients` too.
    """

    constants: Sequence[Array] = ()  # arrays that are saved with the weights, but not learned

    def forward(self, x: Array) -> tuple[Array, Any]:
        """Return y, and a cache of whatever the backward pass will need."""
        raise NotImplementedError

    def backward(self, cache: Any, dy: Array) -> Array:
        """Return dx."""
        raise NotImplementedError

    def weight_gradients(self, cache: Any, dy: Array) -> None:
        """Write into `self.dW` and `self.db`, in place."""

    def initialise(self, rng: np.random.Generator) -> None:
        """Draw the first weights."""

    def propagate(self, cache: Any, dy: Array, need_dx: bool) -> Any:
        self.weight_gradients(cache, dy)
        return self.backward(cache, dy) if need_dx else None

    def __repr__(self) -> str:
        return type(self).__name__ + str(self.W.shape if hasattr(self, "W") else "")


class Linear(Layer):
    """y = x W + b, with a row of x per example."""

    dW: Array
    db: Array

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        self.W: Array = np.zeros((inputs, outputs), np.float32)
        self.bias = bias
        if bias:
            self.b: Array = np.zeros(outputs, np.float32)

    def initialise(self, rng: np.random.Generator) -> None:
        bound = 1 / math.sqrt(len(self.W))  # equal weights would get equal gradients for ever
        self.W[...] = rng.uniform(-bound, bound, self.W.shape)

    def forward(self, x: Array) -> tuple[Array, Any]:
        y = x.dot(self.W)
        if self.bias:
            y += self.b
        return y, x

    def backward(self, x: Array, dy: Array) -> Array:
        return dy.dot(self.W.T)

    def weight_gradients(self, x: Array, dy: Array) -> None:
        self.dW[:] = x.T.dot(dy)
        if self.bias:
            self.db[:] = dy.sum(axis=0)


class ReLU(Layer):
    def forward(self, x: Array) -> tuple[Array, Any]:
        y = np.maximum(x, 0)
        return y, y

    def backward(self, y: Array, dy: Array) -> Array:
        return dy * (y > 0)


class Conv2d(Linear):
    """One Linear layer, applied to every kernel x kernel patch of an image (handbook §6).

    Images are (batch, height, width, channels). A side of n becomes (n - kernel) // stride + 1.
    """

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, bias: bool = True
    ) -> None:
        super().__init__(kernel * kernel * inputs, outputs, bias)
        self.kernel, self.stride = kernel, stride

    def patches(self, x: Array) -> Array:
        """Every patch, as (batch, rows, columns, kernel, kernel, channels)."""
        windows = sliding_window_view(x, (self.kernel, self.kernel), axis=(1, 2))
        return np.moveaxis(windows[:, :: self.stride, :: self.stride], 3, -1)

    def forward(self, x: Array) -> tuple[Array, Any]:
        patches = self.patches(x)
        batch, rows, columns = patches.shape[:3]
        y, flat_patches = super().forward(patches.reshape(batch * rows * columns, -1))
        return y.reshape(batch, rows, columns, -1), (flat_patches, x.shape)

    def backward(self, cache: Any, dy: Array) -> Array:
        k, stride, (batch, rows, columns, outputs) = self.kernel, self.stride, dy.shape
        dpatches = super().backward(cache[0], dy.reshape(-1, outputs))
        dpatches = dpatches.reshape(batch, rows, columns, k, k, -1)
        dx = np.zeros(cache[1], dy.dtype)
        for i, j in itertools.product(range(k), range(k)):  # pixel (i, j) of every patch, at once
            dx[:, i::stride, j::stride][:, :rows, :columns] += dpatches[:, :, :, i, j]
        return dx

    def weight_gradients(self, cache: Any, dy: Array) -> None:
        super().weight_gradients(cache[0], dy.reshape(-1, dy.shape[3]))

    def __repr__(self) -> str:
        return f"Conv2d({self.W.shape[1]} filters, kernel {self.kernel}, stride {self.stride})"


class Flatten(Layer):
    def forward(self, x: Array) -> tuple[Array, Any]:
        return x.reshape(len(x), -1), x.shape

    def backward(self, shape: tuple[int, ...], dy: Array) -> Array:
        return dy.reshape(shape)


class Sequential(Layer):
    """Each layer feeds the next. Their weights are views into one vector, `params`, and their
    gradients into another, `grads`. So `target.params[:] = net.params` copies every weight.
    """

    cache: Any = None
    kept: Array | None = None  # the best weights that training has tried
    latest: Array | None = None  # and those that it had come to when it ended

    def __init__(self, *layers: Layer, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.layers: list[Layer] = []
        for layer in layers:
            if not hasattr(layer, "dW"):
                layer.initialise(rng)
            in_use = hasattr(layer, "dW") or layer in self.layers
            self.layers.append(copy.deepcopy(layer) if in_use else layer)
        weights = [np.ravel(getattr(layer, name)) for layer, name in self.weights()]
        params = np.concatenate([[], *weights], dtype=np.float32)
        self.bind(params, np.zeros_like(params))

    def forward(self, x: Array) -> tuple[Array, Any]:
        caches = []
        for layer in self.layers:
            try:
                x, cache = layer.forward(x)
            except ValueError as error:
                raise ValueError(f"{layer} cannot take shape {x.shape}: {error}") from error
            caches.append(cache)
        return x, caches

    def propagate(self, cache: Any, dy: Array, need_dx: bool) -> Any:
        """Backpropagation: the chain rule, from the last layer back to the first that learns."""
        first = 0 if need_dx else self.first_learner
        for i in reversed(range(first, len(self.layers))):
            dy = self.layers[i].propagate(cache[i], dy, need_dx or i > first)
        return dy

    def predict(self, x: ArrayLike) -> Array:
        """The output for a batch, remembering nothing."""
        return self.forward(np.asarray(x, self.input_type))[0]

    def __call__(self, x: ArrayLike) -> Array:
        """The output for a batch, remembering what `backward` needs."""
        y, cache = self.forward(np.asarray(x, self.input_type))
        self.cache = cache, y.shape
        return y

    def backward(self, dy: ArrayLike) -> None:  # type: ignore[override]
        """Overwrite `grads`, given the loss's gradient at the output of the last call."""
        if self.cache is None or np.shape(dy) != self.cache[1]:
            raise ValueError("call y = net(x) first, then net.backward(dy) with the shape of y")
        self.propagate(self.cache[0], np.asarray(dy, self.params.dtype), need_dx=False)

    def weights(self) -> list[tuple[Layer, str]]:
        """Where each piece of `params` lives, in order, as (layer, attribute)."""
        names = "W", "b", "params"
        return [(layer, name) for layer in self.layers for name in names if hasattr(layer, name)]

    def bind(self, params: Array, grads: Array) -> None:
        """Make each layer's W, b, dW and db views into these two vectors."""
        self.params, self.grads, self.input_type, end = params, grads, params.dtype, 0
        for layer, name in self.weights():
            shape = np.shape(getattr(layer, name))
            start, end = end, end + math.prod(shape)
            if isinstance(layer, Sequential):
                layer.bind(params[start:end], grads[start:end])
            else:
                setattr(layer, name, params[start:end].reshape(shape))
                setattr(layer, "d" + name, grads[start:end].reshape(shape))
        self.first_learner = min((self.layers.index(one) for one, _ in self.weights()), default=0)
        self.constants = [array for layer in self.layers for array in layer.constants]

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.bind(self.params, self.grads)  # copying and pickling turn views into loose arrays

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.layers))})"


def mlp(sizes: Sequence[int], activation: type[Layer] = ReLU, *, seed: int = 0) -> Sequential:
    """Linear layers of these widths, input first, with an activation between each two."""
    if len(sizes) < 2 or min(sizes) < 1:
        raise ValueError(f"sizes needs two or more widths above 0, as in [4, 64, 2], not {sizes}")
    layers: list[Layer] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [Linear(inputs, outputs), activation()]
    return Sequential(*layers[:-1], seed=seed)


def log_softmax(logits: ArrayLike) -> Array:
    z = np.asarray(logits)
    z = z - z.max(axis=-1, keepdims=True)  # this changes nothing, and exp cannot overflow
    return z - np.log(np.exp(z).sum(axis=-1, keepdims=True))


def softmax(logits: ArrayLike) -> Array:
    return np.exp(log_softmax(logits))


def sample(logits: Array, rng: np.random.Generator) -> int:
    """A draw from softmax(logits). The largest logit, after adding Gumbel noise, is just that."""
    return int((logits + rng.gumbel(size=len(logits))).argmax())


def sigmoid(z: ArrayLike) -> Array:
    return np.exp(-np.logaddexp(0, np.negative(z)))  # 1 / (1 + exp(-z)), with no overflow


class SGD:
    """Gradient descent, in place."""

    def __init__(self, params: Array, lr: float = 1e-3) -> None:
        self.params, self.lr = params, float(lr)
        self.state: list[Array] = []  # whatever an optimizer remembers between steps

    def step(self, grads: Array) -> None:
        self.params -= self.lr * grads


class RMSProp(SGD):
    """Divide each gradient by the root of its recent mean square, so all weights keep one pace."""

    def __init__(
        self, params: Array, lr: float = 1e-3, decay: float = 0.99, eps: float = 1e-8
    ) -> None:
        super().__init__(params, lr)
        self.decay, self.eps = float(decay), float(eps)
        self.state = [np.zeros_like(params), np.zeros(1)]

    def root_mean_square(self, grads: Array) -> Array:
        """Count these gradients in. One that is j steps old has the weight decay**j."""
        squares, count = self.state[:2]
        squares[:] = total = self.decay * squares + grads * grads + self.eps**2
        count[0] = self.decay * count.item() + 1
        return np.sqrt(total / count.item())

    def step(self, grads: Array) -> None:
        self.params -= self.lr * grads / self.root_mean_square(grads)


def gradient_check(layer: Layer, x: ArrayLike, *, seed: int = 0) -> float:
    """Compare a layer's or a network's backward pass with finite differences, in float64.

    Return the largest relative error: under 1e-6 if the code is right, over 1e-3 if it is wrong.
    It covers the weights, and dx too unless this is a whole network. The layer is left unchanged.
    """
    x, rng = np.array(x, np.float64), np.random.default_rng([seed, 1])
    net = Sequential(copy.deepcopy(layer), seed=seed)
    net.bind(net.params.astype(np.float64), np.zeros(net.params.shape))
    y, cache = net.forward(x)
    dy = rng.standard_normal(y.shape)  # the gradient of the loss sum(y * dy)
    dx = net.propagate(cache, dy.copy(), need_dx=not isinstance(layer, Sequential))
    errors = [0.0]
    for values, claimed in [(net.params, net.grads)] + ([] if dx is None else [(x, dx)]):
        for i in rng.permutation(values.size)[:2000]:
            value, losses = values.flat[i], []
            for h in (1e-6, -1e-6, 0):
                values.flat[i] = value + h
                losses.append(np.sum(net.predict(x) * dy))
            slope = (losses[0] - losses[1]) / 2e-6
            size = max(abs(slope), np.abs(claimed).max(), 1e-6)
            errors.append(abs(slope - claimed.flat[i]) / size)
    return float(np.max(errors))


def main() -> None:
    rng = np.random.default_rng(0)
    rows, images = rng.standard_normal((5, 4)), rng.standard_normal((2, 9, 8, 3))
    print("Backward passes against finite differences (right is under 1e-6):")
    for layer, x in (Linear(4, 3), rows), (ReLU(), rows), (Conv2d(3, 4, 3, 2), images):
        print(f"  {gradient_check(layer, x):.0e}  {layer}")

    x = np.linspace(-3, 3, 100).reshape(100, 1)
    net = mlp([1, 32, 32, 1])
    optimizer = RMSProp(net.params, lr=5e-4)
    print(f"Fitting sin(x) with {net}:")
    for step in range(2001):
        error = net(x) - np.sin(x)
        net.backward(error / len(x))
        optimizer.step(net.grads)
        if step % 400 == 0:
            print(f"  step {step:4}: mean squared error {np.mean(error**2):.6f}")


# Part 2: for use. What the four deep chapters share is here, so that each needs this file alone.

import contextlib
import ctypes
import dataclasses
import functools
import inspect
import numbers
import os
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import gymnasium as gym

Settings = dict[str, Any]
Function = Callable[..., Any]
Step = tuple[Any, float, bool, bool, dict[str, Any]]

MAX_WEIGHTS = 200_000_000  # in one layer; the whole network of the 2015 DQN paper has 1.7 million
TIME_LIMIT = 10_000  # for environments that have none, where a greedy agent could walk for ever
ILLEGAL = -1e9  # what a learner's network gives for an illegal move
THREAD_VARIABLES = [
    f"{name}_THREADS" for name in ("OPENBLAS_NUM", "OMP_NUM", "MKL_NUM", "VECLIB_MAXIMUM")
]

# Files


def save(net: Sequential, path: str | Path) -> None:
    """Write the weights and the input scaling. A failure spoils no earlier file."""
    with Path(f"{path}.partial").open("wb") as file:
        np.savez(file, net.params, *net.constants, layers=repr(net))
    Path(file.name).replace(path)


def load(net: Sequential, path: str | Path) -> Sequential:
    """Read them into a network of the same layers, or else leave it as it was."""
    try:
        with open(path, "rb") as file:
            saved = dict(np.load(file))
        layers = saved.pop("layers")
    except Exception as error:  # a cut file fails in a dozen different ways
        raise ValueError(f"cannot load {path} ({error}): give a file from net.save") from error
    arrays, own = list(saved.values()), [net.params, *net.constants]
    if layers != repr(net) or [x.shape for x in arrays] != [x.shape for x in own]:
        theirs, ours = ([x.shape for x in group] for group in (arrays, own))
        raise ValueError(f"{path} holds {layers}, with arrays {theirs}; this is {net}, with {ours}")
    for target, array in zip(own, arrays, strict=True):
        target[...] = array
    net.kept = net.params
    return net


Sequential.save, Sequential.load = save, load  # type: ignore[attr-defined]

# More layers


class Tanh(Layer):
    def forward(self, x: Array) -> tuple[Array, Any]:
        y = np.tanh(x)
        return y, y

    def backward(self, y: Array, dy: Array) -> Array:
        return dy * (1 - y * y)


class FastConv2d(Conv2d):
    """The same numbers as Conv2d, from fewer and longer copies."""

    def patches(self, x: Array) -> Array:
        x, k, stride = np.ascontiguousarray(x), self.kernel, self.stride
        rows, columns = ((side - k) // stride + 1 for side in x.shape[1:3])
        image, row, pixel = (math.prod(x.shape[axis:]) * x.itemsize for axis in (1, 2, 3))
        # One row of a patch is a run of adjacent bytes. As a single item, it is copied in one go.
        shape, strides = (len(x), rows, columns, k), (image, stride * row, stride * pixel, row)
        return np.ndarray(shape, f"V{k * pixel}", x.data, strides=strides).copy().view(x.dtype)

    def backward(self, cache: Any, dy: Array) -> Array:
        k, stride, (batch, rows, columns, outputs) = self.kernel, self.stride, dy.shape
        dx = np.zeros(cache[1], dy.dtype)
        image, row, pixel, item = dx.strides
        # Patches overlap, but runs of `stride` pixels do not: one addition serves every patch.
        for i, j in itertools.product(range(k), range(0, k, stride)):
            W = self.W.reshape(k, k, -1, outputs)[i, j : j + stride].reshape(-1, outputs)
            share = (dy.reshape(-1, outputs) @ W.T).reshape(batch, rows, columns, -1)
            strides = image, stride * row, stride * pixel, item
            runs = np.lib.stride_tricks.as_strided(dx[:, i:, j:], share.shape, strides)
            runs += share
        return dx


class Pad(Layer):
    """Add zeros below and to the right of an image, and a margin of them all round."""

    def __init__(self, rows: int, columns: int, margin: int = 0) -> None:
        self.rows, self.columns, self.margin = rows + 2 * margin, columns + 2 * margin, margin

    def forward(self, x: Array) -> tuple[Array, Any]:
        (batch, height, width, channels), m = x.shape, self.margin
        y = np.zeros((batch, height + self.rows, width + self.columns, channels), x.dtype)
        inside = np.s_[:, m : m + height, m : m + width]
        y[inside] = x
        return y, inside

    def backward(self, inside: Any, dy: Array) -> Array:
        return dy[inside]


class CosinePool(Layer):
    """Sum each channel of an image against cos(i π y) cos(j π x), for i + j < waves.

    Flatten gives each place weights of its own, so each must be learned apart. These few broad
    waves say where a thing is by numbers that change smoothly, and so one place teaches the next.
    """

    def __init__(self, height: int, width: int, waves: int) -> None:
        y, x = (np.pi * (np.arange(side) + 0.5) / side for side in (height, width))
        pairs = [(i, j) for i in range(height) for j in range(width) if i + j < waves]
        basis = [np.outer(np.cos(i * y), np.cos(j * x)).ravel() / (1 + i + j) for i, j in pairs]
        self.basis = np.array(basis, np.float32)

    def forward(self, x: Array) -> tuple[Array, Any]:
        return self.basis @ x.reshape(len(x), -1, x.shape[3]), x.shape  # (batch, waves, channels)

    def backward(self, shape: tuple[int, ...], dy: Array) -> Array:
        return np.reshape(self.basis.T @ dy, shape)


class Normalise(Layer):
    """Scale each row to a root mean square of 1, so that no drift of the weights can swamp it."""

    def forward(self, x: Array) -> tuple[Array, Any]:
        factor = (np.vecdot(x, x)[:, None] / x.shape[1] + 1e-6) ** -0.5
        y = x * factor
        return y, (y, factor)

    def backward(self, cache: Any, dy: Array) -> Array:
        y, factor = cache
        return factor * (dy - y * np.vecdot(dy, y)[:, None] / y.shape[1])


class Parallel(Sequential):
    """Every network gets the same input, and their outputs stand side by side: [logits, V]."""

    def forward(self, x: Array) -> tuple[Array, Any]:
        ys, caches = zip(*(layer.forward(x) for layer in self.layers), strict=True)
        return np.concatenate(ys, axis=1), (caches, [y.shape[1] for y in ys])

    def propagate(self, cache: Any, dy: Array, need_dx: bool) -> Any:
        dxs = []
        for layer, own_cache, width in zip(self.layers, *cache, strict=True):
            dxs.append(layer.propagate(own_cache, dy[:, :width], need_dx))
            dy = dy[:, width:]
        return sum(dxs) if need_dx else None


class Scale(Layer):
    """y = x * gain + shift, where neither is learned."""

    def __init__(self, gain: ArrayLike, shift: ArrayLike = 0.0) -> None:
        self.constants = [np.array(gain, np.float32), np.array(shift, np.float32)]

    def forward(self, x: Array) -> tuple[Array, Any]:
        return x * self.constants[0] + self.constants[1], None

    def backward(self, cache: None, dy: Array) -> Array:
        return dy * self.constants[0]


class Units(Layer):
    """Turn the outputs from `first` on, which are values, into the task's own units of reward."""

    def __init__(self, unit: float, first: int = 0) -> None:
        self.constants, self.first = [np.array(unit)], first

    def forward(self, x: Array) -> tuple[Array, Any]:
        y = x.copy()
        y[:, self.first :] *= self.constants[0].item()
        return y, None

    def backward(self, cache: None, dy: Array) -> Array:
        return self.forward(dy)[0]


# Input layers. They come before any weights, so they need no backward pass.


class OneHot(Layer):
    """Each number becomes a 1 at its place among `levels`, and zeros elsewhere."""

    def __init__(self, levels: ArrayLike) -> None:
        self.levels = np.asarray(levels, np.float32)

    def forward(self, x: Array) -> tuple[Array, Any]:
        y = (x[..., None] == self.levels).astype(x.dtype)
        return y.reshape(*x.shape[:3], -1), None


class Standardise(Layer):
    """Give each input the mean 0 and the deviation 1 that it has over `examples`.

    A good agent goes where the examples did not, so beyond 2 or so, the output grows like a log.
    An input that the examples leave at 0 is measured against `bound`, or else shows only its sign.
    """

    def __init__(self, examples: ArrayLike, bound: ArrayLike = 0.0) -> None:
        x = np.asarray(examples, np.float64)
        mean, deviation = x.mean(axis=0), x.std(axis=0)
        deviation = np.where(deviation > 1e-6 * abs(mean), deviation, abs(mean))
        deviation = np.where(deviation > 0, deviation, np.maximum(bound, 1e-25))
        self.constants = [np.array(c, np.float32) for c in (mean, deviation, 2.0)]

    def forward(self, x: Array) -> tuple[Array, Any]:
        mean, deviation, knee = self.constants
        z = (x - mean) / (deviation * knee)
        return knee * np.arcsinh(np.maximum(np.minimum(z, 1e3), -1e3)), None


class Planes(Layer):
    """Lay a grid out as (height, width, planes), if it has none or has them first."""

    def __init__(self, first: bool) -> None:
        self.first = first

    def forward(self, x: Array) -> tuple[Array, Any]:
        return np.moveaxis(x, 1, 3) if self.first else x[..., None], None


class Motion(Layer):
    """Turn stacked frames into their successive differences, and the newest less the background.

    A ball is a faint speck in a frame, but nearly all there is in a difference. Nothing is lost:
    the frames could be recovered. The background and the scales are measured on `examples`.
    """

    def __init__(self, examples: ArrayLike, frames: int = 1) -> None:
        x = np.asarray(examples, np.float32)
        channels, colours = x.shape[3], x.shape[3] // frames
        mix = np.eye(channels, k=-colours, dtype=np.float32) - np.eye(channels, dtype=np.float32)
        mix[:, -colours:] *= -1
        y = x @ mix
        background = np.median(y, axis=0)
        background[..., :-colours] = 0
        deviation = np.sqrt(np.square(y - background).mean(axis=(0, 1, 2), dtype=np.float64))
        scale = (0.5 / np.maximum(deviation, 0.002 * np.ptp(x) or 1)).astype(np.float32)
        self.constants = [mix * scale, background * scale]

    def forward(self, x: Array) -> tuple[Array, Any]:
        mix, background = self.constants
        y = (x.reshape(len(x), -1, len(mix)) @ mix).reshape(len(x), *background.shape)
        y -= background
        return y, None


# More optimizers


class Adam(RMSProp):
    """RMSProp along a running mean of the gradients, in which their noise partly cancels."""

    def __init__(self, params: Array, *args: Any, momentum: float = 0.9, **options: float) -> None:
        super().__init__(params, *args, **options)
        self.momentum = float(momentum)
        self.state += [np.zeros_like(params), np.zeros(1)]

    def step(self, grads: Array) -> None:
        total, count = self.state[2:]
        total[:] = self.momentum * total + grads + 1e-30  # clear of slow denormal numbers
        count[0] = self.momentum * count.item() + 1
        direction = total / self.root_mean_square(grads)
        limit = 10 * count.item()  # reached only if another worker's share of the squares is lost
        self.params -= self.lr / count.item() * direction.clip(-limit, limit)


class Accumulate(SGD):
    """Sum `count` gradients, and only then let the optimizer take a step."""

    def __init__(self, optimizer: SGD, count: int) -> None:
        self.optimizer, self.params, self.count = optimizer, optimizer.params, count
        self.total, self.calls = np.zeros_like(self.params), 0

    def step(self, grads: Array) -> None:
        self.total += grads
        self.calls += 1
        if self.calls % self.count == 0:
            self.optimizer.step(self.total)
            self.total[:] = 0


OPTIMIZERS = {"rmsprop": RMSProp, "adam": Adam, "sgd": SGD}


def clip_gradient(grads: Array, max_norm: float) -> float:
    """Shorten `grads` in place to a length of at most max_norm. Return the length that it had."""
    check_real(0, max_norm=max_norm)
    norm = float(np.linalg.norm(grads))
    if norm > max_norm:
        grads *= max_norm / norm
    return norm


# Policies. Each reads a network's outputs y, and gives every quantity with its gradient for y.


class Softmax:
    """Discrete actions, from a logit each."""

    def __init__(self, space: Any) -> None:
        self.outputs, self.first = int(space.n), int(space.start)

    def sample(self, y: Array, rng: np.random.Generator) -> Any:
        return sample(y[: self.outputs], rng)

    def greedy(self, y: Array, mask: Array | None = None) -> Any:
        y = y[: self.outputs]
        return (y if mask is None else np.where(mask, y, -np.inf)).argmax()

    def action(self, a: Any) -> Any:
        return self.first + int(a)

    def log_probability(self, y: Array, a: Array) -> tuple[Array, Array]:
        log_pi, onehot = log_softmax(y), a[:, None] == np.arange(self.outputs)
        return log_pi[onehot], onehot - np.exp(log_pi)

    def entropy(self, y: Array) -> tuple[Array, Array]:
        log_pi = log_softmax(y)
        pi = np.exp(log_pi)
        H = -(pi * log_pi).sum(axis=1)
        return H, -pi * (log_pi + H[:, None])


class Gaussian:
    """Continuous actions, from [mean, log_std]: each number is drawn from N(mean, std**2)."""

    def __init__(self, space: Any) -> None:
        self.space, self.n, self.outputs = space, space.low.size, 2 * space.low.size
        bounded = (abs(space.low) < 1e30) & (abs(space.high) < 1e30) & (space.low < space.high)
        low = np.where(bounded, space.low, -1).ravel()
        high = np.where(bounded, space.high, 1).ravel()
        self.middle, self.reach = (high + low) / 2, (high - low) / 2
        self.bounded = bounded.ravel()

    def sample(self, y: Array, rng: np.random.Generator) -> Any:
        return y[: self.n] + np.exp(y[self.n : self.outputs]) * rng.standard_normal(self.n)

    def greedy(self, y: Array, mask: None = None) -> Any:
        return y[: self.n]

    def action(self, a: Any) -> Any:
        """The game gets a draw cut to its bounds. Learning uses the draw itself."""
        if not math.isfinite(a.sum()):
            raise FloatingPointError("the policy turned NaN: lower lr")
        a = a.reshape(self.space.shape).astype(self.space.dtype)
        return np.minimum(np.maximum(a, self.space.low), self.space.high)

    def log_probability(self, y: Array, a: Array) -> tuple[Array, Array]:
        mean, log_std = y[:, : self.n], y[:, self.n :]
        z = (a - mean) / np.exp(log_std)
        log_pi = (-z * z / 2 - log_std - math.log(2 * math.pi) / 2).sum(axis=1)
        return log_pi, np.hstack([z / np.exp(log_std), z * z - 1])

    def entropy(self, y: Array) -> tuple[Array, Array]:
        """The entropy, less a penalty for a mean or a std that is past the bounds.

        Draws only pile up there, so no reward would ever bring either of them back.
        """
        mean, log_std, most = y[:, : self.n], y[:, self.n :], np.log(self.reach)
        z = (mean - self.middle) / self.reach
        too_far, too_wide = (z - z.clip(-1, 1)) * self.bounded, np.maximum(log_std - most, 0)
        H = np.minimum(log_std, most) + math.log(2 * math.pi * math.e) / 2
        H -= (too_far**2 + too_wide**2) / 2
        return H.sum(axis=1), np.hstack([-too_far / self.reach, (log_std < most) - too_wide])


def policy_for(space: Any, continuous: bool = True) -> Softmax | Gaussian:
    if isinstance(space, gym.spaces.Discrete):
        return Softmax(space)
    if not (isinstance(space, gym.spaces.Box) and space.dtype.kind == "f"):
        counters = isinstance(space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary)
        wrapper = "environments.NumberedActions" if counters else "a gymnasium.ActionWrapper"
        raise ValueError(f"cannot act in {space}: wrap it in {wrapper}, to make it Discrete")
    if not continuous:
        raise ValueError(f"{space} is continuous: use a3c.py, or policy_search.py --method ppo")
    return Gaussian(space)


def count_actions(env: gym.Env) -> int:
    return policy_for(env.action_space, continuous=False).outputs


def actor_of(net: Sequential) -> Any:
    return net.layers[0] if isinstance(net, Parallel) else net


def act(
    net: Sequential, observation: Any, action_space: Any, rng: Any = None, mask: Any = None
) -> Any:
    """A policy's greedy action: the likeliest that `mask` allows or, if continuous, the mean."""
    policy = policy_for(action_space)
    return policy.action(policy.greedy(actor_of(net).predict([observation])[0], mask))


def discounted(rewards: Any, gamma: float, tail: float = 0.0) -> Array:
    """G = r + gamma G' for each step. `tail` is the value after the last."""
    sums = itertools.accumulate(reversed(rewards), lambda G, r: r + gamma * G, initial=tail)
    return np.array(list(sums)[:0:-1])


def gae(advantage: Array, gamma: float, lam: float) -> Array:
    """Generalised advantages, from one episode's G - V. Under lam = 1: less noise, some bias."""
    td_errors = advantage - gamma * np.append(advantage[1:], 0)
    return discounted(td_errors.tolist(), gamma * lam)


# A network for a task


def kind_of(env: gym.Env) -> str:
    """How to read the observation: as a vector, a board, an image, or Atari's image."""
    space: Any = env.observation_space
    if "kind" in env.metadata:
        return str(env.metadata["kind"])
    if len(space.shape or ()) not in (2, 3):
        return "vector"
    sides = space.shape[1:] if planes_first(env) else space.shape[:2]
    low, high = bounds(space)
    small_whole_numbers = high - low <= 32 or (space.dtype.kind != "f" and min(sides) < 16)
    if small_whole_numbers and min(sides) >= 2 and max(sides) <= 32:
        return "board"
    if min(sides) < 16:
        return "vector"
    return "Atari" if hasattr(env.unwrapped, "ale") else "image"


def planes_first(env: gym.Env) -> bool:
    shape = env.observation_space.shape or ()
    if len(shape) != 3 or shape[0] == shape[1] or "frames" in env.metadata:
        return False
    return shape[1] == shape[2] or shape[0] < min(shape[1:])


def bounds(space: Any) -> tuple[float, float]:
    if isinstance(space, gym.spaces.MultiDiscrete):
        return float(space.start.min()), float((space.start + space.nvec).max() - 1)
    return float(np.min(getattr(space, "low", 0))), float(np.max(getattr(space, "high", 1)))


def random_play(env: gym.Env, seed: int) -> tuple[Array, float]:
    """Some observations, and the unit of reward: the mean size of those that are not 0."""
    check_whole(0, seed=seed)
    game = Checked(env)
    observations: list[Any] = []
    sizes: list[float] = []
    enough, most = (500, 500) if kind_of(env) in ("image", "Atari") else (1000, 50_000)
    game.reset(seed=int(seed))
    game.action_space.seed(int(seed))
    while game.tally.steps < (enough if sizes else most):
        observation, r, terminated, truncated, _ = game.step(game.random_action())
        observations += [observation] if len(observations) < enough else []
        sizes += [abs(r)] if r else []
        if terminated or truncated:
            game.reset()
    return np.array(observations), statistics.fmean(sizes or [1])


def input_layers(env: gym.Env, examples: Array, motion: bool) -> list[Layer]:
    space: Any = env.observation_space
    if isinstance(space, gym.spaces.Discrete):
        return [OneHot(space.start + np.arange(space.n))]
    if kind_of(env) == "vector":
        bound = np.maximum(abs(getattr(space, "low", 0) / 1), abs(getattr(space, "high", 1) / 1))
        return [Standardise(examples, np.where(bound < 1e30, bound, 0))]
    layers: list[Layer] = [Planes(planes_first(env))] * (examples.ndim == 3 or planes_first(env))
    examples, (low, high) = Sequential(*layers).predict(examples), bounds(space)
    if kind_of(env) != "board":
        plain = Scale(1 / (np.abs(examples).max() or 1))
        return [*layers, Motion(examples, env.metadata.get("frames", 1)) if motion else plain]
    if high - low > 32 or (examples % 1).any():
        return [*layers, Standardise(examples.reshape(-1, examples.shape[3]))]
    return [*layers, OneHot([level for level in range(int(low), int(high) + 1) if level])]


def for_environment(
    env: gym.Env,
    values: int,
    policy: Softmax | Gaussian | None = None,
    *,
    hidden: Sequence[int],
    conv: Sequence[Sequence[int]],
    pool: int = 0,
    motion: bool = True,
    normalise: bool = False,
    seed: int = 0,
) -> Sequential:
    """From a raw observation to a policy's outputs, if there is one, and then to some values.

    An actor and a critic stand side by side, unless they have convolutions, which are costly.
    """
    check_whole(0, 100, pool=pool)
    examples, unit = random_play(env, seed)
    front = input_layers(env, examples, motion)

    def shape() -> tuple[int, ...]:
        return Sequential(*copy.deepcopy(front)).predict(examples[:1]).shape[1:]

    for size in conv:
        front += convolution(shape(), *size, board=kind_of(env) == "board", bias=not pool)
    front += [CosinePool(shape()[0], shape()[1], pool)] if pool and conv else []
    front += [Flatten()] if len(shape()) != 1 else []

    def network(outputs: int, last: list[Layer], seed: int) -> Sequential:
        widths = [*shape(), *hidden, outputs]
        for width, next_width in itertools.pairwise(widths):
            check_whole(1, MAX_WEIGHTS, weights_in_a_layer=width * next_width)
        dense = mlp(widths, seed=seed).layers
        if normalise and hidden:
            dense.insert(1, Normalise())
        return Sequential(*copy.deepcopy(front), *dense, *last, seed=seed)

    n, apart = policy.outputs if policy else 0, bool(policy and values and not conv)
    last: list[Layer] = []
    if isinstance(policy, Gaussian):  # so that the units of the actions do not matter either
        rest = 0 if apart else values
        gain = [*policy.reach, *[1] * (policy.n + rest)]
        last = [Scale(gain, [*policy.middle, *np.log(policy.reach), *[0] * rest])]
    if apart:
        return Parallel(network(n, last, seed), network(values, [Units(unit)], seed + 1))
    return network(n + values, [*last, Units(unit, first=n)], seed)


def convolution(
    shape: tuple[int, ...], filters: int, kernel: int, stride: int, *, board: bool, bias: bool
) -> list[Layer]:
    """A convolution, padded so that its stride leaves no pixel over, and a board keeps its edges.

    Before pooling it has no bias, so that empty background adds nothing to the sums.
    """
    margin = (kernel - 1) // 2 if board else 0
    if len(shape) != 3 or not 1 <= stride <= kernel <= min(shape[:2]) + 2 * margin:
        raise ValueError(
            f"conv layer {filters}:{kernel}:{stride} does not fit its input {shape}: it needs"
            " an image or a board, and 1 <= stride <= kernel <= height, width"
        )
    check_whole(1, MAX_WEIGHTS, weights_in_a_layer=kernel * kernel * shape[2] * filters)
    rows, columns = ((kernel - side - 2 * margin) % stride for side in shape[:2])
    padding: list[Layer] = [Pad(rows, columns, margin)] if rows or columns or margin else []
    return [*padding, FastConv2d(shape[2], filters, kernel, stride, bias), ReLU()]


# What a learner plays: the task behind wrappers, each with one job


@dataclasses.dataclass
class Tally:
    """Steps so far, and the raw score of each whole game."""

    steps: int = 0
    scores: list[float] = dataclasses.field(default_factory=list)


class Checked(gym.Wrapper):
    """The one place where a task is checked. It also counts, and cuts games that never end."""

    def __init__(self, env: gym.Env, tally: Tally | None = None) -> None:
        super().__init__(env)
        self.space: Any = env.observation_space
        self.tally, self.limit = tally or Tally(), time_limit(env)
        self.strict = type(env.unwrapped).__name__ != "TaxiEnv"  # whose mask is only advice

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        try:
            observation, info = self.env.reset(seed=seed)
            self.t, self.score = 0, 0.0
            return self.see(observation, info), info
        except Exception:
            self.check_interface()
            raise

    def step(self, action: Any) -> Step:
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except Exception:
            self.check_interface()
            raise
        r = float(reward)
        self.t, self.score = self.t + 1, self.score + r
        self.tally.steps += 1
        if not math.isfinite(r):
            raise self.fault(f"the reward {r}", "rewards must be finite")
        truncated = truncated or self.t >= self.limit
        if terminated or truncated:
            self.tally.scores.append(self.score)
        return self.see(observation, info), r, terminated, truncated, info

    def see(self, observation: Any, info: dict[str, Any]) -> Any:
        """A copy of the observation, which the task cannot overwrite. Note the legal moves too."""
        self.mask, space = info.get("action_mask") if self.strict else None, self.space
        if self.mask is not None and np.shape(self.mask) != (count_actions(self),):
            raise self.fault(f"the action_mask {self.mask}", "it needs a 0 or a 1 for each action")
        if space.shape is None:
            return observation
        x = np.array(observation)
        if x.shape != space.shape:
            raise self.fault(f"an observation of shape {x.shape}", f"its space is {space}")
        if x.dtype.kind == "f" and not np.isfinite(x).all():
            raise self.fault(f"the observation {x}", "observations must be finite")
        to_integers = x.dtype != space.dtype and space.dtype.kind != "f"
        if to_integers and (x.astype(space.dtype) != x).any():
            raise self.fault(f"the observation {x}", f"{space} cannot hold it: use float32 there")
        return x.astype(space.dtype, copy=False)[()]

    def random_action(self) -> Any:
        mask = None if self.mask is None else np.asarray(self.mask, bool).astype(np.int8)
        return self.action_space.sample(mask)

    def fault(self, what: str, remedy: str) -> ValueError:
        when = f"step {self.tally.steps:,} (step {self.t:,} of its episode)"
        return ValueError(f"the environment gave {what} at {when}: {remedy}")

    def check_interface(self) -> None:
        """After a failure, see whether the cause is the interface of the old Gym."""
        env, old = self.unwrapped, False
        with contextlib.suppress(Exception):
            names = inspect.signature(env.reset).parameters
            old = not (names.keys() >= {"seed", "options"} or "**" in str(names))
            old = old or not isinstance(env.reset()[-1], dict)
            old = old or len(env.step(env.action_space.sample())) != 5
        if old:
            raise ValueError(
                "the environment has the old Gym interface: reset(self, *, seed=None, options=None)"
                " must return (observation, info), and step(self, action) must return"
                " (observation, reward, terminated, truncated, info)"
            ) from None


def time_limit(env: Any) -> float:
    """The steps after which a game is cut: the task's own limit, if it has one."""
    if isinstance(env, gym.wrappers.TimeLimit):
        return int(env._max_episode_steps)
    if isinstance(env, gym.Wrapper):
        return time_limit(env.env)
    return math.inf if hasattr(env, "ale") else TIME_LIMIT  # the emulator has a limit of its own


class Unitless(gym.Wrapper):
    """Take actions as a policy draws them, and pay in a unit of reward, perhaps cut to [-1, 1]."""

    def __init__(self, env: gym.Env, unit: float, clip: bool) -> None:
        super().__init__(env)
        self.policy, self.unit, self.clip = policy_for(env.action_space), unit, clip

    def step(self, action: Any) -> Step:
        s, reward, terminated, truncated, info = self.env.step(self.policy.action(action))
        r = float(reward) / self.unit
        return s, min(max(r, -1.0), 1.0) if self.clip else r, terminated, truncated, info


class Rounds(gym.Wrapper):
    """Show one game as several episodes: each ends when `ends` says so, and the game goes on."""

    going_on: tuple[Any, dict[str, Any]] | None = None

    def ends(self, reward: float, info: dict[str, Any]) -> bool:
        """By default, at a lost life."""
        return bool(info.get("lives", 0) < self.lives)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        s, info = self.going_on or self.env.reset(seed=seed, options=options)
        self.lives, self.t = info.get("lives", 0), 0
        return s, info

    def step(self, action: Any) -> Step:
        s, r, terminated, truncated, info = self.env.step(action)
        self.going_on, self.t = None if terminated or truncated else (s, info), self.t + 1
        terminated, self.lives = terminated or self.ends(float(r), info), info.get("lives", 0)
        return s, float(r), terminated, truncated, info


class LegalMoves(gym.ObservationWrapper):
    """Append the mask of legal moves to the flattened observation, where `Masked` finds it."""

    def __init__(self, env: gym.Env, game: Checked) -> None:
        super().__init__(env)
        self.game, self.n = game, count_actions(env)
        size = math.prod(game.space.shape) + self.n
        self.observation_space = gym.spaces.Box(0, 1, (size,), np.float32)

    def observation(self, observation: Array) -> Array:
        mask = self.game.mask
        mask = np.ones(self.n) if mask is None or not np.any(mask) else mask  # as at an ending
        return np.concatenate([observation.ravel(), mask], dtype=np.float32, casting="unsafe")


class Masked(Sequential):
    """A network whose outputs for illegal moves are ILLEGAL, so no max or softmax picks one."""

    def __init__(self, net: Sequential, shape: tuple[int, ...]) -> None:
        self.layers, self.shape = [net], shape
        self.bind(net.params, net.grads)

    def forward(self, x: Array) -> tuple[Array, Any]:
        size = math.prod(self.shape)
        y, cache = super().forward(x[:, :size].reshape(len(x), *self.shape))
        illegal = x[:, size:] == 0
        illegal = illegal.repeat(y.shape[1] // illegal.shape[1], axis=1)  # an action's quantiles
        y[:, : illegal.shape[1]][illegal] = ILLEGAL
        return y, cache


def leaves(net: Layer) -> list[Layer]:
    if isinstance(net, Sequential):
        return [leaf for layer in net.layers for leaf in leaves(layer)]
    return [net]


def prepare(
    env: gym.Env,
    net: Sequential,
    tally: Tally,
    rng: np.random.Generator,
    clip_rewards: bool = False,
    life_ends_episode: bool = False,
) -> tuple[gym.Env, Sequential]:
    """The task and the network as a learner sees them: free of units, and with only legal moves.

    The network that is returned has the very same weights as `net`, so training one trains both.
    """
    probe, game, seed = Checked(env), Checked(env, tally), int(rng.integers(2**31))
    if "lives" not in probe.reset(seed=seed)[1] and life_ends_episode:
        raise ValueError('life_ends_episode has no effect without info["lives"]: leave it out')
    if probe.mask is None and isinstance(env.action_space, gym.spaces.Discrete):
        probe.step(int(env.action_space.start))  # some tasks give no mask until the first move
    twin, unit = net.copy(), 1.0
    branches: Any = twin.layers if isinstance(twin, Parallel) else [twin]
    if isinstance(getattr(branches[-1], "layers", [None])[-1], Units):
        branches[-1].layers.pop()
        own_unit = leaves(net)[-1].constants[0]
        own_unit[...] = unit = 1.0 if clip_rewards else own_unit.item()
    env = Unitless(game, unit, clip_rewards)
    env = Rounds(env) if life_ends_episode else env
    if probe.mask is not None:
        env, masked = LegalMoves(env, game), [Masked(one, game.space.shape) for one in branches]
        twin = Parallel(*masked) if isinstance(twin, Parallel) else masked[0]
    twin.bind(net.params, net.grads)
    return env, twin


# The driver: when to stop, and which agent to keep


def play(
    game: Checked, net: Any, act: Function, rng: Any, seed: int | None, watch: Any = None
) -> float:
    """The raw score of one whole game. `watch(observation, action, score)` sees each step."""
    (observation, _), over = game.reset(seed=seed), False
    epsilon = game.metadata.get("scoring_epsilon", 0)
    while not over:
        legal = {} if game.mask is None else {"mask": game.mask}
        action = act(net, observation, game.action_space, rng, **legal)
        if epsilon and rng.random() < epsilon:
            action = int(rng.integers(count_actions(game)))
        if watch:
            watch(observation, action, game.score)
        observation, _, terminated, truncated, _ = game.step(action)
        over = terminated or truncated
    return game.score


class Judge:
    """Tries the agent in an environment of its own, and keeps the best weights in `net.kept`.

    Game i has the same seed for every agent, so that luck mostly cancels when two are compared.
    """

    def __init__(self, env: gym.Env, net: Sequential, act: Function, seed: int) -> None:
        self.game, self.net, self.act, self.seed = Checked(env), net, act, seed
        self.champion = net.copy()
        self.record: dict[int, float] = {}  # the champion's score in each game
        self.attempts, self.best_lately = 0, -math.inf  # at the goal; the last one's best game
        if net.kept is not None:
            self.champion.params[:] = net.kept
            net.kept = self.champion.params

    def score(self, net: Sequential, i: int) -> float:
        seed = 2**40 + 2**20 * int(self.seed) + i  # far from those of training and closing games
        return play(self.game, net, self.act, np.random.default_rng(seed), seed)

    def lead(self, scores: dict[int, float]) -> float:
        """How far these scores are ahead of the champion's in the same games, in all."""
        if self.net.kept is None:
            return 0.0
        self.record |= {i: self.score(self.champion, i) for i in scores if i not in self.record}
        return sum(score - self.record[i] for i, score in scores.items())

    def keep_if_ahead(self, scores: dict[int, float]) -> None:
        if self.lead(scores) >= 0:
            self.champion.params[:], self.record = self.net.params, scores
            self.net.kept = self.champion.params

    def reaches(self, goal: float, games: int) -> bool:
        """Whether the agent averages `goal`. The games end as soon as it falls short.

        Among many attempts one is lucky, so scores that vary must hold for three times the games.
        """
        scores: dict[int, float] = {}
        self.attempts += 1  # each begins with another game, or one hard start could bar them all
        for i in range(self.attempts, self.attempts + 3 * games):
            scores[i] = self.score(self.net, i)
            sure = len(scores) == games and len({*scores.values()}) == 1
            if sure or statistics.fmean(scores.values()) < goal:
                break
        self.best_lately = max(scores.values())
        if len(scores) >= min(games, 3):
            self.keep_if_ahead(scores)
        return statistics.fmean(scores.values()) >= goal

    def challenge(self, steps: float) -> None:
        """Play about this many steps, or until clearly behind. To win takes three games or more."""
        scores: dict[int, float] = {}
        for i in itertools.count():
            scores[i] = self.score(self.net, i)
            steps, lead = steps - self.game.t, self.lead(scores)
            luck = np.std([*self.record.values()] or 0) * math.sqrt(2 * len(scores))
            if lead < 0 and (steps <= 0 or (lead < -luck and len(self.record) >= 3)):
                return
            if steps <= 0 and len(scores) >= 3:
                self.keep_if_ahead(scores)
                return


@dataclasses.dataclass
class Driver:
    """Runs any learner's loop: lowers the learning rate, logs, tries the agent, and stops."""

    make_env: Callable[[], gym.Env]
    net: Sequential
    optimizer: SGD
    act: Function
    steps: int
    minutes: float | None
    lr: float
    lr_end: float
    stop_at: float | None
    stop_games: int
    start: int
    seed: int
    log: Function | None
    trial_share: float = 0.06  # steps of trials per step of training

    def __post_init__(self) -> None:
        check_whole(0, start=self.start, seed=self.seed)
        check_whole(1, steps=self.steps, stop_games=self.stop_games)
        check_real(0, 1e9, lr=self.lr, minutes=self.minutes)
        check_real(0, 1, lr_end=self.lr_end)
        check_real(-1e18, 1e18, stop_at=self.stop_at)
        self.rng = np.random.default_rng([self.seed, self.start])
        self.tally, self.done = Tally(self.start), self.start / self.steps  # done: from 0 to 1
        self.stats: dict[str, float] = {}  # whatever is put here goes to the next call of log
        self.challenge_steps = 0  # of the trials' steps, those that were not for stop_at
        self.games_tried = 0  # training games that had ended by the last trial for stop_at
        self.endings = deque([self.start], maxlen=10)  # the steps at which the last games ended
        self.env = self.make_env()

    def check_outputs(self, outputs: int, advice: str) -> None:
        observation = Checked(self.env).reset(seed=int(self.seed))[0]
        if self.net.predict([observation]).shape != (1, outputs):
            raise ValueError(f"net must output {outputs} values: {advice}")

    def run(self, loop: Any, **facts: float) -> list[float]:
        """Advance the loop to the end, leave the best agent in `net`, and return the scores."""
        env, lr, net = self.make_env(), self.optimizer.lr, self.net
        env = copy.deepcopy(env) if env.unwrapped is self.env.unwrapped else env
        self.judge, net.latest = Judge(env, net, self.act, self.seed), None
        try:
            with one_thread(), np.errstate(all="ignore"):  # `report` tells of a NaN, as one error
                self.advance(loop, facts)
        finally:
            self.optimizer.lr, net.latest = lr, net.params.copy()
            if net.kept is not None:
                net.params[:] = net.kept
            net.kept = net.params
            env.close()
            self.env.close()
        return self.tally.scores

    def advance(self, loop: Any, facts: dict[str, float]) -> None:
        tally, first, solved = self.tally, self.done, False
        self.stats |= facts
        stop, began, games, due = self.report(None), time.monotonic(), 0, self.start + 100
        try:
            while not (stop or solved or self.done >= 1):
                self.optimizer.lr = self.lr * (1 - (1 - self.lr_end) * self.done)
                self.stats.update(next(loop) or {})
                clock = (time.monotonic() - began) / (60 * self.minutes) if self.minutes else 0
                self.done = max(tally.steps / self.steps, first + (1 - first) * clock)
                while games < len(tally.scores):
                    stop, games = self.report(tally.scores[games]) or stop, games + 1
                    self.endings.append(tally.steps)
                if tally.steps >= due or self.done >= 1:
                    stop, due = self.report(None) or stop, tally.steps + 100
                    solved = not stop and self.done < 1 and self.hold_trials()
        except KeyboardInterrupt:
            self.last_trial()
            raise
        finally:
            loop.close()
        if not solved:
            self.last_trial()

    def report(self, score: float | None) -> bool:
        if not math.isfinite(self.net.params[-100:].sum()):
            raise FloatingPointError(f"the loss turned NaN by step {self.tally.steps:,}: lower lr")
        stop = self.log and self.log(self.tally.steps, score, **self.stats)
        self.stats.clear()
        return bool(stop)

    def trial_steps(self) -> float:
        """Ten games like those of late, or more if they are short."""
        length = (self.tally.steps - self.endings[0]) / len(self.endings)
        return max(10 * length, (self.tally.steps - self.start) / 100, 500)

    def hold_trials(self) -> bool:
        """Hold the trials that training has paid for. Return whether stop_at is reached."""
        allowance = self.trial_share * (self.tally.steps - self.start)
        judge, trials, record_beaten = self.judge, self.judge.game.tally, False
        fresh = self.tally.scores[max(self.games_tried, len(self.tally.scores) - 3) :]
        promising = self.stop_at is not None and len(fresh) == 3 and min(fresh) >= self.stop_at
        for_goal = trials.steps - self.challenge_steps
        if self.stop_at is not None and (promising or for_goal < 0.8 * allowance):
            self.games_tried = len(self.tally.scores)
            if judge.reaches(self.stop_at, self.stop_games):
                return True
            record_beaten = judge.best_lately > max(judge.record.values(), default=-math.inf)
        paid_for = trials.steps + self.trial_steps() < allowance
        if paid_for or (record_beaten and self.challenge_steps < allowance / 2):
            before = trials.steps
            judge.challenge(self.trial_steps() if paid_for else 0)
            self.challenge_steps += trials.steps - before
        return False

    def last_trial(self) -> None:
        if self.net.kept is not None and self.tally.steps > self.start:
            self.judge.challenge(self.trial_steps())


# Settings


def with_presets(presets: Mapping[str, Settings], unused: Function | None = None) -> Function:
    """Give `build` or `train` the row of presets for the task's kind, under its own keywords.

    `unused(settings)` names those that would have no effect, with the reason. They are refused.
    """

    def without_effect(settings: Settings) -> dict[str, str]:
        off = {"stop_games": "without stop_at"} if settings.get("stop_at") is None else {}
        return off | (unused(settings) if unused else {})

    def decorate(function: Function) -> Function:
        signature, defaults = inspect.signature(function), function.__kwdefaults__ or {}

        @functools.wraps(function)
        def with_row(*args: Any, **keywords: Any) -> Any:
            given = signature.bind(*args, **keywords).arguments
            with one_thread():
                kind = kind_of(task_of(given))
                row = preset(presets, [kind], given.get("method", defaults.get("method")))
                settings = {name: row.get(name, value) for name, value in defaults.items()} | given
                for name, reason in without_effect({**settings, "kind": kind}).items():
                    if name in given and name != "optimizer":  # which is given by position
                        raise ValueError(f"{name} has no effect {reason}: leave it out")
                if given.get("optimizer"):
                    if getattr(given["optimizer"], "params", None) is not given["net"].params:
                        raise ValueError("optimizer must be net's own, as in nn.Adam(net.params)")
                    settings["lr"] = given.get("lr", given["optimizer"].lr)
                elif "net" in given:
                    usual = OPTIMIZERS[row.get("optimizer", "rmsprop")]
                    settings["optimizer"] = usual(given["net"].params)
                return function(**settings)

        vars(with_row)["unused"] = without_effect
        return with_row

    return decorate


def task_of(given: Settings) -> gym.Env:
    """The environment in a call of `build` or `train`."""
    if "env" not in given and not callable(given["make_env"]):
        raise ValueError("train takes a function that makes the task, as in lambda: gym.make(...)")
    env: gym.Env = given["env"] if "env" in given else given["make_env"]()
    if not isinstance(env, gym.Env) or env.observation_space.shape is None:
        advice = "give a gym.Env, with gymnasium.wrappers.FlattenObservation for tuples and dicts"
        what = getattr(env, "observation_space", env)
        raise ValueError(f"a network cannot read {what}: {advice}")
    return env


def preset(presets: Mapping[str, Settings], labels: Sequence[str], method: Any = None) -> Settings:
    """The row of the first label that has one, on top of the method's, if there are methods."""
    rows = [presets[label] for label in (*labels, "image", "vector") if label in presets]
    return presets.get(method, {}) | (rows or list(presets.values()))[0]


def unused_layers(settings: Settings) -> dict[str, str]:
    """The settings of `for_environment` that others, or the task, switch off."""
    off = {} if settings["conv"] else {"pool": "without conv"}
    off |= {} if settings["hidden"] else {"normalise": "without hidden layers"}
    off |= {} if settings["kind"] in ("image", "Atari") else {"motion": "on anything but images"}
    return off


def check_real(low: float, high: float = math.inf, **settings: float | None) -> None:
    """Raise a ValueError for any setting that is not a finite number in range, or None."""
    for name, value in settings.items():
        if value is not None and not (low <= value <= high and abs(value) < math.inf):
            limits = f"from {low:,} to {high:,}" if high < math.inf else f"of {low:,} or more"
            raise ValueError(f"{name} must be a finite number {limits}, not {value}")


def check_whole(low: int, high: float = math.inf, **settings: int) -> None:
    for name, value in settings.items():
        if not isinstance(value, numbers.Integral):
            raise ValueError(f"{name} must be a whole number (an int), not {value!r}")
    check_real(low, high, **settings)


# Threads and memory

# Linux fetches fresh pages for every large array, which can double the time of an update, until it
# has seen a larger one freed.
np.empty(30_000_000, np.uint8)


def cores() -> int:
    """How many processor cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep matrix products on one thread, within a `with` block or a decorated function.

    Ours are too small to gain from more, and if another program holds a core, threads that wait
    for each other make them many times slower. NumPy has no switch, so this asks its BLAS library.
    """
    get_threads, set_threads = blas_threads()
    before = get_threads()
    set_threads(1)
    try:
        yield
    finally:
        set_threads(before)


@functools.cache
def blas_threads() -> tuple[Any, Any]:
    """The functions that get and set the thread count, in OpenBLAS (pip) or MKL (Anaconda)."""
    bundled = Path(np.__file__).parent.with_name("numpy.libs").glob("*openblas*")
    blas = ctypes.CDLL(str(next(bundled, sys.modules["numpy._core._multiarray_umath"].__file__)))
    for getter, setter in (
        ("scipy_openblas_get_num_threads64_", "scipy_openblas_set_num_threads64_"),
        ("openblas_get_num_threads", "openblas_set_num_threads"),
        ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
    ):
        if hasattr(blas, setter):
            return blas[getter], blas[setter]
    return lambda: 1, lambda threads: None  # Apple's Accelerate has no such function


if __name__ == "__main__":
    try:
        from experiment import terminal
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/ and environments.py beside this file")
        main()
    else:
        terminal.without_flags(__file__, main)
