"""The settings of a deep chapter: its own numbers, then a preset, then those that are given."""

import difflib
import functools
import importlib
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

import environments
import nn
from applied import driver
from applied.checks import check
from applied.door import Function, Lesson, hand_out
from nn import BadInput

type Settings = dict[str, Any]

OPTIMIZERS = {"rmsprop": nn.RMSProp, "adam": nn.Adam, "sgd": nn.SGD}
# fmt: off
# What the course does not teach. Each is off unless a preset or the caller turns it on.
ADDITIONS = (
    "scale", "motion", "pool", "normalise", "dueling", "sparse", "gain", "ball_only", "trail",
    "lr_end", "explore_steps", "novelty", "n_step", "huber", "gap", "shift", "priority",
    "second_core", "envs", "entropy", "gae", "steady", "batch_steps", "baseline", "clip_rewards",
    "life_ends_episode",
)
# What a plain run takes from the preset.
ESSENTIALS = "frames", "size", "sticky", "hidden", "conv", "steps", "stop_at"
# fmt: on


def keywords(function: Function) -> Settings:
    """A function's settings, with their defaults. The parts that it is handed are no settings."""
    parameters = inspect.signature(function).parameters.values()
    found = {p.name: p.default for p in parameters if p.default is not p.empty}
    return {name: x for name, x in found.items() if name != "lesson" and not callable(x)}


def pick(settings: Settings, function: Function) -> Settings:
    """Those of the settings that a function takes."""
    return {name: settings[name] for name in keywords(function) if name in settings}


def part(lesson: Any, loop: Function, name: str) -> Function:
    """The function that a loop uses under this keyword unless it is handed another."""
    usual = inspect.signature(loop).parameters[name].default
    return getattr(lesson, usual.__name__, usual)


