"""Deep Q-learning (handbook §5 and §6; slides, "Deep Q-Learning"), Double DQN and QR-DQN.

  python dqn.py                             the slides' algorithm on CartPole, in seconds
  python dqn.py --env Pong                  Pong from pixels, in minutes
  python dqn.py --play runs/dqn-Pong-1      watch what it has learned
  python dqn.py --tau 10 --target-every 0 --train-every 1 --prefill 0     handbook §5.3, exactly
  python dqn.py --memory 1 --batch 1 --train-every 1 --target-every 0     §5.1: no replay
  python dqn.py --env Breakout --conv 16:4:4,32:3:1,32:3:1 --hidden 256 --frames 4

Copy it with nn.py; the flags also need experiment.py, environments.py and display.py. In homework:

    import gymnasium as gym
    import dqn

    env = gym.make("CartPole-v1")
    net = dqn.build(env, hidden=[64, 64], seed=0)
    scores = dqn.train(lambda: gym.make("CartPole-v1"), net, steps=30_000, stop_at=500, seed=0)
    action = dqn.act(net, env.reset()[0], env.action_space)
"""

from __future__ import annotations

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array

Batch = tuple[Array, Array, Array, Array, Array]  # s, a, r, s2, discount: a row per transition


def td_loss(
    net: nn.Network,
    target_net: nn.Network,
    batch: Batch,
    double: bool = False,
    huber: bool = False,
    gap: float = 0.0,
) -> float:
    """The mean of td_error**2 / 2 over a batch (handbook §5.1); its gradient goes to net.grads."""
    s, a, r, s2, discount = batch  # discount is gamma, or 0 where the game ended
    rows = np.arange(len(a))
    Q2 = target_net.predict(s2)
    a2 = (net.predict(s2) if double else Q2).argmax(axis=1)
    target = r + discount * Q2[rows, a2]  # r + gamma max Q(s2, .), held constant
    Q = net(s)
    if gap:
        target -= gap * shortfall(Q, a)
    td_error = target - Q[rows, a]
    loss, slope = penalty(td_error, huber)
    dQ = np.zeros(Q.shape, Q.dtype)  # only the action that was played has a gradient
    dQ[rows, a] = -slope / len(a)
    net.backward(dQ)
    return float(loss.sum()) / len(a)


def penalty(td_error: Array, huber: bool) -> tuple[Array, Array]:
    """td_error**2 / 2 and its slope. Huber's version goes on in a straight line beyond 1."""
    slope = td_error.clip(-1, 1) if huber else td_error
    return slope * (td_error - slope / 2), slope


def shortfall(Q: Array, a: Array) -> Array:
    """How far each action's value is below the best one's.

    One move seldom decides a game, so this is often smaller than the network's errors. Taking a
    share of it off the target ("advantage learning") widens it, and the best action stays the best.
    """
    return np.asarray(Q.max(axis=1) - Q[np.arange(len(a)), a])


def explore(Q: Array, epsilon: float, tau: float | None, rng: np.random.Generator) -> list[int]:
    """An action for each row of Q: softmax if there is a tau (handbook §4.2), else ε-greedy."""
    if tau is not None:
        return nn.sample(nn.softmax(tau * Q), rng).tolist()
    choices = (Q.max(axis=1, keepdims=True) == Q) | (rng.random((len(Q), 1)) < epsilon)
    return (choices * rng.random(Q.shape)).argmax(axis=1).tolist()  # any one of them, at random


