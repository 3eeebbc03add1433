"""A line that says what a run is doing, so that no stage of it is silent."""

import _thread
import shutil
import sys
import textwrap
import threading
from collections.abc import Callable
from typing import Self

from experiment import terminal


class Progress:
    """Within a `with` block, a thread shows `status()` every so often. `say` prints above it."""

    def __init__(self) -> None:
        self.status: Callable[[], str] = lambda: "looking at the task, by random play"
        self.live = sys.stdout.isatty() or "ipykernel" in sys.modules  # a line can be printed over
        self.over, self.lock, self.shown = threading.Event(), threading.RLock(), 0

    def __enter__(self) -> Self:
        self.thread = threading.Thread(target=self.keep_showing, daemon=True)
        self.thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.over.set()
        self.thread.join()
        self.write("", end="")

    def keep_showing(self) -> None:
        while not self.over.wait(0.25 if self.live else 1.25):
            width = shutil.get_terminal_size().columns - 3  # room for the ^C that a terminal echoes
            with self.lock:
                if not self.over.is_set():
                    self.write(self.status()[:width], end="" if self.live else "\n")

    def say(self, label: str, text: str = "") -> None:
        self.write(f"{label:<12} {text}" if text else label)

    def finish(self, last_line: str) -> None:
        self.over.set()
        self.write(last_line)

    def say_all(self, label: str, words: list[str]) -> None:
        lines = textwrap.wrap(" ".join(words), 66, break_on_hyphens=False)
        self.say(label, ("\n" + 13 * " ").join(lines))

    def write(self, text: str, end: str = "\n") -> None:
        with self.lock:
            wipe = f"\r{' ' * self.shown}\r" if self.shown else ""
            self.shown = 0 if end else len(text)
            try:
                print(wipe + text, end=end, flush=True)
            except OSError:  # the terminal is closed, or the pipe: stop as for Ctrl-C
                terminal.silence()
                _thread.interrupt_main()
