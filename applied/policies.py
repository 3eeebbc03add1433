"""Kinds of action. A policy reads a network's outputs y, and gives each quantity's gradient too."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from applied.layers import Parallel
from nn import Array, BadInput


class Discrete(nn.Softmax):
    """The lesson's softmax, for actions that may be numbered from anywhere."""

    def __init__(self, space: Any) -> None:
        self.outputs, self.first = int(space.n), int(space.start)

    def greedy(self, y: Array, mask: Array | None = None) -> Any:
        y = y[: self.outputs]
        return (y if mask is None else np.where(mask, y, -np.inf)).argmax()

    def action(self, a: Any) -> Any:
        return self.first + int(a)

    def entropy(self, y: Array) -> tuple[Array, Array]:
        log_pi = nn.log_softmax(y)
        pi = np.exp(log_pi)
        H = -(pi * log_pi).sum(axis=1)
        return H, -pi * (log_pi + H[:, None])

    def toward_even(self, y: Array) -> Array:
        """The gradient of the mean log π of the legal actions. Near even chances it is that
        of the entropy, but it does not vanish for an action whose chance has gone to 0.
        """
        pi = nn.softmax(y)
        legal = pi > 0
        return legal / legal.sum(axis=1, keepdims=True) - pi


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
        return y[: self.n] + np.exp(y[self.n :]) * rng.standard_normal(self.n)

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

    def toward_even(self, y: Array) -> Array:
        return self.entropy(y)[1]  # which does not vanish for a narrow policy


def policy_for(space: Any, continuous: bool = True) -> Discrete | Gaussian:
    if isinstance(space, gym.spaces.Discrete):
        return Discrete(space)
    if not (isinstance(space, gym.spaces.Box) and space.dtype.kind == "f"):
        counters = isinstance(space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary)
        wrapper = "environments.NumberedActions" if counters else "a gymnasium.ActionWrapper"
        raise BadInput(f"cannot act in {space}: wrap it in {wrapper}, to make it Discrete")
    if not continuous:
        raise BadInput(f"{space} is continuous: use a3c.py, or policy_search.py --method ppo")
    return Gaussian(space)


def count_actions(env: gym.Env) -> int:
    return policy_for(env.action_space, continuous=False).outputs


def act(
    net: nn.Sequential, observation: Any, action_space: Any, rng: Any = None, mask: Any = None
) -> Any:
    """A policy's greedy action: the likeliest that `mask` allows or, if continuous, the mean."""
    policy, actor = policy_for(action_space), net.parts[0] if isinstance(net, Parallel) else net
    return policy.action(policy.greedy(actor.predict([observation])[0], mask))


def generalised(advantage: Array, gamma: float, lam: float) -> Array:
    """GAE, from one episode's G - V: a fading sum of its TD errors. Less noise, but some bias."""
    td_errors = (advantage - gamma * np.append(advantage[1:], 0)).tolist()
    for t in reversed(range(len(td_errors) - 1)):
        td_errors[t] += gamma * lam * td_errors[t + 1]
    return np.array(td_errors)
