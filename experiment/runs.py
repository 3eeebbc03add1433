"""A run and its folder: progress, checkpoints, the curve, stopping and resuming."""

import contextlib
import functools
import importlib.metadata
import json
import math
import platform
import random
import re
import shutil
import signal
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import environments
import nn
from experiment import agents, files, plots, terminal
from experiment.checkpoints import Checkpoint, plain
from experiment.settings import Chapter, choose, name_of, pick, show
from nn import Settings

SAVE_EVERY = 15.0  # seconds


def run(
    module: ModuleType | Chapter,
    *,
    out: str | Path | None = None,
    resume: str | Path | None = None,
    minutes: float | None = None,
    episodes: int | None = None,
    **given: Any,
) -> "Run":
    """A chapter's command as a call, with its flags as keywords. `env` may also be a function."""
    nn.check_real(1e-6, minutes=minutes)
    nn.check_whole(1, 1_000_000, episodes=1 if episodes is None else episodes)
    chapter = module if isinstance(module, Chapter) else Chapter.of(vars(module))
    if resume:
        saved, settings = agents.open_run(chapter, Path(resume), given)
    else:
        saved, settings = None, choose(chapter, given)
    seed_globals(settings["seed"])
    result = Run(chapter, settings, saved, Path(out) if out else None, minutes)
    with result.lock:
        result.train()
        result.score(episodes)
    return result


def seed_globals(seed: int) -> None:
    """For tasks that draw from `random` or `np.random`, and not from their own np_random."""
    nn.check_whole(0, seed=seed)
    random.seed(int(seed))
    np.random.seed(seed % 2**32)  # noqa: NPY002


class Run:
    """One spell of training. Afterwards, see `net`, `scores`, `eval_scores` and `folder`."""

    def __init__(
        self,
        chapter: Chapter,
        settings: Settings,
        saved: Checkpoint | None,
        out: Path | None,
        minutes: float | None,
    ) -> None:
        self.chapter, self.settings, self.out, self.minutes = chapter, settings, out, minutes
        self.env, self.net = agents.make_agent(chapter, settings, saved)
        self.optimizer = nn.OPTIMIZERS[settings["optimizer"]](self.net.params)
        self.step, self.seconds = (saved.step, saved.seconds) if saved else (0, 0.0)
        self.games: list[Sequence[float]] = []  # rows of (step, seconds, score)
        self.stats: dict[str, list[Sequence[float]]] = {}  # rows of (step, value)
        self.eval_scores: list[float] = []
        self.in_place = saved.path.parent if saved and not out else None
        self.folder, self.facts = Path(), dict[str, float]()
        self.name = environments.labels(self.env)[0]
        self.begun, self.interrupted, self.lock = False, False, contextlib.ExitStack()
        if saved:
            self.resume(saved)

    @property
    def scores(self) -> list[float]:
        return [score for _, _, score in self.games]

    @functools.cached_property
    def by_chance(self) -> list[float]:
        return agents.random_scores(self.env)

    def resume(self, saved: Checkpoint) -> None:
        before = saved.settings
        if isinstance(self.settings["env"], str):
            own = choose(self.chapter, {}, before)
            if any(own[name] != self.settings[name] for name in ("env", "sticky")):
                raise ValueError(
                    f"{saved.path} is a run on another task: leave out --env, --sticky"
                )
        unscored = self.in_place and not read_summary(self.in_place).get("eval_scores")
        if saved.step >= self.settings["steps"] and not unscored:
            raise ValueError(f"{saved.path} is at step {saved.step:,} already: raise --steps")
        if self.in_place and saved.path.name != "checkpoint.npz":
            raise ValueError(f"{saved.path} is not in a run folder of its own: add --out DIR")
        self.net.kept = self.net.params.copy()
        for group, targets in ("latest", [self.net.params]), ("optimizer", self.optimizer.state):
            if saved.group(group):  # shipped agents are weights only
                saved.restore(saved.group(group), targets)
        self.games = saved.arrays["games"].tolist()
        stats = {name: rows for name, rows in saved.arrays.items() if name.startswith("stats/")}
        self.stats = {name.removeprefix("stats/"): rows.tolist() for name, rows in stats.items()}

    def train(self) -> None:
        options = pick(self.settings, self.chapter.train) | {"start": self.step, "log": self.log}
        options |= {"minutes": self.minutes} if self.minutes else {}
        make = functools.partial(agents.make_env, self.settings, self.chapter.first.get("wrapper"))
        try:
            with on_stop_signals(self.interrupt):
                self.chapter.train(make, self.net, self.optimizer, **options)
        except FloatingPointError as error:
            if np.isfinite(self.net.params).all():  # the driver has put the best agent back
                self.net.latest = None
                self.optimizer = type(self.optimizer)(self.net.params)
                self.save()
            error.add_note(f"{self.folder} keeps the last good checkpoint")
            raise
        except BaseException as error:
            if self.begun:
                self.save()
                error.add_note(self.how_to_go_on())
            raise
        self.save()
        self.show_progress(end="\n")
        if self.interrupted:
            print(self.how_to_go_on())
            raise KeyboardInterrupt

    def score(self, episodes: int | None) -> None:
        try:
            self.draw()
            if self.step < self.settings["steps"]:
                timed = self.seconds - self.first_seconds >= 60 * (self.minutes or math.inf)
                goal = self.settings.get("stop_at")
                solved = f"the agent averages {goal} (--stop-at none goes on)"
                print(f"stopped      {'time is up' if timed else solved}")
            curve = self.folder / "curve.png"
            print(f"trained      {self.step:,} steps in {self.seconds:.1f} s; see {curve}")
            agent, seed = (self.env, self.net, self.chapter.act), self.settings["seed"]
            episodes = episodes or agents.usual_episodes(self.env)
            self.eval_scores = agents.evaluate(*agent, episodes=episodes, seed=seed)
        except KeyboardInterrupt:
            command = command_line(self.chapter, "--evaluate", self.folder)
            print(f"the agent is trained and saved. To score it: {command}")
            raise
        self.summarise()
        agents.verdict(self.eval_scores, self.by_chance)
        print(agents.closing_line(self.eval_scores))

    def interrupt(self, number: int, frame: object) -> None:
        if not self.begun or (self.interrupted and number == signal.SIGINT):
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the last trial
        self.interrupted = True

    def begin(self, facts: Settings) -> None:
        """At the first call of `log`, `train` has accepted its settings: now take the folder."""
        stem = f"{self.chapter.path.stem}-{self.name}"
        self.folder, self.facts = self.in_place or files.claim_folder(self.out, stem), facts
        self.lock.enter_context(files.locked(self.folder))
        self.save()
        self.first_step, self.first_seconds, self.begun = self.step, self.seconds, True
        agents.describe(self.env, self.net)
        shown = pick(self.settings, self.chapter.build) | pick(self.settings, self.chapter.train)
        shown = {"optimizer": self.settings["optimizer"], **shown}
        words = " ".join(f"{name}={show(value)}" for name, value in shown.items())
        lines = textwrap.wrap(words, 66, break_on_hyphens=False)
        print("settings    ", "\n             ".join(lines))
        for name, value in facts.items():
            print(f"{name.replace('_', ' '):<12} {value:,.0f}")
        print(f"run folder   {self.folder}")
        chores: list[Callable[[], None]] = [self.save, self.draw]
        self.due = dict.fromkeys(chores, self.seconds + SAVE_EVERY)
        self.pause = 0.2 if is_live() else 10.0
        self.next_line, self.next_stats = self.seconds + self.pause, self.step
        self.began_at = time.monotonic()

    def log(self, step: int, score: float | None = None, **stats: float) -> bool:
        if not self.begun:
            self.begin(stats)
        self.step, self.seconds = step, self.first_seconds + time.monotonic() - self.began_at
        if score is not None:
            self.games.append((step, self.seconds, score))
        if stats and step > self.next_stats:
            self.next_stats = step + step // 500  # ever further apart, so that memory stays flat
            for name, value in stats.items():
                self.stats.setdefault(name, []).append((step, value))
        if self.seconds >= self.next_line:
            self.next_line = self.seconds + self.pause
            self.show_progress()
        for chore, due in self.due.items():
            if self.seconds >= due or (self.interrupted and chore == self.save):
                started = time.monotonic()
                with files.warning_only():  # the disk may have room again by the next time
                    chore()
                cost = time.monotonic() - started  # and each may take 1% of the run
                self.due[chore] = self.seconds + max(SAVE_EVERY, 100 * cost)
        return self.interrupted

    def show_progress(self, end: str = "") -> None:
        total, spent = max(self.settings["steps"], self.step), self.seconds - self.first_seconds
        speed = (self.step - self.first_step) / max(spent, 1e-9)
        allowed = max(60 * (self.minutes or math.inf) - spent, 0)
        left = round(min((total - self.step) / max(speed, 1e-3), allowed))
        recent = [score for _, _, score in self.games[-10:]]
        score = terminal.score_text(sum(recent) / len(recent)) if recent else "-"
        line = (
            f"[{'#' * (10 * self.step // total):<10}] {self.step:,}/{total:,}  {speed:,.0f} steps/s"
            f"  score {score}  {left // 60}:{left % 60:02} left"
        )
        width = shutil.get_terminal_size().columns - 3  # room for the ^C that a terminal echoes
        text = "\r" + line[:width].ljust(width) + end if is_live() else line + "\n"
        try:
            print(text, end="", flush=True)
        except OSError:  # the terminal is closed, or the pipe
            terminal.silence()
            self.interrupted = True

    def save(self) -> None:
        """Write the checkpoint, then the files that are made from it."""
        net = self.net
        latest = net.params if net.latest is None else net.latest
        if not np.isfinite(latest).all():
            raise FloatingPointError("the weights turned NaN, and were not saved: lower --lr")
        groups = {
            "weights": [net.params if net.kept is None else net.kept, *net.constants],
            "latest": [latest],
            "optimizer": self.optimizer.state,
        }
        arrays = {f"{name}/{i}": a for name, group in groups.items() for i, a in enumerate(group)}
        arrays |= {f"stats/{name}": np.array(rows) for name, rows in self.stats.items()}
        arrays["games"] = np.reshape(self.games, (-1, 3))
        header = self.chapter.path.name, self.step, self.seconds, self.saved_settings
        Checkpoint(self.folder / "checkpoint.npz", *header, arrays).save()
        rows = [f"{step:.0f},{seconds:.3f},{score:.12g}\n" for step, seconds, score in self.games]
        with files.warning_only():  # Windows locks a file that is open in a spreadsheet
            files.write_text(self.folder / "scores.csv", "".join(["step,seconds,score\n", *rows]))
        self.summarise()

    @property
    def saved_settings(self) -> Settings:
        return self.settings | {"env": name_of(self.settings["env"])}

    def summarise(self) -> None:
        summary = {
            "script": self.chapter.path.name,
            "steps": self.step,
            "seconds": round(self.seconds, 3),
            **self.facts,
            "protocol": environments.protocol(self.env),
            "settings": self.saved_settings,
            "versions": versions(),
            "eval_scores": self.eval_scores,
        }
        with files.warning_only():
            text = json.dumps(summary, indent=2, default=plain)
            files.write_text(self.folder / "summary.json", text)

    def draw(self) -> None:
        title = f"{self.chapter.path.name} on {self.name}, seed {self.settings['seed']}"
        lines = {"random play": np.mean(self.by_chance), "goal": self.settings.get("stop_at")}
        figure = plots.curve(title, np.reshape(self.games, (-1, 3)), self.stats, lines)
        with files.warning_only():
            plots.save(figure, self.folder / "curve.png")

    def how_to_go_on(self) -> str:
        command = command_line(self.chapter, "--resume", self.folder)
        return f"saved at step {self.step:,}. To go on: {command}"


def is_live() -> bool:
    """Whether a line can be printed over: in a terminal or a notebook."""
    return sys.stdout.isatty() or "ipykernel" in sys.modules


@contextlib.contextmanager
def on_stop_signals(handler: Any) -> Iterator[None]:
    """Catch Ctrl-C, a request to end, and a closed terminal, unless it is ignored, as by nohup."""
    names = [name for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    with contextlib.ExitStack() as undo:
        for name in names if threading.current_thread() is threading.main_thread() else []:
            number = getattr(signal, name)
            if name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                undo.callback(signal.signal, number, signal.signal(number, handler))
        yield


def command_line(chapter: Chapter, action: str, folder: Path) -> str:
    script = sys.argv[0] if Path(sys.argv[0]).name == chapter.path.name else chapter.path.name
    words = "python", script, action, str(folder)
    return " ".join(word if re.fullmatch(r"[\w./\\:=+-]+", word) else f'"{word}"' for word in words)


def read_summary(folder: Path) -> Settings:
    """A run's summary.json, or nothing if it has none."""
    try:
        return dict(json.loads((folder / "summary.json").read_bytes()))
    except (OSError, ValueError):
        return {}


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in "numpy", "gymnasium", "ale-py", "matplotlib":
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found
