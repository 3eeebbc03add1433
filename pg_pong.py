"""Pong from pixels by policy gradient (slides, "Policy gradient on Pong", in Karpathy's style).

  python pg_pong.py                         learn to win, in minutes
  python pg_pong.py --play                  watch a converged agent, or name a run folder
  python pg_pong.py --gain 1 --no-trail --entropy 0 --no-baseline --lr 2.5e-3 --lr-end 1     plain

Copy it with nn.py; the flags also need experiment/ and environments.py. In homework:

    import pg_pong

    env = pg_pong.make_pong()  # its observation is the difference of two 80x80 frames
    net = pg_pong.build(env, hidden=200, seed=0)
    scores = pg_pong.train(pg_pong.make_pong, net, steps=2000, seed=0)  # a million steps, to win
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array

# Part 1: the lesson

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


def chance_of_up(net: nn.Sequential, x: Array) -> float:
    """The policy. The network's one output is z, the logit of going up."""
    z = net.predict(x[None]).item()
    return (1 + math.tanh(z / 2)) / 2  # sigmoid(z), with no overflow


def discount_rewards(rewards: Sequence[float], gamma: float, restart: bool = True) -> Array:
    """Each step's discounted future reward: only to the next point, or else to the game's end."""
    G, returns = 0.0, np.zeros(len(rewards))
    for t in reversed(range(len(rewards))):
        if restart and rewards[t] != 0:
            G = 0.0
        returns[t] = G = rewards[t] + gamma * G
    return returns


def standardise(returns: Array) -> Array:
    """To mean 0 and deviation 1, so that about half the moves count as good."""
    return (returns - returns.mean()) / (returns.std() + 1e-8)


def policy_gradient(net: nn.Sequential, xs: Array, dlogps: Array, discounted_epr: Array) -> Array:
    """Equation (6), summed over steps: the gradient of the expected reward for every weight."""
    net(xs)
    net.backward((dlogps * discounted_epr)[:, None])  # for z, it is (y - aprob) * reward
    return net.grads


def learn(
    env: gym.Env,
    net: nn.Sequential,
    optimizer: nn.SGD,
    rng: np.random.Generator,
    *,
    gamma: float = 0.99,
    restart: bool = True,
    gradient: Callable[..., Array] = policy_gradient,
) -> Iterator[None]:
    """Play an episode, then make its good moves likelier. It pauses after each step."""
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
            if over:
                discounted_epr = standardise(discount_rewards(rewards, gamma, restart))
                ascent = gradient(net, np.array(xs), np.array(dlogps), discounted_epr)
                optimizer.step(-ascent)  # optimizers go down, and we want to go up
            yield


def main(games: int = 500, seed: int = 0) -> None:
    env = gym.wrappers.RecordEpisodeStatistics(make_pong(), buffer_length=10)
    env.reset(seed=seed)
    layers = (
        nn.Flatten(),
        nn.Linear(6400, 200, bias=False),
        nn.ReLU(),
        nn.Linear(200, 1, bias=False),
    )
    net = nn.Sequential(*layers, seed=seed)
    learning = learn(env, net, nn.RMSProp(net.params, lr=2.5e-3), np.random.default_rng(seed))
    for game in range(1, games + 1):
        while env.episode_count < game:
            next(learning)
        score, mean = env.return_queue[-1], np.mean(env.return_queue)
        print(f"game {game}: score {score:g}, and {mean:.1f} over the last ten", flush=True)


# Part 2: for use. Each addition is a part, which is handed to the loop above.

import sys

THEIRS, OURS = [8, 9], [70, 71]  # the columns of the paddles


def preprocess(env: gym.Env) -> gym.Env:
    spec, shape = env.unwrapped.spec, env.observation_space.shape or ()
    if shape == (80, 80):
        return env
    if not spec or spec.kwargs.get("game") != "pong" or shape[:2] != (210, 160):
        raise ValueError("this program reads Pong's own screen: for other tasks use dqn.py")
    return Difference(env)


# A whole row per task. The first is the default task, and `wrapper` takes the place of frames.
# fmt: off
PRESETS: dict[str, dict[str, Any]] = {
    "Pong": dict(
        wrapper=preprocess, sticky=0.0, hidden=200, gain=12.0, ball_only=True, trail=True,
        optimizer="rmsprop", lr=7e-4, lr_end=0.0, gamma=0.99, steps=1_200_000, batch_steps=1000,
        entropy=0.005, baseline=True, stop_at=19, stop_games=20),
    "sticky Pong": dict(
        hidden=200, gain=12.0, ball_only=True, trail=True,
        optimizer="rmsprop", lr=7e-4, lr_end=0.0, gamma=0.98, steps=6_000_000, batch_steps=2000,
        entropy=0.03, baseline=True, stop_at=4, stop_games=20),
}
# fmt: on


