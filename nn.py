"""Neural networks in NumPy: layers with hand-written backward passes, RMSProp, a gradient check.

`python nn.py` checks every layer's gradient and fits a toy function. Copy this file alone:

    import numpy as np
    import nn

    x = np.linspace(-3, 3, 100).reshape(100, 1)  # a batch: one row per example
    net = nn.mlp([1, 32, 32, 1], seed=0)
    optimizer = nn.RMSProp(net.params, lr=3e-3)
    for _ in range(500):
        error = net(x) - np.sin(x)
        net.backward(error / len(x))  # the gradient of the loss mean(error**2) / 2
        optimizer.step(net.grads)

In a backward pass, `dy` is the gradient of the loss with respect to y, and has the shape of y.
"""

from __future__ import annotations

import contextlib
import copy
import ctypes
import functools
import itertools
import math
import numbers
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
MAX_WEIGHTS = 200_000_000  # in one layer; the whole network of the 2015 DQN paper has 1.7 million


# Layers


class Layer:
    """One step of a network. For a layer of your own, write `forward` and `backward`.

    If it learns, give it an array `W` (and `b`), and write `weight_gradients` too.
    """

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

    def wrong_shape(self, x: Array, *wanted: object) -> ValueError:
        shape = ", ".join(map(str, ("batch", *wanted)))
        return ValueError(f"{self} takes shape ({shape}) but was given {x.shape}")

    def __repr__(self) -> str:
        return type(self).__name__


class Linear(Layer):
    """y = x W + b, with W of shape (inputs, outputs)."""

    dW: Array
    db: Array

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        check_whole(1, MAX_WEIGHTS, layer_inputs=inputs, layer_outputs=outputs)
        check_whole(1, MAX_WEIGHTS, weights_in_a_layer=int(inputs) * int(outputs))
        self.W: Array = np.zeros((inputs, outputs), np.float32)
        self.bias = bias
        if bias:
            self.b: Array = np.zeros(outputs, np.float32)

    def initialise(self, rng: np.random.Generator) -> None:
        # Equal weights would get equal gradients for ever, so they start at random.
        bound = 1 / math.sqrt(self.W[..., 0].size)
        self.W[...] = rng.uniform(-bound, bound, self.W.shape)

    def forward(self, x: Array) -> tuple[Array, Any]:
        if x.shape[1:] != self.W.shape[:1]:
            raise self.wrong_shape(x, len(self.W))
        y = x.dot(self.W)
        if self.bias:
            y += self.b
        return y, x

    def backward(self, x: Array, dy: Array) -> Array:
        return dy.dot(self.W.T)

    def weight_gradients(self, x: Array, dy: Array) -> None:
        np.matmul(x.T, dy, out=self.dW.reshape(-1, dy.shape[1]))
        if self.bias:
            np.dot(ones(len(dy), dy.dtype), dy, out=self.db)  # dy.sum(axis=0), but much faster

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.W.shape}"