@nn.one_thread()
@np.errstate(over="ignore", invalid="ignore")  # the loop reports these itself, as one error
def train(
    make_env: Callable[[], gym.Env],
    net: nn.Network,
    optimizer: nn.SGD | None = None,
    *,
    steps: int = 50_000,  # agent decisions in all
    gamma: float = 0.99,  # the discount
    lr: float | None = None,  # the learning rate, alpha; if none, the optimizer's own
    lr_end: float = 0.0,  # the share of lr that is left at the last step
    epsilon: float = 0.01,  # the chance of a random action, in the end
    explore_steps: int = 2_000,  # epsilon falls from 1 over this many steps
    tau: float | None = None,  # act by softmax(tau Q) instead; larger is greedier
    memory: int = 5_000,  # transitions that the replay memory holds, N
    prefill: int = 500,  # steps played before the first update
    train_every: int = 2,  # new transitions per update, M_r
    batch: int = 128,  # transitions sampled per update, B
    target_every: int = 20,  # steps between target copies, T_r x M_r; 0: no target network
    double: bool = False,  # Double DQN: net picks the next action, the target values it
    quantiles: int = 0,  # QR-DQN, for a net that was built with as many
    n_step: int = 1,  # addition: sum n rewards before trusting Q, so news travels faster
    huber: bool = False,  # addition: errors beyond 1 count linearly, not squared
    gap: float = 0.0,  # addition: set the best action 1 / (1 - gap) times further ahead
    hold: int = 1,  # addition: repeat each action of the prefill this often, to get further
    envs: int = 1,  # addition: games played side by side, sharing a forward pass
    clip_rewards: bool = False,  # Atari convention: learn from rewards cut to [-1, 1]
    life_ends_episode: bool = False,  # Atari convention: learn as if a lost life were the end
    stop_at: float | None = None,  # stop once recent games average this score
    stop_games: int = 10,  # how many games count as recent
    start: int = 0,  # steps that are done already, when resuming
    seed: int = 0,
    log: Callable[..., bool | None] | None = None,  # log(step, score, **stats); True stops
) -> list[float]:
    """Train `net` in place and return each game's raw score (slides, "Deep Q-Learning" #4)."""
    nn.check_whole(1, memory=memory, train_every=train_every)
    nn.check_whole(0, explore_steps=explore_steps, prefill=prefill, target_every=target_every)
    nn.check_whole(1, 10_000, batch=batch, n_step=n_step, hold=hold)
    nn.check_whole(1, 256, envs=envs)
    nn.check_whole(0, quantiles=quantiles, seed=seed, start=start)
    nn.check_real(0, 1, gamma=gamma, epsilon=epsilon)
    nn.check_real(0, 0.99, gap=gap)
    nn.check_real(0, 1e9, tau=tau)
    rng, rules = np.random.default_rng([seed, start]), (clip_rewards, life_ends_episode)
    games = [nn.Game(make_env(), int(rng.integers(2**31)), *rules) for _ in range(envs)]
    n_actions, replay = nn.count_actions(games[0].env), Replay(memory, games[0].env)
    players = [Player(game, replay, gamma, n_step) for game in games]
    if net.predict([games[0].observation]).shape != (1, n_actions * max(quantiles, 1)):
        raise ValueError(f"net must output {n_actions * max(quantiles, 1)} values: use dqn.build")
    target_net = net.copy() if target_every else net
    loss = partial(quantile_loss, quantiles=quantiles) if quantiles else td_loss
    schedule = start, steps, optimizer or nn.RMSProp(net.params, LR), lr, lr_end
    run = nn.Progress(*schedule, stop_at, stop_games, log, replay_MB=replay.megabytes)

    while run.next_step():
        step, played = run.step, run.step - start - 1
        # Act. One forward pass chooses for all the games, which then take a step each.
        if played % (envs * hold if step <= prefill else envs) == 0:
            Q = action_values(net, [game.observation for game in games], n_actions)
            chance = max(epsilon, 1 - (1 - epsilon) * step / max(explore_steps, 1))
            actions = Q.argmax(axis=1).tolist() if run.streak else explore(Q, chance, tau, rng)
        score = players[played % envs].play(actions[played % envs])  # stores (s, a, r, s2)
        # Learn from a random batch, unless a streak of good games is putting the agent to the test.
        if step % train_every == 0 and played + 1 >= prefill and replay and not run.streak:
            run.stats["loss"] = loss(net, target_net, replay.sample(batch, rng), double, huber, gap)
            run.descend(net.grads)
        if target_every and step % target_every == 0:
            target_net.params[:] = net.params
        if score is not None:
            run.game_over(score)
    for game in games:
        game.env.close()
    return run.scores


def build(
    env: gym.Env,
    *,
    hidden: Sequence[int] = (64, 64),  # widths of the dense layers
    conv: Sequence[tuple[int, int, int]] = (),  # filters:kernel:stride of each convolution
    still: float = 1.0,  # images: the weight of the newest frame, beside what has moved
    pool: int = 0,  # addition: sum up the last convolution in this many waves a side
    quantiles: int = 0,  # QR-DQN with this many per action, such as 32; 0: plain DQN
    seed: int = 0,
) -> nn.Sequential:
    """A network from an observation to a Q-value per action (handbook, figures 1 and 2)."""
    nn.check_whole(0, 1000, quantiles=quantiles)
    outputs = nn.count_actions(env) * max(quantiles, 1)
    return nn.for_environment(env, outputs, hidden, conv, seed, still, pool)


