"""Neural networks in NumPy (handbook §5.1 and §6): layers, backpropagation and optimizers.
In a backward pass, `dy` is the gradient of the loss with respect to y, and has the shape of y.

  python nn.py      check every backward pass, and fit a curve

Copy this file alone. In homework:

    import numpy as np
    import nn

    x = np.linspace(-3, 3, 100).reshape(100, 1)  # a batch: one row per example
    net = nn.mlp([1, 32, 32, 1], seed=0)
    optimizer = nn.Adam(net.params, lr=3e-3)
    for _ in range(500):
        error = net(x) - np.sin(x)
        net.backward(error / len(x))  # the gradient of the loss mean(error**2) / 2
        optimizer.step(net.grads)
"""

import contextlib
import copy
import ctypes
import functools
import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]


class BadInput(ValueError):
    """A mistake in what the caller gave. The message names the cause and the remedy."""


class Layer:
    """One step of a network. For a layer of your own, write `forward` and `backward`.

    If it learns, give it an array `W` (and `b`), and write `weight_gradients` too.
    """

    constants: Sequence[Array] = ()  # arrays that are saved with the weights, but not learned
    in_network = False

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

    def learns(self) -> bool:
        return hasattr(self, "W") or hasattr(self, "b")

    def copy(self) -> Self:
        twin = copy.deepcopy(self)
        twin.in_network = False
        return twin

    def __repr__(self) -> str:
        return type(self).__name__ + str(self.W.shape if hasattr(self, "W") else "")


class Linear(Layer):
    """y = x W + b, with a row of x per example."""

    dW: Array
    db: Array

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        self.W: Array = np.full((inputs, outputs), np.nan, np.float32)  # NaN: not drawn yet
        self.bias = bias
        if bias:
            self.b: Array = np.zeros(outputs, np.float32)

    def initialise(self, rng: np.random.Generator) -> None:
        """Equal weights would get equal gradients for ever. But those that you have set stay."""
        bound = 1 / math.sqrt(len(self.W))
        self.W = np.where(np.isnan(self.W), rng.uniform(-bound, bound, np.shape(self.W)), self.W)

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
        y = np.maximum(x, np.zeros(x.shape, x.dtype))  # NumPy is slower against a plain 0
        return y, y

    def backward(self, y: Array, dy: Array) -> Array:
        return dy * (y > 0)