class Conv2d(Linear):
    """One Linear layer applied to every kernel x kernel patch of an image (handbook §6).

    Images are (batch, height, width, channels), and W is (kernel, kernel, inputs, outputs).
    A side of n pixels becomes (n - kernel) // stride + 1.
    """

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, bias: bool = True
    ) -> None:
        check_whole(1, 10_000, kernel=kernel, stride=stride)
        super().__init__(kernel * kernel * inputs, outputs, bias)
        self.W = self.W.reshape(kernel, kernel, inputs, outputs)
        self.stride = stride

    def patches(self, x: Array) -> Array:
        """Copy out every patch ("im2col"): (batch, rows, columns, kernel * kernel * channels)."""
        x, k, stride = np.ascontiguousarray(x), len(self.W), self.stride
        rows, columns = ((side - k) // stride + 1 for side in x.shape[1:3])
        image, row, pixel = (math.prod(x.shape[axis:]) * x.itemsize for axis in (1, 2, 3))
        # One row of a patch is a run of adjacent bytes. As a single item, it is copied in one go.
        shape, strides = (len(x), rows, columns, k), (image, stride * row, stride * pixel, row)
        return np.ndarray(shape, f"V{k * pixel}", x.data, strides=strides).copy().view(x.dtype)

    def forward(self, x: Array) -> tuple[Array, Any]:
        k, _, inputs, outputs = self.W.shape
        if x.ndim != 4 or x.shape[3] != inputs or min(x.shape[1:3]) < k:
            raise self.wrong_shape(x, f"{k} or more", f"{k} or more", inputs)
        patches = self.patches(x)
        batch, rows, columns, size = patches.shape
        patches = patches.reshape(-1, size)
        y = (patches @ self.W.reshape(size, outputs)).reshape(batch, rows * columns * outputs)
        if self.bias:
            y += self.b[None].repeat(rows * columns, axis=0).ravel()  # NumPy adds long rows faster
        return y.reshape(batch, rows, columns, outputs), (patches, x.shape)

    def backward(self, cache: Any, dy: Array) -> Array:
        k, stride, (batch, rows, columns, outputs) = len(self.W), self.stride, dy.shape
        dx = np.zeros(cache[1], dy.dtype)
        image, row, pixel, item = dx.strides
        # Each patch hands its share back to its pixels. Patches overlap, but runs of up to `stride`
        # pixels do not, so one addition serves the same run of every patch.
        for i, j in itertools.product(range(k), range(0, k, stride)):
            W = self.W[i, j : j + stride].reshape(-1, outputs)
            share = (dy.reshape(-1, outputs) @ W.T).reshape(batch, rows, columns, -1)
            strides = image, stride * row, stride * pixel, item
            runs = np.lib.stride_tricks.as_strided(dx[:, i:, j:], share.shape, strides)
            runs += share
        return dx

    def weight_gradients(self, cache: Any, dy: Array) -> None:
        super().weight_gradients(cache[0], dy.reshape(-1, dy.shape[3]))

    def __repr__(self) -> str:
        k, _, inputs, outputs = self.W.shape
        return f"Conv2d({inputs}, {outputs}, kernel={k}, stride={self.stride})"


class SparseLinear(Linear):
    """y = (gains x) W, for inputs that are nearly all 0: it uses only the rows that they touch.

    As a first layer it takes whole images, of any type, and converts only what is not 0.
    """

    def __init__(self, inputs: int, outputs: int, gains: ArrayLike = 1.0) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.gains = np.full(inputs, gains, np.float32)  # fixed, one per input

    def forward(self, x: Array) -> tuple[Array, Any]:
        if math.prod(x.shape[1:]) != len(self.W):
            raise self.wrong_shape(x, len(self.W))
        x, ys, blocks = x.reshape(len(x), -1), [], []
        for start in range(0, len(x), 32):  # a few examples touch few rows; all would touch most
            block = x[start : start + 32]
            touched = (block[0] != 0 if len(block) == 1 else (block != 0).any(axis=0)).nonzero()[0]
            values = block.take(touched, axis=1).astype(self.W.dtype) * self.gains.take(touched)
            ys.append(values.dot(self.W.take(touched, axis=0)))
            blocks.append((start, touched, values))
        return np.concatenate(ys), blocks

    def backward(self, blocks: Any, dy: Array) -> Array:
        return np.asarray(dy.dot(self.W.T) * self.gains)

    def weight_gradients(self, blocks: Any, dy: Array) -> None:
        self.dW[:] = 0
        for start, touched, values in blocks:
            self.dW[touched] += values.T @ dy[start : start + 32]


class ReLU(Layer):
    def forward(self, x: Array) -> tuple[Array, Any]:
        y = np.maximum(x, zeros(x.shape, x.dtype))  # faster than np.maximum(x, 0)
        return y, y

    def backward(self, y: Array, dy: Array) -> Array:
        return dy * (y > 0)


class Tanh(Layer):
    def forward(self, x: Array) -> tuple[Array, Any]:
        y = np.tanh(x)
        return y, y

    def backward(self, y: Array, dy: Array) -> Array:
        return dy * (1 - y * y)


class Flatten(Layer):
    def forward(self, x: Array) -> tuple[Array, Any]:
        return x.reshape(len(x), -1), x.shape

    def backward(self, shape: tuple[int, ...], dy: Array) -> Array:
        return dy.reshape(shape)


class CosinePool(Layer):
    """Sum each channel of an image against cos(i π y) cos(j π x), for i + j < waves.

    Flatten gives each place weights of its own, so each must be learned apart. These few broad
    waves say where a thing is by numbers that change smoothly, and so one place teaches the next.
    """

    def __init__(self, height: int, width: int, waves: int) -> None:
        check_whole(1, 100, pool=waves)
        y, x = ((np.arange(side) + 0.5) / side for side in (height, width))
        pairs = [(i, j) for i in range(height) for j in range(width) if i + j < waves]
        basis = [
            np.outer(np.cos(i * np.pi * y), np.cos(j * np.pi * x)) / (1 + i + j) for i, j in pairs
        ]
        self.shape, self.basis = (height, width), np.reshape(basis, (len(pairs), -1)).astype("f")

    def forward(self, x: Array) -> tuple[Array, Any]:
        if x.shape[1:-1] != self.shape:
            raise self.wrong_shape(x, *self.shape, "channels")
        return self.basis @ x.reshape(len(x), -1, x.shape[3]), x.shape  # (batch, waves, channels)

    def backward(self, shape: tuple[int, ...], dy: Array) -> Array:
        return np.reshape(self.basis.T @ dy, shape)


class Pad(Layer):
    """Add zeros below and to the right of an image, so that a stride leaves no pixel over."""

    def __init__(self, rows: int, columns: int) -> None:
        self.rows, self.columns = rows, columns

    def forward(self, x: Array) -> tuple[Array, Any]:
        batch, height, width, channels = x.shape
        y = np.zeros((batch, height + self.rows, width + self.columns, channels), x.dtype)
        y[:, :height, :width] = x
        return y, x.shape

    def backward(self, shape: tuple[int, ...], dy: Array) -> Array:
        return dy[:, : shape[1], : shape[2]]


# Input layers. They come first, so they need no backward pass. A checkpoint saves `constants`.


class OneHot(Layer):
    """State number s becomes a row of n zeros with a 1 at s - start."""

    def __init__(self, n: int, start: int = 0) -> None:
        self.states = np.arange(start, start + n)

    def forward(self, x: Array) -> tuple[Array, Any]:
        if x.ndim != 1:
            raise self.wrong_shape(x)
        return (x[:, None] == self.states).astype(x.dtype), None


class Standardise(Layer):
    """Give each input the mean 0 and the deviation 1 that it would have over `examples`."""

    def __init__(self, examples: ArrayLike) -> None:
        x = np.asarray(examples, np.float64)
        deviation = np.where(x.std(axis=0) > 1e-6, x.std(axis=0), 1)
        self.constants = [x.mean(axis=0).astype(np.float32), deviation.astype(np.float32)]

    def forward(self, x: Array) -> tuple[Array, Any]:
        mean, deviation = self.constants
        if x.shape[1:] != mean.shape:
            raise self.wrong_shape(x, *mean.shape)
        return (x - mean) / deviation, None


class Motion(Layer):
    """Turn stacked frames into their successive differences, and the newest less the background.

    A ball is a faint speck in a frame, but nearly all there is in a difference. Nothing is lost:
    the frames could be recovered. The background and the scales are measured on `examples`.

    `still` weighs the newest frame. Scenery, such as a wall of bricks, is unique to each game, so a
    network can use it to memorise returns. At 0.1 it attends first to what moves, which recurs.
    """

    def __init__(self, examples: ArrayLike, frames: int = 1, still: float = 1.0) -> None:
        check_real(0, 1000, still=still)
        x = np.asarray(examples, np.float32)
        self.shape = x.shape[1:]
        x = x.reshape(*x.shape[:3], -1)  # a grey image may come without a channel axis
        channels, colours = x.shape[3], x.shape[3] // frames
        mix = np.eye(channels, k=-colours, dtype=np.float32) - np.eye(channels, dtype=np.float32)
        mix[:, -colours:] *= -1
        y = x @ mix
        background = y.mean(axis=0)
        background[..., :-colours] = 0
        deviation = np.sqrt(np.square(y - background).mean(axis=(0, 1, 2), dtype=np.float64))
        scale = (0.5 / np.maximum(deviation, 0.002 * np.ptp(x) or 1)).astype(np.float32)
        scale[-colours:] *= still
        self.constants = [mix * scale, background * scale]

    def forward(self, x: Array) -> tuple[Array, Any]:
        mix, background = self.constants
        if x.shape[1:] != self.shape:
            raise self.wrong_shape(x, *self.shape)
        y = (x.reshape(len(x), -1, len(mix)) @ mix).reshape(len(x), *background.shape)
        y -= background
        return y, None


# Networks


class Network(Layer):
    """Layers whose weights are views into one flat vector, `params`; likewise `grads`."""

    def __init__(self, *layers: Layer, seed: int = 0) -> None:
        check_whole(0, seed=seed)
        if not layers or not all(isinstance(layer, Layer) for layer in layers):
            raise ValueError("give one or more layers, as in Sequential(Linear(4, 2), ReLU())")
        rng = np.random.default_rng(seed)
        # A layer that is in use already is copied, weights and all, so that both places work.
        used = [hasattr(layer, "dW") or layer in layers[:i] for i, layer in enumerate(layers)]
        self.layers = [copy.deepcopy(x) if u else x for x, u in zip(layers, used, strict=True)]
        for layer in self.layers:
            if not hasattr(layer, "dW"):
                layer.initialise(rng)
        weights = [np.ravel(getattr(layer, name)) for layer, name in self.weights()]
        params = np.concatenate([[], *weights], dtype=np.float32)
        self.bind(params, np.zeros_like(params))
        self.cache: Any = None

    def __call__(self, x: ArrayLike) -> Array:
        """The output for a batch, remembering what `backward` needs."""
        y, cache = self.forward(np.asarray(x, self.input_type))
        self.cache = cache, y.shape
        return y

    def predict(self, x: ArrayLike) -> Array:
        """The output for a batch, remembering nothing."""
        return self.forward(np.asarray(x, self.input_type))[0]

    def backward(self, dy: ArrayLike) -> None:  # type: ignore[override]
        """Overwrite `grads`, given the loss's gradient at the output of the last call."""
        if self.cache is None:
            raise ValueError("backward needs a forward pass first: call net(x), not net.predict(x)")
        (cache, shape), dy = self.cache, np.asarray(dy, self.params.dtype)
        if dy.shape != shape:
            raise ValueError(f"backward takes the output's shape {shape} but was given {dy.shape}")
        self.propagate(cache, dy, need_dx=False)

    def propagate(self, cache: Any, dy: Array, need_dx: bool) -> Any:
        raise NotImplementedError

    def weights(self) -> list[tuple[Layer, str]]:
        """Where each piece of `params` lives, in order, as (layer, attribute)."""
        names = ("W", "b", "params")
        return [(layer, name) for layer in self.layers for name in names if hasattr(layer, name)]

    def bind(self, params: Array, grads: Array) -> None:
        """Use these two vectors from now on, say in shared memory or in float64."""
        self.params, self.grads, end = params, grads, 0
        for layer, name in self.weights():
            shape = np.shape(getattr(layer, name))
            start, end = end, end + math.prod(shape)
            if isinstance(layer, Network):
                layer.bind(params[start:end], grads[start:end])
            else:
                setattr(layer, name, params[start:end].reshape(shape))
                setattr(layer, "d" + name, grads[start:end].reshape(shape))
        self.first_learner = min((self.layers.index(one) for one, _ in self.weights()), default=0)
        sparse = isinstance(self.layers[self.first_learner], SparseLinear)
        self.input_type = None if sparse else params.dtype

    @property
    def constants(self) -> list[Array]:
        """The arrays that are saved with the weights but not learned."""
        return [array for layer in self.layers for array in getattr(layer, "constants", [])]

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "cache": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.bind(self.params, self.grads)  # copying and pickling turn views into loose arrays

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.layers))})"


class Sequential(Network):
    """Each layer feeds the next."""

    def forward(self, x: Array) -> tuple[Array, Any]:
        caches = []
        for layer in self.layers:
            x, cache = layer.forward(x)
            caches.append(cache)
        return x, caches

    def propagate(self, cache: Any, dy: Array, need_dx: bool) -> Any:
        """Backpropagation: the chain rule, from the last layer to the first that learns."""
        first = 0 if need_dx else self.first_learner
        for i in reversed(range(first, len(self.layers))):
            dy = backpropagate(self.layers[i], cache[i], dy, need_dx or i > first)
        return dy


class Parallel(Network):
    """Every network gets the same input, and their outputs stand side by side: [logits, V]."""

    def forward(self, x: Array) -> tuple[Array, Any]:
        ys, caches = zip(*(layer.forward(x) for layer in self.layers), strict=True)
        seams = list(itertools.accumulate(y.shape[1] for y in ys[:-1]))
        return np.concatenate(ys, axis=1), (caches, seams)

    def propagate(self, cache: Any, dy: Array, need_dx: bool) -> Any:
        parts = zip(self.layers, cache[0], np.split(dy, cache[1], axis=1), strict=True)
        dxs = [backpropagate(*part, need_dx) for part in parts]
        return sum(dxs) if need_dx else None


def backpropagate(layer: Layer, cache: Any, dy: Array, need_dx: bool) -> Any:
    if isinstance(layer, Network):
        return layer.propagate(cache, dy, need_dx)
    layer.weight_gradients(cache, dy)
    return layer.backward(cache, dy) if need_dx else None


def dense_layers(sizes: Sequence[int], activation: type[Layer] = ReLU) -> list[Layer]:
    if len(sizes) < 2:
        raise ValueError(f"sizes needs an input and an output width, as in [4, 64, 2], not {sizes}")
    pairs = itertools.pairwise(sizes)
    return [layer for pair in pairs for layer in (Linear(*pair), activation())][:-1]


def mlp(sizes: Sequence[int], activation: type[Layer] = ReLU, *, seed: int = 0) -> Sequential:
    """Linear layers of these widths, input first, with an activation between each two."""
    return Sequential(*dense_layers(sizes, activation), seed=seed)


# Probabilities. Subtracting the largest logit changes nothing, and keeps exp from overflowing.


def log_softmax(logits: ArrayLike) -> Array:
    z = np.asarray(logits)
    z = z - z.max(axis=-1, keepdims=True)
    return z - np.log(np.exp(z).sum(axis=-1, keepdims=True))


def softmax(logits: ArrayLike) -> Array:
    return np.exp(log_softmax(logits))


def sigmoid(z: ArrayLike) -> Array:
    return np.exp(-np.logaddexp(0, np.negative(z)))  # 1 / (1 + exp(-z))


def sample(probabilities: Array, rng: np.random.Generator) -> Array:
    """Draw one index from each row of probabilities."""
    return (probabilities[:, :-1].cumsum(axis=1) <= rng.random((len(probabilities), 1))).sum(axis=1)


# Optimisers. All descend, in place. `step` may be given this step's learning rate.


class SGD:
    """params -= lr * grads."""

    def __init__(self, params: Array, lr: float = 1e-3) -> None:
        check_real(0, lr=lr)
        self.params, self.lr = params, lr
        self.state: list[Array] = []  # what a checkpoint saves

    def step(self, grads: Array, lr: float | None = None) -> None:
        self.params -= float(self.lr if lr is None else lr) * grads


class RMSProp(SGD):
    """params -= lr * grads / sqrt(mean(grads**2) + eps**2): every weight moves at about one pace.

    The mean weighs a gradient that is j steps old by decay**j. It is divided by the sum of those
    weights ("bias correction"), so that the first steps are not too large.
    """

    def __init__(
        self, params: Array, lr: float = 1e-3, decay: float = 0.99, eps: float = 1e-8
    ) -> None:
        super().__init__(params, lr)
        check_real(0, 1, decay=decay)
        check_real(1e-18, eps=eps)
        self.decay, self.eps = float(decay), float(eps)
        self.state = [np.zeros_like(params), np.zeros(1)]

    def step(self, grads: Array, lr: float | None = None) -> None:
        self.move(grads, grads, lr)

    def move(self, direction: Array, grads: Array, lr: float | None) -> None:
        squares, weight = self.state[:2]
        weight[0] = total = self.decay * weight.item() + 1
        rate = float(self.lr if lr is None else lr) * math.sqrt(total)
        for start in range(0, len(grads), 32_768):  # in pieces that stay in the processor's cache
            piece = slice(start, start + 32_768)
            g, sum_of_squares = grads[piece], squares[piece]
            work = g * g
            work += self.eps**2  # added here, it also keeps the sum clear of slow denormal numbers
            sum_of_squares *= self.decay
            work += sum_of_squares  # our own copy has g**2 in it, whatever other workers overwrite
            sum_of_squares[:] = work
            np.divide(direction[piece], np.sqrt(work, out=work), out=work)
            work *= rate
            self.params[piece] -= work