def act(net: nn.Network, observation: Any, action_space: Any, rng: object = None) -> int:
    """The greedy action."""
    return int(action_space.start + action_values(net, [observation], action_space.n).argmax())


def action_values(net: nn.Network, observations: Any, n_actions: int) -> Array:
    """Q[observation, action]. For QR-DQN, that is the mean of the action's quantiles."""
    y = net.predict(observations)
    return y if y.shape[1] == n_actions else y.reshape(len(y), n_actions, -1).mean(axis=2)


def quantile_loss(
    net: nn.Network,
    target_net: nn.Network,
    batch: Batch,
    double: bool = False,
    huber: bool = False,
    gap: float = 0.0,
    *,
    quantiles: int,
) -> float:
    """QR-DQN (slides, "Other subjects"): learn each action's return as quantiles Z, not a mean Q.

    Weighing errors above by p and errors below by 1 - p makes the p-quantile the best guess.
    With few quantiles, a rare ending lies below the lowest one and goes unseen: use 32 or more.
    """
    s, a, r, s2, discount = batch
    rows, shape = np.arange(len(a)), (len(a), -1, quantiles)
    Z2 = target_net.predict(s2).reshape(shape)
    a2 = (net.predict(s2).reshape(shape) if double else Z2).sum(axis=2).argmax(axis=1)
    target = r[:, None] + discount[:, None] * Z2[rows, a2]
    Z = net(s).reshape(shape)
    if gap:
        target -= gap * shortfall(Z.mean(axis=2), a)[:, None]
    td_error = target[:, :, None] - Z[rows, a][:, None, :]  # [transition, target, quantile]
    p = (np.arange(quantiles, dtype=Z.dtype) + 0.5) / quantiles
    weight = np.abs(p - (td_error < 0)) / (len(a) * quantiles)
    loss, slope = penalty(td_error, True) if huber else (np.abs(td_error), np.sign(td_error))
    dZ = np.zeros_like(Z)
    dZ[rows, a] = -np.einsum("btq,btq->bq", weight, slope)
    net.backward(dZ.reshape(len(a), -1))
    return float(np.vdot(weight, loss))


class Replay:
    """The last `capacity` transitions, first in, first out (handbook §5.2).

    A state is kept as a list of frames, each a `bytes`. Neighbouring states hold the very same
    objects, so a frame is stored once, however many stacks it is part of.
    """

    def __init__(self, capacity: int, env: gym.Env) -> None:
        space: Any = env.observation_space
        if space.shape is None:
            raise ValueError(f"cannot store {space}: use gymnasium.wrappers.FlattenObservation")
        self.shape, self.dtype = space.shape, space.dtype
        self.frames = env.metadata.get("frames", 1)
        self.split = (self.frames, self.shape[-1] // self.frames if self.shape else 1)
        frame = math.prod(self.shape) * self.dtype.itemsize // self.frames
        self.megabytes = capacity * (frame + 16 * self.frames + 64) / 1e6
        if self.megabytes > (room := machine_megabytes()):
            raise ValueError(
                f"a replay memory of {capacity:,} needs {self.megabytes:,.0f} MB,"
                f" and there is room for {room:,.0f}: lower memory"
            )
        self.states = np.empty((2, capacity, self.frames), object)  # s and s2
        self.a = np.empty(capacity, int)
        self.r, self.discount = np.empty((2, capacity), np.float32)
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, len(self.a))

    def pack(self, observation: Any, previous: Sequence[bytes] = ()) -> list[bytes]:
        stack = np.asarray(observation, self.dtype).reshape(-1, *self.split)
        state = [stack[:, i].tobytes() for i in range(self.frames)]
        return [*previous[1:], state[-1]] if previous[1:] == state[:-1] else state

    def add(self, s: list[bytes], a: int, r: float, s2: list[bytes], discount: float) -> None:
        i = self.added % len(self.a)
        self.states[0, i], self.states[1, i] = s, s2
        self.a[i], self.r[i], self.discount[i] = a, r, discount
        self.added += 1

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        i = (rng.random(size) * len(self)).astype(int)
        data = np.frombuffer(b"".join(self.states.take(i, axis=1).ravel().tolist()), self.dtype)
        frames, colours = self.split
        states = data.reshape(2 * size, frames, -1, colours).swapaxes(1, 2)
        states = states.reshape(2, size, *self.shape)
        return states[0], self.a[i], self.r[i], states[1], self.discount[i]


