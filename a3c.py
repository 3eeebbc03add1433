"""Asynchronous advantage actor-critic (handbook §7, Algorithm S3; slides, "Actor-Critic"), and A2C.

  python a3c.py                             A3C on CartPole, a worker per core, in seconds
  python a3c.py --workers 1                 A2C: the same worker, run once, in this process
  python a3c.py --env Pendulum              continuous actions
  python a3c.py --env Pong                  Pong from pixels, in minutes
  python a3c.py --env Pong --play           watch a trained agent
  python a3c.py --envs 1 --entropy 0 --gae 1     plain S3, whatever the task's preset adds

Copy it with nn.py; the flags also need experiment.py, environments.py and display.py. In homework:

    import gymnasium as gym
    import a3c

    if __name__ == "__main__":  # each worker imports your script, and must not train again
        net = a3c.build(gym.make("CartPole-v1"), seed=0)
        scores = a3c.train(lambda: gym.make("CartPole-v1"), net, steps=50_000, workers=2, seed=0)

The network outputs [logits, V] or, for continuous actions, [mean, log_std, V].
"""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array

Report = tuple[int, list[float], dict[str, float]]  # of one update: its steps, scores and losses
Reports = Generator[Report, None, None]


def worker(
    rank: int,
    shared: Shared,
    net: nn.Network,
    games: list[nn.Game],
    rng: np.random.Generator,
    t_max: int,
    gamma: float,
    gae: float,
    entropy: float,
) -> Reports:
    """Algorithm S3, for one actor-learner. `net` is its own copy of the network, θ'."""
    space = games[0].env.action_space
    Policy = policy_for(space)
    while shared.run.steps > shared.T:  # until T reaches T_max
        updates_before, on_trial = shared.updates, shared.on_trial[0]
        net.params[:] = shared.params  # synchronise: θ' = θ
        rollout, scores = [], []
        for _ in range(t_max):  # perform a ~ π(a|s; θ') in each game, and receive r and s2
            s = np.array([game.observation for game in games])
            policy = Policy(net.predict(s)[:, :-1])
            a = policy.likeliest() if on_trial else policy.sample(rng)
            moves = zip(games, Policy.actions(a, space), strict=True)
            outcomes = [game.step(action) for game, action in moves]
            s2, r, ended, cut, score = zip(*outcomes, strict=True)
            r, over = np.array(r), np.logical_or(ended, cut)
            for i in np.flatnonzero(cut):  # a time limit is no ending: s2 keeps its value
                r[i] += gamma * net.predict([s2[i]])[0, -1]
            rollout.append((s, a, r, over))
            scores += [x for x in score if x is not None]
            if over.all():
                break
        s, a, r, over = map(np.array, zip(*rollout, strict=True))  # each [step, game, ...]
        y = net(s.reshape(r.size, *s.shape[2:]))
        V_last = net.predict([game.observation for game in games])[:, -1]
        R = returns(r, over, y[:, -1].reshape(r.shape), V_last, gamma, gae)
        bonus = entropy * max(1 - shared.T / shared.run.steps, 0)
        stats, dy = losses(Policy, y, np.concatenate(a), R.ravel(), bonus)
        net.backward(dy)  # dθ and dθ_v, summed over the steps
        stats["staleness"] = shared.updates - updates_before  # by the others, since θ' = θ
        shared.update(rank, None if on_trial else net.grads, r.size)  # no lock, and no waiting
        yield r.size, scores, stats


def returns(r: Array, over: Array, V: Array, R: Array, gamma: float, gae: float = 1.0) -> Array:
    """R = r + gamma R, backwards from the last state's value. Arrays are [step, game].

    With gae < 1, each step hands back a blend of R and the critic's V: less noise, some bias.
    """
    targets = np.zeros(r.shape)
    for t in reversed(range(len(r))):
        targets[t] = R = r[t] + gamma * np.where(over[t], 0, R)
        R = gae * R + (1 - gae) * V[t]
    return targets