class Adam(RMSProp):
    """RMSProp along a running mean of the gradients, in which their noise partly cancels."""

    def __init__(
        self,
        params: Array,
        lr: float = 1e-3,
        decay: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0.9,
    ) -> None:
        super().__init__(params, lr, decay, eps)
        check_real(0, 1, momentum=momentum)
        self.momentum = float(momentum)
        self.state += [np.zeros_like(params), np.zeros(1)]

    def step(self, grads: Array, lr: float | None = None) -> None:
        sum_of_grads, weight = self.state[2:]
        weight[0] = total = self.momentum * weight.item() + 1
        sum_of_grads *= self.momentum
        sum_of_grads += grads + 1e-30  # keeps the sum clear of slow denormal numbers
        self.move(sum_of_grads, grads, (self.lr if lr is None else lr) / total)


def clip_gradient(grads: Array, max_norm: float) -> float:
    """Shorten `grads` in place to a length of at most max_norm. Return the length that it had."""
    check_real(0, max_norm=max_norm)
    norm = float(np.linalg.norm(grads))
    if norm > max_norm:
        grads *= max_norm / norm
    return norm


# The gradient check


def gradient_check(layer: Layer, x: ArrayLike, *, seed: int = 0) -> float:
    """Compare a layer's or a network's backward pass with finite differences, in float64.

    Return the largest relative error: under 1e-6 if the code is right, over 1e-3 if it is wrong.
    It covers the weights, and dx too unless this is a whole network. The layer is left unchanged.
    """
    x, rng = np.array(x, np.float64), np.random.default_rng(seed)
    net = Sequential(copy.deepcopy(layer), seed=seed)
    net.bind(net.params.astype(np.float64), np.zeros(net.params.shape))
    y, cache = net.forward(x)
    dy = rng.standard_normal(y.shape)  # the gradient of the loss sum(y * dy)
    dx = net.propagate(cache, dy.copy(), need_dx=not isinstance(layer, Network))
    errors = [0.0]
    for values, claimed in [(net.params, net.grads)] + ([] if dx is None else [(x, dx)]):
        if claimed.shape != values.shape:
            raise ValueError(f"{layer} gave dx of shape {claimed.shape} for x of shape {x.shape}")
        for i in rng.permutation(values.size)[:2000]:
            value, losses = values.flat[i], []
            for h in (1e-6, -1e-6, 0):
                values.flat[i] = value + h
                losses.append(np.sum(net.predict(x) * dy))
            slope = (losses[0] - losses[1]) / 2e-6
            errors.append(
                abs(slope - claimed.flat[i]) / max(abs(slope), np.abs(claimed).max(), 1e-6)
            )
    return float(np.max(errors))


# What the deep algorithms share. It is here so that each needs this file and no other.


