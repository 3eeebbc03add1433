"""a3c.py on any task: `build`, `train`, `act` and the presets."""

import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from applied import networks, wrapper_state
from applied.driver import Driver
from applied.games import Checked, Tally
from applied.learner import Learner
from applied.optimizers import Accumulate
from applied.policies import Gaussian, act, generalised, policy_for
from applied.settings import Settings, part, pick
from applied.workers import Report, Shared, gather
from nn import Array

__all__ = ["PRESETS", "Gaussian", "Shared", "act", "build", "train"]

# What differs from the chapter, for its own task and then for each kind of task.
# fmt: off
USUAL: Settings = dict(scale=True, normalise=True, lr_end=0.0, envs=2, entropy=0.01, gae=0.9)
ANY_TASK = dict(USUAL, optimizer="adam", gamma=0.99)
IMAGE = dict(ANY_TASK, size=64, frames=2, hidden=[128, 128], conv=[(16, 4, 4), (32, 4, 2)],
             motion=True, pool=8, lr=1e-3, steps=1_500_000, envs=4, t_max=20, gae=0.8)
PRESETS: dict[str, Settings] = {
    "CartPole-v1": dict(USUAL, stop_at=500),
    "CartPole-v0": dict(USUAL, stop_at=200),
    "vector": dict(ANY_TASK, hidden=[64, 64], lr=2e-3, steps=600_000, t_max=32, entropy=0.04,
                   novelty=4.0, steady=True),
    "board": dict(ANY_TASK, hidden=[128, 64], conv=[(16, 3, 1)], pool=4, lr=3e-3, gamma=0.9,
                  steps=400_000, envs=4, t_max=16, entropy=0.1, gae=0.5),
    "image": IMAGE,
    "Atari": dict(IMAGE, steps=3_000_000, clip_rewards=True, life_ends_episode=True),
}
# fmt: on


def functions(lesson: Any) -> list[Any]:
    """The lesson's functions whose keywords are settings."""
    return [lesson.worker]


def build(
    env: gym.Env,
    *,
    conv: Sequence[tuple[int, int, int]] = (),  # filters:kernel:stride of each convolution
    scale: bool = False,  # measure inputs, actions and rewards against those of random play
    motion: bool = False,  # show the network how frames differ, not the frames
    pool: int = 0,  # sum up the last convolution in this many waves a side
    normalise: bool = False,  # keep the first dense layer's outputs at one size
    seconds: float | None = None,  # the longest that random play may take
    lesson: Any = None,
    **settings: Any,
) -> nn.Sequential:
    """An actor and a critic: [logits, V] or, for continuous actions, [mean, log_std, V]."""
    settings |= dict(conv=conv, scale=scale, motion=motion, pool=pool, normalise=normalise)
    policy = policy_for(env.action_space)
    return networks.for_environment(env, 1, policy, seconds=seconds, **settings)


def train(
    make_env: Callable[[], gym.Env],
    net: nn.Sequential,
    optimizer: Any = None,
    *,
    workers: int | None = None,  # processes; if none, one per core. 1 is A2C
    envs: int = 1,  # actor-learners in each process, whose gradients are summed
    entropy: float = 0.0,  # a bonus for an undecided policy; it fades to 0 over the run
    novelty: float = 0.0,  # a bonus for states seldom seen; it fades to 0 in a third of the run
    steady: bool = False,  # keep the actor from giving an action up before it knows better
    gae: float = 1.0,  # GAE's lambda; under 1, returns lean on the critic
    clip_rewards: bool = False,  # learn from rewards cut to [-1, 1]
    life_ends_episode: bool = False,  # learn as if a lost life were the end
    lesson: Any = None,
    **settings: Any,
) -> list[float]:
    """Leave the best agent that was tried in `net`, and return each training game's raw score."""
    count = workers or min(os.process_cpu_count() or 1, 60)
    run = Driver(make_env, net, optimizer, act, **pick(settings, Driver))
    policy = policy_for(run.game.action_space)
    sample = run.look(
        policy.outputs + 1, "use a3c.build, which puts V last", novelty, life_ends_episode
    )
    own, rules = pick(settings, lesson.worker), (clip_rewards, life_ends_episode)
    worker = lesson.worker
    losses, draw_action = part(lesson, worker, "loss"), part(lesson, worker, "draw")
    new_env, first_state, state = run.make_env, run.first_state, run.judge.state
    steps, seeds = run.steps - run.start, [run.seed, run.start]

    def job(rank: int, shared: Shared, tally: Tally) -> Iterator[Report]:
        """The actor-learners of one process take turns, and each has a game of its own."""
        rng, own_net = np.random.default_rng([*seeds, rank]), net.copy()
        summed, loops, advantages = Accumulate(shared.optimizer, envs), [], RecentSize()

        def loss(y: Array, a: Array, R: Array) -> tuple[dict[str, float], Array]:
            V = y[:, -1]
            stats, dy = losses(y, a, V + generalised(R - V, own["gamma"], gae), policy)
            H, dH = policy.entropy(y[:, :-1])
            if steady:
                dy[:, :-1] /= advantages.size(2 * stats["value_loss"], len(a))
                # This pull is stronger than the entropy's, so it fades sooner.
                dH = (1 - shared.done) * policy.toward_even(y[:, :-1])
            dy[:, :-1] -= entropy * (1 - shared.done) * dH
            return stats | {"entropy": H.sum() / len(H)}, dy

        def draw(actor: Any, net: Any, s: Any, rng: np.random.Generator) -> Any:
            return draw_action(actor, s, rng, policy)

        for _ in range(envs):
            game = Checked(new_env(), tally)
            wrapper_state.restore(game, state)
            learner = Learner(game, own_net, sample, rng, novelty, lambda: shared.done, *rules)
            parts = dict(draw=functools.partial(draw, learner.actor()), loss=loss)
            loops.append(worker(learner.env, learner.net(), summed, rng, **own, **parts))
        while shared.counts[0].sum() < steps:  # until T reaches T_max
            # Stale gradients need shorter steps.
            shared.optimizer.lr, before = shared.lr * min(1, math.sqrt(2 / count)), shared.updates
            for actor_learner in loops:
                _, stats = next(actor_learner)
            stats["staleness"] = shared.updates - before  # by the others, since θ' = θ
            played = tally.steps - shared.counts.item(0, rank)
            shared.counts[:, rank] += played, 1
            scores, tally.scores = tally.scores, []
            yield played, scores, stats, wrapper_state.changes(game, first_state)

    return run.run(gather(run, job, count), clip_rewards, workers=count)


class RecentSize:
    """The root mean square of the advantages, over the last 1,600 steps or so.

    Divided by it, rewards that are rare still outweigh the bonus, and large ones do not swamp it.
    """

    mean_square = 1.0

    def size(self, mean_square: float, steps: int) -> float:
        self.mean_square += (1 - math.exp(-steps / 1600)) * (mean_square - self.mean_square)
        return math.sqrt(self.mean_square + 1e-12)
