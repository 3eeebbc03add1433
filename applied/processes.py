"""a3c.py's workers as processes: what they share, how they report, and how they end."""

import contextlib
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
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

import nn
from applied.driver import Driver, reuse_memory
from applied.games import Tally
from applied.wrapper_state import State
from nn import Array, BadInput

type Report = tuple[int, list[float], dict[str, float], State]  # steps, scores, the last losses
type Job = Callable[[int, Shared, Tally], Iterator[Report]]  # of the worker with this rank

SPAWN = multiprocessing.get_context("spawn")  # the one way to start a process that all systems have
WORKER, NO_GUARD = "a3c worker", 86
STOP_SIGNALS = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]
THREAD_VARIABLES = [
    f"{name}_THREADS" for name in ("OPENBLAS_NUM", "OMP_NUM", "MKL_NUM", "VECLIB_MAXIMUM")
]


class Shared:
    """What all the workers see: the weights θ, the counter T and the schedule.

    Each worker keeps its optimizer's running means to itself, since two that wrote to them at once
    could lose a large gradient's square and take a huge step. The first worker's are saved.
    """

    def __init__(self, optimizer: nn.SGD, workers: int) -> None:
        self.optimizer = optimizer
        self.counts = np.zeros((2, workers), np.int64)  # a column each, so no count is ever lost
        self.schedule = np.zeros(2)  # the learning rate, and the share of the run that is done
        self.layout = [self.counts, self.schedule, optimizer.params, *optimizer.state]

    def allocate(self) -> list[Any]:
        blocks = [SPAWN.RawArray("B", array.nbytes) for array in self.layout]
        for view, array in zip(self.views(blocks), self.layout, strict=True):
            view[...] = array
        return blocks

    def views(self, blocks: list[Any]) -> list[Array]:
        pairs = zip(blocks, self.layout, strict=True)
        return [np.frombuffer(block, like.dtype).reshape(like.shape) for block, like in pairs]

    def attach(self, blocks: list[Any], rank: int) -> None:
        """From now on, work on these blocks of memory."""
        self.counts, self.schedule, self.optimizer.params, *state = self.views(blocks)
        self.optimizer.state = state if rank == 0 else [array.copy() for array in state]

    lr = property(lambda self: self.schedule.item(0))
    done = property(lambda self: self.schedule.item(1))
    updates = property(lambda self: int(self.counts[1].sum()))


def leave_if_a_worker() -> None:
    """A worker imports the user's script. If that trains again, it has no `__main__` guard."""
    if multiprocessing.current_process().name == WORKER:
        sys.exit(NO_GUARD)


def gather(run: Driver, job: Job, workers: int) -> Iterator[dict[str, float]]:
    """The driver's loop: tell the workers its schedule, and take in their weights and reports."""
    shared, theirs = Shared(run.optimizer, workers), list[Array]()
    if workers == 1:
        reports = job(0, shared, Tally(deadline=run.tally.deadline))
    else:
        blocks = shared.allocate()
        reports = from_processes(job, shared, blocks, workers)
        shared.counts, shared.schedule, *theirs = shared.views(blocks)
    with contextlib.closing(reports):  # type: ignore[type-var]
        while True:
            shared.schedule[:] = run.optimizer.lr, run.done
            steps, scores, stats, state = next(reports)
            for array, source in zip(shared.layout[2:], theirs, strict=False):
                array[...] = source
            run.tally.steps += steps
            run.tally.scores += scores
            run.judge.state = state or run.judge.state
            yield stats


def from_processes(job: Job, shared: Shared, blocks: list[Any], workers: int) -> Iterator[Report]:
    """Run the job in each of several processes, and yield their reports as they come."""
    cargo: Any = job, shared
    parcel = pickle.dumps(gym.vector.utils.CloudpickleWrapper(cargo))  # lambdas and all
    processes: dict[Any, Any] = {}  # by the pipe that each reports through
    try:
        with for_new_processes():
            memory = SPAWN.RawArray("c", parcel)
            for rank in range(workers):
                inbox, outbox = SPAWN.Pipe(duplex=False)
                arguments = rank, memory, blocks, outbox
                process = SPAWN.Process(target=serve, args=arguments, name=WORKER)
                with outbox:
                    process.start()
                processes[inbox] = process
        while True:
            ready = multiprocessing.connection.wait(list(processes), timeout=1)
            yield from (receive(inbox, processes[inbox]) for inbox in ready)
            if not ready:
                yield 0, [], {}, {}  # so that the driver can look at its clock
    finally:
        for process in processes.values():
            process.kill()  # it holds no lock, and nothing that is not shared
            process.join()


def receive(inbox: Any, process: Any) -> Report:
    try:
        message = inbox.recv()
    except EOFError, OSError:
        process.join(2)
        if process.exitcode == NO_GUARD:
            guard = 'if __name__ == "__main__":'
            raise BadInput(f"each worker imports your script: call train under {guard}") from None
        cause = f"a worker was killed or crashed (exit code {process.exitcode})"
        advice = "if memory ran out, use fewer workers" if process.exitcode == -9 else "see above"
        raise ChildProcessError(f"{cause}: {advice}") from None
    if isinstance(message, Exception):
        raise message
    return message


@nn.one_thread()
@np.errstate(all="ignore")
def serve(rank: int, parcel: Any, blocks: list[Any], outbox: Any) -> None:
    """A worker's process. Only counts, scores, losses and errors go through its pipe."""
    for number in STOP_SIGNALS:  # they are for the parent, which saves first
        signal.signal(number, signal.SIG_IGN)
    warnings.simplefilter("ignore")  # the parent has made an environment, and shown them once
    reuse_memory()
    parent: Any = multiprocessing.parent_process()
    watch = threading.Thread(target=lambda: (parent.join(), os._exit(1)), daemon=True)
    watch.start()
    try:
        job, shared = pickle.loads(parcel.raw).fn
        shared.attach(blocks, rank)
        steps, scores, began, due = 0, list[float](), time.monotonic(), 0.0
        for more_steps, more_scores, stats, state in job(rank, shared, Tally()):
            steps, scores = steps + more_steps, scores + more_scores
            if (age := time.monotonic() - began) > due:  # ever rarer, so the parent mostly sleeps
                outbox.send((steps, scores, stats, state if rank == 0 else {}))
                steps, scores, due = 0, [], age + min(0.02 + age / 200, 0.5)
        outbox.send((steps, scores, {}, {}))
    except (BadInput, FloatingPointError) as error:
        outbox.send(error)
    except Exception:
        outbox.send(RuntimeError(f"worker {rank} failed:\n{traceback.format_exc()}"))
    watch.join()


@contextlib.contextmanager
def for_new_processes() -> Iterator[None]:
    """Processes that start within the block use one BLAS thread, and leave signals to us."""
    with contextlib.ExitStack() as undo:
        for name in THREAD_VARIABLES:
            restore: Any = os.environ.__setitem__ if name in os.environ else os.environ.pop
            undo.callback(restore, name, os.environ.get(name))
            os.environ[name] = "1"
        vars(sys.modules["__main__"]).setdefault("__spec__", None)  # IPython's %run deletes it
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield
