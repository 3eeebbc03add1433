"""What surrounds a deep run: flags, progress, run folder, checkpoint, evaluation, playback, sweeps.

No learning happens here. An algorithm's file ends with `experiment.main(build, train, act,
PRESETS)`, and each keyword of `build` and `train` becomes a flag, with the comment beside it as
its help. Copy this file with environments.py, display.py and nn.py.

To get a trained agent back in your own code:

    import dqn
    import experiment

    env, net = experiment.load_agent("runs/dqn-CartPole-v1-1", dqn.build)
    scores = experiment.evaluate(env, net, dqn.act, episodes=20)
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import dataclasses
import difflib
import functools
import importlib.metadata
import inspect
import io
import itertools
import json
import math
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal, NoReturn

import gymnasium as gym
import numpy as np

import display
import environments
import nn
from nn import Array

Function = Callable[..., Any]
Settings = dict[str, Any]

FORMAT = 1  # of checkpoint.npz; docs/runs.md describes it
OPTIMIZERS = {"rmsprop": nn.RMSProp, "adam": nn.Adam, "sgd": nn.SGD}
SAVE_EVERY = 15.0  # seconds
PRETRAINED = Path(__file__).with_name("pretrained")
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
MAX_RUNS = 1000  # in one sweep


def main(
    build: Function,
    train: Function,
    act: Function,
    presets: Mapping[str, Settings],
    *,
    env: str = "CartPole-v1",
) -> None:
    """Run a script's command line. Settings go: keyword defaults < preset < checkpoint < flags.

    These functions are used too, if the file that defines `build` has them:
    action_values(net, observations, n_actions)   the bars that playback shows
    unused(settings)   the settings that would have no effect, each with the reason
    preprocess(env)    a wrapper for the bare Atari screen, in place of the usual frames
    unit_pictures(net) titled pictures of weights, for units.png
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)  # any console, any pipe
    sys.path.append(os.getcwd())  # for --env module:Id
    run = None
    try:
        command, flags = parse(build, train, sys.argv[1:])
        if command.resume and (command.resume / "sweep.json").exists():
            return resume_sweep(command.resume)
        if command.sweep or command.seeds:
            return start_sweep(command, flags, env, build, train, presets)
        source = command.resume or command.evaluate or command.play
        if source is True:  # the flag came with no path
            source = pretrained(script_name(build), flags.get("env", env))
        saved = Checkpoint.load(source, script_name(build)) if source else None
        settings = choose_settings(env, build, train, presets, saved, flags)
        game, net = make_agent(settings, build, saved, "rgb_array" if command.play else None)
        usual = 1 if command.play else 10 if environments.is_atari(game) else 20
        episodes, seed = command.episodes or usual, settings["seed"]
        score = functools.partial(evaluate, game, net, act, episodes=episodes, seed=seed)
        if command.play:
            scores = play(game, net, score, optional(build, "action_values"), command.gif)
        elif command.evaluate:
            describe(game, net)
            scores = score()
        else:
            run = Run(game, net, build, settings, saved, command)
            run.train(train)
            scores = score()
            run.save(eval_scores=scores)
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        if isinstance(error, ValueError) and run and run.begun:
            raise  # the settings were accepted, so this is a bug, and its traceback is of use
        notes = getattr(error, "__notes__", [])
        sys.exit("; ".join([f"error: {' '.join(str(error).split())}", *notes]))
    except KeyboardInterrupt:
        if run and run.begun:
            print(run.how_to_go_on())
        sys.exit(130)
    mean = float(np.mean(scores))
    print(f"mean score {mean:.{2 if abs(mean) < 1 else 1}f} over {len(scores)} episodes")


# Flags and settings


