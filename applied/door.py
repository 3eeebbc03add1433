"""How a chapter hands out its documented calls, such as `dqn.train` and `mdp.from_map`."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

type Function = Callable[..., Any]


class Lesson:
    """A chapter's names as attributes. It is a live view, so it follows edits in a notebook."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.__dict__ = names


def hand_out(chapter: str, names: dict[str, Any], name: str) -> Any:
    """The call of this name in applied/CHAPTER_calls.py, working with the functions in `names`."""
    calls = None if name.startswith("__") else importlib.import_module(f"applied.{chapter}_calls")
    if not calls or name not in calls.__all__:
        raise AttributeError(f"module {names['__name__']!r} has no attribute {name!r}")
    found = getattr(calls, name)
    if name in ("build", "train"):
        from applied.settings import Chapter  # which needs Gymnasium, and bandits.py does not

        found = getattr(Chapter(chapter, names), name)
    elif inspect.isfunction(found) and "lesson" in inspect.signature(found).parameters:
        found = with_lesson(found, Lesson(names))
    else:
        return found
    found.__module__ = names["__name__"]  # where pickle will look for it
    names.setdefault(name, found)
    return found


def with_lesson(function: Function, lesson: Lesson) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return function(*args, **keywords, lesson=lesson)

    signature = inspect.signature(function)
    shown = [parameter for name, parameter in signature.parameters.items() if name != "lesson"]
    vars(call)["__signature__"] = signature.replace(parameters=shown)
    return call
