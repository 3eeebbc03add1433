"""Forward pass, backward pass and RMSProp step: nn.py beside PyTorch, each on one thread."""

import statistics
import sys
import time

import numpy as np
import torch
from measure import ROOT

sys.path.insert(0, str(ROOT))
import dqn
import nn
from applied.driver import reuse_memory

ATARI = dqn.PRESETS["Atari"]
NETWORKS = {  # input shape, convolutions, dense widths
    "64-64 MLP, batch 32": ((32, 4), [], [64, 64, 2]),
    "64-64 MLP, batch 128": ((128, 4), [], [64, 64, 2]),
    "Atari preset, unpooled": ((32, 64, 64, 2), ATARI["conv"], [*ATARI["hidden"], 6]),
    "2015 paper, 84x84": ((32, 84, 84, 4), [(32, 8, 4), (64, 4, 2), (64, 3, 1)], [512, 6]),
}


def both_networks(shape, conv, dense):
    """The same layers with the same weights, in both libraries."""
    layers, channels, side = [], shape[-1], shape[1] if conv else 1
    for filters, kernel, stride in conv:
        layers += [nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()]
        channels, side = filters, (side - kernel) // stride + 1
    layers += [nn.Flatten()] if conv else []
    ours = nn.Sequential(*layers, nn.mlp([side * side * channels, *dense]))
    theirs = []
    for layer in ours.layers:
        if isinstance(layer, nn.Conv2d):
            W = layer.W.reshape(layer.kernel, layer.kernel, -1, layer.W.shape[1])
            twin = torch.nn.Conv2d(*W.shape[2:], layer.kernel, layer.stride)
            weights = W.transpose(3, 2, 0, 1)
        elif isinstance(layer, nn.Linear):
            twin, weights = torch.nn.Linear(*layer.W.shape), layer.W.T
            if theirs and isinstance(theirs[-1], torch.nn.Flatten):  # PyTorch has channels first
                weights = weights.reshape(len(weights), -1, channels).swapaxes(1, 2)
        else:
            theirs.append(getattr(torch.nn, type(layer).__name__)())
            continue
        twin.weight.data = torch.tensor(weights.copy()).reshape(twin.weight.shape)
        twin.bias.data.zero_()
        theirs.append(twin)
    return ours, torch.nn.Sequential(*theirs)


def seconds_per_call(function):
    calls, started = 0, time.perf_counter()
    while (spent := time.perf_counter() - started) < 0.25:
        function()
        calls += 1
    return spent / calls


def compare(name, shape, conv, dense):
    ours, theirs = both_networks(shape, conv, dense)
    rng = np.random.default_rng(0)
    x, dy = (
        rng.standard_normal(shape, np.float32),
        rng.standard_normal((shape[0], dense[-1]), np.float32),
    )
    torch_x, torch_dy = torch.tensor(np.moveaxis(x, -1, 1).copy()), torch.tensor(dy)
    np.testing.assert_allclose(ours(x), theirs(torch_x).detach().numpy(), atol=1e-4)
    our_optimizer = nn.RMSProp(ours.params, lr=1e-7)
    their_optimizer = torch.optim.RMSprop(theirs.parameters(), lr=1e-7)

    def our_step():
        ours(x)
        ours.backward(dy)
        our_optimizer.step(ours.grads)

    def their_step():
        their_optimizer.zero_grad()
        theirs(torch_x).backward(torch_dy)
        their_optimizer.step()

    rounds = [(seconds_per_call(our_step), seconds_per_call(their_step)) for _ in range(7)]
    us, them = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{name:22} nn.py {us * 1e3:7.3f} ms  PyTorch {them * 1e3:7.3f} ms  {them / us:.2f}x")


if __name__ == "__main__":
    reuse_memory()
    torch.set_num_threads(1)
    with nn.one_thread():
        for name, network in NETWORKS.items():
            compare(name, *network)