def for_environment(
    env: Any,
    outputs: int,
    hidden: Sequence[int],
    conv: Sequence[Sequence[int]],
    seed: int,
    still: float = 1.0,
    pool: int = 0,
) -> Sequential:
    """A network for a Gymnasium environment: input scaling, convolutions, then dense layers.

    `conv` holds (filters, kernel, stride) per layer. The scaling is measured on random play.
    With `pool` waves the convolutions have no bias, so that empty background adds nothing to a sum.
    """
    space = env.observation_space
    if type(space).__name__ == "Discrete":
        layers: list[Layer] = [OneHot(space.n, space.start)]
    elif not space.shape or len(space.shape) > 3:
        raise ValueError(f"cannot read {space}: use gymnasium.wrappers.FlattenObservation")
    elif len(space.shape) > 1 and (conv or min(space.shape[:2]) >= 16):  # an image
        layers = [Motion(random_play(env, 500, seed), env.metadata.get("frames", 1), still)]
    else:
        layers = [Standardise(random_play(env, 1000, seed))]
    if still != 1 and not isinstance(layers[0], Motion):
        raise ValueError("still applies to images only: leave it out")
    shape = layers[0].forward(np.zeros((1, *space.shape), np.float32))[0].shape[1:]
    for filters, kernel, stride in conv:
        if len(shape) != 3 or not 1 <= stride <= kernel <= min(shape[:2]):
            raise ValueError(
                f"conv layer {filters}:{kernel}:{stride} does not fit its input {shape}: it needs"
                " an image (height, width, channels) and 1 <= stride <= kernel <= height, width"
            )
        spare = [(kernel - side) % stride for side in shape[:2]]
        layers += [Pad(*spare)] if any(spare) else []
        layers += [Conv2d(shape[2], filters, kernel, stride, bias=not pool), ReLU()]
        shape = (*(math.ceil((side - kernel) / stride) + 1 for side in shape[:2]), filters)
    if pool and conv:
        layers += [pooling := CosinePool(shape[0], shape[1], pool)]
        shape = len(pooling.basis), shape[2]
    layers += [Flatten()] if len(shape) > 1 else []
    return Sequential(*layers, *dense_layers([math.prod(shape), *hidden, outputs]), seed=seed)


def random_play(env: Any, steps: int, seed: int) -> Array:
    check_whole(0, seed=seed)
    env.reset(seed=int(seed))
    env.action_space.seed(int(seed))
    observations = []
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        observations.append(np.array(observation))
        if terminated or truncated:
            env.reset()
    return np.array(observations)


def count_actions(env: Any) -> int:
    if type(env.action_space).__name__ != "Discrete":
        raise ValueError(f"this method needs Discrete actions, not {env.action_space}: use a3c.py")
    return int(env.action_space.n)


class Game:
    """An environment that is played game after game, under the conventions for training."""

    def __init__(
        self, env: Any, seed: int, clip_rewards: bool = False, life_ends_episode: bool = False
    ) -> None:
        self.env, self.clip_rewards, self.life_ends_episode = env, clip_rewards, life_ends_episode
        self.restart(seed)

    def restart(self, seed: int | None = None) -> None:
        self.observation, info = self.env.reset(seed=seed)
        self.lives, self.score = info.get("lives", 0), 0.0

    def step(self, action: Any) -> tuple[Any, float, bool, bool, float | None]:
        """Return s2, r, whether s2 is an ending, whether a time limit cut it off instead, and the
        raw score if the game is over. `observation` is then the start of the next one.
        """
        s2, r, terminated, truncated, info = self.env.step(action)
        r, lives, score = float(r), info.get("lives", 0), None
        ended = bool(terminated or (self.life_ends_episode and lives < self.lives))
        self.observation, self.lives, self.score = s2, lives, self.score + r
        if terminated or truncated:
            s2, score = np.array(s2), self.score  # a copy, which the reset cannot overwrite
            self.restart()
        r = min(max(r, -1.0), 1.0) if self.clip_rewards else r
        return s2, r, ended, bool(truncated) and not ended, score


