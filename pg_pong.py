"""Pong from pixels by policy gradient (slides, "Policy gradient on Pong", in Karpathy's style).

  python pg_pong.py                         learn to win, in minutes
  python pg_pong.py --play                  watch a converged agent, or name a run folder
  python pg_pong.py --gain 1 --no-trail --entropy 0 --no-baseline --lr 2.5e-3     no additions

The original's game and settings, which take days:

  python pg_pong.py --env Pong-v0 --lr 1e-4 --lr-end 1 --batch-games 10 --steps 3e7 --stop-at none --gain 1 --no-trail --entropy 0 --no-baseline --gamma 0.99

Copy it with nn.py; the flags also need experiment.py, environments.py and display.py. In homework:

    import pg_pong

    env = pg_pong.make_pong()  # its observation is the difference of two 80x80 frames
    net = pg_pong.build(env, hidden=200, seed=0)
    scores = pg_pong.train(pg_pong.make_pong, net, steps=2000, seed=0)  # a million steps, to win
"""  # noqa: E501

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array

UP, DOWN = 2, 3
THEIRS, OURS = [8, 9], [70, 71]  # the columns of the paddles


def policy_gradient(
    net: nn.Network, xs: Array, dlogps: Array, discounted_epr: Array, entropy: float = 0.0
) -> Array:
    """Equation (6), summed over steps: the gradient of the expected reward for every weight.

    For the logit z, it is (y - aprob) * reward. The backward pass carries that to the weights.
    """
    z = net(xs)[:, 0]
    dz = dlogps * discounted_epr
    dz -= entropy * z * nn.sigmoid(z) * nn.sigmoid(-z)  # the bonus: its slope pulls z toward 0
    net.backward(dz[:, None])
    return net.grads


def discount_rewards(rewards: list[float], gamma: float, restart: bool = True) -> Array:
    """Each step's discounted future reward: to the end of the game, or only to the next point."""
    G, returns = 0.0, np.zeros(len(rewards))
    for t in reversed(range(len(rewards))):
        G = rewards[t] + (0 if restart and rewards[t] != 0 else gamma * G)
        returns[t] = G
    return returns


@nn.one_thread()
@np.errstate(over="ignore", invalid="ignore")  # the loop reports these itself, as one error
def train(
    make_env: Callable[[], gym.Env],
    net: nn.Network,
    optimizer: nn.SGD | None = None,
    *,
    steps: int = 1_200_000,  # agent decisions in all
    gamma: float = 0.99,  # the discount
    lr: float | None = None,  # the learning rate; if none, the optimizer's own
    lr_end: float = 0.2,  # the share of lr that is left at the last step
    batch_steps: int = 1000,  # update when a point ends after this many steps
    batch_games: int = 0,  # or, if not 0, after this many whole games
    restart: bool = True,  # returns restart at each point; otherwise they run to the game's end
    entropy: float = 0.0,  # addition: a bonus for staying undecided; it fades to 0 over the run
    baseline: bool = False,  # addition: judge each return against what its frame led one to expect
    stop_at: float | None = None,  # stop once recent games average this score
    stop_games: int = 40,  # how many games count as recent
    start: int = 0,  # steps that are done already, when resuming
    seed: int = 0,
    log: Callable[..., bool | None] | None = None,  # log(step, score, **stats); True stops
) -> list[float]:
    """Train `net` in place and return each game's score."""
    nn.check_whole(1, 100_000, batch_steps=batch_steps)
    nn.check_whole(0, batch_games=batch_games, seed=seed)
    nn.check_real(0, 1, gamma=gamma, entropy=entropy)
    optimizer = optimizer or nn.RMSProp(net.params, LR)
    env, rng = preprocess(make_env()), np.random.default_rng([seed, start])
    run = nn.Progress(start, steps, optimizer, lr, lr_end, stop_at, stop_games, log)
    games_per_update = batch_games or int(not restart)  # only a whole game shows its end
    x, score = env.reset(seed=int(rng.integers(2**31)))[0], 0.0
    xs, dlogps, rewards, grads = [], [], [], np.zeros_like(net.params)
    surprise = Baseline().surprise

    while run.next_step():
        aprob = chance_of_up(net, x)
        action = UP if rng.random() < aprob else DOWN
        y = 1 if action == UP else 0
        xs.append(x)
        dlogps.append(y - aprob)  # d log P(action) / dz
        x, reward, terminated, truncated, _ = env.step(action)
        rewards.append(float(reward))
        score, over = score + rewards[-1], terminated or truncated

        enough = reward != 0 and len(xs) >= batch_steps
        if over if games_per_update else enough or truncated:
            frames, discounted_epr = np.array(xs), discount_rewards(rewards, gamma, restart)
            discounted_epr = surprise(frames, discounted_epr) if baseline else discounted_epr
            discounted_epr -= discounted_epr.mean()  # so that about half the actions are good
            discounted_epr /= discounted_epr.std() + 1e-8
            bonus = entropy * (1 - run.step / steps)
            grads += policy_gradient(net, frames, np.array(dlogps), discounted_epr, bonus)
            run.stats["doubt"] = float(np.abs(dlogps).mean())  # from 0.5, for coin tosses, to 0
            if not games_per_update or (len(run.scores) + 1) % games_per_update == 0:
                run.descend(-grads)  # optimizers go down, and we want to go up
                grads[:] = 0
            xs, dlogps, rewards = [], [], []
        if over:
            run.game_over(score)
            x, score = env.reset()[0], 0.0
    env.close()
    return run.scores


