"""Writing files so that nothing is ever lost: whole or not at all, and never over other work."""

import contextlib
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from nn import BadInput

type Writer = Callable[[IO[bytes]], object]


class CannotWrite(OSError):
    """The message names the file, the cause and the remedy."""


def replace(path: Path, write: Writer) -> None:
    """Write a file whole or not at all: a kill or a full disk leaves the old one as it was."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        advice = "free some space, close the file, or choose another place"
        raise CannotWrite(f"cannot write {path} ({error.strerror}): {advice}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    replace(path, lambda file: file.write(text.encode()))


@contextlib.contextmanager
def warning_only() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        print(f"warning: {error}", file=sys.stderr)


def claim_folder(out: Path | None, stem: str) -> Path:
    """Make an empty folder for a run: `out`, or else the next free runs/stem-N."""
    numbered = (Path("runs", f"{file_name(stem)}-{n}") for n in itertools.count(1))
    for folder in [out] if out else numbered:
        try:
            folder.mkdir(parents=True, exist_ok=bool(out))
            if all(path.name == ".lock" or path.suffix == ".partial" for path in folder.iterdir()):
                return folder
        except FileExistsError:
            continue
        except OSError as error:
            advice = "choose another folder with --out"
            raise BadInput(f"cannot make {folder} ({error.strerror}): {advice}") from error
    raise BadInput(f"{out} is taken: choose another --out, or go on from there with --resume")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system lifts the lock when we end, even by a kill."""
    with (folder / ".lock").open("wb") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            advice = "let it end, or add --out DIR to go on in another folder"
            raise BadInput(f"another run is using {folder}: {advice}") from None
        except OSError:
            pass  # some network drives have no locks, which is no reason not to train
        yield


def file_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", text)
