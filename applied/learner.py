"""The task and the network as a learner sees them: behind wrappers that have one job each."""

import collections
import math
from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym
import numpy as np

import nn
from applied import layers, networks
from applied.games import Checked, Sample
from applied.policies import count_actions, policy_for
from environments import Step
from nn import Array

ILLEGAL = -1e9  # what a learner's network gives for an illegal move


class Unitless(gym.Wrapper):
    """Take actions as a policy draws them, and pay in a unit of reward, perhaps cut to [-1, 1].

    A network that had no reason to expect masks may draw an illegal move. A legal one is played.
    """

    def __init__(self, game: Checked, unit: float, clip: bool, rng: np.random.Generator) -> None:
        super().__init__(game)
        self.game, self.policy = game, policy_for(game.action_space)
        self.unit, self.clip, self.rng = unit, clip, rng

    def step(self, action: Any) -> Step:
        if self.game.mask is not None and not self.game.mask[action]:
            action = self.rng.choice(np.flatnonzero(self.game.mask))
        s, r, terminated, truncated, info = self.game.step(self.policy.action(action))
        r /= self.unit
        return s, min(max(r, -1.0), 1.0) if self.clip else r, terminated, truncated, info


class Curious(gym.Wrapper):
    """Pay a bonus for reaching states that are new: bonus / sqrt(visits). No score includes it.

    Random actions seldom find a distant reward, and a learner that meets only costs stands still.
    States are counted in cells, half as wide as the spread of random play in each direction.
    """

    def __init__(
        self, env: gym.Env, examples: Array, bonus: float, done: Callable[[], float]
    ) -> None:
        super().__init__(env)
        self.bonus, self.done, self.visits = bonus, done, collections.Counter[Any]()
        self.usual, self.steps = 0.0, 0  # the mean is taken off, or staying alive would pay
        self.numbered = examples.dtype.kind != "f"
        self.scale = layers.Standardise(examples)

    def step(self, action: Any) -> Step:
        s, r, terminated, truncated, info = self.env.step(action)
        if (bonus := self.bonus * (1 - 3 * self.done())) > 0:  # gone by a third of the run
            cell = np.asarray(s) if self.numbered else np.floor(2 * self.scale.forward(s)[0])
            key = hash(cell.tobytes())
            self.visits[key] += 1
            novelty = 1 / math.sqrt(self.visits[key])
            self.steps += 1
            self.usual += (novelty - self.usual) / min(self.steps, 100)
            r = float(r) + bonus * (novelty - self.usual)
        return s, float(r), terminated, truncated, info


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
    """Append the legal moves to the flattened observation, where `Masked` finds them."""

    def __init__(self, env: gym.Env, game: Checked) -> None:
        super().__init__(env)
        self.game, self.all_legal = game, np.ones(count_actions(env))
        size = math.prod(game.space.shape) + len(self.all_legal)
        self.dtype: Any = np.float64 if game.space.dtype == np.float64 else np.float32
        self.observation_space = gym.spaces.Box(0, 1, (size,), self.dtype)

    def observation(self, observation: Array) -> Array:
        mask = self.all_legal if self.game.mask is None else self.game.mask
        return np.concatenate([np.ravel(observation), mask], dtype=self.dtype, casting="unsafe")


class Around:
    """A wrapper around a network. A subclass changes what goes in, comes out or flows back."""

    def __init__(self, net: Any) -> None:
        self.net = net

    params = property(lambda self: self.net.params)
    grads = property(lambda self: self.net.grads)

    def predict(self, x: Any) -> Array:
        return self.net.predict(x)

    def __call__(self, x: Any) -> Array:
        return self.net(x)

    def backward(self, dy: Array) -> None:
        self.net.backward(dy)

    def keep_weights_in(self, params: Array, grads: Array) -> None:
        self.net.keep_weights_in(params, grads)

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), net=self.net.copy())
        return twin


class Masked(Around):
    """Its outputs for illegal moves are ILLEGAL, so that no max or softmax picks one."""

    def __init__(self, net: Any, shape: tuple[int, ...], per_action: int = 1) -> None:
        self.net, self.shape, self.per_action = net, shape, per_action

    def masked(self, network: Callable[[Array], Array], x: Any) -> Array:
        x, size = np.asarray(x), math.prod(self.shape)
        y = network(x[:, :size].reshape(len(x), *self.shape))
        illegal = (x[:, size:] == 0).repeat(self.per_action, axis=1)
        y[:, : illegal.shape[1]][illegal] = ILLEGAL
        return y

    def predict(self, x: Any) -> Array:
        return self.masked(self.net.predict, x)

    def __call__(self, x: Any) -> Array:
        return self.masked(self.net, x)


class WithoutCritic(Around):
    """An actor in the place of a Parallel, for drawing actions. V is not worked out: it is 0."""

    def predict(self, x: Any) -> Array:
        y = self.net.predict(x)
        return np.concatenate([y, np.zeros((len(y), 1), y.dtype)], axis=1)


class Learner:
    """Dresses a task and a network for a lesson's loop: no units, and only legal moves.

    `net` has the very same weights as the network that was given, so training one trains both.
    """

    def __init__(
        self,
        game: Checked,
        net: nn.Sequential,
        sample: Sample,
        rng: np.random.Generator,
        novelty: float = 0.0,
        done: Callable[[], float] = float,  # the share of the run
        clip_rewards: bool = False,
        life_ends_episode: bool = False,
    ) -> None:
        self.game, self.has_masks, self.twin = game, sample.has_masks, net.copy()
        self.twin.keep_weights_in(net.params, net.grads)
        last, unit = networks.branches(self.twin)[-1].layers, 1.0
        if isinstance(last[-1], layers.Units):
            unit = last.pop().constants[0].item()
        game.reset(seed=int(rng.integers(2**31)))
        env: gym.Env = Unitless(game, 1.0 if clip_rewards else unit, clip_rewards, rng)
        env = Curious(env, sample.observations, novelty, done) if novelty else env
        env = Rounds(env) if life_ends_episode else env
        self.env = LegalMoves(env, game) if self.has_masks else env

    def net(self, per_action: int = 1) -> Any:
        return self.masked(self.twin, per_action)

    def actor(self) -> Any:
        """Like `net`, but it spares a separate critic's work."""
        actor, *critic = networks.branches(self.twin)
        return self.masked(WithoutCritic(actor) if critic else actor)

    def masked(self, net: Any, per_action: int = 1) -> Any:
        return Masked(net, self.game.space.shape, per_action) if self.has_masks else net