def losses(
    Policy: type[Softmax | Gaussian], y: Array, a: Array, R: Array, entropy: float = 0.0
) -> tuple[dict[str, float], Array]:
    """The mean losses (handbook, figure 4), and the gradient of their sum for the outputs y.

    Per step, that sum is -log π(a) (R - V) + (R - V)**2 / 2 - entropy H(π).
    """
    policy, V = Policy(y[:, :-1]), y[:, -1]
    advantage = R - V  # a constant in the policy loss
    (log_pi, dlog_pi), (H, dH) = policy.log_probability(a), policy.entropy()
    dy = np.empty_like(y)
    dy[:, :-1] = -dlog_pi * advantage[:, None] - entropy * dH
    dy[:, -1] = -advantage
    sums = {
        "policy_loss": -log_pi @ advantage,
        "value_loss": advantage @ advantage / 2,
        "entropy": H.sum(),
    }
    return {name: float(total) / len(y) for name, total in sums.items()}, dy


class Softmax:
    """A policy over discrete actions, a row per state. Each value comes with its gradient."""

    def __init__(self, logits: Array) -> None:
        self.logits = logits

    def sample(self, rng: np.random.Generator) -> Array:
        """The largest logit after adding Gumbel noise is a draw from their softmax, and is fast."""
        return np.asarray((self.logits + rng.gumbel(size=self.logits.shape)).argmax(axis=1))

    def likeliest(self) -> Array:
        return np.asarray(self.logits.argmax(axis=1))

    def log_probability(self, a: Array) -> tuple[Array, Array]:
        log_pi, onehot = nn.log_softmax(self.logits), a[:, None] == np.arange(self.logits.shape[1])
        return log_pi[onehot], onehot - np.exp(log_pi)

    def entropy(self) -> tuple[Array, Array]:
        log_pi = nn.log_softmax(self.logits)
        H = -(np.exp(log_pi) * log_pi).sum(axis=1)
        return H, -np.exp(log_pi) * (log_pi + H[:, None])

    @staticmethod
    def actions(a: Array, space: Any) -> list[Any]:
        return list((a + space.start).tolist())


class Gaussian:
    """A policy over continuous actions: each number is drawn from N(mean, std**2)."""

    def __init__(self, outputs: Array) -> None:
        n = outputs.shape[1] // 2
        self.mean, self.log_std, self.std = outputs[:, :n], outputs[:, n:], np.exp(outputs[:, n:])

    def sample(self, rng: np.random.Generator) -> Array:
        return np.asarray(self.mean + self.std * rng.standard_normal(self.mean.shape))

    def likeliest(self) -> Array:
        return self.mean

    def log_probability(self, a: Array) -> tuple[Array, Array]:
        z = (a - self.mean) / self.std
        log_pi = (-z * z / 2 - self.log_std - math.log(2 * math.pi) / 2).sum(axis=1)
        return log_pi, np.hstack([z / self.std, z * z - 1])

    def entropy(self) -> tuple[Array, Array]:
        """It counts up to log_std = 1. Beyond that, draws only pile up at the bounds."""
        H = (np.minimum(self.log_std, 1) + math.log(2 * math.pi * math.e) / 2).sum(axis=1)
        return H, np.hstack([np.zeros_like(self.mean), self.log_std < 1])

    @staticmethod
    def actions(a: Array, space: Any) -> list[Any]:
        """The game gets a draw cut to its bounds. Learning uses the draw itself."""
        return list(a.reshape(-1, *space.shape).astype(space.dtype).clip(space.low, space.high))


def policy_for(space: Any) -> type[Softmax | Gaussian]:
    if isinstance(space, gym.spaces.Discrete):
        return Softmax
    if isinstance(space, gym.spaces.Box) and space.dtype.kind == "f":
        return Gaussian
    raise ValueError(f"cannot act in {space}: wrap it, to make it Discrete or a Box of floats")


def policy_outputs(space: Any) -> int:
    return int(space.n) if policy_for(space) is Softmax else 2 * math.prod(space.shape)