class Chapter:
    """A deep chapter's lesson, joined to its file of calls, applied/NAME_calls.py."""

    def __init__(self, name: str, names: dict[str, Any]) -> None:
        self.lesson: Any = Lesson(names)
        self.path = Path(names.get("__file__", f"{name}.py"))
        self.name, self.calls = name, importlib.import_module(f"applied.{name}_calls")
        self.main = inspect.signature(names["main"]).parameters
        self.build_names = {"hidden", "seed", "plain", *keywords(self.calls.build)}
        self.train_names = self.defaults().keys() - self.build_names - {"optimizer"}
        self.train_names |= {"seed", "plain", *keywords(self.calls.train)} - {"optimizer"}

    def numbers(self, method: str | None = None) -> Settings:
        """The settings that stand in the chapter itself."""
        shared = [name for name in ("hidden", "lr", "memory", "steps") if name in self.main]
        numbers = {name: self.main[name].default for name in shared}
        numbers["optimizer"] = self.main["optimizer"].default.__name__.lower()
        for function in self.calls.functions(self.lesson):
            numbers |= keywords(function)
        if hasattr(self.calls, "METHODS"):  # where their numbers differ, the method's own hold
            numbers |= self.calls.numbers(self.lesson, method or "actor-critic")
        return numbers

    def defaults(self, method: str | None = None) -> Settings:
        """Every setting, as the chapter has it: with each addition off."""
        own = keywords(self.calls.build) | keywords(self.calls.train) | keywords(driver.Driver)
        return own | {"plain": False} | self.numbers(method)

    def preset(self, labels: Sequence[str], plain: bool) -> Settings:
        """The row of the first of a task's labels that has one."""
        presets = self.calls.PRESETS
        label = next(label for label in (*labels, "image", "vector", *presets) if label in presets)
        return {name: x for name, x in presets[label].items() if name in ESSENTIALS or not plain}

    def unused(self, settings: Settings) -> dict[str, str]:
        """The settings that would have no effect, each with the reason."""
        off = {"stop_games": "without stop_at"} if settings["stop_at"] is None else {}
        if "conv" in settings:
            off |= {} if settings["conv"] else {"pool": "without conv"}
            off |= {} if settings["hidden"] else {"normalise": "without hidden layers"}
        if settings["kind"] not in ("image", "Atari"):
            off |= dict.fromkeys(["motion", "shift"], "on anything but images")
        own = self.calls.unused(settings, self.lesson) if hasattr(self.calls, "unused") else {}
        return off | own

    def optimizer(self, name: str, params: nn.Array) -> nn.SGD:
        own = self.main["optimizer"].default
        kinds = OPTIMIZERS | {own.__name__.lower(): own}
        if name not in kinds:
            raise BadInput(f"optimizer must be one of {', '.join(kinds)}, not {name!r}")
        return kinds[name](params)

    def complete(self, env: Any, given: Settings, names: set[str]) -> Settings:
        """The settings for a call of `build` or `train`, which takes these names."""
        if not isinstance(env, gym.Env):
            raise BadInput(f"give a gym.Env, and not {env}")
        if unknown := sorted(given.keys() - names):
            near = difflib.get_close_matches(unknown[0], names, n=1) or ["seed"]
            raise BadInput(f"there is no setting {unknown[0]} here: did you mean {near[0]}?")
        check(**given)
        labels = environments.labels(environments.as_numbers(env))
        labels = labels if is_stock(env) else labels[-1:]
        row = self.preset(labels, given.get("plain", False)) | {"stop_at": None}
        off = self.defaults(given.get("method"))
        settings = off | row | given | {"kind": labels[-1]}
        for name, reason in self.unused(settings).items():
            if name in given:
                raise BadInput(f"{name} has no effect {reason}: leave it out")
            if name in off and name in ADDITIONS:
                settings[name] = off[name]
        return settings

    @functools.cached_property
    def build(self) -> Function:
        def build(env: gym.Env, **given: Any) -> nn.Sequential:
            with nn.one_thread():
                settings = self.complete(env, given, self.build_names)
                own = {name: settings[name] for name in self.build_names - {"plain"}}
                return self.calls.build(env, **own, lesson=self.lesson)

        return self.documented(build, self.calls.build, self.build_names)

    @functools.cached_property
    def train(self) -> Function:
        def train(make_env: Function, net: Any, optimizer: Any = None, **given: Any) -> list[float]:
            if not callable(make_env):
                raise BadInput("train takes a function that makes the task: lambda: gym.make(...)")
            settings = self.complete(make_env(), given, self.train_names)
            if optimizer is None:
                optimizer = self.optimizer(settings["optimizer"], net.params)
            elif getattr(optimizer, "params", None) is not net.params:
                raise BadInput("optimizer must be net's own, as in nn.Adam(net.params)")
            else:
                settings["lr"] = given.get("lr", optimizer.lr)
            own = {name: settings[name] for name in self.train_names - {"plain"}}
            with nn.one_thread():
                return self.calls.train(make_env, net, optimizer, **own, lesson=self.lesson)

        return self.documented(train, self.calls.train, self.train_names)

    @property
    def act(self) -> Function:
        return hand_out(self.name, vars(self.lesson), "act")

    def documented(self, call: Function, source: Function, names: set[str]) -> Function:
        """Give a call its docstring, and a signature that lists every setting for `help`."""
        first = list(inspect.signature(call).parameters.values())[:-1]
        rest = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in self.defaults().items()
            if name in names
        ]
        call.__qualname__, call.__doc__ = call.__name__, source.__doc__
        vars(call).update(__signature__=inspect.Signature(first + rest), chapter=self)
        return call


def is_stock(env: gym.Env) -> bool:
    """Whether a task is as its name says: not wrapped by the user, nor Atari's memory as input."""
    ours = "gymnasium.wrappers.common", "environments"
    if environments.is_atari(env) and environments.kind_of(env) != "Atari":
        return False
    return all(type(wrapper).__module__ in ours for wrapper in environments.wrappers(env))
