"""Pong from pixels by policy gradient (slides, "Policy gradient on Pong", in Karpathy's style).

  python pg_pong.py                         learn to win, in minutes
  python pg_pong.py --plain                 with nothing added to this file, which takes hours
  python pg_pong.py --play                  watch a trained agent

Copy it with nn.py. In homework, with another protocol and another discount:

    import gymnasium as gym
    import numpy as np
    import nn, pg_pong

    env, net = pg_pong.Difference(gym.make("ale_py:ALE/Pong-v5")), pg_pong.network(hidden=100)
    optimizer, rng = nn.RMSProp(net.params, lr=1e-3), np.random.default_rng(0)
    learning = pg_pong.learn(env, net, optimizer, rng, gamma=0.98)
    with nn.one_thread():
        for step in range(10_000):
            next(learning)
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array

UP, DOWN = 2, 3


class Difference(gym.ObservationWrapper):
    """What has moved: at 80x80, +1 where the ball or a paddle has come, -1 where it has left."""

    observation_space: Any = gym.spaces.Box(-1, 1, (80, 80), np.int8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        self.previous: Array | None = None
        return super().reset(seed=seed, options=options)

    def observation(self, screen: Array) -> Array:
        field = np.atleast_3d(screen)[34:194:2, ::2, 0]  # the playfield, at half the size
        frame = (field != field[0, 0]).astype(np.int8)  # a corner always shows the background
        x = frame - (frame if self.previous is None else self.previous)
        self.previous = frame
        return x


def make_pong() -> gym.Env:
    """Pong at 4 frames a step, with no sticky actions."""
    env = gym.make("ale_py:ALE/Pong-v5", obs_type="grayscale", repeat_action_probability=0.0)
    return Difference(env)


def network(hidden: int, seed: int = 0) -> nn.Sequential:
    """From the 6,400 differences, through one hidden layer, to z: the logit of going up."""
    first, second = nn.Linear(6400, hidden, bias=False), nn.Linear(hidden, 1, bias=False)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), second, seed=seed)


def sigmoid(z: float) -> float:
    return 1 / (1 + math.exp(-max(z, -700)))  # further out, exp would overflow


def chance_of_up(net: nn.Sequential, x: Array) -> float:
    """The policy."""
    return sigmoid(net.predict(x[None]).item())


def discount_rewards(rewards: Sequence[float], gamma: float, restart: bool = True) -> Array:
    """Each step's discounted future reward: only to the next point, or else to the game's end."""
    G, returns = 0.0, np.zeros(len(rewards))
    for t in reversed(range(len(rewards))):
        if restart and rewards[t] != 0:
            G = 0.0
        G = rewards[t] + gamma * G
        returns[t] = G
    return returns


def standardise(returns: Array) -> Array:
    """To mean 0 and deviation 1, so that about half the moves count as good."""
    return (returns - returns.mean()) / (returns.std() + 1e-8)


def policy_gradient(net: nn.Sequential, xs: Array, dlogps: Array, discounted_epr: Array) -> Array:
    """Equation (6), summed over steps: the gradient of the expected reward for every weight."""
    net(xs)
    net.backward((dlogps * discounted_epr)[:, None])  # for z, it is (y - aprob) * reward
    return net.grads


def update(
    net: nn.Sequential, optimizer: nn.SGD, xs: Array, dlogps: Array, discounted_epr: Array
) -> None:
    """Make the moves that were followed by more reward than usual likelier, and the rest rarer."""
    ascent = policy_gradient(net, xs, dlogps, standardise(discounted_epr))
    optimizer.step(-ascent)  # optimizers go down, and we want to go up


def learn(
    env: gym.Env,
    net: nn.Sequential,
    optimizer: nn.SGD,
    rng: np.random.Generator,
    *,
    gamma: float = 0.99,  # the discount
    restart: bool = True,  # returns restart at each point; otherwise they run to the game's end
    update: Callable[..., None] = update,
) -> Iterator[None]:
    """Play an episode, then update the policy. It pauses after each step."""
    while True:
        x, _ = env.reset()
        xs, dlogps, rewards, over = [], [], [], False
        while not over:
            aprob = chance_of_up(net, x)
            y = 1 if rng.random() < aprob else 0
            xs.append(x)
            dlogps.append(y - aprob)  # d log P(action) / dz
            x, reward, terminated, truncated, _ = env.step(UP if y == 1 else DOWN)
            rewards.append(float(reward))
            over = terminated or truncated
            yield
        discounted_epr = discount_rewards(rewards, gamma, restart)
        update(net, optimizer, np.array(xs), np.array(dlogps), discounted_epr)


@nn.one_thread()
def main(
    hidden: int = 200,  # ReLU units
    optimizer: type[nn.SGD] = nn.RMSProp,
    lr: float = 7e-4,  # the learning rate
    steps: int = 1_200_000,  # agent decisions in all
    seed: int = 0,
) -> None:
    """Pong, until the steps are over or Ctrl-C. In the project, `--lesson` runs this."""
    env, net = gym.wrappers.RecordEpisodeStatistics(make_pong()), network(hidden, seed)
    env.reset(seed=seed)
    learning = learn(env, net, optimizer(net.params, lr), np.random.default_rng(seed))
    scores: list[float] = []
    try:
        for _ in range(steps):
            next(learning)
            if env.episode_count > len(scores):
                scores.append(env.return_queue[-1])
                print(f"game {len(scores)}: score {scores[-1]:g}", flush=True)
    except KeyboardInterrupt:
        print("stopped")
    nn.plot({"policy gradient": scores}, "pg_pong.png", xlabel="game", ylabel="score")


# The lesson ends here. These last lines lead to the rest of the project, if it is there.

if TYPE_CHECKING:
    from applied.pg_pong_calls import PRESETS, act, build, train  # noqa: F401


def __getattr__(name: str) -> Any:
    try:
        from applied.door import hand_out
    except ModuleNotFoundError:
        advice = "copy applied/, environments.py and nn.py beside it, or pip install the project"
        raise AttributeError(f"a lone pg_pong.py has no {name}: {advice}") from None
    return hand_out("pg_pong", globals(), name)


if __name__ == "__main__":
    try:
        from experiment.terminal import start
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/, applied/, environments.py and nn.py here")
        main()
    else:
        start("pg_pong", globals())