class Baseline:
    """A linear guess at the return, from where things have just moved to. It is not saved.

    Many rallies are won or lost whatever one does. Less the guess, their returns add no noise.
    """

    def __init__(self) -> None:
        self.net = nn.Sequential(nn.SparseLinear(80 * 80, 1))
        self.optimizer = nn.RMSProp(self.net.params, lr=0.01)

    def surprise(self, xs: Array, returns: Array) -> Array:
        error = returns - self.net(xs > 0)[:, 0]
        self.net.backward(-error[:, None])
        self.optimizer.step(self.net.grads)
        return np.asarray(error)


def build(
    env: gym.Env,
    *,
    hidden: int = 200,  # ReLU units
    gain: float = 1.0,  # addition: scale up every pixel but those of our own paddle
    ball_only: bool = False,  # the gain spares the opponent's paddle too
    trail: bool = False,  # addition: read a difference of +1 as 2, and -1 as 1
    seed: int = 0,
) -> nn.Sequential:
    """From the 6,400 differences to z, the logit of going up. Few of them are ever non-zero.

    A paddle changes up to 32 pixels and the ball 4, so the network tends to learn one dance that
    wins one serve, and to stay with it. A gain of about 12 makes it watch the ball.
    """
    preprocess(env)
    nn.check_real(1e-3, 1e3, gain=gain)
    gains = np.full((80, 80), float(gain))
    gains[:, OURS + THEIRS if ball_only else OURS] = 1
    layers = nn.SparseLinear(80 * 80, hidden, gains.ravel()), nn.ReLU(), nn.Linear(hidden, 1, False)
    return nn.Sequential(*([Trail()] if trail else []), *layers, seed=seed)


class Trail(nn.Layer):
    """Show what moves as a bright head with a dim tail.

    In a difference, +1 and -1 lie side by side, so smooth weights cancel and see no position.
    """

    def forward(self, x: Array) -> tuple[Array, Any]:
        return np.abs(x) + (x > 0).view(np.int8), None  # a view spares a slow conversion


def chance_of_up(net: nn.Network, x: Array) -> float:
    z = net.predict(x[None]).item()
    return (1 + math.tanh(z / 2)) / 2  # sigmoid(z); for one number, math is faster than NumPy