def parse(
    build: Function, train: Function, words: list[str]
) -> tuple[argparse.Namespace, Settings]:
    """Read the command line: what to do, and the settings that were given as flags."""
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS,
        description=(optional(build, "__doc__") or "").split("\n\nCopy")[0],
        formatter_class=functools.partial(argparse.RawTextHelpFormatter, max_help_position=26),
        allow_abbrev=False,
    )
    parser.error = refuse  # type: ignore[method-assign]
    add, mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--minutes", type=float, metavar="M", help="stop training after this long")
    add("--out", type=Path, metavar="DIR", help="the run folder (a new one under runs/)")
    mode("--resume", type=Path, metavar="DIR", help="go on from a run, up to --steps in all")
    path: Settings = {"type": Path, "metavar": "PATH", "nargs": "?", "const": True}
    mode("--evaluate", **path, help="score a run, or with no PATH the shipped agent")
    mode("--play", **path, help="the same in a window, beside what the network sees")
    add("--gif", type=Path, metavar="FILE", help="with --play: into a file")
    add("--episodes", type=whole, metavar="N", help="games in the closing score (20; Atari 10)")
    add("--sweep", action="append", metavar="NAME=A,B", help="a run for each value, and one plot")
    add("--seeds", type=whole, metavar="N", help="a run for each of N seeds, from --seed up")
    command = argparse.Namespace(**vars(parser.parse_args([])))
    group = parser.add_argument_group("settings (a task's preset may replace these defaults)")
    known = set()
    for function in owners(build, train):
        hints = dict(re.findall(r"(\w+): .*,  # (.+)", inspect.getsource(function)))
        kinds = typing.get_type_hints(function)
        for name, default in keywords(function).items():
            if name not in known:
                shown = "" if default in (None, False, (), "") else f" ({show(default)})"
                hint = (hints.get(name, "") + shown).replace("%", "%%")
                group.add_argument(
                    flag(name), **reader(kinds[name]), default=argparse.SUPPRESS, help=hint
                )
                known.add(name)
    given, unknown = parser.parse_known_args(words)
    if unknown:
        near = difflib.get_close_matches(unknown[0], map(flag, [*known, *vars(command)]), n=1)
        advice = f"did you mean {near[0]}?" if near else "see --help, and name a task with --env"
        refuse(f"unknown argument {unknown[0]}: {advice}")
    flags = {name: value for name, value in vars(given).items() if name in known}
    check_command(given, flags)
    return given, flags


def check_command(command: argparse.Namespace, flags: Settings) -> None:
    nn.check_real(1e-6, minutes=command.minutes)
    nn.check_real(1, 1_000_000, episodes=command.episodes)
    nn.check_real(1, MAX_RUNS, seeds=command.seeds)
    if command.gif and not command.play:
        refuse("--gif goes with --play: add --play")
    if (command.sweep or command.seeds) and (command.resume or command.evaluate or command.play):
        refuse("--sweep and --seeds start new runs: leave out --resume, --evaluate and --play")
    if command.evaluate or command.play:
        training = [name for name in flags if name not in ("env", "seed")]
        for name in training + [name for name in ("out", "minutes") if getattr(command, name)]:
            refuse(f"{flag(name)} is for training, not for a saved agent: leave it out")


def common(
    *,
    env: str = "",  # a Gymnasium id, module:Id, or a short name such as Pong
    seed: int = 0,  # the same seed gives the same run
    optimizer: Literal["rmsprop", "adam", "sgd"] = "rmsprop",  # rmsprop, adam or sgd
) -> None:
    """The settings that every script has."""


def owners(build: Function, train: Function) -> list[Function]:
    """The functions whose keywords are the settings."""
    return [common, *([] if optional(build, "preprocess") else [environments.make]), build, train]


def default_settings(build: Function, train: Function) -> Settings:
    return {k: v for function in owners(build, train) for k, v in keywords(function).items()}


def optional(build: Function, name: str) -> Any:
    return build.__globals__.get(name)


def keywords(function: Function) -> Settings:
    """A function's keyword-only settings, with their defaults."""
    defaults = inspect.unwrap(function).__kwdefaults__ or {}
    return {k: v for k, v in defaults.items() if k not in ("start", "log", "render_mode")}


def pick(settings: Settings, function: Function) -> Settings:
    return {name: settings[name] for name in keywords(function)}


def reader(kind: Any) -> Settings:
    """How argparse reads a setting that has this type annotation."""
    options = typing.get_args(kind)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if typing.get_origin(kind) is Literal:
        return {"type": str.lower, "choices": options, "metavar": "NAME"}
    if typing.get_origin(kind) is Sequence:
        return {
            "type": functools.partial(layers, len(typing.get_args(options[0]))),
            "metavar": "A,B",
        }
    base = options[0] if options else kind
    convert = whole if base is int else base

    def number(text: str) -> Any:
        return None if type(None) in options and text.lower() == "none" else convert(text)

    return {"type": number, "metavar": {int: "N", float: "X"}.get(base, "ID")}


def whole(text: str) -> int:
    with contextlib.suppress(ValueError):
        if float(text).is_integer() and abs(float(text)) < 2**53:
            return int(float(text))
    raise argparse.ArgumentTypeError(f"needs a whole number such as 5000 or 1e6, not {text!r}")