class Conv2d(Linear):
    """One Linear layer, applied to every kernel x kernel patch of an image (handbook §6).

    Images are (batch, height, width, channels). A side of n becomes (n - kernel) // stride + 1.
    Neighbours in a row that always fall into the same patches are moved together, as one block.
    """

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, bias: bool = True
    ) -> None:
        super().__init__(kernel * kernel * inputs, outputs, bias)
        self.kernel, self.stride = kernel, stride

    def forward(self, x: Array) -> tuple[Array, Any]:
        batch, height, width, channels = x.shape
        block = math.gcd(self.kernel, self.stride, width)  # pixels in a block
        index = patch_index(height, width, self.kernel, self.stride, block)
        rows, columns = index.shape[:2]
        patches = x.reshape(batch, -1, block * channels).take(index, axis=1)
        y, patches = super().forward(patches.reshape(batch * rows * columns, -1))
        return y.reshape(batch, rows, columns, -1), (patches, x.shape)

    def backward(self, cache: Any, dy: Array) -> Array:
        """The cache is (patches, the shape of x). Where patches overlap, their gradients add up."""
        _, (batch, height, width, channels) = cache
        _, rows, columns, outputs = dy.shape
        block = math.gcd(self.kernel, self.stride, width)
        W = self.W.reshape(self.kernel, self.kernel // block, block * channels, outputs)
        dx = np.zeros((batch, height, width // block, block * channels), dy.dtype)
        for i, j in np.ndindex(W.shape[:2]):  # block (i, j) of every patch, at once
            blocks = dx[:, i :: self.stride, j :: self.stride // block][:, :rows, :columns]
            blocks += dy.reshape(-1, outputs).dot(W[i, j].T).reshape(blocks.shape)
        return dx.reshape(batch, height, width, channels)

    def weight_gradients(self, cache: Any, dy: Array) -> None:
        patches, _ = cache
        super().weight_gradients(patches, dy.reshape(len(patches), -1))

    def __repr__(self) -> str:
        return f"Conv2d({self.W.shape[1]} filters, kernel {self.kernel}, stride {self.stride})"


@functools.cache
def patch_index(height: int, width: int, kernel: int, stride: int, block: int) -> Array:
    """Number an image's blocks row by row. Then index[row, column] lists those of one patch."""
    numbers = np.arange(height * width // block).reshape(height, -1)
    windows = sliding_window_view(numbers, (kernel, kernel // block))
    return windows[::stride, :: stride // block].copy()


class Flatten(Layer):
    def forward(self, x: Array) -> tuple[Array, Any]:
        return x.reshape(len(x), -1), x.shape

    def backward(self, shape: tuple[int, ...], dy: Array) -> Array:
        return dy.reshape(shape)


def forward_pass(layers: Sequence[Layer], x: Array) -> tuple[Array, list[Any]]:
    """Each layer feeds the next. Return the last output, and each layer's cache."""
    caches = []
    for layer in layers:
        try:
            x, cache = layer.forward(x)
        except ValueError as error:
            raise type(error)(f"{layer} cannot take this input {x.shape}: {error}") from error
        caches.append(cache)
    return x, caches


def backward_pass(layers: Sequence[Layer], caches: list[Any], dy: Array) -> None:
    """Backpropagation: the chain rule, from the last layer back to the first that learns."""
    first = next((i for i, layer in enumerate(layers) if layer.learns()), len(layers))
    for i in reversed(range(first, len(layers))):
        layers[i].weight_gradients(caches[i], dy)
        if i > first:
            dy = layers[i].backward(caches[i], dy)


class Sequential:
    """A network, made of layers or of smaller networks. It converts its input to `dtype`.

    All the weights are views into one vector, `params`, and their gradients into another, `grads`.
    So `target.params[:] = net.params` copies every weight.
    """

    in_network = False

    def __init__(self, *parts: Any, seed: int = 0, dtype: Any = np.float32) -> None:
        self.parts, self.dtype = parts, dtype
        self.layers = [layer for part in parts for layer in getattr(part, "layers", [part])]
        self.constants = [array for part in parts for array in part.constants]
        self.caches: list[Any] = []
        self.output_shape: tuple[int, ...] | None = None
        learners = [part for part in parts if isinstance(part, Sequential) or part.learns()]
        rng = np.random.default_rng(seed)
        for part in learners:
            if part.in_network or learners.count(part) > 1:
                raise BadInput(f"{part} is in a network already: give its .copy()")
        for part in learners:
            if isinstance(part, Layer):
                part.initialise(rng)
            part.in_network = True
        weights = [np.ravel(getattr(part, name)) for part, name in weights_of(parts)]
        params = np.concatenate([[], *weights], dtype=np.float32)
        self.keep_weights_in(params, np.zeros_like(params))

    def predict(self, x: ArrayLike) -> Array:
        """The output for a batch, remembering nothing."""
        return forward_pass(self.layers, np.asarray(x, self.dtype))[0]

    def __call__(self, x: ArrayLike) -> Array:
        """The output for a batch, remembering what `backward` needs."""
        y, self.caches = forward_pass(self.layers, np.asarray(x, self.dtype))
        self.output_shape = y.shape
        return y

    def backward(self, dy: ArrayLike) -> None:
        """Overwrite `grads`, given the loss's gradient at the output of the last call."""
        if np.shape(dy) != self.output_shape:
            raise ValueError("call y = net(x) first, then net.backward(dy) with the shape of y")
        backward_pass(self.layers, self.caches, np.asarray(dy, self.params.dtype))

    def keep_weights_in(self, params: Array, grads: Array) -> None:
        """Make each layer's W, b, dW and db views into these two vectors."""
        self.params, self.grads, end = params, grads, 0
        for part, name in weights_of(self.parts):
            shape = np.shape(getattr(part, name))
            start, end = end, end + math.prod(shape)
            if isinstance(part, Sequential):
                part.keep_weights_in(params[start:end], grads[start:end])
            else:
                setattr(part, name, params[start:end].reshape(shape))
                setattr(part, "d" + name, grads[start:end].reshape(shape))

    def copy(self) -> Self:
        twin = copy.deepcopy(self)
        twin.in_network = False
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.keep_weights_in(self.params, self.grads)  # a copy of a view is no longer a view

    def save(self, path: str | Path) -> None:
        """Write under another name and then rename, so that a failure spoils no earlier file."""
        with open(f"{path}.partial", "wb") as file:
            np.savez(file, self.params, *self.constants, layers=repr(self))
        Path(file.name).replace(path)

    def load(self, path: str | Path) -> Self:
        """Read a file from `save` into a network of the same layers, or else change nothing."""
        try:
            with open(path, "rb") as file:
                saved = dict(np.load(file))
            layers = str(saved.pop("layers"))
        except Exception as error:  # a cut file fails in a dozen different ways
            raise BadInput(f"cannot load {path} ({error}): give a file from net.save") from error
        own = [self.params, *self.constants]
        same_shapes = [x.shape for x in saved.values()] == [x.shape for x in own]
        if not (same_shapes and layers.partition("(")[2] == repr(self).partition("(")[2]):
            raise BadInput(f"{path} holds {layers}, and this is {self}: build the same layers")
        for target, array in zip(own, saved.values(), strict=True):
            target[...] = array
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.parts))})"


def weights_of(parts: Sequence[Any]) -> list[tuple[Any, str]]:
    """Where each piece of `params` lives, in order, as (layer or network, attribute)."""
    return [(part, name) for part in parts for name in ("W", "b", "params") if hasattr(part, name)]


def mlp(sizes: Sequence[int], activation: type[Layer] = ReLU, *, seed: int = 0) -> Sequential:
    """Linear layers of these widths, input first, with an activation between each two."""
    if len(sizes) < 2 or min(sizes) < 1:
        raise BadInput(f"sizes needs two or more widths above 0, as in [4, 64, 2], not {sizes}")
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


class Softmax:
    """The policy π = softmax(logits). Another kind of action needs these two functions, too."""

    sample = staticmethod(sample)

    @staticmethod
    def log_probability(logits: Array, a: Array) -> tuple[Array, Array]:
        """log π(a) for each row, and its gradient for the logits: onehot(a) - π."""
        log_pi, onehot = log_softmax(logits), a[:, None] == np.arange(logits.shape[1])
        return log_pi[onehot], onehot - np.exp(log_pi)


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
        self.state = [np.zeros_like(params), np.zeros(1)]  # the mean square, and the step count t

    def root_mean_square(self, grads: Array) -> Array:
        """Take these gradients into the running mean. With eps, it never falls to 0."""
        mean_square, t = self.state[:2]
        t += 1
        mean_square *= self.decay
        mean_square += (1 - self.decay) * (grads**2 + self.eps**2)
        filled = 1 - self.decay ** t.item()  # "bias correction": the mean began at 0, so is too low
        return np.sqrt(mean_square / filled)

    def step(self, grads: Array) -> None:
        self.params -= self.lr * grads / self.root_mean_square(grads)


class Adam(RMSProp):
    """RMSProp along a running mean of the gradients, in which their noise partly cancels."""

    def __init__(self, params: Array, *args: Any, momentum: float = 0.9, **options: float) -> None:
        super().__init__(params, *args, **options)
        self.momentum = float(momentum)
        self.state.append(np.zeros_like(params))

    def step(self, grads: Array) -> None:
        root_mean_square = self.root_mean_square(grads)
        _, t, mean = self.state
        mean *= self.momentum
        mean += (1 - self.momentum) * grads + 1e-30  # floats yet nearer to 0 are slow to work with
        filled = 1 - self.momentum ** t.item()
        self.params -= self.lr / filled * mean / root_mean_square


def gradient_check(layer: Layer | Sequential, x: ArrayLike, *, seed: int = 0) -> float:
    """Compare a layer's or a network's backward pass with finite differences, in float64.

    Return the largest relative error: under 1e-6 if the code is right, over 1e-3 if it is wrong.
    It covers the weights, and dx too unless this is a whole network. The layer is left unchanged.
    """
    x, rng = np.array(x, np.float64), np.random.default_rng([seed, 1])
    net = Sequential(layer.copy(), seed=seed, dtype=np.float64)
    net.keep_weights_in(net.params.astype(np.float64), np.zeros(net.params.shape))
    dy = rng.standard_normal(net(x).shape)  # the gradient of the loss sum(y * dy)
    net.backward(dy.copy())
    claims = [(net.params, net.grads)]
    if isinstance(layer, Layer):
        claims.append((x, net.layers[0].backward(net.caches[0], dy.copy())))
    errors = [0.0]
    for values, claimed in claims:
        for i in rng.permutation(values.size)[:2000]:
            value, losses = values.flat[i], []
            for h in (1e-6, -1e-6, 0):
                values.flat[i] = value + h
                losses.append(np.sum(net.predict(x) * dy))
            slope = (losses[0] - losses[1]) / 2e-6
            size = max(abs(slope), np.abs(claimed).max(), 1e-6)
            errors.append(abs(slope - claimed.flat[i]) / size)
    return float(np.max(errors))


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


def plot(curves: Mapping[str, ArrayLike], path: str, **axis_options: str) -> None:
    """Draw named lists of numbers, or of (x, y), into a file."""
    from matplotlib.figure import Figure  # slow to import, so only when it is needed

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(**axis_options)
    for name, points in curves.items():
        axes.plot(*np.atleast_2d(np.transpose(points)), label=name)
    axes.legend()
    figure.savefig(path)
    print(f"the curve is in {path}")


@one_thread()
def main() -> None:
    """Check the backward passes, and fit a curve. In the project, `--lesson` runs this too."""
    rng = np.random.default_rng(0)
    rows, images = rng.standard_normal((5, 4)), rng.standard_normal((2, 9, 8, 3))
    print("Backward passes against finite differences (right is under 1e-6):")
    for layer, x in (Linear(4, 3), rows), (ReLU(), rows), (Conv2d(3, 4, 3, 2), images):
        print(f"  {gradient_check(layer, x):.0e}  {layer}")

    x, curves = np.linspace(-3, 3, 100).reshape(100, 1), {}
    for kind, lr in (SGD, 3e-2), (RMSProp, 5e-4), (Adam, 5e-4):
        net, errors = mlp([1, 32, 32, 1]), []
        optimizer = kind(net.params, lr)
        for _ in range(2000):
            error = net(x) - np.sin(x)
            net.backward(error / len(x))
            optimizer.step(net.grads)
            errors.append(np.mean(error**2))
        print(f"Fitting sin(x) by {kind.__name__}: mean squared error {errors[-1]:.6f}")
        curves[kind.__name__] = errors
    plot(curves, "nn.png", xlabel="step", ylabel="mean squared error", yscale="log")


# The lesson ends here. These last lines lead to the rest of the project, if it is there.

if TYPE_CHECKING:
    from applied.nn_calls import *  # noqa: F403


def __getattr__(name: str) -> Any:
    try:
        from applied.door import hand_out
    except ModuleNotFoundError:
        advice = "copy applied/, environments.py and nn.py beside it, or pip install the project"
        raise AttributeError(f"a lone nn.py has no {name}: {advice}") from None
    return hand_out("nn", globals(), name)


if __name__ == "__main__":
    try:
        from experiment.terminal import start
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/, applied/, environments.py and nn.py here")
        main()
    else:
        start("nn", globals())