class Progress:
    """A training run's bookkeeping: the step, the scores, the learning rate, the log, the stop.

    `streak` holds the latest games for as long as they average stop_at. Learning pauses meanwhile,
    so that it is the final agent that earns the stop, and not one that has since been spoiled.
    """

    def __init__(
        self,
        start: int,
        steps: int,
        optimizer: SGD,
        lr: float | None,
        lr_end: float,
        stop_at: float | None,
        stop_games: int,
        log: Callable[..., bool | None] | None,
        **facts: float,
    ) -> None:
        check_whole(0, start=start)
        check_whole(1, steps=steps, stop_games=stop_games)
        check_real(0, 1e9, lr=lr)
        check_real(0, 1, lr_end=lr_end)
        check_real(-1e18, 1e18, stop_at=stop_at)
        self.step, self.steps, self.optimizer, self.log = start, steps, optimizer, log
        self.lr, self.lr_end = optimizer.lr if lr is None else lr, lr_end
        self.goal, self.stop_games = math.inf if stop_at is None else stop_at, stop_games
        self.scores: list[float] = []
        self.streak: list[float] = []
        self.stats: dict[str, float] = {}  # whatever is put here goes to the next call of log
        self.report(None, facts)

    def next_step(self) -> bool:
        """Count a step, unless it is time to stop."""
        if self.step > self.reported and (self.step % 100 == 0 or self.step == self.steps):
            self.report(None, self.stats)
        if self.stopped or self.step >= self.steps:
            return False
        self.step += 1
        return True

    def game_over(self, score: float) -> None:
        self.scores.append(score)
        streak = [*self.streak, score]
        self.streak = streak if sum(streak) / len(streak) >= self.goal else []
        self.report(score, self.stats)

    def report(self, score: float | None, stats: dict[str, float]) -> None:
        asked = self.log and self.log(self.step, score, **stats)
        stats.clear()
        self.reported, self.stopped = self.step, asked or len(self.streak) >= self.stop_games

    def descend(self, grads: Array) -> None:
        """One optimizer step, at a learning rate that falls in a line from lr to lr * lr_end."""
        if not math.isfinite(grads.dot(grads)):
            raise FloatingPointError(f"the loss turned NaN at step {self.step:,}: lower lr")
        if not self.streak:
            self.optimizer.step(grads, self.lr * (1 - (1 - self.lr_end) * self.step / self.steps))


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


# Speed

ones, zeros = functools.lru_cache(32)(np.ones), functools.lru_cache(32)(np.zeros)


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


def main() -> None:
    rng = np.random.default_rng(0)
    rows, images = rng.standard_normal((5, 4)), rng.standard_normal((2, 9, 8, 3))
    convolutional = Sequential(Conv2d(3, 4, 3, 2), ReLU(), Flatten(), Linear(48, 2))
    checks: list[tuple[Layer, Array]] = [
        (layer, rows) for layer in (Linear(4, 3), SparseLinear(4, 3), ReLU(), Tanh())
    ]
    checks += [(layer, images) for layer in (Conv2d(3, 4, 3, 2), Flatten(), Pad(1, 2))]
    checks += [(CosinePool(9, 8, 3), images)]
    checks += [(Parallel(mlp([4, 8, 2]), mlp([4, 8, 1], Tanh)), rows), (convolutional, images)]
    print("Backward passes against finite differences (right is under 1e-6):")
    errors = [gradient_check(layer, x) for layer, x in checks]
    for (layer, _), error in zip(checks, errors, strict=True):
        print(f"  {error:.0e}  {layer}")

    x = np.linspace(-3, 3, 100).reshape(100, 1)
    net = mlp([1, 32, 32, 1], Tanh)
    optimizer = RMSProp(net.params)
    print(f"Fitting sin(x) with {net}:")
    for step in range(2001):
        miss = net(x) - np.sin(x)
        net.backward(miss / len(x))
        optimizer.step(net.grads, lr=3e-3 * (1 - step / 2000))
        if step % 400 == 0:
            print(f"  step {step:4}: mean squared error {np.mean(miss**2):.6f}")
    if not all(error < 1e-6 for error in errors):
        sys.exit("error: a backward pass is wrong: see the list above")


if __name__ == "__main__":
    main()
