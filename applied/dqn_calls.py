"""dqn.py on any task: `build`, `train`, `act` and the presets, with the additions to its loss."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from applied import layers, networks
from applied.driver import Driver
from applied.learner import Around, Learner
from applied.memory import Surprises, make_memory
from applied.policies import count_actions
from applied.second_core import SecondCore
from applied.settings import Settings, part, pick
from nn import Array

__all__ = ["PRESETS", "act", "build", "train"]

# What differs from the chapter, for its own task and then for each kind of task.
# fmt: off
USUAL: Settings = dict(scale=True, normalise=True, lr_end=0.0)
ANY_TASK = dict(USUAL, dueling=True, optimizer="adam", lr=1e-3, memory=50_000, prefill=2_000,
                train_every=4, target_every=200)
IMAGE = dict(ANY_TASK, size=64, frames=2, hidden=[128, 128], conv=[(16, 4, 4), (32, 4, 2)],
             motion=True, pool=8, shift=2, steps=500_000, lr=7e-4, gamma=0.99, epsilon=0.01,
             explore_steps=20_000, memory=100_000, batch=32, target_every=400, n_step=6, gap=0.8)
PRESETS: dict[str, Settings] = {
    "CartPole-v1": dict(USUAL, explore_steps=2_000, stop_at=500),
    "CartPole-v0": dict(USUAL, explore_steps=2_000, stop_at=200),
    "vector": dict(ANY_TASK, hidden=[128, 128], steps=200_000, explore_steps=50_000, n_step=3,
                   epsilon=0.05, novelty=1.0),
    "board": dict(ANY_TASK, hidden=[128, 64], conv=[(16, 3, 1)], pool=4, steps=120_000, gamma=0.95,
                  explore_steps=10_000),
    "image": IMAGE,
    "Atari": dict(IMAGE, memory=200_000, huber=True, priority=0.5, second_core=True,
                  clip_rewards=True, life_ends_episode=True),
}
# fmt: on


def functions(lesson: Any) -> list[Any]:
    """The lesson's functions whose keywords are settings."""
    return [lesson.epsilon_greedy, lesson.deep_q_learning]


def unused(settings: Settings, lesson: Any) -> dict[str, str]:
    off = {} if settings["tau"] is None else {"epsilon": "with tau"}
    if settings["target_every"] <= settings["train_every"]:
        off["double"] = "when the target network is copied before every update"
    return off


def build(
    env: gym.Env,
    *,
    conv: Sequence[tuple[int, int, int]] = (),  # filters:kernel:stride of each convolution
    quantiles: int = 0,  # QR-DQN with this many per action, such as 32; 0: plain DQN
    scale: bool = False,  # measure inputs and rewards against those of random play
    motion: bool = False,  # show the network how frames differ, not the frames
    pool: int = 0,  # sum up the last convolution in this many waves a side
    normalise: bool = False,  # keep the first dense layer's outputs at one size
    dueling: bool = False,  # learn what all the actions share apart from their differences
    seconds: float | None = None,  # the longest that random play may take
    lesson: Any = None,
    **settings: Any,
) -> nn.Sequential:
    """A network from an observation to a Q-value per action (handbook, figures 1 and 2)."""
    n, k = count_actions(env), max(quantiles, 1)
    settings |= dict(conv=conv, scale=scale, motion=motion, pool=pool, normalise=normalise)
    head = [layers.Dueling(n, k)] if dueling else []
    return networks.for_environment(env, (n + dueling) * k, None, head, seconds=seconds, **settings)