def layers(parts: int, text: str) -> list[Any]:
    """`64,64` or `64+64` is two layers of one number each; `16:4:2,32:3:2` is two of three."""
    items = [] if text.lower() == "none" else re.findall(r"[^\s,+\[\]()]+", text)
    if not parts:
        return [whole(item) for item in items]
    if any(item.count(":") != parts - 1 for item in items):
        raise argparse.ArgumentTypeError(f"needs layers such as 16:4:2,32:3:2, not {text!r}")
    return [[whole(number) for number in item.split(":")] for item in items]


def show(value: Any, separator: str = ",") -> str:
    """A setting as it would be typed."""
    if isinstance(value, list | tuple):
        return separator.join(show(item, ":") for item in value) or "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value).replace("None", "none")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse(message: str) -> NoReturn:
    raise ValueError(message)


def choose_settings(
    default_env: str,
    build: Function,
    train: Function,
    presets: Mapping[str, Settings],
    saved: Checkpoint | None,
    flags: Settings,
) -> Settings:
    before = saved.settings if saved else {}
    name = {"env": default_env, **before, **flags}["env"]
    labels = task_labels(name)
    defaults = default_settings(build, train)
    preset = next((presets[label] for label in labels if label in presets), {})
    preset = presets.get((defaults | flags).get("method", ""), {}) | preset
    preset = {} if saved else preset  # a setting that is newer than the checkpoint stays off
    settings = {**defaults, **preset, **before, **flags, "env": name if ":" in name else labels[0]}
    for fixed in (*keywords(environments.make), *keywords(build), "optimizer"):
        if fixed in before and fixed != "seed" and show(settings[fixed]) != show(before[fixed]):
            refuse(f"the checkpoint has {flag(fixed)} {show(before[fixed])}: leave that flag out")
    unused = optional(build, "unused")(settings) if optional(build, "unused") else {}
    if settings.get("stop_at") is None:
        unused["stop_games"] = "without --stop-at"
    for setting in unused.keys() & flags.keys():
        refuse(f"{flag(setting)} has no effect {unused[setting]}: leave it out")
    return settings


# The agent


def script_name(build: Function) -> str:
    return Path(inspect.getfile(build)).name


def make_env(settings: Settings, build: Function, render_mode: str | None = None) -> gym.Env:
    if preprocess := optional(build, "preprocess"):
        env = environments.original(settings["env"], render_mode)
        return preprocess(
            environments.Atari(env, merge=False) if environments.is_atari(env) else env
        )
    options = pick(settings, environments.make)
    return environments.make(settings["env"], **options, render_mode=render_mode)


@nn.one_thread()
def make_agent(
    settings: Settings, build: Function, saved: Checkpoint | None, render_mode: str | None = None
) -> tuple[gym.Env, nn.Network]:
    try:
        env = make_env(settings, build, render_mode)
        net = build(env, **pick(keywords(build) | settings, build))
        if saved:
            saved.restore("weights", [net.params, *net.constants])
    except ValueError as error:
        if saved and saved.settings["env"] != settings["env"]:
            trained, asked = saved.settings["env"], settings["env"]
            raise ValueError(
                f"an agent for {trained} does not fit {asked}: leave --env out"
            ) from error
        raise
    return env, net


def load_agent(path: str | Path, build: Function) -> tuple[gym.Env, nn.Network]:
    """The environment and the trained network of a run folder or checkpoint."""
    saved = Checkpoint.load(Path(path), script_name(build))
    return make_agent(saved.settings, build, saved)


def pretrained(script: str, name: str) -> Path:
    """The shipped weights of a script for a task, under whichever protocol."""
    stem = Path(script).stem
    shipped = {
        path.stem.removeprefix(f"{stem}-"): path for path in PRETRAINED.glob(f"{stem}-*.npz")
    }
    for label in task_labels(name):
        if label in shipped:
            return shipped[label]
    others = f"choose --env {' or '.join(sorted(shipped))}" if shipped else "copy pretrained/ here"
    refuse(f"{script} has no shipped agent for {name}: give a run folder, or {others}")


def task_labels(name: str) -> list[str]:
    with contextlib.closing(environments.original(name)) as env:
        return environments.labels(env)


def describe(env: gym.Env, net: nn.Network) -> None:
    name = environments.labels(env)[0]
    observations = env.observation_space.shape or env.observation_space
    print(f"environment  {name}: sees {observations}, acts in {env.action_space}")
    print(f"protocol     {environments.protocol(env)}")
    print(f"network      {net}, {net.params.size:,} weights")


@nn.one_thread()
def evaluate(
    env: gym.Env,
    net: nn.Network,
    act: Function,
    *,
    episodes: int = 20,
    seed: int = 0,
    watch: Function | None = None,
) -> list[float]:
    """The raw scores of fresh whole games. `watch(observation, action, score)` sees each step."""
    nn.check_whole(1, episodes=episodes)
    rng, scores = np.random.default_rng(seed), []
    for episode in range(episodes):
        # Training draws its games' seeds from below 2**31, so these games are never among them.
        observation, _ = env.reset(seed=None if episode else 2**31 + int(seed))
        score, done = 0.0, False
        while not done:
            action = act(net, observation, env.action_space, rng)
            if watch:
                watch(observation, action, score)
            observation, reward, terminated, truncated, _ = env.step(action)
            score, done = score + float(reward), terminated or truncated
        scores.append(score)
    return scores


def play(
    env: gym.Env, net: nn.Network, score: Function, action_values: Function | None, gif: Path | None
) -> list[float]:
    if gif and (gif.suffix.lower() != ".gif" or not gif.parent.is_dir()):
        refuse(f"--gif needs a name ending in .gif, in a folder that exists, not {gif}")
    screen = (display.Gif if gif else display.Window)(display.frame_rate(env))
    names = environments.action_names(env)
    describe(env, net)

    def watch(observation: Any, action: Any, so_far: float) -> None:
        if screen.wants_more():
            bars, chosen = {}, -1
            if action_values and isinstance(env.action_space, gym.spaces.Discrete):
                values = action_values(net, [observation], len(names))[0]
                bars, chosen = (
                    dict(zip(names, values, strict=True)),
                    action - env.action_space.start,
                )
            screen.add(display.agent_picture(env, observation, bars, chosen, f"score {so_far:g}"))

    scores = score(watch=watch)
    if gif and isinstance(screen, display.Gif):
        replace(gif, screen.save)
        part = "all" if screen.wants_more() else "the first"
        print(f"wrote {gif}: {part} {len(screen.pictures)} steps")
    return list(scores)


# Files


def replace(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Write a file whole or not at all: a kill or a full disk leaves the old one as it was."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(
            f"cannot write {path} ({error.strerror}): free some space, or close the file"
        ) from error
    finally:
        partial.unlink(missing_ok=True)


@dataclasses.dataclass
class Checkpoint:
    """All that a run needs to go on. Each group of arrays is saved as `group/0`, `group/1`, ..."""

    path: Path
    script: str
    step: int
    seconds: float
    settings: Settings
    arrays: dict[str, Array]

    def save(self) -> None:
        header = {name: getattr(self, name) for name in ("script", "step", "seconds", "settings")}
        contents: Settings = {"header": json.dumps({"format": FORMAT, **header}), **self.arrays}
        replace(self.path, lambda file: np.savez(file, **contents))

    @staticmethod
    def load(path: Path, script: str) -> Checkpoint:
        path = path / "checkpoint.npz" if path.is_dir() else path
        if not path.is_file():
            refuse(f"there is no checkpoint at {path}: give a run folder or its checkpoint.npz")
        try:
            with path.open("rb") as file:
                arrays = dict(np.load(file, allow_pickle=False))
            header = json.loads(arrays.pop("header").item())
            version = header.pop("format")
            saved = Checkpoint(path, **header, arrays=arrays) if version == FORMAT else None
        except Exception as error:  # a cut file fails in a dozen different ways
            raise ValueError(
                f"{path} is cut, damaged or not a checkpoint: use another copy"
            ) from error
        if saved is None:
            refuse(f"{path} has format {version}, and this code reads {FORMAT}: update the code")
        if saved.script != script:
            refuse(f"{path} was written by {saved.script}, not {script}: open it with that script")
        return saved

    def restore(self, group: str, targets: Sequence[Array]) -> None:
        for i, target in enumerate(targets):
            array = self.arrays.get(f"{group}/{i}")
            if array is None or array.shape != target.shape:
                refuse(f"the {group} in {self.path} do not fit this network: undo changes to build")
            target[...] = array


def read_summary(folder: Path) -> Settings:
    """A run's summary.json, or nothing if it has none."""
    try:
        return dict(json.loads((folder / "summary.json").read_bytes()))
    except (OSError, ValueError):
        return {}


def claim_folder(out: Path | None, stem: str, first_file: str) -> Path:
    """Make a run folder that no other run has: `out`, or else the next free runs/stem-N."""
    numbered = (Path("runs", f"{file_name(stem)}-{n}") for n in itertools.count(1))
    for folder in [out] if out else numbered:
        try:
            folder.mkdir(parents=True, exist_ok=bool(out))
            if not any(folder.iterdir()):
                (folder / first_file).touch(exist_ok=False)
                return folder
        except FileExistsError:
            continue
        except OSError as error:
            refuse(f"cannot make {folder} ({error.strerror}): choose another folder with --out")
    refuse(f"{out} is taken: choose another --out, or go on from a run there with --resume")


def file_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", text)


# Training


class Run:
    """One spell of training: it is the `log` that `train` calls, and it keeps the run folder."""

    def __init__(
        self,
        env: gym.Env,
        net: nn.Network,
        build: Function,
        settings: Settings,
        saved: Checkpoint | None,
        command: argparse.Namespace,
    ) -> None:
        self.env, self.net, self.settings = env, net, settings
        self.build, self.script = build, script_name(build)
        self.optimizer = OPTIMIZERS[settings["optimizer"]](net.params)
        self.step, self.seconds = (saved.step, saved.seconds) if saved else (0, 0.0)
        self.games: list[Sequence[float]] = []  # rows of (step, seconds, score)
        self.stats: dict[str, list[Sequence[float]]] = {}  # rows of (step, value)
        self.out, self.folder, self.minutes = command.out, Path(), command.minutes or math.inf
        self.in_place = saved.path.parent if saved and not command.out else None
        self.facts: Mapping[str, float] = {}  # what `train` says of itself at the start
        self.begun = self.interrupted = False
        if saved:
            self.resume(saved)

    def resume(self, saved: Checkpoint) -> None:
        if saved.settings["env"] != self.settings["env"]:
            refuse(f"{saved.path} is a run on {saved.settings['env']}: leave --env out")
        unscored = self.in_place and not read_summary(self.in_place).get("eval_scores")
        only_to_score = unscored and saved.settings == self.settings
        if saved.step >= self.settings["steps"] and not only_to_score:
            refuse(f"{saved.path} is at step {saved.step:,} already: give a larger --steps")
        if self.in_place and saved.path.name != "checkpoint.npz":
            refuse(f"{saved.path} is not in a run folder of its own: add --out DIR")
        if "optimizer/0" in saved.arrays:  # shipped agents are weights only
            saved.restore("optimizer", self.optimizer.state)
        self.games = saved.arrays["games"].tolist()
        stats = {name: rows for name, rows in saved.arrays.items() if name.startswith("stats/")}
        self.stats = {name.removeprefix("stats/"): rows.tolist() for name, rows in stats.items()}

    def train(self, train: Function) -> None:
        def interrupt(number: int, frame: object) -> None:
            again = self.interrupted and number == signal.SIGINT  # so do not wait for `log`
            if again or not self.begun:
                raise KeyboardInterrupt
            self.interrupted = True

        settings = pick(self.settings, train)
        make = functools.partial(make_env, self.settings, self.build)
        handlers = {n: signal.signal(n, interrupt) for n in STOP_SIGNALS}
        try:
            train(make, self.net, self.optimizer, start=self.step, log=self.log, **settings)
        except FloatingPointError as error:
            kept = f"{self.folder} keeps the last good checkpoint, from step {self.saved_step:,}"
            raise FloatingPointError(f"{error}; {kept}") from error
        except BaseException as error:
            if self.begun:
                self.save()
                error.add_note(self.how_to_go_on())
            raise
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            if self.begun:
                self.show_progress(end="\n")
        self.save()
        if self.interrupted:
            raise KeyboardInterrupt
        self.draw()
        curve = self.folder / "curve.png"
        if self.step < settings["steps"]:
            solved = f"recent games average {settings.get('stop_at')} (--stop-at none goes on)"
            print(f"stopped      {'time is up' if self.time_is_up() else solved}")
        print(f"trained      {self.step:,} steps in {self.seconds:.1f} s; see {curve}")

    def begin(self, facts: Mapping[str, float]) -> None:
        """At the first call of `log`, `train` has accepted its settings: now make the folder."""
        stem = f"{Path(self.script).stem}-{environments.labels(self.env)[0]}"
        self.folder = self.in_place or claim_folder(self.out, stem, "scores.csv")
        self.facts = facts
        try:
            self.save()
        except OSError:
            if not self.in_place:  # give the folder back, so that the same command can be retried
                (self.folder / "scores.csv").unlink()
            raise
        describe(self.env, self.net)
        words = " ".join(f"{name}={show(value)}" for name, value in self.settings.items())
        lines = textwrap.wrap(words, 66, break_on_hyphens=False)
        print("settings    ", "\n             ".join(lines))
        for name, value in facts.items():
            print(f"{name.replace('_', ' '):<12} {value:,.0f}")
        print(f"run folder   {self.folder}")
        self.first_step, self.first_seconds = self.step, self.seconds
        self.began_at = time.monotonic()
        chores: list[Callable[[], None]] = [self.save, self.draw]
        self.due = dict.fromkeys(chores, self.seconds + SAVE_EVERY)
        self.next_line, self.next_stats, self.begun = self.seconds + self.pause, self.step, True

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
            if self.seconds >= due:
                started = time.monotonic()
                with warning_only():  # the disk may have room again by the next time
                    chore()
                cost = time.monotonic() - started  # and each may take 1% of the run
                self.due[chore] = self.seconds + max(SAVE_EVERY, 100 * cost)
        return self.interrupted or self.time_is_up()

    def time_is_up(self) -> bool:
        return bool(self.seconds - self.first_seconds >= 60 * self.minutes)

    @property
    def pause(self) -> float:
        return 0.2 if sys.stdout.isatty() else 10.0

    def show_progress(self, end: str = "") -> None:
        total, spent = max(self.settings["steps"], self.step), self.seconds - self.first_seconds
        speed = (self.step - self.first_step) / max(spent, 1e-9)
        left = round(min((total - self.step) / max(speed, 1e-3), max(60 * self.minutes - spent, 0)))
        recent = f"{np.mean([game[2] for game in self.games[-10:]]):.1f}" if self.games else "-"
        line = (
            f"[{'#' * (10 * self.step // total):<10}] {self.step:,}/{total:,}  {speed:,.0f} steps/s"
            f"  score {recent}  {left // 60}:{left % 60:02} left"
        )
        if sys.stdout.isatty():
            width = shutil.get_terminal_size().columns - 3  # room for the ^C that a terminal echoes
            print("\r" + line[:width].ljust(width), end=end, flush=True)
        else:
            print(line)

    def save(self, eval_scores: Sequence[float] = ()) -> None:
        """Write the checkpoint, then the files that are made from it."""
        if not np.isfinite(self.net.params).all():
            raise FloatingPointError("the weights turned NaN, and were not saved: lower --lr")
        groups = {
            "weights": [self.net.params, *self.net.constants],
            "optimizer": self.optimizer.state,
        }
        arrays = {f"{name}/{i}": a for name, group in groups.items() for i, a in enumerate(group)}
        arrays |= {f"stats/{name}": np.array(rows) for name, rows in self.stats.items()}
        arrays["games"] = np.reshape(self.games, (-1, 3))
        path = self.folder / "checkpoint.npz"
        Checkpoint(path, self.script, self.step, self.seconds, self.settings, arrays).save()
        self.saved_step = self.step
        rows = "".join(
            f"{step:.0f},{seconds:.3f},{score:.12g}\n" for step, seconds, score in self.games
        )
        summary = {
            "script": self.script,
            "steps": self.step,
            "seconds": round(self.seconds, 3),
            **self.facts,
            "protocol": environments.protocol(self.env),
            "settings": self.settings,
            "versions": versions(),
            "eval_scores": eval_scores,
        }
        self.write("scores.csv", lambda file: file.write(f"step,seconds,score\n{rows}".encode()))
        self.write("summary.json", lambda file: file.write(json.dumps(summary, indent=2).encode()))

    def draw(self) -> None:
        title = f"{self.script} on {environments.labels(self.env)[0]}, seed {self.settings['seed']}"
        games = np.reshape(self.games, (-1, 3))
        stats = {name: np.array(rows) for name, rows in self.stats.items()}
        self.write("curve.png", lambda file: display.plot_curve(file, title, games, stats))
        if pictures := optional(self.build, "unit_pictures"):
            self.write("units.png", lambda file: display.plot_weights(file, pictures(self.net)))

    def write(self, name: str, write: Callable[[IO[bytes]], object]) -> None:
        with warning_only():  # Windows locks a file that is open in a spreadsheet
            replace(self.folder / name, write)

    def how_to_go_on(self) -> str:
        return f"saved at step {self.step:,}. To go on: {resume_command(self.folder)}"


