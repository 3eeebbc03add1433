"""Deep Q-learning (handbook §5 and §6; slides, "Deep Q-Learning").

  python dqn.py                             CartPole, in seconds
  python dqn.py --env Pong                  Pong from pixels, in minutes
  python dqn.py --play runs/dqn-Pong-1      watch what it has learned
  python dqn.py --tau 10 --target-every 0 --train-every 1 --prefill 0 --lr-end 1     handbook §5.3
  python dqn.py --memory 1 --batch 1 --train-every 1 --target-every 0 --lr-end 1     §5.1: no replay

Copy it with nn.py; the flags also need experiment/ and environments.py. In homework:

    import gymnasium as gym
    import dqn

    env = gym.make("CartPole-v1")
    net = dqn.build(env, hidden=[64, 64], seed=0)
    scores = dqn.train(lambda: gym.make("CartPole-v1"), net, steps=30_000, stop_at=500, seed=0)
    action = dqn.act(net, env.reset()[0], env.action_space)
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array

# Part 1: the lesson

Batch = tuple[Array, ...]  # s, a, r, s2, discount: a row per transition


class Replay:
    """The last `capacity` transitions, first in, first out (handbook §5.2)."""

    def __init__(self, capacity: int, shape: Any, dtype: Any = np.float32) -> None:
        self.s, self.s2 = np.zeros((2, capacity, *shape), dtype)
        self.r, self.discount = np.zeros((2, capacity), np.float32)
        self.a = np.zeros(capacity, int)
        self.capacity, self.added = capacity, 0

    def add(self, s: Any, a: int, r: float, s2: Any, discount: float) -> None:
        i = self.added % self.capacity
        self.s[i], self.a[i], self.r[i], self.s2[i], self.discount[i] = s, a, r, s2, discount
        self.added += 1

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        i = rng.integers(min(self.added, self.capacity), size=size)
        return self.s[i], self.a[i], self.r[i], self.s2[i], self.discount[i]


def epsilon_greedy(Q: Array, rng: np.random.Generator, epsilon: float = 0.1) -> int:
    """With chance epsilon any action, otherwise the best (slides, "Deep Q-Learning" #4)."""
    return int(rng.integers(len(Q)) if rng.random() < epsilon else Q.argmax())


def softmax_choice(Q: Array, rng: np.random.Generator, tau: float = 10.0) -> int:
    """An action drawn in proportion to exp(tau Q) (handbook §4.2)."""
    return nn.sample(tau * Q, rng)


def td_loss(net: nn.Sequential, target_net: nn.Sequential, batch: Batch) -> float:
    """The mean of td_error**2 / 2 over a batch (handbook §5.1). Its gradient goes to net.grads."""
    s, a, r, s2, discount = batch  # discount is gamma, or 0 where the game ended
    target = r + discount * target_net.predict(s2).max(axis=1)  # held constant
    Q, rows = net(s), np.arange(len(a))
    td_error = target - Q[rows, a]
    dQ = np.zeros_like(Q)  # only the action that was played has a gradient
    dQ[rows, a] = -td_error / len(a)
    net.backward(dQ)
    return float(td_error @ td_error) / (2 * len(a))


def deep_q_learning(
    env: gym.Env,
    net: nn.Sequential,
    optimizer: nn.SGD,
    memory: Any,
    rng: np.random.Generator,
    *,
    gamma: float = 0.995,
    prefill: int = 500,
    train_every: int = 2,
    batch: int = 128,
    target_every: int = 20,
    explore: Callable[..., int] = epsilon_greedy,
    loss: Callable[..., Any] = td_loss,
) -> Iterator[None]:
    """Slides, "Deep Q-Learning" #4. It pauses after each step: the caller decides when to stop."""
    target_net = net.copy()
    s, _ = env.reset()
    for step in itertools.count(1):
        a = explore(net.predict([s])[0], rng)
        s2, r, terminated, truncated, _ = env.step(a)
        memory.add(s, a, r, s2, 0.0 if terminated else gamma)  # a time limit is not an ending
        s = env.reset()[0] if terminated or truncated else s2
        if step >= prefill and step % train_every == 0:
            loss(net, target_net, memory.sample(batch, rng))
            optimizer.step(net.grads)
        if step % target_every == 0:
            target_net.params[:] = net.params
        yield


def greedy_score(env: gym.Env, net: nn.Sequential) -> float:
    """One game with no exploration."""
    s, score, over = env.reset()[0], 0.0, False
    while not over:
        s, r, terminated, truncated, _ = env.step(net.predict([s]).argmax())
        score, over = score + float(r), terminated or truncated
    return score


def main(seed: int = 0) -> None:
    env, test_env = gym.make("CartPole-v1"), gym.make("CartPole-v1")
    env.reset(seed=seed)
    test_env.reset(seed=seed + 1)
    net, rng = nn.mlp([4, 64, 64, 2], seed=seed), np.random.default_rng(seed)
    learning = deep_q_learning(env, net, nn.RMSProp(net.params, 2e-3), Replay(5000, [4]), rng)
    for step, _ in enumerate(itertools.islice(learning, 200_000), 1):
        if step % 500 == 0 and all(greedy_score(test_env, net) == 500 for _ in range(10)):
            break
    score = np.mean([greedy_score(test_env, net) for _ in range(20)])
    print(f"CartPole after {step:,} steps: mean score {score:.1f} over 20 episodes")


# Part 2: for use. Each addition is a part, which is handed to the loop above.

import math
import os
import sys
from collections import deque
from collections.abc import Sequence
from functools import partial

# A whole row per task or, for other tasks, per kind of task. The first is the default task.
# fmt: off
PRESETS: dict[str, dict[str, Any]] = {
    "CartPole-v1": dict(
        hidden=[64, 64], conv=[], pool=0, normalise=True, dueling=False, optimizer="rmsprop",
        steps=50_000, gamma=0.995, lr=3e-3, epsilon=0.01, explore_steps=2_000,
        memory=5_000, prefill=500, train_every=2, batch=64, target_every=10,
        n_step=1, huber=False, gap=0.0, stop_at=500),
    "MountainCar": dict(
        hidden=[64, 64], conv=[], pool=0, normalise=True, dueling=True, optimizer="adam",
        steps=100_000, gamma=0.99, lr=2e-3, epsilon=0.01, explore_steps=2_000,
        memory=50_000, prefill=2_000, train_every=4, batch=64, target_every=200,
        n_step=8, huber=False, gap=0.0),
    "Pong": dict(
        size=48, frames=4, crop=[34, 194], shift=0,
        hidden=[256], conv=[(16, 4, 4), (32, 4, 2)], pool=0, normalise=False, dueling=True,
        optimizer="rmsprop", steps=900_000, gamma=0.99, lr=1e-3, epsilon=0.01, explore_steps=10_000,
        memory=200_000, prefill=2_000, train_every=12, batch=64, target_every=1000,
        n_step=12, huber=True, gap=0.5, stop_at=19),
    "vector": dict(
        hidden=[128, 128], conv=[], pool=0, normalise=True, dueling=True, optimizer="adam",
        steps=200_000, gamma=0.99, lr=1e-3, epsilon=0.02, explore_steps=15_000,
        memory=50_000, prefill=2_000, train_every=4, batch=64, target_every=200,
        n_step=3, huber=False, gap=0.5),
    "board": dict(
        hidden=[128, 64], conv=[(16, 3, 1)], pool=4, normalise=True, dueling=True, optimizer="adam",
        steps=120_000, gamma=0.95, lr=1e-3, epsilon=0.02, explore_steps=10_000,
        memory=50_000, prefill=2_000, train_every=4, batch=64, target_every=200,
        n_step=1, huber=False, gap=0.0),
    "image": dict(
        size=64, frames=2, shift=2,
        hidden=[128, 128], conv=[(16, 4, 4), (32, 4, 2)], pool=8, normalise=True, dueling=True,
        optimizer="adam", steps=500_000, gamma=0.99, lr=7e-4, epsilon=0.01, explore_steps=20_000,
        memory=100_000, prefill=2_000, train_every=4, batch=32, target_every=400,
        n_step=6, huber=False, gap=0.8),
    "Atari": dict(
        size=64, frames=2, shift=2, clip_rewards=True, life_ends_episode=True,
        hidden=[128, 128], conv=[(16, 4, 4), (32, 4, 2)], pool=8, normalise=True, dueling=True,
        optimizer="adam", steps=500_000, gamma=0.99, lr=7e-4, epsilon=0.01, explore_steps=20_000,
        memory=200_000, prefill=2_000, train_every=4, batch=32, target_every=400,
        n_step=6, huber=True, gap=0.8),
}
# fmt: on
PRESETS["CartPole-v0"] = dict(PRESETS["CartPole-v1"], stop_at=200)


@nn.with_presets(PRESETS, nn.unused_layers)
def build(
    env: gym.Env,
    *,
    hidden: Sequence[int] = (128, 128),  # widths of the dense layers
    conv: Sequence[tuple[int, int, int]] = (),  # filters:kernel:stride of each convolution
    motion: bool = True,  # addition: show the network how frames differ, not the frames
    pool: int = 0,  # addition: sum up the last convolution in this many waves a side
    normalise: bool = True,  # addition: keep the first dense layer's outputs at one size
    dueling: bool = True,  # addition: learn what all the actions share apart from their differences
    quantiles: int = 0,  # QR-DQN with this many per action, such as 32; 0: plain DQN
    seed: int = 0,
) -> nn.Sequential:
    """A network from an observation to a Q-value per action (handbook, figures 1 and 2)."""
    nn.check_whole(0, 1000, quantiles=quantiles)
    layers: Any = dict(hidden=hidden, conv=conv, pool=pool, motion=motion, normalise=normalise)
    n, k = nn.count_actions(env), max(quantiles, 1)
    *body, units = nn.for_environment(env, (n + dueling) * k, **layers, seed=seed).layers
    return nn.Sequential(*body, *[Dueling(n, k)] * dueling, units)


class Dueling(nn.Layer):
    """Q = V + A - mean(A), from [A, V]. What one action teaches about the state then serves all."""

    def __init__(self, n_actions: int, quantiles: int = 1) -> None:
        mix = np.vstack([np.eye(n_actions) - 1 / n_actions, np.ones(n_actions)])
        self.mix = np.kron(mix, np.eye(quantiles)).astype(np.float32)

    def forward(self, x: Array) -> tuple[Array, Any]:
        return x.dot(self.mix), None

    def backward(self, cache: None, dy: Array) -> Array:
        return dy.dot(self.mix.T)


def unused(settings: dict[str, Any]) -> dict[str, str]:
    off = {} if settings["kind"] in ("image", "Atari") else {"shift": "on anything but images"}
    if settings["tau"] is not None:
        off["epsilon"] = "with tau"
    if settings["target_every"] <= settings["train_every"]:
        off["double"] = "when the target network is copied before every update"
    return off


@nn.with_presets(PRESETS, unused)
def train(
    make_env: Callable[[], gym.Env],
    net: nn.Sequential,
    optimizer: Any = None,
    *,
    steps: int = 200_000,  # agent decisions in all
    gamma: float = 0.99,  # the discount
    lr: float = 1e-3,  # the learning rate, alpha
    lr_end: float = 0.0,  # addition: the share of lr that is left at the end; 1 keeps it constant
    epsilon: float = 0.02,  # the chance of a random action, in the end
    explore_steps: int = 15_000,  # epsilon falls from 1, or tau rises from 0, for this long
    tau: float | None = None,  # act by softmax(tau Q) instead; larger is greedier
    memory: int = 50_000,  # transitions that the replay memory holds, N
    prefill: int = 2_000,  # steps played before the first update
    train_every: int = 4,  # new transitions per update, M_r
    batch: int = 64,  # transitions sampled per update, B
    target_every: int = 200,  # steps between target copies, T_r x M_r; 0: no target network
    double: bool = False,  # Double DQN: net picks the next action, and the target values it
    quantiles: int = 0,  # QR-DQN, for a net that was built with as many
    n_step: int = 3,  # addition: sum n rewards before trusting Q, so news travels faster
    huber: bool = False,  # addition: errors beyond 1 count linearly; for rewards of one size
    gap: float = 0.5,  # addition: set the best action 1 / (1 - gap) times further ahead
    shift: int = 0,  # addition: move each batch of images by up to this many pixels
    clip_rewards: bool = False,  # Atari convention: learn from rewards cut to [-1, 1]
    life_ends_episode: bool = False,  # Atari convention: learn as if a lost life were the end
    stop_at: float | None = None,  # stop once the greedy agent averages this score
    stop_games: int = 20,  # over this many games
    minutes: float | None = None,  # or stop after this long
    start: int = 0,  # steps that are done already, when resuming
    seed: int = 0,
    log: Callable[..., bool | None] | None = None,  # log(step, score, **stats); True stops
) -> list[float]:
    """Leave the best agent that was tried in `net`, and return each training game's raw score."""
    nn.check_whole(1, memory=memory, train_every=train_every)
    nn.check_whole(0, explore_steps=explore_steps, prefill=prefill, target_every=target_every)
    nn.check_whole(1, 10_000, batch=batch, n_step=n_step)
    nn.check_whole(0, 100, shift=shift)
    nn.check_real(0, 1, gamma=gamma, epsilon=epsilon)
    nn.check_real(0, 0.99, gap=gap)
    nn.check_real(0, 1e9, tau=tau)
    limits = steps, minutes, lr, lr_end, stop_at, stop_games, start, seed, log
    share = np.clip(batch / train_every / 100, 0.06, 0.6)  # play is cheap beside much learning
    run = nn.Driver(make_env, net, optimizer, act, *limits, trial_share=share)
    n_actions = nn.count_actions(run.env)
    run.check_outputs(n_actions * max(quantiles, 1), "use dqn.build")
    env, learner = nn.prepare(run.env, net, run.tally, run.rng, clip_rewards, life_ends_episode)
    if shift:
        learner = shaken(learner, lambda: run.rng.integers(-shift, shift + 1, 2))
    replay, megabytes = make_memory(env, memory, n_step)

    def settled() -> float:
        return min(max(run.tally.steps / max(explore_steps, 1), run.done), 1)

    loss = partial(quantile_loss, quantiles=quantiles) if quantiles else robust_loss
    additions: Any = dict(double=double, huber=huber, gap=gap)
    chosen = partial(loss, **additions) if quantiles or double or huber or gap else td_loss
    # A memory is not saved. Resuming fills it again, as far as the rest of the run is worth it.
    refill = max(min(memory, start, 2 * (steps - start), 50_000), 0)
    loop = deep_q_learning(
        env,
        learner,
        optimizer,
        replay,
        run.rng,
        gamma=gamma,
        prefill=max(prefill, n_step, refill + 1),
        train_every=train_every,
        batch=batch,
        target_every=target_every or 1,
        explore=explore(n_actions, settled, epsilon, tau),
        loss=lambda *arguments: run.stats.update(loss=chosen(*arguments)),
    )
    with nn.one_thread():
        for _ in itertools.islice(loop, refill):
            run.tally.steps, run.tally.scores[:] = start, []
    return run.run(loop, replay_MB=megabytes)


def act(
    net: nn.Sequential, observation: Any, action_space: Any, rng: Any = None, mask: Any = None
) -> int:
    """The greedy action, among those that `mask` allows."""
    Q = action_values(net.predict([observation])[0], action_space.n)
    return int(action_space.start + (Q if mask is None else np.where(mask, Q, -np.inf)).argmax())


def action_values(outputs: Array, n_actions: int) -> Array:
    """Q for one state. For QR-DQN, that is the mean of each action's quantiles."""
    return outputs if len(outputs) == n_actions else outputs.reshape(n_actions, -1).mean(axis=1)


def explore(
    n_actions: int, settled: Callable[[], float], epsilon: float, tau: float | None
) -> Callable[..., int]:
    """ε-greedy or softmax, among the legal moves. Both are pure chance while `settled()` is 0."""

    def choose(outputs: Array, rng: np.random.Generator) -> int:
        Q = action_values(outputs, n_actions)
        legal = (~(Q < nn.ILLEGAL / 2)).nonzero()[0]  # a NaN is left for the driver to report
        if tau is None:
            return int(legal[epsilon_greedy(Q[legal], rng, 1 - (1 - epsilon) * settled())])
        return int(legal[softmax_choice(Q[legal], rng, tau * settled())])

    return choose


def errors(
    net: nn.Sequential, target_net: nn.Sequential, batch: Batch, k: int, double: bool, gap: float
) -> tuple[Array, Array]:
    """The outputs Z[transition, action, k], and td_error[transition, target, k] of those played.

    One move seldom decides a game, so the best action's lead is often smaller than the network's
    errors. Taking a share of that lead off the others' targets ("advantage learning") widens it.
    """
    s, a, r, s2, discount = batch
    rows, shape = np.arange(len(a)), (len(a), -1, k)
    Z2 = target_net.predict(s2).reshape(shape)
    a2 = (net.predict(s2).reshape(shape) if double else Z2).sum(axis=2).argmax(axis=1)
    Z = net(s).reshape(shape)
    Q = Z.sum(axis=2) / k
    shortfall = Q.max(axis=1) - Q[rows, a]
    target = (r - gap * shortfall)[:, None] + discount[:, None] * Z2[rows, a2]
    return Z, target[:, :, None] - Z[rows, a][:, None, :]


def robust_loss(
    net: nn.Sequential,
    target_net: nn.Sequential,
    batch: Batch,
    double: bool = False,
    huber: bool = False,
    gap: float = 0.0,
) -> float:
    """`td_loss` with additions. Huber's loss goes on in a straight line beyond an error of 1.

    That steadies learning, but plays down a rare, large reward or loss: Q is then no longer a mean.
    """
    Q, td_error = errors(net, target_net, batch, 1, double, gap)
    slope = td_error.clip(-1, 1) if huber else td_error
    backward(net, Q, batch[1], -slope[:, 0] / len(Q))
    return float(np.vdot(slope, td_error - slope / 2)) / len(Q)


def quantile_loss(
    net: nn.Sequential,
    target_net: nn.Sequential,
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
    Z, td_error = errors(net, target_net, batch, quantiles, double, gap)
    p = (np.arange(quantiles, dtype=Z.dtype) + 0.5) / quantiles
    slope = td_error.clip(-1, 1) if huber else np.sign(td_error)
    weighted = np.abs(p - (td_error < 0)) * slope / (len(Z) * quantiles)
    backward(net, Z, batch[1], -weighted.sum(axis=1))
    return float(np.vdot(weighted, td_error - slope / 2 if huber else td_error))


def backward(net: nn.Sequential, Z: Array, a: Array, gradient: Array) -> None:
    dZ = np.zeros_like(Z)
    dZ[np.arange(len(a)), a] = gradient
    net.backward(dZ.reshape(len(a), -1))


class Shift(nn.Layer):
    """Move a batch of images a little. A network can learn a replayed image by heart, noise and
    all; but if it never comes twice in the same place, only what the game is about is left.
    """

    def __init__(self, draw: Callable[[], Array]) -> None:
        self.draw = draw

    def forward(self, x: Array) -> tuple[Array, Any]:
        return np.roll(x, self.draw(), axis=(1, 2)) if len(x) > 1 else x, None


def shaken(net: Any, draw: Callable[[], Array]) -> nn.Sequential:
    """Put a Shift before the first weights, where the background is 0 and does not move with it."""
    inner: Any = net.layers[0] if isinstance(net, nn.Masked) else net
    inner.layers.insert(inner.first_learner, Shift(draw))
    net.bind(net.params, net.grads)
    return net


class NStep:
    """Join n steps of one episode into one transition, before they go into a memory."""

    def __init__(self, memory: Any, n: int) -> None:
        self.memory, self.n, self.sample = memory, n, memory.sample
        self.pending: deque[tuple[Any, int, float, Any, float]] = deque()

    def add(self, s: Any, a: int, r: float, s2: Any, discount: float) -> None:
        if self.pending and s is not self.pending[-1][3]:  # a time limit cut the last episode
            self.release(keep=0)
        self.pending.append((s, a, r, s2, discount))
        self.release(keep=self.n - 1 if discount else 0)

    def release(self, keep: int) -> None:
        while len(self.pending) > keep:
            G, discount = 0.0, 1.0
            for _, _, r, _, gamma in self.pending:
                G, discount = G + discount * r, discount * gamma
            s2, (s, a, *_) = self.pending[-1][3], self.pending.popleft()
            self.memory.add(s, a, G, s2, discount)


class Frames:
    """Store each plane of an image once, as bytes, however many stacks it is part of."""

    def __init__(self, memory: Any, space: Any, frames: int) -> None:
        self.memory, self.space, self.colours = memory, space, space.shape[2] // frames
        self.last: Any = None
        self.planes: list[bytes] = []

    def pack(self, image: Array) -> list[bytes]:
        if image is not self.last:
            planes = [plane.tobytes() for plane in image.transpose(2, 0, 1)]
            known, new = self.planes[self.colours :], planes[-self.colours :]
            self.last, self.planes = image, known + new if known + new == planes else planes
        return self.planes

    def unpack(self, states: Array) -> Array:
        pixels = np.frombuffer(b"".join(states.ravel().tolist()), self.space.dtype)
        return pixels.reshape(*states.shape, *self.space.shape[:2]).transpose(0, 2, 3, 1)

    def add(self, s: Array, a: int, r: float, s2: Array, discount: float) -> None:
        self.memory.add(self.pack(s), a, r, self.pack(s2), discount)

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        s, a, r, s2, discount = self.memory.sample(size, rng)
        return self.unpack(s), a, r, self.unpack(s2), discount


def make_memory(env: gym.Env, capacity: int, n_step: int) -> tuple[Any, float]:
    """A memory that suits the observations, and its megabytes when full."""
    space: Any = env.observation_space
    size = math.prod(space.shape) * space.dtype.itemsize
    images, frames = len(space.shape) == 3 and size > 1000, env.metadata.get("frames", 1)
    megabytes = capacity * (size / frames + 50 * space.shape[2] if images else 2 * size + 16) / 1e6
    room = 16_000.0  # Windows has no sysconf
    if sys.platform != "win32":
        room = 0.8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e6
    if megabytes > room:
        raise ValueError(
            f"a replay memory of {capacity:,} needs {megabytes:,.0f} MB,"
            f" and there is room for {room:,.0f}: lower memory"
        )
    shape, dtype = (space.shape[2:], object) if images else (space.shape, space.dtype)
    memory: Any = Replay(capacity, shape, dtype)
    memory = NStep(memory, n_step) if n_step > 1 else memory
    return Frames(memory, space, frames) if images else memory, megabytes


if __name__ == "__main__":
    try:
        from experiment import commands
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/ and environments.py beside this file")
        main()
    else:
        commands.main(build, train, act, PRESETS)
