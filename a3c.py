"""Asynchronous advantage actor-critic (handbook §7, Algorithm S3; slides, "Actor-Critic").
The network outputs a logit per action and then the value V, so it holds both θ and θ_v.

  python a3c.py                             A3C on CartPole, a worker per core, in seconds
  python a3c.py --workers 1                 A2C: the same worker, run once, in this process
  python a3c.py --env Pendulum              continuous actions
  python a3c.py --env Pong                  Pong from pixels, in minutes
  python a3c.py --env Pong --play           watch a trained agent
  python a3c.py --envs 1 --entropy 0 --gae 1 --lr-end 1     plain S3, whatever a preset adds

Copy it with nn.py; the flags also need experiment/ and environments.py. In homework:

    import gymnasium as gym
    import a3c

    if __name__ == "__main__":  # each worker imports your script, and must not train again
        net = a3c.build(gym.make("CartPole-v1"), seed=0)
        scores = a3c.train(lambda: gym.make("CartPole-v1"), net, steps=50_000, workers=2, seed=0)
"""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array

# Part 1: the lesson

SPAWN = multiprocessing.get_context("spawn")  # the one way to start a process that all systems have


def returns(rewards: Sequence[float], R: float, gamma: float) -> Array:
    """R = r + gamma R for each step, backwards from the last state's value R."""
    targets = np.zeros(len(rewards))
    for i in reversed(range(len(rewards))):
        targets[i] = R = rewards[i] + gamma * R
    return targets


def losses(y: Array, a: Array, R: Array) -> tuple[dict[str, float], Array]:
    """The two mean losses (handbook, figure 4), and the gradient of their sum for the outputs y.

    Per step, the policy loss is -log π(a) (R - V), and the value loss is (R - V)**2 / 2.
    """
    log_pi, V = nn.log_softmax(y[:, :-1]), y[:, -1]
    played = a[:, None] == np.arange(log_pi.shape[1])
    advantage = R - V  # a constant in the policy loss
    dy = np.empty_like(y)
    dy[:, :-1] = -(played - np.exp(log_pi)) * advantage[:, None]
    dy[:, -1] = -advantage
    policy_loss, value_loss = -log_pi[played] @ advantage, advantage @ advantage / 2
    return {"policy_loss": policy_loss / len(a), "value_loss": value_loss / len(a)}, dy


def draw_action(net: nn.Sequential, s: Any, rng: np.random.Generator) -> int:
    """a ~ π(a | s)."""
    return nn.sample(net.predict([s])[0, :-1], rng)


def worker(
    env: gym.Env,
    net: nn.Sequential,  # this worker's own copy, θ'
    optimizer: nn.SGD,  # its params are θ, which all the workers share
    rng: np.random.Generator,
    *,
    t_max: int = 20,
    gamma: float = 0.99,
    draw: Callable[..., Any] = draw_action,
    loss: Callable[..., tuple[dict[str, float], Array]] = losses,
) -> Iterator[tuple[int, dict[str, float]]]:
    """Algorithm S3, for one actor-learner. After each update it yields its steps and its losses."""
    s, _ = env.reset()
    while True:
        net.params[:] = optimizer.params  # synchronise: θ' = θ
        states, actions = [], []
        rewards: list[float] = []
        terminated = truncated = False
        while not (terminated or truncated or len(rewards) == t_max):
            states.append(s)
            actions.append(draw(net, s, rng))
            s, r, terminated, truncated, _ = env.step(actions[-1])
            rewards.append(float(r))
        R = 0.0 if terminated else net.predict([s]).item(-1)  # a time limit is not an ending
        stats, dy = loss(net(states), np.array(actions), returns(rewards, R, gamma))
        net.backward(dy)  # dθ and dθ_v, summed over the steps
        optimizer.step(net.grads)  # asynchronously: with no lock, and no waiting
        if terminated or truncated:
            s, _ = env.reset()
        yield len(rewards), stats


