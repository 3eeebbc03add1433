"""The settings of a run: the chapter's numbers, then a preset or a checkpoint, then the flags."""

import contextlib
import difflib
from typing import Any

import environments
from applied.checks import check
from applied.settings import ADDITIONS, Chapter, Settings, keywords
from experiment.terminal import flag
from nn import BadInput

NOT_FLAGS = "start", "log", "minutes", "seconds", "kept", "render_mode", "kind", "atari"


def chapter_of(module: Any) -> Chapter:
    if not hasattr(module, "PRESETS"):
        raise BadInput("give a deep chapter, such as dqn, or a copy of one")
    return module.__getattr__("train").chapter


def default_task(chapter: Chapter) -> Settings:
    """The first preset is the chapter's own task. If it has `sticky`, short names mean that."""
    name, row = next(iter(chapter.calls.PRESETS.items()))
    return {"env": name, "sticky": row.get("sticky")}


def defaults(chapter: Chapter, method: str | None = None) -> Settings:
    """Every setting that is a flag. A chapter that prepares its own frames has none for them."""
    frames = (
        {"sticky": None} if hasattr(chapter.calls, "preprocess") else keywords(environments.make)
    )
    found = {"env": default_task(chapter)["env"]} | frames | chapter.defaults(method)
    return {name: value for name, value in found.items() if name not in NOT_FLAGS}


def in_use(chapter: Chapter, settings: Settings, names: Any) -> Settings:
    """The settings of these names that have an effect."""
    unused = chapter.unused(settings)
    return {name: x for name, x in settings.items() if name in names and name not in unused}


def choose(chapter: Chapter, given: Settings, saved: Settings | None = None) -> Settings:
    before = saved or {}
    known = defaults(chapter, (before | given).get("method"))
    if unknown := given.keys() - known.keys():
        near = difflib.get_close_matches(min(unknown), known, n=1) or ["env"]
        raise BadInput(f"there is no setting {min(unknown)}: did you mean {near[0]}?")
    check(**given)
    usual = default_task(chapter) | before
    task = (usual | given)["env"]
    sticky = usual["sticky"] if environments.is_atari_name(task) else None
    if "-v" in str(given.get("env")):  # a full id has a protocol of its own
        sticky = None
    with contextlib.closing(environments.original(task, sticky=given.get("sticky", sticky))) as env:
        labels, spec = environments.labels(environments.as_numbers(env)), env.unwrapped.spec
    found = {"kind": before.get("kind", labels[-1]), "env": labels[0]}
    if not isinstance(task, str) or ":" in task:
        found["env"] = task
    if callable(task) or callable(environments.look_up(task)):
        labels = labels[-1:]  # a wrapper may have changed the rewards of a task with a known name
    elif spec and "repeat_action_probability" in spec.kwargs:
        found["sticky"] = spec.kwargs["repeat_action_probability"]
        labels = [f"sticky {labels[1]}", *labels] if found["sticky"] else labels
    row = saved or chapter.preset(labels, given.get("plain", False)) | {"sticky": None}
    row = {name: value for name, value in row.items() if name in known or name == "atari"}
    settings = known | row | given | found
    fixed = {*keywords(environments.make), *chapter.build_names, "optimizer"} - {"seed", "sticky"}
    for name in fixed & given.keys() & before.keys():
        if show(given[name]) != show(before[name]):
            raise BadInput(f"the checkpoint has {flag(name)} {show(before[name])}: leave it out")
    for name, reason in chapter.unused(settings).items():
        if name in given:
            raise BadInput(f"{flag(name)} has no effect {reason}: leave it out")
    return settings


def additions(chapter: Chapter) -> list[str]:
    known, numbers = defaults(chapter), chapter.numbers()
    return [name for name in ADDITIONS if name in known and name not in numbers]


def differences(chapter: Chapter, settings: Settings) -> tuple[list[str], list[str]]:
    """What a run adds to the chapter, and its other settings that are not the chapter's."""
    own = defaults(chapter, settings.get("method"))
    used = in_use(chapter, settings, own.keys() - {"env", "seed", "plain", "sticky"})
    words = {
        name: name if value is True else f"{name}={show(value)}"
        for name, value in used.items()
        if show(value) != show(own[name])
    }
    added = [words.pop(name) for name in additions(chapter) if name in words]
    return added, list(words.values())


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
