"""pg_pong.py's `build`, `train`, `act` and presets, with the additions that are for Pong alone."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from applied.checks import MAX_WEIGHTS, within
from applied.driver import Driver
from applied.learner import Rounds
from applied.optimizers import Accumulate
from applied.settings import Settings, part, pick
from nn import Array, BadInput

__all__ = ["PRESETS", "act", "build", "train"]

THEIRS, OURS = [8, 9], [70, 71]  # the columns of the paddles

# What differs from the chapter, for its own task and for the harder one with sticky actions.
# fmt: off
USUAL: Settings = dict(sparse=True, gain=12.0, ball_only=True, trail=True, lr_end=0.0,
                       baseline=True)
PRESETS: dict[str, Settings] = {
    "Pong": dict(USUAL, sticky=0.0, batch_steps=1000, entropy=0.005, stop_at=19),
    "sticky Pong": dict(USUAL, gamma=0.98, steps=6_000_000, batch_steps=2000, entropy=0.03,
                        stop_at=4),
}
# fmt: on


def functions(lesson: Any) -> list[Any]:
    """The lesson's functions whose keywords are settings."""
    return [lesson.learn]


def unused(settings: Settings, lesson: Any) -> dict[str, str]:
    off = {"ball_only": "with a gain of 1"} if settings["gain"] == 1 else {}
    off |= {} if settings["sparse"] else dict.fromkeys(["gain", "ball_only"], "without sparse")
    by_games = settings["batch_games"] or not settings["restart"]
    return off | ({"batch_steps": "when updates follow whole games"} if by_games else {})


def preprocess(env: gym.Env, lesson: Any) -> gym.Env:
    spec, shape = env.unwrapped.spec, env.observation_space.shape or ()
    if shape == (80, 80):
        return env
    if not spec or spec.kwargs.get("game") != "pong" or shape[:2] != (210, 160):
        raise BadInput("this program reads Pong's own screen: for other tasks use dqn.py")
    return lesson.Difference(env)