def cartpole_worker(net: nn.Sequential, theta: Any, T: Any, T_max: int, seed: int) -> None:
    """One process. θ arrives as shared memory: a NumPy array would arrive as a private copy."""
    env, optimizer = gym.make("CartPole-v1"), nn.RMSProp(np.frombuffer(theta, np.float32), lr=2e-3)
    env.reset(seed=seed)
    for steps, _ in worker(env, net, optimizer, np.random.default_rng(seed)):
        T.value += steps
        if T.value > T_max:
            return


def greedy_score(env: gym.Env, net: nn.Sequential) -> float:
    """One game, with the likeliest action at each step."""
    s, score, over = env.reset()[0], 0.0, False
    while not over:
        s, r, terminated, truncated, _ = env.step(net.predict([s])[0, :-1].argmax())
        score, over = score + float(r), terminated or truncated
    return score


def main(workers: int = 2, T_max: int = 3_000_000, seed: int = 0) -> None:
    env, net = gym.make("CartPole-v1"), nn.mlp([4, 128, 3], seed=seed)
    theta, T = SPAWN.RawArray("f", net.params.tolist()), SPAWN.RawValue("q", 0)
    jobs = [(net, theta, T, T_max, seed + rank) for rank in range(workers)]
    processes = [SPAWN.Process(target=cartpole_worker, args=job, daemon=True) for job in jobs]
    for process in processes:
        process.start()
    while processes[0].is_alive() and not all(greedy_score(env, net) == 500 for _ in range(10)):
        processes[0].join(timeout=0.05)
        net.params[:] = theta
    for process in processes:
        process.terminate()
    score = np.mean([greedy_score(env, net) for _ in range(20)])
    print(f"CartPole after {T.value:,} steps: mean score {score:.1f} over 20 episodes")


# Part 2: for use. Each addition is a part, which is handed to the worker above.

import contextlib
import math
import multiprocessing.connection
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from functools import partial

from nn import Gaussian, Softmax, act

Report = tuple[int, list[float], dict[str, float]]  # of some updates: steps, scores, last losses

# A whole row per task or, for other tasks, per kind of task. The first is the default task.
# fmt: off
PRESETS: dict[str, dict[str, Any]] = {
    "CartPole-v1": dict(
        hidden=[32], conv=[], pool=0, normalise=True, optimizer="adam", lr=1e-2, gamma=0.99,
        steps=300_000, envs=2, t_max=16, entropy=0.01, gae=0.9, stop_at=500),
    "Pendulum": dict(
        hidden=[64, 64], conv=[], pool=0, normalise=True, optimizer="adam", lr=3e-3, gamma=0.95,
        steps=150_000, envs=4, t_max=8, entropy=0.1, gae=0.7),
    "Pong": dict(
        size=48, frames=3, crop=[34, 194],
        hidden=[256], conv=[(16, 4, 4), (32, 4, 2)], pool=0, normalise=False, optimizer="rmsprop",
        lr=1e-3, gamma=0.99, steps=4_000_000, envs=6, t_max=16, entropy=0.01, gae=0.9, stop_at=19),
    "vector": dict(
        hidden=[64, 64], conv=[], pool=0, normalise=True, optimizer="adam", lr=2e-3, gamma=0.99,
        steps=400_000, envs=2, t_max=16, entropy=0.1, gae=0.9),
    "board": dict(
        hidden=[128, 64], conv=[(16, 3, 1)], pool=4, normalise=True, optimizer="adam", lr=3e-3,
        gamma=0.9, steps=400_000, envs=4, t_max=16, entropy=0.1, gae=0.5),
    "image": dict(
        size=64, frames=2,
        hidden=[128, 128], conv=[(16, 4, 4), (32, 4, 2)], pool=8, normalise=True, optimizer="adam",
        lr=1e-3, gamma=0.99, steps=1_500_000, envs=4, t_max=20, entropy=0.01, gae=0.8),
    "Atari": dict(
        size=64, frames=2, clip_rewards=True, life_ends_episode=True,
        hidden=[128, 128], conv=[(16, 4, 4), (32, 4, 2)], pool=8, normalise=True, optimizer="adam",
        lr=1e-3, gamma=0.99, steps=3_000_000, envs=4, t_max=20, entropy=0.01, gae=0.8),
}
# fmt: on
PRESETS["CartPole-v0"] = dict(PRESETS["CartPole-v1"], stop_at=200)