def act(net: nn.Network, observation: Array, action_space: Any, rng: np.random.Generator) -> int:
    """An action sampled from the policy."""
    return UP if rng.random() < chance_of_up(net, observation) else DOWN


class Difference(gym.ObservationWrapper):
    """What has moved: at 80x80, +1 where the ball or a paddle has come, -1 where it has left."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        spec, shape = env.unwrapped.spec, env.observation_space.shape or ()
        if not spec or spec.kwargs.get("game") != "pong" or shape[1:2] != (160,):
            raise ValueError("this program reads Pong's own screen: for other tasks use dqn.py")
        self.rows = slice(34, 194, 2) if shape[0] == 210 else slice(0, 160, 2)  # the playfield
        self.observation_space = gym.spaces.Box(-1, 1, (80, 80), np.int8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        self.previous: Array | None = None
        return super().reset(seed=seed, options=options)

    def observation(self, screen: Array) -> Array:
        field = screen[self.rows, ::2] if screen.ndim == 2 else screen[self.rows, ::2, 0]
        frame = (field != field.item(0)).view(np.int8)  # a corner always shows the background
        x = frame - (frame if self.previous is None else self.previous)
        self.previous = frame
        return np.asarray(x)


def preprocess(env: gym.Env) -> gym.Env:
    return env if isinstance(env, Difference) else Difference(env)


def make_pong() -> gym.Env:
    """Pong at 4 frames a step, with no sticky actions."""
    env = gym.make("ale_py:ALE/Pong-v5", obs_type="grayscale", repeat_action_probability=0.0)
    return Difference(env)


LR = 2.5e-3
PONG = dict(gain=12, ball_only=True, trail=True, lr=7e-4, lr_end=0.0, entropy=0.005, baseline=True)
PRESETS: dict[str, dict[str, Any]] = {
    "Pong": dict(PONG, stop_at=19),
    "sticky Pong": dict(
        PONG, steps=3_000_000, gamma=0.98, batch_steps=2000, entropy=0.03, stop_at=4, stop_games=20
    ),
}


def action_values(net: nn.Network, observations: list[Array], n_actions: int) -> list[list[float]]:
    aprob = chance_of_up(net, observations[0])
    return [[0, 0, aprob, 1 - aprob, 0, 0]]


def unit_pictures(net: Any) -> dict[str, Array]:
    """The input weights of the six hidden units that vote up most strongly, and down.

    Only pixels that change during some play are shown: the rest are noise, which hides the tracks.
    """
    env, rng, seen = make_pong(), np.random.default_rng(0), np.zeros((80, 80), bool)
    x = env.reset(seed=0)[0]
    for _ in range(500):
        x = env.step(act(net, x, None, rng))[0]
        seen |= x != 0
    W1, W2 = net.layers[-3].W.T.reshape(-1, 80, 80) * seen, net.layers[-1].W[:, 0]
    order = np.argsort(-W2 * W1[:, :, 12:68].std(axis=(1, 2)))  # between the paddles
    return {f"unit {i}: {'up' if W2[i] > 0 else 'down'}": W1[i] for i in (*order[:6], *order[-6:])}


def unused(settings: dict[str, Any]) -> dict[str, str]:
    by_games = settings["batch_games"] or not settings["restart"]
    return {"batch_steps": "when updates follow whole games"} if by_games else {}


if __name__ == "__main__":
    try:
        import experiment
    except ModuleNotFoundError as error:
        if len(sys.argv) > 1:
            sys.exit(f"error: {error}: flags need experiment.py, environments.py and display.py")

        def show(step: int, score: float | None = None, **stats: float) -> None:
            if score is not None:
                print(f"step {step:,}: score {score:g}", flush=True)

        settings = dict(PRESETS["Pong"])
        inputs = {name: settings.pop(name) for name in ("gain", "ball_only", "trail")}
        train(make_pong, build(make_pong(), **inputs), **settings, log=show)
    else:
        experiment.main(build, train, act, PRESETS, env="Pong")