@nn.one_thread()
@np.errstate(all="ignore")  # the update reports a NaN itself, as one error
def train(
    make_env: Callable[[], gym.Env],
    net: nn.Network,
    optimizer: nn.SGD | None = None,
    *,
    steps: int = 300_000,  # T_max: agent decisions in all; the last updates run a little over
    workers: int | None = None,  # processes; if none, one per core. 1 is A2C
    envs: int = 4,  # addition: games that each worker plays side by side
    t_max: int = 8,  # steps in each game between updates
    gamma: float = 0.99,  # the discount
    lr: float | None = None,  # the learning rate; above 2 workers, times sqrt(2 / workers)
    lr_end: float = 0.0,  # the share of lr that is left at the last step
    entropy: float = 0.0,  # addition: a bonus for an undecided policy; it fades to 0 over the run
    gae: float = 1.0,  # addition: GAE's lambda; under 1, returns lean on the critic
    clip_rewards: bool = False,  # Atari convention: learn from rewards cut to [-1, 1]
    life_ends_episode: bool = False,  # Atari convention: learn as if a lost life were the end
    stop_at: float | None = None,  # stop once recent games average this score
    stop_games: int = 16,  # how many games count as recent
    start: int = 0,  # steps that are done already, when resuming
    seed: int = 0,
    log: Callable[..., bool | None] | None = None,  # log(step, score, **stats); True stops
) -> list[float]:
    """Train `net` in place and return each game's raw score. A seed fixes a one-worker run only."""
    if multiprocessing.current_process().name == WORKER:  # it is importing a script with no guard
        sys.exit(NO_GUARD)
    workers = min(nn.cores(), MAX_WORKERS) if workers is None else workers
    nn.check_whole(1, MAX_WORKERS, workers=workers)
    nn.check_whole(1, 256, envs=envs)
    nn.check_whole(1, 10_000, t_max=t_max)
    nn.check_whole(1, 100_000, envs_times_t_max=envs * t_max)
    nn.check_whole(0, seed=seed, start=start)
    nn.check_real(0, 1, gamma=gamma, gae=gae)
    nn.check_real(0, 1000, entropy=entropy)
    with contextlib.closing(make_env()) as env:
        outputs, spec = policy_outputs(env.action_space) + 1, env.unwrapped.spec
        if net.predict([env.reset(seed=int(seed))[0]]).shape != (1, outputs):
            raise ValueError(f"net must output {outputs} values, with V last: use a3c.build")

    def job(rank: int, shared: Shared) -> Reports:
        """Give a worker its own games, random numbers and network."""
        if spec:
            gym.registry.setdefault(spec.id, spec)  # a new process knows no id from a notebook
        rng = np.random.default_rng([seed, start, rank])
        rules = clip_rewards, life_ends_episode
        games = [nn.Game(make_env(), int(rng.integers(2**31)), *rules) for _ in range(envs)]
        try:
            yield from worker(rank, shared, net.copy(), games, rng, t_max, gamma, gae, entropy)
        finally:
            for game in games:
                game.env.close()

    schedule = start, steps, optimizer or nn.RMSProp(net.params, LR), lr, lr_end
    run = nn.Progress(*schedule, stop_at, stop_games, log, workers=workers)
    if run.stopped or start >= steps:
        return []
    run.stop_games += workers * envs - 1  # the games under way were partly played by older weights
    shared = Shared(nn.Progress(*schedule, None, 1, None), workers)
    shared.run.lr *= min(1, math.sqrt(2 / workers))  # more workers make staler gradients
    reports = job(0, shared) if workers == 1 else from_processes(job, shared, workers)
    with shared.lend(net), contextlib.closing(reports):
        for played, scores, stats in reports:
            run.step += played
            run.report(None, stats)
            for score in scores:
                if not run.stopped:
                    run.game_over(score)
            shared.on_trial[0] = run.stopped or bool(run.streak)  # can it reach stop_at again?
            if run.stopped:
                break
    return run.scores


def build(
    env: gym.Env,
    *,
    hidden: Sequence[int] = (64,),  # widths of the dense layers
    conv: Sequence[tuple[int, int, int]] = (),  # filters:kernel:stride of each convolution
    still: float = 1.0,  # images: the weight of the newest frame, beside what has moved
    pool: int = 0,  # addition: sum up the last convolution in this many waves a side
    seed: int = 0,
) -> nn.Network:
    """An actor and a critic side by side. With convolutions, which are costly, they are one."""
    outputs = policy_outputs(env.action_space)
    if conv:
        return nn.for_environment(env, outputs + 1, hidden, conv, seed, still, pool)
    actor = nn.for_environment(env, outputs, hidden, conv, seed, still)
    return nn.Parallel(actor, nn.for_environment(env, 1, hidden, conv, seed + 1, still))


