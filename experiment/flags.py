"""A deep chapter's command line. Each keyword of its loop and of its calls becomes a flag."""

import argparse
import functools
import inspect
import re
import sys
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import environments
from applied.checks import check
from applied.driver import Driver
from applied.settings import Chapter, Settings
from experiment.settings import additions, defaults, show
from experiment.terminal import Parser, flag, whole
from nn import BadInput

FIRST = "env", "plain", "steps", "seed"  # the settings that --help shows at its top


def common(
    env: str,  # a Gymnasium id, module:Id, or a short name such as Pong
    plain: bool,  # the chapter alone, with its own numbers and no additions
    optimizer: str,  # rmsprop, adam or sgd
) -> None:
    """The settings that every script has."""


def add_flags(parser: Parser, chapter: Chapter) -> None:
    calls, lesson = chapter.calls, chapter.lesson
    owners = [common, environments.make, calls.build, calls.train]
    owners += [*calls.functions(lesson), lesson.main, Driver]
    kinds, hints = dict[str, Any](), dict[str, str]()
    for owner in reversed(owners):
        own = inspect.signature(owner).parameters  # less the parts that a loop is handed
        names = [
            name for name in own if owner is common or own[name].default is not own[name].empty
        ]
        kinds |= {name: x for name, x in typing.get_type_hints(owner).items() if name in names}
        if {"-h", "--help"} & {*sys.argv}:  # a keyword's help is the comment beside it
            hints |= dict(re.findall(r"\n +(\w+)(?:: |=).*?  # (.+)", inspect.getsource(owner)))
    waiting = defaults(chapter)

    def add_settings(group: Any, names: Any) -> None:
        for name in names:
            default = waiting.pop(name)
            shown = "" if default in (None, False, ()) else f" ({show(default)})"
            hint = (hints.get(name, "") + shown).replace("%", "%%")
            how = reader(kinds.get(name) or type_of(default))
            how |= {"type": str.lower, "metavar": "NAME"} if name == "optimizer" else {}
            group.add_argument(flag(name), **how, default=argparse.SUPPRESS, help=hint)

    add_settings(parser, FIRST)
    add, mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--minutes", type=float, metavar="M", help="stop training after this long")
    add("--out", type=Path, metavar="DIR", help="the run folder (a new one under runs/)")
    mode("--resume", type=Path, metavar="DIR", help="go on from a run, up to --steps in all")
    path: Settings = {"type": Path, "metavar": "PATH", "nargs": "?", "const": True}
    mode("--evaluate", **path, help="score a run, or with no PATH the shipped agent")
    mode("--play", **path, help="the same in a window, beside what the network sees")
    add("--gif", type=Path, metavar="FILE", help="with --play: into a file")
    add("--episodes", type=whole, metavar="N", help="games in the final score (20; Atari 10)")
    add("--sweep", action="append", metavar="NAME=A,B", help="a run for each value, and one plot")
    add("--seeds", type=whole, metavar="N", help="a run for each of N seeds, from --seed up")
    added = additions(chapter)
    title = "settings (the chapter's own are shown; a task's preset may replace them)"
    add_settings(parser.add_argument_group(title), [x for x in waiting if x not in added])
    title = "additions (not in the course; presets turn them on, and 0 or the value shown is off)"
    add_settings(parser.add_argument_group(title), added)


def parse(parser: Parser, chapter: Chapter, words: list[str]) -> tuple[Any, Settings]:
    """What to do, and the settings that were given as flags."""
    command = parser.parse_args(words)
    known = defaults(chapter)
    given = {name: value for name, value in vars(command).items() if name in known}
    check(seeds=command.seeds, episodes=command.episodes)
    if command.gif and not command.play:
        raise BadInput("--gif goes with --play: add --play")
    if (command.sweep or command.seeds) and (command.resume or command.evaluate or command.play):
        raise BadInput("a sweep starts new runs: leave out --resume, --evaluate and --play")
    training = [name for name in given if name not in ("env", "seed", "sticky")]
    training += [name for name in ("out", "minutes") if getattr(command, name)]
    if training and (command.evaluate or command.play):
        raise BadInput(f"{flag(training[0])} is for training, not for a saved agent: leave it out")
    return command, given


def type_of(default: Any) -> Any:
    """For a keyword with no annotation. `bonus=0` will take 0.5 too."""
    if isinstance(default, list | tuple):
        return Sequence[int]
    return type(default) if isinstance(default, bool | str) else number | None


class number:
    """An int if it is whole, and otherwise a float."""

    def __new__(cls, text: str) -> Any:
        return int(float(text)) if float(text).is_integer() else float(text)


def reader(kind: Any) -> Settings:
    """How argparse reads a setting that has this type."""
    options = typing.get_args(kind)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if typing.get_origin(kind) is Literal:
        return {"type": str.lower, "choices": options, "metavar": "NAME"}
    if typing.get_origin(kind) in (Sequence, list, tuple):
        parts = len(typing.get_args(options[0]))
        return {"type": functools.partial(layers, parts), "metavar": "A,B"}
    base = options[0] if options else kind
    convert = whole if base is int else base

    def value(text: str) -> Any:
        return None if type(None) in options and text.lower() == "none" else convert(text)

    value.__name__ = "number"
    return {"type": value, "metavar": {int: "N", str: "ID"}.get(base, "X")}


def layers(parts: int, text: str) -> list[Any]:
    """`64,64` or `64+64` is two layers of one number each; `16:4:2,32:3:2` is two of three."""
    items = [] if text.lower() == "none" else re.findall(r"[^\s,+\[\]()]+", text)
    if not parts:
        return [whole(item) for item in items]
    if any(item.count(":") != parts - 1 for item in items):
        raise argparse.ArgumentTypeError(f"needs layers such as 16:4:2,32:3:2, not {text!r}")
    return [[whole(number) for number in item.split(":")] for item in items]
