"""Other processes: how they start, share arrays, report a failure, and end."""

import contextlib
import functools
import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAliasType

import cloudpickle  # it comes with Gymnasium
import numpy as np

import nn
from applied.driver import reuse_memory
from nn import Array, BadInput

type Job = Callable[[int, list[Array], Any], None]  # its rank, the shared arrays, and its pipe

SPAWN = multiprocessing.get_context("spawn")  # the one way to start a process that all systems have
STOP_SIGNALS = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]
THREAD_VARIABLES = [
    f"{name}_THREADS" for name in ("OPENBLAS_NUM", "OMP_NUM", "MKL_NUM", "VECLIB_MAXIMUM")
]


class Team:
    """Processes that each run `job`. They and we see the same `arrays`, which begin as copies."""

    def __init__(self, job: Job, arrays: Sequence[Array], size: int) -> None:
        blocks = [
            (x.shape, x.dtype, SPAWN.RawArray("B", x.nbytes), 0, np.empty_like(x).strides)
            for x in arrays
        ]
        self.arrays = [np.ndarray(*block) for block in blocks]
        copy_all(arrays, self.arrays)
        self.parcel = SPAWN.RawArray("c", pack(job))
        self.processes: dict[Any, Any] = {}  # by our end of the pipe to each
        try:
            with for_new_processes():
                for rank in range(size):
                    ours, theirs = SPAWN.Pipe()
                    process = SPAWN.Process(target=serve, args=(rank, self.parcel, blocks, theirs))
                    with theirs:
                        process.start()
                    self.processes[ours] = process
        except BaseException:  # such as a Ctrl-C that was held back meanwhile
            self.close()
            raise

    def receive(self, pipe: Any) -> Any:
        try:
            message = pipe.recv()
        except EOFError, OSError:
            self.processes[pipe].join(2)
            code = self.processes[pipe].exitcode
            cause = f"a worker was killed or crashed (exit code {code})"
            advice = "if memory ran out, use fewer workers" if code == -9 else "see above"
            raise ChildProcessError(f"{cause}: {advice}") from None
        if isinstance(message, Exception):
            raise message
        return message

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()  # it holds no lock, and nothing that is not shared
            process.join()


class Packer(cloudpickle.Pickler):
    """Packs lambdas, and all that a script or a notebook has defined, for another process."""

    def reducer_override(self, x: Any) -> Any:
        """Even cloudpickle would send only the names of these two."""
        if isinstance(x, TypeAliasType):
            return str, (x.__name__,)
        if isinstance(x, functools._lru_cache_wrapper) and x.__module__ == "__main__":
            return functools.cache, (x.__wrapped__,)
        return super().reducer_override(x)


def pack(x: Any) -> bytes:
    Packer(file := io.BytesIO()).dump(x)
    return file.getvalue()


def copy_all(sources: Sequence[Array], targets: Sequence[Array]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target[...] = source


@nn.one_thread()
@np.errstate(all="ignore")
def serve(rank: int, parcel: Any, blocks: list[Any], pipe: Any) -> None:
    """One process of a team. It ends when its parent does, whatever it is doing."""
    for number in STOP_SIGNALS:  # they are for the parent, which saves first
        signal.signal(number, signal.SIG_IGN)
    warnings.simplefilter("ignore")  # the parent has made an environment, and shown them once
    reuse_memory()
    parent: Any = multiprocessing.parent_process()
    watch = threading.Thread(target=lambda: (parent.join(), os._exit(1)), daemon=True)
    watch.start()
    with contextlib.suppress(OSError):  # the parent may be gone
        try:
            pickle.loads(parcel.raw)(rank, [np.ndarray(*block) for block in blocks], pipe)
        except (BadInput, FloatingPointError) as error:
            pipe.send(error)
        except Exception:
            pipe.send(RuntimeError(f"worker {rank} failed:\n{traceback.format_exc()}"))
    watch.join()


@contextlib.contextmanager
def for_new_processes() -> Iterator[None]:
    """Processes that start within the block use one BLAS thread, and leave signals to us.

    Nor do they run the user's script again, as they usually would: their job holds all they need.
    """
    with contextlib.ExitStack() as undo:
        for name in THREAD_VARIABLES:
            restore: Any = os.environ.__setitem__ if name in os.environ else os.environ.pop
            undo.callback(restore, name, os.environ.get(name))
            os.environ[name] = "1"
        undo.callback(sys.modules.update, __main__=sys.modules["__main__"])
        sys.modules["__main__"] = types.ModuleType("__main__")
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield
