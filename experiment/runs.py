"""A run and its folder: progress, checkpoints, the curve, stopping and resuming."""

import contextlib
import functools
import importlib.metadata
import json
import math
import platform
import random
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import environments
from applied import wrapper_state
from applied.checks import check
from applied.games import Player
from applied.judge import Kept
from applied.settings import Chapter, Settings
from experiment import agents, files, plots
from experiment.checkpoints import Checkpoint, plain
from experiment.progress import Progress
from experiment.scores import score_text
from experiment.settings import chapter_of, choose, differences, in_use, name_of, show
from nn import BadInput

SAVE_EVERY = 15.0  # seconds


def run(
    module: ModuleType | Chapter,
    *,
    out: str | Path | None = None,
    resume: str | Path | None = None,
    minutes: float | None = None,
    episodes: int | None = None,
    **given: Any,
) -> Run:
    """A chapter's command as a call, with its flags as keywords. `env` may also be a function."""
    check(minutes=minutes, episodes=episodes)
    chapter = module if isinstance(module, Chapter) else chapter_of(module)
    if resume:
        saved, settings = agents.open_run(chapter, Path(resume), given)
    else:
        saved, settings = None, choose(chapter, given)
    seed_globals(settings["seed"])
    with Progress() as progress, contextlib.ExitStack() as at_the_end:
        result = Run(chapter, settings, saved, Path(out) if out else None, minutes, progress)
        result.train(at_the_end)
        result.score(episodes)
    return result


def seed_globals(seed: int) -> None:
    """For tasks that draw from `random` or `np.random`, and not from their own np_random."""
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
        progress: Progress,
    ) -> None:
        self.chapter, self.settings, self.out, self.minutes = chapter, settings, out, minutes
        self.env, self.net = agents.make_agent(chapter, settings, saved, minutes and 3 * minutes)
        self.optimizer = chapter.optimizer(settings["optimizer"], self.net.params)
        self.kept, self.progress, self.dropped = Kept(), progress, list[str]()
        self.step, self.seconds = (saved.step, saved.seconds) if saved else (0, 0.0)
        self.games: list[Sequence[float]] = []  # rows of (step, seconds, score)
        self.stats: dict[str, list[Sequence[float]]] = {}  # rows of (step, value)
        self.eval_scores: list[float] = []
        self.in_place = saved.path.parent if saved and not out else None
        self.folder, self.facts = Path(), dict[str, float]()
        self.name = environments.labels(self.env)[0]
        self.begun = self.interrupted = False
        if saved:
            self.resume(saved)

    @property
    def scores(self) -> list[float]:
        return [score for _, _, score in self.games]

    @functools.cached_property
    def by_chance(self) -> list[float]:
        return agents.random_scores(agents.env_maker(self.chapter, self.settings)())

    def resume(self, saved: Checkpoint) -> None:
        before = saved.settings
        if isinstance(self.settings["env"], str):
            own = choose(self.chapter, {}, before)
            if any(own[name] != self.settings[name] for name in ("env", "sticky")):
                raise BadInput(f"{saved.path} is a run on another task: leave out --env, --sticky")
        unscored = self.in_place and not read_summary(self.in_place).get("eval_scores")
        if saved.step >= self.settings["steps"] and not unscored:
            raise BadInput(f"{saved.path} is at step {saved.step:,} already: raise --steps")
        if self.in_place and saved.path.name != "checkpoint.npz":
            raise BadInput(f"{saved.path} is not in a run folder of its own: add --out DIR")
        self.kept = Kept(self.net.params.copy(), self.net.params.copy(), saved.named("wrappers"))
        for group, targets in ("latest", [self.kept.latest]), ("optimizer", self.optimizer.state):
            if saved.group(group):  # shipped agents are weights only
                saved.restore(saved.group(group), targets)
        self.games = saved.arrays["games"].tolist()
        self.stats = {name: rows.tolist() for name, rows in saved.named("stats").items()}
        self.dropped = [f"{x}={show(before[x])}" for x in before if x not in self.settings]

    def train(self, at_the_end: contextlib.ExitStack) -> None:
        options = in_use(self.chapter, self.settings, self.chapter.train_names)
        options |= dict(start=self.step, log=self.log, minutes=self.minutes, kept=self.kept)
        make = agents.env_maker(self.chapter, self.settings)
        self.at_the_end = at_the_end
        with on_stop_signals(self.interrupt):
            try:
                self.chapter.train(make, self.net, self.optimizer, **options)
                self.save()
            except FloatingPointError as error:
                if np.isfinite(self.net.params).all():  # the driver has put the best agent back
                    self.kept.latest = None
                    self.optimizer = type(self.optimizer)(self.net.params)
                    self.save()
                error.add_note(f"{self.folder} keeps the last good checkpoint")
                raise
            except BaseException as error:
                if self.begun:
                    self.save()
                    command = command_line(self.chapter, "--resume", self.folder)
                    error.add_note(f"saved at step {self.step:,}. To go on: {command}")
                    if isinstance(error, KeyboardInterrupt):
                        self.progress.finish(error.__notes__[-1])
                raise

    def score(self, episodes: int | None) -> None:
        progress, player = self.progress, Player(self.env, self.chapter.act)
        try:
            if self.step < self.settings["steps"]:
                timed = time.monotonic() - self.began_at >= 0.9 * 60 * (self.minutes or math.inf)
                solved = f"the agent averages {self.settings['stop_at']} (--stop-at none goes on)"
                progress.say("stopped", "time is up" if timed else solved)
            curve = self.folder / "curve.png"
            progress.say("trained", f"{self.step:,} steps in {self.seconds:.1f} s; see {curve}")
            progress.status = lambda: "scoring random play"
            self.draw()
            wrapper_state.restore(self.env, self.kept.state)
            seconds = self.minutes and max(6 * self.minutes, 5)
            self.eval_scores = agents.closing_games(
                player, self.net, self.settings["seed"], progress, episodes, seconds
            )
        except KeyboardInterrupt:
            command = command_line(self.chapter, "--evaluate", self.folder)
            progress.finish(f"the agent is trained and saved. To score it: {command}")
            raise
        self.summarise()
        agents.verdict(self.eval_scores, player.stuck, self.by_chance, progress)

    def interrupt(self, number: int, frame: object) -> None:
        """The first signal stops training. Any more would only cut the saving short."""
        if not self.interrupted:
            self.interrupted = True
            raise KeyboardInterrupt

    def begin(self, facts: Settings) -> None:
        """At the first call of `log`, `train` has accepted its settings: now take the folder."""
        stem, progress = f"{self.chapter.path.stem}-{self.name}", self.progress
        self.folder, self.facts = self.in_place or files.claim_folder(self.out, stem), facts
        self.at_the_end.enter_context(files.locked(self.folder))
        self.painter = self.at_the_end.enter_context(contextlib.closing(plots.Painter()))
        self.save()
        self.first_step, self.first_seconds = self.step, self.seconds
        self.began_at, self.begun, self.next_stats = time.monotonic(), True, self.step
        chores: list[Callable[[], None]] = [self.save, self.draw]
        self.due = dict.fromkeys(chores, self.seconds + SAVE_EVERY)
        agents.describe(self.env, self.net, progress)
        added, changed = differences(self.chapter, self.settings)
        progress.say_all("additions", added or ["none"])
        progress.say_all("settings", ["the chapter's own" + ", but" * bool(changed), *changed])
        if self.dropped:
            progress.say_all("dropped", [*self.dropped, "(these settings no longer exist)"])
        for name, value in facts.items():
            progress.say(name.replace("_", " "), f"{value:,.0f}")
        progress.say("run folder", str(self.folder))
        progress.status = self.status

    def log(self, step: int, score: float | None = None, **stats: float) -> None:
        if not self.begun:
            self.begin(stats)
        self.step, self.seconds = step, self.first_seconds + time.monotonic() - self.began_at
        if score is not None:
            self.games.append((step, self.seconds, score))
        if stats and step > self.next_stats:
            self.next_stats = step + step // 500  # ever further apart, so that memory stays flat
            for name, value in stats.items():
                self.stats.setdefault(name, []).append((step, value))
        for chore, due in self.due.items():
            if self.seconds >= due:
                started = time.monotonic()
                with files.warning_only():  # the disk may have room again by the next time
                    chore()
                cost = time.monotonic() - started  # and each may take 1% of the run
                self.due[chore] = self.seconds + max(SAVE_EVERY, 100 * cost)

    def status(self) -> str:
        if self.step >= self.settings["steps"]:
            return "comparing the last agent with the best so far"
        total, spent = self.settings["steps"], time.monotonic() - self.began_at
        if self.step == self.first_step:
            return f"starting, for {spent:.0f} s now"
        speed = (self.step - self.first_step) / spent
        allowed = max(60 * (self.minutes or math.inf) - spent, 0)
        left = round(min((total - self.step) / speed, allowed))
        recent = [score for _, _, score in self.games[-10:]]
        score = score_text(sum(recent) / len(recent)) if recent else "-"
        return (
            f"[{'#' * (10 * self.step // total):<10}] {self.step:,}/{total:,}  {speed:,.0f} steps/s"
            f"  score {score}  {left // 60}:{left % 60:02} left"
        )

    def save(self) -> None:
        """Write the checkpoint, then the files that are made from it."""
        net, kept = self.net, self.kept
        latest = net.params if kept.latest is None else kept.latest
        if not np.isfinite(latest).all():
            raise FloatingPointError("the weights turned NaN, and were not saved: lower --lr")
        groups = {
            "weights": [net.params if kept.best is None else kept.best, *net.constants],
            "latest": [latest],
            "optimizer": self.optimizer.state,
        }
        arrays = {f"{name}/{i}": a for name, group in groups.items() for i, a in enumerate(group)}
        arrays |= {f"stats/{name}": np.array(rows) for name, rows in self.stats.items()}
        arrays |= {f"wrappers/{name}": array for name, array in kept.state.items()}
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
        chance = np.mean(self.by_chance) if self.by_chance else None
        lines = {"random play": chance, "goal": self.settings["stop_at"]}
        games = np.reshape(self.games, (-1, 3))
        self.painter.draw(self.folder / "curve.png", title, games, self.stats, lines)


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
    except OSError, ValueError:
        return {}


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in "numpy", "gymnasium", "ale-py", "matplotlib":
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found
