"""a3c.py's workers: what they share, and how they report to the driver."""

import contextlib
import dataclasses
import multiprocessing.connection
import pickle
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from applied.driver import Driver
from applied.games import Tally
from applied.processes import Team, copy_all, pack
from applied.wrapper_state import State
from nn import Array

type Report = tuple[int, list[float], dict[str, float], State]  # steps, scores, the last losses
type Job = Callable[[int, Shared, Tally], Iterator[Report]]  # of the worker with this rank


class Shared:
    """What all the workers see: the weights θ, the counter T and the schedule.

    Each worker keeps its optimizer's running means to itself, since two that wrote to them at once
    could lose a large gradient's square and take a huge step. The first worker's are saved.
    """

    def __init__(self, optimizer: nn.SGD, workers: int) -> None:
        self.optimizer, self.workers = optimizer, workers
        self.counts = np.zeros((2, workers), np.int64)  # a column each, so no count is ever lost
        self.schedule = np.zeros(2)  # the learning rate, and the share of the run that is done

    def attach(self, arrays: list[Array], rank: int) -> None:
        """From now on, work on these arrays."""
        self.counts, self.schedule, self.optimizer.params, *state = arrays
        self.optimizer.state = state if rank == 0 else [array.copy() for array in state]

    lr = property(lambda self: self.schedule.item(0))
    done = property(lambda self: self.schedule.item(1))
    updates = property(lambda self: int(self.counts[1].sum()))


def gather(run: Driver, job: Job, workers: int) -> Iterator[dict[str, float]]:
    """The driver's loop: tell the workers its schedule, and take in their reports."""
    shared = Shared(run.optimizer, workers)
    if workers == 1:
        reports = job(0, shared, Tally(deadline=run.tally.deadline))
    else:
        reports = from_processes(job, shared)
    with contextlib.closing(reports):  # type: ignore[type-var]
        while True:
            shared.schedule[:] = run.optimizer.lr, run.done
            steps, scores, stats, state = next(reports)
            run.tally.steps += steps
            run.tally.scores += scores
            run.judge.state = state or run.judge.state
            yield stats


def from_processes(job: Job, shared: Shared) -> Iterator[Report]:
    """Yield the workers' reports as they come, and keep our optimizer up to date with theirs."""
    ours, specs = [shared.optimizer.params, *shared.optimizer.state], own_ids()

    def work(rank: int, arrays: list[Array], pipe: Any) -> None:
        for name, spec in specs.items():
            with contextlib.suppress(ImportError):  # it need not be the task of this run
                gym.registry[name] = pickle.loads(spec)
        shared.attach(arrays, rank)
        steps, scores, began, due = 0, list[float](), time.monotonic(), 0.0
        for more_steps, more_scores, stats, state in job(rank, shared, Tally()):
            steps, scores = steps + more_steps, scores + more_scores
            if (age := time.monotonic() - began) > due:  # ever rarer, so the parent mostly sleeps
                pipe.send((steps, scores, stats, state if rank == 0 else {}))
                steps, scores, due = 0, [], age + min(0.02 + age / 200, 0.5)
        pipe.send((steps, scores, {}, {}))

    team = Team(work, [shared.counts, shared.schedule, *ours], shared.workers)
    with contextlib.closing(team):
        shared.counts, shared.schedule, *theirs = team.arrays
        while True:
            ready = multiprocessing.connection.wait(list(team.processes), timeout=1)
            reports = [team.receive(pipe) for pipe in ready]
            copy_all(theirs, ours)
            yield from reports or [(0, [], {}, {})]  # so that the driver can look at its clock


def own_ids() -> dict[str, bytes]:
    """The tasks that the user has registered. A new process would not know them."""
    specs = {}
    for name, spec in gym.registry.items():
        if str(spec.entry_point).startswith("__main__:"):
            maker: Any = gym.envs.registration.load_env_creator(str(spec.entry_point))
            spec = dataclasses.replace(spec, entry_point=maker)
        if not str(spec.entry_point).startswith(("gymnasium.", "ale_py.")):
            with contextlib.suppress(TypeError):  # such as one that holds an open file
                specs[name] = pack(spec)
    return specs
