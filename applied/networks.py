"""A network for a task: from its raw observations to a policy's outputs, or values, or both."""

import itertools
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from applied import games, layers
from applied.checks import MAX_WEIGHTS, within
from applied.policies import Gaussian
from environments import as_numbers, bounds, kind_of, planes_first
from nn import Array, BadInput, Layer


def for_environment(
    env: gym.Env,
    values: int,
    policy: Any = None,
    head: Sequence[Layer] = (),  # layers between the last dense one and the values
    *,
    hidden: Sequence[int],
    conv: Sequence[Sequence[int]],
    scale: bool,
    pool: int,
    normalise: bool,
    motion: bool = False,
    seconds: float | None,
    seed: int,
) -> nn.Sequential:
    """An actor and a critic stand side by side, unless they have convolutions, which are costly."""
    env = as_numbers(env)
    if env.observation_space.shape is None:
        raise BadInput(f"a network cannot read {env.observation_space}: use a Box or a Discrete")
    sample = games.random_play(env, seed, seconds)
    front = input_layers(env, sample.observations, scale, motion)
    standardises = any(isinstance(layer, layers.Standardise) for layer in front)
    dtype = np.float64 if standardises else np.float32

    def shape() -> tuple[int, ...]:
        return nn.forward_pass(front, sample.observations[:1].astype(dtype))[0].shape[1:]

    for size in conv:
        front += convolution(shape(), *size, board=kind_of(env) == "board", bias=not pool)
    front += [layers.CosinePool(shape()[0], shape()[1], pool)] if pool else []
    front += [nn.Flatten()] if len(shape()) != 1 else []

    def network(outputs: int, last: list[Layer], seed: int) -> nn.Sequential:
        dense: list[Layer] = []
        for width, next_width in itertools.pairwise([*shape(), *hidden, outputs]):
            within("the weights in a layer", width * next_width, 1, MAX_WEIGHTS, int)
            dense += [nn.Linear(width, next_width), nn.ReLU()]
        if normalise:
            dense.insert(1, layers.Normalise())
        own_front = [layer.copy() for layer in front]
        return nn.Sequential(*own_front, *dense[:-1], *last, seed=seed, dtype=dtype)

    def units(first: int) -> list[Layer]:
        return [layers.Units(sample.unit, first)] if scale else []

    n, apart = policy.outputs if policy else 0, bool(policy and values and not conv)
    last = list(head)
    if isinstance(policy, Gaussian) and scale:  # so that the units of the actions do not matter
        rest = 0 if apart else values
        reach = [*policy.reach, *[1] * (policy.n + rest)]
        last = [layers.Scale(reach, [*policy.middle, *np.log(policy.reach), *[0] * rest])]
    if apart:
        # A value sums many rewards. From outputs near 1, a critic would be slow to get that far.
        gain = [layers.Scale(np.sqrt(np.clip(sample.rewards, 1, 100)))] if scale else []
        critic = network(values, [*gain, *units(0)], seed + 1)
        return layers.Parallel(network(n, last, seed), critic)
    return network(n + values, last + units(n), seed)


def input_layers(env: gym.Env, examples: Array, scale: bool, motion: bool) -> list[Layer]:
    space: Any = env.observation_space
    if isinstance(space, gym.spaces.Discrete):
        # As large as n ordinary inputs, or the first bias soon drowns what tells states apart.
        louder = [layers.Scale(np.sqrt(space.n))] if scale else []
        return [layers.OneHot(space.start + np.arange(space.n)), *louder]
    if kind_of(env) == "vector":
        bound = np.maximum(abs(getattr(space, "low", 0) / 1), abs(getattr(space, "high", 1) / 1))
        return [layers.Standardise(examples, np.where(bound < 1e30, bound, 0))] if scale else []
    needs_planes = examples.ndim == 3 or planes_first(env)
    front: list[Layer] = [layers.Planes(planes_first(env))] if needs_planes else []
    examples, (low, high) = nn.forward_pass(front, examples / 1)[0], bounds(space)
    if motion:
        return [*front, layers.Motion(examples, env.metadata.get("frames", 1))]
    if kind_of(env) != "board":
        return [*front, layers.Scale(1 / (np.abs(examples).max() or 1))]
    if not scale:
        return front
    if high - low > 32 or (examples % 1).any():
        return [*front, layers.Standardise(examples.reshape(-1, examples.shape[3]))]
    return [*front, layers.OneHot([level for level in range(int(low), int(high) + 1) if level])]


def convolution(
    shape: tuple[int, ...], filters: int, kernel: int, stride: int, *, board: bool, bias: bool
) -> list[Layer]:
    """A convolution, padded so that its stride leaves no pixel over, and a board keeps its edges.

    Before pooling it has no bias, so that empty background adds nothing to the sums.
    """
    margin = (kernel - 1) // 2 if board else 0
    if len(shape) != 3 or not 1 <= stride <= kernel <= min(shape[:2]) + 2 * margin:
        raise BadInput(
            f"conv layer {filters}:{kernel}:{stride} does not fit its input {shape}: it needs"
            " an image or a board, and 1 <= stride <= kernel <= height, width"
        )
    within("the weights in a layer", kernel * kernel * shape[2] * filters, 1, MAX_WEIGHTS, int)
    rows, columns = ((kernel - side - 2 * margin) % stride for side in shape[:2])
    pad: list[Layer] = [layers.Pad(rows, columns, margin)] if rows or columns or margin else []
    return [*pad, nn.Conv2d(shape[2], filters, kernel, stride, bias), nn.ReLU()]


def branches(net: nn.Sequential) -> Sequence[nn.Sequential]:
    """The actor and the critic, or else the one network that is both."""
    return net.parts if isinstance(net, layers.Parallel) else [net]


def is_untrained(net: nn.Sequential) -> bool:
    """Whether the weights are as they were drawn. A few updates take some past the first bounds."""
    linear = [x for one in branches(net) for x in one.layers if isinstance(x, nn.Linear)]
    biases = any(layer.b.any() for layer in linear if layer.bias)
    return not biases and all(abs(x.W).max() <= 1.00001 / np.sqrt(len(x.W)) for x in linear)