@nn.with_presets(PRESETS, nn.unused_layers)
def build(
    env: gym.Env,
    *,
    hidden: Sequence[int] = (64, 64),  # widths of the dense layers
    conv: Sequence[tuple[int, int, int]] = (),  # filters:kernel:stride of each convolution
    motion: bool = True,  # addition: show the network how frames differ, not the frames
    pool: int = 0,  # addition: sum up the last convolution in this many waves a side
    normalise: bool = True,  # addition: keep the first dense layer's outputs at one size
    seed: int = 0,
) -> nn.Sequential:
    """An actor and a critic: [logits, V] or, for continuous actions, [mean, log_std, V]."""
    layers: Any = dict(hidden=hidden, conv=conv, pool=pool, motion=motion, normalise=normalise)
    return nn.for_environment(env, 1, nn.policy_for(env.action_space), **layers, seed=seed)


@nn.with_presets(PRESETS)
def train(
    make_env: Callable[[], gym.Env],
    net: nn.Sequential,
    optimizer: Any = None,
    *,
    steps: int = 400_000,  # T_max: agent decisions in all; the last updates run a little over
    workers: int | None = None,  # processes; if none, one per core. 1 is A2C
    envs: int = 2,  # addition: actor-learners in each process, whose gradients are summed
    t_max: int = 16,  # steps in each game between updates
    gamma: float = 0.99,  # the discount
    lr: float = 2e-3,  # the learning rate; above 2 workers, times sqrt(2 / workers)
    lr_end: float = 0.0,  # addition: the share of lr that is left at the end; 1 keeps it constant
    entropy: float = 0.1,  # addition: a bonus for an undecided policy; it fades to 0 over the run
    gae: float = 0.9,  # addition: GAE's lambda; under 1, returns lean on the critic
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
    if multiprocessing.current_process().name == WORKER:  # it is importing a script with no guard
        sys.exit(NO_GUARD)
    workers = min(nn.cores(), MAX_WORKERS) if workers is None else workers
    nn.check_whole(1, MAX_WORKERS, workers=workers)
    nn.check_whole(1, 256, envs=envs)
    nn.check_whole(1, 10_000, t_max=t_max)
    nn.check_real(0, 1, gamma=gamma, gae=gae)
    nn.check_real(0, 1000, entropy=entropy)
    limits = steps, minutes, lr, lr_end, stop_at, stop_games, start, seed, log
    run = nn.Driver(make_env, net, optimizer, act, *limits)
    policy, spec = nn.policy_for(run.env.action_space), run.env.unwrapped.spec
    run.check_outputs(policy.outputs + 1, "use a3c.build, which puts V last")
    rules = clip_rewards, life_ends_episode
    nn.prepare(run.env, net, nn.Tally(), run.rng, *rules)  # it checks them, and sets net's unit
    if workers * envs > 1 and make_env().unwrapped is run.env.unwrapped:
        raise ValueError("several games would share one environment: let make_env make new ones")

    def job(rank: int, shared: Shared) -> Iterator[Report]:
        """The actor-learners of one process take turns, and each has a game of its own."""
        if spec:
            gym.registry.setdefault(spec.id, spec)  # a new process knows no id from a notebook
        rng, tally, own = np.random.default_rng([seed, start, rank]), nn.Tally(), net.copy()
        summed, learners = nn.Accumulate(shared.optimizer, envs), []

        def loss(y: Array, a: Array, R: Array) -> tuple[dict[str, float], Array]:
            return regularised_losses(y, a, R, policy, gamma, gae, entropy * (1 - shared.done))

        def draw(net: nn.Sequential, s: Any, rng: np.random.Generator) -> Any:
            return policy.sample(nn.actor_of(net).predict([s])[0], rng)

        parts: Any = dict(t_max=t_max, gamma=gamma, draw=draw, loss=loss)
        for _ in range(envs):
            env, learner = nn.prepare(make_env(), own, tally, rng, *rules)
            learners.append(worker(env, learner, summed, rng, **parts))
        while shared.counts[0].sum() < steps - start:  # until T reaches T_max
            shared.optimizer.lr, before = shared.lr * min(1, math.sqrt(2 / workers)), shared.updates
            for actor_learner in learners:
                _, stats = next(actor_learner)
            stats["staleness"] = shared.updates - before  # by the others, since θ' = θ
            played = tally.steps - shared.counts.item(0, rank)
            shared.counts[:, rank] += played, 1
            yield played, tally.scores, stats
            tally.scores = []

    return run.run(gather(run, job, workers), workers=workers)


def regularised_losses(
    y: Array, a: Array, R: Array, policy: Softmax | Gaussian, gamma: float, gae: float, bonus: float
) -> tuple[dict[str, float], Array]:
    """`losses` for any policy, with generalised advantages, and less a bonus times the entropy."""
    advantage = nn.gae(R - y[:, -1], gamma, gae)
    (log_pi, dlog_pi), (H, dH) = policy.log_probability(y[:, :-1], a), policy.entropy(y[:, :-1])
    dy = np.empty_like(y)
    dy[:, :-1] = -dlog_pi * advantage[:, None] - bonus * dH
    dy[:, -1] = -advantage
    sums = -log_pi @ advantage, advantage @ advantage / 2, H.sum()
    names = "policy_loss", "value_loss", "entropy"
    return {name: float(total) / len(a) for name, total in zip(names, sums, strict=True)}, dy


# Processes

WORKER, NO_GUARD, MAX_WORKERS = "a3c worker", 86, 60  # Windows can wait on about 60 pipes


class Shared:
    """What all the workers see: the weights θ, the optimizer's statistics, and the counter T."""

    def __init__(self, optimizer: nn.SGD, workers: int) -> None:
        counts = np.zeros((2, workers), np.int64)  # a column each, so that no count is ever lost
        self.optimizer = optimizer
        schedule = np.zeros(2)  # the learning rate, and the share of the run that is done
        self.layout = [counts, schedule, optimizer.params, *optimizer.state]

    def allocate(self) -> list[Any]:
        blocks = [SPAWN.RawArray("B", array.nbytes) for array in self.layout]
        for view, array in zip(self.views(blocks), self.layout, strict=True):
            view[...] = array
        return blocks

    def views(self, blocks: list[Any]) -> list[Array]:
        pairs = zip(blocks, self.layout, strict=True)
        return [np.frombuffer(block, like.dtype).reshape(like.shape) for block, like in pairs]

    def attach(self, blocks: list[Any]) -> None:
        """From now on, work on these blocks of memory."""
        self.counts, self.schedule, *weights = self.views(blocks)
        self.optimizer.params, *self.optimizer.state = weights

    lr = property(lambda self: self.schedule.item(0))
    done = property(lambda self: self.schedule.item(1))
    updates = property(lambda self: int(self.counts[1].sum()))


def gather(run: nn.Driver, job: Callable[..., Iterator[Report]], workers: int) -> Iterator[Any]:
    """The driver's loop: tell the workers its schedule, and take in their weights and reports."""
    shared = Shared(run.optimizer, workers)
    own = shared.layout[2:]
    if workers == 1:
        shared.counts, shared.schedule = shared.layout[:2]
        reports, theirs = job(0, shared), []
    else:
        blocks = shared.allocate()
        reports = from_processes(partial(job, shared=shared), shared, blocks, workers)
        shared.counts, shared.schedule, *theirs = shared.views(blocks)
    with contextlib.closing(reports):  # type: ignore[type-var]
        while True:
            shared.schedule[:] = run.optimizer.lr, run.done
            steps, scores, stats = next(reports)
            for array, source in zip(own, theirs, strict=False):
                array[...] = source
            run.tally.steps += steps
            run.tally.scores += scores
            yield stats


def from_processes(job: Any, shared: Shared, blocks: list[Any], workers: int) -> Iterator[Report]:
    """Run the job in each of several processes, and yield their reports as they come."""
    cargo: Any = job, shared
    parcel = pickle.dumps(gym.vector.utils.CloudpickleWrapper(cargo))  # lambdas and all
    processes: dict[Any, Any] = {}  # by the pipe that each reports through
    try:
        with for_new_processes():
            memory = SPAWN.RawArray("c", parcel)
            for rank in range(workers):
                inbox, outbox = SPAWN.Pipe(duplex=False)
                process = SPAWN.Process(
                    target=serve, args=(rank, memory, blocks, outbox), name=WORKER
                )
                with outbox:
                    process.start()
                processes[inbox] = process
        while True:
            for ready in multiprocessing.connection.wait(list(processes)):
                yield receive(ready, processes[ready])
    finally:
        for process in processes.values():
            process.kill()  # it holds no lock, and nothing that is not shared
            process.join()


def receive(inbox: Any, process: Any) -> Report:
    try:
        message = inbox.recv()
    except (EOFError, OSError):
        process.join(2)
        if process.exitcode == NO_GUARD:
            guard = 'if __name__ == "__main__":'
            raise ValueError(f"each worker imports your script: call train under {guard}") from None
        cause = f"a worker was killed or crashed (exit code {process.exitcode})"
        raise ChildProcessError(f"{cause}: if memory ran out, use fewer workers") from None
    if isinstance(message, Exception):
        raise message
    return message


@nn.one_thread()
@np.errstate(all="ignore")
def serve(rank: int, parcel: Any, blocks: list[Any], outbox: Any) -> None:
    """A worker's process. Only counts, scores, losses and errors go through its pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which saves first
    warnings.simplefilter("ignore")  # the parent has made an environment, and shown them once
    parent: Any = multiprocessing.parent_process()
    watch = threading.Thread(target=lambda: (parent.join(), os._exit(1)), daemon=True)
    watch.start()
    try:
        job, shared = pickle.loads(parcel.raw).fn
        shared.attach(blocks)
        steps, scores, began, due = 0, list[float](), time.monotonic(), 0.0
        for more_steps, more_scores, stats in job(rank):
            steps, scores = steps + more_steps, scores + more_scores
            if (age := time.monotonic() - began) > due:  # ever rarer, so the parent mostly sleeps
                outbox.send((steps, scores, stats))
                steps, scores, due = 0, [], age + min(0.02 + age / 200, 0.5)
        outbox.send((steps, scores, {}))
    except Exception as error:
        by_our_checks = traceback.extract_tb(error.__traceback__)[-1].filename == nn.__file__
        failure = RuntimeError(f"worker {rank} failed:\n{traceback.format_exc()}")
        outbox.send(error if by_our_checks else failure)
    watch.join()


@contextlib.contextmanager
def for_new_processes() -> Iterator[None]:
    """Processes that start within the block use one BLAS thread, and leave signals to us."""
    with contextlib.ExitStack() as undo:
        for name in nn.THREAD_VARIABLES:
            restore: Any = os.environ.__setitem__ if name in os.environ else os.environ.pop
            undo.callback(restore, name, os.environ.get(name))
            os.environ[name] = "1"
        vars(sys.modules["__main__"]).setdefault("__spec__", None)  # IPython's %run deletes it
        for name in {"SIGINT", "SIGHUP"} & {*dir(signal)}:
            if threading.current_thread() is threading.main_thread():
                number = getattr(signal, name)
                undo.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        yield


if __name__ == "__main__":
    try:
        from experiment import commands
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/ and environments.py beside this file")
        main()
    else:
        commands.main(build, train, act, PRESETS)