def resume_command(folder: Path) -> str:
    script, path = (
        text if re.fullmatch(r"[\w./\\:=+-]+", text) else f'"{text}"'
        for text in (sys.argv[0], str(folder))
    )
    return f"python {script} --resume {path}"


@contextlib.contextmanager
def warning_only() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        print(f"warning: {error}", file=sys.stderr)


@functools.cache
def versions() -> dict[str, str]:
    packages = ("numpy", "gymnasium", "ale-py", "matplotlib")
    found = {package: importlib.metadata.version(package) for package in packages}
    return {"python": platform.python_version(), **found}


# Sweeps. Each run is the script itself, in a process and a folder of its own.

Plan = list[dict[str, Any]]  # per run: its setting (a label), seed, folder, flags and cores


def start_sweep(
    command: argparse.Namespace,
    flags: Settings,
    default_env: str,
    build: Function,
    train: Function,
    presets: Mapping[str, Settings],
) -> None:
    """Plan a run for each seed and each combination of values, check their flags, and go."""
    own = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("--sweep", "--seeds", "--out"):
        own.add_argument(name)
    fixed = own.parse_known_args()[1]
    defaults = default_settings(build, train)
    axes = dict(sweep_values(text, defaults, flags) for text in command.sweep or ())
    if len(axes) < len(command.sweep or ()):
        refuse("a setting is swept twice: list all its values in one --sweep")
    seeds = range(flags.get("seed", 0), flags.get("seed", 0) + (command.seeds or 1))
    nn.check_whole(1, MAX_RUNS, runs_in_a_sweep=len(seeds) * math.prod(map(len, axes.values())))
    plan: Plan = []
    for choice in itertools.product(*axes.values()):
        words = [*fixed, *(word for _, word in choice)]
        given = parse(build, train, words)[1]
        settings = choose_settings(default_env, build, train, presets, None, given)
        label, cores = " ".join(text for text, _ in choice), settings.get("workers", 1)
        for seed in seeds:
            name, flags_of_run = (
                file_name(f"{label} seed={seed}".strip()),
                [*words, f"--seed={seed}"],
            )
            plan.append(
                dict(setting=label, seed=seed, folder=name, flags=flags_of_run, cores=cores)
            )
    plan.sort(key=lambda run: run["seed"])  # so that a sweep that is cut short has every value
    stem = f"{Path(script_name(build)).stem}-{'-'.join(axes) or 'seeds'}"
    folder = claim_folder(command.out, f"{stem}-sweep", "sweep.json")
    header = {"format": FORMAT, "script": Path(sys.argv[0]).name, "runs": plan}
    (folder / "sweep.json").unlink()  # so that a full disk leaves the folder free for another try
    replace(folder / "sweep.json", lambda file: file.write(json.dumps(header, indent=2).encode()))
    sweep(folder, plan)


