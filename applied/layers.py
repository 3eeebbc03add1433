"""Layers that the course does not teach. Checkpoints hold their constants, in this order."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import nn
from nn import Array, BadInput, Layer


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
        squares = np.vecdot(x, x)[:, None] if len(x) > 1 else x.dot(x.T).item()  # a float is faster
        factor = (squares / x.shape[1] + 1e-6) ** -0.5
        y = x * factor
        return y, (y, factor)

    def backward(self, cache: Any, dy: Array) -> Array:
        y, factor = cache
        return factor * (dy - y * (np.vecdot(dy, y)[:, None] / y.shape[1]))


class Dueling(Layer):
    """Q = V + A - mean(A), from [A, V]. What one action teaches about the state then serves all."""

    def __init__(self, n_actions: int, quantiles: int = 1) -> None:
        mix = np.vstack([np.eye(n_actions) - 1 / n_actions, np.ones(n_actions)])
        self.mix = np.kron(mix, np.eye(quantiles)).astype(np.float32)

    def forward(self, x: Array) -> tuple[Array, Any]:
        return x.dot(self.mix), None

    def backward(self, cache: None, dy: Array) -> Array:
        return dy.dot(self.mix.T)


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


class Parallel(nn.Sequential):
    """Every network gets the same input, and their outputs stand side by side: [logits, V]."""

    def __init__(self, *nets: Any) -> None:
        nets = tuple(nn.Sequential(net) if isinstance(net, Layer) else net for net in nets)
        super().__init__(*nets, dtype=nets[0].dtype)
        self.layers = [Branches(nets)]


class Branches(Layer):
    """The one layer of a Parallel, which keeps the weights of these networks."""

    def __init__(self, nets: tuple[nn.Sequential, ...]) -> None:
        self.nets = nets

    def learns(self) -> bool:
        return True

    def forward(self, x: Array) -> tuple[Array, Any]:
        ys, caches = zip(*(nn.forward_pass(net.layers, x) for net in self.nets), strict=True)
        return np.concatenate(ys, axis=1), (caches, [y.shape[1] for y in ys])

    def weight_gradients(self, cache: Any, dy: Array) -> None:
        for net, caches, width in zip(self.nets, *cache, strict=True):
            nn.backward_pass(net.layers, caches, dy[:, :width])
            dy = dy[:, width:]

    def backward(self, cache: Any, dy: Array) -> Array:
        dxs = []
        for net, caches, width in zip(self.nets, *cache, strict=True):
            dx, dy = dy[:, :width], dy[:, width:]
            for layer, own_cache in zip(net.layers[::-1], caches[::-1], strict=True):
                dx = layer.backward(own_cache, dx)
            dxs.append(dx)
        return np.sum(dxs, axis=0)


# Input layers. They come before any weights, so they need no backward pass.


class OneHot(Layer):
    """Each number becomes a 1 at its place among `levels`, and zeros elsewhere.

    On a board, 0 needs no level: it is an empty square.
    """

    def __init__(self, levels: ArrayLike) -> None:
        self.levels = np.asarray(levels, np.float32)

    def forward(self, x: Array) -> tuple[Array, Any]:
        y = x[..., None] == self.levels
        if np.count_nonzero(y) < (x.size if x.ndim == 1 else np.count_nonzero(x)):
            value = x[~y.any(axis=-1) & ((x != 0) | (x.ndim == 1))][0]
            advice = "give observation_space its true bounds, and whole numbers only"
            raise BadInput(f"the observation holds {value:g}, outside its space: {advice}")
        return y.astype(x.dtype).reshape(*x.shape[:3], -1), None


class Standardise(Layer):
    """Give each input the mean 0 and the deviation 1 that it has over `examples`.

    A good agent goes where the examples did not, so beyond 2 or so, the output grows like a log.
    An input that the examples leave at 0 is measured against `bound`, or else shows only its sign.
    It takes float64, in which a small change in a large number is not lost, and gives float32.
    """

    least, most = np.array(-1e3), np.array(1e3)  # NumPy is slower against plain numbers

    def __init__(self, examples: ArrayLike, bound: ArrayLike = 0.0) -> None:
        x = np.asarray(examples, np.float64)
        mean, deviation = x.mean(axis=0), x.std(axis=0)
        deviation = np.where(deviation > 1e-13 * abs(mean), deviation, abs(mean))
        deviation = np.where(deviation > 0, deviation, np.maximum(bound, 1e-25))
        self.constants = [np.array(mean), deviation, np.array(2.0)]

    def forward(self, x: Array) -> tuple[Array, Any]:
        mean, deviation, knee = self.constants
        z = (x - mean[None]) / (deviation[None] * knee)
        z = np.maximum(np.minimum(z, self.most), self.least)
        return (knee * np.arcsinh(z)).astype(np.float32), None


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
        variance = np.square(y - background).mean(axis=(0, 1, 2), dtype=np.float64)
        deviation = np.sqrt(variance)
        scale = (0.5 / np.maximum(deviation, 0.002 * np.ptp(x) or 1)).astype(np.float32)
        self.constants = [mix * scale, background * scale]

    def forward(self, x: Array) -> tuple[Array, Any]:
        mix, background = self.constants
        y = (x.reshape(len(x), -1, len(mix)) @ mix).reshape(len(x), *background.shape)
        y -= background
        return y, None