def build(
    env: gym.Env,
    *,
    sparse: bool = False,  # a first layer that skips the pixels that are 0, for speed
    gain: float = 1.0,  # scale up every pixel but those of our own paddle
    ball_only: bool = False,  # the gain spares the opponent's paddle too
    trail: bool = False,  # read a difference of +1 as 2, and -1 as 1
    lesson: Any = None,
    **settings: Any,
) -> nn.Sequential:
    """From the 6,400 differences to z, the logit of going up.

    A paddle changes up to 32 pixels and the ball 4, so the network tends to learn one dance that
    wins one serve, and to stay with it. A gain of about 12 makes it watch the ball.
    """
    preprocess(env, lesson)
    within("hidden", settings["hidden"], 1, MAX_WEIGHTS // 6400, int)
    layers = [x.copy() for x in lesson.network(settings["hidden"], settings["seed"]).layers]
    if sparse:
        gains = np.full((80, 80), float(gain))
        gains[:, OURS + THEIRS if ball_only else OURS] = 1
        _, dense, *rest = layers
        layers = [SparseLinear(6400, settings["hidden"], gains.ravel()), *rest]
        layers[0].W = dense.W
    return nn.Sequential(*[Trail()] * trail, *layers, dtype=None if sparse else np.float32)


def train(
    make_env: Callable[[], gym.Env],
    net: nn.Sequential,
    optimizer: Any = None,
    *,
    batch_games: int = 0,  # if not 0, update after this many whole games
    batch_steps: int = 0,  # if not 0, update when a point ends after this many steps
    entropy: float = 0.0,  # a bonus for staying undecided; it fades to 0 over the run
    baseline: bool = False,  # judge each return against what its frame led one to expect
    lesson: Any = None,
    **settings: Any,
) -> list[float]:
    """Leave the best agent that was tried in `net`, and return each training game's score."""
    agent = net, optimizer, lambda *arguments: act(*arguments, lesson=lesson)
    run = Driver(lambda: preprocess(make_env(), lesson), *agent, **pick(settings, Driver))
    if net.predict([run.game.reset(seed=int(run.rng.integers(2**31)))[0]]).shape != (1, 1):
        raise BadInput("net must output 1 value: use pg_pong.build")
    surprise = Baseline().surprise

    def update(net: Any, optimizer: Any, xs: Array, dlogps: Array, returns: Array) -> None:
        run.stats["doubt"] = float(np.abs(dlogps).mean())  # from 0.5, for coin tosses, to 0
        if baseline:
            returns = surprise(xs, lesson.standardise(returns))
        if entropy:
            returns = returns + entropy * (1 - run.done) * returns.std() * rarity(dlogps)
        part(lesson, lesson.learn, "update")(net, optimizer, xs, dlogps, returns)

    env = Points(run.game, batch_steps) if batch_steps else run.game
    optimizer = Accumulate(optimizer, batch_games) if batch_games else optimizer
    own = pick(settings, lesson.learn)
    return run.run(lesson.learn(env, net, optimizer, run.rng, **own, update=update))


def act(
    net: nn.Sequential, observation: Array, action_space: Any, rng: Any, *, lesson: Any = None
) -> int:
    """An action sampled from the policy."""
    return int(lesson.UP if rng.random() < lesson.chance_of_up(net, observation) else lesson.DOWN)


def rarity(dlogps: Array) -> Array:
    """The extra reward that makes equation (6) climb the entropy: it favours the rarer action."""
    p = np.clip(1 - np.abs(dlogps), 1e-9, 1 - 1e-9)  # the chance of the action that was played
    return -p * np.log(p / (1 - p))


class Points(Rounds):
    """End an episode at the first point after this many steps, for updates of an even size."""

    def __init__(self, env: gym.Env, steps: int) -> None:
        super().__init__(env)
        self.steps = steps

    def ends(self, reward: float, info: dict[str, Any]) -> bool:
        return reward != 0 and self.t >= self.steps


class Baseline:
    """A linear guess at the return, from where things have just moved to. It is not saved.

    Many rallies are won or lost whatever one does. Less the guess, their returns add no noise.
    """

    def __init__(self) -> None:
        self.net = nn.Sequential(SparseLinear(6400, 1), dtype=None)
        self.optimizer = nn.RMSProp(self.net.params, lr=0.01)

    def surprise(self, xs: Array, returns: Array) -> Array:
        error = returns - self.net(xs > 0)[:, 0]
        self.net.backward(-error[:, None])
        self.optimizer.step(self.net.grads)
        return np.asarray(error)


class Trail(nn.Layer):
    """Show what moves as a bright head with a dim tail.

    In a difference, +1 and -1 lie side by side, so smooth weights cancel and see no position.
    """

    def forward(self, x: Array) -> tuple[Array, Any]:
        return np.abs(x) + (x > 0).view(np.int8), None  # a view spares a slow conversion


class SparseLinear(nn.Linear):
    """y = (gains x) W, for inputs that are nearly all 0: it uses only the rows that they touch."""

    def __init__(self, inputs: int, outputs: int, gains: Any = 1.0) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.gains = np.full(inputs, gains, np.float32)  # fixed, one per input

    def forward(self, x: Array) -> tuple[Array, Any]:
        rows, ys, blocks = x.reshape(len(x), len(self.W)), [], []
        for start in range(0, len(x), 32):  # a few examples touch few rows; all would touch most
            block = rows[start : start + 32]
            touched = (block[0] != 0 if len(block) == 1 else (block != 0).any(axis=0)).nonzero()[0]
            values = block.take(touched, axis=1).astype(self.W.dtype) * self.gains.take(touched)
            ys.append(values.dot(self.W.take(touched, axis=0)))
            blocks.append((start, touched, values))
        return np.concatenate(ys), (blocks, x.shape)

    def backward(self, cache: Any, dy: Array) -> Array:
        return np.reshape(dy.dot(self.W.T) * self.gains, cache[1])

    def weight_gradients(self, cache: Any, dy: Array) -> None:
        self.dW[:] = 0
        for start, touched, values in cache[0]:
            self.dW[touched] += values.T @ dy[start : start + 32]