def sweep_values(text: str, defaults: Settings, flags: Settings) -> tuple[str, list[tuple]]:
    """Read NAME=A,B,C: the setting's name, and a label and a flag for each value."""
    name, _, values = text.partition("=")
    name, items = name.strip(" -").replace("-", "_").lower(), re.findall(r"[^\s,;]+", values)
    if not items or len({file_name(item).lower() for item in items}) < len(items):
        refuse(f"--sweep needs different values of one setting, as in lr=1e-3,1e-4, not {text!r}")
    if name == "seed":
        refuse("seeds are not swept like settings: use --seeds N")
    if name not in defaults:
        near = difflib.get_close_matches(name, defaults, n=1)
        refuse(f"cannot sweep {name}: {f'did you mean {near[0]}?' if near else 'see --help'}")
    if name in flags:
        refuse(f"{flag(name)} is both given and swept: leave the flag out")
    words = [f"{flag(name)}={item}" for item in items]
    if isinstance(defaults[name], bool):
        switches = {"true": flag(name), "false": flag(f"no_{name}")}
        if not {item.lower() for item in items} <= switches.keys():
            refuse(f"{name} is on or off: use --sweep {name}=false,true")
        words = [switches[item.lower()] for item in items]
    return name, [(f"{name}={item}", word) for item, word in zip(items, words, strict=True)]