def train(
    make_env: Callable[[], gym.Env],
    net: nn.Sequential,
    optimizer: Any = None,
    *,
    tau: float | None = None,  # act by softmax(tau Q), not by epsilon; larger is greedier
    double: bool = False,  # Double DQN: net picks the next action, and the target values it
    quantiles: int = 0,
    explore_steps: int = 0,  # epsilon falls from 1, or tau rises from 0, for this long
    novelty: float = 0.0,  # a bonus for states seldom seen; it fades to 0 in a third of the run
    n_step: int = 1,  # sum n rewards before trusting Q, so that news travels faster
    priority: float = 0.0,  # replay transitions in proportion to their TD error to this power
    huber: bool = False,  # errors beyond 1 count linearly; for rewards of one size
    gap: float = 0.0,  # set the best action 1 / (1 - gap) times further ahead
    shift: int = 0,  # move each batch of images by up to this many pixels
    second_core: bool = False,  # work out each gradient in another process, one update late
    clip_rewards: bool = False,  # learn from rewards cut to [-1, 1]
    life_ends_episode: bool = False,  # learn as if a lost life were the end
    lesson: Any = None,
    **settings: Any,
) -> list[float]:
    """Leave the best agent that was tried in `net`, and return each training game's raw score."""
    run = Driver(make_env, net, optimizer, act, **pick(settings, Driver))
    own, n, k = pick(settings, lesson.deep_q_learning), count_actions(run.game), max(quantiles, 1)
    rng = run.rng
    run.judging_share = np.clip(own["batch"] / own["train_every"] / 100, 0.06, 0.6)  # play is cheap
    sample = run.look(n * k, "use dqn.build", novelty, life_ends_episode)
    learner = Learner(
        run.game, net, sample, run.rng, novelty, lambda: run.done, clip_rewards, life_ends_episode
    )
    if shift:  # just before the first weights, where the background is 0 and does not move with it
        first = next(i for i, layer in enumerate(net.layers) if layer.learns())
        learner.twin.layers.insert(first, Shift(lambda: rng.integers(-shift, shift + 1, 2)))
    surprises = Surprises(rng, priority)
    memory, megabytes = make_memory(
        lesson.Replay, learner.env, settings["memory"], n_step, lambda: run.game.over, surprises
    )
    choose, usual_loss = (part(lesson, lesson.deep_q_learning, x) for x in ("explore", "loss"))
    choice = {name: x for name, x in pick(settings, choose).items() if x is not None}

    def explore(outputs: Array, rng: np.random.Generator) -> int:
        """Among the legal moves. Both ways begin as pure chance."""
        settled = min(max(run.tally.steps / explore_steps, run.done), 1) if explore_steps else 1
        legal = range(n) if run.game.mask is None else np.flatnonzero(run.game.mask)
        Q = action_values(outputs, n) if len(legal) == n else action_values(outputs, n)[legal]
        if tau is not None:
            return int(legal[lesson.softmax_choice(Q, rng, tau * settled)])
        if "epsilon" in choice:
            choice["epsilon"] = 1 - (1 - settings["epsilon"]) * settled
        return int(legal[choose(Q, rng, **choice)])

    usual_loss, double_target = lesson.double_td_loss if double else usual_loss, lesson.DoubleTarget
    if quantiles:
        usual_loss = functools.partial(lesson.quantile_loss, quantiles=k, huber=huber)

    def gradient(net: Any, target_net: Any, places: Array, weights: Array, *batch: Array) -> Any:
        """Return the loss, and each transition's place in the memory and its error."""
        net = weighted = Weighted(net, weights)
        net = Huber(net) if huber and not quantiles else net
        net = WiderGap(net, gap, k) if gap else net
        target_net = double_target(net, target_net, k) if double and quantiles else target_net
        return usual_loss(net, target_net, batch), places, weighted.errors

    elsewhere = SecondCore(gradient)

    def loss(net: Any, target_net: Any, batch: Any) -> None:
        work = elsewhere if second_core else gradient
        places, weights = surprises.drawn
        # Rare events are learned sooner if they weigh too much, so the weights come in slowly.
        run.stats["loss"], *errors = work(net, target_net, places, weights**run.done, *batch)
        surprises.note(*errors)

    # A memory is not saved. Resuming fills it again, as far as the rest of the run is worth it.
    refill = max(min(settings["memory"], run.start, 2 * (run.steps - run.start), 50_000), 0)
    own["prefill"] = max(own["prefill"], n_step, refill + 1)
    own["target_every"] = own["target_every"] or 1  # 0 means no target network
    parts = learner.env, learner.net(k), optimizer, memory, run.rng
    loop = lesson.deep_q_learning(*parts, **own, explore=explore, loss=loss)
    with contextlib.closing(elsewhere):
        return run.run(not_counting(refill, loop, run), clip_rewards, replay_MB=megabytes)


def not_counting(steps: int, loop: Iterator[None], run: Driver) -> Iterator[None]:
    for _ in itertools.islice(loop, steps):
        run.tally.steps, run.tally.scores[:] = run.start, []
        yield
    yield from loop


def act(
    net: nn.Sequential, observation: Any, action_space: Any, rng: Any = None, mask: Any = None
) -> int:
    """The greedy action, among those that `mask` allows."""
    Q = action_values(net.predict([observation])[0], action_space.n)
    return int(action_space.start + (Q if mask is None else np.where(mask, Q, -np.inf)).argmax())


def action_values(outputs: Array, n_actions: int) -> Array:
    """Q for one state. For QR-DQN, that is the mean of each action's quantiles."""
    return outputs if len(outputs) == n_actions else outputs.reshape(n_actions, -1).mean(axis=1)


class Huber(Around):
    """Huber's loss, which goes on in a straight line beyond an error of 1: a bound on its slope.

    That steadies learning, but plays down a rare, large reward or loss: Q is then no longer a mean.
    """

    def backward(self, dy: Array) -> None:
        self.net.backward(dy.clip(-1 / len(dy), 1 / len(dy)))


class Weighted(Around):
    """Multiplies each transition's gradient by a weight, and keeps the size that it had before."""

    def __init__(self, net: Any, weights: Array) -> None:
        self.net, self.weights, self.errors = net, weights, np.zeros(1)

    def backward(self, dy: Array) -> None:
        self.errors = len(dy) * abs(dy.sum(axis=1))
        self.net.backward(dy * self.weights[:, None])


class WiderGap(Around):
    """Show the loss each action as better than it is, by a share of its shortfall from the best.

    One move seldom decides a game, so the best action's lead is often smaller than the network's
    errors. This way the others are pushed down, and the lead widens ("advantage learning").
    """

    def __init__(self, net: Any, share: float, quantiles: int) -> None:
        self.net, self.share, self.quantiles = net, share, quantiles

    def __call__(self, x: Any) -> Array:
        Z = self.net(x).reshape(len(x), -1, self.quantiles)
        Q = Z.sum(axis=2, keepdims=True) / self.quantiles
        return np.reshape(Z + self.share * (Q.max(axis=1, keepdims=True) - Q), (len(x), -1))


class Shift(nn.Layer):
    """Move a batch of images a little. A network can learn a replayed image by heart, noise and
    all; but if it never comes twice in the same place, only what the game is about is left.
    """

    def __init__(self, draw: Callable[[], Array]) -> None:
        self.draw = draw

    def forward(self, x: Array) -> tuple[Array, Any]:
        return np.roll(x, self.draw(), axis=(1, 2)) if len(x) > 1 else x, None
