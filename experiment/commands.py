"""What a deep chapter does when it is run: train, sweep, evaluate or play."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import environments
from experiment import agents, flags, runs, sweeps, terminal
from experiment.settings import Chapter
from nn import Function, Settings


def main(build: Function, train: Function, act: Function, presets: Mapping[str, Settings]) -> None:
    chapter = Chapter(build, train, act, presets)
    terminal.command(chapter.path, functools.partial(dispatch, chapter))


def dispatch(chapter: Chapter, parser: terminal.Parser) -> None:
    flags.add_flags(parser, chapter)
    command, given = flags.parse(parser, chapter, sys.argv[1:])
    if command.resume and (command.resume / "sweep.json").exists():
        sweeps.resume(chapter, command.resume)
    elif command.sweep or command.seeds:
        sweeps.start(chapter, parser, command, given)
    elif command.evaluate or command.play:
        show_agent(chapter, command, given)
    else:
        names = "out", "resume", "minutes", "episodes"
        runs.run(chapter, **{name: getattr(command, name) for name in names}, **given)


def show_agent(chapter: Chapter, command: Any, given: Settings) -> None:
    source = command.evaluate or command.play
    if source is True:  # the flag came with no path
        source = agents.pretrained(chapter, (chapter.first | given)["env"])
    saved, settings = agents.open_run(chapter, source, given)
    runs.seed_globals(settings["seed"])
    env, net = agents.make_agent(chapter, settings, saved)
    episodes = 1 if command.play else agents.usual_episodes(env)
    games = dict(episodes=episodes if command.episodes is None else command.episodes)
    games["seed"] = settings["seed"]
    if command.play:
        from experiment import playback

        scores = playback.record(env, net, chapter.act, command.gif, **games)
        print(f"protocol     {environments.protocol(env)}")
    else:
        agents.describe(env, net)
        scores = agents.evaluate(env, net, chapter.act, **games)
        agents.verdict(scores, agents.random_scores(env))
    print(agents.closing_line(scores))