def machine_megabytes() -> float:
    """What a replay memory may take: most of the machine's memory."""
    if sys.platform == "win32":  # it has no sysconf
        return 16_000
    return 0.8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e6


class Player:
    """Plays a game, and puts its transitions into the replay memory."""

    def __init__(self, game: nn.Game, replay: Replay, gamma: float, n_step: int = 1) -> None:
        self.game, self.replay, self.gamma, self.n_step = game, replay, gamma, n_step
        self.s, self.first_action = replay.pack(game.observation), int(game.env.action_space.start)
        self.pending: deque[tuple[list[bytes], int, float]] = deque()  # the last n (s, a, r)

    def play(self, a: int) -> float | None:
        """Take one step. If that ends the game, return its raw score."""
        observation, r, ended, cut, score = self.game.step(self.first_action + a)
        s2 = self.replay.pack(observation, self.s)
        self.pending.append((self.s, a, r))
        while len(self.pending) >= (1 if ended or cut else self.n_step):
            G = sum(self.gamma**k * reward for k, (_, _, reward) in enumerate(self.pending))
            discount = 0 if ended else self.gamma ** len(self.pending)  # a time limit is no ending
            s, action, _ = self.pending.popleft()
            self.replay.add(s, action, G, s2, discount)
        self.s = s2 if score is None else self.replay.pack(self.game.observation)
        return score


LR = 4e-3
# A row of settings per task, or else per kind of task. The rest are train's and build's defaults.
# fmt: off
VECTOR = dict(steps=100_000, lr=2e-3, n_step=3, batch=64, train_every=4, target_every=500,
              memory=50_000, prefill=5_000, explore_steps=10_000, epsilon=0.02)
IMAGE = dict(size=64, frames=4, conv=[(16, 4, 4), (32, 4, 2)], hidden=[256], steps=500_000,
             lr=5e-4, n_step=5, huber=True, envs=8, batch=64, train_every=16, target_every=1000,
             memory=100_000, prefill=2_000, explore_steps=50_000)
ATARI = dict(IMAGE, frames=2, still=0.07, pool=6, hidden=[128, 128], steps=400_000,
             optimizer="adam", lr=1e-3, n_step=3, gap=0.6, explore_steps=20_000,
             clip_rewards=True, life_ends_episode=True)
# Pong has a few rare starts, which an agent may still lose: it takes many games to meet them all.
PONG = dict(IMAGE, size=48, steps=300_000, lr=1.5e-3, n_step=12, train_every=12, memory=30_000,
            explore_steps=10_000, epsilon=0.02, stop_at=19, stop_games=40)
PRESETS: dict[str, dict[str, Any]] = {
    "CartPole-v1": dict(lr=LR, gamma=0.995, stop_at=500),
    "CartPole-v0": dict(lr=LR, gamma=0.995, stop_at=200),
    "Acrobot": dict(VECTOR, steps=150_000, prefill=10_000, hold=4, stop_at=-80, stop_games=30),
    "MountainCar": dict(VECTOR, n_step=5, prefill=15_000, hold=25, explore_steps=20_000,
                        stop_at=-106, stop_games=30),
    "Pong": PONG,
    "sticky Pong": dict(PONG, steps=550_000, lr=1e-3, memory=100_000, stop_at=15,
                        stop_games=16),
    "Atari": ATARI,
    "image": IMAGE,
    "vector": VECTOR,
}
# fmt: on


def unused(settings: dict[str, Any]) -> dict[str, str]:
    """The settings that others switch off, so that a flag is never accepted and then ignored."""
    off = {} if settings["conv"] else {"pool": "without --conv"}
    if settings["tau"] is not None:
        off |= {"epsilon": "with --tau", "explore_steps": "with --tau"}
    return off


if __name__ == "__main__":
    try:
        import experiment
    except ModuleNotFoundError as error:
        if len(sys.argv) > 1:
            sys.exit(f"error: {error}: flags need experiment.py, environments.py and display.py")
        net = build(gym.make("CartPole-v1"))
        scores = train(lambda: gym.make("CartPole-v1"), net, **PRESETS["CartPole-v1"])
        print(f"CartPole, {len(scores)} training games; the last scores:", *scores[-10:])
    else:
        experiment.main(build, train, act, PRESETS)