def act(net: nn.Network, observation: Any, action_space: Any, rng: object = None) -> Any:
    """The greedy action: the likeliest one or, if it is continuous, the policy's mean."""
    policy = policy_for(action_space)(net.predict([observation])[:, :-1])
    return policy.actions(policy.likeliest(), action_space)[0]


def action_values(net: nn.Network, observations: Any, n_actions: int) -> Array:
    return nn.softmax(net.predict(observations)[:, :n_actions])


# Sharing memory between processes

SPAWN = multiprocessing.get_context("spawn")  # the one method that every system has
WORKER, NO_GUARD, MAX_WORKERS = "a3c worker", 86, 60  # Windows can wait on about 60 pipes


class Shared:
    """What all the workers see: the weights θ, the optimizer's statistics, and the counter T.

    While the agent is `on_trial` for stop_at, they play its likeliest actions and do not learn.
    """

    def __init__(self, run: nn.Progress, workers: int) -> None:
        self.run, self.start = run, run.step
        counts = np.zeros((2, workers), np.int64)  # a column each, so that no count is ever lost
        self.private = [counts, np.zeros(1, bool), run.optimizer.params, *run.optimizer.state]
        self.memory = [to_shared_memory(array.tobytes()) for array in self.private]

    def attach(self, memory: list[Any]) -> None:
        """From now on, work on these blocks of memory."""
        pairs = zip(memory, self.private, strict=True)
        arrays = [np.frombuffer(block, like.dtype).reshape(like.shape) for block, like in pairs]
        self.counts, self.on_trial, self.params, *self.run.optimizer.state = arrays
        self.run.optimizer.params = self.params

    def __getstate__(self) -> dict[str, Any]:
        """A pickled array is a private copy. So a worker gets `memory` apart, and attaches it."""
        return {"run": self.run, "start": self.start, "private": self.private}

    @property
    def T(self) -> int:
        return self.start + int(self.counts[0].sum())

    @property
    def updates(self) -> int:
        return int(self.counts[1].sum())

    def update(self, rank: int, grads: Array | None, steps: int) -> None:
        self.run.step = min(self.T, self.run.steps)  # sets the learning rate
        if grads is not None and not self.on_trial[0]:
            self.run.descend(grads)
        self.counts[:, rank] += steps, 1

    @contextlib.contextmanager
    def lend(self, net: nn.Network) -> Iterator[None]:
        """Within the block, the caller's network and optimizer are the shared ones."""
        optimizer, (params, *state) = self.run.optimizer, self.private[2:]
        self.attach(self.memory)
        net.bind(self.params, net.grads)
        try:
            yield
        finally:
            for own, array in zip((params, *state), (self.params, *optimizer.state), strict=True):
                own[:] = array
            optimizer.params, optimizer.state = params, state
            net.bind(params, net.grads)


def to_shared_memory(data: bytes) -> Any:
    block = SPAWN.RawArray("B", len(data))
    memoryview(block).cast("B")[:] = data
    return block


def from_processes(job: Callable[[int, Shared], Reports], shared: Shared, workers: int) -> Reports:
    """Run the job in each of several processes, and yield their reports as they come."""
    cargo: Any = job, shared
    parcel = pickle.dumps(gym.vector.utils.CloudpickleWrapper(cargo))  # lambdas and all
    memory = [to_shared_memory(parcel), *shared.memory]
    processes: dict[Any, Any] = {}  # by the pipe that each reports through
    try:
        with for_new_processes():
            for rank in range(workers):
                inbox, outbox = SPAWN.Pipe(duplex=False)
                process = SPAWN.Process(target=serve, args=(rank, memory, outbox), name=WORKER)
                with outbox:
                    process.start()
                processes[inbox] = process
        while running := [inbox for inbox in processes if not inbox.closed]:
            for ready in multiprocessing.connection.wait(running):
                yield from receive(ready, processes[ready])
    finally:
        for inbox in processes:
            inbox.close()  # which tells its worker to stop
        deadline = time.monotonic() + 2
        for process in processes.values():
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()


