"""A deep chapter's command line: each keyword of its `build` and `train` becomes a flag."""

import argparse
import functools
import inspect
import re
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import nn
from experiment.settings import Chapter, keywords, show
from experiment.terminal import Parser, flag, whole
from nn import Settings

MAX_RUNS = 1000  # in one sweep


def add_flags(parser: Parser, chapter: Chapter) -> None:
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
    group = parser.add_argument_group("settings (a task's preset may replace these defaults)")
    waiting = dict(chapter.defaults)
    for function in chapter.owners:
        hints = dict(re.findall(r"(\w+)(?:: |=).*,  # (.+)", inspect.getsource(function)))
        kinds = typing.get_type_hints(function)
        for name in [name for name in keywords(function) if name in waiting]:
            default = waiting.pop(name)
            shown = "" if default in (None, False, (), "") else f" ({show(default)})"
            hint = (hints.get(name, "") + shown).replace("%", "%%")
            how = reader(kinds.get(name) or type_of(default))
            group.add_argument(flag(name), **how, default=argparse.SUPPRESS, help=hint)


def parse(parser: Parser, chapter: Chapter, words: list[str]) -> tuple[Any, Settings]:
    """What to do, and the settings that were given as flags."""
    command = parser.parse_args(words)
    given = {name: value for name, value in vars(command).items() if name in chapter.defaults}
    nn.check_real(1, MAX_RUNS, seeds=command.seeds)
    if command.gif and not command.play:
        raise ValueError("--gif goes with --play: add --play")
    if (command.sweep or command.seeds) and (command.resume or command.evaluate or command.play):
        raise ValueError("a sweep starts new runs: leave out --resume, --evaluate and --play")
    training = [name for name in given if name not in ("env", "seed", "sticky")]
    training += [name for name in ("out", "minutes") if getattr(command, name)]
    if training and (command.evaluate or command.play):
        raise ValueError(
            f"{flag(training[0])} is for training, not for a saved agent: leave it out"
        )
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
