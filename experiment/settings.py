"""The settings of a run. They go: keyword defaults < preset or checkpoint < those given."""

import contextlib
import dataclasses
import difflib
import functools
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import environments
import nn
from experiment.terminal import flag
from nn import Function, Settings

NOT_SETTINGS = "start", "log", "minutes", "render_mode", "kind", "atari"


def common(
    *,
    env: str = "",  # a Gymnasium id, module:Id, or a short name such as Pong
    seed: int = 0,  # the same seed gives the same run
    optimizer: Literal["rmsprop", "adam", "sgd"] = "rmsprop",  # rmsprop, adam or sgd
) -> None:
    """The settings that every script has."""


@dataclasses.dataclass
class Chapter:
    """The four names by which a deep chapter is known.

    The first preset is the default task. If it has a `wrapper`, that takes the bare Atari screen
    in place of the usual frames; if it has `sticky`, short Atari names mean that.
    """

    build: Function
    train: Function
    act: Function
    presets: Mapping[str, Settings]

    @staticmethod
    def of(names: Mapping[str, Any]) -> "Chapter":
        if not names.keys() >= {"build", "train", "act", "PRESETS"}:
            raise ValueError("give a module that has build, train, act and PRESETS, such as dqn")
        return Chapter(names["build"], names["train"], names["act"], names["PRESETS"])

    @property
    def path(self) -> Path:
        return Path(inspect.getfile(inspect.unwrap(self.build)))

    @property
    def first(self) -> Settings:
        return {"env": next(iter(self.presets)), **next(iter(self.presets.values()))}

    @property
    def owners(self) -> list[Function]:
        """The functions whose keywords are the settings."""
        return [common, environments.make, self.build, self.train]

    @functools.cached_property
    def defaults(self) -> Settings:
        found = {k: v for function in self.owners[::-1] for k, v in keywords(function).items()}
        absent = ("frames", "size", "colour", "crop") if "wrapper" in self.first else ()
        order = [name for function in self.owners for name in keywords(function)]
        return {name: found[name] for name in order if name not in absent} | keywords(common)


def keywords(function: Function) -> Settings:
    """A function's settings, with their defaults."""
    parameters = inspect.signature(function).parameters.values()
    found = {p.name: p.default for p in parameters if p.default is not p.empty}
    skipped = NOT_SETTINGS if function is common else (*NOT_SETTINGS, "optimizer")
    return {name: default for name, default in found.items() if name not in skipped}


def pick(settings: Settings, function: Function) -> Settings:
    """The settings that a function takes, and that have an effect."""
    names = keywords(function).keys() - unused(settings, function).keys()
    return {name: value for name, value in settings.items() if name in names}


def unused(settings: Settings, function: Function) -> dict[str, str]:
    """Those that would have no effect, with the reason, as `nn.with_presets` has noted them."""
    return dict(function.unused(settings)) if hasattr(function, "unused") else {}


def choose(chapter: Chapter, given: Settings, saved: Settings | None = None) -> Settings:
    defaults, before = chapter.defaults, saved or {}
    if unknown := given.keys() - defaults.keys():
        near = difflib.get_close_matches(min(unknown), defaults, n=1) or ["env"]
        raise ValueError(f"there is no setting {min(unknown)}: did you mean {near[0]}?")
    task = (chapter.first | before | given)["env"]
    sticky = (chapter.first | before).get("sticky") if environments.is_atari_name(task) else None
    if "-v" in str(given.get("env")):  # a full id has a protocol of its own
        sticky = None
    with contextlib.closing(environments.original(task, sticky=given.get("sticky", sticky))) as env:
        labels, spec = environments.labels(env), env.unwrapped.spec
    found = {"kind": before.get("kind", labels[-1]), "env": labels[0]}
    if not isinstance(task, str) or ":" in task:
        found["env"] = task
    if callable(task) or callable(environments.look_up(task)):
        labels = labels[-1:]  # a wrapper may have changed the rewards of a task with a known name
    elif spec and "repeat_action_probability" in spec.kwargs:
        found["sticky"] = spec.kwargs["repeat_action_probability"]
        labels = [f"sticky {labels[1]}", *labels] if found["sticky"] else labels
    preset = nn.preset(chapter.presets, labels, (defaults | given).get("method"))
    preset = {name: value for name, value in preset.items() if name in defaults.keys() - {"sticky"}}
    settings = defaults | (saved or preset) | given | found
    for name in [*keywords(environments.make), *keywords(chapter.build), "optimizer"]:
        fixed = name in given and name in before and name not in ("seed", "sticky")
        if fixed and show(given[name]) != show(before[name]):
            raise ValueError(f"the checkpoint has {flag(name)} {show(before[name])}: leave it out")
    for function in chapter.build, chapter.train:
        for name, reason in unused(settings, function).items():
            if name in given:
                raise ValueError(f"{flag(name)} has no effect {reason}: leave it out")
    return settings


def name_of(task: Any) -> str:
    """A task as --env would name it."""
    if isinstance(task, str):
        return task
    return f"{getattr(task, '__module__', '')}:{getattr(task, '__qualname__', '<function>')}"


def show(value: Any, separator: str = ",") -> str:
    """A setting as it would be typed."""
    if isinstance(value, list | tuple):
        return separator.join(show(item, ":") for item in value) or "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value).replace("None", "none")