def receive(inbox: Any, process: Any) -> list[Report]:
    try:
        message = inbox.recv()
    except (EOFError, OSError):  # the worker is gone, and did not say that it had finished
        process.join(2)
        if process.exitcode == NO_GUARD:
            guard = 'if __name__ == "__main__":'
            raise ValueError(f"each worker imports your script: call train under {guard}") from None
        cause = f"a worker was killed or crashed (exit code {process.exitcode})"
        raise ChildProcessError(f"{cause}: if memory ran out, use fewer workers") from None
    if isinstance(message, Exception):
        raise message
    if message is None:
        inbox.close()
    return message or []


@nn.one_thread()
@np.errstate(all="ignore")
def serve(rank: int, memory: list[Any], outbox: Any) -> None:
    """A worker's process. Only scores, losses and errors go through its pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which saves first
    threading.Thread(target=end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")  # the parent has made an environment, and shown them once
    last: Exception | None = None
    try:
        job, shared = pickle.loads(memory[0]).fn
        shared.attach(memory[1:])
        news, due = [], 0.0
        for report in job(rank, shared):
            news.append(report)
            if time.monotonic() > due:  # in bundles, so that the parent mostly sleeps
                outbox.send(news)
                news, due = [], time.monotonic() + 0.01
        outbox.send(news)
    except FloatingPointError as error:
        last = error
    except Exception:
        last = RuntimeError(f"worker {rank} failed:\n{traceback.format_exc()}")
    with contextlib.suppress(OSError):  # the parent has closed the pipe: it wants no more
        outbox.send(last)


def end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextlib.contextmanager
def for_new_processes() -> Iterator[None]:
    """Processes that start within the block use one BLAS thread, and ignore Ctrl-C from birth."""
    with contextlib.ExitStack() as undo:
        for name in ("OPENBLAS_NUM", "OMP_NUM", "MKL_NUM", "VECLIB_MAXIMUM"):
            name, before = f"{name}_THREADS", os.environ.get(f"{name}_THREADS")
            restore = os.environ.pop if before is None else partial(os.environ.__setitem__)
            undo.callback(restore, name, before)
            os.environ[name] = "1"
        if threading.current_thread() is threading.main_thread():
            undo.callback(
                signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)
            )
        yield


LR = 4e-3
# A row of settings per task, or else per kind of task. The rest are train's and build's defaults.
# fmt: off
CARTPOLE = dict(hidden=[32], lr=1e-2, t_max=32)
VECTOR = dict(lr=2e-3, hidden=[64, 64], envs=8, entropy=0.01, gae=0.9)
IMAGE = dict(size=48, frames=3, conv=[(16, 4, 4), (32, 4, 2)], hidden=[256], steps=1_500_000,
             lr=1e-3, envs=8, t_max=12, entropy=0.01, gae=0.9)
ATARI = dict(IMAGE, size=64, frames=2, still=0.1, pool=6, hidden=[128, 128], steps=3_000_000,
             clip_rewards=True, life_ends_episode=True)
PRESETS: dict[str, dict[str, Any]] = {
    "CartPole-v1": dict(CARTPOLE, stop_at=500),
    "CartPole-v0": dict(CARTPOLE, stop_at=200),
    "Pendulum": dict(VECTOR, steps=200_000, lr=3e-3, t_max=4, gamma=0.9, entropy=0.05, gae=0.5),
    "Pong": dict(IMAGE, stop_at=19.5, stop_games=40),
    "Atari": ATARI,
    "image": IMAGE,
    "vector": VECTOR,
}
# fmt: on


def unused(settings: dict[str, Any]) -> dict[str, str]:
    return {} if settings["conv"] else {"pool": "without --conv"}


if __name__ == "__main__":
    try:
        import experiment
    except ModuleNotFoundError as error:
        if len(sys.argv) > 1:
            sys.exit(f"error: {error}: flags need experiment.py, environments.py and display.py")
        settings = dict(PRESETS["CartPole-v1"])
        net = build(gym.make("CartPole-v1"), hidden=settings.pop("hidden"))
        scores = train(lambda: gym.make("CartPole-v1"), net, **settings)
        print(f"CartPole, {len(scores)} training games; the last scores:", *scores[-10:])
    else:
        experiment.main(build, train, act, PRESETS)
