"""Deep Q-learning (handbook §5 and §6; slides, "Deep Q-Learning").

  python dqn.py                             CartPole, in seconds
  python dqn.py --plain                     the same, with nothing added to this file
  python dqn.py --env Pong                  Pong from pixels, in minutes
  python dqn.py --env Pong --play           watch a trained agent
  python dqn.py --tau 10 --target-every 0 --train-every 1 --prefill 0 --lr-end 1     handbook §5.3

Copy it with nn.py. In homework, on another task:

    import gymnasium as gym
    import numpy as np
    import dqn, nn

    env, net = gym.make("Acrobot-v1"), nn.mlp([6, 64, 64, 3])  # 6 numbers in, 3 actions out
    parts = nn.Adam(net.params, lr=1e-3), dqn.Replay(50_000, [6]), np.random.default_rng(0)
    learning = dqn.deep_q_learning(env, net, *parts, gamma=0.99, target_every=200)
    with nn.one_thread():
        for step in range(30_000):
            next(learning)
    print(dqn.greedy_score(env, net))
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array

type Batch = tuple[Array, ...]  # s, a, r, s2, discount: a row per transition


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


def epsilon_greedy(
    Q: Array,
    rng: np.random.Generator,
    epsilon: float = 0.02,  # the chance of a random action
) -> int:
    """With chance epsilon any action, otherwise the best (slides, "Deep Q-Learning" #4)."""
    return int(rng.integers(len(Q)) if rng.random() < epsilon else Q.argmax())


def softmax_choice(Q: Array, rng: np.random.Generator, tau: float = 10.0) -> int:
    """An action drawn in proportion to exp(tau Q) (handbook §4.2)."""
    return nn.sample(tau * Q, rng)


def td_loss(net: nn.Sequential, target_net: Any, batch: Batch) -> float:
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
    gamma: float = 0.995,  # the discount
    prefill: int = 500,  # steps played before the first update
    train_every: int = 2,  # new transitions per update, M_r
    batch: int = 64,  # transitions sampled per update, B
    target_every: int = 10,  # steps between copies to the target network, T_r x M_r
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


class DoubleTarget:
    """Double DQN's target network: net picks the next action, and target_net values it.

    The largest of several noisy values is too large (slides, "Double / Dual Q-Learning").
    """

    def __init__(self, net: nn.Sequential, target_net: nn.Sequential, quantiles: int = 1) -> None:
        self.net, self.target_net, self.quantiles = net, target_net, quantiles

    def predict(self, s2: Array) -> Array:
        """The picked action's value alone, as (transitions, quantiles): a max can find no other."""
        shape = len(s2), -1, self.quantiles  # transitions, actions, numbers per action
        a2 = self.net.predict(s2).reshape(shape).mean(axis=2).argmax(axis=1)
        return self.target_net.predict(s2).reshape(shape)[np.arange(len(s2)), a2]


def double_td_loss(net: nn.Sequential, target_net: nn.Sequential, batch: Batch) -> float:
    return td_loss(net, DoubleTarget(net, target_net), batch)


def quantile_loss(
    net: nn.Sequential, target_net: Any, batch: Batch, *, quantiles: int, huber: bool = False
) -> float:
    """QR-DQN (slides, "Other subjects"): learn each action's return as quantiles Z, not a mean Q.

    Weighing errors above by p and errors below by 1 - p makes the p-quantile the best guess.
    With few quantiles, a rare ending lies below the lowest one and goes unseen: use 32 or more.
    """
    s, a, r, s2, discount = batch
    rows, shape = np.arange(len(a)), (len(a), -1, quantiles)
    Z2 = target_net.predict(s2).reshape(shape)
    target = r[:, None] + discount[:, None] * Z2[rows, Z2.mean(axis=2).argmax(axis=1)]
    Z = net(s).reshape(shape)
    td_error = target[:, :, None] - Z[rows, a][:, None, :]  # every target against every quantile
    p = (np.arange(quantiles, dtype=Z.dtype) + 0.5) / quantiles
    slope = td_error.clip(-1, 1) if huber else np.sign(td_error)  # Huber's loss is smooth near 0
    weighted = np.abs(p - (td_error < 0)) * slope / (len(a) * quantiles)
    dZ = np.zeros_like(Z)
    dZ[rows, a] = -weighted.sum(axis=1)
    net.backward(dZ.reshape(len(a), -1))
    return float(np.vdot(weighted, td_error - slope / 2 if huber else td_error))


def greedy_score(env: gym.Env, net: nn.Sequential) -> float:
    """One game with no exploration."""
    s, score, over = env.reset()[0], 0.0, False
    while not over:
        s, r, terminated, truncated, _ = env.step(net.predict([s]).argmax())
        score, over = score + float(r), terminated or truncated
    return score


@nn.one_thread()
def main(
    hidden: Sequence[int] = (64, 64),  # widths of the dense layers
    optimizer: type[nn.SGD] = nn.RMSProp,
    lr: float = 3e-3,  # the learning rate, alpha
    memory: int = 5000,  # transitions that the replay memory holds, N
    steps: int = 100_000,  # agent decisions in all
    seed: int = 0,
) -> None:
    """DQN and Double DQN on CartPole. In the project, `python dqn.py --lesson` runs this."""
    curves: dict[str, list[tuple[int, float]]] = {}
    for name, loss in ("DQN", td_loss), ("Double DQN", double_td_loss):
        env, test_env = gym.make("CartPole-v1"), gym.make("CartPole-v1")
        env.reset(seed=seed)
        test_env.reset(seed=seed + 1)
        net, rng = nn.mlp([4, *hidden, 2], seed=seed), np.random.default_rng(seed)
        parts = optimizer(net.params, lr), Replay(memory, [4]), rng
        learning = deep_q_learning(env, net, *parts, loss=loss)
        for step in range(1, steps + 1):
            next(learning)
            if step % 500 == 0:
                score = greedy_score(test_env, net)
                curves.setdefault(name, []).append((step, score))
                print(f"{name}, step {step:,}: score {score:g}")
                if score == 500 and all(greedy_score(test_env, net) == 500 for _ in range(10)):
                    break
        mean = np.mean([greedy_score(test_env, net) for _ in range(20)])
        print(f"{name}: mean score {mean:.1f} over 20 episodes")
    nn.plot(curves, "dqn.png", xlabel="step", ylabel="score of a greedy game of CartPole")


# The lesson ends here. These last lines lead to the rest of the project, if it is there.

if TYPE_CHECKING:
    from applied.dqn_calls import PRESETS, act, build, train  # noqa: F401


def __getattr__(name: str) -> Any:
    try:
        from applied.door import hand_out
    except ModuleNotFoundError:
        advice = "copy applied/, environments.py and nn.py beside it, or pip install the project"
        raise AttributeError(f"a lone dqn.py has no {name}: {advice}") from None
    return hand_out("dqn", globals(), name)


if __name__ == "__main__":
    try:
        from experiment.terminal import start
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/, applied/, environments.py and nn.py here")
        main()
    else:
        start("dqn", globals())