def resume_sweep(folder: Path) -> None:
    if len(sys.argv) > 3:
        refuse("a sweep goes on as it was planned: give --resume alone, or resume one of its runs")
    try:
        header = json.loads((folder / "sweep.json").read_bytes())
        version, script, plan = header["format"], header["script"], header["runs"]
    except (ValueError, KeyError, TypeError):
        refuse(f"{folder / 'sweep.json'} is damaged: resume the runs beside it one by one")
    if version != FORMAT:
        refuse(f"{folder} has format {version}, and this code reads {FORMAT}: update the code")
    if script != Path(sys.argv[0]).name:
        refuse(f"{folder} was written by {script}: open it with that script")
    sweep(folder, plan)


def sweep(folder: Path, plan: Plan) -> None:
    """Do the runs that have no closing score yet, as many at once as the cores allow."""
    waiting = [run for run in plan if not read_summary(folder / run["folder"]).get("eval_scores")]
    running: dict[subprocess.Popen, Settings] = {}
    failures = []
    print(f"sweep        {len(waiting)} runs in {folder}; each has a .log of its progress")
    handlers = {n: signal.signal(n, signal.default_int_handler) for n in STOP_SIGNALS}
    try:
        while waiting or running:
            wanted = sum(run["cores"] or nn.cores() for run in [*running.values(), *waiting[:1]])
            if waiting and (not running or wanted <= nn.cores()):
                running[launch(folder, waiting[0])] = waiting[0]
                del waiting[0]
            time.sleep(0.02)
            for process in [process for process in running if process.poll() is not None]:
                name = running.pop(process)["folder"]
                lines = (folder / f"{name}.log").read_text("utf-8", "replace").splitlines()
                last = lines[-1] if lines and process.returncode >= 0 else "it was killed"
                print(f"[{len(plan) - len(waiting) - len(running)}/{len(plan)}] {name}: {last}")
                failures += (
                    [f"{name}: {last.removeprefix('error: ')}"] if process.returncode else []
                )
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for process in running:  # a terminal's Ctrl-C has reached it too, and it is saving
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
            process.terminate()
            process.wait()
        compare(folder, plan)
        if waiting or running:
            print(f"To go on: {resume_command(folder)}")
    if failures:
        refuse(f"{len(failures)} of {len(plan)} runs failed, and the rest are kept; {failures[0]}")


def launch(folder: Path, run: Settings) -> subprocess.Popen:
    out = folder / run["folder"]
    if (out / "checkpoint.npz").exists():
        words = [*run["flags"], f"--resume={out}"]
    else:
        for stub in ("scores.csv", "checkpoint.npz.partial"):  # from a kill before its first save
            (out / stub).unlink(missing_ok=True)
        words = [*run["flags"], f"--out={out}"]
    variables = {**os.environ, "PYTHONIOENCODING": "utf-8"}
    with (folder / f"{run['folder']}.log").open("ab") as log:
        command = [sys.executable, sys.argv[0], *words]
        return subprocess.Popen(command, stdout=log, stderr=log, env=variables)


def compare(folder: Path, plan: Plan) -> None:
    """Print a row per setting, and write results.csv, with a row per run, and sweep.png."""
    results: list[Sequence[Any]] = [("setting", "seed", "score", "steps", "seconds")]
    table = [["setting", "score", "steps", "seconds", "score of each seed"]]
    curves: dict[str, list[Array]] = {}
    for label in dict.fromkeys(run["setting"] for run in plan):
        rows, each = [], []
        for run in (run for run in plan if run["setting"] == label):
            summary = read_summary(folder / run["folder"])
            if summary.get("eval_scores"):
                rows.append((np.mean(summary["eval_scores"]), summary["steps"], summary["seconds"]))
            done = rows[-1] if summary.get("eval_scores") else ("", "", "")
            results.append((label, run["seed"], *done))
            each.append(f"{done[0]:.4g}" if done[1] else "-")
            with contextlib.suppress(ValueError):  # a run that never began has no curve
                games = Checkpoint.load(folder / run["folder"], summary.get("script", "")).arrays
                curves.setdefault(label or "all seeds", []).append(games["games"])
        means = map(format, np.mean(rows, axis=0), (".4g", ",.0f", ".1f")) if rows else "---"
        table.append([label or "all seeds", *means, " ".join(each)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *numbers, seeds in table:
        print(name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), seeds, sep="  ")
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(results)
    with warning_only():
        replace(folder / "results.csv", lambda file: file.write(text.getvalue().encode()))
        replace(folder / "sweep.png", lambda file: display.plot_sweep(file, folder.name, curves))
        print(f"see {folder / 'sweep.png'}")