@nn.with_presets(PRESETS, lambda s: {"ball_only": "with a gain of 1"} if s["gain"] == 1 else {})
def build(
    env: gym.Env,
    *,
    hidden: int = 200,  # ReLU units
    gain: float = 12.0,  # addition: scale up every pixel but those of our own paddle
    ball_only: bool = True,  # addition: the gain spares the opponent's paddle too
    trail: bool = True,  # addition: read a difference of +1 as 2, and -1 as 1
    seed: int = 0,
) -> nn.Sequential:
    """From the 6,400 differences to z, the logit of going up.

    A paddle changes up to 32 pixels and the ball 4, so the network tends to learn one dance that
    wins one serve, and to stay with it. A gain of about 12 makes it watch the ball.
    """
    preprocess(env)
    nn.check_real(1e-3, 1e3, gain=gain)
    nn.check_whole(1, nn.MAX_WEIGHTS // 6400, hidden=hidden)
    gains = np.full((80, 80), float(gain))
    gains[:, OURS + THEIRS if ball_only else OURS] = 1
    layers = SparseLinear(6400, hidden, gains.ravel()), nn.ReLU(), nn.Linear(hidden, 1, bias=False)
    return ByteNetwork(*[Trail()] * trail, *layers, seed=seed)


def unused(settings: dict[str, Any]) -> dict[str, str]:
    by_games = settings["batch_games"] or not settings["restart"]
    return {"batch_steps": "when updates follow whole games"} if by_games else {}


@nn.with_presets(PRESETS, unused)
def train(
    make_env: Callable[[], gym.Env],
    net: nn.Sequential,
    optimizer: Any = None,
    *,
    steps: int = 1_200_000,  # agent decisions in all
    gamma: float = 0.99,  # the discount
    lr: float = 7e-4,  # the learning rate
    lr_end: float = 0.0,  # addition: the share of lr that is left at the end; 1 keeps it constant
    batch_steps: int = 1000,  # addition: update when a point ends after this many steps
    batch_games: int = 0,  # or, if not 0, after this many whole games
    restart: bool = True,  # returns restart at each point; otherwise they run to the game's end
    entropy: float = 0.005,  # addition: a bonus for staying undecided; it fades to 0 over the run
    baseline: bool = True,  # addition: judge each return against what its frame led one to expect
    stop_at: float | None = 19,  # stop once the agent averages this score
    stop_games: int = 20,  # over this many games
    minutes: float | None = None,  # or stop after this long
    start: int = 0,  # steps that are done already, when resuming
    seed: int = 0,
    log: Callable[..., bool | None] | None = None,  # log(step, score, **stats); True stops
) -> list[float]:
    """Leave the best agent that was tried in `net`, and return each training game's score."""
    nn.check_whole(1, 100_000, batch_steps=batch_steps)
    nn.check_whole(0, batch_games=batch_games)
    nn.check_real(0, 1, gamma=gamma, entropy=entropy)
    limits = steps, minutes, lr, lr_end, stop_at, stop_games, start, seed, log
    run = nn.Driver(lambda: preprocess(make_env()), net, optimizer, act, *limits)
    run.check_outputs(1, "use pg_pong.build")
    env: gym.Env = nn.Checked(run.env, run.tally)
    env.reset(seed=int(run.rng.integers(2**31)))
    if batch_games:
        optimizer = nn.Accumulate(optimizer, batch_games)
    elif restart:  # otherwise only a whole game shows its end
        env = Points(env, batch_steps)
    surprise = Baseline().surprise

    def gradient(net: nn.Sequential, xs: Array, dlogps: Array, returns: Array) -> Array:
        run.stats["doubt"] = float(np.abs(dlogps).mean())  # from 0.5, for coin tosses, to 0
        reward = standardise(surprise(xs, returns)) if baseline else returns
        return policy_gradient(net, xs, dlogps, reward + entropy * (1 - run.done) * rarity(dlogps))

    return run.run(
        learn(env, net, optimizer, run.rng, gamma=gamma, restart=restart, gradient=gradient)
    )


def act(net: nn.Sequential, observation: Array, action_space: Any, rng: np.random.Generator) -> int:
    """An action sampled from the policy."""
    return UP if rng.random() < chance_of_up(net, observation) else DOWN


def rarity(dlogps: Array) -> Array:
    """The extra reward that makes equation (6) climb the entropy: it favours the rarer action."""
    p = np.clip(1 - np.abs(dlogps), 1e-9, 1 - 1e-9)  # the chance of the action that was played
    return -p * np.log(p / (1 - p))


class Points(nn.Rounds):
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
        self.net = ByteNetwork(SparseLinear(6400, 1))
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


class ByteNetwork(nn.Sequential):
    """A network that takes its input as it comes, since SparseLinear converts only what it uses."""

    def bind(self, params: Array, grads: Array) -> None:
        super().bind(params, grads)
        self.input_type = None  # type: ignore[assignment]


if __name__ == "__main__":
    try:
        from experiment import commands
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/ and environments.py beside this file")
        main()
    else:
        commands.main(build, train, act, PRESETS)
